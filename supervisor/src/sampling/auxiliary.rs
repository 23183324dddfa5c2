//! What some analyses need in addition to the sampling method: block tracepoints, uprobes, and the
//! NMI watchdog's counter.

use std::fs::File;

use safeprof_policy::cost::PROBE_SWITCH_COST;
use safeprof_policy::lease::Setting;
use safeprof_policy::limits::MAX_PROBES;
use safeprof_policy::{Analysis, Grant};
use safeprof_protocol::audit::Event;
use safeprof_protocol::fault::{During, Fault, Step};
use safeprof_protocol::worker::Source;

use super::setup::Setup;
use crate::audit::path_of;
use crate::host::Host;
use crate::perf::{Disks, Opener, Probes, Rings, Sampling};

/// The block I/O events and uprobes of a collection, and its hold on the NMI watchdog.
pub struct AuxiliaryEvents {
    disks: Option<Disks>,
    probes: Option<Probes>,
    may_stop_nmi_watchdog: bool,
}

impl AuxiliaryEvents {
    pub fn new(opener: Opener, grant: &Grant, probes: Option<Probes>) -> Self {
        let may_stop_nmi_watchdog = grant.analyses.has(Analysis::Microarch)
            && opener.host.may_write(Setting::NmiWatchdog).is_ok();
        Self { disks: None, probes, may_stop_nmi_watchdog }
    }

    pub fn trace_disks(
        &mut self,
        opener: Opener,
        rings: &Rings,
        sampling: Sampling,
    ) -> Result<(), Fault> {
        self.disks = None;
        self.disks = Some(Disks::open(opener, rings, sampling).during(Step::TraceDisks)?);
        Ok(())
    }

    pub fn add_probe(
        &mut self,
        opener: Opener,
        setup: &mut Setup,
        (file, offset): (&File, u64),
    ) -> Result<(), Fault> {
        let has_room = setup.event_set.probes() < MAX_PROBES;
        let probes = self.probes.as_mut().filter(|_| has_room).ok_or(Fault::OutOfOrder)?;
        let audit = opener.host.audit;
        audit.write(&Event::Change { what: format!("probe at {}+{offset:#x}", path_of(file)) });
        audit.check()?;
        setup
            .event_set
            .add(probes.add(opener, setup.sampling, (file, offset)).during(Step::SetProbe)?);
        setup.bare_costs.fork += setup.bare_costs.probe_fork;
        setup.bare_costs.switch += PROBE_SWITCH_COST * setup.bare_costs.probe_hit;
        Ok(())
    }

    pub fn sources(&self) -> Vec<(u64, Source)> {
        self.disks.iter().flat_map(Disks::sources).collect()
    }

    /// Turns block tracing and the hold on the NMI watchdog on or off. They stay on through gaps,
    /// but not during `--delay` or a watchdog's pause.
    pub fn set_active(&mut self, host: &Host, is_active: bool) -> Result<(), Fault> {
        self.disks.iter_mut().try_for_each(|it| it.switch(is_active)).during(Step::ControlEvent)?;
        let nmi_watchdog = Setting::NmiWatchdog;
        if is_active && self.may_stop_nmi_watchdog && !host.holds(nmi_watchdog) {
            // Stopping the NMI watchdog frees a counter. Otherwise the events are multiplexed, and
            // their counts scaled.
            self.may_stop_nmi_watchdog = host.hold(nmi_watchdog, 0).is_ok();
        } else if !is_active {
            host.release(nmi_watchdog).during(Step::RestoreHost)?;
        }
        Ok(())
    }

    /// Returns the cost of the block events in an interval in which the whole budget amounted to
    /// `income` seconds.
    pub fn settle(&mut self, income: f64, unit_cost: f64) -> Result<f64, Fault> {
        let cost = self.disks.as_mut().map(|disks| disks.settle(income, unit_cost));
        Ok(cost.transpose().during(Step::ControlEvent)?.unwrap_or(0.0))
    }

    /// Closes the events. The kernel is slow to close each uprobe, so `heartbeat` is called between
    /// them.
    pub fn close(&mut self, mut heartbeat: impl FnMut()) {
        self.disks = None;
        for anchor in self.probes.take().into_iter().flat_map(|probes| probes.anchors) {
            heartbeat();
            drop(anchor);
        }
    }
}
