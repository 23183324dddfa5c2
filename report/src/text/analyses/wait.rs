//! The text section for the wait analysis.

use std::io::{Result, Write};

use super::{COLUMNS, INDENT, MAX_ROWS, callers, fit, top};
use crate::analyses::wait::{Split, Stack, Thread, WaitLocations, Waits};
use crate::layout::field;
use crate::percent;

const MIN_SHARE_PCT: f64 = 0.1;
/// Kernel functions that every wait passes through, and that are therefore not shown.
const SCHEDULER: [&str; 3] = ["schedule", "perf_", "finish_task_switch"];

pub fn write(waits: &Waits, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "\nTime off the CPU, in all threads")?;
    for (label, time) in
        ["sleeping", "disk", "locks", "run queue"].into_iter().zip(times(waits.split))
    {
        field(label, &format!("{time:.2} s ({:.1}%)", percent(time, waits.locations.wait_s)), out)?;
    }
    let row = |Thread { tid, name, split, .. }: &Thread| {
        let [sleeping, disk, lock, cpu] = times(*split).map(|time| format!("{time:.2} s"));
        [sleeping, disk, lock, cpu, tid.to_string(), name.to_string()]
    };
    top(["sleeping", "disk", "locks", "run queue", "tid", "thread"], &waits.threads, row, out)?;
    locations("Longest waits", &waits.delaying, out)?;
    locations("Idle: waiting for something to do", &waits.idle, out)
}

pub fn locations(heading: &str, locations: &WaitLocations, out: &mut dyn Write) -> Result<()> {
    if !locations.stacks.is_empty() {
        writeln!(out, "\n{heading}")?;
    }
    let share = |stack: &Stack| percent(stack.wait_s, locations.wait_s);
    for stack in locations.stacks.iter().take(MAX_ROWS).filter(|it| share(it) >= MIN_SHARE_PCT) {
        let mut kernel = stack.frames.names[stack.frames.user..].iter().rev();
        let state = kernel.next().copied().unwrap_or_default();
        let informative = kernel.filter(|name| !SCHEDULER.iter().any(|it| name.contains(it)));
        let place = informative.take(3).copied().collect::<Vec<_>>().join(" ← ");
        let line = format!("{state} {place}");
        let time = format!("{:.1}% {:>7.2} s", share(stack), stack.wait_s);
        writeln!(out, "{time:>0$}  {1}", INDENT - 2, fit(line.trim_end(), COLUMNS - INDENT))?;
        callers(&stack.frames, out)?;
    }
    Ok(())
}

fn times(Split { sleeping_s, disk_s, lock_s, runnable_s }: Split) -> [f64; 4] {
    [sleeping_s, disk_s, lock_s, runnable_s]
}
