//! Off-CPU sampling of each thread, by polling `/proc`.
//!
//! `schedstat` gives how long a thread was blocked and how long it waited for a CPU. Samples at
//! random moments give the stack, so a wait is seen in proportion to its length.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use safeprof_policy::limits::MAX_ATTACHED_THREADS;
use safeprof_procfs::{self as procfs, Fields, Process, SchedStat};
use safeprof_protocol::off_cpu::{OffCpuSample, Place, Sender, Wait};
use safeprof_protocol::{ChannelError, TaskId};

use super::blocked;
use crate::host::clock;

/// A long wait goes into the recording in pieces of this length.
const SLICE_NS: i64 = 500_000_000;
const MIN_CPU_WAIT_NS: i64 = 5_000_000;
/// After this many polls in a row find a thread running, its waits count as too short to sample.
const MAX_MISSES: u32 = 64;

/// The off-CPU sampler: the threads that it polls, and the socket on which it sends to the worker.
pub struct OffCpuSampler {
    watched: BTreeMap<(TaskId, TaskId), Option<Watched>>,
    worker: Option<Sender>,
    stack_bytes: u32,
    last_round_ns: Option<i64>,
}

/// One thread's scheduler statistics, and its off-CPU time that has not been sent yet.
#[derive(Default)]
struct Watched {
    times: SchedStat,
    read_at_ns: i64,
    /// Not yet sent. The kernel accounts run queue time only once it ends, so this can be negative.
    blocked_ns: i64,
    runnable_ns: i64,
    /// The wait in which the thread was found, if it has not run since.
    wait: Option<Wait>,
    timeslices_when_blocked: i64,
    misses: u32,
    /// `voluntary_ctxt_switches` when it was last read.
    sleeps: Option<u64>,
}

type Send<'a> = &'a mut dyn FnMut(i64, Wait, Place);

impl OffCpuSampler {
    pub fn new(stack_bytes: u32) -> Self {
        Self { watched: BTreeMap::new(), worker: None, stack_bytes, last_round_ns: None }
    }

    /// Switches to a new worker. It has none of the earlier stacks, so each is sampled again.
    pub fn connect(&mut self, socket: OwnedFd) {
        self.worker = Some(Sender::new(socket));
        self.forget_stacks();
    }

    pub fn forget_stacks(&mut self) {
        self.watched.values_mut().flatten().for_each(|thread| thread.wait = None);
    }

    pub fn follow(&mut self, processes: &[Process]) {
        for process in processes {
            for thread in procfs::threads(process.id) {
                if self.watched.len() < MAX_ATTACHED_THREADS {
                    self.watched.entry((process.id, thread)).or_default();
                }
            }
        }
    }

    pub fn sample(&mut self, is_last: bool) {
        let began_ns = clock::now_ns().cast_signed();
        let period_ns = self.last_round_ns.replace(began_ns).map_or(0, |last| began_ns - last);
        self.watched.retain(|&(pid, tid), watched| {
            let time_ns = clock::now_ns();
            let send: Send = &mut |waited_ns, wait, place| {
                let sample = OffCpuSample {
                    pid,
                    tid,
                    time_ns,
                    waited_ns: waited_ns.max(0).cast_unsigned(),
                    wait,
                    place,
                };
                self.worker.take_if(|worker| !deliver(worker, &sample));
            };
            let (now_ns, times) = (time_ns.cast_signed(), read_times(pid, tid));
            if let Some(times) = times {
                // On average, half a period is missed at each end of a thread's life.
                let first = || Watched {
                    times,
                    read_at_ns: now_ns - period_ns,
                    timeslices_when_blocked: times.timeslices - 1,
                    ..Watched::default()
                };
                let watched = watched.get_or_insert_with(first);
                watched.update(now_ns, times, send);
                watched.locate((pid, tid), self.stack_bytes, send);
            }
            if is_last || times.is_none() {
                watched.iter_mut().for_each(|watched| watched.flush(send));
            }
            times.is_some()
        });
    }
}

