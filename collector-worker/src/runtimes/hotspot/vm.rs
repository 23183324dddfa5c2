//! A JVM's memory, and the rule for how long something that was read from it stays true.
//!
//! A class or a compiled method that was on a stack is unloaded only by a garbage collection that
//! begins later. So the count of collections says whether what is read now was there at a sample.

use super::layout::Layout;
use crate::event::SampleHead;
use crate::heartbeat;
use crate::runtimes::is_fresh;
use crate::runtimes::memory::Memory;

/// Before Java 20 a sweeper frees compiled code without a collection, but takes three passes.
const MAX_AGE_NS: u64 = 250_000_000;

pub struct Vm {
    pub memory: Memory,
    pub layout: Layout,
    call_stub_return: u64,
    collections: u64,
    /// When that count was first seen.
    quiet_since_ns: u64,
    now_ns: u64,
    sample_ns: u64,
    /// Whether nothing can have been unloaded since the sample.
    is_unchanged: bool,
    /// Whether the sample has used something that may have replaced what it ran.
    pub has_doubt: bool,
}

/// The history of a cached object.
#[derive(Clone, Copy)]
pub struct Seen {
    first_ns: u64,
    last_ns: u64,
    /// The count while it was last on a stack, if that is known.
    collections: Option<u64>,
}

impl Vm {
    pub fn new(memory: Memory, layout: Layout) -> Self {
        let (collections, quiet_since_ns, now_ns, sample_ns) = Default::default();
        let (is_unchanged, has_doubt) = (false, false);
        Self {
            memory,
            layout,
            call_stub_return: 0,
            collections,
            quiet_since_ns,
            now_ns,
            sample_ns,
            is_unchanged,
            has_doubt,
        }
    }

    pub fn begin_sample(&mut self, head: &SampleHead) {
        self.memory.forget();
        let statics = &self.layout.statics;
        let heap = self.memory.word(statics.java_heap, 0);
        let count = heap.and_then(|heap| statics.collections.read(&mut self.memory, heap));
        (self.now_ns, self.sample_ns) = (heartbeat::now_ns(), head.time_ns);
        if let Some(count) = count.filter(|&count| count != self.collections) {
            (self.collections, self.quiet_since_ns) = (count, self.now_ns);
        }
        let is_quiet = self.quiet_since_ns <= head.time_ns
            && self.now_ns.saturating_sub(head.time_ns) <= MAX_AGE_NS;
        (self.is_unchanged, self.has_doubt) = (is_quiet || is_fresh(head), false);
    }

    /// The address to which Java returns when the JVM has called it, or 0 before that stub exists.
    pub fn call_stub_return(&mut self) -> u64 {
        if self.call_stub_return == 0 {
            let address = self.layout.statics.call_stub_return;
            self.call_stub_return = self.memory.word(address, 0).unwrap_or(0);
        }
        self.call_stub_return
    }

    /// Whether a cached object is known to be there still, without reading it again.
    pub fn trusts(&self, seen: Seen) -> bool {
        let is_recent = self.sample_ns.saturating_sub(seen.last_ns) <= MAX_AGE_NS;
        seen.last_ns == self.now_ns || seen.collections == Some(self.collections) && is_recent
    }

    /// The history of an object that has just been read, and is the same as `before`.
    pub fn seen(&self, before: Option<Seen>) -> Seen {
        let first_ns = before.map_or(self.now_ns, |it| it.first_ns);
        // A collection that has begun since the sample may yet unload it.
        let collections = (self.quiet_since_ns <= self.sample_ns).then_some(self.collections);
        Seen { first_ns, last_ns: self.now_ns, collections }
    }

    /// Notes that the sample's stack relies on an object.
    pub fn rely_on(&mut self, seen: Seen) {
        self.has_doubt |= !self.is_unchanged && seen.first_ns > self.sample_ns;
    }
}
