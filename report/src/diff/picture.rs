//! Writes the differential flame graph, as an SVG file or on an HTML page with the tables.

use std::io::{self, Write};

use super::Diff;
use super::noise::{Change, Verdict};
use super::table::{HEADINGS, Section, plain};
use crate::flame::{self, Frame, Style};
use crate::html;
use crate::markup::escape;

const MAX_ROWS: usize = 200;
const LEGEND: &str = "Red grew, blue shrank, grey is within noise. Widths are old + new.";

/// Writes the flame graph. A frame's width is old plus new, so that functions that vanished show
/// too.
pub fn write_svg(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    let frames = diff.calls.iter().map(|call| Frame {
        caller: call.caller,
        name: &call.label,
        total: call.total.old + call.total.new,
    });
    let style = |at: usize| {
        let change = &diff.calls[at].total;
        Style { fill: fill(change), detail: diff.phrase(change) }
    };
    let title = format!("{}: {}", diff.title(), diff.phrase(&diff.whole));
    flame::write([&title, LEGEND], &frames.collect::<Vec<_>>(), style, out)
}

pub fn write_html(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    html::head("diff", "script-src 'none'", out)?;
    writeln!(out, "<main class=\"diff\"><h1>{}</h1><dl>", escape(&diff.title()))?;
    for (label, text) in diff.facts(plain) {
        writeln!(out, "<dt>{label}</dt><dd>{}</dd>", escape(&text))?;
    }
    writeln!(out, "</dl>")?;
    write_svg(diff, out)?;
    for Section { heading, rows, rest } in diff.sections(MAX_ROWS) {
        let headings = HEADINGS.map(|heading| format!("<th>{heading}</th>")).concat();
        writeln!(out, "<section class=\"card\"><h2>{heading}</h2><table><tr>{headings}</tr>")?;
        for (name, change) in rows {
            let cells = diff.cells(name, &change).map(|it| format!("<td>{}</td>", escape(&it)));
            writeln!(out, "<tr class=\"{:?}\">{}</tr>", change.verdict, cells.concat())?;
        }
        writeln!(out, "</table><p class=\"hint\">{rest}</p></section>")?;
    }
    writeln!(out, "</main>")
}

fn fill(change: &Change) -> String {
    let lightness = 88.0 - 26.0 * (change.change.abs() / change.old.max(change.new));
    match change.verdict {
        Verdict::Slower => format!("hsl(4,90%,{lightness:.0}%)"),
        Verdict::Faster => format!("hsl(214,90%,{lightness:.0}%)"),
        Verdict::Noise => "#e2e5e9".into(),
    }
}
