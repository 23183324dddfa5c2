//! The records in a recording. They are protocol buffer messages, so that later versions can add
//! fields.
//!
//! Times are `CLOCK_MONOTONIC`. Ids start at 1, and 0 means "none".

mod analyses;
mod summary;

use std::ops::Range;

use prost::{Enumeration, Message};

pub use self::analyses::{
    Count, Disk, Event, Latencies, Measure, Probe, Resident, Throttling, Traffic,
};
pub use self::summary::{Share, Summary};

/// A group of records that is written at once. The front end and the worker append chunks to the
/// same file.
#[derive(Clone, PartialEq, Message)]
pub struct Chunk {
    #[prost(message, optional, tag = "1")]
    pub start: Option<Start>,
    #[prost(message, repeated, tag = "2")]
    pub intervals: Vec<Interval>,
    #[prost(message, repeated, tag = "3")]
    pub diagnostics: Vec<Diagnostic>,
    #[prost(message, optional, tag = "4")]
    pub batch: Option<Batch>,
    #[prost(message, repeated, tag = "5")]
    pub losses: Vec<Loss>,
    #[prost(message, optional, tag = "6")]
    pub end: Option<End>,
    #[prost(message, repeated, tag = "7")]
    pub crashes: Vec<Crash>,
    #[prost(message, repeated, tag = "8")]
    pub namespace_pids: Vec<NamespacePid>,
    #[prost(message, optional, tag = "9")]
    pub readings: Option<Readings>,
    #[prost(message, optional, tag = "10")]
    pub summary: Option<Summary>,
}

/// The records without stacks: what the kernel has counted for processes, disks and cgroups.
#[derive(Clone, PartialEq, Message)]
pub struct Readings {
    #[prost(message, repeated, tag = "1")]
    pub residents: Vec<Resident>,
    #[prost(message, repeated, tag = "2")]
    pub traffic: Vec<Traffic>,
    #[prost(message, repeated, tag = "3")]
    pub disks: Vec<Disk>,
    #[prost(message, repeated, tag = "4")]
    pub latencies: Vec<Latencies>,
    #[prost(message, repeated, tag = "5")]
    pub counts: Vec<Count>,
    #[prost(message, repeated, tag = "6")]
    pub probes: Vec<Probe>,
    #[prost(message, repeated, tag = "7")]
    pub throttling: Vec<Throttling>,
}

impl Readings {
    /// The total number of records.
    pub fn records(&self) -> usize {
        let Self { residents, traffic, disks, latencies, counts, probes, throttling } = self;
        residents.len()
            + traffic.len()
            + disks.len()
            + latencies.len()
            + counts.len()
            + probes.len()
            + throttling.len()
    }

    pub fn append(&mut self, more: Self) {
        self.residents.extend(more.residents);
        self.traffic.extend(more.traffic);
        self.disks.extend(more.disks);
        self.latencies.extend(more.latencies);
        self.counts.extend(more.counts);
        self.probes.extend(more.probes);
        self.throttling.extend(more.throttling);
    }
}

