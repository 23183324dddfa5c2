//! The memory analysis: the stacks whose page faults make memory resident, and how much of it
//! stays.

pub mod growth;

use std::collections::HashMap;

use safeprof_recording::records::{Measure, Resident};
use safeprof_recording::{Id, Profile, Sample};
use serde::Serialize;

use self::growth::Growth;
use super::grouped;
use super::ranking::{Frames, Ranking};
use crate::call_tree::{StackWeights, WeightedTree};
use crate::span::Span;
use crate::{Selection, functions, margins, ratio, seconds};

const MAX_POINTS: usize = 200;

/// The results of the memory analysis.
#[derive(Serialize)]
pub struct Memory<'a> {
    #[serde(flatten)]
    pub whole: Amounts,
    /// The part of the growth that the samples cannot tie to a stack.
    pub unattributed_bytes: u64,
    pub oom_kills: usize,
    pub processes: Vec<Process<'a>>,
    pub functions: Vec<Function<'a>>,
    pub stacks: Vec<Stack<'a>>,
}

/// The bytes faulted in, and the part of them that stayed resident.
#[derive(Clone, Copy, Serialize)]
pub struct Amounts {
    pub faulted_bytes: u64,
    pub growth_bytes: u64,
    pub verdict: Verdict,
}

/// Whether at least half of the faulted bytes stayed.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Growth,
    /// It depends on who holds the unattributed bytes, or on the margin of the faulted ones.
    Unclear,
    Churn,
}

/// The resident size of one process over time.
#[derive(Serialize)]
pub struct Process<'a> {
    pub pid: u32,
    pub name: &'a str,
    pub first_bytes: u64,
    pub peak_bytes: u64,
    pub last_bytes: u64,
    /// Seconds since the start, and bytes.
    pub resident: Vec<(f64, u64)>,
}

/// The page faults in a function and its callees.
#[derive(Serialize)]
pub struct Function<'a> {
    name: &'a str,
    module: Option<&'a str>,
    #[serde(flatten)]
    amounts: Amounts,
}

/// The page faults of one stack.
#[derive(Serialize)]
pub struct Stack<'a> {
    pub frames: Frames<'a>,
    /// The 95% margin of error that thinned sampling gives its faulted bytes.
    pub margin_bytes: u64,
    #[serde(flatten)]
    pub amounts: Amounts,
}

pub fn find<'a>(profile: &'a Profile, selection: &Selection) -> Memory<'a> {
    let faults = selection.measuring(|measure| measure == Measure::Faulted);
    let Growth { known, unattributed, shared, possible } = Growth::of(profile, selection);
    let [known, possible, variances] =
        [known, possible, margins::variances_of_events(profile, &faults)]
            .map(|samples| Sums::of(profile, &samples));
    let (faulted, unattributed) = (Ranking::of(profile, &faults), unattributed.max(0.0));
    let amounts = |faulted: f64, of: &dyn Fn(&Sums) -> f64| {
        let margin = margins::of_variance(of(&variances));
        (
            Amounts::new(faulted, margin, of(&known), of(&possible).min(unattributed + shared)),
            margin as u64,
        )
    };

    let functions = faulted.by_total(profile).into_iter().map(|it| Function {
        name: it.name,
        module: it.module,
        amounts: amounts(it.total, &|sums| sums.by_function.get(&it.id).copied().unwrap_or(0.0)).0,
    });
    let stacks = faulted.stacks.iter().map(|(path, bytes)| {
        let (amounts, margin_bytes) =
            amounts(*bytes, &|sums| sums.tree.find(path.iter().rev()).map_or(0.0, |it| it.own));
        Stack { frames: Frames::new(profile, path), margin_bytes, amounts }
    });
    Memory {
        whole: Amounts::new(faulted.whole, 0.0, known.whole + unattributed, shared),
        unattributed_bytes: unattributed as u64,
        oom_kills: profile.crashes.iter().filter(|crash| crash.out_of_memory).count(),
        processes: processes(profile),
        functions: functions.collect(),
        stacks: stacks.collect(),
    }
}

impl Amounts {
    /// `margin` is that of `faulted`, and `possible` is the most that may have stayed beyond `growth`.
    fn new(faulted: f64, margin: f64, growth: f64, possible: f64) -> Self {
        let is_half = |bytes: f64, whole: f64| bytes > 0.0 && 2.0 * bytes >= whole;
        // The margin is taken on a log scale, since that of a few samples exceeds the estimate.
        let least_faulted = faulted / ratio(margin, faulted).map_or(1.0, f64::exp);
        let verdict = match (is_half(growth, faulted), is_half(growth + possible, least_faulted)) {
            (true, _) => Verdict::Growth,
            (false, true) => Verdict::Unclear,
            (false, false) => Verdict::Churn,
        };
        Self { faulted_bytes: faulted as u64, growth_bytes: growth as u64, verdict }
    }
}

/// The weight of some samples: in all, in each function with its callees, and in each stack.
struct Sums {
    whole: f64,
    by_function: HashMap<Id<safeprof_recording::Function>, f64>,
    tree: WeightedTree<Id<safeprof_recording::Function>>,
}

impl Sums {
    fn of(profile: &Profile, samples: &[Sample]) -> Self {
        let weights = StackWeights::new(samples);
        let tree = WeightedTree::new(profile, &weights, |function| function);
        let functions = functions::hottest(profile, &weights, &tree);
        Self {
            whole: tree.roots().fold(0.0, |sum, root| sum + root.total),
            by_function: functions.iter().map(|it| (it.id, it.total)).collect(),
            tree,
        }
    }
}

fn processes(profile: &Profile) -> Vec<Process<'_>> {
    let span = Span::of(profile);
    let living = profile.readings.residents.iter().filter(|resident| resident.bytes > 0);
    let processes =
        grouped(living, |it| (it.pid, &*it.name)).into_iter().map(|((pid, name), sizes)| {
            let point = |some: &[&Resident]| {
                let largest = some.iter().max_by_key(|resident| resident.bytes)?;
                Some((seconds(span.since_start(largest.time_ns) as f64), largest.bytes))
            };
            Process {
                pid,
                name,
                first_bytes: sizes.first().map_or(0, |first| first.bytes),
                peak_bytes: sizes.iter().map(|resident| resident.peak_bytes).max().unwrap_or(0),
                last_bytes: sizes.last().map_or(0, |last| last.bytes),
                resident: sizes
                    .chunks(sizes.len().div_ceil(MAX_POINTS))
                    .filter_map(point)
                    .collect(),
            }
        });
    let mut processes: Vec<_> = processes.collect();
    processes.sort_by_key(|process| std::cmp::Reverse(process.peak_bytes));
    processes
}
