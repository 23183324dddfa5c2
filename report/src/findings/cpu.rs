//! Findings on CPU time.

use safeprof_recording::{FunctionKind, Profile, Sample};

use super::{Evidence, Finding};
use crate::{margins, percent};

const MIN_SAMPLES: usize = 100;
/// A function dominates if it has this share even at the lower end of its margin.
const DOMINANT_PCT: f64 = 20.0;
const NOTABLE_KERNEL_PCT: f64 = 50.0;

pub fn dominant_function(evidence: Evidence) -> Option<Finding> {
    let Evidence { profile, selection, collection } = evidence;
    let location = |sample: &Sample| profile.stacks[sample.stack].location;
    let mut weights = vec![0.0; profile.functions.iter().len()];
    let working = selection.samples.iter().filter(|it| is_work(profile, it));
    working.for_each(|it| weights[location(it).function.index()] += it.weight);
    let is_code = |kind| matches!(kind, FunctionKind::User | FunctionKind::Kernel);
    let named = profile
        .functions
        .iter()
        .filter(|(id, it)| is_code(it.kind) && !profile.name(*id).starts_with('['));
    let (function, _) =
        named.max_by(|a, b| weights[a.0.index()].total_cmp(&weights[b.0.index()]))?;

    let unsampled = selection.unsampled_ns(collection);
    let share = percent(weights[function.index()], selection.weight() + unsampled);
    let is_worth_a_look = share >= DOMINANT_PCT && selection.samples.len() >= MIN_SAMPLES;
    let margin =
        is_worth_a_look.then(|| margins::of(profile, &selection.samples, unsampled)[&function])?;
    let has_lines =
        selection.samples.iter().map(location).any(|it| it.function == function && it.line > 0);
    let (label, module) =
        (profile.label(function), profile.module_name(function).unwrap_or("[unknown]"));
    (share - margin.error_pct >= DOMINANT_PCT).then(|| Finding {
        kind: "function",
        text: format!(
            "{} in {module} takes {share:.0}% (±{:.0}) of the CPU time in its own code.",
            evidence.name(function),
            margin.error_pct.ceil()
        ),
        command: match has_lines {
            true => evidence.command("annotate", &[], Some(label)),
            false => evidence.command("report", &[("--focus", label)], None),
        },
    })
}

pub fn kernel(evidence: Evidence) -> Option<Finding> {
    let Evidence { profile, selection, collection } = evidence;
    let kind = |it: &Sample| profile.functions[profile.stacks[it.stack].location.function].kind;
    let is_system_time = |it: &&Sample| kind(it) == FunctionKind::Kernel && is_work(profile, it);
    let in_kernel: f64 = selection.samples.iter().filter(is_system_time).map(|it| it.weight).sum();
    let share = percent(in_kernel, selection.weight() + selection.unsampled_ns(collection));
    let is_asked_for = selection.filter.is_some_and(|filter| filter.module.is_some());
    (share >= NOTABLE_KERNEL_PCT && selection.samples.len() >= MIN_SAMPLES && !is_asked_for).then(
        || Finding {
            kind: "kernel",
            text: format!("The kernel takes {share:.0}% of the CPU time."),
            command: evidence.command("report", &[("--module", "kernel")], None),
        },
    )
}

/// Thread 0 is a CPU with nothing to do, which may still spend cycles.
fn is_work(profile: &Profile, sample: &Sample) -> bool {
    profile.threads[sample.thread].tid != 0
}
