//! The wait analysis: off-CPU time by thread, function and stack.

use std::collections::BTreeMap;

use safeprof_recording::records::Measure;
use safeprof_recording::{Event, Profile, Sample};
use serde::Serialize;

use super::grouped;
use super::idle::Idleness;
use super::ranking::{Frames, Ranking};
use crate::{Analysis, Selection, seconds};

/// The results of the wait analysis.
#[derive(Serialize)]
pub struct Waits<'a> {
    #[serde(flatten)]
    pub split: Split,
    pub threads: Vec<Thread<'a>>,
    #[serde(flatten)]
    pub locations: WaitLocations<'a>,
    /// The same waits in two parts: those that delay work, and the rest.
    pub delaying: WaitLocations<'a>,
    pub idle: WaitLocations<'a>,
}

/// Off-CPU time, split by the reason for waiting.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Split {
    pub sleeping_s: f64,
    pub disk_s: f64,
    pub lock_s: f64,
    pub runnable_s: f64,
}

/// The off-CPU time of one thread.
#[derive(Serialize)]
pub struct Thread<'a> {
    pub pid: u32,
    pub tid: u32,
    pub name: &'a str,
    #[serde(flatten)]
    pub split: Split,
}

/// The total time of some waits, and the functions and stacks in which they happened.
#[derive(Serialize)]
pub struct WaitLocations<'a> {
    pub wait_s: f64,
    pub functions: Vec<Function<'a>>,
    pub stacks: Vec<Stack<'a>>,
}

/// The wait time in a function and its callees.
#[derive(Serialize)]
pub struct Function<'a> {
    name: &'a str,
    module: Option<&'a str>,
    total_s: f64,
}

/// The wait time of one stack.
#[derive(Serialize)]
pub struct Stack<'a> {
    pub frames: Frames<'a>,
    /// How many of them are in user space.
    user_frames: usize,
    pub wait_s: f64,
}

pub fn find<'a>(profile: &'a Profile, selection: &Selection) -> Waits<'a> {
    let waits = || selection.events.iter().filter(|event| event.measure.state().is_some());
    let by_thread = grouped(waits(), |event| {
        let thread = profile.threads[event.sample.thread];
        (thread.pid, thread.tid, &*profile.strings[thread.name])
    });
    let thread = |((pid, tid, name), events): (_, Vec<_>)| Thread {
        pid,
        tid,
        name,
        split: Split::of(events),
    };
    let mut threads: Vec<_> = by_thread.into_iter().map(thread).collect();
    // Idle threads all sleep for the whole run, so sleep counts for little in the order.
    let key = |Split { sleeping_s, disk_s, lock_s, runnable_s }| {
        disk_s + lock_s + runnable_s + sleeping_s / 1e3
    };
    threads.sort_by(|a, b| key(b.split).total_cmp(&key(a.split)));
    let idleness = Idleness::of(profile);
    let [delaying, idle] = [false, true].map(|is_idle| {
        let some = waits().filter(|it| idleness.is_idle(it) == is_idle).map(|it| it.sample);
        WaitLocations::of(profile, &some.collect::<Vec<_>>())
    });
    Waits {
        delaying,
        idle,
        split: Split::of(waits()),
        threads,
        locations: WaitLocations::of(profile, &selection.stacks_of(Analysis::Wait)),
    }
}

impl Split {
    fn of<'a>(events: impl IntoIterator<Item = &'a Event>) -> Self {
        let mut sums = BTreeMap::new();
        events.into_iter().for_each(|it| *sums.entry(it.measure).or_default() += it.sample.weight);
        let time = |measure| seconds(sums.get(&measure).copied().unwrap_or_default());
        let [sleeping_s, disk_s, lock_s, runnable_s] =
            [Measure::Sleeping, Measure::Disk, Measure::Lock, Measure::Runnable].map(time);
        Self { sleeping_s, disk_s, lock_s, runnable_s }
    }
}

impl<'a> WaitLocations<'a> {
    pub fn of(profile: &'a Profile, waits: &[Sample]) -> Self {
        let ranking = Ranking::of(profile, waits);
        let functions = ranking.by_total(profile).into_iter();
        let stacks = ranking.stacks.iter();
        Self {
            wait_s: seconds(ranking.whole),
            functions: functions
                .map(|it| Function { name: it.name, module: it.module, total_s: seconds(it.total) })
                .collect(),
            stacks: stacks
                .map(|(path, time)| {
                    let frames = Frames::new(profile, path);
                    Stack { user_frames: frames.user, frames, wait_s: seconds(*time) }
                })
                .collect(),
        }
    }
}