/// Retries while the worker is stalled, since it either resumes or is replaced. No time is lost,
/// because `schedstat` keeps counting.
fn deliver(worker: &Sender, sample: &OffCpuSample) -> bool {
    loop {
        match worker.send(sample) {
            Err(ChannelError::TimedOut) => {}
            outcome => return outcome.is_ok(),
        }
    }
}

/// `None` if the thread is gone. A kernel without these statistics gives zeros.
fn read_times(pid: TaskId, tid: TaskId) -> Option<SchedStat> {
    SchedStat::read(pid, tid).or_else(|| Process::thread(pid, tid).map(|_| SchedStat::default()))
}

impl Watched {
    fn update(&mut self, now_ns: i64, times: SchedStat, send: Send) {
        let before = std::mem::replace(&mut self.times, times);
        if times != before || times == SchedStat::default() {
            self.end_wait(send);
        }
        let elapsed_ns = now_ns - std::mem::replace(&mut self.read_at_ns, now_ns);
        let runnable_ns = times.runnable_ns - before.runnable_ns;
        self.blocked_ns += elapsed_ns - (times.running_ns - before.running_ns) - runnable_ns;
        self.runnable_ns += runnable_ns;
    }

    fn locate(&mut self, (pid, tid): (TaskId, TaskId), stack_bytes: u32, send: Send) {
        if let Some(wait) = self.wait {
            if self.blocked_ns >= SLICE_NS {
                // It may have been woken and be waiting for a CPU, which `schedstat` does not show
                // yet.
                match Process::thread(pid, tid).is_some_and(|thread| blocked::is_blocked(&thread)) {
                    true => send(std::mem::take(&mut self.blocked_ns), wait, Place::SameStack),
                    false => self.wait = None,
                }
            }
        } else if let Some((wait, mut place)) = blocked::sample(pid, tid, stack_bytes) {
            let timeslices = self.times.timeslices
                - std::mem::replace(&mut self.timeslices_when_blocked, self.times.timeslices);
            place.switches = timeslices.max(1).cast_unsigned();
            send(self.take_blocked(), wait, Place::Blocked(place));
            (self.wait, self.misses) = (Some(wait), 0);
        } else {
            self.miss(tid, send);
        }
        if self.runnable_ns >= MIN_CPU_WAIT_NS {
            send(std::mem::take(&mut self.runnable_ns), Wait::Cpu, Place::SameStack);
        }
    }

    /// Handles a poll that found the thread running. If it never slept, its unaccounted time went
    /// to interrupts or to the hypervisor, and is dropped.
    fn miss(&mut self, tid: TaskId, send: Send) {
        if self.misses.is_multiple_of(MAX_MISSES) {
            let sleeps = Fields::status(tid).number("voluntary_ctxt_switches");
            let has_slept = std::mem::replace(&mut self.sleeps, sleeps) != sleeps;
            if self.misses > 0 {
                let blocked_ns = self.take_blocked();
                if has_slept && blocked_ns > 0 {
                    send(blocked_ns, Wait::Sleeping, Place::NoStack);
                }
            }
        }
        self.misses = self.misses.wrapping_add(1);
    }

    fn take_blocked(&mut self) -> i64 {
        let taken = self.blocked_ns.max(0);
        self.blocked_ns -= taken;
        taken
    }

    fn end_wait(&mut self, send: Send) {
        if let Some(wait) = self.wait.take().filter(|_| self.blocked_ns > 0) {
            send(self.take_blocked(), wait, Place::SameStack);
        }
    }

    fn flush(&mut self, send: Send) {
        self.end_wait(send);
        if self.runnable_ns > 0 {
            send(std::mem::take(&mut self.runnable_ns), Wait::Cpu, Place::SameStack);
        }
    }
}
