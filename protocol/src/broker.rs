//! Messages between the worker and the front end's file broker. The sandboxed worker cannot open
//! files, so it asks for descriptors. It also reports its progress here.
//!
//! The front end trusts none of this: a hostile binary may have compromised the worker.

use serde::{Deserialize, Serialize};

use crate::TaskId;
use crate::runtime::{Obstacle, Runtime};

/// The longest path in a message: the kernel's `PATH_MAX`.
pub const MAX_PATH_BYTES: usize = 4096;
/// The maximum number of processes in [`FromWorker::LiveProcesses`], which must fit in a message.
pub const MAX_LIVING: usize = 1600;

/// A process that the worker takes to be alive. One that started later has only reused the pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sighting {
    pub pid: TaskId,
    /// By `CLOCK_MONOTONIC`.
    pub first_seen_ms: u64,
}

/// A message from the worker to the front end.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromWorker {
    /// A request for a file. It gets one [`Answer`] with the same `id`.
    Ask {
        id: u64,
        query: Query,
    },
    /// Sent after each chunk and at the end, with totals for this worker.
    Progress(Progress),
    /// The processes that have been alive for a while, sent when that set changes. The front end
    /// uses them to find the target again after a daemon has been reparented.
    LiveProcesses(Vec<Sighting>),
    Problem(Problem),
    /// The worker writes no more to the segments below this index.
    SegmentsDone {
        before: u64,
    },
}

/// A file that the worker asks the front end to open.
#[derive(Debug, Serialize, Deserialize)]
pub enum Query {
    /// An ELF file that a process has mapped, identified by the path and inode from the kernel.
    MappedFile { pid: TaskId, path: Vec<u8>, inode: u64 },
    /// A separate debug file for the module at `path`. `attempt` counts up from 0 through the
    /// candidates that exist, so that the worker can reject one with a wrong build id or checksum.
    DebugFile { pid: TaskId, path: Vec<u8>, build_id: Vec<u8>, link: Vec<u8>, attempt: u8 },
    /// A supplementary debug file (dwz, `.dwp` or `.dwo`) for the module at `path`. `attempt` is as
    /// above.
    DebugPart { pid: TaskId, path: Vec<u8>, part: DebugPart, attempt: u8 },
    /// A copy of a file's read-only segments, taken from the memory of a process. Each segment is
    /// at its file offset, and the last 8 bytes hold the file's load address. Inode 0 is the vDSO.
    LoadedFile { pid: TaskId, inode: u64 },
    /// The image of the kernel's vDSO for 64-bit processes.
    Vdso,
    /// `/proc/PID/maps`.
    Maps { pid: TaskId },
    /// `/proc/PID/task/TID/comm`.
    Name { pid: TaskId, tid: TaskId },
    /// `/proc/PID/task/TID/status`.
    Status { pid: TaskId, tid: TaskId },
    /// `/proc/PID/mem` of a runtime whose frames are read from memory. `signature` is the address
    /// of [`Runtime::signature`] in the process.
    Memory { pid: TaskId, runtime: Runtime, signature: u64 },
    /// The process's own `/tmp/perf-PID.map`, even after it has exited.
    PerfMap { pid: TaskId },
    /// A jitdump file that the process has mapped.
    JitDump { pid: TaskId, path: Vec<u8> },
    /// The text of the labels of the cgroup with this id, in which `pid` was sampled. If the id is
    /// 0, the process's present cgroup is meant.
    Labels { pid: TaskId, cgroup: u64 },
    /// The file of an agent's segment, open for appending.
    Segment { index: u64 },
    /// A file for the conversion of `perf.data`. A collection's worker gets none.
    ForPerf(PerfFile),
}

/// A file that the conversion of `perf.data` needs.
#[derive(Debug, Serialize, Deserialize)]
pub enum PerfFile {
    /// The file to convert.
    Data,
    /// A program or a library that was mapped. With a build id, `attempt` counts up through the
    /// candidates, and the worker checks each. Without one, the front end checks the inode's number
    /// and generation, or for the vDSO the kernel's release.
    Program { path: Vec<u8>, build_id: Vec<u8>, inode: (u64, u64), release: String, attempt: u8 },
    /// The `kallsyms` of this build of the kernel.
    KernelSymbols { release: String, build_id: Vec<u8> },
}

