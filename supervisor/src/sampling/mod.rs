//! Everything that a collection has open in the kernel: its methods' events, their ring buffers,
//! block tracepoints and uprobes. This module talks to the worker, but never to the front end.

mod auxiliary;
mod cgroup;
mod choice;
pub mod cpu;
mod cpus;
mod interval;
mod method;
mod setup;
mod task;
mod windows;

use std::fs::File;
use std::io;
use std::time::Duration;

use safeprof_policy::admin::Rights;
use safeprof_policy::lease::Setting;
use safeprof_policy::rates::Conditions;
use safeprof_policy::{Analysis, Grant, Method as Kind, Request};
use safeprof_protocol::TaskId;
use safeprof_protocol::control::Granted;
use safeprof_protocol::fault::{During, Fault, Step, WorkerEnd};
use safeprof_protocol::worker::Source;

use self::auxiliary::AuxiliaryEvents;
use self::choice::Choice;
use self::cpus::Cpus;
pub use self::interval::Measured;
use self::method::{Context, IntervalReport, Method};
pub use self::method::{IntervalFacts, State};
use self::setup::Setup;
use crate::clock;
use crate::perf::{Opener, Owner, Probes, Rings};
use crate::scheduling;
use crate::worker::Worker;

/// Each change reopens the events, which a compromised worker must not be able to order often.
const MIN_WAKING_TIME: Duration = Duration::from_secs(10);

/// The owner of a collection's events and ring buffers.
pub struct Sampler<'a> {
    // Fields are dropped in this order, and sampling must be the first thing to end.
    methods: Vec<Method<'a>>,
    auxiliary: AuxiliaryEvents,
    shared: Shared<'a>,
    /// The set-up has changed, so the events must be reopened.
    must_reopen: bool,
    /// When samples last began to wake the worker.
    waking_since: Duration,
}

/// The state that all methods share.
struct Shared<'a> {
    opener: Opener<'a>,
    grant: Grant,
    cgroup: Option<File>,
    setup: Setup,
    cpus: Cpus,
    rings: Rings,
    keeps_rings: bool,
    warnings: Vec<Fault>,
}

impl<'a> Shared<'a> {
    fn context<'b>(&'b mut self, worker: &'b mut Worker<'a>) -> Context<'a, 'b> {
        let Self { opener, grant, cgroup, setup, cpus, rings, keeps_rings, warnings } = self;
        let (opener, cgroup, keeps_rings) = (*opener, cgroup.as_ref(), *keeps_rings);
        Context { opener, grant, cgroup, setup, cpus, rings, keeps_rings, worker, warnings }
    }
}

impl<'a> Sampler<'a> {
    /// Calibrates, chooses the method, maps its rings and decides its rates. No event is opened on
    /// the target yet.
    pub fn prepare(
        opener: Opener<'a>,
        (grant, rights): (Grant, Rights),
        cgroup: Option<File>,
    ) -> Result<(Self, Granted), Fault> {
        let probes = grant.analyses.has(Analysis::Calls).then(|| Probes::claim(opener));
        let mut probes = probes.transpose().during(Step::SetProbe)?;
        let mut setup = Setup::calibrate(opener, &grant, probes.as_mut())?;
        setup.sampling.wakes_worker = grant.eager_worker;

        let Choice { kind, obstacle, methods } =
            choice::choose(opener, &grant, &setup, cgroup.as_ref())?;
        setup.has_clocks = kind == Kind::Cpu;
        let owner = if setup.has_clocks { Owner::Cpus } else { Owner::Supervisor };
        let rings = Rings::largest(opener, owner, u32::MAX)?;
        opener.host.release_settings().during(Step::RestoreHost)?;

        let conditions = if grant.real_time { setup.ungoverned(&grant) } else { setup.conditions };
        setup.decide_rates(&grant, Conditions { ring_bytes: rings.bytes, ..conditions });
        tracing::debug!(%kind, sampling = ?setup.sampling, costs = ?setup.costs(), rings.bytes, "calibrated");

        let granted = Granted {
            request: Request { frequency_hz: setup.sampling.rates.cpu_hz, ..*grant },
            rights,
            level: opener.privilege.level(),
            method: kind,
            obstacle,
            event: setup.sampling.event,
            kernel_stacks: setup.sampling.kernel_stacks,
            cpus: opener.cpus.len() as u32,
            ring_bytes: rings.bytes,
            stack_copy_bytes: setup.sampling.rates.stack_copy_bytes,
            unit_costs: setup.costs(),
        };
        let (auxiliary, cpus) =
            (AuxiliaryEvents::new(opener, &grant, probes), Cpus::new(opener.cpus));
        let (keeps_rings, warnings) = (grant.disk_requests, Vec::new());
        let shared = Shared { opener, grant, cgroup, setup, cpus, rings, keeps_rings, warnings };
        let mut sampler =
            Self { methods, auxiliary, shared, must_reopen: false, waking_since: Duration::ZERO };
        sampler.begin_in_bursts_if_due();
        Ok((sampler, granted))
    }