/// The first record of a recording: the target, the host and the settings.
#[derive(Clone, PartialEq, Message)]
pub struct Start {
    #[prost(uint64, tag = "1")]
    pub time_ns: u64,
    #[prost(uint64, tag = "2")]
    pub unix_time_s: u64,
    #[prost(string, tag = "3")]
    pub safeprof_version: String,
    /// The command line, or a description such as `cgroup /system.slice`.
    #[prost(string, tag = "4")]
    pub target: String,
    #[prost(string, tag = "5")]
    pub kernel: String,
    #[prost(string, tag = "6")]
    pub architecture: String,
    #[prost(uint32, tag = "7")]
    pub cpus: u32,
    /// `--max-overhead`, in parts per million.
    #[prost(uint32, tag = "8")]
    pub budget_ppm: u32,
    #[prost(uint32, tag = "9")]
    pub frequency_hz: u32,
    #[prost(uint32, tag = "10")]
    pub stack_copy_bytes: u32,
    /// `cpu-clock` or `cycles`.
    #[prost(string, tag = "11")]
    pub event: String,
    /// `task`, `cgroup` or `system`.
    #[prost(string, tag = "12")]
    pub scope: String,
    /// `none`, `observe`, `manage` or `root`.
    #[prost(string, tag = "13")]
    pub level: String,
    #[prost(bool, tag = "14")]
    pub kernel_stacks: bool,
    /// `proc-connector` or `pidfd`. Empty if only a launched command's own crash could be seen.
    #[prost(string, tag = "15")]
    pub crash_source: String,
    /// The calibrated CPU time that one sample costs the target.
    #[prost(uint64, tag = "16")]
    pub sample_cost_ns: u64,
    /// `cpu`, `wait`, `io`, `memory`, `microarch` and `calls`.
    #[prost(string, repeated, tag = "17")]
    pub analyses: Vec<String>,
    /// The calibrated CPU time that one probe hit costs the target.
    #[prost(uint64, tag = "18")]
    pub probe_cost_ns: u64,
    /// `task`, `cpu`, `cgroup` or [`Start::PERF`]. If it is empty, [`Start::method`] infers it from the
    /// scope.
    #[prost(string, tag = "19")]
    pub method: String,
    #[prost(uint32, tag = "20")]
    pub page_bytes: u32,
    /// Whether `target` is a command line. If unset, [`Start::has_command`] infers that from the
    /// text.
    #[prost(bool, tag = "21")]
    pub is_launched: bool,
    /// The Unix time at `time_ns`. If it is 0, `unix_time_s` applies.
    #[prost(uint64, tag = "22")]
    pub unix_time_ns: u64,
    /// The [`crate::Labels`] of every thread that is defined after this record.
    #[prost(string, tag = "23")]
    pub labels: String,
    /// The CPU time that one unit of a [`Measure::Period`] stands for.
    #[prost(double, tag = "24")]
    pub ns_per_period: f64,
}

/// One step of the overhead controller: how long sampling was on, and what it cost. Intervals
/// follow each other without overlap, and determine the weights of samples.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Interval {
    #[prost(uint64, tag = "1")]
    pub start_ns: u64,
    #[prost(uint64, tag = "2")]
    pub length_ns: u64,
    #[prost(enumeration = "Activity", tag = "3")]
    pub activity: i32,
    /// For how much of the interval sampling was on.
    #[prost(uint64, tag = "4")]
    pub sampling_ns: u64,
    /// The CPU time between two samples while sampling was on.
    #[prost(uint64, tag = "5")]
    pub period_ns: u64,
    /// An estimate while the activity is `Shed`, since no event is open to count it.
    #[prost(uint64, tag = "6")]
    pub target_cpu_ns: u64,
    #[prost(uint64, tag = "7")]
    pub kernel_cost_ns: u64,
    #[prost(uint64, tag = "8")]
    pub own_cost_ns: u64,
    /// The CPU time that the events cost tasks outside the target.
    #[prost(uint64, tag = "9")]
    pub others_cost_ns: u64,
    /// Present if the events of analyses other than `cpu` were on at different times than the
    /// sampler.
    #[prost(message, optional, tag = "10")]
    pub analysis_events: Option<Timing>,
}

/// The `activity` and `sampling_ns` of an [`Interval`], for the events of analyses other than
/// `cpu`.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Timing {
    #[prost(enumeration = "Activity", tag = "1")]
    pub activity: i32,
    #[prost(uint64, tag = "2")]
    pub sampling_ns: u64,
}

impl Start {
    /// The method of a recording that was converted from `perf.data`.
    pub const PERF: &str = "perf";

    /// Converts a time in this recording to Unix time.
    pub fn to_unix_ns(&self, time_ns: u64) -> u64 {
        let start_ns = match self.unix_time_ns {
            0 => self.unix_time_s.saturating_mul(1_000_000_000),
            exact => exact,
        };
        start_ns.saturating_add(time_ns).saturating_sub(self.time_ns)
    }

