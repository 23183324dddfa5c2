//! Computes 95% margins of error: of each function's share of self time, and of each stack's events.
//!
//! Samples are treated as independent draws. But where sampling was off for much of the time, the
//! samples of one window all see the same phase of the target, so each window is a draw too.

use rustc_hash::FxHashMap;
use safeprof_recording::{Function, Id, Profile, Sample, Weights, Window};

use crate::ratio;

/// The number of standard errors in a 95% margin.
const Z: f64 = 1.96;
/// Events this close together were probably seen in one sampling window.
const CLUSTER_NS: u64 = 10_000_000;

/// A function's sample count and the margin of error of its share.
#[derive(Clone, Copy, Default)]
pub struct Margin {
    pub samples: usize,
    /// In percentage points of the selected samples' total.
    pub error_pct: f64,
}

/// The sums of sample weights for one function, or for all samples.
#[derive(Clone, Default)]
struct Tally {
    samples: usize,
    weight: f64,
    squares: f64,
    /// Parts of the weight, each with the index of its sampling window.
    in_windows: Vec<(usize, f64)>,
}

/// The pairs of consecutive windows. A pair has the number of its later window, among those that count.
struct Pairs {
    /// By the index of a window.
    numbers: Vec<usize>,
    /// The fraction of each pair's time in which sampling was off. The first window ends no pair.
    unseen: Vec<f64>,
}

/// `unsampled_ns` is the CPU time without samples, which is part of the whole that shares are of.
pub fn of(
    profile: &Profile,
    samples: &[Sample],
    unsampled_ns: f64,
) -> FxHashMap<Id<Function>, Margin> {
    let weights = Weights::new(profile);
    let (mut whole, mut tallies) =
        (Tally::default(), vec![Tally::default(); profile.functions.iter().len()]);
    for sample in samples {
        let window = weights.index_at(sample.time_ns).unwrap_or(0);
        whole.add(window, sample.weight);
        tallies[profile.stacks[sample.stack].location.function.index()].add(window, sample.weight);
    }
    let mut windows: Vec<_> = weights.windows().collect();
    windows.resize(windows.len().max(1), Window::default());
    let mut sums = vec![0.0; windows.len()];
    whole.in_windows.iter().for_each(|&(window, weight)| sums[window] += weight);
    whole.add_unsampled(&windows, &mut sums, unsampled_ns);
    // A window without samples shows a phase too, such as one that is spent in the kernel.
    let pairs = Pairs::new(&windows, |window| unsampled_ns > 0.0 || sums[window] > 0.0);
    let of_whole = pairs.changes(sums.iter().copied().enumerate());
    let scatter_of_whole = pairs.covariance(&of_whole, &of_whole);
    // The CPU time that a window stands for without having seen it, as a mean that is weighted by
    // the windows' own CPU time.
    let typical_gap = windows.iter().zip(&sums).map(|(it, sum)| sum * sum * it.unseen).sum::<f64>()
        / whole.weight;

    let margin = |own: &Tally| {
        let share = own.weight / whole.weight;
        let draws =
            own.squares * (1.0 - share).powi(2) + (whole.squares - own.squares) * share.powi(2);
        let of_own = pairs.changes(own.in_windows.iter().copied());
        let between_windows = (pairs.covariance(&of_own, &of_own)
            - 2.0 * share * pairs.covariance(&of_own, &of_whole)
            + share.powi(2) * scatter_of_whole)
            / 2.0;
        // A few windows can agree by chance, so two more are assumed to differ from them all.
        let dissent = share * share.max(1.0 - share) * 2.0 * typical_gap.powi(2);
        // The term of the Wilson interval, without which a share of 0 or 100% would seem exact.
        let floor = (Z / 2.0 * whole.squares / whole.weight).powi(2);
        let error = Z * (draws + between_windows.max(0.0) + dissent + floor).sqrt() / whole.weight;
        Margin { samples: own.samples, error_pct: 100.0 * error.min(share.max(1.0 - share)) }
    };
    profile.functions.iter().zip(&tallies).map(|((id, _), own)| (id, margin(own))).collect()
}

