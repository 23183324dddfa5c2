//! The length of control intervals, and the windows within them during which sampling is enabled.

use std::time::Duration;

use crate::Budget;

/// The number of sampling windows per interval. More of them cover more phases of a periodic
/// workload, but each costs two wake-ups.
pub const USUAL_WINDOWS: usize = 2;
/// A burst is short already, so it is not split.
pub const WINDOWS_FOR_BURSTS: usize = 1;
/// Samples that wake the worker are costly, so the duty is low. Two more wake-ups then matter little.
pub const WINDOWS_FOR_RUNTIMES: usize = 8;
/// Page faults need more windows: a program can fault in most of its memory within one interval.
pub const WINDOWS_FOR_FAULTS: usize = 10;
/// The limit on windows × samplers in an interval, since each window enables and disables every
/// sampler.
const MAX_SWITCHINGS: f64 = 256.0;
const SHORTEST_WINDOW: f64 = 0.003;

/// An interval that proves too expensive ends early, but it must leave threads time to be sampled.
pub const SHORTEST_INTERVAL: Duration = Duration::from_millis(20);

/// The length of the next interval. `jitter` is random, from 0 to 1.
///
/// Each interval costs a few wake-ups and a counter read per thread, so intervals are longer with a
/// small budget or many threads.
pub fn interval_length(budget: Budget, threads: usize, jitter: f64) -> Duration {
    jittered_length(0.004 + 2e-5 * threads as f64, budget, jitter)
}

/// The length of the next interval for the method `cpu`, whose cost does not jump when the target's
/// behaviour changes.
pub fn interval_length_for_clocks(budget: Budget, jitter: f64) -> Duration {
    jittered_length(0.01, budget, jitter)
}

/// The length of an interval in which the budget amounts to `income` seconds.
fn jittered_length(income: f64, budget: Budget, jitter: f64) -> Duration {
    let nominal = (income / budget.fraction()).clamp(0.1, 0.4);
    Duration::from_secs_f64(nominal * (0.8 + 0.4 * jitter))
}

/// How often to read `events` counters within an interval.
pub fn poll_interval(budget: Budget, events: usize) -> Duration {
    let cost = 1e-4 + 2e-6 * events as f64;
    Duration::from_secs_f64(10.0 * cost / budget.fraction()).max(SHORTEST_INTERVAL)
}

/// A part of an interval: sampling is on or off until this long after the interval's start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub sampling: bool,
    pub until: Duration,
}

/// Spreads `duty` over an interval as sampling windows. `phase` is random, from 0 to 1.
///
/// Windows wrap around the interval's end, so every instant is covered with probability `duty`,
/// even if the target is periodic.
pub fn steps(
    length: Duration,
    duty: f64,
    (samplers, most_windows): (usize, usize),
    phase: f64,
) -> Vec<Step> {
    if duty <= 0.0 || duty >= 1.0 {
        return vec![Step { sampling: duty >= 1.0, until: length }];
    }
    let shorter_part = length.as_secs_f64() * duty.min(1.0 - duty);
    let windows = (shorter_part / SHORTEST_WINDOW).min(MAX_SWITCHINGS / samplers as f64);
    let windows = windows.floor().clamp(1.0, most_windows as f64);
    let mut steps = Vec::new();
    for window in -1..=windows as i32 {
        let opens = f64::from(window) + phase;
        for (sampling, edge) in [(false, opens), (true, opens + duty)] {
            if edge >= windows {
                steps.push(Step { sampling, until: length });
                return steps;
            }
            if edge > 0.0 {
                steps.push(Step { sampling, until: length.mul_f64(edge / windows) });
            }
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LENGTH: Duration = Duration::from_millis(100);

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_steps_fill_the_interval_and_add_up_to_the_duty(duty in 0.0..=1.0, samplers in 1..400usize, phase in 0.0..1.0) {
            let (mut now, mut on) = (Duration::ZERO, Duration::ZERO);
            for step in steps(LENGTH, duty, (samplers, WINDOWS_FOR_FAULTS), phase) {
                on += (step.until - now) * u32::from(step.sampling);
                now = step.until;
            }
            prop_assert_eq!(now, LENGTH);
            prop_assert!((on.div_duration_f64(LENGTH) - duty).abs() < 1e-6);
        }

        #[test]
        fn every_instant_is_as_likely_to_be_sampled(duty in 0.02..1.0, instant in 0.0..1.0) {
            let covers = |phase: &u32| {
                let steps = steps(LENGTH, duty, (2, USUAL_WINDOWS), f64::from(*phase) / 200.0);
                steps.iter().find(|step| step.until > LENGTH.mul_f64(instant)).unwrap().sampling
            };
            let share = (0..200).filter(covers).count() as f64 / 200.0;
            prop_assert!((share - duty).abs() < 0.011);
        }
    }
}
