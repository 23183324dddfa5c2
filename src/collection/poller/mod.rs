//! A thread that polls `/proc` for the wait, I/O and memory analyses.
//!
//! Polling costs the target nothing, and goes on while the perf events are closed. It does cost
//! safeprof's own CPU time, so each job runs only as often as its share of the budget allows.

mod blocked;
mod disks;
mod off_cpu;
mod process_io;
mod rss;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use safeprof_policy::{Analyses, Analysis, Request};
use safeprof_procfs::Process;
use safeprof_protocol::TaskId;
use safeprof_protocol::broker::Sighting;
use safeprof_recording::records::Readings;

pub use self::blocked::{sees_kernel_stacks, sees_stack_of, syscall_name};
use self::disks::Disks;
use self::off_cpu::OffCpuSampler;
use self::process_io::{CommandIo, ProcessIo};
use self::rss::RssPoller;
use super::recorder::Recorder;
use crate::host::clock;
use crate::host::privilege::{self, Need, TO_INSPECT, TO_SAMPLE_OFF_CPU};
use crate::target::Target;

/// A read of a target's memory can hang.
const STOP_TIMEOUT: Duration = Duration::from_millis(500);
/// The last off-CPU samples must reach the worker before the supervisor ends the collection.
const BEFORE_THE_END: Duration = Duration::from_millis(10);
/// A job that is due this soon runs at once, which saves a wake-up.
const SOON: Duration = Duration::from_millis(4);

/// A handle on the polling thread.
#[derive(Clone, Default)]
pub struct ProcPoller(Arc<(Mutex<Shared>, Condvar)>);

/// The state that the main thread and the polling thread share.
#[derive(Default)]
pub struct Shared {
    /// The processes that the worker has seen.
    pub reported: Vec<Sighting>,
    /// The socket for off-CPU samples to a new worker, until the polling thread takes it.
    pub socket: Option<OwnedFd>,
    command: Option<CommandIo>,
    readings: Readings,
    is_running: bool,
    /// Once the thread has been asked to stop, the time until which it is waited for.
    stop_by: Option<Duration>,
}

/// The schedule of one polling job: its shortest period, its share of a CPU, and its next run.
struct Schedule {
    period: Duration,
    share_of_time: f64,
    due: Duration,
}

impl ProcPoller {
    pub fn shared(&self) -> MutexGuard<'_, Shared> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Prepares for a command that may exit before the thread has started. `stop` then waits for
    /// the thread, unless `mark_ended` is called.
    pub fn await_command(&self, command: TaskId, analyses: Analyses) {
        if analyses.has(Analysis::Io) {
            let mut shared = self.shared();
            shared.command = privilege::with(TO_INSPECT, || CommandIo::open(command));
            shared.is_running = true;
        }
    }

    pub fn mark_ended(&self) {
        self.shared().is_running = false;
        self.0.1.notify_all();
    }

    pub fn start(&self, target: &Arc<Target>, request: Request, start: Duration) -> io::Result<()> {
        let mut started = Ok(());
        if request.analyses.samples_off_cpu() || request.analyses.has(Analysis::Memory) {
            let (poller, target) = (self.clone(), Arc::clone(target));
            self.shared().is_running = true;
            started = privilege::spawn(needs(request.analyses), move || {
                poller.poll_loop(&target, &request, start + request.delay);
                poller.mark_ended();
            });
            self.shared().is_running &= started.is_ok();
        }
        // The main thread kept this thread's capabilities only so that it could inherit them.
        if request.segments.is_none() {
            privilege::drop_root(&[])?;
        }
        started
    }

    /// Moves what has been read since the last call into the recording.
    pub fn move_readings_to(&self, recorder: &mut Recorder) {
        let readings = std::mem::take(&mut self.shared().readings);
        if readings.records() > 0 {
            recorder.readings().append(readings);
        }
    }

    /// Stops the thread, and waits for its last round of polling.
    pub fn stop(&self) {
        let mut shared = self.shared();
        let now = clock::now();
        let left = shared.stop_by.get_or_insert(now + STOP_TIMEOUT).saturating_sub(now);
        self.0.1.notify_all();
        drop(self.0.1.wait_timeout_while(shared, left, |shared| shared.is_running));
    }

