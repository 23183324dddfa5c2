//! Follows a growing recording, and keeps only its last seconds. A look at those costs the same
//! however long the recording has become.

use std::io::Read;
use std::ops::Range;

use crate::framing::file_header;
use crate::limits::{MAX_DECODED_BYTES, MemoryQuota};
use crate::records::Chunk;
use crate::scanner::Scanner;
use crate::store::compact::Input;
use crate::{Profile, ReadError};

/// Samples reach the file up to this much later than the intervals of their time.
const MAX_LAG_NS: u64 = 3_000_000_000;
/// An entry takes at most this much, with its copies while a profile is made.
const ENTRY_BYTES: usize = 256;
const MAX_DIAGNOSTICS: usize = 16;

/// The end of a recording, with all the names and stacks that later samples may refer to.
pub struct Tail {
    length_ns: u64,
    /// The offset in the file at which to go on.
    offset: u64,
    quota: MemoryQuota,
    batches: Input,
    /// The records outside batches.
    rest: Chunk,
    last_sample_ns: u64,
}

impl Tail {
    pub fn new(length_ns: u64) -> Self {
        let (batches, rest, quota) =
            (Input::default(), Chunk::default(), MemoryQuota(MAX_DECODED_BYTES));
        Self { length_ns, offset: 0, quota, batches, rest, last_sample_ns: 0 }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Takes in the whole chunks among the bytes from [`Self::offset`] on.
    pub fn read(&mut self, bytes: impl Read) -> Result<(), ReadError> {
        let header = if self.offset == 0 { Vec::new() } else { file_header() };
        let base = self.offset.saturating_sub(header.len() as u64);
        let mut scanner = Scanner::open(header.as_slice().chain(bytes))?;
        while let Some(chunk) = scanner.next_chunk(&mut self.quota)? {
            self.offset = base + scanner.position();
            self.add(chunk);
            // Old samples are dropped, so only what is held now counts.
            let Chunk { intervals, losses, .. } = &self.rest;
            let entries = self.batches.entries() + intervals.len() + losses.len();
            MemoryQuota(MAX_DECODED_BYTES).spend::<[u8; ENTRY_BYTES]>(entries)?;
        }
        Ok(())
    }

    /// A profile of the last seconds for which both the samples and the intervals have come.
    pub fn profile(&self) -> Result<Profile, ReadError> {
        let range_ns = self.range_ns();
        let [names, mut stacks] = self.batches.compacted();
        let is_inside = |&(time_us, ..): &(u64, _, _)| time_us < range_ns.end.div_ceil(1000);
        stacks.set_samples(&stacks.samples().filter(is_inside).collect::<Vec<_>>());
        let intervals = self.rest.intervals.iter().filter_map(|it| it.within(&range_ns)).collect();
        let batches = [names, stacks].map(|batch| Chunk { batch: Some(batch), ..Chunk::default() });
        Profile::from_chunks([Chunk { intervals, ..self.rest.clone() }].into_iter().chain(batches))
    }

    fn add(&mut self, chunk: Chunk) {
        let rest = &mut self.rest;
        rest.start = rest.start.take().or(chunk.start);
        rest.end = rest.end.or(chunk.end);
        rest.intervals.extend(chunk.intervals);
        rest.losses.extend(chunk.losses);
        rest.diagnostics.extend(chunk.diagnostics);
        rest.diagnostics.drain(..rest.diagnostics.len().saturating_sub(MAX_DIAGNOSTICS));
        if let Some(batch) = chunk.batch {
            let last_us = batch.samples().map(|(time_us, ..)| time_us).max().unwrap_or(0);
            self.last_sample_ns = self.last_sample_ns.max(last_us.saturating_mul(1000));
            self.batches.add(batch);
            self.batches.events.clear();
        }
        let start_ns = self.range_ns().start;
        self.batches.samples.retain(|&(time_us, ..)| time_us >= start_ns / 1000);
        self.rest.intervals.retain(|it| it.end_ns() > start_ns);
        self.rest.losses.retain(|it| it.time_ns >= start_ns);
    }

    fn range_ns(&self) -> Range<u64> {
        let known_ns = self.rest.intervals.last().map_or(0, |last| last.end_ns());
        let end_ns = match self.rest.end {
            Some(_) => known_ns,
            None => self.last_sample_ns.clamp(known_ns.saturating_sub(MAX_LAG_NS), known_ns),
        };
        end_ns.saturating_sub(self.length_ns)..end_ns
    }
}
