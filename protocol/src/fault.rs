//! The supervisor's errors. It sends them as values, and the front end turns them into diagnostics.

use std::{fmt, io};

use safeprof_policy::Denial;
use serde::{Deserialize, Serialize};

use crate::TaskId;

/// An error or a warning from the supervisor. The `Display` texts are for the audit log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    #[error("could not {step}: {error}")]
    System { step: Step, error: OsError },
    #[error("the front end broke the protocol")]
    OutOfOrder,
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("the policy cannot be used: {0}")]
    Policy(#[from] PolicyFault),
    #[error("the policy has changed, and no longer grants all that this collection uses")]
    PolicyTightened,
    #[error("the caller has no ptrace access to process {0}")]
    Forbidden(TaskId),
    #[error("the audit record could not be written: {error}")]
    Unaudited { in_file: bool, error: OsError },
    #[error("/proc is missing, or shows another pid namespace")]
    ForeignProc,
    #[error("not even the smallest ring buffers could be locked in memory")]
    LockedMemory { bytes_per_cpu: u64 },
    #[error("the target has too many threads")]
    TooManyThreads,
    #[error("attaching took too long")]
    AttachTooSlow,
    #[error("the events need more than {limit} descriptors")]
    OutOfDescriptors { per_thread: u64, limit: u64 },
    #[error("thread {0} is left out, since the caller has no ptrace access to it")]
    Protected(TaskId),
    #[error("all of the target's threads had exited")]
    TargetGone,
    #[error("someone other than root can change the worker's file, or a directory above it")]
    WorkerUntrusted,
    #[error("the worker {why}, and was {}", if *replaced { "replaced" } else { "not replaced" })]
    WorkerLost { why: WorkerEnd, replaced: bool },
    #[error("paused until the front end answers again")]
    FrontEndSilent,
    #[error("paused until the worker makes progress again")]
    WorkerStalled,
    #[error("no hardware counter works")]
    NoCounters { has_pmu: bool },
    #[error("the supervisor woke {late_ms} ms late, so the rate is at most {frequency_hz} Hz")]
    Starved { late_ms: u64, frequency_hz: u32 },
    #[error("the supervisor was blocked, so its events were closed")]
    Blocked,
    #[error("the BPF map had no room for some of the target's processes")]
    FilterFull,
}

/// The reason why the policy file cannot be used. It quotes nothing from the file, which the caller
/// may not be allowed to read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum PolicyFault {
    #[error("it cannot be read: {0}")]
    Unreadable(OsError),
    #[error(
        "it or a directory above it is a symbolic link, is not owned by root, or can be written by others"
    )]
    NotRootOwned,
    #[error("it has a mistake in line {0}")]
    Broken(u32),
}

/// The operation that the supervisor was performing when a system call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Startup,
    Capabilities,
    ReadHost,
    OpenEvent,
    MapRing,
    ControlEvent,
    Calibrate,
    StartWorker,
    Socket,
    ChangeHost,
    RestoreHost,
    MakeCgroup,
    CountCollections,
    SetProbe,
    TraceDisks,
    UseBpf,
}

/// The reason why a worker process ended or was killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum WorkerEnd {
    #[error("stopped answering")]
    Silent,
    #[error("got nothing done")]
    Stuck,
    #[error("reached --max-memory")]
    OutOfMemory,
    #[error("broke the protocol")]
    OutOfOrder,
    #[error("died of signal {0}")]
    Signal(i32),
    #[error("ended with status {0}")]
    Exit(i32),
}

/// An `errno` value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OsError(pub i32);

impl From<io::Error> for OsError {
    fn from(error: io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(rustix::io::Errno::INVAL.raw_os_error()))
    }
}

impl fmt::Display for OsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        io::Error::from_raw_os_error(self.0).fmt(f)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Startup => "reset its inherited state",
            Self::Capabilities => "change its capabilities",
            Self::ReadHost => "read /proc or /sys",
            Self::OpenEvent => "open a perf event",
            Self::MapRing => "map a ring buffer",
            Self::ControlEvent => "control a perf event",
            Self::Calibrate => "measure the cost of perf events",
            Self::StartWorker => "start safeprof-worker",
            Self::Socket => "talk to the front end",
            Self::ChangeHost => "change a host setting safely",
            Self::RestoreHost => "restore the host",
            Self::MakeCgroup => "make a cgroup for the command",
            Self::CountCollections => "count your collections",
            Self::SetProbe => "set a probe",
            Self::TraceDisks => "trace block I/O requests",
            Self::UseBpf => "use the BPF filter",
        })
    }
}

/// An extension trait that turns an I/O error into a [`Fault`] naming the failed [`Step`].
pub trait During<T> {
    fn during(self, step: Step) -> Result<T, Fault>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: Step) -> Result<T, Fault> {
        self.map_err(|error| Fault::System { step, error: error.into().into() })
    }
}