    /// Returns false if the thread was asked to stop.
    fn sleep_until(&self, time: Duration) -> bool {
        let pause = time.saturating_sub(clock::now());
        let woken =
            self.0.1.wait_timeout_while(self.shared(), pause, |shared| shared.stop_by.is_none());
        woken.is_ok_and(|(shared, _)| shared.stop_by.is_none())
    }

    fn poll_loop(&self, target: &Target, request: &Request, begin: Duration) {
        let analyses = request.analyses;
        let end =
            request.duration.map_or(Duration::MAX, |it| begin + it.saturating_sub(BEFORE_THE_END));
        if !request.delay.is_zero() && !self.sleep_until(begin) {
            return;
        }
        // A process that starts after this tick has its counters recorded from zero.
        let launched =
            Process::current().filter(|_| target.is_launched() && request.delay.is_zero());
        let began_tick = launched.map_or_else(clock::tick_now, |us| us.start_time);
        let schedule = |is_wanted: bool, period_ms, share: f64| Schedule {
            period: Duration::from_millis(period_ms),
            share_of_time: share * request.budget.fraction(),
            due: if is_wanted { Duration::ZERO } else { Duration::MAX },
        };
        // Rare RSS readings miss freed memory, so they get the off-CPU share too if that is unused.
        let share_of_sizes = if analyses.samples_off_cpu() { 0.05 } else { 0.3 };
        let mut schedules = [
            schedule(true, if analyses.samples_off_cpu() { 40 } else { 100 }, 0.08),
            schedule(analyses.samples_off_cpu(), 10, 0.25),
            schedule(analyses.has(Analysis::Memory), 50, share_of_sizes),
            schedule(analyses.has(Analysis::Io), 250, 0.1),
        ];
        let (mut members, mut threads) = (Vec::new(), OffCpuSampler::new(request.stack_copy_bytes));
        let command = self.shared().command.take();
        let (mut rss, mut disks) = (RssPoller::new(began_tick), Disks::default());
        let (mut process_io, mut spent, mut is_last) =
            (ProcessIo::new(began_tick, command), clock::thread_cpu_time(), false);
        let segment_now = || request.segments.map(|it| it.index_at(clock::now_ns()));
        let mut segment = segment_now();
        loop {
            let (mut readings, [listing, off_cpu, memory, io]) =
                (Readings::default(), &mut schedules);
            let socket = self.shared().socket.take();
            socket.into_iter().for_each(|socket| threads.connect(socket));
            // A segment stands alone, so it must have every stack and every resident size.
            if std::mem::replace(&mut segment, segment_now()) != segment {
                threads.forget_stacks();
                rss.start_over(clock::tick_now());
            }
            listing.run(&mut spent, false, || {
                let reported = self.shared().reported.clone();
                members = target.members(&reported);
                threads.follow(if analyses.samples_off_cpu() { &members } else { &[] });
            });
            off_cpu.run(&mut spent, is_last, || threads.sample(is_last));
            memory.run(&mut spent, is_last, || readings.residents = rss.read(&members));
            io.run(&mut spent, is_last, || {
                readings.disks = disks.read();
                readings.traffic = process_io.read(&members, &disks);
            });
            self.shared().readings.append(readings);
            if is_last {
                return;
            }
            let due = schedules.iter().map(|schedule| schedule.due).fold(end, Duration::min);
            is_last = !self.sleep_until(due) || due == end;
        }
    }
}

impl Schedule {
    /// Runs `job` if it is due. `spent` is the thread's CPU time that has been charged to jobs so
    /// far.
    fn run(&mut self, spent: &mut Duration, is_last: bool, job: impl FnOnce()) {
        if self.due == Duration::MAX || !is_last && self.due > clock::now() + SOON {
            return;
        }
        job();
        let before = std::mem::replace(spent, clock::thread_cpu_time());
        let pause = self.period.max(spent.saturating_sub(before).div_f64(self.share_of_time));
        // Jitter keeps the polling from running in lockstep with the target.
        self.due = clock::now() + pause.mul_f64(0.75 + 0.5 * fastrand::f64());
    }
}

pub fn needs(analyses: Analyses) -> &'static [Need] {
    if analyses.samples_off_cpu() { TO_SAMPLE_OFF_CPU } else { TO_INSPECT }
}
