//! The agent's running totals, over all its collections, for the metrics.

use std::collections::VecDeque;
use std::time::Duration;

use safeprof_recording::Totals;
use serde::{Deserialize, Serialize};

use crate::collection::Progress;

/// The overhead is that of about this much of the latest time.
const OVERHEAD_WINDOW_NS: u64 = Duration::from_secs(60).as_nanos() as u64;

/// The agent's part of the metrics.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub is_sampling: bool,
    pub collections: u64,
    pub samples: u64,
    pub lost_samples: u64,
    pub cost_s: f64,
    pub target_cpu_s: f64,
    pub overhead: f64,
    pub budget: f64,
    pub store_segments: u64,
    pub store_bytes: u64,
}

/// Adds up the progress of collections.
#[derive(Default)]
pub struct Meter {
    pub figures: Figures,
    /// The figures when the present collection began.
    earlier: Figures,
    recent: VecDeque<Totals>,
}

impl Meter {
    pub fn begin_collection(&mut self) {
        self.figures.collections += 1;
        (self.earlier, self.recent) = (self.figures, [Totals::default()].into());
    }

    pub fn add(&mut self, progress: &Progress) {
        let (earlier, totals) = (self.earlier, progress.totals);
        self.recent.retain(|it| totals.elapsed_ns - it.elapsed_ns <= OVERHEAD_WINDOW_NS);
        let window = totals.since(&self.recent.front().copied().unwrap_or_default());
        self.recent.push_back(totals);
        self.figures = Figures {
            is_sampling: progress.state == "recording",
            samples: earlier.samples.saturating_add(progress.samples),
            lost_samples: earlier.lost_samples.saturating_add(progress.lost),
            cost_s: earlier.cost_s + progress.cost.as_secs_f64(),
            target_cpu_s: earlier.target_cpu_s + totals.target_cpu_ns as f64 / 1e9,
            overhead: window.overhead_pct() / 100.0,
            budget: progress.budget.fraction(),
            ..self.figures
        };
    }

    pub fn end_collection(&mut self) {
        (self.figures.is_sampling, self.figures.overhead) = (false, 0.0);
    }
}
