//! Finds Python's frames in the sample itself, before 3.11.
//!
//! Each frame is an object that has an evaluator call of its own. That call keeps the object's
//! address and a pointer into its bytecode in registers or on the C stack. The object still names
//! its code after it has returned, since CPython keeps it for the function's next call.

use rustc_hash::FxHashMap;

use super::MAX_FRAMES;
use super::code::{Bytecode, Codes};
use super::evidence::{Evidence, LateFrame};
use super::heap::Heap;
use super::layout::Field;
use super::merge::{Group, Role, Walk};
use crate::output::Tables;

const MAX_SITES: usize = 4096;
/// Any smaller word is a number, and not worth a read.
const LOWEST_ADDRESS: u64 = 4096;

/// A set of an evaluator's words, in which the callee-saved registers come before the slots.
type Places = u128;

/// Where the frame's address is, for each code address in the evaluator. Other slots may hold stale
/// addresses, so each set is narrowed to the places that have always been right.
#[derive(Default)]
pub struct FrameObjects(FxHashMap<u64, Places>);

impl FrameObjects {
    /// A group of one frame for each evaluator call, and one of all frames beyond a cut stack.
    pub fn groups(
        &mut self,
        (heap, codes): (&mut Heap, &mut Codes),
        walk: &Walk,
        tables: &mut Tables,
    ) -> Vec<Group> {
        // A part that the compiler has split off has no symbol, but the evaluator's frame size.
        let named = walk.candidates().find(|(role, _)| *role == Role::Evaluator);
        let size = named.map(|(_, evidence)| evidence.slots.len());
        let evaluators = walk.candidates().filter(|(role, evidence)| {
            *role == Role::Evaluator || size.is_none_or(|size| size == evidence.slots.len())
        });
        let (mut groups, mut outer) = (Vec::new(), Vec::new());
        for (_, evidence) in evaluators.collect::<Vec<_>>().into_iter().rev() {
            let Some((address, code)) = self.identify(heap, codes, &evidence, &outer) else {
                continue;
            };
            let sampled = instruction_in_sample(code, &evidence);
            let instruction = sampled.or_else(|| last_instruction(heap, address));
            let id = instruction.and_then(|it| codes.frame(code, it, tables));
            let frames = Vec::from_iter(id.map(|id| LateFrame { id, address, code }));
            groups.push(Group { anchor: evidence.registers.sp(), frames });
            outer.push(address);
        }
        groups.reverse();
        let beyond = outer.first().filter(|_| walk.is_cut());
        let frames = beyond.and_then(|&frame| callers(heap, codes, frame, tables));
        groups.extend(frames.map(|frames| Group { anchor: u64::MAX, frames }));
        groups
    }

    /// The frame that an evaluator runs, if just one fits best. `outer` has those of its callers.
    fn identify(
        &mut self,
        heap: &mut Heap,
        codes: &mut Codes,
        evidence: &Evidence,
        outer: &[u64],
    ) -> Option<(u64, Bytecode)> {
        let site = evidence.registers.pc();
        let learned = self.0.get(&site).copied();
        let places = learned.unwrap_or(Places::MAX);
        let words = || evidence.registers.callee_saved().chain(evidence.slot_words());
        let placed = || (0..Places::BITS).map(|it| 1 << it).zip(words());
        let likely = placed().filter(|&(place, word)| {
            places & place != 0 && word >= LOWEST_ADDRESS && word % 8 == 0 && !outer.contains(&word)
        });
        let mut fitting = Vec::new();
        for (_, frame) in likely {
            let code = code_of(heap, codes, frame);
            let Some(code) = code.filter(|code| words().any(|it| code.before(it).is_some())) else {
                continue;
            };
            let is_in_register = evidence.registers.callee_saved().any(|it| it == frame);
            fitting.push((is_in_register, frame, code));
        }
        let &(is_in_register, frame, code) = fitting.iter().max_by_key(|it| it.0)?;
        if fitting.iter().any(|it| it.0 == is_in_register && it.1 != frame) {
            return None;
        }
        // A stale slot has a frame that has returned, so such a frame teaches nothing.
        if !is_in_register && !is_running(heap, frame) {
            return learned.map(|_| (frame, code));
        }
        if self.0.len() >= MAX_SITES {
            self.0.clear();
        }
        let right = placed().filter(|&(_, word)| word == frame).fold(0, |all, it| all | it.0);
        self.0.insert(site, places & right);
        Some((frame, code))
    }
}

fn code_of(heap: &mut Heap, codes: &mut Codes, frame: u64) -> Option<Bytecode> {
    let object = heap.word(frame, Field::FrameCode)?;
    codes.read(heap, object, 0)
}

fn is_running(heap: &mut Heap, frame: u64) -> bool {
    heap.byte(frame, Field::FrameState).map(u64::from) == Some(heap.layout[Field::StateOfRunning])
}

/// A register is more reliable than a slot, which is used only if no other disagrees.
fn instruction_in_sample(code: Bytecode, evidence: &Evidence) -> Option<u64> {
    let index = |word| code.before(word).filter(|_| word != code.start);
    evidence.registers.callee_saved().filter_map(index).max().or_else(|| {
        let mut in_slots = evidence.slot_words().filter_map(index);
        in_slots.next().filter(|&first| in_slots.all(|it| it == first))
    })
}

/// `f_lasti` is -1 before the first instruction, and counts bytes before 3.10.
fn last_instruction(heap: &mut Heap, frame: u64) -> Option<u64> {
    let last = u64::try_from(heap.int(frame, Field::FrameInstruction)?.cast_signed()).unwrap_or(0);
    Some(if heap.layout.minor < 10 { last / 2 } else { last })
}

/// `None` if a frame is invalid or has returned since the sample, or the chain is too long.
fn callers(
    heap: &mut Heap,
    codes: &mut Codes,
    mut address: u64,
    tables: &mut Tables,
) -> Option<Vec<LateFrame>> {
    let mut frames = Vec::new();
    for _ in 0..MAX_FRAMES {
        is_running(heap, address).then_some(())?;
        address = heap.word(address, Field::FramePrevious)?;
        if address == 0 {
            return Some(frames);
        }
        let code = code_of(heap, codes, address)?;
        let id = codes.frame(code, last_instruction(heap, address)?, tables);
        frames.extend(id.map(|id| LateFrame { id, address, code }));
    }
    None
}
