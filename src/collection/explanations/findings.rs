//! Diagnostics on the quality of a finished profile: a lowered rate, lost samples, truncated stacks
//! and missing symbols.

use safeprof_policy::limits::MAX_STACK_COPY_BYTES;
use safeprof_policy::method::{Forecast, Load, Obstacle};
use safeprof_policy::units::format_size;
use safeprof_policy::{Analysis, Level, Method, Request};
use safeprof_protocol::broker::{Progress, Unavailable};
use safeprof_protocol::control::Granted;
use safeprof_protocol::{Code, Diagnostic};
use safeprof_recording::Totals;

use super::runtimes;
use crate::collection::accounting::Tally;
use crate::collection::workers::{Files, Workers};
use crate::diagnostics::perf_access;

/// The share of samples or of the run that must be affected before a note is given.
const NOTABLE_THINNING: f64 = 0.1;
/// Privilege is recommended if it would multiply the samples by this much, and give at least
/// `MIN_FORGONE_SAMPLES`.
const WORTH_PRIVILEGE: f64 = 10.0;
const MIN_FORGONE_SAMPLES: f64 = 200.0;
const NOTABLE_CUT_STACKS: f64 = 0.02;

/// Returns all such diagnostics for a finished recording or segment, which `progress` counts.
pub fn of_profile(
    tally: &Tally,
    (workers, progress): (&Workers, Progress),
    granted: &Granted,
) -> Vec<Diagnostic> {
    let mut findings = Vec::from_iter(thinning(tally, granted));
    findings.extend(forgone_without_privilege(tally, progress.samples(), granted));
    findings.extend(shed_sideband(tally));
    if progress.lost > 0 {
        let message = format!("{} samples were lost, and {} kept", progress.lost, progress.written);
        findings.push(Diagnostic::new(Code::SamplesLost, message));
    }
    let cut = progress.too_deep.saturating_add(progress.unwind_failed);
    if cut > 2 && cut as f64 > NOTABLE_CUT_STACKS * progress.samples() as f64 {
        let copy_bytes = tally.least_stack_copy_bytes.unwrap_or(granted.stack_copy_bytes);
        let fix = match granted.request.stack_copy_bytes {
            _ if progress.unwind_failed > progress.too_deep => {
                "build that code with unwind tables or frame pointers; the report shows where stacks end"
            }
            _ if copy_bytes < granted.stack_copy_bytes => {
                "add --stack-copy 32K to always copy that much, which gives fewer samples"
            }
            ..MAX_STACK_COPY_BYTES => "raise --stack-copy",
            _ => Code::StacksCut.fix(),
        };
        let share = 100.0 * cut as f64 / progress.samples() as f64;
        findings.push(Diagnostic::new(Code::StacksCut, format!("{share:.0}% of the stacks lack their outer frames")).cause(format!(
            "{} were deeper than the {} that a sample copies, and {} passed through code that could not be unwound",
            progress.too_deep,
            format_size(copy_bytes.into()),
            progress.unwind_failed
        )).fix(fix));
    }
    findings.extend(runtimes::dropped_frames(progress));
    findings.extend(files_without(
        Code::SymbolsMissing,
        "function names",
        &workers.without_symbols,
    ));
    findings.extend(files_without(Code::SourcesMissing, "source lines", &workers.without_sources));
    findings
}

/// Returns a note if the budget kept sampling well below the full rate.
pub fn thinning(tally: &Tally, granted: &Granted) -> Option<Diagnostic> {
    let (kept, analyses) =
        (tally.samples_due / tally.samples_at_full_rate, granted.request.analyses);
    let needs_samples = analyses.has(Analysis::Cpu)
        || analyses.has(Analysis::Memory)
        || analyses.has(Analysis::Microarch);
    if !needs_samples || tally.samples_at_full_rate < 20.0 || kept > 1.0 - NOTABLE_THINNING {
        return None;
    }
    let budget = granted.request.budget;
    let (kept, decimals) = (100.0 * kept, usize::from(kept < 0.1));
    let message =
        format!("sampling ran at {kept:.decimals$}% of the full rate, to stay within {budget}");
    let thinned = Diagnostic::new(Code::SamplingThinned, message);
    // The method `cpu` makes only CPU samples cheaper.
    let presence_dominates = analyses.has(Analysis::Cpu)
        && tally.sideband_and_switch_cost_ns > tally.active.kernel_cost_ns / 2;
    Some(match granted.method {
        Method::Task if presence_dominates => thinned
            .cause("the target forks, context-switches or maps code so often that this is most of the cost of per-thread events; samples are weighted to make up for the gaps")
            .fix("raise --max-overhead; or with privilege use --method cpu, which adds almost no cost to forks and context switches"),
        _ => thinned,
    })
}

fn forgone_without_privilege(tally: &Tally, samples: u64, granted: &Granted) -> Option<Diagnostic> {
    let Totals { target_cpu_ns, elapsed_ns, .. } = tally.active;
    let target_cpu_pct = (100.0 * target_cpu_ns as f64 / elapsed_ns as f64) as u32;
    let request = Request { load: Load { target_cpu_pct, ..Load::default() }, ..granted.request };
    let forecast =
        Forecast { request: &request, costs: granted.unit_costs, has_analysis_events: false };
    let possible = forecast.samples_hz(Method::Cpu) * target_cpu_ns as f64 / 1e9;
    let is_worth_it = possible >= (WORTH_PRIVILEGE * samples as f64).max(MIN_FORGONE_SAMPLES);
    let lacks_only_privilege = granted.obstacle == Some(Obstacle::NoCapability);
    (request.analyses.has(Analysis::Cpu) && granted.level == Level::None && lacks_only_privilege && is_worth_it).then(|| {
        let message = format!("with privilege this run would have given about {possible:.0} samples, not {samples}");
        Diagnostic::new(Code::PrivilegeHelps, message).fix_lines(perf_access::fixes_for_cpu_method())
    })
}

fn shed_sideband(tally: &Tally) -> Option<Diagnostic> {
    let share = tally.without_sideband_ns as f64 / tally.active.elapsed_ns as f64;
    (share > NOTABLE_THINNING).then(|| {
        let message = format!(
            "during {:.0}% of the run, some forks and mappings went unrecorded, so short-lived processes may lack symbols",
            100.0 * share
        );
        Diagnostic::new(Code::SidebandShed, message)
    })
}

fn files_without(code: Code, what: &str, files: &Files) -> Option<Diagnostic> {
    let (first, _) = files.first.first()?;
    let message = match files.count() {
        1 => format!("there are no {what} for {first}"),
        count => format!("there are no {what} for {count} files"),
    };
    let causes = files.first.iter().map(|(path, why)| match files.count() {
        1 => why.to_string(),
        _ => format!("{path}: {why}"),
    });
    let missing = Diagnostic::new(code, message).cause(causes.collect::<Vec<_>>().join("; "));
    Some(match files.first.iter().any(|(_, why)| *why == Unavailable::TooCostly) {
        true => missing.fix("add them later: safeprof report --debug-dir DIR, where DIR has the program or its debug file"),
        false => missing,
    })
}
