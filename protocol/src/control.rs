//! Messages between the front end and the supervisor, whose standard input is the socket.
//!
//! This is the supervisor's whole interface. A message out of this order ends it.
//!
//! ```text
//! ← Hello, and then one of:
//!
//! → Collect, any number of AddProbe
//!   ← Granted, WorkerStarted
//!   attach:  any number of:  ← WantThreads → Threads | RestartListing              (processes only)
//!            ← WantThreads → NoMoreThreads
//!   ← Started
//!   any number of:  [← Counts] ← Interval → Ack  |  → AddCpu  |  → Affinity  |  → SlowerBursts
//!                   |  → AddProbe  |  attach  |  ← WorkerStarted  |  → ListMappings ← Mappings
//!   → Finish   (optional)
//!   ← Finished
//! → Lease
//!   ← Leased, Started,  any number of:  ← Alive → Ack,  → Finish (optional),  ← Finished
//! → Probe     ← Probed
//! → Restore   ← Finished
//! ```
//!
//! `Warning`, `Host` and `Alive` may come at any time, and `Refused` in place of anything up to
//! `Started`. Launching is attaching to a process that waits for `Started` before it calls `exec`.

use std::time::Duration;

use safeprof_policy::admin::Rights;
use safeprof_policy::cost::UnitCosts;
use safeprof_policy::kernel_bugs::Bug;
use safeprof_policy::lease::{LeaseRequest, Setting};
use safeprof_policy::method::Obstacle;
use safeprof_policy::pmu::Counter;
use safeprof_policy::{Event, Level, Method, Request};
use serde::{Deserialize, Serialize};

use crate::TaskId;
use crate::fault::{Fault, OsError};

pub const MAX_THREADS_PER_MESSAGE: usize = 64;
pub const MAX_NAMED_PROCESSES: usize = 1024;
/// The part of `--max-size` that the worker leaves free, so that the front end can always finish
/// the file.
pub const FILE_RESERVE_BYTES: u64 = 8 << 10;
/// A process that has sent no message for this long counts as hung.
pub const SILENCE_LIMIT: Duration = Duration::from_millis(1400);

/// A message from the front end to the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Starts a collection. Carries the recording's descriptor, open for appending, and for
    /// [`Target::Cgroup`] also the cgroup directory's. With segments the first is a placeholder,
    /// and the worker gets each file from the front end.
    Collect {
        request: Request,
        target: Target,
        verbose: bool,
    },
    Lease {
        request: LeaseRequest,
        /// The command line, for the audit log.
        command: String,
    },
    Probe,
    Restore,
    Threads(Vec<TaskId>),
    /// Restarts the thread listing: threads were created during it, and may or may not have
    /// inherited the events.
    RestartListing,
    NoMoreThreads,
    /// Acknowledges an interval. Sampling pauses when acknowledgements stop.
    Ack {
        back_off: bool,
        /// The number of collections on this target, including this one.
        sharers: u32,
        /// The CPU time that the front end's helper processes have used, which counts as our own.
        helpers: Duration,
    },
    /// Reports that the target runs on this isolated CPU, which otherwise gets no per-CPU events.
    AddCpu {
        cpu: usize,
    },
    /// The CPUs that the target may run on. The method `cpu` enables no clock on the others.
    Affinity(Vec<u16>),
    /// Asks for a lower burst rate: many stacks are deeper than the small stack copy of fast
    /// bursts.
    SlowerBursts,
    /// Adds a uprobe at `offset` in the program or library whose descriptor it carries. Probes are
    /// numbered from 0 in the order of these messages.
    AddProbe {
        offset: u64,
    },
    /// Asks for the mappings of a process. They are given only if the target is a cgroup or the
    /// system.
    ListMappings(TaskId),
    Finish,
}

/// What a collection profiles.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// A child of the front end that is blocked before its `exec`. The command is for the audit
    /// log.
    Parked {
        pid: TaskId,
        command: String,
    },
    /// Running processes and their descendants, whose threads the front end lists.
    Processes(Vec<TaskId>),
    Cgroup,
    System,
}

/// A message from the supervisor to the front end.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// Must stay the first variant, so that any two builds can detect that they differ.
    Hello {
        fingerprint: u64,
    },
    Granted(Box<Granted>),
    Leased {
        duration: Duration,
        rights: Box<Rights>,
    },
    /// Carries the socket on which the new worker will ask for files and, if off-CPU sampling is
    /// on, the socket for [`crate::off_cpu`].
    WorkerStarted {
        pid: TaskId,
    },
    WantThreads,
    /// Answers `ListMappings`. On success it carries a descriptor that yields [`crate::mappings`].
    /// `ECANCELED` means that sampling has ended.
    Mappings(Result<(), OsError>),
    Started {
        time_ns: u64,
    },
    /// The counter values for the `Interval` message that follows.
    Counts(Vec<Count>),
    Interval(Interval),
    /// A heartbeat, sent while there are no intervals to report.
    Alive,
    Warning(Fault),
    Host(HostEvent),
    Refused(Fault),
    Probed(Abilities),
    Finished {
        ending: Ending,
        startup_cost_ns: u64,
        finish_cost_ns: u64,
    },
}

