//! The main thread's event loop. It drains the perf ring buffers into the queue in time order, and
//! answers the supervisor.

pub mod record;
mod ring;
mod sideband;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use safeprof_protocol::worker::{Report, Setup, Source, WorkerCommand};
use safeprof_protocol::{ChannelError, Received, off_cpu};

use self::ring::Ring;
use self::sideband::{Item, Waiting};
use crate::event::Record;
use crate::heartbeat;
use crate::queue::{End, Producer, Queue};
use crate::supervisor::{Failure, Supervisor};

/// How long the processing thread gets to write its last chunk after the supervisor has gone.
const LAST_CHUNK_GRACE: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

/// The limit on off-CPU samples per wakeup, so that a flood does not delay the rings or the
/// supervisor.
const MAX_OFF_CPU_IN_A_ROW: usize = 256;

/// The reader of the ring buffers and of the socket for off-CPU samples. It is the queue's
/// producer.
pub struct Drain {
    rings: Vec<Ring>,
    ring_bytes: u32,
    /// The kind of each event, by event id: for the current event set, and for the previous one,
    /// whose last samples may still be in the rings.
    sources: [FxHashMap<u64, Source>; 2],
    off_cpu: Option<off_cpu::Receiver>,
    /// Present with the method `cpu`, where sideband records come from the supervisor, and the
    /// rings may be read only up to the time that it has sent them for.
    waiting: Option<Waiting>,
    queue: Producer,
    throttles: u64,
    /// The time of each ring's next record, with the ring's index.
    due: BinaryHeap<Reverse<(u64, usize)>>,
    /// Holds a record that wraps around the end of its ring.
    scratch: Vec<u8>,
}

/// The descriptors that `poll` found ready, other than the rings and the supervisor's socket.
struct Wakeup {
    off_cpu: bool,
    processing_ended: bool,
}

impl Drain {
    pub fn new(setup: &Setup, queue: Arc<Queue>) -> Self {
        Self {
            rings: Vec::new(),
            ring_bytes: setup.ring_bytes,
            waiting: setup.waits_for_sideband.then(Waiting::default),
            sources: Default::default(),
            off_cpu: None,
            queue: Producer::new(queue),
            throttles: 0,
            due: BinaryHeap::new(),
            scratch: Vec::new(),
        }
    }

    /// Runs until `processing` hangs up, or the supervisor fails.
    pub fn serve(
        &mut self,
        supervisor: &Supervisor,
        processing: BorrowedFd,
    ) -> Result<(), Failure> {
        let outcome = self.event_loop(supervisor, processing);
        if outcome.is_err() {
            self.end(End::SupervisorGone);
            let ended = &mut [PollFd::new(&processing, PollFlags::IN)];
            let _ = poll(ended, Some(&LAST_CHUNK_GRACE));
        }
        outcome
    }

    fn event_loop(
        &mut self,
        supervisor: &Supervisor,
        processing: BorrowedFd,
    ) -> Result<(), Failure> {
        loop {
            let wakeup = self.wait(supervisor.as_fd(), processing).map_err(Failure::Poll)?;
            if wakeup.processing_ended {
                return Ok(());
            }
            // The supervisor sends an event's id before enabling it. So read the clock first: once
            // the orders are handled, every sample up to this time has a known id.
            let (now_ns, mut has_ticked) = (heartbeat::now_ns(), false);
            while let Some(order) = supervisor.try_receive()? {
                has_ticked |= matches!(order.message, WorkerCommand::Tick);
                self.handle_order(order, supervisor)?;
            }
            if wakeup.off_cpu {
                self.take_off_cpu_samples();
            }
            if self.waiting.is_none() {
                self.round(now_ns);
            }
            if has_ticked || self.queue.consumer_is_eager() {
                self.queue.wake_consumer();
            }
        }
    }

    fn handle_order(
        &mut self,
        mut order: Received<WorkerCommand>,
        supervisor: &Supervisor,
    ) -> Result<(), Failure> {
        let descriptor = order.descriptors.pop().ok_or(Failure::UnexpectedOrder);
        match order.message {
            WorkerCommand::Tick => self.answer_tick(supervisor)?,
            WorkerCommand::Ring => {
                self.rings.push(Ring::map(descriptor?, self.ring_bytes).map_err(Failure::MapRing)?);
            }
            WorkerCommand::CloseRings => {
                self.close_rings();
                supervisor.send(&Report::RingsClosed)?;
            }
            WorkerCommand::OffCpuSocket => self.off_cpu = Some(off_cpu::Receiver::new(descriptor?)),
            WorkerCommand::Sources { are_first, ids } => {
                let [now, before] = &mut self.sources;
                if are_first {
                    *before = std::mem::take(now);
                }
                now.extend(ids);
            }
            WorkerCommand::Sideband { items, until_ns } => {
                let waiting = self.waiting.as_mut().ok_or(Failure::UnexpectedOrder)?;
                items.into_iter().for_each(|(time_ns, item)| waiting.add(time_ns, item.into()));
                until_ns.into_iter().for_each(|until_ns| self.release(until_ns));
            }
            WorkerCommand::Resync { time_ns } => {
                self.insert(time_ns, Item::Record(Record::Lost(0)))
            }
            WorkerCommand::Finish => self.end(End::Finish),
            WorkerCommand::Setup(_)
            | WorkerCommand::Name { .. }
            | WorkerCommand::Seal
            | WorkerCommand::Convert { .. }
            | WorkerCommand::KernelSymbols => {
                return Err(Failure::UnexpectedOrder);
            }
        }
        Ok(())
    }