    pub fn rings(&self) -> &Rings {
        &self.shared.rings
    }

    pub fn is_any(&self, state: State) -> bool {
        self.methods.iter().any(|method| method.state() == state)
    }

    pub fn open_methods(&self) -> usize {
        self.methods.iter().filter(|method| method.state() == State::Open).count()
    }

    /// Opens the events of each method that is closed.
    pub fn open(&mut self, worker: &mut Worker<'a>) -> Result<(), Fault> {
        let mut closed = self.methods.iter_mut().filter(|method| method.state() == State::Closed);
        closed.try_for_each(|method| method.open(&mut self.shared.context(worker)))?;
        self.after_opening()
    }

    /// Attaches to the threads. Returns those that were refused, each with the cause.
    pub fn add_threads(
        &mut self,
        worker: &mut Worker<'a>,
        threads: &[TaskId],
    ) -> Result<Vec<(TaskId, io::Error)>, Fault> {
        let mut refused = Vec::new();
        for method in &mut self.methods {
            refused.extend(method.add_threads(&self.shared.context(worker), threads)?);
        }
        self.after_opening().map(|()| refused)
    }

    /// Adds a launched command, which is waiting in its new cgroup, to the BPF filter.
    pub fn admit_command(&mut self, command: TaskId) -> Result<(), Fault> {
        let Some(Method::Cpu(cpu)) = self.methods.first_mut() else { return Ok(()) };
        cpu.admit_command(self.shared.opener.privilege, command).during(Step::UseBpf)
    }

    /// Restarts the listing, because threads were created during it. Only task events could end up
    /// on a thread twice.
    pub fn start_over(&mut self) {
        self.task().into_iter().for_each(|task| task.start_over());
    }

    pub fn end_listing(&mut self, worker: &mut Worker<'a>) -> Result<(), Fault> {
        self.methods
            .iter_mut()
            .try_for_each(|it| it.end_listing(&mut self.shared.context(worker)))?;
        self.after_opening()
    }

    /// The id and source of each event whose samples the worker cannot identify by itself.
    pub fn sources(&mut self) -> Vec<(u64, Source)> {
        let mut all = self.auxiliary.sources();
        all.extend(
            self.windows()
                .and_then(|it| it.events.as_ref())
                .into_iter()
                .flat_map(|it| it.sources()),
        );
        all
    }

    /// Closes the methods' events, as for a gap.
    pub fn close(&mut self) {
        self.methods.iter_mut().for_each(Method::close);
    }

    /// Closes all events for good, after forwarding the sideband records for the last samples.
    pub fn end(&mut self, worker: &mut Worker<'a>, heartbeat: impl FnMut()) {
        // Closing stops sampling too, so a failure here only loses some names.
        let _ = self.stop_sampling().and_then(|()| self.relay(worker));
        self.close();
        self.auxiliary.close(heartbeat);
    }

