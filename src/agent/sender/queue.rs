//! The segments that are still to be pushed. The list is a file in the store, so it survives a
//! restart.

use std::collections::BTreeMap;
use std::io::{self, BufReader};
use std::time::Duration;

use safeprof_recording::store::SegmentName;
use serde::{Deserialize, Serialize};

use super::store_access::StoreAccess;

/// Pyroscope takes no profile that is older than an hour, unless it is configured to.
const FRESH: Duration = Duration::from_secs(59 * 60);
/// A segment goes to the back of the queue each time that it has failed this often, in case the
/// segment itself is what the server trips over.
const FAILURES_IN_A_TURN: u32 = 3;

/// The queue, as `unsent.json` has it.
#[derive(Default, Serialize, Deserialize)]
struct Saved {
    /// The serial number of the newest segment that was ever queued.
    newest: u64,
    /// For each segment's name, the number of its requests that are done.
    segments: BTreeMap<String, usize>,
}

/// How far the push of one segment has come.
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub requests_done: usize,
    pub failures: u32,
}

/// The queue of sealed segments.
#[derive(Default)]
pub struct Queue {
    newest: u64,
    pub entries: BTreeMap<SegmentName, Entry>,
}

impl Queue {
    /// Loads the queue, and adds the segments that have been sealed since it was saved. A store
    /// that has never been pushed starts with its last hour.
    pub fn load(store: &StoreAccess, now_ns: u64) -> Self {
        let read = |file| serde_json::from_reader(BufReader::new(file)).ok();
        let saved: Option<Saved> = store.open_queue().ok().and_then(read);
        let is_first = saved.is_none();
        let Saved { newest, segments } = saved.unwrap_or_default();
        let entry = |(name, requests_done): (String, _)| {
            Some((SegmentName::parse(&name)?, Entry { requests_done, failures: 0 }))
        };
        let mut queue = Self { newest, entries: segments.into_iter().filter_map(entry).collect() };
        // An open segment holds back those after it, which must not be taken for the newest.
        let sealed = store.segments().unwrap_or_default().into_iter().take_while(|it| !it.is_open);
        for name in sealed {
            queue.add(name);
            if is_first && !is_fresh(name, now_ns) {
                queue.entries.remove(&name);
            }
        }
        queue
    }

    pub fn save(&self, store: &StoreAccess) -> io::Result<()> {
        let segments = self.entries.iter().map(|(name, it)| (name.to_string(), it.requests_done));
        let text =
            serde_json::to_vec(&Saved { newest: self.newest, segments: segments.collect() })?;
        store.save_queue(&text)
    }

    /// Adds a segment, unless it has been queued before.
    pub fn add(&mut self, name: SegmentName) {
        if name.serial > self.newest {
            self.newest = name.serial;
            self.entries.insert(name, Entry::default());
        }
    }

    /// Removes the segments that the store has deleted, and returns their number.
    pub fn remove_before(&mut self, serial: u64) -> usize {
        let before = self.entries.len();
        self.entries.retain(|name, _| name.serial >= serial);
        before - self.entries.len()
    }

    /// The segment to send now. Fresh ones go first, in order, since they would otherwise grow too
    /// old while a server refuses a long backlog. The others follow from the newest back.
    pub fn next(&self, now_ns: u64) -> Option<(SegmentName, Entry)> {
        let rank = |&(&name, entry): &(&SegmentName, &Entry)| {
            let is_fresh = is_fresh(name, now_ns);
            (
                entry.failures / FAILURES_IN_A_TURN,
                !is_fresh,
                if is_fresh { name.serial } else { !name.serial },
            )
        };
        self.entries.iter().min_by_key(rank).map(|(&name, &entry)| (name, entry))
    }
}

fn is_fresh(name: SegmentName, now_ns: u64) -> bool {
    Duration::from_nanos(now_ns.saturating_sub(name.range_ns().start)) < FRESH
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queue_of_the_first_store_is_read() {
        let text = include_str!("../../../tests/formats/store-1/unsent.json");
        let saved: Saved = serde_json::from_str(text).unwrap();
        let serials = saved.segments.keys().map(|name| SegmentName::parse(name).unwrap().serial);
        assert_eq!(serials.collect::<Vec<_>>(), [1_798_614_642_548, saved.newest]);
    }

    #[test]
    fn fresh_segments_go_first_and_a_failing_one_does_not_block_the_rest() {
        const MINUTE_NS: u64 = 60_000_000_000;
        let at = |minute: u64| {
            SegmentName::after(0, minute * MINUTE_NS..(minute + 1) * MINUTE_NS).sealed()
        };
        let mut queue = Queue::default();
        [10, 20, 80, 90, 100, 90].map(at).into_iter().for_each(|name| queue.add(name));
        queue.entries.get_mut(&at(80)).unwrap().failures = FAILURES_IN_A_TURN;
        let take = || {
            queue.next(120 * MINUTE_NS).map(|it| it.0).inspect(|it| _ = queue.entries.remove(it))
        };
        assert_eq!(std::iter::from_fn(take).collect::<Vec<_>>(), [90, 100, 20, 10, 80].map(at));
    }
}