    /// Queues off-CPU samples in time order with the ring records, so that each is unwound with the
    /// mappings of its time.
    fn take_off_cpu_samples(&mut self) {
        for _ in 0..MAX_OFF_CPU_IN_A_ROW {
            match self.off_cpu.as_ref().map(off_cpu::Receiver::try_receive) {
                Some(Ok(Some(Received { message: off_cpu, .. }))) => {
                    self.insert(off_cpu.time_ns, Item::OffCpu(off_cpu))
                }
                Some(Ok(None)) => break,
                Some(Err(_)) | None => return self.off_cpu = None,
            }
        }
    }

    /// Merges an item with the ring records by time: at once, or with the method `cpu` when the
    /// sideband has caught up.
    fn insert(&mut self, time_ns: u64, item: Item) {
        match &mut self.waiting {
            Some(waiting) => {
                waiting.add(time_ns, item);
                if waiting.is_full() {
                    self.release(time_ns);
                }
            }
            None => self.merge(time_ns, vec![(time_ns, item)]),
        }
    }

    /// Like `round`, but also merges in the waiting items up to `horizon_ns`.
    fn release(&mut self, horizon_ns: u64) {
        let due = self.waiting.as_mut().map(|waiting| waiting.take_due(horizon_ns));
        self.merge(horizon_ns, due.unwrap_or_default());
    }

    fn answer_tick(&self, supervisor: &Supervisor) -> Result<(), ChannelError> {
        let progress = heartbeat::progress(self.queue.consumer_is_idle());
        let (throttles, is_eager) = (self.throttles, self.queue.consumer_is_eager());
        match supervisor.send(&Report::Heartbeat { progress, throttles, is_eager }) {
            // The socket is full because the supervisor was stopped. It has enough heartbeats to
            // read.
            Err(ChannelError::TimedOut) => Ok(()),
            other => other,
        }
    }

    fn end(&mut self, end: End) {
        self.take_off_cpu_samples();
        self.off_cpu = None;
        self.close_rings();
        self.queue.end(end);
    }

    fn close_rings(&mut self) {
        self.release(u64::MAX);
        self.rings.clear();
    }

    fn wait(&mut self, orders: BorrowedFd, processing: BorrowedFd) -> Result<Wakeup, Errno> {
        let rings = self.rings.iter().filter(|ring| !ring.hung_up).map(Ring::as_fd);
        // Polling a ring consumes its wakeup, and with the method `cpu` the supervisor needs those.
        let rings = rings.filter(|_| self.waiting.is_none());
        let off_cpu = self.off_cpu.as_ref().map_or(processing, AsFd::as_fd);
        let mut polled: Vec<_> = [orders, off_cpu, processing]
            .into_iter()
            .chain(rings)
            .map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN))
            .collect();
        rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
        let events: Vec<_> = polled.iter().map(PollFd::revents).collect();
        let mut events = events.into_iter().skip(1);
        let mut next_is_ready = || events.next().is_some_and(|events| !events.is_empty());
        let wakeup = Wakeup { off_cpu: next_is_ready(), processing_ended: next_is_ready() };
        for (ring, events) in self.rings.iter_mut().filter(|ring| !ring.hung_up).zip(events) {
            ring.hung_up = events.intersects(PollFlags::HUP | PollFlags::ERR | PollFlags::NVAL);
        }
        Ok(wakeup)
    }

    /// Merges the rings into the queue up to `horizon_ns`, which must be taken before any ring is
    /// read. Everything that a task did before a merged record is then visible too, on whichever
    /// CPU.
    fn round(&mut self, horizon_ns: u64) {
        self.merge(horizon_ns, Vec::new());
    }

    /// Merges the rings and `items`, which must be sorted by time, into the queue.
    fn merge(&mut self, horizon_ns: u64, items: Vec<(u64, Item)>) {
        let mut items = items.into_iter().peekable();
        for (index, ring) in self.rings.iter_mut().enumerate() {
            ring.read_head();
            self.due.extend(ring.next_time(horizon_ns).map(|time| Reverse((time, index))));
        }
        while let Some(Reverse((time_ns, index))) = self.due.pop() {
            while let Some((time_ns, item)) = items.next_if(|(time, _)| *time <= time_ns) {
                item.push(time_ns, &mut self.queue);
            }
            let Some(ring) = self.rings.get_mut(index) else { continue };
            let source_of =
                |id| *self.sources.iter().find_map(|it| it.get(&id)).unwrap_or(&Source::Cpu);
            ring.take(&mut self.scratch, |bytes| {
                let record = record::parse(bytes, source_of);
                self.throttles += u64::from(record == Some(Record::Throttle));
                self.queue.push_record(time_ns, record);
            });
            self.due.extend(ring.next_time(horizon_ns).map(|time| Reverse((time, index))));
        }
        items.for_each(|(time_ns, item)| item.push(time_ns, &mut self.queue));
        self.queue.flush();
    }
}

#[cfg(test)]
mod tests;
