//! What an interval has cost, from the kernel's counts and clocks.

use std::time::Duration;

use safeprof_policy::Scope;
use safeprof_policy::controller::Usage;
use safeprof_policy::cost::{Counts, KernelCost};
use safeprof_policy::limits::MAX_STACK_BYTES_PER_SECOND;
use safeprof_protocol::control::{Activity, Interval, Notice};
use safeprof_protocol::fault::{During, Fault, Step};
use safeprof_protocol::worker::FAULT_STACK_BYTES;

use super::Collection;
use super::attach::Events;
use super::govern::{Done, Governor};
use crate::clock::{self, nanoseconds};

/// What the events did to the target in an interval.
#[derive(Default)]
struct Effect {
    kernel: KernelCost,
    cost_of_samples: f64,
    period: Duration,
    /// `None` if events were closed.
    duty: Option<f64>,
    /// Samples that events trigger have passed the hard limit on stack copies.
    copies_too_much: bool,
}

impl Collection<'_> {
    /// Ends an interval, and books it with the controller.
    pub(super) fn measure(
        &mut self,
        governor: &mut Governor,
        done: Done,
    ) -> Result<Interval, Fault> {
        let (start, end) = (governor.interval_start, clock::now());
        let elapsed = (end - start).as_secs_f64().max(f64::EPSILON);
        let activity = match done.duty {
            _ if governor.is_delayed() => Activity::Delayed,
            Some(_) => Activity::Sampling,
            None if governor.paused => Activity::Paused,
            None => Activity::Shed,
        };
        let Effect { kernel, cost_of_samples, period, duty, copies_too_much } = match done.duty {
            Some(_) => self.effect_of_open_events(governor, &done, elapsed)?,
            None if activity == Activity::Paused => Effect::default(),
            None => self.effect_of_a_gap(governor, elapsed),
        };
        let target_cpu = governor.busy_cpus * elapsed;
        let own = self.own_cpu_time().saturating_sub(governor.own_cpu_time);
        let throttled = self.keeper.worker().take_throttled();
        let back_off = std::mem::take(&mut self.back_off) || throttled;
        if back_off && !std::mem::replace(&mut governor.has_backed_off, true) {
            self.opener.host.audit.watchdog("sampling backs off, since the host is in distress");
        }
        governor.own_cpu_time += own;
        let income = self.grant.budget.fraction() * elapsed;
        let on_host = self.disks.as_mut().map(|it| it.settle(income, self.unit_costs.event_sample));
        let own =
            own.as_secs_f64() + on_host.transpose().during(Step::ControlEvent)?.unwrap_or(0.0);
        let back_off = back_off || copies_too_much;
        governor.controller =
            governor.controller.after(Usage { elapsed, target_cpu, kernel, own, duty, back_off });
        governor.interval_start = end;
        Ok(Interval {
            start_ns: nanoseconds(start),
            length_ns: nanoseconds(end - start),
            activity,
            sampling_ns: nanoseconds(done.sampling_time),
            period_ns: nanoseconds(period),
            target_cpu_ns: if activity == Activity::Paused { 0 } else { (target_cpu * 1e9) as u64 },
            kernel_cost_ns: (kernel.total() * 1e9) as u64,
            presence_cost_ns: ((kernel.total() - cost_of_samples) * 1e9) as u64,
            own_cost_ns: (own * 1e9) as u64,
            throttled,
        })
    }

    fn effect_of_open_events(
        &mut self,
        governor: &mut Governor,
        done: &Done,
        elapsed: f64,
    ) -> Result<Effect, Fault> {
        let Events::Open(attachment) = &mut self.events else { return Ok(Effect::default()) };
        let share = (done.sampling_time.as_secs_f64() / elapsed).min(1.0);
        let reading = attachment.read(&mut self.rings, share).during(Step::ControlEvent)?;
        tracing::debug!(duty = done.duty, cpu = ?reading.target_cpu, counts = ?reading.counts, "interval");
        let target_cpu = reading.target_cpu.as_secs_f64();
        governor.busy_cpus = target_cpu / elapsed;
        if !reading.for_the_recording.is_empty() {
            self.front_end.tell(&Notice::Counts(reading.for_the_recording));
        }
        let Counts { switches, event_samples, small_samples, .. } = reading.counts;
        self.switches_are_few = reading.most_switches_on_a_cpu <= self.few_switches(elapsed);
        let copied = event_samples * f64::from(self.sampling.stack_copy_bytes)
            + small_samples * f64::from(FAULT_STACK_BYTES);
        let cpu_seconds = elapsed * self.opener.cpus.len() as f64;
        if self.grant.scope == Scope::Task {
            let tolerable = governor.controller.tolerable_in_gap(target_cpu);
            self.note_switches(switches, elapsed, tolerable);
        }
        Ok(Effect {
            kernel: self.unit_costs.of(reading.counts).within(target_cpu),
            cost_of_samples: reading.counts.samples * self.unit_costs.sample,
            period: reading.period,
            // An interval that is cut short has another share than was planned.
            duty: if self.thins_by_period() { done.duty } else { Some(share) },
            copies_too_much: copied > f64::from(MAX_STACK_BYTES_PER_SECOND) * cpu_seconds,
        })
    }

    /// The target cannot be seen, and is taken to go on as before.
    fn effect_of_a_gap(&mut self, governor: &Governor, elapsed: f64) -> Effect {
        let (mut effect, target_cpu) = (Effect::default(), governor.busy_cpus * elapsed);
        if self.grant.scope == Scope::Task {
            let tolerable = governor.controller.tolerable_in_gap(target_cpu);
            effect.kernel.presence = self.residue_cost(elapsed, target_cpu, tolerable);
        }
        effect
    }
}
