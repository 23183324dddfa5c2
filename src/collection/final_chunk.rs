//! What goes into a recording's last chunk: the diagnostics on the whole run, and its end record.

use safeprof_procfs::Process;
use safeprof_protocol::broker::Progress;
use safeprof_protocol::{Code, Diagnostic};
use safeprof_recording::records::End;

use super::explanations::{Facts, SampleCheck, findings};
use super::sink::Sink;
use super::workers::Workers;
use crate::host::clock;
use crate::launch::Exit;
use crate::target::Target;

const ENOUGH_SAMPLES: u64 = 100;
const MAX_NAMED_DESCENDANTS: usize = 20;

/// Raises the diagnostics on the quality of the finished profile.
pub fn explain(facts: Facts, sample_check: &SampleCheck, sink: &mut Sink) {
    let reason = sample_check.conclude(facts, sink);
    let progress = facts.workers.progress();
    let mut findings = findings::of_profile(facts.tally, (facts.workers, progress), facts.granted);
    findings.retain(|finding| Some(finding.code) != reason);
    raise(findings, progress, sink);
}

pub fn raise(findings: Vec<Diagnostic>, progress: Progress, sink: &mut Sink) {
    let has_enough = progress.written >= ENOUGH_SAMPLES;
    for finding in findings {
        match finding.code {
            // A lower rate is normal under a budget, so it is shown only if it left few samples.
            Code::SamplingThinned if has_enough => sink.record(&finding),
            _ => sink.raise(&finding),
        }
    }
}

/// Returns a note if descendants of the target still run after it has ended.
pub fn remaining_descendants(target: &Target, workers: &Workers) -> Option<Diagnostic> {
    let living = target.living(&workers.living);
    let is_topmost =
        |process: &&Process| living.iter().all(|other| Some(other.id) != process.parent);
    let topmost: Vec<_> = living.iter().filter(is_topmost).take(MAX_NAMED_DESCENDANTS).collect();
    let first = topmost.first()?;
    let message = match living.len() - 1 {
        0 => format!("{first} still runs"),
        others => format!("{first} and {others} more of the target's processes still run"),
    };
    let pids: Vec<_> = topmost.iter().map(|process| process.id.to_string()).collect();
    let fix = format!("to follow them: safeprof collect --pid {}", pids.join(","));
    Some(Diagnostic::new(Code::DescendantsRemain, message).fix(fix))
}

/// Completes an end record that has the supervisor's costs.
pub fn record(costs: End, progress: Progress, exit: Option<Exit>) -> End {
    End {
        time_ns: clock::now_ns(),
        exit_status: exit.map(|exit| exit.status.into()),
        interpreted_samples: progress.interpreted,
        interpreted_dropped: progress.interpreted_dropped,
        interpreted_late: progress.interpreted_late,
        ..costs
    }
}
