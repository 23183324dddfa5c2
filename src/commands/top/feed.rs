//! Supplies `top` with a profile of the last seconds, as often as that is cheap enough.

use std::fs::File;
use std::io::{PipeReader, Seek, SeekFrom};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use safeprof_protocol::{Code, Diagnostic};
use safeprof_recording::{Profile, ReadError, Tail};

use super::terminal::is_readable;
use crate::console::{self, Progress};
use crate::host::clock;
use crate::recordings::{Contents, Input};
use crate::store::Query;

const USUAL_WINDOW: Duration = Duration::from_secs(10);
/// An agent takes a tenth as many samples.
const USUAL_WINDOW_OF_A_STORE: Duration = Duration::from_secs(60);
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const WHILE_WAITING: Duration = Duration::from_millis(250);
/// The viewer's part of a collection's budget, in which it is counted.
const SHARE_OF_BUDGET: f64 = 0.25;
/// What it may use of a CPU for a file or a store, as `view` does.
const SHARE_OF_A_CPU: f64 = 0.05;
/// A store whose last interval is older than this has no agent.
const MAX_AGE_NS: u64 = 10_000_000_000;

/// A source of profiles, and the time of its next refresh.
pub struct Feed {
    source: Source,
    pub window: Duration,
    pub due: Instant,
    /// Our CPU time at the last refresh.
    spent: Duration,
}

/// What is being watched.
enum Source {
    /// The pipe is readable once the collection has ended.
    Target(File, Tail, PipeReader),
    Growing(Input, Tail),
    Store(Input),
    Finished(Option<Profile>),
}

/// A profile, and whether newer ones are to be expected.
pub struct Update {
    pub profile: Profile,
    pub is_live: bool,
}

impl Feed {
    pub fn of_target(recording: File, has_ended: PipeReader, window: Option<Duration>) -> Self {
        let window = window.unwrap_or(USUAL_WINDOW);
        Self::new(Source::Target(recording, Tail::new(window.as_nanos() as u64), has_ended), window)
    }

    pub fn of_input(
        input: Input,
        window: Option<Duration>,
        progress: &Progress,
    ) -> Result<Self, Diagnostic> {
        if input.store.is_some() {
            return Ok(Self::new(Source::Store(input), window.unwrap_or(USUAL_WINDOW_OF_A_STORE)));
        }
        if input.is_being_written() || window.is_some() && !input.is_converted {
            let window = window.unwrap_or(USUAL_WINDOW);
            return Ok(Self::new(
                Source::Growing(input, Tail::new(window.as_nanos() as u64)),
                window,
            ));
        }
        let Contents { profile, flaws } = input.read(Query::of(None), progress, None)?;
        flaws.iter().for_each(console::diagnose);
        Ok(Self::new(Source::Finished(Some(profile)), Duration::ZERO))
    }

    fn new(source: Source, window: Duration) -> Self {
        Self { source, window, due: Instant::now(), spent: cpu_time() }
    }

    pub fn is_target(&self) -> bool {
        matches!(self.source, Source::Target(..))
    }

    pub fn target_has_ended(&self) -> bool {
        matches!(&self.source, Source::Target(_, _, has_ended) if is_readable(has_ended, Duration::ZERO))
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.due || self.target_has_ended()
    }

    /// `None` if there is nothing new.
    pub fn refresh(&mut self) -> Result<Option<Update>, Diagnostic> {
        let has_ended = self.target_has_ended();
        let update = match &mut self.source {
            Source::Target(file, tail, _) => follow(file, tail, !has_ended).map_err(|error| {
                Diagnostic::new(Code::RecordingUnreadable, "cannot read the temporary recording")
                    .cause(error)
            })?,
            Source::Growing(input, tail) => {
                let is_live = input.is_being_written();
                match follow(&input.file, tail, is_live) {
                    Ok(None) if !is_live => Err(ReadError::Empty),
                    outcome => outcome,
                }
                .map_err(|error| input.unreadable(error))?
            }
            Source::Store(input) => Some(latest_of(input, self.window)?),
            Source::Finished(profile) => {
                profile.take().map(|profile| Update { profile, is_live: false })
            }
        };
        if matches!(self.source, Source::Growing(..))
            && update.as_ref().is_some_and(|it| !it.is_live)
        {
            self.source = Source::Finished(None);
        }
        let budget =
            update.as_ref().and_then(|it| it.profile.start.as_ref()).filter(|_| self.is_target());
        let share = budget.map_or(SHARE_OF_A_CPU, |start| {
            SHARE_OF_BUDGET * f64::from(start.budget_ppm.max(1)) / 1e6
        });
        // This includes what was done with the last update.
        let cost = cpu_time().saturating_sub(std::mem::replace(&mut self.spent, cpu_time()));
        let least = if update.is_some() { LEAST_PAUSE } else { WHILE_WAITING };
        self.due = Instant::now() + cost.div_f64(share).max(least);
        Ok(update)
    }
}

fn follow(mut file: &File, tail: &mut Tail, is_live: bool) -> Result<Option<Update>, ReadError> {
    file.seek(SeekFrom::Start(tail.offset()))?;
    match tail.read(file) {
        Err(ReadError::Empty) => return Ok(None),
        outcome => outcome?,
    }
    let profile = tail.profile()?;
    let has_begun = profile.start.is_some() && (!profile.intervals.is_empty() || !is_live);
    Ok(has_begun.then_some(Update { is_live: is_live && !profile.complete, profile }))
}

/// The end of a store, which is long past if no agent runs.
fn latest_of(input: &Input, window: Duration) -> Result<Update, Diagnostic> {
    let segments = input.store.iter().flat_map(|store| store.segments()).flatten();
    let (now_ns, last) = (clock::unix_now_ns(), segments.last().map(|last| last.range_ns()));
    let (start_ns, end_ns) = last.map_or((now_ns, now_ns), |it| (it.start, it.end.min(now_ns)));
    let read = |from_ns: u64| {
        input.read(Query::of(Some(from_ns.max(1)..u64::MAX)), &Progress::hidden(), None)
    };
    let before = |time_ns: u64| time_ns.saturating_sub(window.as_nanos() as u64);
    // An agent that was killed has not filled its last segment.
    let Contents { profile, .. } = read(before(end_ns)).or_else(|_| read(before(start_ns)))?;
    let is_live = profile
        .intervals
        .last()
        .is_some_and(|last| now_ns.saturating_sub(last.end_ns()) < MAX_AGE_NS);
    Ok(Update { profile, is_live })
}

fn cpu_time() -> Duration {
    ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}
