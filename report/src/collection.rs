//! Statistics on a collection's overhead and on the data that it missed.

use std::collections::BTreeMap;

use safeprof_recording::records::LossCause;
use safeprof_recording::{Profile, Totals};

/// The overhead, sampling rate and losses of a whole collection.
pub struct CollectionStats {
    pub totals: Totals,
    /// `None` for a recording of perf's, as is the budget.
    pub overhead_pct: Option<f64>,
    pub budget_pct: Option<f64>,
    /// The CPU time that one sample costs the target.
    pub sample_cost_us: Option<f64>,
    /// The sum of the samples' weights.
    pub sampled_ns: f64,
    /// The target's CPU time that no sample accounts for.
    pub unsampled_ns: f64,
    pub cut_stacks: usize,
    pub lost: BTreeMap<Cause, u64>,
    pub rate_range_hz: Option<(f64, f64)>,
}

/// A cause of lost samples, as a JSON key and as a phrase for the text report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause {
    pub key: &'static str,
    pub phrase: &'static str,
}

impl CollectionStats {
    pub fn new(profile: &Profile) -> Self {
        let totals = profile.totals();
        let sampled_ns = profile.samples.iter().fold(0.0, |sum, sample| sum + sample.weight);
        let mut lost = BTreeMap::<_, u64>::new();
        for loss in profile.losses.iter().filter(|loss| loss.count > 0) {
            let count = lost.entry(Cause::new(loss.cause)).or_default();
            *count = count.saturating_add(loss.count);
        }
        let sample_cost_ns = profile.start.as_ref().map(|start| start.sample_cost_ns);
        let is_ours = !profile.is_from_perf();
        let is_cut = |stack| profile.stacks[stack].cut;
        Self {
            totals,
            overhead_pct: is_ours.then(|| totals.overhead_pct()),
            budget_pct: profile
                .start
                .as_ref()
                .filter(|_| is_ours)
                .map(|start| f64::from(start.budget_ppm) / 1e4),
            sample_cost_us: sample_cost_ns.filter(|&ns| ns > 0).map(|ns| ns as f64 / 1e3),
            sampled_ns,
            unsampled_ns: if is_ours {
                (totals.target_cpu_ns as f64 - sampled_ns).max(0.0)
            } else {
                0.0
            },
            cut_stacks: profile.samples.iter().filter(|sample| is_cut(sample.stack)).count(),
            lost,
            rate_range_hz: profile.rate_range_hz(),
        }
    }

    pub fn lost_samples(&self) -> u64 {
        self.lost.values().fold(0, |sum, &count| sum.saturating_add(count))
    }
}

impl Cause {
    fn new(cause: i32) -> Self {
        let (key, phrase) = match LossCause::try_from(cause) {
            Ok(LossCause::RingFull) => ("ring_full", "(ring buffer full)"),
            Ok(LossCause::QueueFull) => ("queue_full", "(worker queue full)"),
            Ok(LossCause::WorkerEnded) => ("worker_ended", "(worker died)"),
            Ok(LossCause::NotWritten) => ("not_written", "(file full or write failed)"),
            Err(_) => ("other", "(other cause)"),
        };
        Self { key, phrase }
    }
}

pub fn target(profile: &Profile) -> &str {
    profile.start.as_ref().map_or("an unknown target", |start| &start.target)
}
