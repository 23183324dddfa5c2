//! A collection from start to end: set up, govern, finish.

mod analyses;
mod attach;
mod births;
mod finish;
mod govern;
mod measure;
mod order;
mod residue;
mod windows;

use std::fs::File;
use std::time::Duration;

use nix::unistd::Pid;
use safeprof_policy::admin::{Key, Rule};
use safeprof_policy::controller::ungoverned_frequency_hz;
use safeprof_policy::cost::UnitCosts;
use safeprof_policy::lease::Setting;
use safeprof_policy::{Grant, Request, Scope};
use safeprof_protocol::control::{Ending, FILE_RESERVE_BYTES, Granted, Notice, Target};
use safeprof_protocol::fault::{During, Fault, Step};
use safeprof_protocol::worker::Setup;

use self::attach::Events;
pub use self::order::{Job, Order, take_slot};
use self::residue::Residue;
use crate::audit::OnRecord;
use crate::cgroups::{self, WorkerCgroup};
use crate::events::{self, Disks, Kit, Opener, Probes, Rings, Sampling};
use crate::front_end::FrontEnd;
use crate::host::Host;
use crate::privilege::Privilege;
use crate::worker::{Keeper, Limits, Recruit};
use crate::{clock, kernel, scheduling};

struct Collection<'a> {
    // Fields are dropped in this order, and sampling must be the first thing to end.
    events: Events,
    disks: Option<Disks>,
    probes: Option<Probes>,
    keeper: Keeper<'a>,
    rings: Rings,
    front_end: &'a mut FrontEnd,
    opener: Opener<'a>,
    grant: Grant,
    cgroup: Option<File>,
    /// The reserved CPUs that per-CPU events still leave alone.
    spared_cpus: Vec<usize>,
    on_record: OnRecord,
    sampling: Sampling,
    kit: Kit,
    /// Whether no CPU had too many switches in the last interval for a stack at each.
    switches_are_few: bool,
    switch_stacks_hz: u32,
    may_stop_watchdog: bool,
    unit_costs: UnitCosts,
    residue: Residue,
    /// The threads that events were last opened on.
    subjects: usize,
    /// Once set, no wait waits any more.
    ending: Option<Ending>,
    back_off: bool,
    sharers: u32,
    /// The CPUs or the rate have changed, which open events cannot follow.
    must_reopen: bool,
    _slot: Option<File>,
    warned_of_protection: bool,
}

pub fn run<'a>(
    privilege: &'a Privilege,
    host: &'a Host<'a>,
    front_end: &mut FrontEnd,
    job: Job,
) -> Result<Notice, Fault> {
    let cpus = kernel::online_cpus().during(Step::ReadHost)?;
    let mut collection =
        Collection::set_up(Opener { privilege, host, cpus: &cpus }, front_end, job)?;
    let startup_cost = collection.own_cpu_time();

    host.set_governing(true);
    let ending = collection.govern().unwrap_or_else(|fault| {
        collection.front_end.warn(fault);
        Ending::Failed
    });

    collection.events = Events::Closed;
    collection.close_instruments();
    host.set_governing(false);
    // The recording is to be finished all the same, and the last restore tries again.
    let released = host.release_settings().during(Step::RestoreHost);
    released.unwrap_or_else(|fault| collection.front_end.warn(fault));
    let cost_while_sampling = collection.own_cpu_time();
    if let Err(fault) = collection.finish() {
        collection.front_end.warn(fault);
    }
    Ok(Notice::Finished {
        ending,
        startup_cost_ns: clock::nanoseconds(startup_cost),
        finish_cost_ns: clock::nanoseconds(
            collection.own_cpu_time().saturating_sub(cost_while_sampling),
        ),
    })
}

