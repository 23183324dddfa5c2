//! The bounded queue from the main thread to the processing thread.
//!
//! Events travel in reusable blocks of a fixed capacity. So a limit on the number of blocks bounds
//! both entries and bytes, and the lock is taken once per block.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use safeprof_protocol::off_cpu::{Blocked, OffCpuSample, Place};

use crate::event::{Change, Gap, Record, Request, Sample, SampleHead};
use crate::heartbeat;

/// The capacity of a block. Any single event fits, since perf records have a 16-bit size.
const BLOCK_BYTES: usize = 256 << 10;
const MIN_BLOCKS: usize = 4;
/// The backlog at which the consumer is woken. A wakeup costs as much as unwinding dozens of
/// samples.
const BLOCKS_WORTH_WAKING: usize = 8;
/// The limit on empty blocks kept for reuse, so that memory is freed after a burst.
const MAX_SPARE_BLOCKS: usize = 32;

/// An event as the consumer sees it, borrowed from a [`Block`].
#[allow(
    clippy::large_enum_variant,
    reason = "nearly all are samples, and a box would cost each an allocation"
)]
pub enum Event<'a> {
    Sample(Sample<'a>),
    Change { time_ns: u64, change: &'a Change },
    OffCpu(&'a OffCpuSample),
    Request(Request),
    Gap(Gap),
}

/// An event as a [`Block`] stores it.
enum Entry {
    Sample { head: SampleHead, callchain_bytes: usize, stack_bytes: usize },
    Change { time_ns: u64, change: Change },
    OffCpu(Box<OffCpuSample>),
    Request(Request),
    Gap(Gap),
}

/// A group of consecutive events: the unit in which the queue is filled and emptied.
#[derive(Default)]
pub struct Block {
    entries: Vec<Entry>,
    /// The callchains and stacks of the samples, in order.
    bytes: Vec<u8>,
    /// The memory that entries and bytes take.
    weight: usize,
    samples: u64,
}

impl Block {
    pub fn events(&self) -> impl Iterator<Item = Event<'_>> {
        let mut bytes = self.bytes.as_slice();
        self.entries.iter().map_while(move |entry| match *entry {
            Entry::Sample { head, callchain_bytes, stack_bytes } => {
                let callchain = bytes.split_off(..callchain_bytes)?;
                let stack = bytes.split_off(..stack_bytes)?;
                Some(Event::Sample(Sample { head, callchain, stack }))
            }
            Entry::Change { time_ns, ref change } => Some(Event::Change { time_ns, change }),
            Entry::OffCpu(ref off_cpu) => Some(Event::OffCpu(off_cpu)),
            Entry::Request(request) => Some(Event::Request(request)),
            Entry::Gap(gap) => Some(Event::Gap(gap)),
        })
    }
}

/// The reason why the queue has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Finish,
    SupervisorGone,
}

/// The result of [`Queue::take`].
pub enum Delivery {
    Block(Block),
    Nothing,
    /// The end of the queue, with the losses after the last block.
    End(End, Gap),
}

/// How long after a runtime was last read its samples are still expected.
const EAGER_NS: u64 = 10_000_000_000;

/// A bounded queue of blocks, with one producer and one consumer.
pub struct Queue {
    max_blocks: usize,
    state: Mutex<State>,
    changed: Condvar,
    /// Until then the consumer must be woken for every sample, because it reads the target's memory.
    eager_until_ns: AtomicU64,
}

/// The part of the queue that the mutex protects.
#[derive(Default)]
struct State {
    filled: VecDeque<Block>,
    spare: Vec<Block>,
    end: Option<(End, Gap)>,
    consumer_waits: bool,
}

impl Queue {
    /// Has the consumer woken for every sample, until it has not asked for that for a while.
    pub fn stay_eager(&self) {
        self.eager_until_ns.store(heartbeat::now_ns().saturating_add(EAGER_NS), Relaxed);
    }

