//! The text report's overview sections: the target, the overhead, the missing data and the
//! diagnostics.

use std::io::{self, Write};

use safeprof_policy::controller::is_within_allowance;
use safeprof_protocol::printable;
use safeprof_recording::Profile;
use safeprof_recording::records::{Diagnostic, Start};

use crate::collection::{self, CollectionStats};
use crate::findings::Finding;
use crate::layout::{COLUMNS, count, duration, field, fit, number, paragraph, seconds};
use crate::recorded_in;
use crate::trust::{self, Trust};
use crate::{Analysis, Selection, percent};

/// The width of `  cause: `.
const DIAGNOSTIC_INDENT: usize = 9;

pub fn subject(
    profile: &Profile,
    collection: &CollectionStats,
    out: &mut dyn Write,
) -> io::Result<()> {
    let target = collection::target(profile);
    writeln!(out, "Profile of {}", fit(target, COLUMNS - "Profile of ".len()))?;

    let totals = collection.totals;
    let (elapsed, cpu) = (seconds(totals.elapsed_ns as f64), seconds(totals.target_cpu_ns as f64));
    let status = profile.end.and_then(|end| end.exit_status);
    let status = status.map(|status| format!(", exit status {status}")).unwrap_or_default();
    field("run", &format!("{elapsed} elapsed, {cpu} of CPU{status}"), out)?;

    let of_kind = |trust: Trust| match &profile.start {
        Some(start) if trust.analysis == Analysis::Cpu.name() => {
            format!("{} of {}", number(trust.samples as u64), start.event)
        }
        _ => format!("{} of {}", number(trust.samples as u64), trust.analysis),
    };
    let mut samples: Vec<_> = trust::of(profile, collection).into_iter().map(of_kind).collect();
    samples.extend(profile.start.as_ref().map(|start| {
        if start.kernel_stacks { "user space and kernel" } else { "user space only" }.into()
    }));
    field("samples", &samples.join(", "), out)?;
    if let Some(start) = &profile.start {
        field("method", &describe_method(start.method()), out)?;
        let cpus = count(start.cpus as usize, "CPU", "CPUs");
        field("host", &format!("Linux {}, {}, {cpus}", start.kernel, start.architecture), out)?;
    }
    if !profile.complete {
        field("recording", "incomplete: it is still being written, or was cut short", out)?;
    }
    if profile.damaged_bytes > 0 {
        field("damage", &format!("{} bytes were skipped", number(profile.damaged_bytes)), out)?;
    }
    Ok(())
}

fn describe_method(method: &str) -> String {
    match method {
        "task" => "task: events on each of the target's threads".into(),
        "cpu" => "cpu: a clock on each CPU, filtered for the target".into(),
        "cgroup" => "cgroup: events on each CPU, for the whole cgroup or system".into(),
        Start::PERF => "perf: converted from perf.data".into(),
        other => other.into(),
    }
}

pub fn filter(
    selection: &Selection,
    collection: &CollectionStats,
    out: &mut dyn Write,
) -> io::Result<()> {
    let Some(filter) = selection.filter else { return Ok(()) };
    let samples = count(selection.samples.len(), "CPU sample", "CPU samples");
    let share = percent(selection.weight(), collection.sampled_ns);
    field("narrowed to", &format!("{samples} {filter}, {share:.1}% of the time"), out)
}

pub fn findings(findings: &[Finding], out: &mut dyn Write) -> io::Result<()> {
    if !findings.is_empty() {
        writeln!(out, "\nFindings")?;
    }
    for Finding { text, command, .. } in findings {
        paragraph("•", 4, text, out)?;
        // A command is there to be copied, so it is not wrapped.
        writeln!(out, "      {}", printable(command))?;
    }
    Ok(())
}

