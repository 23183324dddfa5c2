//! Support for language runtimes, such as interpreters and JIT compilers, whose frames cannot be
//! named or unwound from ELF files alone. [`Runtime`] explains how to add one.

mod callers;
mod go;
mod hotspot;
mod interpreter;
mod jit;
mod memory;
mod per_process;
mod php;
mod program;
mod python;
mod readers;
mod ruby;
mod v8;

use safeprof_protocol::broker::Progress;

pub use self::program::Findings;
use crate::broker::Broker;
use crate::event::{Cause, Sample, SampleHead, UserState};
use crate::heartbeat;
use crate::limits::Limits;
use crate::modules::{Module, ModuleId};
use crate::output::Tables;
use crate::unwind::{Registers, StackCopy, Step};
use crate::walk_context::WalkContext;

/// The constructor of every runtime. If several would claim an address, the first gets it.
const ALL: &[Start] = &[
    go::start,
    python::start,
    hotspot::start,
    v8::start,
    interpreter::start::<ruby::Ruby>,
    interpreter::start::<php::Php>,
    jit::start,
];
pub const COUNT: usize = ALL.len();

type Start = fn(Limits) -> Box<dyn Runtime>;

/// The longest delay between a sample and a read of its process's memory. After that, a running
/// thread's state has too little to do with the sample.
const MAX_LAG_NS: u64 = 10_000_000;
/// The same for a blocked thread, which stays where it is. If it has moved, its frames show that.
const MAX_LAG_WHEN_BLOCKED_NS: u64 = 1_000_000_000;
/// A thread changes its frames while they are read, and the next read may find them consistent.
const ATTEMPTS: usize = 3;

/// The hooks by which a language runtime takes part in stack unwinding. One instance serves all of
/// the target's processes, on the processing thread.
///
/// The unwinder walks each sample's native stack from the innermost frame outwards. It calls
/// `claim` for each new code address, `visit` for each frame at a claimed address, `other_stack` if
/// it cannot unwind such a frame, `visit_generated` for each frame in code without a file, and
/// `rewrite` when the walk is done.
///
/// To add a runtime:
///
/// 1. Create a module in this directory with a `start` function, and add that to [`ALL`].
/// 2. Implement `claim` to recognize the runtime's code, and `forget`. Keep the state of each
///    process in a [`readers::Readers`] or a [`per_process::PerProcess`], which are bounded.
/// 3. Produce the frames. If each function has a native frame, name it, as `hotspot` does.
///    If the frames are in the interpreter's own data, splice them in with `rewrite`, as `python`
///    does. If they are on a second stack, return that from `other_stack`, as `go` does.
/// 4. If it reads the process's memory, implement `last_read_ns`, check [`is_fresh`] before each
///    read, and give the runtime a signature in `safeprof_protocol::runtime`. The front end opens
///    `/proc/PID/mem` only when it is shown that signature. Its `explanations::runtimes` then says
///    why frames are missing.
///
/// A frame is an id in the recording. [`Tables::located_frame`] makes a new one at every call, so
/// cache the result. The sandbox forbids opening files: ask the [`Broker`] for them. All that is
/// read from the target is untrusted, so bound every loop and allocation, and never panic.
pub trait Runtime {
    /// Returns a tag if the code at an address belongs to this runtime. The answer is cached for
    /// the module and offset, across processes, and the tag comes back in each [`Frame`] there.
    fn claim(&mut self, _: &mut Code) -> Option<Tag> {
        None
    }

    /// Appends the frame ids for one claimed native frame, innermost first, and returns the step to
    /// its caller. So a runtime can rename a frame, add inlined methods, or unwind its own frame
    /// layout.
    fn visit(&mut self, frame: &Frame, frames: &mut Vec<u32>, _: &mut WalkContext) -> Step {
        frames.push(frame.id);
        frame.step
    }

    /// Like `visit`, for code that has no file. `None` leaves the frame to the next runtime.
    fn visit_generated(
        &mut self,
        _: &Frame,
        _: &mut Vec<u32>,
        _: &mut WalkContext,
    ) -> Option<Step> {
        None
    }

    /// Returns another stack on which to continue, after the step from a claimed frame has failed.
    fn other_stack(&mut self, _: &Frame, _: &mut WalkContext) -> Option<LateStack> {
        None
    }

    /// Edits the finished stack, for example to insert an interpreter's frames. It is called for
    /// every sample, whether or not it had claimed frames.
    fn rewrite(&mut self, _: Walk, _: &mut WalkContext) {}

    /// Drops the state of a process that has exited or called `exec`.
    fn forget(&mut self, pid: u32, broker: &mut Broker, tables: &mut Tables);

    /// Called once sampling has ended, to record names that became known after their samples.
    fn finish(&mut self, _: &mut Broker, _: &mut Tables) {}

    /// The time of the last sample for which it read a process's memory. For a while after that, the
    /// processing thread is woken for every sample, so that the memory is read before it changes.
    fn last_read_ns(&self) -> u64 {
        0
    }

    /// Adds this runtime's sample counts to a progress report.
    fn add_counts(&self, _: &mut Progress) {}
}

/// A value of the runtime's choice, which it attaches to the code that it claims.
pub type Tag = u8;

