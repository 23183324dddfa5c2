//! Converts the filter options, and explains filters that match no sample.

use safeprof_policy::Analysis;
use safeprof_protocol::{Code, Diagnostic};
use safeprof_recording::Profile;
use safeprof_report::{Criterion, Filter, Selection, recorded_in};

use crate::cli;

const MAX_SUGGESTIONS: usize = 8;
/// Names are truncated to this length, which keeps the search for similar ones quick.
const COMPARED_CHARACTERS: usize = 60;

pub fn filter(options: &cli::Filters) -> Result<Filter, Diagnostic> {
    let filter = Filter {
        pids: options.pid.iter().map(|pid| pid.get()).collect(),
        thread: options.thread.clone(),
        module: options.module.clone(),
        focus: options.focus.clone(),
        from: options.from,
        to: options.to,
        labels: options.labels.clone(),
    };
    if filter.to.is_some_and(|to| to <= filter.from.unwrap_or_default()) {
        return Err(Diagnostic::new(Code::FilterUnmatched, "--to must be later than --from")
            .cause("both count from the start of the recording")
            .fix("write a range as in --from 10s --to 30s"));
    }
    Ok(filter)
}

/// The analysis that `--analysis` names, if any. It is an error if the recording lacks it.
pub fn analysis(options: &cli::Filters, profile: &Profile) -> Result<Option<Analysis>, Diagnostic> {
    options
        .analysis
        .map(|wanted| check_recorded(wanted, profile, "the recording").map(|()| wanted))
        .transpose()
}

pub fn check_recorded(wanted: Analysis, profile: &Profile, name: &str) -> Result<(), Diagnostic> {
    if profile.has_analysis(wanted.name()) {
        return Ok(());
    }
    let recorded: Vec<_> = recorded_in(profile).map(Analysis::name).collect();
    let flag = match wanted {
        Analysis::Calls => "--count-calls FUNCTION".into(),
        _ => format!("--analysis {}", wanted.name()),
    };
    Err(Diagnostic::new(Code::AnalysisMissing, format!("{name} has no analysis {}", wanted.name()))
        .cause(format!("it has {}", recorded.join(", ")))
        .fix(format!("collect again with {flag}")))
}

pub fn check_matched(
    profile: &Profile,
    selection: &Selection,
    filter: &Filter,
) -> Result<(), Diagnostic> {
    let criteria = filter.criteria();
    // A process's reads and writes are worth a report even if it never waited for them.
    let narrows_readings = |it: &Criterion| matches!(it, Criterion::Pids(_) | Criterion::Time(..));
    let has_traffic = profile.readings.traffic.iter().any(|traffic| traffic.is_target);
    if criteria.is_empty()
        || !selection.is_empty()
        || has_traffic && criteria.iter().all(narrows_readings)
    {
        return Ok(());
    }
    Err(match criteria.into_iter().find(|criterion| !criterion.is_ever_met(profile)) {
        Some(criterion) => never_met(profile, criterion),
        None => Diagnostic::new(Code::FilterUnmatched, format!("there is no sample {filter}"))
            .cause("each filter matches some samples, but none meets them all")
            .fix("leave one of them out"),
    })
}

pub fn never_met(profile: &Profile, criterion: Criterion) -> Diagnostic {
    let (code, typed) = match criterion {
        Criterion::Module(name) => (Code::ModuleUnknown, name),
        Criterion::Thread(name) | Criterion::Focus(name) => (Code::FilterUnmatched, name),
        Criterion::Labels([first, ..]) => (Code::FilterUnmatched, &*first.to_string()),
        Criterion::Pids(_) | Criterion::Time(..) | Criterion::Labels(_) => {
            (Code::FilterUnmatched, "")
        }
    };
    let start = |name: &str| name.chars().take(COMPARED_CHARACTERS).collect::<String>();
    let mut known: Vec<_> = criterion.alternatives(profile).iter().map(|it| start(it)).collect();
    known.sort_by_cached_key(|known| strsim::levenshtein(known, &start(typed)));
    let more = if known.len() > MAX_SUGGESTIONS { ", and more" } else { "" };
    known.truncate(MAX_SUGGESTIONS);
    let unmet = Diagnostic::new(code, format!("there is no sample {criterion}"));
    if Selection::all(profile).is_empty() {
        return unmet.cause("the recording has no samples");
    }
    unmet.cause(format!("the recording has samples in {}{more}", known.join(", ")))
}

pub fn check_has_stacks(analysis: Analysis) -> Result<(), Diagnostic> {
    if analysis != Analysis::Calls {
        return Ok(());
    }
    Err(Diagnostic::new(Code::FormatUnsuited, "counted calls cannot be shown this way")
        .cause("they have no stacks")
        .fix("see them with safeprof report, as text, json, html or folded"))
}
