//! Authorization of a collection: turns a user's [`Request`] into a [`Grant`] or a [`Denial`].

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::admin::{Key, Rights, Rule, UNLIMITED};
use crate::kernel_bugs::{Bug, Version};
use crate::method::{Load, Obstacle};
use crate::rates::FASTER_IN_BURSTS;
use crate::{Analyses, Analysis, Budget, Method, Segments, TargetKind, limits};

/// The supervisor's privilege level, which follows from its capabilities and the caller's uid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    /// No more access to perf events than the caller has.
    None,
    /// Has `CAP_PERFMON` or `CAP_SYS_ADMIN`, but cannot take uid 0.
    Observe,
    /// Has `CAP_SYS_ADMIN` and can take uid 0, so it can change host-wide settings.
    Manage,
    /// The caller is root.
    Root,
}

/// The perf event that triggers CPU samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    CpuClock,
    Cycles,
}

/// The parameters of a collection, as the front end asks for them. None of it is trusted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub target: TargetKind,
    /// `None` leaves the choice to [`Method::auto`].
    pub method: Option<Method>,
    pub load: Load,
    /// A launched command is waiting for the start, so calibration should be brief where it can.
    pub starts_quickly: bool,
    /// The host is real-time or the target has isolated CPUs, so only the target should be
    /// interrupted.
    pub spares_bystanders: bool,
    pub analyses: Analyses,
    /// Cycles fall back to the clock where no PMU works.
    pub event: Event,
    pub budget: Budget,
    pub frequency_hz: u32,
    /// The user has set neither the rate nor the stack copy size, so bursts may change them.
    pub allows_bursts: bool,
    pub stack_copy_bytes: u32,
    /// Kernel stacks are wanted, where the kernel allows them.
    pub kernel_stacks: bool,
    /// A stack is sampled at each context switch, for a front end that cannot see all of a wait in
    /// `/proc`.
    pub switch_stacks: bool,
    /// Every block I/O request is traced, where the level and the policy allow that.
    pub disk_requests: bool,
    /// The target is an interpreter, so each sample should wake the worker from the start.
    pub eager_worker: bool,
    /// The target may starve the supervisor, so the rate alone must keep sampling within the
    /// budget.
    pub real_time: bool,
    pub file_bytes: u64,
    pub worker_memory_bytes: u64,
    pub delay: Duration,
    pub duration: Option<Duration>,
    /// For an agent, whose worker writes to a new file in each segment.
    pub segments: Option<Segments>,
}

/// The facts about the host that [`decide`] needs.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub level: Level,
    /// `kernel.perf_event_max_sample_rate`.
    pub max_sample_rate: u32,
    pub kernel: Version,
    /// Some CPUs run without the scheduler's tick: `nohz_full`.
    pub has_tickless_cpus: bool,
}

/// A request that is within the policy and the hard limits. Only [`decide`] can create one.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Grant {
    /// Its method is `None` only if more than one is possible.
    request: Request,
    /// Why the method `cpu` is ruled out, if the request named no method.
    pub obstacle: Option<Obstacle>,
    /// Whether the `cpu-clock` event is safe on this kernel.
    pub may_use_clock: bool,
    /// The kernel's limit on each sampler's rate, and the policy's limit on their sum.
    pub(crate) max_per_sampler_hz: u32,
    pub(crate) max_total_hz: u32,
}

impl Grant {
    /// Whether this grant, decided anew from an earlier one's request, allows all that that did.
    pub fn upholds(&self, earlier: &Self) -> bool {
        let has_one_sampler = earlier.analyses == Analyses::from_iter([Analysis::Cpu]);
        let used_hz = if has_one_sampler { earlier.burst_hz(u32::MAX) } else { u32::MAX };
        self.request == earlier.request
            && self.may_use_clock >= earlier.may_use_clock
            && self.max_total_hz >= earlier.max_total_hz.min(used_hz)
    }

