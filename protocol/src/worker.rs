//! Messages between the supervisor and the worker, whose standard input is the socket. In the
//! sequence below, `→` is a message to the worker.
//!
//! ```text
//! ← Confined
//! → Setup  [KernelSymbols]  Sources…  [OffCpuSocket]  Ring…
//! any number of:  → Tick ← Heartbeat  |  → Sources  |  → Sideband  |  → Resync
//!                 |  → CloseRings ← RingsClosed → Ring…
//! → Finish  Tick…
//! ← Finished
//! ```

use safeprof_policy::pmu::Counter;
use safeprof_policy::{Budget, Segments};
use serde::{Deserialize, Serialize};

use crate::TaskId;
#[cfg(doc)]
use crate::WrappedDescriptor;

/// The worker's exit status when an allocation fails under `--max-memory`.
pub const EXIT_OUT_OF_MEMORY: u8 = 12;

/// The `sample_regs_user` mask, as in the kernel's `perf_regs.h`. It has every general register,
/// since hand-written assembly may base its frame on any of them.
#[cfg(target_arch = "x86_64")]
pub const SAMPLED_REGISTERS: u64 = 0xff_01ff;
/// The user registers in each sample: `x0` to `x30`, `sp` and `pc`.
#[cfg(target_arch = "aarch64")]
pub const SAMPLED_REGISTERS: u64 = (1 << 33) - 1;

/// The size of the stack copy in a [`Source::FaultSize`] sample: enough to identify the innermost
/// callers.
pub const FAULT_STACK_BYTES: u32 = 256;
pub const MAX_SOURCES_PER_MESSAGE: usize = 512;

/// The kind of event that produced a sample, which determines its layout. Every `sample_type`
/// starts with `IDENTIFIER | TID | TIME`, and each variant lists the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// `CALLCHAIN | REGS_USER | STACK_USER`, and for an agent `CGROUP`. The default for events that
    /// no [`WorkerCommand::Sources`] has listed.
    Cpu,
    /// As for `Cpu`.
    Switch,
    /// As for `Cpu`.
    FaultStack,
    /// `ADDR | PERIOD`, the fields of `Cpu`, and from Linux 5.11 `DATA_PAGE_SIZE`.
    FaultSize,
    /// `PERIOD`, and the fields of `Cpu`.
    Counter(Counter),
    /// A block request tracepoint: `RAW`, with the device and the sector at these offsets.
    Request { is_done: bool, device_at: u16, sector_at: u16 },
}

/// A message from the supervisor to the worker.
#[derive(Debug, Serialize, Deserialize)]
pub enum WorkerCommand {
    /// Carries a [`WrappedDescriptor`] with the recording, open for appending, and the socket to
    /// the front end's file broker.
    Setup(Setup),
    /// Sent by the front end instead of `Setup`, to look up symbols. Carries a socket for
    /// [`crate::naming`].
    Name { memory_limit: u64 },
    /// Sent by the front end instead of `Setup`. Carries an open segment of a store, and an empty
    /// file for its sealed form. The worker exits with 0 if it has written that.
    Seal,
    /// Carries a descriptor of `/proc/kallsyms`, opened for this worker alone.
    KernelSymbols,
    /// Carries one CPU's ring buffer, which an earlier worker may have read in part.
    Ring,
    /// Carries the socket for [`crate::off_cpu`].
    OffCpuSocket,
    /// Maps event ids to sources, before any of the events is enabled. `are_first` starts a new
    /// list, which makes the list before the previous one obsolete.
    Sources { are_first: bool, ids: Vec<(u64, Source)> },
    /// Timestamped sideband records for the method `cpu`, whose sample rings have none. If
    /// `until_ns` is set, everything up to that time has been sent.
    Sideband { items: Vec<(u64, Sideband)>, until_ns: Option<u64> },
    /// Drain and unmap the ring buffers, and reply. New ones come before events are reopened.
    CloseRings,
    /// Drain the ring buffers, and reply. Sent once per control interval, and at least twice a
    /// second.
    Tick,
    /// Events were closed and have been open again since this time, so mappings and forks were
    /// missed.
    Resync { time_ns: u64 },
    /// Sampling has ended: write the remaining samples, add source lines, reply and exit.
    Finish,
    /// Sent by the front end instead of `Setup`, to convert a `perf.data` file. Carries a recording
    /// that has only its header, and a socket for [`crate::broker`].
    Convert { memory_limit: u64 },
}

/// A sideband record (fork, exit, comm or mmap) that the supervisor forwards, or a notice that some
/// are missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sideband {
    /// A record as the kernel wrote it.
    Record(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Records of any process may be missing.
    Gap,
    /// Some records of this process are missing.
    Changed(TaskId),
    /// The process's program has ended, by exit or by an `exec` whose records are missing.
    Ended(TaskId),
}

/// The worker's configuration.
///
/// Besides the samples of each [`Source`], the ring buffers hold `MMAP2`, `COMM`, `FORK`, `EXIT`,
/// `LOST`, `THROTTLE` and `UNTHROTTLE` records. Each ends with the task and the time
/// (`sample_id_all`), unless a clock of the method `cpu` wrote it. Times are `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Setup {
    /// How many workers came before this one.
    pub generation: u32,
    pub budget: Budget,
    pub cpus: u32,
    /// The size of each ring's data area, which follows one control page.
    pub ring_bytes: u32,
    pub stack_copy_bytes: u32,
    /// Samples must stay in the rings until `Sideband` has covered their time. The supervisor sends
    /// it as the rings fill.
    pub waits_for_sideband: bool,
    /// Whether `KernelSymbols` follows.
    pub kernel_symbols: bool,
    /// Whether to load the kernel symbols before answering the first tick, rather than on first
    /// use.
    pub preloads_kernel_symbols: bool,
    /// The `RLIMIT_DATA` that the supervisor has set for the worker.
    pub memory_limit: u64,
    /// The size beyond which the worker must not grow the recording.
    pub file_limit: u64,
    pub segments: Option<Segments>,
    /// A launched command. Until it calls `exec`, its samples are of safeprof's own code.
    pub parked: Option<TaskId>,
    pub verbose: bool,
}

/// A message from the worker to the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The sandbox is in place. Landlock is the only part that a kernel may lack.
    Confined {
        landlock: bool,
    },
    /// Answers a tick.
    Heartbeat {
        /// Increases whenever the worker completes some work, or has none to do.
        progress: u64,
        /// How often the kernel has throttled the events so far.
        throttles: u64,
        /// Asks for a wake-up on every sample: the worker reads interpreter frames from the
        /// target's memory, and they go stale quickly.
        is_eager: bool,
    },
    Finished,
    RingsClosed,
}
