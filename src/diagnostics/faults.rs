//! Turns the faults that the supervisor reports into diagnostics.

use nix::sys::resource::{Resource, getrlimit};
use safeprof_policy::limits::{
    MAX_ATTACHED_THREADS, MAX_FOLLOWED_PROCESSES, MAX_WORKER_REPLACEMENTS,
};
use safeprof_policy::units::format_size;
use safeprof_procfs::{self as procfs, Fields};
use safeprof_protocol::audit::{AUDIT_DIRECTORY, AUDIT_FILE};
use safeprof_protocol::fault::{Fault, OsError, Step, WorkerEnd};
use safeprof_protocol::{Code, Diagnostic, Severity, TaskId};

use super::{name_of, perf_access, rules, signal_name, system_call_failed};
use crate::host::invoker;

/// The error for a fault that kept sampling or a lease from starting.
pub fn refusal(fault: &Fault) -> Diagnostic {
    describe(fault).severity(Severity::Error)
}

/// The diagnostic for a fault after the start. It is at most a warning, since the target runs on.
pub fn warning(fault: &Fault) -> Diagnostic {
    let diagnostic = describe(fault);
    let severity = diagnostic.severity.min(Severity::Warning);
    diagnostic.severity(severity)
}

fn describe(fault: &Fault) -> Diagnostic {
    let new = |code, message: &str| Diagnostic::new(code, message);
    match *fault {
        Fault::System {
            step: Step::OpenEvent,
            error: error @ OsError(libc::EACCES | libc::EPERM | libc::ENOSYS),
        } => perf_access::refused_event(error),
        Fault::System {
            step: Step::StartWorker,
            error: error @ OsError(libc::ENOENT | libc::EACCES),
        } => new(Code::InstallationBroken, &format!("cannot start safeprof-worker: {error}")),
        Fault::System { step: step @ Step::StartWorker, error: error @ OsError(libc::EPERM) } => {
            perf_access::of_container().unwrap_or_else(|| system_call_failed(step, error))
        }
        Fault::System { step, error: OsError(libc::EMFILE) } => {
            new(Code::TooManyDescriptors, &format!("no file descriptor was left to {step}"))
                .cause(format!("the hard limit is {}", hard_limit(Resource::RLIMIT_NOFILE)))
        }
        Fault::PolicyTightened => {
            new(Code::PolicyLowered, "sampling ends, since the policy has changed")
                .cause("it no longer grants all that this collection uses")
                .severity(Severity::Warning)
        }
        Fault::System { step: Step::RestoreHost, error: OsError(libc::EBADMSG) } => new(
            Code::HostNotRestored,
            "the journal of host changes is damaged, or was written by a later safeprof",
        ),
        Fault::System { step: step @ Step::RestoreHost, error } => {
            new(Code::HostNotRestored, &format!("could not {step}: {error}"))
        }
        Fault::System { step: step @ (Step::ChangeHost | Step::MakeCgroup), error } => {
            new(Code::HostUnchangeable, &format!("could not {step}: {error}"))
        }
        Fault::System { step: Step::MapRing, error: OsError(libc::EPERM) } => new(
            Code::LockedMemory,
            "sampling is paused until there is enough locked memory for the ring buffers",
        ),
        Fault::System {
            step: step @ (Step::SetProbe | Step::TraceDisks),
            error: error @ OsError(libc::ENOENT | libc::EPERM | libc::EACCES | libc::EROFS),
        } => new(Code::NoTracefs, &format!("could not {step}: {error}")),
        Fault::NoCounters { has_pmu: false } => {
            new(Code::NoCounters, "this machine has no PMU for --analysis microarch")
        }
        Fault::NoCounters { has_pmu: true } => {
            new(Code::NoCounters, "no counter of this machine's PMU could be opened")
                .cause("it advertises none that safeprof knows, or the kernel refuses them")
                .fix("see safeprof doctor")
        }
        Fault::System { step, error } => system_call_failed(step, error),
        Fault::OutOfOrder => {
            new(Code::InstallationBroken, "the supervisor did not understand a message")
        }
        Fault::Denied(denial) => rules::denial(denial),
        Fault::Policy(fault) => rules::unusable(fault),
        Fault::Forbidden(id) => forbidden(id),
        Fault::Unaudited { in_file, error } => unaudited(in_file, error),
        Fault::Starved { late_ms, frequency_hz } => new(
            Code::SupervisorStarved,
            &format!(
                "the supervisor ran {late_ms} ms late, so the rate stays at {frequency_hz} Hz or below"
            ),
        ),
        Fault::Blocked => new(
            Code::SamplingPaused,
            "sampling was stopped while the supervisor was blocked",
        )
        .cause(
            "one of its system calls did not return for a second, as on a file system that hangs",
        )
        .fix("check the file systems of the recording and the audit log"),
        Fault::FilterFull => new(
            Code::ProcessesMissed,
            &format!(
                "the target has more than {MAX_FOLLOWED_PROCESSES} processes, and the rest are not sampled"
            ),
        ),
        Fault::ForeignProc => {
            new(Code::ProcUnusable, "/proc does not match safeprof's pid namespace")
        }
        Fault::LockedMemory { bytes_per_cpu } => locked_memory(bytes_per_cpu),
        Fault::TooManyThreads => new(
            Code::TooManyDescriptors,
            &format!("the target has more than {MAX_ATTACHED_THREADS} threads"),
        )
        .fix("as root, profile its cgroup with --cgroup PATH"),
        Fault::AttachTooSlow => {
            new(Code::TooManyDescriptors, "the target has too many threads to attach to in 10 s")
                .fix("as root, profile its cgroup with --cgroup PATH")
        }
        Fault::OutOfDescriptors { per_thread, limit } => new(
            Code::TooManyDescriptors,
            &format!(
                "the target has more threads than the hard limit of {limit} descriptors allows, at {per_thread} for each"
            ),
        ),
        Fault::Protected(id) => {
            new(Code::TargetProtected, &format!("{} is not being profiled", name_of(id)))
                .cause("it runs with other rights than yours, or has made itself non-dumpable")
                .fix("run safeprof with sudo")
        }
        Fault::TargetGone => {
            new(Code::TargetMissing, "the target ended before safeprof had attached")
        }
        Fault::WorkerUntrusted => {
            new(Code::InstallationBroken, "a supervisor with capabilities will not run this worker")
                .cause("someone other than root can change safeprof-worker or a directory above it")
                .fix("install both with safeprof setup")
        }
        Fault::WorkerLost { why, replaced } => worker_lost(why, replaced),
        Fault::FrontEndSilent => {
            new(Code::SamplingPaused, "sampling was paused while safeprof was stopped")
        }
        Fault::WorkerStalled => {
            new(Code::SamplingPaused, "sampling was paused while the worker got nothing done")
        }
    }
}

