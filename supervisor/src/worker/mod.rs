//! Keeps a worker running: starts it, watches it, and replaces it at a bounded rate.

mod process;
mod program;

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use safeprof_policy::limits::{MAX_WORKER_REPLACEMENTS, SETTLED_WORKER_AGE};
use safeprof_protocol::control::Notice;
use safeprof_protocol::fault::{During, Fault, Step, WorkerEnd};
use safeprof_protocol::worker::{MAX_SOURCES_PER_MESSAGE, Setup, Source, WorkerCommand};
use safeprof_protocol::{WrappedDescriptor, socket_pair};

pub use self::process::{Health, Limits, Worker};
use crate::cgroups::WorkerCgroup;
use crate::clock;
use crate::front_end::FrontEnd;
use crate::host::Host;
use crate::perf::Rings;
use crate::privilege::{self, Privilege};

/// A started worker, with what is needed to start a replacement. It enters its sandbox while the
/// supervisor does other things.
pub struct WorkerProcess<'a> {
    privilege: &'a Privilege,
    host: &'a Host<'a>,
    program: File,
    limits: Limits,
    cgroup: WorkerCgroup,
    worker: Worker<'a>,
}

/// The current worker, with the configuration and descriptors to hand to each replacement.
pub struct WorkerManager<'a> {
    current: WorkerProcess<'a>,
    setup: Setup,
    recording: WrappedDescriptor,
    samples_off_cpu: bool,
    sources: Vec<(u64, Source)>,
    replaced_in_a_row: u32,
    replaced_at: Duration,
    /// The last worker is gone, and will not be replaced.
    exhausted: bool,
}

fn lost(why: WorkerEnd) -> Fault {
    Fault::WorkerLost { why, replaced: false }
}

fn send_sources(worker: &mut Worker, sources: &[(u64, Source)]) -> Result<(), WorkerEnd> {
    sources.chunks(MAX_SOURCES_PER_MESSAGE).enumerate().try_for_each(|(index, ids)| {
        worker.order(&WorkerCommand::Sources { are_first: index == 0, ids: ids.to_vec() }, &[])
    })
}

impl<'a> WorkerProcess<'a> {
    pub fn start(
        privilege: &'a Privilege,
        host: &'a Host<'a>,
        limits: Limits,
        cgroup: WorkerCgroup,
    ) -> Result<Self, Fault> {
        let program = program::open(privilege)?;
        let worker = Worker::start(privilege, &program, limits).during(Step::StartWorker)?;
        Ok(Self { privilege, host, program, limits, cgroup, worker })
    }

    /// Moves the worker into its cgroup, and returns whether that worked. It has its rlimits either
    /// way.
    pub fn enter_cgroup(&self) -> bool {
        self.cgroup.admit(self.privilege, self.worker.id()).is_ok()
    }

    /// Waits until the worker is sandboxed. Returns whether the sandbox includes Landlock.
    pub fn wait_until_confined(&mut self, front_end: &mut FrontEnd) -> Result<bool, Fault> {
        let stay_alive = || {
            self.host.heartbeat();
            front_end.notify(&Notice::Alive);
        };
        self.worker.wait_until_confined(stay_alive).map_err(lost)
    }

    pub fn set_up(
        self,
        setup: Setup,
        recording: WrappedDescriptor,
        samples_off_cpu: bool,
        rings: &Rings,
        front_end: &mut FrontEnd,
    ) -> Result<WorkerManager<'a>, Fault> {
        let mut workers = WorkerManager {
            current: self,
            setup,
            recording,
            samples_off_cpu,
            sources: Vec::new(),
            replaced_in_a_row: 0,
            replaced_at: Duration::ZERO,
            exhausted: false,
        };
        workers.send_setup(rings, front_end)?;
        Ok(workers)
    }
}

