//! The records of the analyses other than CPU time. A device number is `major << 20 | minor`.

use prost::{Enumeration, Message};

/// A sample of something other than CPU time: a stack and an amount. For a wait, `time_us` is the
/// end of the wait.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Event {
    #[prost(uint64, tag = "1")]
    pub time_us: u64,
    #[prost(uint32, tag = "2")]
    pub thread: u32,
    #[prost(uint32, tag = "3")]
    pub stack: u32,
    #[prost(enumeration = "Measure", tag = "4")]
    pub measure: i32,
    #[prost(uint64, tag = "5")]
    pub amount: u64,
    /// For [`Measure::Faulted`], the number of page faults behind `amount`.
    #[prost(uint64, tag = "6")]
    pub faults: u64,
}

/// The quantity that an [`Event`]'s amount measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
#[repr(i32)]
pub enum Measure {
    // The first four are nanoseconds off the CPU. They are not scaled up for gaps in sampling.
    Sleeping = 0,
    Disk = 1,
    Lock = 2,
    Runnable = 3,
    /// Bytes that page faults made resident.
    Faulted = 4,
    /// Bytes that were faulted in again later, and so must have been freed in between.
    Released = 5,
    Cycles = 6,
    Instructions = 7,
    CacheMisses = 8,
    BranchMisses = 9,
    /// The period of a CPU sample from `perf.data`, where each sample has its own.
    Period = 10,
}

impl Measure {
    /// For a wait, the name of the pseudo-frame that is appended to its stacks.
    pub fn state(self) -> Option<&'static str> {
        Some(match self {
            Self::Sleeping => "[sleeping]",
            Self::Disk => "[disk]",
            Self::Lock => "[lock]",
            Self::Runnable => "[waiting for a CPU]",
            _ => return None,
        })
    }
}

/// A reading of a process's resident set size, which holds until its next reading.
#[derive(Clone, PartialEq, Message)]
pub struct Resident {
    #[prost(uint64, tag = "1")]
    pub time_ns: u64,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(uint64, tag = "4")]
    pub bytes: u64,
    /// The peak since the collection began, which may lie between two readings.
    #[prost(uint64, tag = "5")]
    pub peak_bytes: u64,
    /// The kernel's count of its page faults since the collection began.
    #[prost(uint64, tag = "6")]
    pub faults: u64,
}

/// A process's I/O since its previous record, from `/proc/PID/io`.
#[derive(Clone, PartialEq, Message)]
pub struct Traffic {
    #[prost(uint64, tag = "1")]
    pub time_ns: u64,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(bool, tag = "4")]
    pub is_target: bool,
    /// Bytes read by system calls, from files, pipes and terminals alike.
    #[prost(uint64, tag = "5")]
    pub read_bytes: u64,
    #[prost(uint64, tag = "6")]
    pub written_bytes: u64,
    #[prost(uint64, tag = "7")]
    pub disk_read_bytes: u64,
    /// Counted when a page is made dirty, and not when it is written back.
    #[prost(uint64, tag = "8")]
    pub disk_written_bytes: u64,
    /// The disk that it most likely wrote to, or 0.
    #[prost(uint32, tag = "9")]
    pub device: u32,
}

/// A block device's activity over an interval, for all processes, from `/proc/diskstats`.
#[derive(Clone, PartialEq, Message)]
pub struct Disk {
    /// The end of the interval.
    #[prost(uint64, tag = "1")]
    pub time_ns: u64,
    #[prost(uint64, tag = "2")]
    pub length_ns: u64,
    #[prost(uint32, tag = "3")]
    pub device: u32,
    #[prost(string, tag = "4")]
    pub name: String,
    #[prost(uint64, tag = "5")]
    pub requests: u64,
    #[prost(uint64, tag = "6")]
    pub read_bytes: u64,
    #[prost(uint64, tag = "7")]
    pub written_bytes: u64,
    #[prost(uint64, tag = "8")]
    pub busy_ns: u64,
    /// The total latency of the requests, including their time in the queue.
    #[prost(uint64, tag = "9")]
    pub request_ns: u64,
}

/// A histogram of the latencies of the block requests that a device completed in about a second.
#[derive(Clone, PartialEq, Message)]
pub struct Latencies {
    #[prost(uint64, tag = "1")]
    pub time_ns: u64,
    #[prost(uint32, tag = "2")]
    pub device: u32,
    /// Bucket `n` counts the requests that took less than 2ⁿ µs, and at least half that.
    #[prost(uint32, repeated, tag = "3")]
    pub buckets: Vec<u32>,
}

impl Latencies {
    /// The number of buckets. The last one also counts all slower requests.
    pub const BUCKETS: usize = 32;
}

/// The increase in a hardware counter, or in a probe's hit count, since its previous record.
#[derive(Clone, PartialEq, Message)]
pub struct Count {
    /// The PMU's name. Empty for a probe.
    #[prost(string, tag = "1")]
    pub pmu: String,
    /// The event's name, as in x86's sysfs.
    #[prost(string, tag = "2")]
    pub counter: String,
    /// The `id` of a probe, or 0.
    #[prost(uint32, tag = "3")]
    pub probe: u32,
    #[prost(uint64, tag = "4")]
    pub value: u64,
    /// The target's CPU time while this was counting.
    #[prost(uint64, tag = "5")]
    pub running_ns: u64,
    /// The target's CPU time while the event was open, whether it was counting or not.
    #[prost(uint64, tag = "6")]
    pub cpu_ns: u64,
}

/// A uprobe on a function whose calls are counted.
#[derive(Clone, PartialEq, Message)]
pub struct Probe {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// The base name of its file.
    #[prost(string, tag = "2")]
    pub module: String,
    #[prost(string, tag = "3")]
    pub function: String,
    /// The virtual address in the ELF file, before relocation.
    #[prost(uint64, tag = "4")]
    pub address: u64,
    /// The function may have been called before the probe was set.
    #[prost(bool, tag = "5")]
    pub is_late: bool,
}

/// What the CPU limit of the target's cgroup has done since the previous record, from `cpu.stat`.
#[derive(Clone, PartialEq, Message)]
pub struct Throttling {
    #[prost(uint64, tag = "1")]
    pub time_ns: u64,
    /// The cgroup's directory.
    #[prost(string, tag = "2")]
    pub cgroup: String,
    /// The limit, in thousandths of a CPU.
    #[prost(uint32, tag = "3")]
    pub limit_millicpus: u32,
    /// The periods of the limit in which the cgroup had work.
    #[prost(uint64, tag = "4")]
    pub periods: u64,
    #[prost(uint64, tag = "5")]
    pub throttled_periods: u64,
    /// The time for which it was held back, summed over the CPUs.
    #[prost(uint64, tag = "6")]
    pub throttled_ns: u64,
}
