//! Compares two recordings, for `safeprof diff`.

mod basis;
mod gate;
mod markdown;
mod matching;
mod noise;
mod page;
mod picture;
mod table;

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use safeprof_recording::{FunctionKind, Profile};
use serde::Serialize;
use serde_json::json;

pub use self::basis::Basis;
use self::gate::Gate;
use self::matching::Labels;
use self::noise::{Change, NoiseTest, Sums, Verdict};
use crate::call_tree::CallTree;
use crate::collection::CollectionStats;
use crate::{Analysis, Selection, collection, rounded};

/// The JSON schema version. It is raised when a field is removed or changes its meaning.
const SCHEMA: u32 = 1;

/// An output format of a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Markdown,
    Json,
    Html,
    Svg,
}

/// A comparison of one analysis in two recordings, overall, by function and by call path.
pub struct Diff<'a> {
    analysis: Analysis,
    basis: Basis,
    sides: [Side<'a>; 2],
    whole: Change,
    /// Significant changes first, and then by the size of the change in self weight.
    functions: Vec<Function<'a>>,
    /// The merged call tree, in which a caller comes before its callees.
    calls: Vec<Call>,
    /// The functions of both recordings, by their labels.
    names: IndexMap<String, Named<'a>>,
    test: NoiseTest,
    gate: Option<Gate>,
}

/// A summary of one of the two recordings.
#[derive(Serialize)]
struct Side<'a> {
    /// The file as the user has named it, with the range of a store.
    #[serde(skip)]
    source: &'a str,
    target: &'a str,
    observed_s: f64,
    samples: usize,
    /// The part of the whole that no sample accounts for.
    unsampled: f64,
}

/// The change in one function's self and total weight.
#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    label: String,
    module: Option<&'a str>,
    #[serde(rename = "self")]
    own: Change,
    total: Change,
}

/// A node of the merged call tree, with the change in its total weight.
struct Call {
    caller: Option<u32>,
    /// An index into `names`.
    function: usize,
    own: Sums,
    total: Change,
}

/// The name, module, source file and kind of the function behind a label.
struct Named<'a> {
    name: &'a str,
    module: Option<&'a str>,
    file: Option<&'a str>,
    kind: FunctionKind,
}

