//! Computes 95% margins of error: of each function's share of self time, and of each stack's events.
//!
//! Samples are treated as independent draws. But where sampling was off for much of the time, the
//! samples of one window all see the same phase of the target, so each window is a draw too.

use std::collections::BTreeMap;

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
#[derive(Default)]
struct Tally {
    samples: usize,
    weight: f64,
    squares: f64,
    /// The weight in each sampling window, by the window's index.
    in_windows: BTreeMap<usize, f64>,
}

/// `unsampled_ns` is the CPU time without samples, which is part of the whole that shares are of.
pub fn of(
    profile: &Profile,
    samples: &[Sample],
    unsampled_ns: f64,
) -> FxHashMap<Id<Function>, Margin> {
    let weights = Weights::new(profile);
    let with_samples = samples.iter().map(|it| weights.window_at(it.time_ns));
    // A window without samples shows a phase too, such as one that is spent in the kernel.
    let all = weights.windows().filter(|_| unsampled_ns > 0.0);
    let windows: BTreeMap<_, _> = with_samples.chain(all).map(|it| (it.start_ns, it)).collect();
    let windows: Vec<_> = windows.into_values().collect();
    let (mut whole, mut tallies) = (Tally::default(), FxHashMap::<_, Tally>::default());
    for sample in samples {
        let start_ns = weights.window_at(sample.time_ns).start_ns;
        let window = windows.partition_point(|it| it.start_ns < start_ns);
        let function = profile.stacks[sample.stack].location.function;
        whole.add(window, sample.weight);
        tallies.entry(function).or_default().add(window, sample.weight);
    }
    whole.add_unsampled(&windows, unsampled_ns);

    // A covariance: the sum, over pairs of consecutive windows, of the product of two tallies'
    // changes. Each pair is weighted by the fraction of its time in which sampling was off.
    let scatter = |sparse: &Tally, other: &Tally| {
        let mut pairs: Vec<_> = sparse.in_windows.keys().flat_map(|&it| [it, it + 1]).collect();
        pairs.dedup();
        let pairs = pairs.into_iter().filter(|&later| (1..windows.len()).contains(&later));
        let unseen = |later: usize| windows[later].unseen.max(windows[later - 1].unseen);
        pairs.map(|it| sparse.change(it) * other.change(it) * unseen(it)).sum::<f64>()
    };
    let of_whole = scatter(&whole, &whole);
    let typical_gap = typical_gap(&windows, &whole);
    let margin = |own: &Tally| {
        let share = own.weight / whole.weight;
        let draws =
            own.squares * (1.0 - share).powi(2) + (whole.squares - own.squares) * share.powi(2);
        let between_windows = (scatter(own, own) - 2.0 * share * scatter(own, &whole)
            + share.powi(2) * of_whole)
            / 2.0;
        // A few windows can agree by chance, so two more are assumed to differ from them all.
        let dissent = share * share.max(1.0 - share) * 2.0 * typical_gap.powi(2);
        // The term of the Wilson interval, without which a share of 0 or 100% would seem exact.
        let floor = (Z / 2.0 * whole.squares / whole.weight).powi(2);
        let error = Z * (draws + between_windows.max(0.0) + dissent + floor).sqrt() / whole.weight;
        Margin { samples: own.samples, error_pct: 100.0 * error.min(share.max(1.0 - share)) }
    };
    let unsampled = margin(&Tally::default());
    let all =
        profile.functions.iter().map(|(id, _)| (id, tallies.get(&id).map_or(unsampled, margin)));
    all.collect()
}

/// The CPU time that a window stands for without having seen it, as a mean that is weighted by the
/// windows' own CPU time.
fn typical_gap(windows: &[Window], whole: &Tally) -> f64 {
    let gaps = whole.in_windows.iter().map(|(&at, weight)| weight * weight * windows[at].unseen);
    gaps.sum::<f64>() / whole.weight
}

/// The margin of the weight of each stack, whose functions are listed innermost first. Such events
/// are all seen while sampling is on, so the only chance lies in when it was on.
pub fn of_events(profile: &Profile, events: &[Sample]) -> FxHashMap<Vec<Id<Function>>, f64> {
    let weights = Weights::of_analysis_events(profile);
    let mut clusters = FxHashMap::<_, f64>::default();
    for event in events {
        let unseen = weights.window_at(event.time_ns).unseen;
        *clusters.entry((event.stack, event.time_ns / CLUSTER_NS)).or_default() +=
            event.weight * unseen.max(0.0).sqrt();
    }
    let mut variances = FxHashMap::<_, f64>::default();
    for ((stack, _), weight) in clusters {
        *variances.entry(stack).or_default() += weight * weight;
    }
    let mut margins = FxHashMap::<_, f64>::default();
    for (stack, variance) in variances {
        let path = profile.walk(stack).map(|it| profile.stacks[it].location.function).collect();
        let margin = margins.entry(path).or_default();
        *margin = margin.hypot(Z * variance.sqrt());
    }
    margins
}

impl Tally {
    fn add(&mut self, window: usize, weight: f64) {
        self.samples += 1;
        self.weight += weight;
        self.squares += weight * weight;
        *self.in_windows.entry(window).or_default() += weight;
    }

    /// Spreads the time without samples over the windows whose samples fall short of their CPU time.
    fn add_unsampled(&mut self, windows: &[Window], unsampled_ns: f64) {
        let shortfall = |(at, it): (usize, &Window)| (it.target_cpu_ns - self.at(at)).max(0.0);
        let shortfalls: Vec<_> = windows.iter().enumerate().map(shortfall).collect();
        let scale = ratio(unsampled_ns, shortfalls.iter().sum()).unwrap_or(0.0);
        for (at, (window, shortfall)) in windows.iter().zip(shortfalls).enumerate() {
            self.squares += scale * shortfall * window.weight_ns;
            *self.in_windows.entry(at).or_default() += scale * shortfall;
        }
        self.weight += unsampled_ns;
    }

    fn at(&self, window: usize) -> f64 {
        self.in_windows.get(&window).copied().unwrap_or(0.0)
    }

    fn change(&self, later: usize) -> f64 {
        self.at(later) - self.at(later - 1)
    }
}
