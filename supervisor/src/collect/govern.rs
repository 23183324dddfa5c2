//! The control loop: carry out the controller's plan for an interval, measure it, and report it.

use std::time::Duration;

use safeprof_policy::controller::{Controller, Plan, ungoverned_frequency_hz};
use safeprof_policy::schedule;
use safeprof_protocol::control::{Activity, Ending, Notice};
use safeprof_protocol::fault::{During, Fault, Step, WorkerEnd};
use safeprof_protocol::worker::Order;

use super::Collection;
use super::attach::Events;
use crate::clock::{self, nanoseconds};
use crate::worker::Health;

/// An interval that overruns by this much had no governor.
const STARVED_AFTER: Duration = Duration::from_millis(500);

/// What the loop carries from one interval to the next.
pub struct Governor {
    pub controller: Controller,
    pub interval_start: Duration,
    delay_end: Duration,
    duration_end: Duration,
    pub own_cpu_time: Duration,
    /// CPUs that the target kept busy when events were last open.
    pub busy_cpus: f64,
    worker_stalled: bool,
    /// Events were closed by a watchdog, not by the controller.
    pub paused: bool,
    pub has_backed_off: bool,
    has_starved: bool,
}

/// What was done in an interval.
#[derive(Default)]
pub struct Done {
    /// `None` if events were closed.
    pub duty: Option<f64>,
    pub sampling_time: Duration,
}

impl Collection<'_> {
    pub(super) fn govern(&mut self) -> Result<Ending, Fault> {
        let start = clock::now();
        let delay_end = start + self.grant.delay;
        let cpu_hz = self.sampling.frequency_hz * u32::from(self.sampling.samples_cpu);
        let full_rate_cost = self.unit_costs.sample * f64::from(cpu_hz);
        let mut governor = Governor {
            controller: Controller::new(self.grant.budget, full_rate_cost),
            interval_start: start,
            delay_end,
            duration_end: self
                .grant
                .duration
                .map_or(Duration::MAX, |duration| delay_end + duration),
            own_cpu_time: self.own_cpu_time(),
            busy_cpus: 0.0,
            worker_stalled: false,
            paused: false,
            has_backed_off: false,
            has_starved: false,
        };
        self.front_end.tell(&Notice::Started { time_ns: nanoseconds(start) });
        loop {
            let usual =
                schedule::interval_length(self.grant.budget, self.subjects, fastrand::f64());
            let length = governor.next_length(usual);
            let done = self.carry_out(&mut governor, length)?;
            let was_open = done.duty.is_some();
            let interval = self.measure(&mut governor, done)?;
            self.front_end.tell(&Notice::Interval(interval));
            self.opener.host.audit.book(&interval);
            self.opener.host.audit.check()?;
            let late = Duration::from_nanos(interval.length_ns).saturating_sub(length);
            if interval.activity != Activity::Paused
                && late > STARVED_AFTER
                && !std::mem::replace(&mut governor.has_starved, true)
            {
                self.after_starving(late);
            }
            if governor.interval_start >= governor.duration_end {
                self.ending.get_or_insert(Ending::DurationOver);
            }
            if let Some(ending) = self.ending {
                return Ok(ending);
            }
            // An interval that only opened events is too short to expect answers in.
            if was_open || !self.events.is_open() {
                let length = length.min(Duration::from_nanos(interval.length_ns));
                self.front_end.count_silence(length);
                self.watch_worker(&mut governor, length)?;
            }
        }
    }

    fn carry_out(&mut self, governor: &mut Governor, length: Duration) -> Result<Done, Fault> {
        let end = governor.interval_start + length;
        let must_pause = self.front_end.is_silent() || governor.worker_stalled;
        self.set_active(!must_pause && !governor.is_delayed())?;
        if must_pause {
            governor.paused = true;
            self.events.close();
            self.serve_until(end)?;
            self.wait_for_front_end(governor.duration_end, length)?;
            return Ok(Done::default());
        }
        if std::mem::take(&mut self.must_reopen) {
            self.events.close();
        }
        governor.controller = governor.controller.shared_by(self.sharers);
        match governor.controller.plan() {
            Plan::Sample { duty } if self.events.is_open() => {
                governor.paused = false;
                let duty = if governor.is_delayed() { 0.0 } else { duty };
                let sampling_time = self.sample(governor, length, duty)?;
                return Ok(Done { duty: Some(duty), sampling_time });
            }
            Plan::Sample { .. } => self.attach(end)?,
            Plan::Shed => self.events.close(),
        }
        if self.events.is_open() {
            // If this fails, the watchdog finds out.
            let _ = self
                .keeper
                .worker()
                .order(&Order::Resync { time_ns: nanoseconds(clock::now()) }, &[]);
        } else {
            self.serve_until(end)?;
        }
        Ok(Done::default())
    }

    /// A stopped front end reads nothing, so however long it stays so is one interval.
    fn wait_for_front_end(&mut self, deadline: Duration, step: Duration) -> Result<(), Fault> {
        if self.front_end.is_silent() {
            self.front_end.warn(Fault::FrontEndSilent);
        }
        while self.front_end.is_silent() && self.ending.is_none() && clock::now() < deadline {
            self.serve_until(deadline.min(clock::now() + step))?;
        }
        Ok(())
    }

    /// Real-time tasks can keep this process from thinning out samples, so from now on the period must.
    fn after_starving(&mut self, late: Duration) {
        let safe_hz = ungoverned_frequency_hz(self.grant.budget, self.unit_costs.sample);
        self.must_reopen |= self.kit.slow_to_ungoverned(&mut self.sampling, safe_hz);
        let frequency_hz = self.sampling.frequency_hz;
        self.front_end.warn(Fault::Starved { late_ms: late.as_millis() as u64, frequency_hz });
    }

    fn watch_worker(&mut self, governor: &mut Governor, length: Duration) -> Result<(), Fault> {
        let health = self.keeper.worker().check(length, !self.events.is_open());
        let health =
            self.follow_the_worker_in_closing_rings().map_or_else(Health::Lost, |()| health);
        if self.keeper.worker().is_eager && !self.sampling.wakes_worker {
            self.let_samples_wake_the_worker();
            self.must_reopen = true;
        }
        if health == Health::Stalled && !governor.worker_stalled {
            self.front_end.warn(Fault::WorkerStalled);
        }
        governor.worker_stalled = health == Health::Stalled;
        let why = match health {
            Health::Well | Health::Stalled => return Ok(()),
            Health::Finished => WorkerEnd::OutOfOrder,
            Health::Lost(why) => why,
        };
        if let Events::Open(attachment) = &mut self.events {
            attachment.set_sampling(false).during(Step::ControlEvent)?;
        }
        self.residue.note_new_worker();
        self.keeper.replace(why, &self.rings, self.front_end)
    }
}

impl Governor {
    pub fn is_delayed(&self) -> bool {
        self.interval_start < self.delay_end
    }

    /// An interval ends early where the delay or the duration does.
    fn next_length(&self, usual: Duration) -> Duration {
        let boundary = if self.is_delayed() { self.delay_end } else { self.duration_end };
        usual.min(boundary.saturating_sub(self.interval_start))
    }
}
