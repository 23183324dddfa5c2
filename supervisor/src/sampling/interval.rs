//! The sampler's part in a control interval: planning it, enabling and disabling events during it,
//! and accounting for it.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use safeprof_policy::Analysis;
use safeprof_policy::rates::Conditions;
use safeprof_policy::schedule::{self, Step as Window};
use safeprof_protocol::fault::{During, Fault, Step};

use super::{IntervalFacts, IntervalReport, Method, Sampler, Shared, State};
use crate::worker::Worker;

/// The results of one interval, for all methods.
pub struct Measured {
    /// The chosen method's report, with the costs of all events.
    pub main: IntervalReport,
    /// The report for other analyses' events, if they run beside the method `cpu`.
    pub analysis_events: Option<IntervalReport>,
}

impl<'a> Sampler<'a> {
    pub fn usual_interval(&mut self) -> Duration {
        let (budget, jitter) = (self.shared.grant.budget, fastrand::f64());
        match self.methods.last() {
            Some(Method::Cpu(_)) => schedule::interval_length_for_clocks(budget, jitter),
            Some(Method::Task(task)) => schedule::interval_length(budget, task.threads, jitter),
            _ => schedule::interval_length(budget, 1, jitter),
        }
    }

    pub fn stack_copy_bytes(&self) -> u32 {
        self.shared.setup.sampling.rates.stack_copy_bytes
    }

    pub fn slow_bursts_down(&mut self) {
        if self.shared.setup.is_in_bursts() {
            self.task().into_iter().for_each(|task| task.bursts.slow_down());
        }
    }

    /// Closes the methods' events and disables the others, while the front end or the worker is
    /// unresponsive.
    pub fn pause(&mut self) -> Result<(), Fault> {
        self.close();
        self.auxiliary.set_active(self.shared.opener.host, false)
    }

    /// Opens and closes events as their controllers decide. If any are being opened, it returns how
    /// many methods have stayed open. Nothing is opened during a thread listing, since it would get
    /// only the rest of the list.
    pub fn plan(
        &mut self,
        worker: &mut Worker<'a>,
        sharers: u32,
        samples: bool,
        is_listing: bool,
    ) -> Result<Option<usize>, Fault> {
        self.auxiliary.set_active(self.shared.opener.host, samples)?;
        self.must_reopen |= self.follow_bursts(samples);
        let must_reopen = !is_listing && std::mem::take(&mut self.must_reopen);
        let sharers = sharers.saturating_mul(self.methods.len() as u32);
        let (mut is_opening, mut stayed_open) = (false, 0);
        for method in &mut self.methods {
            let context = &mut self.shared.context(worker);
            if must_reopen {
                method.renew(context)?;
            }
            if !method.plan(context, sharers, samples)? {
                method.close();
            } else if method.state() == State::Open {
                stayed_open += 1;
            } else {
                if method.state() == State::Closed && !is_listing {
                    method.open(context)?;
                }
                is_opening |= method.state() != State::Closed;
            }
        }
        self.after_opening().map(|()| is_opening.then_some(stayed_open))
    }

    /// When sampling is to be on and off in an interval of this length.
    pub fn steps(&mut self, length: Duration) -> Vec<Window> {
        let most = match self.shared.grant.analyses.has(Analysis::Memory) {
            true => schedule::WINDOWS_FOR_FAULTS,
            false if self.shared.setup.is_in_bursts() => schedule::WINDOWS_FOR_BURSTS,
            false if self.shared.setup.sampling.wakes_worker => schedule::WINDOWS_FOR_RUNTIMES,
            false => schedule::USUAL_WINDOWS,
        };
        let whole = || vec![Window { sampling: true, until: length }];
        self.windows().map_or_else(whole, |windows| windows.steps(length, most))
    }

    pub fn begin_step(&mut self, step: Window) -> Result<(), Fault> {
        let mut windows = self.windows().into_iter();
        windows.try_for_each(|it| it.set_sampling(step.sampling)).during(Step::ControlEvent)
    }

    pub(super) fn stop_sampling(&mut self) -> Result<(), Fault> {
        self.methods.iter_mut().try_for_each(|method| match method {
            Method::Cpu(cpu) => cpu.stop_clocks(),
            Method::Task(_) | Method::Cgroup(_) => Ok(()),
        })?;
        self.begin_step(Window { sampling: false, until: Duration::ZERO })
    }

