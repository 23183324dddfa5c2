//! Formats a function's listing for a terminal.

use std::io::{self, Write};

use safeprof_protocol::printable;

use super::instructions::InstructionRow;
use super::lines::LineRow;
use super::{Annotation, Shares, Status};
use crate::layout::{count, fit};

const MAX_NAME_COLUMNS: usize = 60;
const MAX_TEXT_COLUMNS: usize = 160;
const GAP: &str = "                       ⋮";

pub fn write(annotation: &Annotation, out: &mut dyn Write) -> io::Result<()> {
    let Annotation { label, module, subject, self_pct, total_pct, samples, .. } = annotation;
    let place =
        module.as_ref().map(|module| format!(" in {}", printable(module))).unwrap_or_default();
    writeln!(out, "{}{place}", printable(label))?;
    writeln!(
        out,
        "  {subject}: {self_pct:.1}% itself, and {total_pct:.1}% with what it calls and inlines"
    )?;
    writeln!(
        out,
        "  The shares below are of that total, from {}.",
        count(*samples, "sample", "samples")
    )?;
    if annotation.has_lines() {
        lines(annotation, out)?;
    }
    annotation.instructions.iter().try_for_each(|rows| instructions(rows, out))
}

fn lines(annotation: &Annotation, out: &mut dyn Write) -> io::Result<()> {
    let mut previous = None::<&LineRow>;
    for row in &annotation.lines {
        if row.depth == 0 && previous.is_none_or(|it| it.file != row.file) {
            let source = annotation.sources.iter().find(|it| Some(&it.file) == row.file.as_ref());
            let doubt = match source.map(|it| it.status) {
                Some(Status::Unverified) => " (unverified: it may differ from the build's)",
                Some(Status::Changed) => " (not shown: it has changed)",
                Some(Status::Missing) => " (not found)",
                _ => "",
            };
            let file = printable(row.file.as_deref().unwrap_or("Code without a line"));
            writeln!(out, "\n{file}{doubt}\n{:>8}{:>8}{:>8}", "self", "total", "line")?;
        } else if row.shares.follows_gap {
            writeln!(out, "{GAP}")?;
        }
        let (number, text) =
            (Some(row.line).filter(|&it| it > 0), row.text.as_deref().unwrap_or_default());
        let rest = match row.depth {
            0 => format!("{:>8}  {}", number.map_or("?".into(), |it| it.to_string()), source(text)),
            depth => {
                let (name, place) =
                    (fit(&row.function, MAX_NAME_COLUMNS), place(row.file.as_deref(), row.line));
                format!("{:1$}↳ {name}  {place}  {2}", "", 10 + 2 * depth, source(text.trim()))
            }
        };
        write_row(&row.shares, &rest, out)?;
        previous = if row.depth == 0 { Some(row) } else { previous };
    }
    Ok(())
}

fn instructions(rows: &[InstructionRow], out: &mut dyn Write) -> io::Result<()> {
    let mut previous = None::<&InstructionRow>;
    for row in rows {
        if previous.is_none_or(|it| it.within != row.within) {
            let within = printable(&row.within);
            writeln!(
                out,
                "\nMachine code of {within}\n{:>8}{:>8}{:>10}",
                "self", "total", "address"
            )?;
        } else if row.shares.follows_gap {
            writeln!(out, "{GAP}")?;
        }
        let is_same_line = |it: &InstructionRow| {
            (&it.file, it.line, &it.inlined) == (&row.file, row.line, &row.inlined)
        };
        if row.line > 0 && (row.shares.follows_gap || !previous.is_some_and(is_same_line)) {
            let names: String =
                row.inlined.iter().map(|it| format!("↳ {}  ", fit(it, MAX_NAME_COLUMNS))).collect();
            let text = source(row.source.as_deref().unwrap_or_default().trim());
            let comment = format!("; {names}{}  {text}", place(row.file.as_deref(), row.line));
            writeln!(out, "{:34}{}", "", comment.trim_end())?;
        }
        let label = row.label.as_ref().map(|label| format!("{label}:")).unwrap_or_default();
        write_row(
            &row.shares,
            &format!("{:>10x}  {label:6}{}", row.address, printable(&row.text)),
            out,
        )?;
        previous = Some(row);
    }
    Ok(())
}

fn write_row(shares: &Shares, rest: &str, out: &mut dyn Write) -> io::Result<()> {
    let [own, total] = [shares.self_pct, shares.total_pct]
        .map(|it| if it > 0.0 { format!("{it:.1}%") } else { String::new() });
    let calls: Vec<_> = shares.calls.iter().map(|it| fit(it, MAX_NAME_COLUMNS)).collect();
    let calls =
        if calls.is_empty() { String::new() } else { format!("  → {}", calls.join(", ")) };
    writeln!(out, "{own:>8}{total:>8}{}{calls}", rest.trim_end())
}

fn place(file: Option<&str>, line: u32) -> String {
    let name = file.and_then(|path| path.rsplit('/').next()).filter(|_| line > 0);
    name.map(|name| format!("{}:{line}", printable(name))).unwrap_or_default()
}

fn source(text: &str) -> String {
    fit(text, MAX_TEXT_COLUMNS)
}
