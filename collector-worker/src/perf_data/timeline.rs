//! Works out the intervals and the CPU time of a recording from the times and periods of its samples.

use std::ops::Range;

use safeprof_recording::records::Interval;

const INTERVAL_NS: u64 = 1_000_000_000;
/// About twelve days. The last interval takes all further time.
const MAX_INTERVALS: usize = 1 << 20;

/// The samples so far, summed by the second.
#[derive(Default)]
pub struct Timeline {
    sums: Vec<Sum>,
}

/// The samples of one interval.
struct Sum {
    range_ns: Range<u64>,
    samples: u64,
    periods: f64,
}

impl Timeline {
    pub fn add(&mut self, time_ns: u64, period: u64) {
        let is_full = |last: &Sum| last.range_ns.end - last.range_ns.start >= INTERVAL_NS;
        if self.sums.last().is_none_or(is_full) && self.sums.len() < MAX_INTERVALS {
            let start_ns = self.sums.last().map_or(time_ns, |last| last.range_ns.end);
            self.sums.push(Sum { range_ns: start_ns..start_ns, samples: 0, periods: 0.0 });
        }
        if let Some(sum) = self.sums.last_mut() {
            sum.range_ns.end = sum.range_ns.end.max(time_ns.saturating_add(1));
            (sum.samples, sum.periods) = (sum.samples + 1, sum.periods + period as f64);
        }
    }

    pub fn range_ns(&self) -> Range<u64> {
        let ends = self.sums.first().zip(self.sums.last());
        ends.map_or(0..0, |(first, last)| first.range_ns.start..last.range_ns.end)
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
    fn the_intervals_have_no_gaps_and_all_of_the_time() {
        let (mut timeline, mut now_ns) = (Timeline::default(), 5);
        for sample in 0..4000 {
            let cycles = 1_000_000 + sample % 7 * 100_000;
            now_ns += cycles / 2 + if sample % 2 == 0 { 3_000_000 } else { 0 };
            timeline.add(now_ns, cycles);
        }
        let intervals = timeline.intervals(0.5);
        assert!(intervals.windows(2).all(|pair| pair[0].end_ns() == pair[1].start_ns));
        let cpu_ns: u64 = intervals.iter().map(|it| it.target_cpu_ns).sum();
        assert_eq!((intervals.len(), cpu_ns / 10_000_000), (9, 259));
    }
}