    pub(crate) fn burst_hz(&self, factor: u32) -> u32 {
        let factor = if self.allows_bursts { factor.clamp(1, FASTER_IN_BURSTS) } else { 1 };
        (self.frequency_hz * factor)
            .min(self.max_per_sampler_hz.min(limits::MAX_FREQUENCY_HZ))
            .max(self.frequency_hz)
    }
}

impl std::ops::Deref for Grant {
    type Target = Request;

    fn deref(&self) -> &Request {
        &self.request
    }
}

/// The reason why a request is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Denial {
    #[error("profiling the whole system needs root, or the grant cgroup_scope and level observe")]
    SystemNeedsRoot,
    #[error("probes on a cgroup or the system would patch every process that maps the file")]
    ProbesNeedTasks,
    #[error("their events would restart the scheduler's tick on every nohz_full CPU of this host")]
    RestartsTick,
    #[error("{0}")]
    ByRule(Rule),
    #[error("the method {0} cannot be used: {1}")]
    Method(Method, Obstacle),
    /// The policy grants it, but this supervisor lacks the privilege.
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
    /// The amount requested for a key that can lower the request, in that key's unit.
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
    let bugs = Bug::all_in(host.kernel, rights);
    let target = match request.target {
        // A launched command can do without a new cgroup, and so without the per-CPU events that
        // crash this kernel.
        TargetKind::NewCgroup if bugs.contains(&Bug::ExitingTask) && request.method.is_none() => {
            TargetKind::Processes
        }
        target => target,
    };
    match target {
        TargetKind::Processes => {}
        // Cgroup events match on membership alone, so they also see setuid programs.
        TargetKind::Cgroup => rights.require(Key::CgroupScope, Level::Observe, host.level)?,
        TargetKind::NewCgroup => rights.require(Key::CgroupScope, Level::Manage, host.level)?,
        // The root cgroup holds the same processes.
        TargetKind::System => match rights.require(Key::CgroupScope, Level::Observe, host.level) {
            Err(_) if host.level != Level::Root => return Err(Denial::SystemNeedsRoot),
            outcome => outcome?,
        },
    }
    if request.analyses.has(Analysis::Calls) && target != TargetKind::Processes {
        return Err(Denial::ProbesNeedTasks);
    } else if request.analyses.has(Analysis::Calls) {
        rights.require(Key::Probes, Level::Manage, host.level)?;
    }
    // These sample in frequency mode, and the kernel adjusts such events at each tick.
    let needs_tick = [Analysis::Memory, Analysis::Microarch].map(|it| request.analyses.has(it));
    if host.has_tickless_cpus && needs_tick.contains(&true) {
        return Err(Denial::RestartsTick);
    }
    let request = Request { target, ..request };
    let obstacle_for = |method| obstacle_to(method, &request, host, rights);
    let needed = request.method.unwrap_or(target.non_bpf_method());
    if let Some(obstacle) = obstacle_for(needed) {
        return Err(Denial::Method(needed, obstacle));
    }
    let obstacle = obstacle_for(Method::Cpu).filter(|_| request.method.is_none());
    let may_use_clock = !bugs.contains(&Bug::LiveTimer);

    let sees_disks = rights.require(Key::DeviceIo, Level::Manage, host.level).is_ok();
    let ceiling = |key: Key| u32::try_from(rights[key].value).unwrap_or(u32::MAX);
    // The kernel counts samples per timer tick, so it throttles well before its nominal limit.
    let (max_per_sampler_hz, max_total_hz) = (host.max_sample_rate / 2, ceiling(Key::MaxFrequency));
    let fastest_hz = max_per_sampler_hz.min(max_total_hz);
    let most_memory = rights[Key::MaxMemory].value.min(*limits::WORKER_MEMORY_BYTES.end());
    let longest = rights.longest_time().min(limits::MAX_TIME);
    let has_time_limit = rights[Key::MaxDuration].value != UNLIMITED;
    let request = Request {
        method: request.method.or(obstacle.map(|_| needed)),
        event: if may_use_clock { request.event } else { Event::Cycles },
        budget: Budget::try_from(request.budget.ppm().min(ceiling(Key::MaxOverhead)))
            .map_err(|_| Denial::ByRule(rights[Key::MaxOverhead]))?,
        frequency_hz: request.frequency_hz.min(fastest_hz).clamp(1, limits::MAX_FREQUENCY_HZ),
        stack_copy_bytes: request.stack_copy_bytes.min(limits::MAX_STACK_COPY_BYTES) / 8 * 8,
        kernel_stacks: request.kernel_stacks && rights.grants(Key::KernelStacks),
        // Their costs are calibrated only for the analyses that need them.
        switch_stacks: request.switch_stacks && request.analyses.samples_off_cpu(),
        disk_requests: request.disk_requests && request.analyses.has(Analysis::Io) && sees_disks,
        file_bytes: request.file_bytes.min(*limits::FILE_BYTES.end()),
        worker_memory_bytes: request.worker_memory_bytes.min(most_memory),
        delay: request.delay.min(longest),
        duration: request.duration.or(has_time_limit.then_some(longest)).map(|it| it.min(longest)),
        ..request
    };
    Ok(Grant { request, obstacle, may_use_clock, max_per_sampler_hz, max_total_hz })
}

