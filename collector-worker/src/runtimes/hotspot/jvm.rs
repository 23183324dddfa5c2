//! Names the frames of one JVM's generated code, from the stack copy.

use std::ops::Range;

use safeprof_protocol::runtime::Obstacle;

use super::code_cache::{CodeCache, Kind, Shape};
use super::layout::Layout;
use super::methods::Methods;
use super::scopes;
use super::unwind::Unwinder;
use super::vm::Vm;
use crate::elf::Name;
use crate::event::SampleHead;
use crate::limits::Limits;
use crate::output::Tables;
use crate::runtimes::Frame;
use crate::runtimes::memory::Memory;
use crate::runtimes::program::Program;
use crate::unwind::{Ending, Registers, Step};

/// The cache size for one process, beyond which the next sample starts anew.
pub const MAX_KEPT_BYTES: usize = 16 << 20;
/// The slots of an interpreted frame, as distances below its frame pointer.
const METHOD_SLOT: u64 = 3 * 8;
const BYTECODE_SLOT: u64 = 8 * 8;
/// The interpreter keeps its bytecode pointer in `r13`, and stores it only for a call.
pub const BYTECODE_REGISTER: u8 = 13;

pub struct Jvm {
    vm: Vm,
    code: CodeCache,
    methods: Methods,
    bounds: Range<u64>,
}

impl Jvm {
    pub fn open(mut memory: Memory, program: &Program) -> Result<Self, Obstacle> {
        let layout = Layout::read(&mut memory, program)?;
        let [low, high] = layout.statics.code_bounds.map(|it| memory.word(it, 0).unwrap_or(0));
        let (code, methods) = Default::default();
        Ok(Self { vm: Vm::new(memory, layout), code, methods, bounds: low..high })
    }

    pub fn has_code_at(&self, address: u64) -> bool {
        self.bounds.contains(&address)
    }

    pub fn begin_sample(&mut self, head: &SampleHead, limits: Limits) {
        if self.kept_bytes() > MAX_KEPT_BYTES || limits.free_memory() == 0 {
            (self.code, self.methods) = Default::default();
        }
        self.vm.begin_sample(head);
    }

    /// Appends a frame's id, and returns the step to its caller.
    pub fn visit(&mut self, frame: &Frame, frames: &mut Vec<u32>, tables: &mut Tables) -> Step {
        let had_doubt = self.vm.has_doubt;
        let has_room = self.kept_bytes() <= 2 * MAX_KEPT_BYTES;
        let found = has_room.then(|| self.identify(frame, tables)).flatten();
        let (id, step) = found.unwrap_or((None, Err(Ending::Failed)));
        frames.extend((self.vm.has_doubt && !had_doubt).then(|| tables.late_marker()));
        frames.extend(id.or((frame.depth == 0).then_some(frame.id)));
        step.unwrap_or_else(Step::End)
    }

    fn kept_bytes(&self) -> usize {
        self.code.kept_bytes + self.methods.kept_bytes
    }

    fn identify(
        &mut self,
        frame: &Frame,
        tables: &mut Tables,
    ) -> Option<(Option<u32>, Result<Step, Ending>)> {
        let shape = self.code.find(&mut self.vm, frame.address)?.shape;
        let Some(registers) = frame.registers else { return Some((None, Err(Ending::TooDeep))) };
        Some(match shape.kind {
            Kind::Interpreter => return self.interpreted(frame, registers, tables),
            Kind::Compiled => {
                let id = self.compiled(shape, frame, registers, tables)?;
                (Some(id), self.unwinder(frame, registers).out_of_compiled(shape))
            }
            Kind::Stub => {
                let step = self.unwinder(frame, registers).out_of_stub(shape);
                (self.stub(frame.address, tables), step)
            }
        })
    }

    fn interpreted(
        &mut self,
        frame: &Frame,
        registers: &Registers,
        tables: &mut Tables,
    ) -> Option<(Option<u32>, Result<Step, Ending>)> {
        let slot = |below| frame.stack.read(registers.fp().wrapping_sub(below));
        let live = frame.is_interrupted().then(|| registers.get(BYTECODE_REGISTER));
        let method = slot(METHOD_SLOT).ok().and_then(|it| self.methods.get(&mut self.vm, it));
        let running = method.zip(live).and_then(|(method, live)| method.index_of(live));
        if live.is_some()
            && let Some(step) =
                self.unwinder(frame, registers).between_interpreted_frames(running.is_some())
        {
            return Some((self.stub(frame.address, tables), step));
        }
        let [method, saved] = match [METHOD_SLOT, BYTECODE_SLOT].map(slot) {
            [Ok(method), Ok(saved)] => [method, saved],
            [Err(ending), _] | [_, Err(ending)] => return Some((None, Err(ending))),
        };
        let method = self.methods.get(&mut self.vm, method)?;
        // A frame's bytecode pointer must be in its method. That of a native method may be null.
        let index = running.or(method.index_of(saved)).or((saved == 0).then_some(0))?;
        let id = method.frame(&mut self.vm, index, tables);
        Some((Some(id), self.unwinder(frame, registers).out_of_interpreted()))
    }

    fn compiled(
        &mut self,
        shape: Shape,
        frame: &Frame,
        registers: &Registers,
        tables: &mut Tables,
    ) -> Option<u32> {
        let address = self.before_deoptimization(shape, frame, registers).unwrap_or(frame.address);
        let blob = self.code.find(&mut self.vm, frame.address)?;
        self.vm.rely_on(blob.seen);
        scopes::frame((&mut self.vm, &mut self.methods), blob, address, tables)
    }

    /// A frame whose code has been invalidated returns to a handler among its method's stubs, and
    /// keeps the true address in a slot.
    fn before_deoptimization(
        &mut self,
        shape: Shape,
        frame: &Frame,
        registers: &Registers,
    ) -> Option<u64> {
        (registers.pc() >= shape.stubs && !frame.is_interrupted()).then_some(())?;
        let slot = self.vm.layout.blobs.original_pc.read(&mut self.vm.memory, shape.start)?;
        let address = frame.stack.read(registers.sp().checked_add(slot)?).ok()?.checked_sub(1)?;
        (shape.code..shape.stubs).contains(&address).then_some(address)
    }

    fn stub(&mut self, address: u64, tables: &mut Tables) -> Option<u32> {
        let is_call = self.vm.call_stub_return() == address.wrapping_add(1);
        let blob = self.code.find(&mut self.vm, address)?;
        self.vm.rely_on(blob.seen);
        let name = if is_call { "call_stub" } else { &blob.name };
        let module = tables.generated_module();
        let new = || tables.located_frame(module, &Name::plain(name), None);
        Some(*blob.frames_by_scope.entry(is_call.into()).or_insert_with(new))
    }

    fn unwinder<'a>(&'a mut self, frame: &'a Frame, registers: &'a Registers) -> Unwinder<'a> {
        Unwinder { vm: &mut self.vm, code: &mut self.code, bounds: &self.bounds, frame, registers }
    }
}
