//! Sample weights: the CPU time that each sample represents, given that sampling is switched off
//! for part of the time to hold the overhead budget.

use crate::Profile;
use crate::records::{Activity, Interval};

/// The rate that is assumed if the file has lost both its intervals and its start record.
const FALLBACK_FREQUENCY_HZ: u32 = 1000;
/// A span is thin, or sparsely sampled, if its duty cycle is below `THIN_DUTY` and sampling was on
/// for fewer than `THIN_PERIODS` periods.
const THIN_DUTY: f64 = 0.1;
const THIN_PERIODS: f64 = 8.0;
/// Consecutive thin spans are pooled, and share one weight, until they have this many periods.
const POOLED_PERIODS: f64 = 16.0;

/// A lookup table from the time of a sample to its weight.
pub struct Weights {
    spans: Vec<Span>,
    fallback_ns: f64,
}

/// A range of time whose samples have the same weight: an interval in which sampling was on, or a
/// pool of thin ones.
struct Span {
    start_ns: u64,
    end_ns: u64,
    /// The span's length, plus that of the gap in sampling after it.
    covered_ns: f64,
    sampling_ns: f64,
    periods: f64,
    target_cpu_ns: f64,
    is_thin: bool,
}

/// A stretch of time that one group of samples stands for.
#[derive(Clone, Copy, Default)]
pub struct Window {
    pub start_ns: u64,
    /// The fraction of it in which sampling was off.
    pub unseen: f64,
    pub target_cpu_ns: f64,
    /// The weight of each of its samples.
    pub weight_ns: f64,
}

impl Weights {
    /// The weights for samples of CPU time.
    pub fn new(profile: &Profile) -> Self {
        Self::from_intervals(&profile.intervals, profile)
    }

    /// The weights for the events of the other analyses.
    pub fn of_analysis_events(profile: &Profile) -> Self {
        let intervals: Vec<_> =
            profile.intervals.iter().map(Interval::of_analysis_events).collect();
        Self::from_intervals(&intervals, profile)
    }

    fn from_intervals(intervals: &[Interval], profile: &Profile) -> Self {
        let with_its_shed = |_: &Interval, next: &Interval| next.activity == Activity::Shed as i32;
        let mut spans = Vec::<Span>::new();
        for span in intervals.chunk_by(with_its_shed).filter_map(Span::new) {
            match spans.last_mut() {
                Some(pool) if pool.has_room_for(&span) => pool.merge(&span),
                _ => spans.push(span),
            }
        }
        spans.retain(|span| span.periods > 0.0);
        let frequency_hz = profile.start.as_ref().map(|start| start.frequency_hz);
        let frequency_hz = frequency_hz.filter(|&hz| hz > 0).unwrap_or(FALLBACK_FREQUENCY_HZ);
        Self { spans, fallback_ns: 1e9 / f64::from(frequency_hz) }
    }

    /// The weight of a sample taken at this time, in nanoseconds.
    pub fn at(&self, time_ns: u64) -> f64 {
        self.span_at(time_ns).map_or(self.fallback_ns, Span::weight_ns)
    }

    /// The factor that extrapolates a count at this time over the time in which sampling was off.
    pub fn scale_at(&self, time_ns: u64) -> f64 {
        self.span_at(time_ns).map_or(1.0, |span| span.covered_ns / span.sampling_ns)
    }

    /// The window that a sample at this time belongs to.
    pub fn window_at(&self, time_ns: u64) -> Window {
        self.span_at(time_ns).map(Span::window).unwrap_or_default()
    }

    /// The place of that window among [`Self::windows`]. It is the nearest, since a sample can land
    /// just past an edge, and a killed collection leaves samples after its last interval.
    pub fn index_at(&self, time_ns: u64) -> Option<usize> {
        let next = self.spans.partition_point(|span| span.start_ns <= time_ns);
        let neighbours = self.spans.iter().enumerate().skip(next.saturating_sub(1)).take(2);
        neighbours.min_by_key(|(_, span)| span.distance_ns(time_ns)).map(|(index, _)| index)
    }

    fn span_at(&self, time_ns: u64) -> Option<&Span> {
        self.spans.get(self.index_at(time_ns)?)
    }

    /// All windows in order, including those that got no sample.
    pub fn windows(&self) -> impl Iterator<Item = Window> {
        self.spans.iter().map(Span::window)
    }
}

/// The factor by which samples are scaled up to cover the segments that a query has skipped.
pub(crate) fn scale_for_skipped(intervals: &[Interval]) -> f64 {
    let cpu_ns = |is_skipped: bool| {
        let some = intervals.iter().filter(|it| (it.activity() == Activity::Skipped) == is_skipped);
        some.map(|it| it.target_cpu_ns as f64).sum::<f64>()
    };
    1.0 + cpu_ns(true) / cpu_ns(false).max(1.0)
}

impl Profile {
    /// The lowest and the highest effective rate, in samples per second of CPU time.
    pub fn rate_range_hz(&self) -> Option<(f64, f64)> {
        let weights = Weights::new(self);
        let rates = || weights.windows().map(|window| 1e9 / window.weight_ns);
        rates().reduce(f64::min).zip(rates().reduce(f64::max))
    }
}

impl Span {
    /// `run` is one interval and the shed ones that directly follow it.
    fn new(run: &[Interval]) -> Option<Self> {
        let first = run.first().filter(|first| first.activity == Activity::Sampling as i32)?;
        let sampling_ns = first.sampling_ns.min(first.length_ns);
        let covered_ns: f64 = run.iter().map(|interval| interval.length_ns as f64).sum();
        let periods = sampling_ns as f64 / first.period_ns as f64;
        (first.period_ns > 0).then(|| Self {
            start_ns: first.start_ns,
            end_ns: first.start_ns.saturating_add(first.length_ns),
            covered_ns,
            sampling_ns: sampling_ns as f64,
            periods,
            target_cpu_ns: run.iter().map(|interval| interval.target_cpu_ns as f64).sum(),
            is_thin: periods < THIN_PERIODS
                && (sampling_ns as f64) < THIN_DUTY * first.length_ns as f64,
        })
    }

    /// Whether to pool `next` with this span. A sampling window of two periods gets one, two or
    /// three samples by chance, and these would be scaled up to cover a whole gap. The rest of a
    /// period carries over to the next window, so a pool's count is off by one at most.
    fn has_room_for(&self, next: &Self) -> bool {
        self.is_thin && next.is_thin && self.periods < POOLED_PERIODS
    }

    fn merge(&mut self, next: &Self) {
        self.end_ns = next.end_ns;
        self.covered_ns += next.covered_ns;
        self.sampling_ns += next.sampling_ns;
        self.periods += next.periods;
        self.target_cpu_ns += next.target_cpu_ns;
    }

    fn window(&self) -> Window {
        Window {
            start_ns: self.start_ns,
            unseen: 1.0 - self.sampling_ns / self.covered_ns,
            target_cpu_ns: self.target_cpu_ns,
            weight_ns: self.weight_ns(),
        }
    }

    fn weight_ns(&self) -> f64 {
        self.covered_ns / self.periods
    }

    fn distance_ns(&self, time_ns: u64) -> u64 {
        self.start_ns.saturating_sub(time_ns).max(time_ns.saturating_sub(self.end_ns))
    }
}