    pub fn method(&self) -> &str {
        match (self.method.as_str(), self.scope.as_str()) {
            ("", "system") => "cgroup",
            ("", scope) => scope,
            (method, _) => method,
        }
    }
}

impl Interval {
    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.length_ns)
    }

    /// The part that lies in a range of time, with its share of each sum.
    pub fn within(&self, range_ns: &Range<u64>) -> Option<Self> {
        let start_ns = self.start_ns.max(range_ns.start);
        let length_ns =
            self.end_ns().min(range_ns.end).checked_sub(start_ns).filter(|&it| it > 0)?;
        let part = |sum: u64| {
            (u128::from(sum) * u128::from(length_ns) / u128::from(self.length_ns)) as u64
        };
        let timing = |it: Timing| Timing { sampling_ns: part(it.sampling_ns), ..it };
        Some(Self {
            start_ns,
            length_ns,
            sampling_ns: part(self.sampling_ns),
            target_cpu_ns: part(self.target_cpu_ns),
            kernel_cost_ns: part(self.kernel_cost_ns),
            own_cost_ns: part(self.own_cost_ns),
            others_cost_ns: part(self.others_cost_ns),
            analysis_events: self.analysis_events.map(timing),
            ..*self
        })
    }

    /// The interval as it applies to the events of analyses other than `cpu`.
    #[must_use]
    pub fn of_analysis_events(&self) -> Self {
        match self.analysis_events {
            Some(Timing { activity, sampling_ns }) => Self { activity, sampling_ns, ..*self },
            None => *self,
        }
    }
}

/// The state of sampling during an [`Interval`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum Activity {
    /// Events were open, and on for `sampling_ns`.
    Sampling = 0,
    /// Events were closed to stay within the budget. The samples of the preceding interval are
    /// weighted to cover this one too.
    Shed = 1,
    /// `--delay` had not passed.
    Delayed = 2,
    /// A watchdog had stopped sampling. No sample accounts for this time.
    Paused = 3,
    /// A segment that a query of a store left unread. All samples are weighted to cover it.
    Skipped = 4,
}

/// An error, a warning or a note that `collect` printed.
#[derive(Clone, PartialEq, Message)]
pub struct Diagnostic {
    #[prost(uint64, tag = "1")]
    pub time_ns: u64,
    /// `error`, `warning` or `note`.
    #[prost(string, tag = "2")]
    pub severity: String,
    #[prost(string, tag = "3")]
    pub code: String,
    #[prost(string, tag = "4")]
    pub message: String,
    #[prost(string, tag = "5")]
    pub cause: String,
    #[prost(string, tag = "6")]
    pub fix: String,
}

/// A count of samples that were taken but are not in the recording.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Loss {
    #[prost(uint64, tag = "1")]
    pub time_ns: u64,
    #[prost(enumeration = "LossCause", tag = "2")]
    pub cause: i32,
    #[prost(uint64, tag = "3")]
    pub count: u64,
}

/// The reason why samples were lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum LossCause {
    /// A perf ring buffer was full. The kernel's count includes records that are not samples.
    RingFull = 0,
    /// The worker's queue was full.
    QueueFull = 1,
    /// A worker ended before it had written them.
    WorkerEnded = 2,
    /// The file had reached its size limit, or a write failed.
    NotWritten = 3,
}

/// A process of the target that died of a fatal signal.
#[derive(Clone, PartialEq, Message)]
pub struct Crash {
    #[prost(uint64, tag = "1")]
    pub time_ns: u64,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    /// The thread that got the signal, or 0 if that is not known.
    #[prost(uint32, tag = "3")]
    pub tid: u32,
    /// Empty if the process was gone before its name could be read.
    #[prost(string, tag = "4")]
    pub process: String,
    /// Such as `SIGSEGV`.
    #[prost(string, tag = "5")]
    pub signal: String,
    /// Its name when it was first seen, which an exec may have changed since.
    #[prost(string, tag = "6")]
    pub earlier_name: String,
    /// The OOM killer was active at that time.
    #[prost(bool, tag = "7")]
    pub out_of_memory: bool,
}