pub fn cost(
    profile: &Profile,
    collection: &CollectionStats,
    out: &mut dyn Write,
) -> io::Result<()> {
    if profile.intervals.is_empty() || profile.is_from_perf() {
        return Ok(());
    }
    writeln!(out, "\nWhat it cost")?;
    let totals = collection.totals;
    let budget = collection.budget_pct.map(|budget| {
        match is_within_allowance(totals.overhead_pct(), budget, totals.cost_ns() as f64 / 1e9) {
            true => ", within the start-up allowance".into(),
            false => format!(" against a budget of {budget}%"),
        }
    });
    let (kernel, own) = (duration(totals.kernel_cost_ns), duration(totals.own_cost_ns));
    let overhead = format!("{:.1}%{}", totals.overhead_pct(), budget.unwrap_or_default());
    let others = match totals.others_cost_ns {
        0 => String::new(),
        cost_ns => format!(", {} in other tasks", duration(cost_ns)),
    };
    field(
        "overhead",
        &format!("{overhead}: {kernel} in the kernel, {own} in safeprof{others}"),
        out,
    )?;
    if let Some(microseconds) =
        collection.sample_cost_us.filter(|_| profile.has_analysis(Analysis::Cpu.name()))
    {
        field("one sample", &format!("costs the target about {microseconds:.0} µs"), out)?;
    }
    if let Some(end) = profile.end {
        let (startup, finish) = (duration(end.startup_cost_ns), duration(end.finish_cost_ns));
        field("not included", &format!("{startup} of CPU to start, {finish} to finish"), out)?;
    }
    Ok(())
}

pub fn missed(
    profile: &Profile,
    collection: &CollectionStats,
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(out, "\nWhat it missed")?;
    let lost = collection.lost.iter();
    let lost = lost.map(|(cause, &count)| format!("{} {}", number(count), cause.phrase));
    let lost = lost.collect::<Vec<_>>().join(", ");
    field("lost samples", if lost.is_empty() { "none" } else { &lost }, out)?;

    let trust = trust::of(profile, collection);
    let list = |share: fn(&Trust) -> f64| {
        let shares = trust.iter().filter(|it| share(it) > 0.0);
        let shares: Vec<_> =
            shares.map(|it| format!("{:.1}% of {}", share(it), it.analysis)).collect();
        if shares.is_empty() { "none".into() } else { shares.join(", ") }
    };
    if profile.is_from_perf() {
        field("cut stacks", &list(|it| it.cut_pct), out)?;
        return field("unknown", "the CPU time without samples, perf's overhead, and crashes", out);
    }
    field("not sampled", &list(|it| it.unsampled_pct), out)?;
    field("cut stacks", &list(|it| it.cut_pct), out)?;
    if let Some(end) = profile.end.filter(|end| end.interpreted_samples > 0) {
        let [dropped, late] = [end.interpreted_dropped, end.interpreted_late]
            .map(|it| percent(it as f64, end.interpreted_samples as f64));
        field(
            "Python frames",
            &format!("are missing in {dropped:.1}% of Python samples, and read late in {late:.1}%"),
            out,
        )?;
    }
    if profile.start.as_ref().is_some_and(|start| start.crash_source.is_empty()) {
        field("crashes", "were not monitored, except in a launched command itself", out)?;
    }
    // Waits and I/O are read from /proc, whether sampling is on or not.
    let has_events = recorded_in(profile).any(|it| !matches!(it, Analysis::Wait | Analysis::Io));
    if profile.intervals.is_empty() || !has_events {
        return Ok(());
    }

    let coverage = collection.totals.coverage_pct();
    field("sampling", &format!("was switched on for {coverage:.1}% of the run"), out)?;
    if !profile.has_analysis(Analysis::Cpu.name()) {
        return Ok(());
    }
    if let Some((lowest, highest)) = collection.rate_range_hz {
        let [lowest, highest] = [lowest, highest].map(|hz| match hz {
            ..10.0 => format!("{hz:.1}"),
            _ => number(hz.round() as u64),
        });
        let range = if lowest == highest { lowest } else { format!("{lowest} to {highest}") };
        field("rate", &format!("{range} samples per second of CPU time"), out)?;
    }

    let share = percent(collection.unsampled_ns, collection.totals.target_cpu_ns as f64);
    let time = seconds(collection.unsampled_ns);
    let mut unsampled = format!("{time} ({share:.1}%) has no samples");
    if profile.start.as_ref().is_some_and(|start| !start.kernel_stacks) {
        unsampled += ", including all time in the kernel";
    }
    field("CPU time", &unsampled, out)
}

pub fn diagnostic(diagnostic: &Diagnostic, out: &mut dyn Write) -> io::Result<()> {
    let Diagnostic { severity, code, message, cause, fix, .. } = diagnostic;
    writeln!(out, "\n{}[{}]: {}", printable(severity), printable(code), printable(message))?;
    paragraph("cause:", DIAGNOSTIC_INDENT, cause, out)?;
    // A fix often holds a command to copy, so it is not wrapped.
    for (index, line) in fix.lines().enumerate() {
        let label = if index == 0 { "  fix:" } else { "" };
        writeln!(out, "{label:DIAGNOSTIC_INDENT$}{}", printable(line))?;
    }
    Ok(())
}
