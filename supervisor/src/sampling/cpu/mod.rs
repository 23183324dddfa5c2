//! The method `cpu`: a `cpu-clock` event on each CPU, whose BPF filter lets only the target's ticks
//! become samples.
//!
//! No event is attached to the target's tasks, so their context switches and forks cost almost
//! nothing. A process of the target is called a member, and has an entry in a BPF map. Read
//! `programs.rs` for who is sampled, `admission.rs` for how a running process becomes a member, and
//! `sideband.rs` for whose mappings the worker gets.

mod admission;
mod clocks;
mod cpu_time;
mod deadline;
mod filter;
mod layout;
mod maps;
mod programs;
mod relay;
mod sideband;
mod ticks;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use safeprof_policy::controller::{ClockController, Plan, Usage};
use safeprof_policy::limits::MAX_FOLLOWED_PROCESSES;
use safeprof_policy::method::Obstacle;
use safeprof_protocol::TaskId;
use safeprof_protocol::fault::{During, Fault, Step};

use self::admission::Admission;
use self::clocks::Clocks;
use self::cpu_time::CpuTime;
use self::deadline::Deadline;
pub use self::filter::Filter;
use self::programs::Sampled;
use self::relay::Relay;
use self::ticks::Ticks;
use super::{Context, IntervalFacts, IntervalReport, State};
use crate::clock::{self, nanoseconds};
use crate::perf::{Opener, Sampling};
use crate::privilege::Privilege;
use crate::watchdog::Watched;

/// Listing the target's threads again stops the clocks for a moment, so it is rate-limited.
const MIN_TIME_BETWEEN_ATTACHES: Duration = Duration::from_secs(2);

/// The tasks whose ticks the filter accepts.
#[derive(Clone, Copy)]
pub enum FilterTarget<'a> {
    Processes,
    Cgroup(&'a File),
    System,
}

/// The state of the method `cpu`.
pub struct CpuMethod<'a> {
    // Fields are dropped in this order, and the clocks must stop first.
    clocks: Option<Clocks>,
    /// The BPF links that keep the fork, exec and free programs attached.
    links: Vec<Watched<OwnedFd>>,
    deadline: Option<Deadline>,
    /// Set while the front end's list of threads is pending.
    admission: Option<Admission>,
    filter: Filter<'a>,
    relay: Relay,
    ticks: Ticks,
    cpu_time: CpuTime,
    controller: ClockController,
    /// `None` if the clocks were not open when this interval began.
    duty: Option<f64>,
    /// Time in which no tick could come, because a partly elapsed period was discarded.
    lost: Duration,
    /// When to list the target again, since processes may have been missed.
    attach_due: Option<Duration>,
}

/// Loads the programs and briefly attaches them, to find out whether the kernel or a security
/// module refuses the method.
pub fn load_filter<'a>(
    opener: Opener<'a>,
    filter_target: FilterTarget,
    sampling: Sampling,
) -> Result<Filter<'a>, Obstacle> {
    let sampled = match (sampling.samples_cpu, sampling.kernel_stacks) {
        (true, true) => Sampled::All,
        (true, false) => Sampled::UserSpace,
        (false, _) => Sampled::None,
    };
    let filter = Filter::load(opener.privilege, filter_target, sampled, opener.cpus)?;
    let refused =
        |error: io::Error| Obstacle::BpfRefused(error.raw_os_error().unwrap_or(libc::EINVAL));
    filter.attach_task_programs().map_err(refused)?;
    Ok(filter)
}

impl<'a> CpuMethod<'a> {
    pub fn new(
        filter: Filter<'a>,
        filter_target: FilterTarget,
        controller: ClockController,
    ) -> Result<Self, Fault> {
        Ok(Self {
            clocks: None,
            links: Vec::new(),
            deadline: None,
            admission: None,
            filter,
            relay: Relay::default(),
            ticks: Ticks::default(),
            cpu_time: CpuTime::start(filter_target).during(Step::ReadHost)?,
            controller,
            duty: None,
            lost: Duration::ZERO,
            attach_due: None,
        })
    }