/// Samples whose weights add up to the variance of the events' weight, in any stack or function.
/// Such events are all seen while sampling is on, so the only chance lies in when it was on.
pub fn variances_of_events(profile: &Profile, events: &[Sample]) -> Vec<Sample> {
    let weights = Weights::of_analysis_events(profile);
    let mut clusters = FxHashMap::default();
    for &event in events {
        let key = (event.stack, event.time_ns / CLUSTER_NS);
        clusters.entry(key).or_insert(Sample { weight: 0.0, ..event }).weight +=
            event.weight * weights.window_at(event.time_ns).unseen.max(0.0).sqrt();
    }
    clusters.into_values().map(|it| Sample { weight: it.weight.powi(2), ..it }).collect()
}

pub fn of_variance(variance: f64) -> f64 {
    Z * variance.sqrt()
}

impl Tally {
    fn add(&mut self, window: usize, weight: f64) {
        self.samples += 1;
        self.weight += weight;
        self.squares += weight * weight;
        match self.in_windows.last_mut() {
            Some((last, sum)) if *last == window => *sum += weight,
            _ => self.in_windows.push((window, weight)),
        }
    }

    /// Spreads the time without samples over the windows whose `sums` fall short of their CPU time.
    fn add_unsampled(&mut self, windows: &[Window], sums: &mut [f64], unsampled_ns: f64) {
        let shortfall = |window: &Window, sum: f64| (window.target_cpu_ns - sum).max(0.0);
        let all = windows.iter().zip(&*sums).map(|(window, &sum)| shortfall(window, sum)).sum();
        let scale = ratio(unsampled_ns, all).unwrap_or(0.0);
        for (window, sum) in windows.iter().zip(sums) {
            let part = scale * shortfall(window, *sum);
            self.squares += part * window.weight_ns;
            *sum += part;
        }
        self.weight += unsampled_ns;
    }
}

impl Pairs {
    fn new(windows: &[Window], counts: impl Fn(usize) -> bool) -> Self {
        let (mut numbers, mut unseen, mut earlier) = (Vec::new(), Vec::new(), None);
        for (index, window) in windows.iter().enumerate() {
            numbers.push(unseen.len());
            if counts(index) {
                unseen.push(earlier.replace(window.unseen).map_or(0.0, |it| window.unseen.max(it)));
            }
        }
        Self { numbers, unseen }
    }

    /// By how much a weight changes within each pair, in their order, leaving out those that lack it.
    fn changes(&self, in_windows: impl Iterator<Item = (usize, f64)>) -> Vec<(usize, f64)> {
        let steps = |(window, weight): (usize, f64)| {
            [(self.numbers[window], weight), (self.numbers[window] + 1, -weight)]
        };
        let mut changes: Vec<_> =
            in_windows.filter(|(_, weight)| *weight > 0.0).flat_map(steps).collect();
        changes.retain(|(pair, _)| self.unseen.get(*pair).is_some_and(|&unseen| unseen > 0.0));
        changes.sort_by_key(|(pair, _)| *pair);
        changes
            .chunk_by(|a, b| a.0 == b.0)
            .map(|same| (same[0].0, same.iter().map(|it| it.1).sum()))
            .collect()
    }

    /// The sum of the products of two weights' changes. A pair counts as far as it went unseen.
    fn covariance(&self, sparse: &[(usize, f64)], other: &[(usize, f64)]) -> f64 {
        let product = |&(pair, change): &(usize, f64)| {
            let at = other.binary_search_by_key(&pair, |it| it.0).ok()?;
            Some(change * other[at].1 * self.unseen[pair])
        };
        sparse.iter().filter_map(product).sum()
    }
}
