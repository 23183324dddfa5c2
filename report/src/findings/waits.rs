//! Findings on the waits that delay work.

use std::collections::{BTreeMap, BTreeSet};

use safeprof_recording::Event;
use safeprof_recording::records::Measure;

use super::{Evidence, Finding};
use crate::analyses::grouped;
use crate::analyses::idle::Idleness;
use crate::layout::{count, seconds};
use crate::span::Span;
use crate::{Analysis, percent};

const MAX_WAITS: usize = 2;
const MIN_WAIT_NS: f64 = 100e6;
/// A wait is notable if it lasts for this much of the run, in each thread that has it on average.
const NOTABLE_WAIT_PCT: f64 = 10.0;
/// The time in the run queue, in percent of the time on a CPU.
const NOTABLE_RUN_QUEUE_PCT: f64 = 25.0;

pub fn longest(evidence: Evidence) -> Vec<Finding> {
    let Evidence { profile, selection, .. } = evidence;
    let analysis =
        if selection.shows(profile, Analysis::Wait) { Analysis::Wait } else { Analysis::Io };
    let idleness = Idleness::of(profile);
    let is_delay = |it: &&Event| match it.measure {
        Measure::Sleeping | Measure::Lock => analysis == Analysis::Wait && !idleness.is_idle(it),
        other => other == Measure::Disk,
    };
    let mut by_place = BTreeMap::<_, Vec<&Event>>::new();
    for (stack, waits) in grouped(selection.events.iter().filter(is_delay), |it| it.sample.stack) {
        // A stack ends in the kind of its wait, so all of these have one measure.
        by_place.entry((evidence.culprit(stack), waits[0].measure)).or_default().extend(waits);
    }
    let length_ns = Span::of(profile).length_ns as f64;
    let mut found = Vec::new();
    for ((function, measure), waits) in by_place {
        let threads: BTreeSet<_> =
            waits.iter().map(|it| profile.threads[it.sample.thread].tid).collect();
        let time_ns: f64 = waits.iter().map(|it| it.sample.weight).sum();
        let share = percent(time_ns / threads.len() as f64, length_ns).min(100.0);
        let Some(function) =
            function.filter(|_| time_ns >= MIN_WAIT_NS && share >= NOTABLE_WAIT_PCT)
        else {
            continue;
        };
        let what = match measure {
            Measure::Disk => "waits for the disk",
            Measure::Lock => "waits for a lock",
            _ => "sleeps",
        };
        let each = match threads.len() {
            1 => String::new(),
            many => format!(" in each of {}", count(many, "thread", "threads")),
        };
        let text = format!(
            "{} {what} for {}, which is {share:.0}% of the run{each}.",
            evidence.name(function),
            seconds(time_ns)
        );
        let flags = [("--analysis", analysis.name()), ("--focus", profile.label(function))];
        found.push((
            time_ns,
            Finding { kind: "wait", text, command: evidence.command("report", &flags, None) },
        ));
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.into_iter().take(MAX_WAITS).map(|(_, finding)| finding).collect()
}

pub fn run_queue(evidence: Evidence) -> Option<Finding> {
    let Evidence { selection, collection, .. } = evidence;
    let waits = selection.measuring(|measure| measure == Measure::Runnable);
    let time_ns: f64 = waits.iter().map(|it| it.weight).sum();
    let cpu_ns = if selection.filter.is_some() {
        selection.weight()
    } else {
        collection.totals.target_cpu_ns as f64
    };
    (time_ns >= MIN_WAIT_NS && percent(time_ns, cpu_ns) >= NOTABLE_RUN_QUEUE_PCT).then(|| Finding {
        kind: "run-queue",
        text: format!(
            "Threads wait {} for a CPU, and run for {}.",
            seconds(time_ns),
            seconds(cpu_ns)
        ),
        command: evidence.command(
            "report",
            &[("--analysis", "wait"), ("--focus", "[waiting for a CPU]")],
            None,
        ),
    })
}