    pub fn state(&self) -> State {
        match (&self.admission, &self.clocks) {
            (Some(_), _) => State::Listing,
            (None, Some(_)) => State::Open,
            (None, None) => State::Closed,
        }
    }

    pub fn open(&mut self, context: &mut Context) -> Result<(), Fault> {
        if self.links.is_empty() {
            self.deadline = Some(Deadline::start(context.opener.privilege).during(Step::UseBpf)?);
            self.links = self.filter.attach_task_programs().during(Step::UseBpf)?;
        }
        self.relay.remove_stale(&mut self.filter, &mut self.cpu_time).during(Step::UseBpf)?;
        self.attach_due = None;
        match context.filter_target() {
            FilterTarget::Processes => self.admission = Some(Admission::default()),
            FilterTarget::Cgroup(_) | FilterTarget::System => self.open_clocks(context)?,
        }
        Ok(())
    }

    pub fn add_threads(
        &mut self,
        context: &Context,
        threads: &[TaskId],
    ) -> Result<Vec<(TaskId, io::Error)>, Fault> {
        let Some(admission) = &mut self.admission else { return Ok(Vec::new()) };
        admission.add(&mut self.filter, context.opener.privilege, threads).during(Step::UseBpf)
    }

    /// Makes a launched command a member. A cgroup's processes otherwise get entries when they are
    /// first seen, which would be after the command's `exec` has written its comm and mmap records.
    pub fn admit_command(&mut self, privilege: &Privilege, command: TaskId) -> io::Result<()> {
        let mut refused = Admission::default().add(&mut self.filter, privilege, &[command])?;
        refused.pop().map_or(Ok(()), |(_, cause)| Err(cause))
    }

    pub fn end_listing(&mut self, context: &mut Context) -> Result<(), Fault> {
        match self.admission.take() {
            Some(admission) if !admission.admitted.is_empty() => self.open_clocks(context),
            _ => Ok(()),
        }
    }

    fn open_clocks(&mut self, context: &mut Context) -> Result<(), Fault> {
        let clocks = self.clocks.insert(Clocks::new(context.setup.sampling));
        clocks.open_missing(context, &self.filter).during(Step::OpenEvent)?;
        // A launched command starts before the first interval does.
        clocks
            .open_trackers_on(context, |cpu| context.cpus.is_wanted(cpu))
            .during(Step::ControlEvent)?;
        Ok(())
    }

    /// Reopens the clocks, for a new rate or to wake the worker on each sample. The members are
    /// kept, so no time is lost.
    pub fn reopen(&mut self, context: &mut Context) -> Result<(), Fault> {
        let Some(old) = &mut self.clocks else { return Ok(()) };
        old.enable_clocks_on(|_| false).during(Step::ControlEvent)?;
        self.relay.gate.note_loss_until(nanoseconds(clock::now()));
        self.open_clocks(context)
    }

    /// Closes the events and detaches the programs, so that nothing of this method runs in the
    /// kernel.
    pub fn close(&mut self) {
        (self.clocks, self.admission, self.duty) = (None, None, None);
        self.links.clear();
        self.deadline = None;
    }

    /// Plans the next interval. Returns whether the events are to be open in it.
    pub fn plan(
        &mut self,
        context: &mut Context,
        sharers: u32,
        samples: bool,
    ) -> Result<bool, Fault> {
        let full_hz = context.setup.sampling.rates.cpu_hz;
        let Plan::Sample { duty } = self.controller.plan(sharers, &context.setup.costs(), full_hz)
        else {
            return Ok(false);
        };
        let has_room = self.relay.members.len() < MAX_FOLLOWED_PROCESSES as usize * 3 / 4;
        if has_room && self.attach_due.is_some_and(|due| clock::now() >= due) {
            self.clocks = None;
        }
        self.duty = self.apply_plan(context, duty, samples).during(Step::ControlEvent)?;
        Ok(true)
    }

