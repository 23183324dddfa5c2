//! The total time and overhead of a collection.

use crate::records::Interval;

/// Sums over control intervals. The status line and the reports share it, so that they agree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub elapsed_ns: u64,
    pub sampling_ns: u64,
    pub target_cpu_ns: u64,
    pub kernel_cost_ns: u64,
    pub others_cost_ns: u64,
    pub own_cost_ns: u64,
}

impl Totals {
    pub fn add(&mut self, interval: &Interval) {
        let add = |sum: &mut u64, value| *sum = sum.saturating_add(value);
        add(&mut self.elapsed_ns, interval.length_ns);
        add(&mut self.sampling_ns, interval.sampling_ns.min(interval.length_ns));
        add(&mut self.target_cpu_ns, interval.target_cpu_ns);
        add(&mut self.kernel_cost_ns, interval.kernel_cost_ns);
        add(&mut self.others_cost_ns, interval.others_cost_ns);
        add(&mut self.own_cost_ns, interval.own_cost_ns);
    }

    /// What has been added since `earlier`.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let change = |field: fn(&Self) -> u64| field(self).saturating_sub(field(earlier));
        Self {
            elapsed_ns: change(|it| it.elapsed_ns),
            sampling_ns: change(|it| it.sampling_ns),
            target_cpu_ns: change(|it| it.target_cpu_ns),
            kernel_cost_ns: change(|it| it.kernel_cost_ns),
            others_cost_ns: change(|it| it.others_cost_ns),
            own_cost_ns: change(|it| it.own_cost_ns),
        }
    }

    pub fn cost_ns(&self) -> u64 {
        self.kernel_cost_ns.saturating_add(self.others_cost_ns).saturating_add(self.own_cost_ns)
    }

    /// The measured overhead: the smallest `--max-overhead` that the run would have met. It is the
    /// larger of the kernel cost over the target's CPU time, and of all costs over the greater of
    /// CPU time and elapsed time.
    pub fn overhead_pct(&self) -> f64 {
        let on_target = percent(self.kernel_cost_ns, self.target_cpu_ns);
        on_target.max(percent(self.cost_ns(), self.target_cpu_ns.max(self.elapsed_ns)))
    }

    /// The share of the elapsed time during which sampling was on.
    pub fn coverage_pct(&self) -> f64 {
        percent(self.sampling_ns, self.elapsed_ns)
    }
}

fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overhead_is_the_tighter_of_the_two_limits() {
        // elapsed, target CPU, kernel cost, own cost, overhead
        let cases = [
            (0, 0, 0, 0, 0.0),
            (1000, 1000, 10, 20, 3.0),
            (1000, 4000, 40, 40, 2.0),
            (1000, 100, 4, 6, 4.0),
            (1000, 0, 0, 5, 0.5),
        ];
        for (length_ns, target_cpu_ns, kernel_cost_ns, own_cost_ns, expected) in cases {
            let costs = Interval { kernel_cost_ns, own_cost_ns, ..Interval::default() };
            let mut totals = Totals::default();
            totals.add(&Interval { length_ns, target_cpu_ns, ..costs });
            assert_eq!(totals.overhead_pct(), expected, "{totals:?}");
        }
    }

    #[test]
    fn coverage_is_the_share_of_time_with_sampling_on() {
        let mut totals = Totals::default();
        assert_eq!(totals.coverage_pct(), 0.0);
        for sampling_ns in [100, 20, 0, 500] {
            totals.add(&Interval { length_ns: 100, sampling_ns, ..Interval::default() });
        }
        assert_eq!(totals.coverage_pct(), 55.0);
    }
}
