//! The control loop: carry out the controllers' plan for an interval, measure it, and report it.

use std::time::Duration;

use safeprof_protocol::control::{Activity, Ending, Interval, Notice, Timing};
use safeprof_protocol::fault::{Fault, WorkerEnd};
use safeprof_protocol::worker::WorkerCommand;

use super::Collection;
use crate::clock::{self, nanoseconds};
use crate::sampling::{IntervalFacts, Measured, State};
use crate::worker::Health;
use crate::{kernel, watchdog};

/// An interval that overruns by this much means that the supervisor was starved of CPU time.
const STARVED_AFTER: Duration = Duration::from_millis(500);
const MIN_TIME_FOR_COMMANDS: Duration = Duration::from_millis(5);

/// The control loop's state between intervals.
struct LoopState {
    interval_start: Duration,
    delay_end: Duration,
    duration_end: Duration,
    own_cpu_time: Duration,
    /// `kernel.perf_event_max_sample_rate` at the start.
    max_sample_rate: u32,
    worker_stalled: bool,
    /// Events were closed by a watchdog, not by a controller.
    paused: bool,
    has_backed_off: bool,
    has_starved: bool,
}

impl Collection<'_> {
    pub(super) fn run_control_loop(&mut self) -> Result<Ending, Fault> {
        let start = clock::now();
        let delay_end = start + self.grant.delay;
        let mut state = LoopState {
            interval_start: start,
            delay_end,
            duration_end: self
                .grant
                .duration
                .map_or(Duration::MAX, |duration| delay_end + duration),
            own_cpu_time: self.own_cpu_time(),
            max_sample_rate: kernel::max_sample_rate(),
            worker_stalled: false,
            paused: false,
            has_backed_off: false,
            has_starved: false,
        };
        self.front_end.notify(&Notice::Started { time_ns: nanoseconds(start) });
        loop {
            let outcome = self.run_interval(&mut state);
            if watchdog::take_fired() {
                // Any error since the watchdog fired came from a call on an event that it had
                // closed.
                self.after_blocking(&mut state)?;
            } else {
                outcome?;
            }
            if state.interval_start >= state.duration_end {
                self.requests.ending.get_or_insert(Ending::DurationOver);
            }
            if let Some(ending) = self.requests.ending {
                return Ok(ending);
            }
            self.revocation.check(self.host, &self.grant)?;
        }
    }

    fn run_interval(&mut self, state: &mut LoopState) -> Result<(), Fault> {
        let length = state.next_length(self.sampler.usual_interval());
        let only_opened = self.run_plan(state, length)?;
        let interval = self.report(state)?;

        let late = Duration::from_nanos(interval.length_ns).saturating_sub(length);
        let has_starved = !state.paused && late > STARVED_AFTER;
        if has_starved && !std::mem::replace(&mut state.has_starved, true) {
            let frequency_hz = self.sampler.slow_to_ungoverned();
            self.front_end.warn(Fault::Starved { late_ms: late.as_millis() as u64, frequency_hz });
        }
        // An interval that only opened events is too short to expect replies in.
        let goes_on = self.requests.ending.is_none() && state.interval_start < state.duration_end;
        if goes_on && !only_opened {
            let length = length.min(Duration::from_nanos(interval.length_ns));
            self.front_end.count_silence(length);
            self.watch_worker(state, length)?;
        }
        Ok(())
    }

    /// Runs one interval as the controllers plan it. Returns whether it ended early, having only
    /// opened events.
    fn run_plan(&mut self, state: &mut LoopState, length: Duration) -> Result<bool, Fault> {
        let end = state.interval_start + length;
        if self.front_end.is_silent() || state.worker_stalled {
            state.paused = true;
            self.sampler.pause()?;
            self.forward_notices();
            self.serve_until(end)?;
            self.wait_for_front_end(state.duration_end, length)?;
            return Ok(false);
        }
        // The events that this thread list was for have been closed. Finish it first, or new events
        // would get only its remainder.
        if self.listing.is_pending() && !self.sampler.is_any(State::Listing) {
            self.attach(end)?;
            return Ok(!self.listing.is_pending());
        }
        let (samples, is_listing) = (!state.is_delayed(), self.listing.is_pending());
        let opening =
            self.sampler.plan(self.workers.worker(), self.requests.sharers, samples, is_listing)?;
        self.forward_notices();
        let Some(stayed_open) = opening else {
            state.paused &= !self.sampler.is_any(State::Open);
            return self.sample(state.interval_start, length).map(|()| false);
        };
        self.attach(end)?;
        if self.listing.is_pending() || !self.sampler.is_any(State::Open) {
            return self.serve_until(end).map(|()| false);
        }
        if self.sampler.open_methods() == stayed_open {
            return self.sample(state.interval_start, length).map(|()| false);
        }
        // A failure here is caught by the next health check of the worker.
        let _ = self
            .workers
            .worker()
            .order(&WorkerCommand::Resync { time_ns: nanoseconds(clock::now()) }, &[]);
        Ok(true)
    }

    /// Switches sampling on and off as planned, and ends early if the interval proves too
    /// expensive.
    fn sample(&mut self, start: Duration, length: Duration) -> Result<(), Fault> {
        let poll_every = self.sampler.poll_interval();
        let poll_after = |time: Duration| poll_every.map_or(Duration::MAX, |rest| time + rest);
        let (mut next_poll, mut has_served) = (poll_after(start), false);
        for step in self.sampler.steps(length) {
            self.sampler.begin_step(step)?;
            while clock::now() < start + step.until {
                let is_before_deadline = self.serve_one(next_poll.min(start + step.until))?;
                has_served = true;
                let now = clock::now();
                let mut overspends = false;
                if is_before_deadline {
                    overspends = self.sampler.meter_overspends(
                        self.workers.worker(),
                        now - start,
                        length,
                    )?;
                } else if now >= next_poll {
                    overspends = self.sampler.analysis_events_overspend(now - start)?;
                    next_poll = poll_after(now);
                }
                if overspends || self.requests.ending.is_some() {
                    return Ok(());
                }
            }
        }
        // Our own work may have used up the interval. Without heartbeats and replies, a run of such
        // intervals would look like a hang.
        if !has_served {
            self.serve_until(clock::now() + MIN_TIME_FOR_COMMANDS)?;
        }
        Ok(())
    }

    /// Ends an interval, accounts for its cost, and reports it to the front end and the audit log.
    fn report(&mut self, state: &mut LoopState) -> Result<Interval, Fault> {
        let (start, end) = (state.interval_start, clock::now());
        let own = self.own_cpu_time().saturating_sub(state.own_cpu_time);
        // A tickless CPU throttles any event now and then. Only under real overload does the kernel
        // also lower `perf_event_max_sample_rate`.
        let throttled = self.workers.worker().take_throttled()
            && kernel::max_sample_rate() < state.max_sample_rate;
        let back_off = std::mem::take(&mut self.requests.back_off) || throttled;
        let elapsed = (end - start).max(Duration::from_nanos(1));
        let facts =
            IntervalFacts { elapsed, own: own.as_secs_f64(), back_off, is_paused: state.paused };
        let Measured { main, analysis_events } =
            self.sampler.end_interval(self.workers.worker(), facts)?;

        let (activity, in_ns) =
            (state.activity(main.was_open), |seconds: f64| (seconds * 1e9) as u64);
        let interval = Interval {
            start_ns: nanoseconds(start),
            length_ns: nanoseconds(end - start),
            activity,
            sampling_ns: nanoseconds(main.sampling_time),
            period_ns: nanoseconds(main.period),
            stack_copy_bytes: self.sampler.stack_copy_bytes(),
            target_cpu_ns: if activity == Activity::Paused { 0 } else { in_ns(main.target_cpu) },
            kernel_cost_ns: in_ns(main.kernel.total()),
            sideband_and_switch_cost_ns: in_ns(main.kernel.total() - main.cost_of_samples),
            others_cost_ns: in_ns(main.on_others),
            own_cost_ns: nanoseconds(own),
            throttled,
            lacked_sideband: main.lacked_sideband,
            analysis_events: analysis_events.map(|it| Timing {
                activity: state.activity(it.was_open),
                sampling_ns: nanoseconds(it.sampling_time),
            }),
        };
        (state.interval_start, state.own_cpu_time) = (end, state.own_cpu_time + own);
        if !main.counts.is_empty() {
            self.front_end.notify(&Notice::Counts(main.counts));
        }
        self.front_end.notify(&Notice::Interval(interval));
        self.host.audit.book(&interval);

        if back_off && !std::mem::replace(&mut state.has_backed_off, true) {
            self.host.audit.watchdog("sampling backs off, since the host is in distress");
        }
        if let Some(fault) =
            main.missed_processes.then(|| self.listing.explain_full_filter()).flatten()
        {
            self.front_end.warn(fault);
        }
        self.host.audit.check().map(|()| interval)
    }

    /// Waits until the front end responds again. A stopped front end reads no messages, so the
    /// whole wait is reported as one interval.
    fn wait_for_front_end(&mut self, deadline: Duration, step: Duration) -> Result<(), Fault> {
        if self.front_end.is_silent() {
            self.front_end.warn(Fault::FrontEndSilent);
        }
        while self.front_end.is_silent()
            && self.requests.ending.is_none()
            && clock::now() < deadline
        {
            self.serve_until(deadline.min(clock::now() + step))?;
        }
        Ok(())
    }

    /// Recovers after the watchdog thread has closed the events. The time since then is reported as
    /// a pause, and the events are reopened after it.
    fn after_blocking(&mut self, state: &mut LoopState) -> Result<(), Fault> {
        state.paused = true;
        self.sampler.close();
        self.sampler.trace_disks()?;
        self.front_end.warn(Fault::Blocked);
        self.report(state).map(drop)
    }

    fn watch_worker(&mut self, state: &mut LoopState, length: Duration) -> Result<(), Fault> {
        let worker = self.workers.worker();
        let health = worker.check(length, !self.sampler.is_any(State::Open));
        let health =
            self.sampler.finish_closing_rings(worker).map_or_else(Health::Lost, |()| health);
        self.sampler.let_samples_wake_the_worker(worker.is_eager);
        if health == Health::Stalled && !state.worker_stalled {
            self.front_end.warn(Fault::WorkerStalled);
        }
        state.worker_stalled = health == Health::Stalled;
        let why = match health {
            Health::Healthy | Health::Stalled => return Ok(()),
            Health::Finished => WorkerEnd::OutOfOrder,
            Health::Lost(why) => why,
        };
        // This fails only on events that the watchdog has closed, and the worker must be replaced
        // even so.
        let stopped = self.sampler.prepare_for_new_worker();
        self.workers.replace(why, self.sampler.rings(), self.front_end).and(stopped)
    }
}

impl LoopState {
    fn is_delayed(&self) -> bool {
        self.interval_start < self.delay_end
    }

    /// The next interval's length, cut short at the end of `--delay` or `--duration`.
    fn next_length(&self, usual: Duration) -> Duration {
        let boundary = if self.is_delayed() { self.delay_end } else { self.duration_end };
        usual.min(boundary.saturating_sub(self.interval_start))
    }

    fn activity(&self, was_open: bool) -> Activity {
        match was_open {
            _ if self.is_delayed() => Activity::Delayed,
            true => Activity::Sampling,
            false if self.paused => Activity::Paused,
            false => Activity::Shed,
        }
    }
}
