//! The parsed events that the main thread passes to the processing thread. Times are
//! `CLOCK_MONOTONIC`.

use safeprof_recording::records::Measure;

use crate::c_string::until_nul;
use crate::unwind::{Registers, Word};

/// A parsed perf record.
#[derive(Debug, PartialEq)]
pub enum Record<'a> {
    Sample(Sample<'a>),
    Change(Change),
    Request(Request),
    Lost(u64),
    Throttle,
    Irrelevant,
}

/// A process id and a thread id, as the kernel reports them. 0 is the idle task, or a task outside
/// our pid namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

/// A task's `comm`: up to 15 arbitrary bytes, padded with zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TaskName([u8; 16]);

impl TaskName {
    pub fn new(bytes: &[u8]) -> Self {
        let mut name = [0; 16];
        name.iter_mut().zip(until_nul(bytes)).for_each(|(slot, byte)| *slot = *byte);
        Self(name)
    }

    pub fn as_bytes(&self) -> &[u8] {
        until_nul(&self.0)
    }
}

/// A perf sample, which borrows its callchain and its stack copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample<'a> {
    pub head: SampleHead,
    /// The kernel's callchain: 64-bit addresses and context markers, innermost first.
    pub callchain: &'a [u8],
    /// The user stack, from the stack pointer up.
    pub stack: &'a [u8],
}

impl Sample<'_> {
    /// The addresses that follow `marker` in the callchain.
    pub fn chain(&self, marker: ChainMarker) -> impl Iterator<Item = u64> {
        let entries = self.callchain.as_chunks().0.iter().copied().map(i64::from_ne_bytes);
        let addresses = entries.skip_while(move |&entry| entry != marker as i64).skip(1);
        addresses.take_while(|entry| !(-4095..0).contains(entry)).map(i64::cast_unsigned)
    }
}

/// A `PERF_CONTEXT_*` marker, which says whether kernel or user addresses follow in a callchain.
/// The kernel finds the user addresses by frame pointers.
#[derive(Clone, Copy)]
pub enum ChainMarker {
    Kernel = -128,
    User = -512,
}

/// The fixed-size part of a sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SampleHead {
    pub task: Task,
    pub time_ns: u64,
    pub user: UserState,
    /// The stack copy filled its buffer, so the stack may go on beyond it.
    pub stack_is_cut: bool,
    pub cause: Cause,
    /// The id of the task's cgroup, or 0 if the sample does not tell it.
    pub cgroup: u64,
}

/// The kind of event that triggered a sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Cpu,
    /// A context switch, or an off-CPU sample.
    Switch,
    /// A page fault, sampled for its full stack.
    FaultStack,
    /// Page faults, sampled for their size. The stack copy has only the innermost frames.
    Faults(Faults),
    Counter {
        measure: Measure,
        count: u64,
    },
}

/// The page faults that one sample represents.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    pub address: u64,
    pub page_bytes: u64,
    pub count: u64,
}

/// The issue or the completion of a block I/O request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    pub time_ns: u64,
    pub device: u32,
    /// `None` for a flush.
    pub sector: Option<u64>,
    pub is_done: bool,
}

/// The user-space registers of a sample, if it has any.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UserState {
    /// A kernel thread, or a task that is starting or ending.
    Absent,
    Present(Registers, Word),
    /// In `perf.data`: only the callchain's addresses, which frame pointers have led to.
    Chain,
    /// In `perf.data`: only the sampled address, which is first in the callchain.
    Address,
}

/// A change to a process's mappings, names or threads, as a sideband record reports it.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Map {
        task: Task,
        region: Region,
    },
    Rename {
        task: Task,
        name: TaskName,
    },
    Exec {
        task: Task,
        name: TaskName,
    },
    Fork {
        parent: Task,
        child: Task,
    },
    Exit {
        task: Task,
    },
    /// Some of a process's sideband records were missed.
    Unrecorded {
        pid: u32,
    },
    /// All that is known of a process is out of date: it has exited, or its `exec` was missed.
    Invalidated {
        pid: u32,
    },
}

impl Change {
    /// The pid whose program this change ends, by an exec, an exit or the reuse of the pid.
    pub fn ends_a_program(&self) -> Option<u32> {
        match *self {
            Self::Exec { task, .. } | Self::Exit { task } | Self::Fork { child: task, .. } => {
                (task.pid == task.tid).then_some(task.pid)
            }
            Self::Invalidated { pid } => Some(pid),
            Self::Map { .. } | Self::Rename { .. } | Self::Unrecorded { .. } => None,
        }
    }
}

/// A memory mapping, as an `MMAP2` record or a line of `/proc/PID/maps` describes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub file: FileId,
    /// The inode generation, which distinguishes files that reuse an inode number. `/proc` does not
    /// give it.
    pub generation: Option<u64>,
    pub path: Vec<u8>,
}

impl Region {
    pub fn is_anonymous(&self) -> bool {
        // The kernel backs shared and huge anonymous memory with files of the first three names.
        // .NET maps its compiled code twice through the last, so that none is writable where it runs.
        let names: [&[u8]; 4] = [b"/dev/zero", b"/anon_hugepage", b"/SYSV", b"/memfd:doublemapper"];
        self.file.inode == 0 || names.iter().any(|name| self.path.starts_with(name))
    }
}

/// A file's device and inode numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId {
    pub major: u32,
    pub minor: u32,
    pub inode: u64,
}

/// A summary of the records that were lost between two events.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gap {
    pub lost_in_rings: u64,
    pub dropped_samples: u64,
    pub missed_changes: bool,
}