    fn apply_plan(
        &mut self,
        context: &Context,
        duty: f64,
        samples: bool,
    ) -> io::Result<Option<f64>> {
        let Some(clocks) = &mut self.clocks else { return Ok(None) };
        clocks.open_missing(context, &self.filter)?;
        let is_wanted =
            |cpu| context.cpus.is_wanted(cpu) || self.ticks.has_recently_hit_target(cpu);
        let affords_sideband = self.controller.affords_sideband();
        if clocks.open_trackers_on(context, |cpu| affords_sideband && is_wanted(cpu))? {
            self.relay.gate.note_loss_until(nanoseconds(clock::now()));
        }
        self.lost += clocks.set_duty(duty)?;
        clocks.enable_clocks_on(|cpu| samples && is_wanted(cpu))?;
        Ok(Some(if samples { clocks.duty() } else { 0.0 }))
    }

    /// Forwards sideband records, which lets the worker read more samples, and accounts for the
    /// costs since the last call.
    pub fn relay(&mut self, context: &mut Context, is_thorough: bool) -> Result<(), Fault> {
        self.deadline.iter_mut().try_for_each(Deadline::rearm).during(Step::UseBpf)?;
        let (mut counts, elapsed) =
            self.ticks.read(&self.filter, context.opener.cpus).during(Step::UseBpf)?;
        if self.clocks.as_ref().is_some_and(|clocks| !clocks.is_tracking()) {
            self.relay.gate.note_loss_until(nanoseconds(clock::now()));
        }
        let sources = (&mut self.filter, &mut self.cpu_time);
        self.relay
            .round(sources, (context.rings, &mut counts), context.worker, is_thorough)
            .during(Step::UseBpf)?;

        let period = self.clocks.as_ref().map_or(0.0, |clocks| clocks.period.as_secs_f64());
        self.controller.add(&counts, &context.setup.costs(), period, elapsed.as_secs_f64());
        if let Some(clocks) = self.clocks.as_mut().filter(|_| !self.controller.affords_sideband()) {
            clocks.open_trackers_on(context, |_| false).during(Step::ControlEvent)?;
        }
        Ok(())
    }

    pub fn end_interval(
        &mut self,
        context: &mut Context,
        facts: IntervalFacts,
    ) -> Result<IntervalReport, Fault> {
        self.relay(context, true)?;
        let IntervalFacts { elapsed, own, back_off, .. } = facts;
        let period = self.clocks.as_ref().map_or(Duration::ZERO, |clocks| clocks.period);
        let by_ticks = period.mul_f64(self.ticks.take_target_ticks());
        let members = &self.relay.members;
        let target_cpu =
            self.cpu_time.advance(context.filter_target(), members, by_ticks, context.grant.budget);
        let target_cpu = target_cpu.during(Step::ReadHost)?.as_secs_f64();

        let (is_full, was_skipped) = self.ticks.take_misses(&self.filter).during(Step::UseBpf)?;
        let follows_descendants = matches!(context.filter_target(), FilterTarget::Processes);
        if follows_descendants && (is_full || was_skipped) {
            self.attach_due.get_or_insert(clock::now() + MIN_TIME_BETWEEN_ATTACHES);
        }

        let duty = self.duty.take();
        let usage = Usage {
            elapsed: elapsed.as_secs_f64(),
            target_cpu,
            own,
            duty,
            back_off,
            ..Usage::default()
        };
        let cost = self.controller.end_interval(usage);
        let lost = self.lost.min(elapsed / 2);
        self.lost -= lost;
        Ok(IntervalReport {
            was_open: duty.is_some(),
            sampling_time: if duty.is_some_and(|duty| duty > 0.0) {
                elapsed - lost
            } else {
                Duration::ZERO
            },
            period,
            target_cpu,
            kernel: cost.kernel,
            cost_of_samples: cost.kernel.sampling,
            on_others: cost.on_others,
            lacked_sideband: std::mem::take(&mut self.relay.has_lost_records),
            missed_processes: follows_descendants && is_full,
            counts: Vec::new(),
        })
    }

    pub fn stop_clocks(&mut self) -> Result<(), Fault> {
        self.clocks
            .iter_mut()
            .try_for_each(|it| it.enable_clocks_on(|_| false))
            .during(Step::ControlEvent)
    }
}
