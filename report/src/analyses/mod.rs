//! Computes the results of the analyses other than CPU time. The result types are the sections of
//! the JSON report, and the text report is printed from them.

pub mod calls;
pub mod idle;
pub mod io;
pub mod memory;
pub mod microarch;
pub mod ranking;
pub mod wait;

use std::collections::BTreeMap;

use safeprof_policy::Analysis;
use safeprof_recording::Profile;
use safeprof_recording::records::Activity;

/// The analyses that a recording has.
pub fn recorded_in(profile: &Profile) -> impl Iterator<Item = Analysis> {
    Analysis::ALL.into_iter().filter(|analysis| profile.has_analysis(analysis.name()))
}

/// The factor that extrapolates counts over gaps: the target's CPU time including gaps, divided by
/// its CPU time while events were open.
fn gap_correction(profile: &Profile) -> f64 {
    let cpu_ns = |wanted: &[Activity]| {
        let intervals = profile
            .intervals
            .iter()
            .filter(|it| wanted.contains(&it.of_analysis_events().activity()));
        intervals.map(|interval| interval.target_cpu_ns as f64).sum()
    };
    crate::ratio(cpu_ns(&[Activity::Sampling, Activity::Shed]), cpu_ns(&[Activity::Sampling]))
        .unwrap_or(1.0)
}

fn delay_ns(profile: &Profile) -> u64 {
    let delayed: Vec<_> =
        profile.intervals.iter().filter(|it| it.activity() == Activity::Delayed).collect();
    sum(&delayed, |interval| interval.length_ns)
}

pub fn grouped<'a, T, K: Ord>(
    all: impl IntoIterator<Item = &'a T>,
    key: impl Fn(&'a T) -> K,
) -> BTreeMap<K, Vec<&'a T>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    all.into_iter().for_each(|item| groups.entry(key(item)).or_default().push(item));
    groups
}

pub fn sum<T>(all: &[&T], field: impl Fn(&T) -> u64) -> u64 {
    all.iter().fold(0, |sum, item| sum.saturating_add(field(item)))
}
