//! Duty cycling for the methods `task` and `cgroup`: events are enabled in windows of time, and the
//! meter measures the cost of the target's context switches, forks and mappings.

use std::io;
use std::time::Duration;

use safeprof_policy::controller::{Controller, Plan, Usage};
use safeprof_policy::cost::{Counts, KernelCost, UnitCosts};
use safeprof_policy::limits::MAX_STACK_BYTES_PER_SECOND;
use safeprof_policy::schedule::{self, Step};
use safeprof_protocol::worker::FAULT_STACK_BYTES;

use super::{Context, IntervalFacts, IntervalReport, Setup};
use crate::clock;
use crate::perf::Attachment;

/// A method's open events, with their controller and the state of their sampling windows.
pub struct Windows {
    pub events: Option<Attachment>,
    pub controller: Controller,
    /// Whether the duty is applied by lengthening the period, so that the events stay enabled.
    pub thins_by_period: bool,
    /// The number of CPUs that the target kept busy when the events were last open.
    pub busy_cpus: f64,
    /// `None` if the events were not open when this interval began.
    duty: Option<f64>,
    /// How long sampling really was on. It differs from the plan, since a busy host wakes us late.
    time_on: Duration,
    on_since: Option<Duration>,
    /// Whether every CPU's switch rate in the last interval was low enough to sample each switch.
    switches_are_few: bool,
}

impl Windows {
    pub fn new(controller: Controller) -> Self {
        Self {
            events: None,
            controller,
            thins_by_period: false,
            busy_cpus: 0.0,
            duty: None,
            time_on: Duration::ZERO,
            on_since: None,
            switches_are_few: true,
        }
    }

    pub fn close(&mut self) {
        (self.events, self.duty, self.on_since) = (None, None, None);
    }

    /// Plans the next interval. Returns whether the events are to be open in it.
    pub fn plan(&mut self, sharers: u32, samples: bool) -> bool {
        self.controller = self.controller.shared_by(sharers);
        let Plan::Sample { duty } = self.controller.plan() else { return false };
        self.duty = self.events.is_some().then_some(if samples { duty } else { 0.0 });
        true
    }

    /// When sampling is to be on and off in an interval of this length.
    pub fn steps(&self, length: Duration, most_windows: usize) -> Vec<Step> {
        let duty = self.duty.unwrap_or(0.0);
        let share = if self.thins_by_period && duty > 0.0 { 1.0 } else { duty };
        schedule::steps(length, share, (self.samplers(), most_windows), fastrand::f64())
    }

    /// The number of events that each window enables and disables.
    pub fn samplers(&self) -> usize {
        self.events.as_ref().map_or(0, Attachment::samplers)
    }

    pub fn set_sampling(&mut self, is_on: bool) -> io::Result<()> {
        let Some(events) = &mut self.events else { return Ok(()) };
        if let Some(duty) = self.duty.filter(|_| self.thins_by_period && is_on) {
            events.set_rate(duty)?;
        }
        events.set_sampling(is_on)?;
        events.take_switches(is_on && self.switches_are_few)?;
        (self.time_on, self.on_since) = (self.time_on(), is_on.then(clock::now));
        Ok(())
    }

    /// Whether the target's context switches, forks and mappings have cost too much after
    /// `elapsed`, in an interval that was planned for `length`.
    pub fn meter_overspends(
        &mut self,
        context: &mut Context,
        elapsed: Duration,
        length: Duration,
    ) -> io::Result<bool> {
        let sampling_share = self.time_on().div_duration_f64(elapsed);
        let Some(events) = &mut self.events else { return Ok(false) };
        let metered = events.meter(context.rings, sampling_share);
        if metered.most_switches_on_a_cpu > few_switches(context.setup, length) {
            self.switches_are_few = false;
            events.take_switches(false)?;
        }
        let limit = self.controller.cost_limit(self.busy_cpus * length.as_secs_f64());
        let cost = costs_of(events, context.setup).of(metered.counts).total();
        Ok(cost > limit && elapsed >= schedule::SHORTEST_INTERVAL)
    }