impl<'a> Diff<'a> {
    /// Compares the old recording with the new, whose files are `sources`. If `basis` is `None`, a
    /// suitable one is chosen.
    pub fn new(
        recordings: [(&'a Profile, &Selection); 2],
        sources: [&'a str; 2],
        analysis: Analysis,
        basis: Option<Basis>,
    ) -> Self {
        let basis = basis.unwrap_or_else(|| Basis::default_for(recordings));
        // Times are in seconds.
        let unit = if analysis.measures_time() && basis != Basis::Share { 1e-9 } else { 1.0 };
        let (mut names, mut tree) = (IndexMap::new(), CallTree::new());
        let (mut own, mut whole) = (Vec::new(), Sums::default());
        let labels = Labels::new(recordings.map(|(profile, _)| profile));
        let sides = [0, 1].map(|side| {
            let (profile, selection) = recordings[side];
            let places = profile.stacks.iter().map(|(_, stack)| stack.location);
            let files: FxHashMap<_, _> =
                places.filter_map(|it| Some((it.function, it.file?))).collect();
            let number = |(id, function): (_, &safeprof_recording::Function)| {
                let named = Named {
                    name: profile.name(id),
                    module: profile.module_name(id),
                    file: files.get(&id).map(|&file| &*profile.strings[file]),
                    kind: function.kind,
                };
                names.insert_full(labels.of(profile, id), named).0
            };
            let numbers: Vec<_> = profile.functions.iter().map(number).collect();
            let samples = selection.stacks_of(analysis);
            let ends = tree.add(profile, &samples, |it| numbers[it.function.index()]);
            let observed_s = basis::observed_s(profile, selection);
            let scale = unit * basis.scale(observed_s, samples.iter().map(|it| it.weight).sum());
            own.resize(tree.steps().len(), Sums::default());
            for (sample, end) in samples.iter().zip(ends) {
                own[end as usize].add(side, sample.weight * scale);
                whole.add(side, sample.weight * scale);
            }
            let unsampled = match (analysis, basis) {
                (Analysis::Cpu, Basis::Total | Basis::Second) => {
                    scale * selection.unsampled_ns(&CollectionStats::new(profile))
                }
                _ => 0.0,
            };
            let (target, samples) = (collection::target(profile), samples.len());
            Side {
                source: sources[side],
                target,
                observed_s: rounded(observed_s),
                samples,
                unsampled,
            }
        });

        let totals = tree.totals(&own);
        let tallies = tally(&tree, &own, &totals);
        let judge = NoiseTest::new(whole, tallies.len());
        let function = |(number, [own, total]): (usize, [Sums; 2])| {
            let (label, named) = names.get_index(number)?;
            let (own, total) = (judge.judge(own), judge.judge(total));
            let function = Function {
                name: named.name,
                label: label.clone(),
                module: named.module,
                own,
                total,
            };
            (named.kind != FunctionKind::Marker).then_some(function)
        };
        let mut functions: Vec<_> = tallies.into_iter().filter_map(function).collect();
        functions.sort_by(|a, b| by_importance(&a.own, &b.own).then(a.label.cmp(&b.label)));
        let calls = tree.steps().zip(own).zip(totals).map(|((step, own), total)| Call {
            caller: step.caller,
            function: step.key,
            own,
            total: judge.judge(total),
        });
        let (calls, of_whole) = (calls.collect(), NoiseTest::new(whole, 1));
        // Without privilege, a regression in the kernel shows only in the time without samples.
        whole.weights = [0, 1].map(|side| whole.weights[side] + sides[side].unsampled);
        let whole = of_whole.judge(whole);
        Self { analysis, basis, sides, whole, functions, calls, names, test: judge, gate: None }
    }

    fn label_of(&self, call: &Call) -> &str {
        self.names.get_index(call.function).map_or("", |(label, _)| label)
    }

    fn unit(&self) -> &'static str {
        match self.basis {
            Basis::Share => "percent",
            _ if self.analysis.measures_time() => "seconds",
            _ => self.analysis.describe().unit,
        }
    }

    /// Returns whether there is a regression of more than `limit_pct` that is beyond noise, and adds
    /// that to the output.
    pub fn fails_above(&mut self, limit_pct: f64) -> bool {
        let gate = Gate::new(self, limit_pct);
        self.gate.insert(gate).failed
    }

    pub fn render(&self, format: Format, out: &mut dyn Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        match format {
            Format::Text => table::write(self, &mut out)?,
            Format::Markdown => markdown::write(self, &mut out)?,
            Format::Json => self.write_json(&mut out)?,
            Format::Html => page::write(self, &mut out)?,
            Format::Svg => picture::write_svg(self, &mut out)?,
        }
        out.flush()
    }

    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let report = json!({
            "schema": SCHEMA,
            "analysis": self.analysis.name(),
            "basis": self.basis,
            "unit": self.unit(),
            "old": self.sides[0],
            "new": self.sides[1],
            "whole": self.whole,
            "functions": self.functions,
            "gate": self.gate,
        });
        crate::json::write_pretty(&report, out)
    }
}

fn by_importance(a: &Change, b: &Change) -> std::cmp::Ordering {
    let is_noise = |it: &Change| it.verdict == Verdict::Noise;
    is_noise(a).cmp(&is_noise(b)).then(b.change.abs().total_cmp(&a.change.abs()))
}

/// Each function's self and total sums. A recursive call counts once.
fn tally(tree: &CallTree<usize>, own: &[Sums], totals: &[Sums]) -> IndexMap<usize, [Sums; 2]> {
    let steps: Vec<_> = tree.steps().collect();
    let by_caller: BTreeSet<_> =
        steps.iter().zip(0_u32..).map(|(it, at)| (it.caller, at)).collect();
    let callees =
        |caller| by_caller.range((caller, 0)..=(caller, u32::MAX)).map(|&(_, at)| (at, true));
    let (mut tallies, mut active) = (IndexMap::<_, [Sums; 2]>::new(), IndexMap::<_, u32>::new());
    let mut pending: Vec<_> = callees(None).collect();
    while let Some((step, is_entered)) = pending.pop() {
        let at = step as usize;
        let depth = active.entry(steps[at].key).or_default();
        if !is_entered {
            *depth -= 1;
            continue;
        }
        let [its_own, its_total] = tallies.entry(steps[at].key).or_default();
        *its_own += own[at];
        if *depth == 0 {
            *its_total += totals[at];
        }
        *depth += 1;
        pending.push((step, false));
        pending.extend(callees(Some(step)));
    }
    tallies
}
