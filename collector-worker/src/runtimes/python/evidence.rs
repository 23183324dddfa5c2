//! Checks the Python frames that were read after a sample against the sample itself.
//!
//! The evaluator, `_PyEval_EvalFrameDefault`, keeps its bytecode pointer and the address of the
//! running frame in registers or on the C stack. The sample has a copy of both.

use std::iter::once;

use super::code::{Bytecode, Codes};
use super::heap::Heap;
use super::slots::Slots;
use crate::output::Tables;
use crate::runtimes::callers::{Callers, Seen};
use crate::unwind::Registers;

/// The size of the blocks in which CPython allocates frames. Only a very large frame gets more.
const FRAME_BLOCK_BYTES: u64 = 16 << 10;

/// A Python frame, as read from the process after the sample.
#[derive(Debug)]
pub struct LateFrame {
    /// The frame id in the recording.
    pub id: u32,
    pub address: u64,
    pub code: Bytecode,
}

/// The registers and the C stack frame of one evaluator call, at the moment of the sample.
pub struct Evidence<'a> {
    pub registers: &'a Registers,
    /// The bytes of its C stack frame.
    pub slots: &'a [u8],
    /// Whether the sample has stopped the evaluator itself, so that all registers are its own.
    pub is_innermost: bool,
}

/// What earlier samples of a process have shown.
#[derive(Default)]
pub struct Learned {
    slots: Slots,
    callers: Callers,
}

impl Learned {
    /// Takes the frames of one evaluator call, innermost first.
    pub fn add(&mut self, frames: &[LateFrame]) {
        let seen =
            |it: &LateFrame| Seen { key: (it.address, it.code.start), id: it.id, is_entry: false };
        self.callers.learn(frames.iter().map(seen));
    }
}

impl Evidence<'_> {
    pub fn slot_words(&self) -> impl Iterator<Item = u64> + Clone {
        self.slots.as_chunks().0.iter().copied().map(u64::from_ne_bytes)
    }

    fn own_registers(&self) -> Vec<u64> {
        match self.is_innermost {
            true => self.registers.all().collect(),
            false => self.registers.callee_saved().collect(),
        }
    }

    /// The values that may be its bytecode pointer.
    fn pointers(&self, slots: &Slots) -> Vec<u64> {
        [self.own_registers(), slots.live(self)].concat()
    }

    /// The values that may be the address of its frame.
    fn words(&self) -> impl Iterator<Item = u64> + Clone {
        self.own_registers().into_iter().chain(self.slot_words())
    }

    /// The callers that a function has had at the frame address that the evaluator holds.
    fn usual_callers(&self, code: Bytecode, callers: &Callers) -> Option<Vec<u32>> {
        callers.recall(code.start, self.words())?.pop()
    }

    /// The frames of an evaluator that has returned since: the function that it ran, and a marker.
    pub fn sampled_frames(
        &self,
        (heap, codes): (&mut Heap, &mut Codes),
        Learned { slots, callers }: &Learned,
        tables: &mut Tables,
    ) -> Option<Vec<u32>> {
        let pointers =
            self.pointers(slots).into_iter().filter_map(|it| codes.instruction_at(heap, it));
        let pointers: Vec<_> = pointers.filter(|&(_, instruction)| instruction > 0).collect();
        let &(code, instruction) = pointers.iter().max_by_key(|it| it.1)?;
        pointers.iter().all(|it| it.0 == code).then_some(())?;
        let sampled = vec![codes.frame(code, instruction, tables)?, tables.late_marker()];
        Some([sampled, self.usual_callers(code, callers).unwrap_or_default()].concat())
    }

    /// Returns the frame ids to record, innermost first, and whether the sample confirms them.
    /// `None` if the sample has no pointer into known bytecode.
    pub fn correct(
        &self,
        late: &[LateFrame],
        (heap, codes): (&mut Heap, &mut Codes),
        Learned { slots, callers }: &mut Learned,
        tables: &mut Tables,
    ) -> Option<(Vec<u32>, bool)> {
        let words = self.words();
        let holds = |address| words.clone().any(|it| it == address);
        let ids_from = |depth| late.iter().skip(depth).map(|frame: &LateFrame| frame.id);
        let in_register = |it: &LateFrame| {
            self.registers.callee_saved().any(|word| it.code.before(word).is_some())
        };
        if let Some(frame) = late.iter().find(|frame| holds(frame.address))
            && !late.iter().any(in_register)
        {
            slots.vote(self, frame.code);
        }
        // Another register may point at the start of the same bytecode, or of its caller's.
        let is_running = |code| late.iter().any(|it| it.code == code && holds(it.address));
        let rank = |&(code, instruction): &_| (instruction > 0 && is_running(code), instruction);
        let pointers =
            self.pointers(slots).into_iter().filter_map(|it| codes.instruction_at(heap, it));
        let (code, instruction) = pointers.max_by_key(rank)?;
        let leaf = codes.frame(code, instruction, tables);
        let same = late.iter().position(|frame| frame.code == code && holds(frame.address));
        if let Some(depth) = same {
            // A rival slot may point into a function that no read has shown yet.
            let is_within = |word: &u64| code.before(*word).is_some();
            let is_sure = self.own_registers().iter().any(is_within)
                || slots.contenders(self).iter().all(is_within);
            return Some(match is_sure {
                true => (leaf.into_iter().chain(ids_from(depth + 1)).collect(), true),
                false => (once(tables.late_marker()).chain(ids_from(depth)).collect(), false),
            });
        }
        // The callers are uncertain. Of those that were read, the frames at or above the sampled
        // one's address were certainly called later.
        let is_near =
            |&it: &u64| late.iter().any(|frame| it.abs_diff(frame.address) < FRAME_BLOCK_BYTES);
        let sampled = self.registers.callee_saved().filter(is_near).min().unwrap_or(u64::MAX);
        let later =
            late.iter().rposition(|it| it.address.wrapping_sub(sampled) < FRAME_BLOCK_BYTES);
        let as_read = || ids_from(later.map_or(0, |depth| depth + 1)).collect();
        let callers = self.usual_callers(code, callers).unwrap_or_else(as_read);
        Some((leaf.into_iter().chain([tables.late_marker()]).chain(callers).collect(), false))
    }
}
