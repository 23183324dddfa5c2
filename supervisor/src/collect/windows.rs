//! One interval with open events: sampling goes on and off, and the interval ends early if it is too dear.

use std::time::Duration;

use safeprof_policy::cost::Counts;
use safeprof_policy::{Scope, schedule};
use safeprof_protocol::fault::{During, Fault, Step};

use super::Collection;
use super::attach::Events;
use super::govern::Governor;
use crate::clock;

impl Collection<'_> {
    /// Gives the time for which sampling really was on, since a busy host wakes us late.
    pub(super) fn sample(
        &mut self,
        governor: &Governor,
        length: Duration,
        duty: f64,
    ) -> Result<Duration, Fault> {
        let by_period = self.thins_by_period() && duty > 0.0;
        let (share, samplers) = (
            if by_period { 1.0 } else { duty },
            self.subjects * self.opener.cpus.len() * (1 + self.kit.entries.len()),
        );
        let windows = if self.grant.analyses.memory {
            schedule::WINDOWS_FOR_FAULTS
        } else {
            schedule::USUAL_WINDOWS
        };
        let start = governor.interval_start;
        let limit = governor.controller.cost_limit(governor.busy_cpus * length.as_secs_f64());
        let (mut sampling_time, mut step_start, mut is_cut) = (Duration::ZERO, start, false);
        // Faults and probes fill no meter that could wake us.
        let between_peeks = schedule::time_between_peeks(self.grant.budget, samplers);
        let needs_peeks = self.grant.analyses.memory || self.grant.analyses.calls;
        let mut next_peek = if needs_peeks { start + between_peeks } else { Duration::MAX };
        for step in schedule::steps(length, share, (samplers, windows), fastrand::f64()) {
            let (Events::Open(attachment), None, false) = (&mut self.events, self.ending, is_cut)
            else {
                break;
            };
            if by_period {
                attachment.set_rate(duty).during(Step::ControlEvent)?;
            }
            attachment.set_sampling(step.sampling).during(Step::ControlEvent)?;
            attachment
                .take_switches(step.sampling && self.switches_are_few)
                .during(Step::ControlEvent)?;
            let time_on =
                |now: Duration| sampling_time + (now - step_start) * u32::from(step.sampling);
            while !is_cut && self.ending.is_none() && clock::now() < start + step.until {
                let is_before_deadline = self.serve_one(next_peek.min(start + step.until))?;
                let now = clock::now();
                let share = time_on(now).div_duration_f64(now - start);
                if is_before_deadline {
                    let cost = self.cost_so_far(share, length)?;
                    is_cut = cost > limit && now - start >= schedule::SHORTEST_INTERVAL;
                } else if now >= next_peek {
                    is_cut = self.instruments_overspend(governor, share)?;
                    next_peek = now + between_peeks;
                }
            }
            let step_end = clock::now();
            (sampling_time, step_start) = (time_on(step_end), step_end);
        }
        Ok(sampling_time)
    }

    /// Of this interval's switches, forks and mappings.
    fn cost_so_far(&mut self, sampling_share: f64, length: Duration) -> Result<f64, Fault> {
        let most_switches = self.few_switches(length.as_secs_f64());
        let Events::Open(attachment) = &mut self.events else { return Ok(0.0) };
        let metered = attachment.tally.so_far(&mut self.rings);
        if metered.most_switches_on_a_cpu > most_switches {
            self.switches_are_few = false;
            attachment.take_switches(false).during(Step::ControlEvent)?;
        }
        Ok(self.unit_costs.of(Counts { sampling_share, ..metered.counts }).total())
    }

    fn instruments_overspend(
        &mut self,
        governor: &Governor,
        sampling_share: f64,
    ) -> Result<bool, Fault> {
        let Events::Open(attachment) = &mut self.events else { return Ok(false) };
        let mut counts = Counts { sampling_share, ..Counts::default() };
        let target_cpu = attachment.peek(&mut counts).during(Step::ControlEvent)?;
        let cost = self.unit_costs.of(counts).total();
        Ok(governor.controller.nears_overdraft(cost, target_cpu.as_secs_f64()))
    }

    /// The most switches on one CPU in this many seconds that may each get a stack.
    pub(super) fn few_switches(&self, seconds: f64) -> f64 {
        f64::from(self.switch_stacks_hz) * seconds
    }

    /// The instruments of other analyses can only be switched off.
    pub(super) fn thins_by_period(&self) -> bool {
        self.grant.scope != Scope::Task && self.kit.entries.is_empty()
    }
}
