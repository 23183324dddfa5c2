//! The text section for the memory analysis.

use std::io::{Result, Write};

use safeprof_policy::units::format_size;

use super::{INDENT, MAX_ROWS, callers, top};
use crate::analyses::memory::{Amounts, Memory, Process, Stack, Verdict};
use crate::layout::{count, field, sparkline};
use crate::percent;

const BARS: usize = 24;
const MIN_SHARE_PCT: f64 = 0.1;
const MIN_UNATTRIBUTED_PCT: f64 = 2.0;

pub fn write(memory: &Memory, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "\nMemory")?;
    let [faulted, growth] =
        [memory.whole.faulted_bytes, memory.whole.growth_bytes].map(format_size);
    field("page faults", &format!("made {faulted} resident, of which {growth} stayed"), out)?;
    let unattributed = memory.unattributed_bytes;
    if percent(unattributed as f64, memory.whole.growth_bytes as f64) >= MIN_UNATTRIBUTED_PCT {
        let size = format_size(unattributed);
        field("unattributed", &format!("the samples do not show which stacks hold {size}"), out)?;
    }
    if memory.oom_kills > 0 {
        field(
            "out of memory",
            &format!("the kernel killed {}", count(memory.oom_kills, "process", "processes")),
            out,
        )?;
    }
    let end_s = memory
        .processes
        .iter()
        .flat_map(|it| it.resident.last())
        .fold(0.0, |end, it| it.0.max(end));
    let row = |it: &Process| {
        let [first, peak, last] = [it.first_bytes, it.peak_bytes, it.last_bytes].map(format_size);
        [first, peak, last, over_time(&it.resident, end_s), it.pid.to_string(), it.name.into()]
    };
    top(["first", "peak", "last", "resident size", "pid", "process"], &memory.processes, row, out)?;

    let mut stacks: Vec<_> = memory.stacks.iter().collect();
    for (verdict, heading) in [
        (Verdict::Growth, "Growth: faulted in and kept"),
        (Verdict::Unclear, "Unclear: faulted in, and may have been kept"),
        (Verdict::Churn, "Churn: faulted in and given back"),
    ] {
        let size = |it: Amounts| {
            if verdict == Verdict::Growth { it.growth_bytes } else { it.faulted_bytes }
        };
        let share = |stack: &Stack| percent(size(stack.amounts) as f64, size(memory.whole) as f64);
        stacks.sort_by_key(|stack| std::cmp::Reverse(size(stack.amounts)));
        let chosen =
            stacks.iter().filter(|it| it.amounts.verdict == verdict && share(it) >= MIN_SHARE_PCT);
        for (at, stack) in chosen.take(MAX_ROWS).enumerate() {
            if at == 0 {
                writeln!(out, "\n{heading}")?;
            }
            let [faulted, growth] =
                [stack.amounts.faulted_bytes, stack.amounts.growth_bytes].map(format_size);
            let amount = format!("{:.1}% {:>9}", share(stack), format_size(size(stack.amounts)));
            let margin = match stack.margin_bytes {
                0 => String::new(),
                bytes => format!(" ±{}", format_size(bytes)),
            };
            let bound = if verdict == Verdict::Unclear { "at least " } else { "" };
            writeln!(
                out,
                "{amount:>0$}  {faulted}{margin} faulted, {bound}{growth} kept",
                INDENT - 2
            )?;
            callers(&stack.frames, out)?;
        }
    }
    Ok(())
}

fn over_time(points: &[(f64, u64)], end_s: f64) -> String {
    let bar = |at: usize| {
        let beyond =
            points.partition_point(|point| point.0 <= end_s * (at + 1) as f64 / BARS as f64);
        beyond.checked_sub(1).map_or(0.0, |last| points[last].1 as f64)
    };
    sparkline(&(0..BARS).map(bar).collect::<Vec<_>>())
}
