//! What closed task events still cost.
//!
//! A task keeps its empty perf context for life, and the scheduler visits that at each switch for as
//! long as the host has any task event. The rings are such events, so a gap may have to close them too.

use std::time::Duration;

use safeprof_policy::cost::RESIDUE;
use safeprof_protocol::fault::{Fault, WorkerEnd};
use safeprof_protocol::worker::Order;

use super::Collection;
use super::attach::Events;
use crate::events::Rings;
use crate::{clock, kernel};

/// The kernel takes its hooks out of the scheduler a second after the last event has gone.
const HOOKS_LINGER: Duration = Duration::from_millis(1050);
/// Open events may have slowed the target's switches down by this much.
const MAX_SPEED_UP: f64 = 5.0;

pub struct Residue {
    /// The target's switches in a second, when events were last open.
    switch_rate: f64,
    /// Its share of the host's switches then. In a gap only those can be seen.
    share_of_host: f64,
    host_switches: Option<u64>,
    rings: RingState,
}

#[derive(Clone, Copy, PartialEq)]
enum RingState {
    Open,
    /// The worker has been told to let go of them.
    Closing,
    ClosedAt(Duration),
}

impl Residue {
    pub fn new() -> Self {
        let host_switches = kernel::context_switches();
        Self { switch_rate: 0.0, share_of_host: 1.0, host_switches, rings: RingState::Open }
    }

    /// Since the last call. Reading them is not free, so it is done only where they matter.
    fn host_switches(&mut self, matter: bool) -> Option<f64> {
        let now = matter.then(kernel::context_switches).flatten();
        let before = std::mem::replace(&mut self.host_switches, now);
        Some(now?.saturating_sub(before?) as f64)
    }

    /// A new worker has been given whatever rings there are.
    pub fn note_new_worker(&mut self) {
        if self.rings == RingState::Closing {
            self.rings = RingState::Open;
        }
    }
}

impl Collection<'_> {
    pub(super) fn note_switches(&mut self, switches: f64, elapsed: f64, tolerable: f64) {
        let matter = self.unit_costs.switch_after_closing * switches * MAX_SPEED_UP > tolerable;
        let on_host = self.residue.host_switches(matter);
        self.residue.switch_rate = switches / elapsed.max(f64::EPSILON);
        self.residue.share_of_host = on_host.map_or(1.0, |on_host| (switches / on_host).min(1.0));
    }

    /// The cost of an interval with closed events. Above `tolerable`, this closes the rings.
    pub(super) fn residue_cost(&mut self, elapsed: f64, target_cpu: f64, tolerable: f64) -> f64 {
        let (unit, residue) = (self.unit_costs.switch_after_closing, &mut self.residue);
        let as_before = residue.switch_rate * elapsed;
        let on_host = residue.host_switches(unit * as_before * MAX_SPEED_UP > tolerable);
        if matches!(residue.rings, RingState::ClosedAt(time) if clock::now() > time + HOOKS_LINGER)
        {
            return 0.0;
        }
        let switches = on_host.map_or(as_before, |on_host| on_host * residue.share_of_host);
        let cost = (unit * switches).min(RESIDUE * target_cpu);
        if cost > tolerable
            && residue.rings == RingState::Open
            && matches!(self.events, Events::Closed)
            // These write to the rings in gaps too.
            && self.disks.is_none()
        {
            residue.rings = RingState::Closing;
            self.keeper.worker().order_rings_closed();
        }
        cost
    }

    /// We must be the last to unmap a ring, or the kernel goes on charging us for its locked memory.
    pub(super) fn follow_the_worker_in_closing_rings(&mut self) -> Result<(), WorkerEnd> {
        if self.residue.rings == RingState::Closing && self.keeper.worker().says_rings_are_closed()
        {
            self.residue.rings = RingState::ClosedAt(clock::now());
            // A worker that kept each set would lock ever more memory with our privilege.
            if !self.rings.close() {
                return Err(WorkerEnd::OutOfOrder);
            }
        }
        Ok(())
    }

    pub(super) fn reopen_rings(&mut self) -> Result<(), Fault> {
        match self.residue.rings {
            RingState::Open => return Ok(()),
            RingState::Closing => {}
            RingState::ClosedAt(_) => {
                let rings = Rings::of_size(self.opener, self.rings.bytes);
                self.after_opening()?;
                self.rings = rings?;
            }
        }
        self.residue.rings = RingState::Open;
        for ring in self.rings.for_the_worker() {
            let _ = self.keeper.worker().order(&Order::Ring, &[ring]);
        }
        Ok(())
    }
}
