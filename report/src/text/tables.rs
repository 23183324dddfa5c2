//! The text report's tables of functions and processes.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use safeprof_recording::{Function, Id, NOT_SAMPLED};

use crate::functions::FunctionTime;
use crate::layout::{COLUMNS, count, fit, number, pad, seconds, width};
use crate::margins::Margin;
use crate::percent;
use crate::processes::ProcessTime;
use crate::services::ServiceTime;
use safeprof_recording::Labels;

const MAX_FUNCTIONS: usize = 25;
const MAX_PROCESSES: usize = 10;
const MAX_MODULE_COLUMNS: usize = 16;
const MAX_FILE_COLUMNS: usize = 14;
/// The width of the columns for self time, margin, samples and total time, plus all gaps.
const FIXED_COLUMNS: usize = 44;
/// Unsampled time gets a row from this share on. Less appears only in the section on missing data.
const MIN_UNSAMPLED_PCT: f64 = 0.5;

pub fn functions(
    all: &[FunctionTime],
    margins: &FxHashMap<Id<Function>, Margin>,
    (unsampled, whole): (f64, f64),
    out: &mut dyn Write,
) -> io::Result<()> {
    let hot = all.iter().take_while(|function| function.own > 0.0);
    let shown: Vec<_> = hot.clone().take(MAX_FUNCTIONS).collect();
    let module = |function: &FunctionTime| fit(function.module.unwrap_or(""), MAX_MODULE_COLUMNS);
    let widest = |heading: &str, cell: &dyn Fn(&FunctionTime) -> String| {
        shown.iter().map(|function| width(&cell(function))).fold(heading.len(), usize::max)
    };
    let line_heading = if widest("", &line) > 0 { "line" } else { "" };
    let modules = widest("module", &module);
    let room = COLUMNS.saturating_sub(FIXED_COLUMNS + modules + widest(line_heading, &line));
    let names = widest("function", &|function| name(function, room));

    writeln!(out, "\nHottest functions")?;
    let mut row = |[own, margin, samples, total, name, module, line]: [&str; 7]| {
        let (name, module) = (pad(name, names), pad(module, modules));
        let row = format!("{own:>16}{margin:>6}{samples:>8}{total:>8}  {name}  {module}  {line}");
        writeln!(out, "{}", row.trim_end())
    };
    row(["self", "±", "samples", "total", "function", "module", line_heading])?;
    for function in &shown {
        let Margin { samples, error_pct } = margins[&function.id];
        let margin = format!("±{error_pct:.0$}", usize::from(error_pct < 99.95));
        let total = format!("{:.1}%", percent(function.total, whole));
        let (name, own) = (name(function, room), time(function.own, whole));
        row([
            &own,
            &margin,
            &number(samples as u64),
            &total,
            &name,
            &module(function),
            &line(function),
        ])?;
    }
    let rest: Vec<_> = hot.skip(MAX_FUNCTIONS).collect();
    if !rest.is_empty() {
        let own = time(rest.iter().map(|function| function.own).sum(), whole);
        let samples =
            number(rest.iter().map(|function| margins[&function.id].samples as u64).sum());
        row([
            &own,
            "",
            &samples,
            "",
            &count(rest.len(), "more function", "more functions"),
            "",
            "",
        ])?;
    }
    if percent(unsampled, whole) >= MIN_UNSAMPLED_PCT {
        row([&time(unsampled, whole), "", "0", "", NOT_SAMPLED, "", ""])?;
    }
    Ok(())
}

pub fn services(all: &[ServiceTime], whole: f64, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "\nServices\n{:>16}  {:24}labels", "CPU", "service")?;
    for ServiceTime { labels, cpu_ns } in all.iter().take(MAX_PROCESSES) {
        // Those that every service has say nothing here.
        let is_telling = |&(name, value): &(&str, &str)| {
            name != Labels::SERVICE
                && (all.len() == 1 || all.iter().any(|it| it.labels.get(name) != Some(value)))
        };
        let others: Vec<_> =
            labels.iter().filter(is_telling).map(|it| format!("{}={}", it.0, it.1)).collect();
        let row = format!(
            "{:>16}  {:24}{}",
            time(*cpu_ns, whole),
            fit(labels.service(), 22),
            fit(&others.join(" "), 58)
        );
        writeln!(out, "{}", row.trim_end())?;
    }
    let rest = all.get(MAX_PROCESSES..).unwrap_or_default();
    if !rest.is_empty() {
        let more = count(rest.len(), "more service", "more services");
        writeln!(out, "{:>16}  {more}", time(rest.iter().map(|it| it.cpu_ns).sum(), whole))?;
    }
    Ok(())
}

pub fn processes(all: &[ProcessTime], whole: f64, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "\nProcesses")?;
    let mut row = |cpu: &str, pid: &str, threads: &str, name: &str| {
        writeln!(out, "{cpu:>16}{pid:>9}{threads:>9}  {name}")
    };
    row("CPU", "pid", "threads", "name")?;
    for ProcessTime { pid, namespace_pid, name, threads, cpu_ns } in all.iter().take(MAX_PROCESSES)
    {
        let inside = namespace_pid.map(|pid| format!(" (pid {pid} in its container)"));
        let name = fit(name, 32) + &inside.unwrap_or_default();
        row(&time(*cpu_ns, whole), &pid.to_string(), &threads.to_string(), &name)?;
    }
    let rest: Vec<_> = all.iter().skip(MAX_PROCESSES).map(|process| process.cpu_ns).collect();
    if !rest.is_empty() {
        let more = count(rest.len(), "more process", "more processes");
        row(&time(rest.iter().sum(), whole), "", "", &more)?;
    }
    Ok(())
}

fn time(part: f64, whole: f64) -> String {
    format!("{:.1}% {:>8}", percent(part, whole), seconds(part))
}

fn name(function: &FunctionTime, columns: usize) -> String {
    let mark = if function.inlined { super::INLINED } else { "" };
    fit(function.name, columns.saturating_sub(mark.len())) + mark
}

fn line(function: &FunctionTime) -> String {
    let Some((path, line)) = function.hottest_line else { return String::new() };
    let file = path.rsplit_once('/').map_or(path, |(_, file)| file);
    format!("{}:{line}", fit(file, MAX_FILE_COLUMNS))
}