fn forbidden(id: TaskId) -> Diagnostic {
    let forbidden =
        Diagnostic::new(Code::TargetForbidden, format!("you may not profile {}", name_of(id)));
    match Fields::status(id).uid().filter(|&uid| uid != invoker::started_as().as_raw()) {
        Some(uid) => forbidden.cause(format!("it belongs to uid {uid}")),
        None => forbidden,
    }
}

fn unaudited(in_file: bool, error: OsError) -> Diagnostic {
    let place = if in_file { &format!("{AUDIT_DIRECTORY}/{AUDIT_FILE}") } else { "/dev/log" };
    let failed =
        Diagnostic::new(Code::AuditFailed, format!("cannot write an audit record to {place}"));
    match error.0 {
        libc::EFBIG => {
            failed.cause("ulimit -f is below what the log may grow to").fix("raise ulimit -f")
        }
        libc::EDQUOT => failed.cause("the log has reached its limit").fix("as root, rotate it"),
        libc::EPERM => {
            failed.cause("the log or its directory is not owned by root, or others can write to it")
        }
        _ if in_file => failed.cause(error),
        _ => failed.cause(format!("no syslog daemon accepts it: {error}")),
    }
}

fn hard_limit(resource: Resource) -> u64 {
    getrlimit(resource).map_or(0, |(_, hard)| hard)
}

fn locked_memory(bytes_per_cpu: u64) -> Diagnostic {
    let cpus = procfs::host::online_cpus().map_or(1, |cpus| cpus.len());
    let needed_bytes = bytes_per_cpu.saturating_mul(cpus as u64);
    let for_each_cpu: u64 =
        procfs::read_value("/proc/sys/kernel/perf_event_mlock_kb").unwrap_or_default();
    let message =
        format!("the smallest ring buffers need {} of locked memory", format_size(needed_bytes));
    Diagnostic::new(Code::LockedMemory, message)
        .cause(format!(
            "ulimit -l is {}, and kernel.perf_event_mlock_kb adds {for_each_cpu}K for each CPU, shared by all your profilers",
            hard_limit(Resource::RLIMIT_MEMLOCK) >> 10
        ))
        .fix(format!("raise ulimit -l to at least {}, or end the other profilers", needed_bytes.div_ceil(1 << 10)))
}

fn worker_lost(why: WorkerEnd, replaced: bool) -> Diagnostic {
    let what = match why {
        WorkerEnd::Signal(signal) => format!("died of {}", signal_name(signal)),
        _ => why.to_string(),
    };
    match (replaced, why) {
        (true, WorkerEnd::OutOfMemory) => Diagnostic::new(Code::WorkerMemory, format!("the worker {what}, and was replaced")),
        (true, _) => Diagnostic::new(Code::WorkerReplaced, format!("the worker {what}, and was replaced")),
        (false, _) => Diagnostic::new(Code::WorkerFailed, format!("the worker {what}, and was not replaced")).cause(
            format!("a worker is replaced at most {MAX_WORKER_REPLACEMENTS} times, and only once one has started"),
        ),
    }
}
