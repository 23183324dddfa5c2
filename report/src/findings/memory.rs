//! The finding on memory that keeps growing.

use std::collections::BTreeMap;

use safeprof_policy::units::format_size;

use super::{Evidence, Finding};
use crate::analyses::grouped;
use crate::analyses::memory::growth::Growth;
use crate::span::Span;

const MIN_BYTES: f64 = (4 << 20) as f64;
const MIN_LENGTH_NS: u64 = 1_000_000_000;
/// Growth goes on if each third of the run has this share of it. Start-up has it all in the first.
const MIN_SHARE_OF_EACH_THIRD: f64 = 0.15;

pub fn growth(evidence: Evidence) -> Option<Finding> {
    let Evidence { profile, selection, .. } = evidence;
    let (span, mut by_function) = (Span::of(profile), BTreeMap::<_, [f64; 3]>::new());
    let kept = Growth::of(profile, selection).known;
    for (stack, samples) in grouped(&kept, |it| it.stack) {
        let Some(function) = evidence.culprit(stack) else { continue };
        let thirds = by_function.entry(function).or_default();
        samples.iter().for_each(|it| thirds[span.slot(it.time_ns, 3)] += it.weight);
    }
    let steady = by_function.into_iter().filter_map(|(function, thirds)| {
        let bytes: f64 = thirds.iter().sum();
        thirds
            .iter()
            .all(|third| *third >= MIN_SHARE_OF_EACH_THIRD * bytes)
            .then_some((function, bytes))
    });
    let (function, bytes) = steady.max_by(|a, b| a.1.total_cmp(&b.1))?;
    let [all, rate] = [bytes, bytes * 1e9 / span.length_ns as f64].map(|it| format_size(it as u64));
    (bytes >= MIN_BYTES && span.length_ns >= MIN_LENGTH_NS).then(|| Finding {
        kind: "memory",
        text: format!(
            "The memory of {} keeps growing: it has kept {all}, at {rate} a second.",
            evidence.name(function)
        ),
        command: evidence.command(
            "report",
            &[("--analysis", "memory"), ("--focus", profile.label(function))],
            None,
        ),
    })
}
