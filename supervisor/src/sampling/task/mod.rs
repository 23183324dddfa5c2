//! The method `task`: events on each thread and CPU, which new threads and children inherit.
//!
//! It needs no privilege and interrupts no other task, but the events add cost to each context
//! switch and fork of the target, even while they are disabled.

mod closed_cost;
mod start_order;

use std::io;

use nix::sys::resource::{Resource, getrlimit};
use safeprof_policy::TargetKind;
use safeprof_policy::bursts::Bursts;
use safeprof_policy::controller::Controller;
use safeprof_protocol::TaskId;
use safeprof_protocol::fault::{During, Fault, Step, WorkerEnd};

use self::closed_cost::ClosedEventCost;
use self::start_order::StartOrder;
use super::windows::Windows;
use super::{Context, IntervalFacts, IntervalReport, State};
use crate::perf::Attachment;

/// The state of the method `task`.
pub struct TaskMethod {
    pub windows: Windows,
    /// Set while the front end's list of threads is pending. Sampling is off meanwhile.
    listing: Option<Listing>,
    closed_cost: ClosedEventCost,
    pub bursts: Bursts,
    /// The number of threads that events were last opened on.
    pub threads: usize,
}

/// An attach in progress.
#[derive(Default)]
struct Listing {
    /// The events opened so far, and the moment just before the first of them was opened.
    opened: Option<(Attachment, StartOrder)>,
}

impl TaskMethod {
    pub fn new(controller: Controller) -> Self {
        let (windows, closed_cost) = (Windows::new(controller), ClosedEventCost::new());
        Self { windows, listing: None, closed_cost, bursts: Bursts::default(), threads: 1 }
    }

    pub fn state(&self) -> State {
        match (&self.listing, &self.windows.events) {
            (Some(_), _) => State::Listing,
            (None, Some(_)) => State::Open,
            (None, None) => State::Closed,
        }
    }

    /// Whether any event is open, and so would miss a change of the set-up.
    pub fn has_events(&self) -> bool {
        self.windows.events.is_some() || self.listing.as_ref().is_some_and(|it| it.opened.is_some())
    }

    pub fn open(&mut self, context: &mut Context) -> Result<(), Fault> {
        match self.closed_cost.reopen_rings(context) {
            Ok(()) => self.listing = Some(Listing::default()),
            // Another profiler has taken the locked memory, so the gap goes on.
            Err(fault @ Fault::System { step: Step::MapRing, .. }) => context.warnings.push(fault),
            Err(fault) => return Err(fault),
        }
        Ok(())
    }

    pub fn start_over(&mut self) {
        self.listing = self.listing.take().map(|_| Listing::default());
    }

    /// Attaches to the threads. Returns those that were refused, each with the cause.
    pub fn add_threads(
        &mut self,
        context: &Context,
        threads: &[TaskId],
    ) -> Result<Vec<(TaskId, io::Error)>, Fault> {
        let Some(listing) = &mut self.listing else { return Ok(Vec::new()) };
        let (Context { opener, setup, .. }, mut refused) = (context, Vec::new());
        for &thread in threads {
            let is_first = listing.opened.is_none();
            let (events, first_open) = listing.opened.get_or_insert_with(|| {
                let mut events = Attachment::new(
                    TargetKind::Processes,
                    setup.for_attachment(),
                    setup.event_set.clone(),
                );
                events.meters_in_windows = setup.is_in_bursts();
                (events, StartOrder::now())
            });
            let is_old = if is_first { Ok(true) } else { first_open.is_after_start_of(thread) };
            let add = |is_old| {
                if is_old { events.add_thread(*opener, context.rings, thread) } else { Ok(()) }
            };
            match is_old.and_then(add) {
                Ok(()) => {}
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                    let per_thread = events.descriptors_per_thread(opener.cpus.len()) as u64;
                    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).during(Step::ReadHost)?;
                    return Err(Fault::OutOfDescriptors { per_thread, limit });
                }
                Err(error) => refused.push((thread, error)),
            }
        }
        Ok(refused)
    }

    pub fn end_listing(&mut self) -> Result<(), Fault> {
        let opened = self.listing.take().and_then(|listing| listing.opened);
        if let Some((mut events, _)) = opened.filter(|(events, _)| events.subjects() > 0) {
            events.start_counting().during(Step::ControlEvent)?;
            self.threads = events.subjects();
            self.windows.events = Some(events);
        }
        Ok(())
    }

    pub fn close(&mut self) {
        self.listing = None;
        self.windows.close();
    }

    pub fn end_interval(
        &mut self,
        context: &mut Context,
        facts: IntervalFacts,
    ) -> Result<IntervalReport, Fault> {
        let (elapsed, costs) = (facts.elapsed.as_secs_f64(), &context.setup.costs());
        let controller = self.windows.controller;
        match self.windows.end_open_interval(context, facts).during(Step::ControlEvent)? {
            Some((report, switches)) => {
                let tolerable = controller.max_gap_cost(report.target_cpu);
                self.closed_cost.note_switches(costs, switches, elapsed, tolerable);
                self.bursts.note(context.grant, costs, switches, report.target_cpu);
                Ok(report)
            }
            None if facts.is_paused => Ok(self.windows.end_gap(facts, 0.0)),
            None => {
                let target_cpu = self.windows.busy_cpus * elapsed;
                let tolerable = controller.max_gap_cost(target_cpu);
                let cost = self.closed_cost.cost(costs, elapsed, target_cpu, tolerable);
                if cost > tolerable && self.state() == State::Closed {
                    self.closed_cost.close_rings(context);
                }
                Ok(self.windows.end_gap(facts, cost))
            }
        }
    }

    pub fn finish_closing_rings(&mut self, context: &mut Context) -> Result<(), WorkerEnd> {
        self.closed_cost.unmap_rings_after_worker(context)
    }

    pub fn note_new_worker(&mut self) {
        self.closed_cost.note_new_worker();
    }
}