    /// The ring buffers that the supervisor must poll.
    pub fn rings_to_watch(&self) -> Vec<BorrowedFd<'_>> {
        let (rings, mut watched) = (&self.shared.rings, Vec::new());
        for method in &self.methods {
            match method {
                Method::Cpu(_) => watched.extend(rings.sidebands().chain(rings.for_the_worker())),
                _ if method.state() == State::Open => watched.extend(rings.meters()),
                _ => {}
            }
        }
        watched
    }

    /// Forwards sideband records. With the method `cpu`, the worker reads further samples only
    /// after this.
    pub fn relay(&mut self, worker: &mut Worker<'a>) -> Result<(), Fault> {
        match self.methods.first_mut() {
            Some(Method::Cpu(cpu)) => cpu.relay(&mut self.shared.context(worker), false),
            _ => Ok(()),
        }
    }

    /// Whether an interval that was planned for `length` has cost so much that it should end after
    /// `elapsed`.
    pub fn meter_overspends(
        &mut self,
        worker: &mut Worker<'a>,
        elapsed: Duration,
        length: Duration,
    ) -> Result<bool, Fault> {
        let Some(windows) = self.methods.iter_mut().find_map(Method::windows) else {
            return Ok(false);
        };
        windows
            .meter_overspends(&mut self.shared.context(worker), elapsed, length)
            .during(Step::ControlEvent)
    }

    /// How often to read the counters of page faults and uprobes, which fill no ring that could
    /// wake us.
    pub fn poll_interval(&mut self) -> Option<Duration> {
        let (analyses, budget) = (self.shared.grant.analyses, self.shared.grant.budget);
        let windows = self
            .windows()
            .filter(|_| analyses.has(Analysis::Memory) || analyses.has(Analysis::Calls))?;
        Some(schedule::poll_interval(budget, windows.samplers()))
    }

    pub fn analysis_events_overspend(&mut self, elapsed: Duration) -> Result<bool, Fault> {
        let Some(windows) = self.methods.iter_mut().find_map(Method::windows) else {
            return Ok(false);
        };
        windows.analysis_events_overspend(&self.shared.setup, elapsed).during(Step::ControlEvent)
    }

    pub fn end_interval(
        &mut self,
        worker: &mut Worker<'a>,
        facts: IntervalFacts,
    ) -> Result<Measured, Fault> {
        let income = self.shared.grant.budget.fraction() * facts.elapsed.as_secs_f64();
        let of_disks = self.auxiliary.settle(income, self.shared.setup.costs().event_sample)?;
        let each =
            IntervalFacts { own: (facts.own + of_disks) / self.methods.len() as f64, ..facts };
        let mut accounts = self
            .methods
            .iter_mut()
            .map(|it| it.end_interval(&mut self.shared.context(worker), each));
        let mut main = accounts.next().transpose()?.unwrap_or_default();
        let mut analysis_events = accounts.next().transpose()?;
        main.on_others += of_disks;
        if let Some(analysis_events) = &mut analysis_events {
            main.kernel.sampling += analysis_events.kernel.sampling;
            main.kernel.presence += analysis_events.kernel.presence;
            main.counts.append(&mut analysis_events.counts);
        }
        Ok(Measured { main, analysis_events })
    }

    /// Starts in bursts if the measured load calls for them. For a target that switches often, one
    /// interval at the usual rate can use several seconds' budget.
    pub(super) fn begin_in_bursts_if_due(&mut self) {
        let (grant, costs) = (self.shared.grant, self.shared.setup.costs());
        if let Some(task) = self.task() {
            task.bursts.note(&grant, &costs, grant.load.switches_hz.into(), 1.0);
        }
        self.follow_bursts(true);
    }

    /// Updates the burst factor, and returns whether the rate has changed, which requires reopening
    /// the events. There are no bursts beside other samplers, whose rate they would use up, or if
    /// we may be starved and unable to end one.
    fn follow_bursts(&mut self, samples: bool) -> bool {
        let Shared { setup, grant, .. } = &mut self.shared;
        let are_possible =
            setup.event_set.entries.is_empty() && setup.conditions.ungoverned_hz.is_none();
        let burst_factor = match &self.methods[..] {
            [Method::Task(task)] if samples && are_possible && grant.allows_bursts => {
                task.bursts.factor()
            }
            _ => 1,
        };
        let has_changed = burst_factor != setup.conditions.burst_factor;
        if has_changed {
            setup.decide_rates(grant, Conditions { burst_factor, ..setup.conditions });
            tracing::debug!(burst_factor, rates = ?setup.sampling.rates, "bursts");
        }
        has_changed
    }
}
