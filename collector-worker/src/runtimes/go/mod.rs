//! Recovers the Go callers of C code (cgo).
//!
//! Go runs C on a different stack than the goroutine's, so the stack copy of a sample in C has no
//! Go frames. They are read from the process just after the sample, and are used only if they still
//! call the same C function.

use rustc_hash::FxHashMap;
use safeprof_protocol::runtime;

use super::memory::Memory;
use super::program::Program;
use super::readers::Readers;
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
    programs: FxHashMap<ModuleId, Program>,
    memories: Readers<Memory>,
}

pub fn start(limits: Limits) -> Box<dyn Runtime> {
    Box::new(Go {
        programs: FxHashMap::default(),
        memories: Readers::new(runtime::Runtime::Go, limits),
    })
}

impl Runtime for Go {
    fn claim(&mut self, code: &mut Code) -> Option<Tag> {
        let image = code.module.image().filter(|_| code.step == Step::Switch { calls_c: true })?;
        let program = image.findings.program(&image.file, runtime::Runtime::Go)?;
        self.programs.insert(code.module_id, program);
        Some(0)
    }

    fn other_stack(&mut self, frame: &Frame, context: &mut WalkContext) -> Option<LateStack> {
        let Frame { sample, registers, callee, .. } = *frame;
        let start = registers.filter(|_| has_whole_copy(sample))?.fp();
        let program = self.programs.get(&frame.module)?.loaded_with(frame.bias());
        self.memories.open(&sample.head, &program, context, |memory, _| Ok(memory));
        let memory = self.memories.of_sample(&sample.head).filter(|_| is_fresh(&sample.head))?;
        memory.forget();
        let bytes = memory.snapshot(start, STACK_BYTES)?;
        // The first argument of `asmcgocall`, the C function, follows its frame record.
        let called =
            StackCopy::new(start, &bytes, Word::Bits64).read(start.wrapping_add(16)).ok()?;
        leads_to(called, callee?, context)?.then_some(LateStack { start, bytes })
    }

    fn forget(&mut self, pid: u32, _: &mut Broker, _: &mut Tables) {
        self.memories.forget(pid);
    }

    fn last_read_ns(&self) -> u64 {
        self.memories.last_read_ns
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
