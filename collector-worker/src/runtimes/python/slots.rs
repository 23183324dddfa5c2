//! Learns in which stack slot the evaluator keeps its bytecode pointer during a call, in builds
//! that do not keep it in a register. Other slots have stale pointers, of functions that ran before.

use rustc_hash::FxHashMap;

use super::code::Bytecode;
use super::evidence::Evidence;

const MAX_SITES: usize = 4096;
const MAX_SLOTS: usize = 128;
/// A stale slot can agree by chance, but not again and again.
const MIN_VOTES: u16 = 3;

/// For each call in the evaluator, how often each slot has pointed into the function that was read.
#[derive(Default)]
pub struct Slots(FxHashMap<u64, Vec<u16>>);

impl Slots {
    /// Counts the slots that point into the innermost function that was read after the sample.
    pub fn vote(&mut self, evidence: &Evidence, code: Bytecode) {
        if self.0.len() >= MAX_SITES {
            self.0.clear();
        }
        let new = || vec![0; evidence.slot_words().take(MAX_SLOTS).count()];
        let votes = self.0.entry(evidence.registers.pc()).or_insert_with(new);
        if votes.contains(&u16::MAX) {
            votes.iter_mut().for_each(|count| *count /= 2);
        }
        for (count, word) in votes.iter_mut().zip(evidence.slot_words()) {
            *count += u16::from(code.before(word).is_some());
        }
    }

    /// The contents of the slots that have agreed most often.
    pub fn live(&self, evidence: &Evidence) -> Vec<u64> {
        self.behind_by_less_than(1, evidence)
    }

    /// The same, and those that are close enough to be the right one. A read that comes late votes
    /// for a stale slot, so a lead of one vote proves nothing.
    pub fn contenders(&self, evidence: &Evidence) -> Vec<u64> {
        self.behind_by_less_than(MIN_VOTES, evidence)
    }

    fn behind_by_less_than(&self, lead: u16, evidence: &Evidence) -> Vec<u64> {
        let votes = self.0.get(&evidence.registers.pc()).map_or(&[][..], Vec::as_slice);
        let most = votes.iter().copied().fold(MIN_VOTES, u16::max);
        let slots = votes.iter().zip(evidence.slot_words());
        slots.filter(|&(&count, _)| most - count < lead).map(|(_, word)| word).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unwind::Registers;

    #[test]
    fn a_slot_has_no_rival_only_once_it_leads_by_several_votes() {
        let registers = Registers::from_sample(|| Some(0)).unwrap();
        let words = [0x1000, 0x2000].map(u64::to_ne_bytes);
        let evidence =
            Evidence { registers: &registers, slots: words.as_flattened(), is_innermost: false };
        let after = |votes: [u16; 2]| {
            let slots = Slots([(registers.pc(), votes.to_vec())].into_iter().collect());
            (slots.live(&evidence), slots.contenders(&evidence))
        };
        assert_eq!(after([5, 6]), (vec![0x2000], vec![0x1000, 0x2000]));
        assert_eq!(after([9, 6]), (vec![0x1000], vec![0x1000]));
    }
}