/// The pid that a process has inside its own pid namespace. All other pids in a recording are those
/// of safeprof's namespace.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct NamespacePid {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub inner_pid: u32,
}

/// The last record of a finished recording.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct End {
    #[prost(uint64, tag = "1")]
    pub time_ns: u64,
    /// The command's exit status, as a shell reports it. Absent if the target was still running.
    #[prost(uint32, optional, tag = "2")]
    pub exit_status: Option<u32>,
    /// safeprof's CPU time for setting up and calibrating, which no interval counts.
    #[prost(uint64, tag = "3")]
    pub startup_cost_ns: u64,
    /// safeprof's CPU time after sampling had ended.
    #[prost(uint64, tag = "4")]
    pub finish_cost_ns: u64,
    /// CPU samples in interpreted code. `interpreted_dropped` counts those that lack some of the
    /// interpreted frames.
    #[prost(uint64, tag = "5")]
    pub interpreted_samples: u64,
    #[prost(uint64, tag = "6")]
    pub interpreted_dropped: u64,
    /// Interpreted samples that have all their frames, but are marked `[read late]`.
    #[prost(uint64, tag = "7")]
    pub interpreted_late: u64,
}

/// A batch of samples, with the new strings, modules, frames, stacks and threads that they refer
/// to.
///
/// Each table's entries take consecutive ids from its `first_*` field on, so a damaged chunk costs
/// only its own entries. An entry refers only to entries that were written before or with it, and a
/// stack only to a lower stack id. A writer may forget an entry and write it again under a new id.
#[derive(Clone, PartialEq, Message)]
pub struct Batch {
    /// The number of the worker that wrote the batch. Each worker has its own id space.
    #[prost(uint32, tag = "1")]
    pub generation: u32,

    #[prost(uint32, tag = "2")]
    pub first_string: u32,
    #[prost(string, repeated, tag = "3")]
    pub strings: Vec<String>,

    #[prost(uint32, tag = "4")]
    pub first_module: u32,
    #[prost(message, repeated, tag = "5")]
    pub modules: Vec<Module>,

    #[prost(uint32, tag = "6")]
    pub first_frame: u32,
    #[prost(message, repeated, tag = "7")]
    pub frames: Vec<Frame>,

    #[prost(uint32, tag = "8")]
    pub first_stack: u32,
    /// For each stack, how far its id is above its caller's; 0 for an outermost frame.
    #[prost(uint32, repeated, tag = "9")]
    pub stack_caller_distances: Vec<u32>,
    /// For each stack, its innermost frame.
    #[prost(uint32, repeated, tag = "10")]
    pub stack_frames: Vec<u32>,

    #[prost(uint32, tag = "11")]
    pub first_thread: u32,
    #[prost(message, repeated, tag = "12")]
    pub threads: Vec<Thread>,

    /// For each sample, microseconds since the one before; since zero for a batch's first.
    #[prost(sint64, repeated, tag = "13")]
    pub sample_time_steps_us: Vec<i64>,
    #[prost(uint32, repeated, tag = "14")]
    pub sample_threads: Vec<u32>,
    #[prost(uint32, repeated, tag = "15")]
    pub sample_stacks: Vec<u32>,

    #[prost(message, repeated, tag = "16")]
    pub sources: Vec<Source>,

    #[prost(message, repeated, tag = "17")]
    pub events: Vec<Event>,
}

impl Batch {
    /// Each sample's time in microseconds, its thread and its stack.
    pub fn samples(&self) -> impl Iterator<Item = (u64, u32, u32)> {
        let times = self.sample_time_steps_us.iter().scan(0_u64, |time_us, &step_us| {
            *time_us = time_us.saturating_add_signed(step_us);
            Some(*time_us)
        });
        let places = self.sample_threads.iter().zip(&self.sample_stacks);
        times.zip(places).map(|(time_us, (&thread, &stack))| (time_us, thread, stack))
    }