    /// Allows events on an isolated CPU, because the target runs there.
    pub fn cover(&mut self, cpu: usize) {
        // A caller who may profile only their own processes gets no clock outside their cpuset.
        let Shared { opener, grant, cpus, .. } = &mut self.shared;
        let is_confined =
            grant.target.non_bpf_method() == Kind::Task && opener.privilege.exceeds_caller();
        let is_new = (!is_confined || scheduling::cpuset_has(cpu)) && cpus.cover(cpu);
        self.must_reopen |= is_new && self.methods.iter().any(|it| matches!(it, Method::Cgroup(_)));
    }

    pub fn set_affinity(&mut self, cpus: Vec<u16>) {
        self.shared.cpus.set_affinity(cpus);
    }

    /// Adds a uprobe. If threads are attached already, it takes effect when their events are
    /// reopened.
    pub fn add_probe(&mut self, file: &File, offset: u64) -> Result<(), Fault> {
        self.auxiliary.add_probe(self.shared.opener, &mut self.shared.setup, (file, offset))?;
        self.must_reopen |= self.task().is_some_and(|task| task.has_events());
        self.after_opening()
    }

    /// Opens the block tracepoints. A failure is only a warning, since the kernel's disk statistics
    /// are still recorded.
    pub fn trace_disks(&mut self) -> Result<(), Fault> {
        let Shared { opener, grant, setup, cpus, rings, warnings, .. } = &mut self.shared;
        if grant.disk_requests {
            let opener = Opener { cpus: &cpus.unreserved(), ..*opener };
            warnings.extend(self.auxiliary.trace_disks(opener, rings, setup.sampling).err());
        }
        self.after_opening()
    }

    /// Wakes the worker on every sample while it is eager, so that it can read interpreter frames
    /// before they change.
    pub fn let_samples_wake_the_worker(&mut self, is_eager: bool) {
        let Shared { setup, grant, .. } = &mut self.shared;
        let (now, was_waking) = (clock::now(), setup.sampling.wakes_worker);
        let is_held = was_waking && now < self.waking_since + MIN_WAKING_TIME;
        setup.sampling.wakes_worker = is_eager || is_held || grant.eager_worker;
        self.must_reopen |= setup.sampling.wakes_worker != was_waking;
        if !was_waking {
            self.waking_since = now;
        }
    }

    /// Lowers the rate until the period alone keeps the budget, since real-time tasks can keep the
    /// control loop from running. Returns the new rate.
    pub fn slow_to_ungoverned(&mut self) -> u32 {
        let Shared { setup, grant, .. } = &mut self.shared;
        self.must_reopen |= setup.decide_rates(grant, setup.ungoverned(grant));
        setup.sampling.rates.cpu_hz
    }

    /// Unmaps the rings once the worker says that it has. Fails if the worker has kept one mapped.
    pub fn finish_closing_rings(&mut self, worker: &mut Worker<'a>) -> Result<(), WorkerEnd> {
        self.methods.iter_mut().try_for_each(|method| match method {
            Method::Task(task) => task.finish_closing_rings(&mut self.shared.context(worker)),
            Method::Cgroup(_) | Method::Cpu(_) => Ok(()),
        })
    }

    /// Closes the events before a worker is replaced. That can take seconds, during which the
    /// control loop does not run. Also, until its `exec` the new worker has copies of all
    /// descriptors, and could be stopped there.
    pub fn prepare_for_new_worker(&mut self) -> Result<(), Fault> {
        self.task().into_iter().for_each(|task| task.note_new_worker());
        self.pause()
    }

    pub fn take_warnings(&mut self) -> Vec<Fault> {
        std::mem::take(&mut self.shared.warnings)
    }

    fn after_opening(&self) -> Result<(), Fault> {
        self.shared.opener.host.release(Setting::Paranoid).during(Step::RestoreHost)
    }

    fn windows(&mut self) -> Option<&mut windows::Windows> {
        self.methods.iter_mut().find_map(Method::windows)
    }

    fn task(&mut self) -> Option<&mut task::TaskMethod> {
        self.methods
            .iter_mut()
            .find_map(|it| if let Method::Task(task) = it { Some(&mut **task) } else { None })
    }
}
