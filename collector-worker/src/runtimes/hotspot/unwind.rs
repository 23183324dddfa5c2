//! Finds the caller of a frame in HotSpot's generated code, on x86-64.
//!
//! Compiled methods use `rbp` for their own values, but save the caller's, and have frames of a
//! fixed size. The interpreter and most stubs keep a frame pointer.

use std::ops::Range;

use super::code_cache::{CodeCache, Kind, Shape};
use super::jvm::BYTECODE_REGISTER;
use super::prologue::{self, Built, CONTEXT_BYTES};
use super::vm::Vm;
use crate::runtimes::Frame;
use crate::unwind::{Ending, Registers, Rule, Step, Word};

/// How many registers a slow path may have pushed without saying so, and a stub without a frame.
const MAX_PUSHED_WORDS: u64 = 48;
const MAX_STUB_WORDS: u64 = 8;
/// The slots below the frame pointer that every interpreted frame has.
const FIXED_BYTES: u64 = 9 * 8;
/// While a method is entered, `r13` has its caller's stack pointer, above the locals.
const MAX_LOCALS_BYTES: u64 = 4096;
/// And `rax` has the return address, while the locals are pushed.
const RETURN_REGISTER: u8 = 0;

type Outcome = Result<Step, Ending>;

pub struct Unwinder<'a> {
    pub vm: &'a mut Vm,
    pub code: &'a mut CodeCache,
    pub bounds: &'a Range<u64>,
    pub frame: &'a Frame<'a>,
    pub registers: &'a Registers,
}

impl Unwinder<'_> {
    /// The slot below the frame pointer has the caller's stack pointer, from before the locals.
    pub fn out_of_interpreted(&mut self) -> Outcome {
        let fp = self.registers.fp();
        let [sp, saved, pc] = [-8, 0, 8].map(|at| self.read(fp.wrapping_add_signed(at)));
        Ok(Step::To { pc: pc?, sp: sp?, fp: saved? })
    }

    /// The step while the interpreter builds or removes a frame. `None` if it does neither.
    /// `is_running` means that the bytecode pointer is in the method of the frame.
    pub fn between_interpreted_frames(&mut self, is_running: bool) -> Option<Outcome> {
        let (top, fp) = (self.registers.sp(), self.registers.fp());
        if (8..FIXED_BYTES).contains(&fp.wrapping_sub(top)) {
            return Some(self.out_of_interpreted());
        } else if is_running {
            return None;
        }
        let sp = self.registers.get(BYTECODE_REGISTER);
        let [first, second] = [0, 8].map(|at| self.read(top.wrapping_add(at)).unwrap_or(0));
        if sp.wrapping_sub(top) > MAX_LOCALS_BYTES {
            // On the way back to compiled code, `rbp` may lead to an older interpreted frame.
            let returns =
                [sp, first].map(|it| self.kind_returned_to(it)).contains(&Some(Kind::Compiled));
            return returns.then_some(Err(Ending::Failed));
        }
        if (top..sp).contains(&fp) {
            let [saved, pc] = [0, 8].map(|at| self.read(fp.wrapping_add(at)));
            return Some(saved.and_then(|fp| Ok(Step::To { pc: pc?, sp, fp })));
        }
        let mut candidates = [first, self.registers.get(RETURN_REGISTER), second].into_iter();
        let pc = candidates.find(|&it| self.kind_returned_to(it).is_some());
        Some(pc.map(|pc| Step::To { pc, sp, fp }).ok_or(Ending::Failed))
    }

    pub fn out_of_compiled(&mut self, blob: Shape) -> Outcome {
        let (bytes, has_saved) = match self.built(blob).ok_or(Ending::Failed)? {
            Built::Nothing => (8, false),
            Built::Record => (16, true),
            Built::Space => (blob.frame_bytes, false),
            Built::Whole => (blob.frame_bytes, true),
        };
        let usual = self.of_size(bytes, has_saved)?;
        if matches!(usual, Step::To { pc, .. } if self.bounds.contains(&pc)) {
            return Ok(usual);
        }
        self.search(bytes, has_saved)
    }

    pub fn out_of_stub(&mut self, blob: Shape) -> Outcome {
        let pc = self.registers.pc();
        if pc == self.vm.call_stub_return() {
            return Ok(Step::FramePointer);
        }
        // The barrier that a virtual thread returns to stands for frames that are in the heap.
        if !self.frame.is_interrupted() && !self.vm.memory.follows_a_call(pc) {
            return Err(Ending::TooDeep);
        }
        let record_bytes = self.registers.fp().wrapping_sub(self.registers.sp()).wrapping_add(16);
        let is_leaf = self.frame.is_interrupted();
        let bare = is_leaf.then_some((8, false));
        let stated = (blob.frame_bytes > 0).then_some((blob.frame_bytes, true));
        let pushed = (2..=MAX_STUB_WORDS).map(|words| (8 * words, 8 * words == record_bytes));
        // Last, since a stub without a frame pointer leaves that of a frame further up.
        let record = (record_bytes <= 8 * MAX_PUSHED_WORDS).then_some((record_bytes, true));
        let mut sizes =
            bare.into_iter().chain(stated).chain(pushed.filter(|_| is_leaf)).chain(record);
        let in_java = sizes.find_map(|(bytes, has_saved)| self.checked(bytes, has_saved));
        // The JVM calls some stubs itself.
        Ok(in_java.unwrap_or(Step::Guess(Rule::frameless(Word::Bits64))))
    }

    fn built(&mut self, blob: Shape) -> Option<Built> {
        if !self.frame.is_interrupted() {
            return Some(Built::Whole);
        }
        let pc = self.registers.pc();
        let length = pc.checked_sub(blob.code)?.min(CONTEXT_BYTES);
        let code = self.vm.memory.bytes(pc - length, 0, length as usize + 1)?;
        let (&next, before) = code.split_last()?;
        Some(match pc < blob.body {
            true => prologue::in_prologue(before, blob.frame_bytes),
            false => prologue::in_body(before, next, blob.frame_bytes),
        })
    }

    /// Looks beyond a frame of this size, for code that has pushed more.
    fn search(&mut self, bytes: u64, has_saved: bool) -> Outcome {
        let mut sizes = (1..MAX_PUSHED_WORDS).map(|words| bytes + 8 * words);
        sizes.find_map(|bytes| self.checked(bytes, has_saved)).ok_or(Ending::Failed)
    }

    fn checked(&mut self, bytes: u64, has_saved: bool) -> Option<Step> {
        let step = self.of_size(bytes, has_saved).ok()?;
        matches!(step, Step::To { pc, .. } if self.kind_returned_to(pc).is_some()).then_some(step)
    }

    /// The step out of a frame that ends in the return address, after the saved `rbp` if any.
    fn of_size(&self, bytes: u64, has_saved: bool) -> Outcome {
        let sp = self.registers.sp().wrapping_add(bytes);
        let fp = if has_saved { self.read(sp.wrapping_sub(16))? } else { self.registers.fp() };
        Ok(Step::To { pc: self.read(sp.wrapping_sub(8))?, sp, fp })
    }

    /// The kind of code at an address, if a call can return there. The interpreter pushes its return
    /// addresses itself.
    fn kind_returned_to(&mut self, address: u64) -> Option<Kind> {
        self.bounds.contains(&address).then_some(())?;
        let kind = self.code.find(self.vm, address)?.shape.kind;
        (kind == Kind::Interpreter || self.vm.memory.follows_a_call(address)).then_some(kind)
    }

    fn read(&self, address: u64) -> Result<u64, Ending> {
        self.frame.stack.read(address)
    }
}
