//! Writes the differential flame graph, as an SVG file.

use std::io::{self, Write};

use super::Diff;
use super::noise::{Change, Verdict};
use crate::flame::{self, Frame, Style};

const LEGEND: &str = "Red grew, blue shrank, grey is within noise. Widths are old + new.";

/// Writes the flame graph. A frame's width is old plus new, so that functions that vanished show
/// too.
pub fn write_svg(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    let frames = diff.calls.iter().map(|call| Frame {
        caller: call.caller,
        name: diff.label_of(call),
        total: call.total.old + call.total.new,
    });
    let style = |at: usize| {
        let change = &diff.calls[at].total;
        Style { fill: fill(change), detail: diff.phrase(change) }
    };
    let title = format!("{}: {}", diff.title(), diff.phrase(&diff.whole));
    flame::write([&title, LEGEND], &frames.collect::<Vec<_>>(), style, out)
}

fn fill(change: &Change) -> String {
    let lightness = 88.0 - 26.0 * (change.change.abs() / change.old.max(change.new));
    match change.verdict {
        Verdict::Slower => format!("hsl(4,90%,{lightness:.0}%)"),
        Verdict::Faster => format!("hsl(214,90%,{lightness:.0}%)"),
        Verdict::Noise => "#e2e5e9".into(),
    }
}
