//! Finds the execution context of a sampled thread or fiber. Ruby does not export it, but passes it
//! to most of its functions, so it is in the sample. It is told by the C stack that it describes.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Layout;
use crate::event::Sample;
use crate::runtimes::memory::Memory;
use crate::unwind::Registers;

const MAX_THREADS: usize = 4096;
const MAX_CANDIDATES: usize = 256;
const MAX_STACK_BYTES: u64 = 1 << 30;
/// Any smaller word is a number, and not worth a read.
const LOWEST_ADDRESS: u64 = 4096;
/// The minimum time between two searches for a thread that has no context.
const SEARCH_INTERVAL_NS: u64 = 20_000_000;

/// The last context of each thread, and the time before which it is not searched again.
#[derive(Default)]
pub struct Contexts(FxHashMap<u32, (u64, u64)>);

impl Contexts {
    /// The addresses of the thread's frames, of which the innermost is the lowest.
    pub fn frames(
        &mut self,
        (memory, layout): (&mut Memory, &Layout),
        sample: &Sample,
        registers: &[Registers],
    ) -> Option<Range<u64>> {
        if self.0.len() >= MAX_THREADS {
            self.0.clear();
        }
        let (context, next_search_ns) = self.0.entry(sample.head.task.tid).or_default();
        let sp = registers.first()?.sp();
        frames_of(memory, layout, *context, sp).or_else(|| {
            (sample.head.time_ns >= *next_search_ns).then_some(())?;
            let saved = sample.stack.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
            let words = registers.iter().flat_map(Registers::callee_saved).chain(saved);
            let is_likely = |&it: &u64| it >= LOWEST_ADDRESS && it % 8 == 0 && it >> 48 == 0;
            let mut candidates = words.filter(is_likely).take(MAX_CANDIDATES);
            let found = candidates.find_map(|it| Some((it, frames_of(memory, layout, it, sp)?)));
            match &found {
                Some((address, _)) => *context = *address,
                None => *next_search_ns = sample.head.time_ns.saturating_add(SEARCH_INTERVAL_NS),
            }
            found.map(|(_, frames)| frames)
        })
    }
}

/// The frames of a context, if that is the one whose C stack has `sp`.
fn frames_of(memory: &mut Memory, layout: &Layout, context: u64, sp: u64) -> Option<Range<u64>> {
    let mut field = |offset| memory.word(context, offset);
    let depth = field(layout.stack_start)?.checked_sub(sp)?;
    (depth..MAX_STACK_BYTES).contains(&field(layout.stack_bytes)?).then_some(())?;
    let (start, innermost) = (field(layout.frames)?, field(layout.current_frame)?);
    let end = start.checked_add(field(layout.frames_words)?.checked_mul(8)?)?;
    let is_sound = (start..end).contains(&innermost)
        && end - start < MAX_STACK_BYTES
        && (end - innermost).is_multiple_of(layout.frame_bytes);
    is_sound.then_some(innermost..end)
}
