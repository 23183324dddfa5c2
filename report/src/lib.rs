//! Turns a profile into reports, listings, exports, comparisons and requests to a server, and redacts a recording.
//!
//! Names come from the target, so every format escapes them.

#![forbid(unsafe_code)]

mod analyses;
pub mod annotate;
mod call_tree;
mod collection;
mod crashes;
pub mod diff;
mod exports;
mod filter;
mod findings;
mod flame;
mod functions;
pub mod html;
mod json;
mod label_filter;
mod layout;
mod margins;
mod markup;
mod processes;
pub mod push;
mod recognition;
pub mod redact;
mod selection;
mod services;
mod span;
mod text;
pub mod top;
mod trust;

use std::io::{self, BufWriter, Write};

use safeprof_policy::Analysis;
use safeprof_recording::Profile;

pub use self::analyses::recorded_in;
pub use self::filter::{Criterion, Filter};
pub use self::label_filter::Condition;
pub use self::layout::{fit, number, pad};
pub use self::recognition::{is_pprof, is_report};
pub use self::selection::Selection;
pub use self::trust::stripped_files;

/// The limit on the frames of a stack that is listed by name. Without it, a small file could
/// produce gigabytes of output.
const MAX_LISTED_FRAMES: usize = 128;

/// An output format of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Html,
    Svg,
    Folded,
    Pprof,
    Firefox,
}

impl Format {
    /// Whether the format has only stacks, and so cannot show call counts.
    pub fn needs_stacks(self) -> bool {
        matches!(self, Self::Svg | Self::Pprof | Self::Firefox)
    }
}

pub fn render(
    profile: &Profile,
    selection: &Selection,
    format: Format,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    match format {
        Format::Text => text::write(profile, selection, &mut out)?,
        Format::Json => json::write(profile, selection, &mut out)?,
        Format::Html => html::write(profile, selection, &[], &mut out)?,
        Format::Svg => exports::svg::write(profile, selection, &mut out)?,
        Format::Folded => exports::folded::write(profile, selection, &mut out)?,
        Format::Pprof => exports::pprof::write(profile, selection, &mut out)?,
        Format::Firefox => exports::firefox::write(profile, selection, &mut out)?,
    }
    out.flush()
}

/// Converts nanoseconds to seconds, rounded to the microsecond.
fn seconds(nanoseconds: f64) -> f64 {
    (nanoseconds / 1e3).round() / 1e6
}

fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

/// `part / whole`, or `None` unless `whole` is positive.
fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

fn percent(part: f64, whole: f64) -> f64 {
    ratio(100.0 * part, whole).unwrap_or(0.0)
}