/// A change to the host's state that the supervisor made, undid or noticed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum HostEvent {
    Changed {
        setting: Setting,
        from: i32,
        to: i32,
    },
    /// A change in the cgroup tree or in tracefs, in the journal's notation.
    Step {
        step: String,
        is_undone: bool,
    },
    /// Someone else has changed the sysctl, and their value is kept.
    Edited {
        setting: Setting,
        value: i32,
    },
    Unavailable {
        setting: Setting,
        error: OsError,
    },
    /// The changes left by a dead supervisor have been undone.
    Recovered,
}

/// The results of the supervisor's checks for `safeprof doctor`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Abilities {
    pub level: Level,
    pub events: Result<EventAbilities, Fault>,
    /// Whether the worker's sandbox includes Landlock, or an error if no worker could be started.
    pub landlock: Result<bool, Fault>,
    /// The running kernel's known bugs, except those that the policy declares fixed.
    pub kernel_bugs: Vec<Bug>,
    /// The cgroup controllers that limited the worker.
    pub cgroup_limits: Vec<String>,
    pub audit: Sinks,
}

/// The outcome of writing audit records to each destination.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sinks {
    pub syslog: Result<(), OsError>,
    /// The audit file. `None` below level `manage`.
    pub file: Option<Result<(), OsError>>,
}

/// The perf event features that work for this caller on this host.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct EventAbilities {
    pub ring_bytes: u32,
    pub kernel_stacks: bool,
    pub cycles: bool,
    pub cpu_method: Result<(), Obstacle>,
}

/// The parameters that a collection will run with, after the policy and calibration are applied.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Granted {
    pub request: Request,
    pub rights: Rights,
    pub level: Level,
    pub method: Method,
    /// Why the method `cpu` is not used, if it would otherwise have been chosen.
    pub obstacle: Option<Obstacle>,
    pub event: Event,
    pub kernel_stacks: bool,
    pub cpus: u32,
    pub ring_bytes: u32,
    pub stack_copy_bytes: u32,
    pub unit_costs: UnitCosts,
}

/// The supervisor's measurements for one control interval.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Interval {
    pub start_ns: u64,
    pub length_ns: u64,
    pub activity: Activity,
    pub sampling_ns: u64,
    pub period_ns: u64,
    pub stack_copy_bytes: u32,
    pub target_cpu_ns: u64,
    pub kernel_cost_ns: u64,
    /// The part of the kernel cost that is not due to CPU samples, such as that of forks, context
    /// switches and mappings.
    pub sideband_and_switch_cost_ns: u64,
    /// What the events cost tasks outside the target.
    pub others_cost_ns: u64,
    pub own_cost_ns: u64,
    /// The kernel throttled an event.
    pub throttled: bool,
    /// The method `cpu` had no sideband records (forks and mappings) for part of the interval.
    pub lacked_sideband: bool,
    /// With the method `cpu`, the timing of the other analyses' events, which are scheduled
    /// separately.
    pub analysis_events: Option<Timing>,
}

/// The state of a group of events during an interval, and how long they sampled.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub activity: Activity,
    pub sampling_ns: u64,
}

/// The value of a hardware counter or a uprobe over one interval.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Count {
    pub of: Counted,
    pub value: u64,
    /// The target's CPU time during which the event was counting.
    pub running_ns: u64,
    /// The target's CPU time on the CPUs where the event can count. Multiplexing makes `running_ns`
    /// less than this.
    pub cpu_ns: u64,
}

/// The hardware counter or uprobe that a [`Count`] belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Counted {
    Hardware { pmu: String, counter: Counter },
    Probe(usize),
}

/// The state of the events during an interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    Sampling,
    /// Events are closed to stay within the budget.
    Shed,
    /// `--delay` has not passed yet.
    Delayed,
    /// Events are closed by a watchdog, for example because the front end or the worker is
    /// unresponsive.
    Paused,
}

/// The reason why a collection or a lease ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The front end sent `Finish`, or is gone.
    Asked,
    DurationOver,
    /// The supervisor received SIGHUP, SIGINT or SIGTERM.
    Signalled,
    /// An error, which an earlier `Warning` has described.
    Failed,
}