/// A supplementary file that holds part of a module's DWARF.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DebugPart {
    /// The file of DWARF that dwz has factored out of several programs.
    Shared { name: Vec<u8>, id: Vec<u8> },
    /// The `.dwp` file that has all of a program's split units.
    Package,
    /// The `.dwo` file of one unit.
    Unit { name: Vec<u8> },
}

/// The front end's reply to a [`Query`]. If the outcome is `Ok`, the message carries a descriptor
/// that is open for reading, unless it is a segment's.
#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub id: u64,
    pub outcome: Result<(), Unavailable>,
}

/// The reason why a file could not be opened or used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Unavailable {
    #[error("it no longer exists")]
    Gone,
    #[error("another file has taken its place")]
    Replaced,
    #[error("you may not read it")]
    Denied,
    #[error("it is not an ELF program or library")]
    NotElf,
    #[error("its contents are damaged or of an unsupported kind")]
    Malformed,
    #[error("its debug information is split, and a .dwo, .dwp or dwz file of it was not found")]
    PartsMissing,
    #[error("it does not fit in --max-memory")]
    TooLarge,
    #[error("the limit on open files (ulimit -n) was reached")]
    NoDescriptors,
    #[error("its debug information is too large to be read for each segment")]
    TooCostly,
    #[error("reading it took too long")]
    TimedOut,
    #[error("reading it failed")]
    Failed,
}

/// A worker's sample counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Samples taken from the ring buffers that are not yet written or counted as lost.
    pub pending: u64,
    pub written: u64,
    /// The part of `written` that is waits, faults or counts, rather than samples of CPU time.
    pub events: u64,
    /// All losses that this worker has seen.
    pub lost: u64,
    /// Written samples whose stack was deeper than its copy.
    pub too_deep: u64,
    /// Written samples whose stack could not be unwound to its end.
    pub unwind_failed: u64,
    /// CPU samples in interpreted code, and how many of them have incomplete interpreter frames.
    pub interpreted: u64,
    pub interpreted_dropped: u64,
    /// Interpreted samples whose frames are complete, but marked as read late.
    pub interpreted_late: u64,
    /// The processes that the target has started.
    pub forks: u64,
}

impl Progress {
    /// The number of CPU-time samples written.
    pub fn samples(&self) -> u64 {
        self.written.saturating_sub(self.events)
    }

    #[must_use]
    pub fn plus(&self, other: &Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(&self, other: &Self, how: fn(u64, u64) -> u64) -> Self {
        Self {
            pending: how(self.pending, other.pending),
            written: how(self.written, other.written),
            events: how(self.events, other.events),
            lost: how(self.lost, other.lost),
            too_deep: how(self.too_deep, other.too_deep),
            unwind_failed: how(self.unwind_failed, other.unwind_failed),
            interpreted: how(self.interpreted, other.interpreted),
            interpreted_dropped: how(self.interpreted_dropped, other.interpreted_dropped),
            interpreted_late: how(self.interpreted_late, other.interpreted_late),
            forks: how(self.forks, other.forks),
        }
    }
}

/// A problem that the worker reports to the front end, at most once for each file.
#[derive(Debug, Serialize, Deserialize)]
pub enum Problem {
    /// The recording has no room for more samples.
    FileFull,
    WriteFailed {
        errno: i32,
    },
    /// Samples fell in a file from which no symbols or unwind tables could be read.
    NoSymbols {
        path: Vec<u8>,
        why: Unavailable,
    },
    /// A file has debug information, but its source lines were left out.
    NoSources {
        path: Vec<u8>,
        why: Unavailable,
    },
    /// A runtime's frames have no names. This is sent at most once for a process.
    Runtime {
        pid: TaskId,
        runtime: Runtime,
        obstacle: Obstacle,
    },
    PerfData(PerfDataFlaw),
}

/// What keeps a `perf.data` file, or a part of it, from being converted. The first four are fatal.
#[derive(Debug, Serialize, Deserialize)]
pub enum PerfDataFlaw {
    Unreadable {
        why: String,
    },
    /// `perf record` has not written the end of the file.
    Unfinished,
    OtherArchitecture {
        name: String,
    },
    /// None of these events measures CPU time.
    NoTimeEvent {
        names: String,
    },
    /// The records from some point on could not be read.
    Damaged {
        why: String,
    },
    OtherEvents {
        names: String,
    },
    NoCallGraph,
    NoTimes,
    Cycles,
    Idle,
    /// Several files have been at this path, and the header has the build id of only one.
    SeveralFiles {
        path: String,
    },
    FramePointers,
    NoKernelSymbols,
}
