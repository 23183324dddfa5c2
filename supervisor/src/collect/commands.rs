//! The collection's event loop: it polls the front end's socket and the ring buffers, and handles
//! both.

use std::os::fd::AsFd;
use std::time::Duration;

use safeprof_protocol::TaskId;
use safeprof_protocol::control::{Command, Ending, Notice};
use safeprof_protocol::fault::Fault;

use super::Collection;
use crate::front_end::Wakeup;
use crate::sampling::State;
use crate::{clock, watchdog};

/// More than any run can use, and little enough that sums cannot overflow.
const MAX_HELPERS_TIME: Duration = Duration::from_secs(u32::MAX as u64);

/// The state that the front end's commands have set.
pub struct Requests {
    /// Once this is set, every wait returns immediately.
    pub ending: Option<Ending>,
    pub back_off: bool,
    pub sharers: u32,
    pub helpers: Duration,
}

impl Collection<'_> {
    /// Receives the list of threads, if the sampler is waiting for one. It stops at the deadline,
    /// and a later call resumes.
    pub(super) fn attach(&mut self, deadline: Duration) -> Result<(), Fault> {
        if !self.listing.is_pending() && self.sampler.is_any(State::Listing) {
            self.listing.begin();
            self.front_end.notify(&Notice::WantThreads);
        }
        while self.listing.is_pending() && self.serve_one(deadline)? {}
        // A failure here is caught by the next health check of the worker.
        let _ = self.workers.set_sources(self.sampler.sources());
        self.forward_notices();
        Ok(())
    }

    /// Handles the front end's commands until the deadline, or until the collection is to end.
    pub(super) fn serve_until(&mut self, deadline: Duration) -> Result<(), Fault> {
        while self.serve_one(deadline)? {}
        Ok(())
    }

    /// Waits for one command or for a ring buffer to reach its watermark, and handles it. Returns
    /// whether there is time for more.
    pub(super) fn serve_one(&mut self, deadline: Duration) -> Result<bool, Fault> {
        if self.requests.ending.is_some() {
            return Ok(false);
        }
        self.host.heartbeat();
        let wake_at = deadline.min(clock::now() + watchdog::HEARTBEAT_INTERVAL);
        let (wakeup, ring_is_filling) =
            self.front_end.wait(wake_at, &self.sampler.rings_to_watch())?;
        if ring_is_filling {
            self.sampler.relay(self.workers.worker())?;
        }
        match wakeup {
            Wakeup::Nothing => {}
            Wakeup::End(ending) => self.requests.ending = Some(ending),
            Wakeup::Command(command) => self.handle_command(command)?,
            Wakeup::AddProbe(file, offset) => self.sampler.add_probe(&file, offset)?,
        }
        // A flood of commands must not delay the control loop's next step.
        Ok(clock::now() < deadline)
    }

    fn handle_command(&mut self, command: Command) -> Result<(), Fault> {
        match command {
            Command::Ack { back_off, sharers, helpers } => {
                self.requests.back_off |= back_off;
                self.requests.sharers = sharers;
                // It only grows, so that it cannot offset other costs.
                self.requests.helpers = helpers.clamp(self.requests.helpers, MAX_HELPERS_TIME);
            }
            Command::AddCpu { cpu } => self.sampler.cover(cpu),
            Command::Affinity(cpus) => self.sampler.set_affinity(cpus),
            Command::SlowerBursts => self.sampler.slow_bursts_down(),
            Command::ListMappings(task) => self.list_mappings(task),
            Command::Threads(threads) => self.add_threads(threads)?,
            Command::RestartListing => {
                self.listing.end()?;
                self.listing.begin();
                self.sampler.start_over();
                self.front_end.notify(&Notice::WantThreads);
            }
            Command::NoMoreThreads => {
                self.listing.end()?;
                self.sampler.end_listing(self.workers.worker())?;
            }
            _ => return Err(Fault::OutOfOrder),
        }
        Ok(())
    }

    fn list_mappings(&mut self, task: TaskId) {
        match self.mappings.of(self.host.privilege, task) {
            Ok(list) => self.front_end.notify_with(&Notice::Mappings(Ok(())), &[list.as_fd()]),
            Err(error) => self.front_end.notify(&Notice::Mappings(Err(error.into()))),
        }
    }

    fn add_threads(&mut self, threads: Vec<TaskId>) -> Result<(), Fault> {
        let threads = self.listing.add(threads, self.host.audit)?;
        for (thread, error) in self.sampler.add_threads(self.workers.worker(), &threads)? {
            self.listing.explain(thread, error)?.into_iter().for_each(|it| self.front_end.warn(it));
        }
        self.forward_notices();
        self.front_end.notify(&Notice::WantThreads);
        Ok(())
    }

    pub(super) fn forward_notices(&mut self) {
        self.sampler.take_warnings().into_iter().for_each(|fault| self.front_end.warn(fault));
        self.front_end.relay(self.host);
    }
}
