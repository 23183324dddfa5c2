//! The worker's start-up and shutdown: it enters the sandbox, receives its setup, runs the two
//! threads and reports that it has finished.

use std::fs::File;
use std::io::{self, PipeReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Barrier, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use safeprof_protocol::worker::{Report, Setup, WorkerCommand};
use safeprof_protocol::{Channel, ChannelError, Received, WrappedDescriptor};
use safeprof_recording::store;
use tracing::Level;

use crate::allocator::exit_at_once;
use crate::drain::Drain;
use crate::kernel::Kernel;
use crate::limits::Limits;
use crate::processor::{Processor, ProcessorInputs};
use crate::queue::Queue;
use crate::supervisor::{Failure, Supervisor};
use crate::{naming, perf_data, sandbox};

/// The processing thread's stack size. Demanglers and DWARF readers recurse, but the stack counts
/// against `RLIMIT_DATA`.
const PROCESSING_STACK_BYTES: usize = 2 << 20;

pub fn run() -> Result<(), Failure> {
    let restricted = sandbox::restrict()?;
    let socket = io::stdin().as_fd().try_clone_to_owned().map_err(Failure::Start)?;
    let processing = ProcessingThread::start().map_err(Failure::Start)?;
    let confined = restricted.filter_system_calls()?;

    let supervisor = Supervisor::new(socket);
    let outcome = supervisor
        .send(&Report::Confined { landlock: confined.landlock })
        .map_err(Failure::from)
        .and_then(|()| work(&supervisor, processing));
    match outcome {
        Err(Failure::Supervisor(ChannelError::Closed)) => Ok(()),
        other => other,
    }
}

fn work(supervisor: &Supervisor, processing: ProcessingThread) -> Result<(), Failure> {
    let Received { message, descriptors } = next_order(supervisor)?;
    if !matches!(message, WorkerCommand::Setup(_)) {
        processing.assign(end_with_the_front_end)?;
    }
    let inputs = match message {
        WorkerCommand::Setup(setup) => receive_inputs(supervisor, setup, exactly(descriptors)?)?,
        WorkerCommand::Name { memory_limit } => {
            let [socket] = exactly(descriptors)?;
            let limits = Limits::new(memory_limit, sandbox::descriptor_limit(), 0);
            return Ok(naming::serve(&Channel::new(socket), limits)?);
        }
        WorkerCommand::Convert { memory_limit } => {
            let [recording, broker] = exactly(descriptors)?;
            let limits = Limits::new(memory_limit, sandbox::descriptor_limit(), 0);
            return perf_data::convert(recording.into(), broker, limits).map_err(Failure::Start);
        }
        WorkerCommand::Seal => return seal(exactly(descriptors)?.map(File::from)),
        _ => return Err(Failure::UnexpectedOrder),
    };
    let mut drain = Drain::new(&inputs.setup, Arc::clone(&inputs.queue));
    processing.assign(|| process(inputs))?;
    drain.serve(supervisor, processing.running.as_fd())?;
    if !processing.thread.join().is_ok_and(|finished| finished) {
        return Err(Failure::Processing);
    }
    Ok(supervisor.send(&Report::Finished)?)
}

fn process(inputs: ProcessorInputs) -> bool {
    Processor::new(inputs)
        .map(Processor::run)
        .inspect(|totals| tracing::debug!(?totals, "finished"))
        .inspect_err(|error| tracing::error!(%error, "cannot set up compression"))
        .is_ok()
}

/// For a worker without a supervisor. A front end that has given up root cannot kill it, and its
/// death does not either.
fn end_with_the_front_end() -> bool {
    let orders = io::stdin();
    let _ = retry_on_intr(|| poll(&mut [PollFd::new(&orders, PollFlags::empty())], None));
    exit_at_once(1)
}

fn seal([open, mut sealed]: [File; 2]) -> Result<(), Failure> {
    let bytes = store::seal(open).map_err(Failure::Seal)?;
    sealed.write_all(&bytes).map_err(|error| Failure::Seal(error.into()))
}

fn receive_inputs(
    supervisor: &Supervisor,
    setup: Setup,
    [recording, broker]: [OwnedFd; 2],
) -> Result<ProcessorInputs, Failure> {
    crate::start_logging(if setup.verbose { Level::DEBUG } else { Level::WARN });
    tracing::debug!(?setup, "confined");

    let kernel_symbols = match setup.kernel_symbols.then(|| next_order(supervisor)).transpose()? {
        Some(Received { message: WorkerCommand::KernelSymbols, descriptors }) => {
            exactly(descriptors).map(|[file]| Some(File::from(file)))?
        }
        Some(_) => return Err(Failure::UnexpectedOrder),
        None => None,
    };
    let limits = Limits::new(setup.memory_limit, sandbox::descriptor_limit(), setup.cpus);
    let queue = Arc::new(Queue::new(limits.queue_bytes));
    let recording =
        File::from(WrappedDescriptor::from(recording).open().ok_or(Failure::UnexpectedOrder)?);
    let mut kernel = Kernel::new(kernel_symbols, limits);
    if setup.preloads_kernel_symbols {
        kernel.read_symbols();
    }
    Ok(ProcessorInputs { setup, limits, recording, broker, kernel, queue })
}

/// Waits for an order. No timeout is needed, since the supervisor's death closes the socket.
fn next_order(supervisor: &Supervisor) -> Result<Received<WorkerCommand>, ChannelError> {
    supervisor.receive(Duration::MAX)
}

fn exactly<const N: usize>(descriptors: Vec<OwnedFd>) -> Result<[OwnedFd; N], Failure> {
    descriptors.try_into().map_err(|_| Failure::UnexpectedOrder)
}

type Job = Box<dyn FnOnce() -> bool + Send>;

/// A handle on the processing thread, which must be started before the seccomp filter is installed.
struct ProcessingThread {
    jobs: mpsc::Sender<Job>,
    /// A pipe that hangs up when the thread ends, so that `poll` can wait for that.
    running: PipeReader,
    /// The thread returns whether it succeeded.
    thread: JoinHandle<bool>,
}

impl ProcessingThread {
    /// Starts the thread and waits until it runs, since the filter forbids its start-up's system
    /// calls.
    fn start() -> io::Result<Self> {
        let (jobs, assigned) = mpsc::channel::<Job>();
        let (running, held_open) = io::pipe()?;
        let started = Arc::new(Barrier::new(2));
        let has_started = Arc::clone(&started);
        let thread =
            thread::Builder::new().stack_size(PROCESSING_STACK_BYTES).spawn(move || {
                let _held_open = held_open;
                has_started.wait();
                assigned.recv().is_ok_and(|job| job())
            })?;
        started.wait();
        Ok(Self { jobs, running, thread })
    }

    /// Gives the thread its one job.
    fn assign(&self, job: impl FnOnce() -> bool + Send + 'static) -> Result<(), Failure> {
        self.jobs.send(Box::new(job)).map_err(|_| Failure::Processing)
    }
}