    pub fn new(max_bytes: usize) -> Self {
        let max_blocks = (max_bytes / BLOCK_BYTES).max(MIN_BLOCKS);
        Self {
            max_blocks,
            state: Mutex::default(),
            changed: Condvar::new(),
            eager_until_ns: 0.into(),
        }
    }

    /// Waits for the next block, at most for `timeout`.
    pub fn take(&self, timeout: Duration) -> Delivery {
        let mut state = self.lock();
        state.consumer_waits = true;
        let is_empty = |state: &mut State| state.filled.is_empty() && state.end.is_none();
        let waited = self.changed.wait_timeout_while(state, timeout, is_empty);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.consumer_waits = false;
        match (state.filled.pop_front(), state.end) {
            (Some(block), _) => Delivery::Block(block),
            (None, Some((end, gap))) => Delivery::End(end, gap),
            (None, None) => Delivery::Nothing,
        }
    }

    /// Sleeps until `timeout`, the end of the queue, or until half of the space for samples is
    /// used. The other half is for the samples that arrive during the work that the consumer has
    /// delayed.
    pub fn wait_while_there_is_room(&self, timeout: Duration) {
        let has_room =
            |state: &mut State| state.end.is_none() && state.filled.len() < self.max_blocks / 8 * 3;
        drop(self.changed.wait_timeout_while(self.lock(), timeout, has_room));
    }

    pub fn recycle(&self, mut block: Block) {
        block.entries.clear();
        block.bytes.clear();
        (block.weight, block.samples) = (0, 0);
        let mut state = self.lock();
        if state.spare.len() < MAX_SPARE_BLOCKS {
            state.spare.push(block);
        }
    }

    pub fn waiting_samples(&self) -> u64 {
        self.lock().filled.iter().map(|block| block.samples).sum()
    }

