//! Checks the frames that were read after a sample against the sample's registers.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Role, Visited};
use crate::unwind::Registers;

const MAX_SITES: usize = 1 << 16;
const MAX_LEAD: u8 = 8;

/// A frame of bytecode, as it was read after the sample.
pub struct Running {
    pub address: u64,
    pub code: Range<u64>,
    pub pointer: u64,
    pub is_entry: bool,
}

/// The registers that the innermost interpreted frame was run with.
pub struct Evidence {
    /// More than one set, if symbols do not say which C frame is the evaluator.
    registers: Vec<Registers>,
    is_compiled: bool,
}

/// Which function has been read most often at each address of compiled code, and by what lead.
#[derive(Default)]
pub struct Owners(FxHashMap<u64, (u64, u8)>);

impl Evidence {
    pub fn of(visited: &[Visited]) -> Self {
        let inside = visited.iter().take_while(|it| it.role != Role::Entry);
        let (frames, is_compiled) = match inside.clone().find(|it| it.role.runs_code()) {
            Some(runner) => (vec![runner], runner.role == Role::Compiled),
            None => (inside.collect(), false),
        };
        Self { registers: frames.iter().filter_map(|it| it.registers).collect(), is_compiled }
    }

    pub fn words(&self) -> impl Iterator<Item = u64> {
        self.registers.iter().flat_map(Registers::callee_saved)
    }

    /// The depth of the frame that the sample was taken in, and its instruction, if it is still there.
    pub fn confirm(&self, late: &[Running], owners: &mut Owners) -> Option<(usize, u64)> {
        self.registers.iter().find_map(|registers| {
            let is_held = |frame: &Running| registers.callee_saved().any(|it| it == frame.address);
            let mut held = late.iter().enumerate().filter(|(_, frame)| is_held(frame));
            if self.is_compiled {
                let (depth, frame) = held.next()?;
                return owners
                    .vote(registers.pc(), frame.code.start)
                    .then_some((depth, frame.pointer));
            }
            held.find_map(|(depth, frame)| {
                Some((depth, registers.callee_saved().filter(|it| frame.code.contains(it)).max()?))
            })
        })
    }

    /// The number of inner frames that were certainly called after the sample.
    pub fn later_frames(&self, late: &[Running]) -> usize {
        let sampled = late.iter().position(|frame| self.words().any(|it| it == frame.address));
        sampled.map_or(0, |depth| depth + 1)
    }
}

impl Owners {
    /// Whether this function already leads at the address. Compiled code belongs to one function,
    /// and a read that is late names others.
    fn vote(&mut self, address: u64, function: u64) -> bool {
        if self.0.len() >= MAX_SITES {
            self.0.clear();
        }
        let (leader, lead) = self.0.entry(address).or_insert((function, 0));
        let was_leading = *leader == function && *lead > 0;
        (*leader, *lead) = match *lead {
            0 => (function, 1),
            lead if was_leading => (function, MAX_LEAD.min(lead + 1)),
            lead => (*leader, lead - 1),
        };
        was_leading
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compiled_code_confirms_only_the_function_that_is_usually_read_there() {
        let mut owners = Owners::default();
        let confirmed = [1, 1, 1, 2, 1, 2, 2].map(|function| owners.vote(7, function));
        assert_eq!(confirmed, [false, true, true, false, true, false, false]);
    }
}