/// The argument of [`Runtime::claim`]: the module, native symbol and unwind step of a code address.
pub struct Code<'a> {
    pub module_id: ModuleId,
    pub module: &'a mut Module,
    pub function: Option<&'a str>,
    pub step: Step,
}

/// A native stack frame whose address a runtime has claimed.
pub struct Frame<'a> {
    pub sample: &'a Sample<'a>,
    pub tag: Tag,
    /// Its index among the native user frames, where the innermost is 0.
    pub depth: usize,
    pub address: u64,
    pub module: ModuleId,
    /// The same address as an ELF virtual address.
    pub module_address: u64,
    /// The id of the native frame in the recording.
    pub id: u32,
    /// The step that the native unwinder would take.
    pub step: Step,
    /// `None` once the walk has gone beyond the stack copy.
    pub registers: Option<&'a Registers>,
    pub stack: StackCopy<'a>,
    /// The module and the start address of the function that this frame has called.
    pub callee: Option<(ModuleId, u64)>,
}

impl Frame<'_> {
    /// Whether a sample or a signal has stopped the code here, at any instruction and not in a call.
    pub fn is_interrupted(&self) -> bool {
        self.registers.is_some_and(|registers| registers.pc() == self.address)
    }

    /// What to add to an ELF virtual address of its module to get the address in the process.
    pub fn bias(&self) -> u64 {
        self.address.wrapping_sub(self.module_address)
    }
}

/// A piece of stack that was read from the process after the sample. It begins with a saved frame
/// pointer and a return address.
pub struct LateStack {
    pub start: u64,
    pub bytes: Vec<u8>,
}

/// The argument of [`Runtime::rewrite`]: a sample's frame ids, innermost first. The kernel's frames
/// come first, and the rest belong to `natives`. `is_whole` means that unwinding reached the end.
pub struct Walk<'a> {
    pub sample: &'a Sample<'a>,
    pub frames: &'a mut Vec<u32>,
    pub natives: &'a [Native],
    pub is_whole: bool,
}

/// A native frame in user space, in a finished walk.
#[derive(Clone, Copy)]
pub struct Native {
    /// The stack pointer, or `None` beyond the stack copy.
    pub sp: Option<u64>,
    /// The address of its function in the process.
    pub function: Option<u64>,
    /// The number of entries in [`Walk::frames`] that it produced.
    pub frames: usize,
}

/// The runtime that claimed a code address, and its tag.
#[derive(Clone, Copy)]
pub struct Claim {
    /// `None` for generated code, whose runtime depends on the process.
    runtime: Option<u8>,
    pub tag: Tag,
}

/// One instance of every runtime.
pub struct Runtimes(Vec<Box<dyn Runtime>>);

impl Runtimes {
    pub fn new(limits: Limits) -> Self {
        Self(ALL.iter().map(|start| start(limits)).collect())
    }

    pub fn claim(&mut self, mut code: Code) -> Option<Claim> {
        if code.module_id == ModuleId::ANONYMOUS {
            return Some(Claim { runtime: None, tag: 0 });
        }
        let mut numbered = (0..).map(Some).zip(&mut self.0);
        numbered.find_map(|(runtime, it)| Some(Claim { runtime, tag: it.claim(&mut code)? }))
    }

    pub fn visit(
        &mut self,
        claim: Claim,
        frame: &Frame,
        frames: &mut Vec<u32>,
        context: &mut WalkContext,
    ) -> Step {
        match self.owner_of(claim) {
            Some(runtime) => runtime.visit(frame, frames, context),
            None => self
                .each()
                .find_map(|it| it.visit_generated(frame, frames, context))
                .unwrap_or(frame.step),
        }
    }

    pub fn owner_of(&mut self, claim: Claim) -> Option<&mut Box<dyn Runtime>> {
        self.0.get_mut(usize::from(claim.runtime?))
    }

    pub fn each(&mut self) -> impl Iterator<Item = &mut Box<dyn Runtime>> {
        self.0.iter_mut()
    }

    pub fn forget(&mut self, pid: u32, broker: &mut Broker, tables: &mut Tables) {
        self.each().for_each(|runtime| runtime.forget(pid, broker, tables));
    }
}

/// Whether a sample is recent enough for its process's memory to be read for it.
fn is_fresh(head: &SampleHead) -> bool {
    let most_ns = if head.cause == Cause::Switch { MAX_LAG_WHEN_BLOCKED_NS } else { MAX_LAG_NS };
    heartbeat::now_ns().saturating_sub(head.time_ns) <= most_ns
}

/// Whether a sample is of a thread that was found blocked, and so has only `pc` and `sp`. That of a
/// context switch has all registers, but its thread may have gone on at once.
fn was_found_blocked(head: &SampleHead) -> bool {
    matches!(head.user, UserState::Present(it, _) if it == Registers::only(it.pc(), it.sp()))
}

/// Whether a sample has a full-size stack copy. Samples of fault sizes have too little stack for a
/// runtime's frames, and are too frequent.
fn has_whole_copy(sample: &Sample) -> bool {
    !matches!(sample.head.cause, Cause::Faults(_)) && !sample.stack.is_empty()
}
