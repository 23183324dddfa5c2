//! Adds the frames of one CPython process to its samples, without stopping it.

use safeprof_protocol::runtime::Obstacle;

use super::chain;
use super::code::Codes;
use super::evidence::{Evidence, Learned};
use super::frame_objects::FrameObjects;
use super::heap::Heap;
use super::layout::Layout;
use super::merge::{Placed, Walk};
use super::symbols::PythonSymbols;
use super::threads::Threads;
use crate::event::{Cause, SampleHead};
use crate::limits::Limits;
use crate::output::Tables;
use crate::runtimes::memory::Memory;
use crate::runtimes::program::Program;
use crate::runtimes::{ATTEMPTS, is_fresh, was_found_blocked};
use crate::walk_context::WalkContext;

/// The result of adding Python frames to a sample.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Whole,
    /// The thread had moved on, and the stack is marked `[read late]`.
    Late,
    /// At least one evaluator got no Python frames.
    Dropped,
}

/// One CPython process, with a cache of its code objects.
pub struct Python {
    heap: Heap,
    finder: Finder,
    codes: Codes,
    learned: Learned,
    limits: Limits,
}

/// The way from a sample to its frames.
enum Finder {
    InSample(FrameObjects),
    ByThread(Threads),
}

impl Python {
    pub fn open(
        mut memory: Memory,
        program: &Program,
        symbols: &PythonSymbols,
        limits: Limits,
    ) -> Result<Self, Obstacle> {
        let [runtime, tag] = [symbols.runtime, symbols.tag].map(|it| Some(program.moved(it?)));
        let layout = Layout::read(&mut memory, runtime, program.address("Py_Version"), tag)?;
        let finder = match layout.has_frame_objects() {
            true => Finder::InSample(FrameObjects::default()),
            false => Finder::ByThread(Threads::new(runtime.unwrap_or(0))),
        };
        Ok(Self {
            heap: Heap::new(memory, layout),
            finder,
            codes: Codes::default(),
            learned: Learned::default(),
            limits,
        })
    }

    /// Reads the thread's frames and merges them into `walk`. `None` if it was not running Python.
    pub fn add_frames(
        &mut self,
        head: &SampleHead,
        walk: Walk,
        context: &mut WalkContext,
    ) -> Option<Outcome> {
        let Self { heap, finder, codes, learned, limits } = self;
        let was_in_python = walk.has_evaluator();
        if limits.free_memory() == 0 || codes.is_large() {
            (*codes, *learned) = Default::default();
        }
        heap.memory.forget();
        if !is_fresh(head) {
            return was_in_python.then_some(Outcome::Dropped);
        }
        let groups = match finder {
            Finder::InSample(objects) => objects.groups((heap, codes), &walk, context.tables),
            Finder::ByThread(threads) => {
                let state = threads.state(heap, head, context.broker);
                let read = |attempt| {
                    if attempt > 0 {
                        heap.memory.forget();
                    }
                    chain::groups((heap, codes), state?, context.tables)
                };
                let groups = (0..ATTEMPTS).find_map(read).unwrap_or_default();
                groups.iter().for_each(|group| learned.add(&group.frames));
                groups
            }
        };
        if groups.is_empty() && !was_in_python {
            return None;
        }
        let (is_by_thread, mut is_late) = (matches!(finder, Finder::ByThread(_)), false);
        let check = |placed: Option<&Placed>, evidence: Option<Evidence>| {
            let as_read = placed.and_then(|placed| {
                if !is_by_thread || was_found_blocked(head) {
                    return Some((placed.group.ids(), true));
                }
                checked_frames(
                    placed,
                    evidence.as_ref(),
                    head.cause,
                    (heap, codes),
                    learned,
                    context.tables,
                )
            });
            let (frames, is_confirmed) = as_read.or_else(|| {
                let evidence = evidence.filter(|_| is_by_thread)?;
                Some((evidence.sampled_frames((heap, codes), learned, context.tables)?, false))
            })?;
            is_late |= !is_confirmed;
            Some(frames)
        };
        Some(match (walk.merge(&groups, check), is_late) {
            (false, _) => Outcome::Dropped,
            (true, true) => Outcome::Late,
            (true, false) => Outcome::Whole,
        })
    }
}

/// The frame ids to record for a group that was read after the sample, and whether they count as
/// confirmed. `None` for a stray group that the sample does not confirm.
fn checked_frames(
    &Placed { group, is_stray, .. }: &Placed,
    evidence: Option<&Evidence>,
    cause: Cause,
    (heap, codes): (&mut Heap, &mut Codes),
    learned: &mut Learned,
    tables: &mut Tables,
) -> Option<(Vec<u32>, bool)> {
    let corrected =
        evidence.and_then(|it| it.correct(&group.frames, (heap, codes), learned, tables));
    if is_stray {
        return corrected.filter(|&(_, is_confirmed)| is_confirmed);
    }
    Some(match corrected {
        Some(corrected) => corrected,
        // With nothing against it, a thread that has blocked is taken to be there still.
        None if evidence.is_none() || cause == Cause::Switch || group.frames.is_empty() => {
            (group.ids(), true)
        }
        None => ([vec![tables.late_marker()], group.ids()].concat(), false),
    })
}
