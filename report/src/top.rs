//! The figures that `safeprof top` shows of one stretch of time.

use std::collections::BTreeMap;

use safeprof_recording::{Function, Id, Profile};

use crate::call_tree::{StackWeights, WeightedTree};
use crate::collection::{self, CollectionStats};
use crate::filter::function_pattern;
use crate::{Selection, functions, margins, percent, processes, ratio};

/// The hottest functions and processes of a profile, and the state of its collection. Names are
/// not escaped.
pub struct Standings {
    pub target: String,
    pub length_s: f64,
    pub busy_cpus: f64,
    pub samples: usize,
    pub lost_samples: u64,
    pub unsampled_pct: f64,
    pub overhead_pct: Option<f64>,
    pub budget_pct: Option<f64>,
    /// By their own share, largest first.
    pub functions: Vec<FunctionRow>,
    pub processes: Vec<ProcessRow>,
    weights: StackWeights,
}

/// A function's shares of the CPU time.
pub struct FunctionRow {
    pub id: Id<Function>,
    pub name: String,
    pub module: String,
    pub own_pct: f64,
    pub error_pct: f64,
    pub total_pct: f64,
}

/// A process's share of the CPU time.
pub struct ProcessRow {
    pub pid: u32,
    pub name: String,
    pub threads: usize,
    pub share_pct: f64,
    pub busy_cpus: f64,
}

/// Functions with their shares of one function's total, largest first.
pub type Neighbours = Vec<(Id<Function>, f64)>;

impl Standings {
    /// The functions are those of the selection. The processes are all, so that one can be chosen.
    pub fn new(profile: &Profile, selection: &Selection) -> Self {
        let collection = CollectionStats::new(profile);
        let (unsampled, elapsed_ns) =
            (selection.unsampled_ns(&collection), collection.totals.elapsed_ns as f64);
        let whole = selection.weight() + unsampled;
        let weights = StackWeights::new(&*selection.samples);
        let tree = WeightedTree::new(profile, &weights, |function| function);
        let margins = margins::of(profile, &selection.samples, unsampled);
        let functions =
            functions::hottest(profile, &weights, &tree).into_iter().map(|it| FunctionRow {
                id: it.id,
                name: it.name.into(),
                module: it.module.unwrap_or_default().into(),
                own_pct: percent(it.own, whole),
                error_pct: margins[&it.id].error_pct,
                total_pct: percent(it.total, whole),
            });
        let processes =
            processes::busiest(profile, &profile.samples).into_iter().map(|it| ProcessRow {
                pid: it.pid,
                name: it.name.into(),
                threads: it.threads,
                share_pct: percent(it.cpu_ns, collection.sampled_ns + collection.unsampled_ns),
                busy_cpus: ratio(it.cpu_ns, elapsed_ns).unwrap_or(0.0),
            });
        Self {
            target: collection::target(profile).into(),
            length_s: elapsed_ns / 1e9,
            busy_cpus: ratio(whole, elapsed_ns).unwrap_or(0.0),
            samples: selection.samples.len(),
            lost_samples: collection.lost_samples(),
            unsampled_pct: percent(unsampled, whole),
            overhead_pct: collection.overhead_pct,
            budget_pct: collection.budget_pct,
            functions: functions.collect(),
            processes: processes.collect(),
            weights,
        }
    }

    /// Under recursion, a sample counts for the outermost caller and for the innermost callee.
    pub fn callers_and_callees(
        &self,
        profile: &Profile,
        function: Id<Function>,
    ) -> [Neighbours; 2] {
        let (mut sums, mut total) = ([BTreeMap::<_, f64>::new(), BTreeMap::new()], 0.0);
        for (stack, weight) in self.weights.iter() {
            let path: Vec<_> =
                profile.walk(stack).map(|it| profile.stacks[it].location.function).collect();
            let Some(innermost) = path.iter().position(|&it| it == function) else { continue };
            let outermost = path.iter().rposition(|&it| it == function).unwrap_or(innermost);
            let neighbours =
                [path.get(outermost + 1), innermost.checked_sub(1).and_then(|at| path.get(at))];
            for (sums, neighbour) in sums.iter_mut().zip(neighbours) {
                neighbour.into_iter().for_each(|&it| *sums.entry(it).or_default() += weight);
            }
            total += weight;
        }
        sums.map(|sums| {
            let mut shares: Vec<_> =
                sums.into_iter().map(|(id, it)| (id, percent(it, total))).collect();
            shares.sort_by(|a, b| b.1.total_cmp(&a.1));
            shares
        })
    }
}

/// A test for the names that a search finds: those that contain the text or, if it has a wildcard,
/// those that `--focus` would match.
pub fn search(text: &str) -> impl Fn(&str) -> bool + use<> {
    let has_wildcard = text.contains(['*', '?']);
    function_pattern(&if has_wildcard { text.into() } else { format!("*{}*", text.trim()) })
}
