//! From what a user asks for to what the supervisor will do.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::admin::{Key, Rights, Rule, UNLIMITED};
use crate::{Budget, limits};

/// What the supervisor can do for this caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    None,
    Observe,
    Manage,
    Root,
}

/// What the events are attached to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    /// Threads, and whatever they start.
    Task,
    Cgroup,
    System,
}

/// What triggers a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    CpuClock,
    Cycles,
}

/// What is to be found out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Analyses {
    pub cpu: bool,
    pub wait: bool,
    pub io: bool,
    pub memory: bool,
    pub microarch: bool,
    pub calls: bool,
}

impl Analyses {
    pub fn names(self) -> Vec<&'static str> {
        let Self { cpu, wait, io, memory, microarch, calls } = self;
        let names = ["cpu", "wait", "io", "memory", "microarch", "calls"].into_iter();
        names
            .zip([cpu, wait, io, memory, microarch, calls])
            .filter(|it| it.1)
            .map(|it| it.0)
            .collect()
    }

    pub fn looks_at_waits(self) -> bool {
        self.wait || self.io
    }
}

/// A collection as the front end asks for it. None of it is trusted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub scope: Scope,
    pub analyses: Analyses,
    /// Cycles fall back to the clock where no PMU works.
    pub event: Event,
    pub budget: Budget,
    pub frequency_hz: u32,
    pub stack_copy_bytes: u32,
    /// Where the kernel allows them.
    pub kernel_stacks: bool,
    /// Stacks from the kernel at each switch, for a front end that cannot see all of a wait itself.
    pub switch_stacks: bool,
    /// Each request to any disk, where the level and the policy allow that.
    pub disk_requests: bool,
    /// The target is an interpreter, so each sample should wake the worker from the start.
    pub eager_worker: bool,
    /// The target may starve the supervisor, so the rate alone must keep sampling within the budget.
    pub real_time: bool,
    pub file_bytes: u64,
    pub worker_memory_bytes: u64,
    pub delay: Duration,
    pub duration: Option<Duration>,
}

/// What the decision needs to know of the machine.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub level: Level,
    /// `kernel.perf_event_max_sample_rate`.
    pub max_sample_rate: u32,
}

/// A request that is within every limit. Only [`decide`] makes one.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Grant(Request);

impl std::ops::Deref for Grant {
    type Target = Request;

    fn deref(&self) -> &Request {
        &self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Denial {
    #[error("only root may profile the whole system")]
    SystemNeedsRoot,
    #[error("probes on a cgroup or the system would patch every process that maps the file")]
    ProbesNeedTasks,
    #[error("{0}")]
    ByRule(Rule),
    /// The policy grants it, but this supervisor could not do it.
    #[error("{key} needs level {level}")]
    NeedsLevel { key: Key, level: Level },
}

impl Rights {
    pub(crate) fn require(&self, key: Key, needed: Level, level: Level) -> Result<(), Denial> {
        match self.grants(key) {
            false => Err(Denial::ByRule(self[key])),
            true if level < needed => Err(Denial::NeedsLevel { key, level: needed }),
            true => Ok(()),
        }
    }

    pub(crate) fn longest_time(&self) -> Duration {
        Duration::from_millis(self[Key::MaxDuration].value)
    }
}

impl Request {
    /// What it asks of a rule that can lower it, in that rule's unit.
    pub fn amount(&self, key: Key) -> Option<u64> {
        Some(match key {
            Key::MaxOverhead => self.budget.ppm().into(),
            Key::MaxFrequency => self.frequency_hz.into(),
            Key::MaxDuration => self.duration.map_or(UNLIMITED, |duration| {
                u64::try_from(duration.max(self.delay).as_millis()).unwrap_or(UNLIMITED)
            }),
            Key::MaxMemory => self.worker_memory_bytes,
            Key::KernelStacks => self.kernel_stacks.into(),
            _ => return None,
        })
    }
}

/// Narrows a request to the policy and the hard limits, or denies it.
pub fn decide(request: Request, host: Host, rights: &Rights) -> Result<Grant, Denial> {
    rights.require(Key::MaxCollections, Level::None, host.level)?;
    match request.scope {
        Scope::Task => {}
        // Such events match on membership alone, so they also see setuid programs.
        Scope::Cgroup => rights.require(Key::CgroupScope, Level::Observe, host.level)?,
        Scope::System if host.level != Level::Root => return Err(Denial::SystemNeedsRoot),
        Scope::System => rights.require(Key::CgroupScope, Level::Root, host.level)?,
    }
    if request.analyses.calls && request.scope != Scope::Task {
        return Err(Denial::ProbesNeedTasks);
    } else if request.analyses.calls {
        rights.require(Key::Probes, Level::Manage, host.level)?;
    }
    let sees_disks = rights.require(Key::DeviceIo, Level::Manage, host.level).is_ok();
    let ceiling = |key: Key| u32::try_from(rights[key].value).unwrap_or(u32::MAX);
    // The kernel counts samples per timer tick, so it throttles well before its nominal limit.
    let fastest_hz = ceiling(Key::MaxFrequency).min(host.max_sample_rate / 2);
    let most_memory = rights[Key::MaxMemory].value.min(*limits::WORKER_MEMORY_BYTES.end());
    let longest = rights.longest_time().min(limits::MAX_TIME);
    let has_time_limit = rights[Key::MaxDuration].value != UNLIMITED;
    Ok(Grant(Request {
        budget: Budget::try_from(request.budget.ppm().min(ceiling(Key::MaxOverhead)))
            .map_err(|_| Denial::ByRule(rights[Key::MaxOverhead]))?,
        frequency_hz: request.frequency_hz.min(fastest_hz).clamp(1, limits::MAX_FREQUENCY_HZ),
        stack_copy_bytes: request.stack_copy_bytes.min(limits::MAX_STACK_COPY_BYTES) / 8 * 8,
        kernel_stacks: request.kernel_stacks && rights.grants(Key::KernelStacks),
        // Their costs are calibrated only for the analyses that need them.
        switch_stacks: request.switch_stacks && request.analyses.looks_at_waits(),
        disk_requests: request.disk_requests && request.analyses.io && sees_disks,
        file_bytes: request.file_bytes.min(*limits::FILE_BYTES.end()),
        worker_memory_bytes: request.worker_memory_bytes.min(most_memory),
        delay: request.delay.min(longest),
        duration: request.duration.or(has_time_limit.then_some(longest)).map(|it| it.min(longest)),
        ..request
    }))
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Observe => "observe",
            Self::Manage => "manage",
            Self::Root => "root",
        })
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Task => "task",
            Self::Cgroup => "cgroup",
            Self::System => "system",
        })
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::CpuClock => "cpu-clock",
            Self::Cycles => "cycles",
        })
    }
}