impl<'a> Collection<'a> {
    /// Ends with events open on the target and sampling off.
    fn set_up(opener: Opener<'a>, front_end: &'a mut FrontEnd, job: Job) -> Result<Self, Fault> {
        let Job { grant, rights, target, recording, mut cgroup, slot, verbose } = job;
        let Opener { privilege, host, .. } = opener;
        let parked = if let Target::Parked { pid, .. } = target { Some(pid) } else { None };
        let limits = Limits {
            memory_bytes: grant.worker_memory_bytes,
            file_bytes: grant.file_bytes.saturating_sub(FILE_RESERVE_BYTES),
        };
        let recruit = Recruit::start(
            privilege,
            limits,
            WorkerCgroup::make(privilege, host, limits.memory_bytes),
        )?;
        if grant.scope == Scope::Cgroup {
            cgroups::prepare_for_events(host).during(Step::MakeCgroup)?;
            if let Some(command) = parked {
                cgroup = Some(cgroups::enclose(privilege, host, command).during(Step::MakeCgroup)?);
            }
        }
        let probes = grant.analyses.calls.then(|| Probes::claim(opener));
        let mut probes = probes.transpose().during(Step::SetProbe)?;
        let (mut sampling, mut kit, unit_costs) = events::choose(opener, &grant, probes.as_mut())?;
        let Rule { value, line, .. } = rights[Key::MaxFrequency];
        let ceiling_hz = value.try_into().unwrap_or(u32::MAX);
        if line.is_some() {
            kit.slow_to(&mut sampling, ceiling_hz);
        }
        let rings = Rings::largest(opener, u32::MAX)?;
        host.release_settings().during(Step::RestoreHost)?;
        sampling = sampling.fitted_to(rings.bytes, kit.rate_hz(sampling, opener.cpus));
        if grant.real_time {
            let safe_hz = ungoverned_frequency_hz(grant.budget, unit_costs.sample);
            kit.slow_to_ungoverned(&mut sampling, safe_hz);
        }
        tracing::debug!(?sampling, ?unit_costs, ring_bytes = rings.bytes, "calibrated");

        let cpus = opener.cpus.len() as u32;
        let Sampling { event, kernel_stacks, stack_copy_bytes, frequency_hz, .. } = sampling;
        front_end.tell(&Notice::Granted(Box::new(Granted {
            request: Request { frequency_hz, ..*grant },
            rights,
            level: privilege.level(),
            event,
            kernel_stacks,
            cpus,
            ring_bytes: rings.bytes,
            stack_copy_bytes,
            unit_costs,
        })));
        let setup = Setup {
            generation: 0,
            cpus,
            ring_bytes: rings.bytes,
            stack_copy_bytes,
            kernel_symbols: kernel_stacks,
            memory_limit: limits.memory_bytes,
            file_limit: limits.file_bytes,
            parked,
            verbose,
        };
        let looks = grant.analyses.looks_at_waits();
        let mut collection = Self {
            events: Events::Closed,
            disks: None,
            probes,
            keeper: recruit.put_to_work(setup, recording, looks, &rings, front_end)?,
            rings,
            front_end,
            opener,
            grant,
            cgroup,
            spared_cpus: scheduling::reserved_cpus(),
            on_record: OnRecord::new(&target),
            switch_stacks_hz: kit.switch_stacks_hz(sampling, opener.cpus, ceiling_hz),
            sampling,
            kit,
            switches_are_few: true,
            may_stop_watchdog: grant.analyses.microarch
                && host.may_write(Setting::NmiWatchdog).is_ok(),
            unit_costs,
            residue: Residue::new(),
            subjects: 1,
            ending: None,
            back_off: false,
            sharers: 1,
            must_reopen: false,
            _slot: slot,
            warned_of_protection: false,
        };
        if grant.eager_worker {
            collection.let_samples_wake_the_worker();
        }
        collection.trace_disks()?;
        collection.attach_for_the_first_time()?;
        Ok(collection)
    }

    /// Of all of safeprof's processes.
    fn own_cpu_time(&self) -> Duration {
        clock::cpu_time(Pid::this())
            + clock::cpu_time(self.front_end.pid())
            + self.keeper.cpu_time()
    }
}
