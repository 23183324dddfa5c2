//! Measures the quality of a profile: sample counts, truncated stacks, unsampled time and missing
//! symbols.

use std::collections::BTreeMap;

use safeprof_protocol::{Code, Diagnostic};
use safeprof_recording::{FunctionKind, NOT_SAMPLED, Profile};
use serde::Serialize;

use crate::collection::CollectionStats;
use crate::recorded_in;
use crate::{Analysis, Selection, percent, rounded};

/// A file gets a diagnostic if at least this share of the time is in its code without symbols.
const NOTABLE_UNNAMED_PCT: f64 = 5.0;
const MAX_NAMED_FILES: usize = 3;

/// The quality figures of one analysis.
#[derive(Serialize)]
pub struct Trust {
    pub analysis: &'static str,
    pub samples: usize,
    /// The share of the sampled weight that is in truncated stacks.
    pub cut_pct: f64,
    /// The share of the kernel's own total that no sample accounts for.
    pub unsampled_pct: f64,
}

/// The figures for each analysis that has stacks. They cover the whole recording, whatever the
/// filters.
pub fn of(profile: &Profile, collection: &CollectionStats) -> Vec<Trust> {
    let all = Selection::all(profile);
    let trust = |analysis: Analysis| {
        let (mut samples, [mut sampled, mut cut, mut unsampled]) = (0, [0.0; 3]);
        for sample in &*all.stacks_of(analysis) {
            let stack = profile.stacks[sample.stack];
            if profile.name(stack.location.function) == NOT_SAMPLED {
                unsampled += sample.weight;
            } else {
                (samples, sampled) = (samples + 1, sampled + sample.weight);
                cut += if stack.cut { sample.weight } else { 0.0 };
            }
        }
        let unsampled = if analysis == Analysis::Cpu { collection.unsampled_ns } else { unsampled };
        Trust {
            analysis: analysis.name(),
            samples,
            cut_pct: rounded(percent(cut, sampled)),
            unsampled_pct: rounded(percent(unsampled, sampled + unsampled)),
        }
    };
    recorded_in(profile).filter(|&it| it != Analysis::Calls).map(trust).collect()
}

/// A diagnostic that names the files with much time in functions without symbols, if there are any.
pub fn stripped_files(profile: &Profile) -> Option<Diagnostic> {
    let (mut whole, mut by_module) = (0.0, BTreeMap::<_, f64>::new());
    for sample in &profile.samples {
        let function = profile.functions[profile.stacks[sample.stack].location.function];
        whole += sample.weight;
        if let (Some(module), false, FunctionKind::User) =
            (function.module, function.has_symbol, function.kind)
        {
            *by_module.entry(module).or_default() += sample.weight;
        }
    }
    let files =
        by_module.into_iter().map(|(id, weight)| (&profile.modules[id], percent(weight, whole)));
    let mut files: Vec<_> = files
        .filter(|(it, share)| it.path.starts_with('/') && *share >= NOTABLE_UNNAMED_PCT)
        .collect();
    files.sort_by(|a, b| b.1.total_cmp(&a.1));
    files.truncate(MAX_NAMED_FILES);
    let (first, _) = files.first()?;
    let shares: Vec<_> =
        files.iter().map(|(it, share)| format!("{} ({share:.0}% of the time)", it.path)).collect();
    let fix = [
        format!(
            "install the debug package for {}, and run: safeprof report --debug-dir /usr/lib/debug",
            first.base_name()
        ),
        format!(
            "Debian and Ubuntu call it PACKAGE-dbgsym; on Fedora: dnf debuginfo-install {}",
            first.path
        ),
    ];
    let by_id = (!first.build_id.is_empty()).then(|| {
        "or fetch it from a server in DEBUGINFOD_URLS: safeprof report --debuginfod".into()
    });
    let message = format!("there are no symbols for code in {}", shares.join(", "));
    Some(
        Diagnostic::new(Code::SymbolsStripped, message)
            .fix_lines(fix.into_iter().chain(by_id).collect()),
    )
}