    /// Whether page faults and uprobes, which the meter does not see, have cost too much after
    /// `elapsed`.
    pub fn analysis_events_overspend(
        &mut self,
        setup: &Setup,
        elapsed: Duration,
    ) -> io::Result<bool> {
        let sampling_share = self.time_on().div_duration_f64(elapsed);
        let Some(events) = &mut self.events else { return Ok(false) };
        let mut counts = Counts { sampling_share, ..Counts::default() };
        let target_cpu = events.peek(&mut counts)?;
        Ok(self
            .controller
            .nears_overdraft(setup.costs().of(counts).total(), target_cpu.as_secs_f64()))
    }

    /// Accounts for an interval with open events. Returns its report and its number of context
    /// switches, or `None` for a gap.
    pub fn end_open_interval(
        &mut self,
        context: &mut Context,
        facts: IntervalFacts,
    ) -> io::Result<Option<(IntervalReport, f64)>> {
        let (sampling_time, duty) = (self.time_on(), self.duty.take());
        (self.time_on, self.on_since) = (Duration::ZERO, self.on_since.map(|_| clock::now()));
        let (Some(events), Some(duty)) = (&mut self.events, duty) else { return Ok(None) };
        let (elapsed, setup) = (facts.elapsed.as_secs_f64(), context.setup);
        let share = (sampling_time.as_secs_f64() / elapsed).min(1.0);
        let reading = events.read(context.rings, share)?;
        tracing::debug!(duty, cpu = ?reading.target_cpu, counts = ?reading.counts, "interval");

        let target_cpu = reading.target_cpu.as_secs_f64();
        self.busy_cpus = target_cpu / elapsed;
        self.switches_are_few =
            reading.most_switches_on_a_cpu <= few_switches(setup, facts.elapsed);
        let Counts { samples, switches, event_samples, small_samples, .. } = reading.counts;
        let copied = event_samples * f64::from(setup.sampling.rates.stack_copy_bytes)
            + small_samples * f64::from(FAULT_STACK_BYTES);
        let most_copied = f64::from(MAX_STACK_BYTES_PER_SECOND) * context.opener.cpus.len() as f64;
        let back_off = facts.back_off || copied > most_copied * elapsed;

        let kernel = costs_of(events, setup).of(reading.counts).within(target_cpu);
        // If the interval was cut short, its actual duty differs from the plan.
        let duty = Some(if self.thins_by_period { duty } else { share });
        let usage =
            Usage { elapsed, target_cpu, kernel, others: 0.0, own: facts.own, duty, back_off };
        self.controller = self.controller.after(usage);
        let report = IntervalReport {
            was_open: true,
            sampling_time,
            period: reading.period,
            target_cpu,
            kernel,
            cost_of_samples: samples * setup.costs().sample,
            counts: reading.for_the_recording,
            ..IntervalReport::default()
        };
        Ok(Some((report, switches)))
    }

    /// Accounts for a gap. The target cannot be observed, so its load is assumed to be unchanged.
    pub fn end_gap(&mut self, facts: IntervalFacts, presence: f64) -> IntervalReport {
        let (IntervalFacts { own, back_off, .. }, elapsed) = (facts, facts.elapsed.as_secs_f64());
        let (target_cpu, kernel) =
            (self.busy_cpus * elapsed, KernelCost { sampling: 0.0, presence });
        let usage = Usage { elapsed, target_cpu, kernel, others: 0.0, own, duty: None, back_off };
        self.controller = self.controller.after(usage);
        IntervalReport { target_cpu, kernel, ..IntervalReport::default() }
    }

    fn time_on(&self) -> Duration {
        self.time_on + self.on_since.map_or(Duration::ZERO, |since| clock::now() - since)
    }
}

fn costs_of(events: &Attachment, setup: &Setup) -> UnitCosts {
    if events.meters_in_windows { setup.costs().in_bursts() } else { setup.costs() }
}

/// The most context switches on one CPU in this time for which each may be sampled.
fn few_switches(setup: &Setup, time: Duration) -> f64 {
    f64::from(setup.sampling.rates.switches_hz) * time.as_secs_f64()
}
