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
pub enum Evidence {
    /// More than one set, if symbols do not say which C frame is the evaluator.
    Interpreted(Vec<Registers>),
    /// Its other registers may be those of an evaluator further out.
    Compiled { pc: u64, frame: u64 },
}

/// Which function has been read most often at each address of compiled code, and by what lead.
#[derive(Default)]
pub struct Owners(FxHashMap<u64, (u64, u8)>);

impl Evidence {
    pub fn of(visited: &[Visited], frame_register: u8) -> Self {
        let inside = visited.iter().take_while(|it| it.role != Role::Entry);
        let runner = inside.clone().find(|it| it.role.runs_code());
        let frames = runner.map_or_else(|| inside.collect(), |runner| vec![runner]);
        let mut registers = frames.into_iter().filter_map(|it| it.registers);
        match runner.filter(|it| it.role == Role::Compiled).and_then(|_| registers.next()) {
            Some(it) => Self::Compiled { pc: it.pc(), frame: it.get(frame_register) },
            None => Self::Interpreted(registers.collect()),
        }
    }

    /// The values among which the frame's address and the bytecode pointer may be.
    pub fn words(&self) -> Vec<u64> {
        match self {
            Self::Interpreted(all) => all.iter().flat_map(Registers::callee_saved).collect(),
            &Self::Compiled { frame, .. } => vec![frame],
        }
    }

    /// The depth of the frame that the sample was taken in, and its instruction, if it is still there.
    pub fn confirm(&self, late: &[Running], owners: &mut Owners) -> Option<(usize, u64)> {
        let frames = || late.iter().enumerate();
        match self {
            &Self::Compiled { pc, frame } => {
                let (depth, frame) = frames().find(|(_, it)| it.address == frame)?;
                owners.vote(pc, frame.code.start).then_some((depth, frame.pointer))
            }
            Self::Interpreted(all) => all.iter().map(Registers::callee_saved).find_map(|words| {
                let mut held =
                    frames().filter(|(_, frame)| words.clone().any(|it| it == frame.address));
                held.find_map(|(depth, frame)| {
                    Some((depth, words.clone().filter(|it| frame.code.contains(it)).max()?))
                })
            }),
        }
    }

    /// The number of inner frames that were certainly called after the sample.
    pub fn later_frames(&self, late: &[Running]) -> usize {
        let words = self.words();
        let sampled = late.iter().position(|frame| words.contains(&frame.address));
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