fn obstacle_to(method: Method, request: &Request, host: Host, rights: &Rights) -> Option<Obstacle> {
    match method {
        Method::Cpu if request.event == Event::Cycles => Some(Obstacle::NeedsClock),
        Method::Cpu => host.obstacle_to_cpu_method(rights),
        _ if method != request.target.non_bpf_method() => Some(Obstacle::WrongTarget),
        Method::Cgroup if Bug::all_in(host.kernel, rights).contains(&Bug::ExitingTask) => {
            Some(Obstacle::KernelBug(Bug::ExitingTask))
        }
        Method::Task | Method::Cgroup => None,
    }
}

impl Host {
    /// Why the method `cpu` cannot be used, as far as is known without loading its programs.
    pub fn obstacle_to_cpu_method(self, rights: &Rights) -> Option<Obstacle> {
        match Bug::all_in(self.kernel, rights).first() {
            Some(&bug) => Some(Obstacle::KernelBug(bug)),
            None if !rights.grants(Key::CpuSampling) => {
                Some(Obstacle::ByRule(rights[Key::CpuSampling]))
            }
            None if self.level == Level::None => Some(Obstacle::NoCapability),
            None => (self.kernel < [5, 12, 0]).then_some(Obstacle::OldKernel),
        }
    }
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

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::CpuClock => "cpu-clock",
            Self::Cycles => "cycles",
        })
    }
}

#[cfg(test)]
pub(crate) mod examples {
    use super::*;
    use crate::admin::{Account, AccountFiles, Policy};

    /// The request that `collect` makes without flags.
    pub fn request() -> Request {
        Request {
            target: TargetKind::Processes,
            method: None,
            load: Load::default(),
            starts_quickly: false,
            spares_bystanders: false,
            analyses: Analyses::from_iter([Analysis::Cpu]),
            event: Event::CpuClock,
            budget: "5%".parse().unwrap(),
            frequency_hz: limits::DEFAULT_FREQUENCY_HZ,
            allows_bursts: true,
            stack_copy_bytes: limits::MAX_STACK_COPY_BYTES,
            kernel_stacks: true,
            switch_stacks: false,
            disk_requests: false,
            eager_worker: false,
            real_time: false,
            file_bytes: 1 << 20,
            worker_memory_bytes: 512 << 20,
            delay: Duration::ZERO,
            duration: None,
            segments: None,
        }
    }

    /// Decides a request for root, on the given kernel version.
    pub fn decided(request: Request, policy: &str, kernel: Version) -> Result<Grant, Denial> {
        let (policy, root) = (Policy::parse(policy.as_bytes()), Account { uid: 0, gids: vec![] });
        let host =
            Host { level: Level::Root, max_sample_rate: 100_000, kernel, has_tickless_cpus: false };
        decide(request, host, &policy.unwrap().rights_of(&root, &AccountFiles::default()))
    }

    pub fn granted(request: Request, policy: &str) -> Grant {
        decided(request, policy, [6, 1, 0]).unwrap()
    }
}
