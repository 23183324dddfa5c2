//! Recovers the Go callers of C code (cgo).
//!
//! Go runs C on a different stack than the goroutine's, so the stack copy of a sample in C has no
//! Go frames. They are read from the process just after the sample, and are used only if they still
//! call the same C function.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;
use safeprof_protocol::broker::{Query, Unavailable};
use safeprof_protocol::{TaskId, runtime};

use super::per_process::PerProcess;
use super::{Code, Frame, LateStack, Runtime, Tag, has_whole_copy, is_fresh};
use crate::broker::Broker;
use crate::limits::Limits;
use crate::modules::ModuleId;
use crate::output::Tables;
use crate::unwind::{StackCopy, Step, Word};
use crate::walk_context::WalkContext;

/// How much of a goroutine's stack is read. It starts at 2 to 8 KB; a deeper one is marked as too
/// deep.
const STACK_BYTES: usize = 16 << 10;

/// The cgo support, with the open memory of each Go process that has been sampled in C code.
struct Go {
    /// The ELF virtual address of the signature in each program.
    signatures: FxHashMap<ModuleId, u64>,
    /// `/proc/PID/mem`, or `None` if it cannot be opened.
    memories: PerProcess<Option<File>>,
    reads_memory: bool,
}

pub fn start(limits: Limits) -> Box<dyn Runtime> {
    Box::new(Go {
        signatures: FxHashMap::default(),
        memories: PerProcess::new(limits),
        reads_memory: false,
    })
}

impl Runtime for Go {
    fn claim(&mut self, code: &mut Code) -> Option<Tag> {
        let image = code.module.image().filter(|_| code.step == Step::Switch { calls_c: true })?;
        let find = || image.file.find_constant(&runtime::Runtime::Go.signature()?);
        self.signatures.insert(code.module_id, (*image.findings.go_signature.get_or_init(find))?);
        Some(0)
    }

    fn other_stack(&mut self, frame: &Frame, context: &mut WalkContext) -> Option<LateStack> {
        let Frame { sample, registers, callee, .. } = *frame;
        let start = registers.filter(|_| has_whole_copy(sample))?.fp();
        let memory = self.memory(frame, context.broker).filter(|_| is_fresh(&sample.head))?;
        let mut bytes = vec![0; STACK_BYTES];
        let length = memory.read_at(&mut bytes, start).ok()?;
        bytes.truncate(length);
        // The first argument of `asmcgocall`, the C function, follows its frame record.
        let called =
            StackCopy::new(start, &bytes, Word::Bits64).read(start.wrapping_add(16)).ok()?;
        leads_to(called, callee?, context)?.then_some(LateStack { start, bytes })
    }

    fn forget(&mut self, pid: u32, _: &mut Broker, _: &mut Tables) {
        self.memories.remove(pid);
    }

    fn reads_memory(&self) -> bool {
        self.reads_memory
    }
}

impl Go {
    fn memory(&mut self, frame: &Frame, broker: &mut Broker) -> Option<&File> {
        let head = &frame.sample.head;
        if !self.memories.contains(head.task.pid) {
            let signature = self.signatures.get(&frame.module)?.wrapping_add(frame.bias());
            let (pid, runtime) = (TaskId::new(head.task.pid)?, runtime::Runtime::Go);
            let memory = match broker.ask(Query::Memory { pid, runtime, signature }) {
                // A temporary failure, so try again at the next sample.
                Err(Unavailable::TimedOut | Unavailable::NoDescriptors) => return None,
                memory => memory.ok(),
            };
            self.reads_memory |= memory.is_some();
            self.memories.insert(head.task.pid, memory);
        }
        self.memories.of_sample(head)?.as_ref()
    }
}

/// Whether a call to `called` runs this function. cgo's wrapper may be just a jump to it.
fn leads_to(
    called: u64,
    (module, function): (ModuleId, u64),
    context: &mut WalkContext,
) -> Option<bool> {
    let mapping = context.process.space.find(called).filter(|it| it.module == module)?;
    let offset = called.wrapping_add(mapping.to_offset);
    let image = context.modules.get(module)?.image()?;
    let called = image.file.address_of(offset)?;
    Some(called == function || image.jumps(called, function))
}
