//! Moves an endless collection from one segment to the next.
//!
//! A segment must stand alone, so at its end every cache of ids is dropped, which also keeps the
//! worker's memory level. Its source lines are then added a module at a time, as the budget allows,
//! while samples already go to the next segment.

use std::time::{Duration, Instant};

use safeprof_policy::{Budget, Segments};
use safeprof_protocol::broker::{FromWorker, Progress, Query};

use super::Processor;
use crate::analyses::{FaultTracker, Waits};
use crate::modules::{ModuleId, Usage};
use crate::output::Output;
use crate::{heartbeat, sources};

/// Without any event, a segment ends this late, since its last samples may still be in the rings.
const MAX_LAG_NS: u64 = 1_500_000_000;
/// The share of the budget that source lines may take while they are being added.
const SHARE_FOR_SOURCES: f64 = 0.5;
/// This much work on source lines is done without a pause.
const BURST: Duration = Duration::from_millis(10);

/// The current segment, and the one before it while that still lacks source lines.
pub struct Rotation {
    segments: Segments,
    budget: Budget,
    index: u64,
    end_ns: u64,
    closing: Option<Closing>,
}

/// A segment that has all its samples.
struct Closing {
    output: Output,
    /// The modules whose frames have no lines yet, the hottest last.
    modules: Vec<(ModuleId, Usage)>,
    due: Instant,
}

impl Rotation {
    /// No segment is open until the first event comes, which may be older than this worker.
    pub fn new(segments: Segments, budget: Budget) -> Self {
        Self { segments, budget, index: 0, end_ns: 0, closing: None }
    }

    pub fn time_until_work(&self) -> Duration {
        let until_ns = self.end_ns.saturating_add(MAX_LAG_NS).saturating_sub(heartbeat::now_ns());
        let closing =
            self.closing.as_ref().map(|it| it.due.saturating_duration_since(Instant::now()));
        Duration::from_nanos(until_ns).min(closing.unwrap_or(Duration::MAX))
    }
}

impl Processor {
    /// Makes sure that the output is the segment for an event at this time.
    pub(super) fn enter_segment(&mut self, time_ns: u64) {
        self.leave_segment_before(time_ns);
        if let Some(Rotation { index, .. }) = self.rotation
            && !self.output.has_file()
            && let Ok(file) = self.broker.ask(Query::Segment { index })
        {
            self.output.set_file(file);
        }
    }

    /// Ends a segment that has had no event for a while, and adds the source lines that are due.
    pub(super) fn tend_segments(&mut self) {
        if self.queue.waiting_samples() == 0 {
            self.leave_segment_before(heartbeat::now_ns().saturating_sub(MAX_LAG_NS));
        }
        let is_due = |it: &Closing| it.due <= Instant::now();
        if self.rotation.as_ref().and_then(|it| it.closing.as_ref()).is_some_and(is_due) {
            self.add_sources(BURST);
        }
    }

    pub(super) fn finish_last_segment(&mut self) {
        self.leave_segment_before(u64::MAX);
        self.add_sources(Duration::MAX);
    }

    fn leave_segment_before(&mut self, time_ns: u64) {
        if self.rotation.as_ref().is_none_or(|rotation| time_ns < rotation.end_ns) {
            return;
        }
        self.add_sources(Duration::MAX);
        self.write_the_rest(true);
        let mut counts = Progress::default();
        self.stacks.runtimes.each().for_each(|runtime| runtime.add_counts(&mut counts));
        self.earlier_counts = self.earlier_counts.plus(&counts);
        self.stacks.start_over(self.limits);
        self.labels.clear();
        self.waits = Waits::new(self.limits);
        self.memory = FaultTracker::new(self.limits.sites);

        let (output, modules) = (self.output.next_segment(), self.modules.start_over());
        if let Some(rotation) = &mut self.rotation {
            rotation.index = rotation.segments.index_at(time_ns);
            rotation.end_ns = rotation.segments.range_ns(rotation.index).end;
            rotation.closing = Some(Closing { output, modules, due: Instant::now() });
        }
    }

    /// Adds source lines to the previous segment for about this long, and closes it when it has all.
    fn add_sources(&mut self, most: Duration) {
        let Self { rotation: Some(rotation), modules, broker, limits, .. } = self else {
            return;
        };
        let Some(closing) = &mut rotation.closing else { return };
        let began = Instant::now();
        while let Some((id, usage)) = closing.modules.pop() {
            let job = sources::Job { output: &mut closing.output, broker, limits: *limits };
            if let Some(module) = modules.get(id) {
                job.run_while_sampling(module, usage);
            }
            if began.elapsed() >= most {
                let share = SHARE_FOR_SOURCES * rotation.budget.fraction();
                closing.due = began + began.elapsed().div_f64(share);
                return;
            }
        }
        rotation.closing = None;
        broker.notify(FromWorker::SegmentsDone { before: rotation.index });
    }
}
