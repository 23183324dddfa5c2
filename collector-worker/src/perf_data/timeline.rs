//! Works out the intervals and the CPU time of a recording from the times and periods of its samples.

use std::ops::Range;

use rustc_hash::FxHashMap;
use safeprof_recording::records::Interval;

const INTERVAL_NS: u64 = 1_000_000_000;
/// About twelve days. The last interval takes all further time.
const MAX_INTERVALS: usize = 1 << 20;
/// The length of a cycle is estimated from this many pairs of samples.
const MAX_PAIRS: usize = 100_000;
/// The length of a cycle at 3 GHz, for a file in which no thread has two samples.
const USUAL_CYCLE_NS: f64 = 1.0 / 3.0;

/// The samples so far, summed by the second.
#[derive(Default)]
pub struct Timeline {
    sums: Vec<Sum>,
    last_sample_ns: FxHashMap<u32, u64>,
    /// For pairs of consecutive samples of a thread, the time between them divided by the period.
    ratios: Vec<f64>,
}

/// The samples of one interval.
struct Sum {
    range_ns: Range<u64>,
    samples: u64,
    periods: f64,
}

impl Timeline {
    pub fn add(&mut self, tid: u32, time_ns: u64, period: u64) {
        let is_full = |last: &Sum| last.range_ns.end - last.range_ns.start >= INTERVAL_NS;
        if self.sums.last().is_none_or(is_full) && self.sums.len() < MAX_INTERVALS {
            let start_ns = self.sums.last().map_or(time_ns, |last| last.range_ns.end);
            self.sums.push(Sum { range_ns: start_ns..start_ns, samples: 0, periods: 0.0 });
        }
        if let Some(sum) = self.sums.last_mut() {
            sum.range_ns.end = sum.range_ns.end.max(time_ns.saturating_add(1));
            (sum.samples, sum.periods) = (sum.samples + 1, sum.periods + period as f64);
        }
        // All idle tasks have the id 0.
        if tid != 0 && period > 0 && self.ratios.len() < MAX_PAIRS {
            let before_ns = self.last_sample_ns.insert(tid, time_ns).filter(|&it| it < time_ns);
            self.ratios
                .extend(before_ns.map(|before_ns| (time_ns - before_ns) as f64 / period as f64));
        }
    }

    /// The time for a sample that has none, as if all threads had run in turn without a pause.
    pub fn assumed_time_ns(&self, period: u64, counts_time: bool) -> u64 {
        let length_ns = if counts_time { period } else { (period as f64 * USUAL_CYCLE_NS) as u64 };
        self.range_ns().end.saturating_add(length_ns)
    }

    pub fn range_ns(&self) -> Range<u64> {
        let ends = self.sums.first().zip(self.sums.last());
        ends.map_or(0..0, |(first, last)| first.range_ns.start..last.range_ns.end)
    }

    /// The length of a cycle is the lower quartile of the ratios, since a thread that slept between
    /// two samples makes its ratio too large.
    pub fn ns_per_period(&self, counts_time: bool) -> f64 {
        if counts_time {
            return 1.0;
        }
        let mut ratios = self.ratios.clone();
        ratios.sort_unstable_by(f64::total_cmp);
        ratios.get(ratios.len() / 4).copied().unwrap_or(USUAL_CYCLE_NS)
    }

    pub fn intervals(&self, ns_per_period: f64) -> Vec<Interval> {
        let interval = |Sum { range_ns, samples, periods }: &Sum| {
            let (length_ns, target_cpu_ns) =
                (range_ns.end - range_ns.start, (periods * ns_per_period) as u64);
            Interval {
                start_ns: range_ns.start,
                length_ns,
                sampling_ns: length_ns,
                period_ns: target_cpu_ns / samples.max(&1),
                target_cpu_ns,
                ..Interval::default()
            }
        };
        self.sums.iter().map(interval).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cycles_become_time_although_the_thread_often_sleeps() {
        let (mut timeline, mut now_ns) = (Timeline::default(), 5);
        for sample in 0..4000 {
            let cycles = 1_000_000 + sample % 7 * 100_000;
            now_ns += cycles / 2 + if sample % 2 == 0 { 3_000_000 } else { 0 };
            timeline.add(7, now_ns, cycles);
        }
        assert_eq!((timeline.ns_per_period(false), timeline.ns_per_period(true)), (0.5, 1.0));
        let intervals = timeline.intervals(0.5);
        assert!(intervals.windows(2).all(|pair| pair[0].end_ns() == pair[1].start_ns));
        let cpu_ns: u64 = intervals.iter().map(|it| it.target_cpu_ns).sum();
        assert_eq!((intervals.len(), cpu_ns / 10_000_000), (9, 259));
    }
}
