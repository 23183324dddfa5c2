//! The configuration of a collection's events.

use safeprof_policy::controller::ungoverned_frequency_hz;
use safeprof_policy::cost::UnitCosts;
use safeprof_policy::limits::RING_BYTES;
use safeprof_policy::rates::{Conditions, Rates};
use safeprof_policy::{Analysis, Grant};
use safeprof_protocol::fault::Fault;

use crate::perf::{self, EventSet, Opener, Probes, Sampling};

/// The sampling event, analysis events, rates and calibrated costs of a collection.
pub struct Setup {
    pub sampling: Sampling,
    pub event_set: EventSet,
    /// The costs without that of waking the worker.
    pub bare_costs: UnitCosts,
    pub conditions: Conditions,
    /// The method `cpu` samples CPU time, so task and cgroup events need not.
    pub has_clocks: bool,
}

impl Setup {
    /// Tests which events work on this host, and measures their costs.
    pub fn calibrate(
        opener: Opener,
        grant: &Grant,
        probes: Option<&mut Probes>,
    ) -> Result<Self, Fault> {
        let clock = perf::clock(opener, grant.kernel_stacks);
        let event_set = EventSet::choose(opener, grant, clock)?;
        let conditions = Conditions {
            samplers: event_set.samplers(opener.cpus),
            cpus: opener.cpus.len() as u32,
            ring_bytes: *RING_BYTES.end(),
            ungoverned_hz: None,
            burst_factor: 1,
        };
        let rates = Rates::decide(grant, conditions);
        let samples_cpu = grant.analyses.has(Analysis::Cpu);
        let tells_cgroups = grant.segments.is_some_and(|segments| segments.tells_cgroups);
        let clock = Sampling { samples_cpu, tells_cgroups, rates, ..clock };
        let (sampling, bare_costs) =
            perf::choose_source(opener, grant, (&event_set, clock), probes)?;
        Ok(Self { sampling, event_set, bare_costs, conditions, has_clocks: false })
    }

    /// Recomputes the rates. Returns whether they changed, in which case open events must be
    /// reopened.
    pub fn decide_rates(&mut self, grant: &Grant, conditions: Conditions) -> bool {
        let rates = Rates::decide(grant, conditions);
        if rates.switches_hz == 0 {
            self.event_set.remove_switch_stacks();
        }
        self.conditions = conditions;
        std::mem::replace(&mut self.sampling.rates, rates) != rates
    }

    /// The conditions for a supervisor that may be starved of CPU time.
    pub fn ungoverned(&self, grant: &Grant) -> Conditions {
        let ungoverned_hz = Some(ungoverned_frequency_hz(grant.budget, self.costs().sample));
        Conditions { ungoverned_hz, burst_factor: 1, ..self.conditions }
    }

    pub fn is_in_bursts(&self) -> bool {
        self.conditions.burst_factor > 1
    }

    pub fn costs(&self) -> UnitCosts {
        if self.sampling.wakes_worker { self.bare_costs.with_wake_ups() } else { self.bare_costs }
    }

    /// The sampling configuration for the methods `task` and `cgroup`.
    pub fn for_attachment(&self) -> Sampling {
        Sampling { samples_cpu: self.sampling.samples_cpu && !self.has_clocks, ..self.sampling }
    }
}
