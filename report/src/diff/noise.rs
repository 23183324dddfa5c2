//! The significance test that separates real changes from sampling noise.
//!
//! Samples fall like the events of a Poisson process, so the variance of a sum of their weights is
//! the sum of the squares, whatever the rates were.

use std::ops::AddAssign;

use serde::Serialize;

use crate::{ratio, rounded};

/// The highest acceptable probability that noise alone flags any function in a comparison.
const FALSE_ALARMS: f64 = 0.05;

/// The sums of sample weights and of their squares, for the old recording and the new one.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub weights: [f64; 2],
    pub squares: [f64; 2],
}

impl Sums {
    pub fn add(&mut self, side: usize, weight: f64) {
        self.weights[side] += weight;
        self.squares[side] += weight * weight;
    }

    /// The typical weight of one sample: the mean of the weights, weighted by themselves.
    fn typical_weight(&self, side: usize) -> Option<f64> {
        ratio(self.squares[side], self.weights[side])
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, more: Self) {
        for side in 0..2 {
            self.weights[side] += more.weights[side];
            self.squares[side] += more.squares[side];
        }
    }
}

/// The outcome of the test. For amounts other than time, `Slower` means more and `Faster` less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Slower,
    Faster,
    Noise,
}

/// The difference between an old and a new amount, and whether it is significant.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    pub old: f64,
    pub new: f64,
    pub change: f64,
    /// `None` if the old amount is zero.
    pub change_pct: Option<f64>,
    /// The largest change that sampling noise could explain.
    pub noise: f64,
    pub verdict: Verdict,
}

/// A significance test, with its threshold in standard errors.
#[derive(Serialize)]
pub struct NoiseTest {
    sigmas: f64,
    /// Each recording's typical sample weight, for functions that have no samples in it.
    typical_weights: [f64; 2],
}

impl NoiseTest {
    /// The threshold rises with the number of comparisons, since more of them give more chance
    /// outliers.
    pub fn new(whole: Sums, comparisons: usize) -> Self {
        let sigmas = (2.0 * (comparisons.max(1) as f64 / FALSE_ALARMS).ln()).sqrt().max(3.0);
        let typical_weight =
            |side| whole.typical_weight(side).or(whole.typical_weight(1 - side)).unwrap_or(1.0);
        Self { sigmas, typical_weights: [0, 1].map(typical_weight) }
    }

    pub fn judge(&self, sums: Sums) -> Change {
        let [old, new] = sums.weights;
        let [old_weight, new_weight] =
            [0, 1].map(|side| sums.typical_weight(side).unwrap_or(self.typical_weights[side]));
        // The likeliest amount if nothing has changed. Its variance matters where a sparsely
        // sampled recording has missed a function altogether, and so shows no variance of its own.
        let common = (old * new_weight + new * old_weight) / (old_weight + new_weight);
        let variance = (common * (old_weight + new_weight)).max(sums.squares.iter().sum());
        let (change, noise) = (new - old, self.sigmas * variance.sqrt());
        let verdict = match change {
            _ if change.abs() <= noise => Verdict::Noise,
            0.0.. => Verdict::Slower,
            _ => Verdict::Faster,
        };
        Change {
            old,
            new,
            change,
            change_pct: ratio(100.0 * change, old).map(rounded),
            noise,
            verdict,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// For each side, how many samples there are and what each weighs.
    fn verdict(sides: [(u32, f64); 2]) -> Verdict {
        let [mut sums, mut whole] = [Sums::default(); 2];
        for (side, (count, weight)) in sides.into_iter().enumerate() {
            (0..count).for_each(|_| sums.add(side, weight));
            whole.add(side, weight);
        }
        NoiseTest::new(whole, 100).judge(sums).verdict
    }

    #[test]
    fn a_change_needs_enough_samples_on_both_sides() {
        assert_eq!(verdict([(1000, 1.0), (1300, 1.0)]), Verdict::Slower);
        assert_eq!(verdict([(10, 1.0), (20, 1.0)]), Verdict::Noise);
        assert_eq!(verdict([(100, 1.0), (0, 1.0)]), Verdict::Faster);
        assert_eq!(verdict([(100, 1.0), (0, 100.0)]), Verdict::Noise);
        assert_eq!(verdict([(0, 1.0), (1, 100.0)]), Verdict::Noise);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn the_same_amount_at_another_rate_is_noise(amount in 0..5000_u32, typical_weight in 1..500_u32) {
            prop_assert_eq!(verdict([(amount, 1.0), (amount / typical_weight, typical_weight.into())]), Verdict::Noise);
        }

        #[test]
        fn swapping_the_sides_swaps_the_verdict(old in (0..300_u32, 1.0..9.0), new in (0..300_u32, 1.0..9.0)) {
            let opposite = match verdict([old, new]) {
                Verdict::Slower => Verdict::Faster,
                Verdict::Faster => Verdict::Slower,
                Verdict::Noise => Verdict::Noise,
            };
            prop_assert_eq!(verdict([new, old]), opposite);
        }
    }
}