    /// Whether the supervisor has gone.
    pub fn is_abandoned(&self) -> bool {
        matches!(self.lock().end, Some((End::SupervisorGone, _)))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The writing end of the queue. It never blocks: an event that does not fit is dropped, and a
/// [`Gap`] takes its place.
pub struct Producer {
    queue: Arc<Queue>,
    open: Option<Block>,
    /// How many blocks were queued when `open` was begun.
    ahead: usize,
    gap: Gap,
    /// `open` has a sideband change, so the consumer must wake and open a mapped file before it is
    /// deleted.
    is_urgent: bool,
}

impl Producer {
    pub fn new(queue: Arc<Queue>) -> Self {
        Self { queue, open: None, ahead: 0, gap: Gap::default(), is_urgent: false }
    }

    /// Queues a record. `None` is a record that could not be parsed, and counts as lost.
    pub fn push_record(&mut self, time_ns: u64, record: Option<Record>) {
        match record {
            Some(Record::Request(request)) => self.push_request(request),
            Some(Record::Sample(sample)) => self.push_sample(sample),
            Some(Record::Change(change)) => self.push_change(time_ns, change),
            Some(Record::Lost(count)) => self.push_gap(count),
            Some(Record::Throttle | Record::Irrelevant) => {}
            None => self.push_gap(1),
        }
    }

    pub fn push_sample(&mut self, Sample { head, callchain, stack }: Sample) {
        let Some(block) = self.room_for_sample(callchain.len() + stack.len()) else { return };
        let (callchain_bytes, stack_bytes) = (callchain.len(), stack.len());
        block.entries.push(Entry::Sample { head, callchain_bytes, stack_bytes });
        block.bytes.reserve_exact(BLOCK_BYTES - block.bytes.len());
        block.bytes.extend_from_slice(callchain);
        block.bytes.extend_from_slice(stack);
        block.samples += 1;
    }

    pub fn push_off_cpu(&mut self, off_cpu: OffCpuSample) {
        let bytes = match &off_cpu.place {
            Place::Blocked(Blocked { kernel, user, .. }) => {
                kernel.iter().map(|name| size_of::<String>() + name.len()).sum::<usize>()
                    + user.as_ref().map_or(0, |stack| stack.bytes.len())
            }
            Place::SameStack | Place::NoStack => 0,
        };
        if let Some(block) = self.room_for_sample(size_of::<OffCpuSample>() + bytes) {
            block.entries.push(Entry::OffCpu(Box::new(off_cpu)));
        }
    }

    fn push_request(&mut self, request: Request) {
        if let Some(block) = self.room_for_sample(0) {
            block.entries.push(Entry::Request(request));
        }
    }

    fn push_change(&mut self, time_ns: u64, change: Change) {
        let bytes = if let Change::Map { region, .. } = &change { region.path.len() } else { 0 };
        match self.make_room(bytes, self.queue.max_blocks) {
            Some(block) => block.entries.push(Entry::Change { time_ns, change }),
            None => self.gap.missed_changes = true,
        }
        self.is_urgent = true;
    }

    /// Notes that changes may be missing here, along with `lost_in_rings` records of any kind.
    pub fn push_gap(&mut self, lost_in_rings: u64) {
        self.gap.lost_in_rings = self.gap.lost_in_rings.saturating_add(lost_in_rings);
        self.gap.missed_changes = true;
    }

    /// Makes all pushed events visible to the consumer.
    pub fn flush(&mut self) {
        if self.gap != Gap::default() {
            self.make_room(0, self.queue.max_blocks);
        }
        self.hand_over();
    }

    /// Wakes the consumer if there are events. Samples do not wake it until many are queued.
    pub fn wake_consumer(&self) {
        if !self.queue.lock().filled.is_empty() {
            self.queue.changed.notify_one();
        }
    }

    pub fn end(&mut self, end: End) {
        self.flush();
        let mut state = self.queue.lock();
        let gap = state.end.map_or(self.gap, |(_, earlier)| earlier);
        state.end = Some((end, gap));
        self.queue.changed.notify_one();
    }

    pub fn consumer_is_eager(&self) -> bool {
        heartbeat::now_ns() < self.queue.eager_until_ns.load(Relaxed)
    }

    pub fn consumer_is_idle(&self) -> bool {
        self.queue.lock().consumer_waits
    }

    fn room_for_sample(&mut self, bytes: usize) -> Option<&mut Block> {
        // The last quarter is reserved for sideband changes, since losing one can spoil many
        // samples.
        if self.make_room(bytes, self.queue.max_blocks / 4 * 3).is_none() {
            self.gap.dropped_samples += 1;
            return None;
        }
        self.open.as_mut()
    }

    /// Returns a block with room for one entry and its `bytes`, after adding any pending gap to it.
    fn make_room(&mut self, bytes: usize, max_blocks: usize) -> Option<&mut Block> {
        let weight = bytes + 2 * size_of::<Entry>();
        let has_room = |block: &mut Block| block.weight + weight <= BLOCK_BYTES;
        if self.ahead >= max_blocks || !self.open.as_mut().is_some_and(has_room) {
            self.hand_over();
            let mut state = self.queue.lock();
            if state.filled.len() > max_blocks {
                return None;
            }
            // Top up the last block, or a stalled consumer's queue would fill with nearly empty
            // blocks.
            self.open = match state.filled.pop_back_if(has_room) {
                Some(block) => Some(block),
                None if state.filled.len() == max_blocks => None,
                None => Some(state.spare.pop().unwrap_or_default()),
            };
            self.ahead = state.filled.len();
        }
        let block = self.open.as_mut()?;
        block.weight += weight;
        if self.gap != Gap::default() {
            block.entries.push(Entry::Gap(std::mem::take(&mut self.gap)));
        }
        Some(block)
    }

    fn hand_over(&mut self) {
        if let Some(block) = self.open.take() {
            let mut state = self.queue.lock();
            state.filled.push_back(block);
            let is_worth_waking =
                state.filled.len() >= BLOCKS_WORTH_WAKING.min(self.queue.max_blocks / 4);
            drop(state);
            if std::mem::take(&mut self.is_urgent) || is_worth_waking {
                self.queue.changed.notify_one();
            }
        }
    }
}

#[cfg(test)]
mod tests;
