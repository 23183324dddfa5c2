//! Normalizes two recordings so that they can be compared.

use safeprof_recording::Profile;
use safeprof_recording::records::Activity;
use serde::Serialize;

use crate::span::Span;
use crate::{Selection, ratio};

/// The normalization of a comparison, which `--by` selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// Amounts as recorded. This suits two complete runs of the same work.
    Total,
    /// Amounts per second. This suits two periods of a steady load.
    Second,
    /// Percentages of each recording's total. This suits runs whose load differed.
    Share,
}

impl Basis {
    /// Chooses `Total` if both are complete, successful runs with the same arguments, and otherwise
    /// `Second`. The programs may have different names.
    pub(super) fn default_for(sides: [(&Profile, &Selection); 2]) -> Self {
        let [old, new] = sides.map(|(profile, selection)| {
            let is_unseen = |it| matches!(it, Activity::Delayed | Activity::Paused);
            // perf does not record how its command has ended.
            let is_whole =
                profile.end.is_some_and(|end| end.exit_status == Some(0) || profile.is_from_perf())
                    && !profile.intervals.iter().any(|interval| is_unseen(interval.activity()))
                    && selection.filter.is_none_or(|filter| filter.from.or(filter.to).is_none());
            let command = profile.command.as_ref().filter(|_| is_whole)?;
            Some(command.split_once(' ').map_or("", |(_program, arguments)| arguments))
        });
        if old.is_some() && old == new { Self::Total } else { Self::Second }
    }

    /// The factor for a recording's weights.
    pub(super) fn scale(self, observed_s: f64, whole: f64) -> f64 {
        match self {
            Self::Total => 1.0,
            Self::Second => ratio(1.0, observed_s).unwrap_or(1.0),
            Self::Share => ratio(100.0, whole).unwrap_or(1.0),
        }
    }
}

/// The wall-clock time that the selected samples cover.
pub(super) fn observed_s(profile: &Profile, selection: &Selection) -> f64 {
    let span = Span::of(profile);
    let window = selection.filter.map_or(0..u64::MAX, |filter| filter.window_ns());
    let overlap = |from_ns: u64, length_ns| {
        let to_ns = from_ns.saturating_add(length_ns);
        to_ns.min(window.end).saturating_sub(from_ns.max(window.start)) as f64 / 1e9
    };
    if profile.intervals.is_empty() {
        return overlap(0, span.length_ns);
    }
    let intervals = profile.intervals.iter();
    let seen = intervals.filter(|it| matches!(it.activity(), Activity::Sampling | Activity::Shed));
    seen.fold(0.0, |sum, it| sum + overlap(span.since_start(it.start_ns), it.length_ns))
}
