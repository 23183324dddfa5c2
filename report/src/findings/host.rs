//! Findings on what the host has done to the target: a crash, a CPU limit and a busy disk.

use safeprof_protocol::quoted;

use super::{Evidence, Finding};
use crate::analyses::{grouped, sum};
use crate::layout::{count, seconds};
use crate::{crashes, percent};

const MIN_THROTTLED_PERIODS: u64 = 5;
const NOTABLE_THROTTLED_PCT: f64 = 10.0;
const BUSY_DISK_PCT: f64 = 80.0;
const MIN_DISK_NS: u64 = 1_000_000_000;

pub fn crash(evidence: Evidence) -> Option<Finding> {
    let all = crashes::examine(evidence.profile)?;
    let (first, others) = all.split_first()?;
    let cause = if first.crash.out_of_memory { ", out of memory" } else { "" };
    let more = match others.len() {
        0 => String::new(),
        more => format!(", and {} later", count(more, "more process", "more processes")),
    };
    let (pid, time) = (first.crash.pid.to_string(), seconds(first.since_start_ns as f64));
    let flags = if first.last_stack.is_empty() { &[][..] } else { &[("--pid", &*pid)] };
    Some(Finding {
        kind: "crash",
        text: format!(
            "{} (pid {pid}) died of {} after {time}{cause}{more}.",
            first.process, first.crash.signal
        ),
        command: evidence.command("report", flags, None),
    })
}

pub fn throttling(evidence: Evidence) -> Option<Finding> {
    let by_cgroup = grouped(&evidence.profile.readings.throttling, |it| &it.cgroup);
    let (cgroup, readings) =
        by_cgroup.into_iter().max_by_key(|(_, all)| sum(all, |it| it.throttled_ns))?;
    let throttled = sum(&readings, |it| it.throttled_periods);
    let share = percent(throttled as f64, sum(&readings, |it| it.periods) as f64);
    let cpus = f64::from(readings.last()?.limit_millicpus) / 1e3;
    let time = seconds(sum(&readings, |it| it.throttled_ns) as f64);
    (throttled >= MIN_THROTTLED_PERIODS && share >= NOTABLE_THROTTLED_PCT).then(|| Finding {
        kind: "throttled",
        text: format!(
            "The cgroup {cgroup} is throttled by its limit of {cpus} CPUs in {share:.0}% of its periods, for {time} in all.",
        ),
        command: quoted(["cat", &format!("{cgroup}/cpu.stat")]),
    })
}

pub fn busy_disk(evidence: Evidence) -> Option<Finding> {
    let length_ns = evidence.collection.totals.elapsed_ns;
    let by_disk = grouped(&evidence.profile.readings.disks, |it| &it.name).into_iter();
    let (name, busy_ns) =
        by_disk.map(|(name, all)| (name, sum(&all, |it| it.busy_ns))).max_by_key(|it| it.1)?;
    let share = percent(busy_ns as f64, length_ns as f64).min(100.0);
    (share >= BUSY_DISK_PCT && length_ns >= MIN_DISK_NS).then(|| Finding {
        kind: "disk",
        text: format!("The disk {name} is busy for {share:.0}% of the run, with the requests of all processes."),
        command: evidence.command("report", &[("--analysis", "io")], None),
    })
}