    pub fn set_samples(&mut self, samples: &[(u64, u32, u32)]) {
        let steps = samples.iter().scan(0, |last_us, &(time_us, ..)| {
            Some(time_us.wrapping_sub(std::mem::replace(last_us, time_us)).cast_signed())
        });
        self.sample_time_steps_us = steps.collect();
        (self.sample_threads, self.sample_stacks) = samples.iter().map(|it| (it.1, it.2)).unzip();
    }
}

/// An executable or a shared library that frames refer to.
#[derive(Clone, PartialEq, Message)]
pub struct Module {
    /// As the target saw it, or a name in brackets such as `[vdso]` or `[kernel]`.
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(bytes = "vec", tag = "2")]
    pub build_id: Vec<u8>,
    /// The Unix time at which the file was last modified, or 0. A later source file may differ from
    /// the one that it was built from.
    #[prost(uint64, tag = "3")]
    pub modified_ns: u64,
}

/// A stack frame: a code address in a module, with its symbol if one is known.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Frame {
    #[prost(enumeration = "FrameKind", tag = "1")]
    pub kind: i32,
    #[prost(uint32, tag = "2")]
    pub module: u32,
    /// The virtual address in the ELF file; for a caller, an address inside the call instruction.
    /// For the kernel it is the offset in the function, so that a recording does not defeat KASLR.
    #[prost(uint64, tag = "3")]
    pub address: u64,
    /// The string id of the demangled function name, or 0.
    #[prost(uint32, tag = "4")]
    pub name: u32,
    /// For a function without a name, how far `address` is into it according to the unwind tables.
    #[prost(uint64, tag = "5")]
    pub function_offset: u64,
    #[prost(message, optional, tag = "6")]
    pub qualifier: Option<Qualifier>,
}

/// The attributes that distinguish a function from others of the same name in its module.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Qualifier {
    /// The string id of a suffix for the name, such as an overload's parameters.
    #[prost(uint32, tag = "1")]
    pub signature: u32,
    /// The string id of a static function's source file.
    #[prost(uint32, tag = "2")]
    pub file: u32,
    /// The symbol is a compiler-made part or clone, such as `f.cold`, which is local even if `f` is
    /// global.
    #[prost(bool, tag = "3")]
    pub is_clone: bool,
}

/// The kind of a frame: user code, kernel code or a marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum FrameKind {
    User = 0,
    Kernel = 1,
    /// A marker for the missing outer frames of a stack that was deeper than the stack copy.
    TooDeep = 2,
    /// A marker for the missing outer frames of a stack that could not be unwound further.
    UnwindFailed = 3,
    /// A marker which says that the interpreted frames that call it were read after the thread had
    /// moved on, and may be wrong.
    ReadLate = 4,
}

/// A thread and its name. An exec or a rename makes a new entry.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Thread {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(uint32, tag = "3")]
    pub process_name: u32,
    #[prost(uint32, tag = "4")]
    pub thread_name: u32,
    /// The string id of its [`crate::Labels`], or 0.
    #[prost(uint32, tag = "5")]
    pub labels: u32,
}

/// The source lines of a frame. Most are written after the samples, once sampling has ended.
#[derive(Clone, PartialEq, Message)]
pub struct Source {
    #[prost(uint32, tag = "1")]
    pub frame: u32,
    /// Outermost first: the frame's own function, then what was inlined into it.
    #[prost(message, repeated, tag = "2")]
    pub lines: Vec<Line>,
}

/// A function and a source line: one level of inlining in a [`Source`].
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Line {
    /// The function's name. If the outermost line has none, the frame's name applies.
    #[prost(uint32, tag = "1")]
    pub function: u32,
    #[prost(uint32, tag = "2")]
    pub file: u32,
    #[prost(uint32, tag = "3")]
    pub line: u32,
    /// In an outermost line without a name, only the qualifier's `file` is used. It overrides the
    /// frame's.
    #[prost(message, optional, tag = "4")]
    pub qualifier: Option<Qualifier>,
    /// The line at which the function is declared, or 0.
    #[prost(uint32, tag = "5")]
    pub start_line: u32,
}