impl<'a> WorkerManager<'a> {
    /// Hands over the descriptors, once the worker is sandboxed.
    fn send_setup(&mut self, rings: &Rings, front_end: &mut FrontEnd) -> Result<(), Fault> {
        self.current.wait_until_confined(front_end)?;
        self.current.enter_cgroup();
        let WorkerProcess { privilege, worker, .. } = &mut self.current;
        let (for_worker, for_front_end) = socket_pair().during(Step::StartWorker)?;
        let files = [self.recording.as_fd(), for_worker.as_fd()];
        // The kernel decides at `open` whether a reader sees addresses.
        let open_symbols =
            || privilege.with(privilege::TO_SEE_KERNEL_ADDRESSES, || File::open("/proc/kallsyms"));
        let symbols = self.setup.kernel_symbols.then(open_symbols).and_then(Result::ok);
        let setup = Setup { kernel_symbols: symbols.is_some(), ..self.setup };
        worker.order(&WorkerCommand::Setup(setup), &files).map_err(lost)?;
        if let Some(symbols) = symbols {
            worker.order(&WorkerCommand::KernelSymbols, &[symbols.as_fd()]).map_err(lost)?;
        }
        send_sources(worker, &self.sources).map_err(lost)?;
        let off_cpu =
            self.samples_off_cpu.then(socket_pair).transpose().during(Step::StartWorker)?;
        if let Some((for_worker, _)) = &off_cpu {
            worker.order(&WorkerCommand::OffCpuSocket, &[for_worker.as_fd()]).map_err(lost)?;
        }
        rings
            .for_the_worker()
            .try_for_each(|ring| worker.order(&WorkerCommand::Ring, &[ring]))
            .map_err(lost)?;
        let sockets = [&for_front_end].into_iter().chain(off_cpu.iter().map(|(_, ours)| ours));
        let sockets: Vec<_> = sockets.map(AsFd::as_fd).collect();
        front_end.notify_with(&Notice::WorkerStarted { pid: worker.id() }, &sockets);
        Ok(())
    }

    pub fn set_sources(&mut self, sources: Vec<(u64, Source)>) -> Result<(), WorkerEnd> {
        self.sources = sources;
        send_sources(&mut self.current.worker, &self.sources)
    }

    pub fn replace(
        &mut self,
        mut why: WorkerEnd,
        rings: &Rings,
        front_end: &mut FrontEnd,
    ) -> Result<(), Fault> {
        if clock::now() > self.replaced_at + SETTLED_WORKER_AGE {
            self.replaced_in_a_row = 0;
        }
        (self.exhausted, self.replaced_at) = (true, clock::now());
        while self.exhausted {
            let WorkerProcess { privilege, program, limits, cgroup, worker, .. } =
                &mut self.current;
            worker.kill();
            if cgroup.ran_out_of_memory() {
                why = WorkerEnd::OutOfMemory;
            }
            if self.replaced_in_a_row >= MAX_WORKER_REPLACEMENTS || front_end.is_gone() {
                return Err(lost(why));
            }
            self.replaced_in_a_row += 1;
            front_end.warn(Fault::WorkerLost { why, replaced: true });
            *worker = Worker::start(privilege, program, *limits).during(Step::StartWorker)?;
            self.setup = Setup {
                generation: self.setup.generation + 1,
                parked: None,
                preloads_kernel_symbols: false,
                ..self.setup
            };
            match self.send_setup(rings, front_end) {
                Ok(()) => self.exhausted = false,
                Err(Fault::WorkerLost { why: again, .. }) => why = again,
                Err(fault) => return Err(fault),
            }
        }
        Ok(())
    }

    pub fn is_exhausted(&self) -> bool {
        self.exhausted
    }

    pub fn worker(&mut self) -> &mut Worker<'a> {
        &mut self.current.worker
    }

    /// The CPU time of this worker and its predecessors.
    pub fn cpu_time(&self) -> Duration {
        self.current.worker.cpu_time() + clock::cpu_time_of_ended_children()
    }
}
