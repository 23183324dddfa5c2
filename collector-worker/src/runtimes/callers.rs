//! Remembers who has called each interpreted frame, for samples whose thread has since moved on.
//!
//! A frame's address depends on the frames below it, so a function at the same address has usually
//! had the same callers. That is a better guess than what the thread runs a moment later, but a
//! guess, and gets the `[read late]` marker.

use rustc_hash::FxHashMap;

const MAX_FRAMES: usize = 1 << 15;
const MAX_DEPTH: usize = 2048;

/// The address of a frame, and that of its function's bytecode.
pub type Key = (u64, u64);

/// A frame that was read, with its id in the recording and whether C has called it.
#[derive(Clone, Copy)]
pub struct Seen {
    pub key: Key,
    pub id: u32,
    pub is_entry: bool,
}

/// For each frame, whether C has called it, and the frame below it.
#[derive(Default)]
pub struct Callers(FxHashMap<Key, (bool, Option<Seen>)>);

impl Callers {
    /// Takes the frames of a stack, innermost first.
    pub fn learn(&mut self, frames: impl Iterator<Item = Seen>) {
        if self.0.len() >= MAX_FRAMES {
            self.0.clear();
        }
        let mut frames = frames.peekable();
        while let Some(frame) = frames.next() {
            self.0.insert(frame.key, (frame.is_entry, frames.peek().copied()));
        }
    }

    /// The ids of the last callers of a function whose frame is at one of `addresses`, in a group for
    /// each call from C. The first group is the function's own.
    pub fn recall(
        &self,
        code: u64,
        mut addresses: impl Iterator<Item = u64>,
    ) -> Option<Vec<Vec<u32>>> {
        let mut link = *addresses.find_map(|address| self.0.get(&(address, code)))?;
        let mut groups = vec![Vec::new()];
        for _ in 0..MAX_DEPTH {
            let (is_entry, Some(caller)) = link else { return Some(groups) };
            groups.extend(is_entry.then(Vec::new));
            groups.last_mut()?.push(caller.id);
            link = *self.0.get(&caller.key)?;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_has_the_callers_that_it_last_had_at_its_address() {
        let frame =
            |address, code: u64, is_entry| Seen { key: (address, code), id: code as u32, is_entry };
        let mut callers = Callers::default();
        callers.learn([frame(30, 3, false), frame(20, 2, true), frame(10, 1, true)].into_iter());
        callers.learn([frame(25, 3, false), frame(10, 1, true)].into_iter());
        assert_eq!(callers.recall(3, [99, 30].into_iter()), Some(vec![vec![2], vec![1]]));
        assert_eq!(callers.recall(3, [25].into_iter()), Some(vec![vec![1]]));
        assert_eq!(callers.recall(2, [30].into_iter()), None);
    }
}
