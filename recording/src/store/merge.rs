//! Joins segments into the chunks of one recording, which covers a range of Unix time.
//!
//! Each segment has the clock of its boot and the ids of its worker. So its times are moved to Unix
//! time, and its ids get a generation of their own.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::limits::MAX_CRASHES;
use crate::records::{
    Activity, Batch, Chunk, Diagnostic, End, Interval, Readings, Resident, Start, Summary,
};

/// The state of a merge. Pass each segment to `add` or `skip`, in order, and then call `finish`.
pub struct Merger {
    range_ns: Range<u64>,
    generations: u32,
    crashes: usize,
    /// The first diagnostic of each code, and how many more there were.
    diagnostics: BTreeMap<String, (Diagnostic, usize)>,
    /// For each process, the counters of its last reading, as recorded and as merged.
    residents: BTreeMap<u32, (Resident, Resident)>,
    end: End,
}

impl Merger {
    pub fn new(range_ns: Range<u64>) -> Self {
        let (diagnostics, residents, end) = Default::default();
        Self { range_ns, generations: 0, crashes: 0, diagnostics, residents, end }
    }

    /// Returns a segment's part of the merged recording, or `None` if it has lost its start record.
    pub fn add(&mut self, mut chunks: Vec<Chunk>) -> Option<Vec<Chunk>> {
        let start = chunks.iter_mut().find_map(|chunk| chunk.start.take())?;
        let mut generations = BTreeMap::new();
        for chunk in &mut chunks {
            self.place(chunk, &start);
            if let Some(batch) = &mut chunk.batch {
                batch.generation = *generations.entry(batch.generation).or_insert_with(|| {
                    self.generations = self.generations.wrapping_add(1);
                    self.generations
                });
            }
        }
        let time_ns = start.to_unix_ns(start.time_ns).max(self.range_ns.start);
        let unix_time_s = time_ns / 1_000_000_000;
        let start = Start { time_ns, unix_time_ns: time_ns, unix_time_s, ..start };
        chunks.insert(0, Chunk { start: Some(start), ..Chunk::default() });
        Some(chunks)
    }

    /// Accounts for a segment that is not read. The samples of the others then stand for it.
    pub fn skip(&self, summary: &Summary) -> Chunk {
        let whole = Interval {
            start_ns: summary.unix_time_ns,
            length_ns: summary.length_ns,
            activity: Activity::Skipped.into(),
            sampling_ns: summary.sampling_ns,
            target_cpu_ns: summary.target_cpu_ns,
            kernel_cost_ns: summary.kernel_cost_ns,
            own_cost_ns: summary.own_cost_ns,
            others_cost_ns: summary.others_cost_ns,
            ..Interval::default()
        };
        Chunk { intervals: Vec::from_iter(whole.within(&self.range_ns)), ..Chunk::default() }
    }

    /// Returns the last chunk, which has one diagnostic for each code that occurred.
    pub fn finish(self) -> Chunk {
        let counted = |(first, more): (Diagnostic, usize)| match more {
            0 => first,
            1 => Diagnostic { message: format!("{} (and once more)", first.message), ..first },
            _ => Diagnostic {
                message: format!("{} (and {more} more times)", first.message),
                ..first
            },
        };
        let diagnostics = self.diagnostics.into_values().map(counted).collect();
        Chunk { diagnostics, end: Some(self.end), ..Chunk::default() }
    }

    /// Moves a chunk's records to Unix time, and drops those outside the range.
    fn place(&mut self, chunk: &mut Chunk, start: &Start) {
        let range_ns = self.range_ns.clone();
        let place = |time_ns: &mut u64| {
            *time_ns = start.to_unix_ns(*time_ns);
            range_ns.contains(time_ns)
        };
        chunk.summary = None;
        let moved = |it: &Interval| Interval { start_ns: start.to_unix_ns(it.start_ns), ..*it };
        chunk.intervals =
            chunk.intervals.iter().filter_map(|it| moved(it).within(&range_ns)).collect();
        chunk.losses.retain_mut(|it| place(&mut it.time_ns));
        chunk.crashes.retain_mut(|it| place(&mut it.time_ns));
        chunk.crashes.truncate(MAX_CRASHES.saturating_sub(self.crashes));
        self.crashes += chunk.crashes.len();
        // These often describe the whole segment, so they are kept whatever their time.
        for mut diagnostic in std::mem::take(&mut chunk.diagnostics) {
            place(&mut diagnostic.time_ns);
            let known = self.diagnostics.entry(diagnostic.code.clone());
            known.and_modify(|(_, more)| *more += 1).or_insert((diagnostic, 0));
        }
        if let Some(end) = chunk.end.take() {
            self.add_end(end);
        }
        chunk.batch.iter_mut().for_each(|batch| place_samples(batch, place));
        if let Some(Readings { residents, traffic, disks, latencies, throttling, .. }) =
            &mut chunk.readings
        {
            residents.retain_mut(|it| {
                let is_inside = place(&mut it.time_ns);
                self.rebase(it, is_inside);
                is_inside
            });
            traffic.retain_mut(|it| place(&mut it.time_ns));
            disks.retain_mut(|it| place(&mut it.time_ns));
            latencies.retain_mut(|it| place(&mut it.time_ns));
            throttling.retain_mut(|it| place(&mut it.time_ns));
        }
    }

    fn add_end(&mut self, end: End) {
        let add = |sum: &mut u64, more| *sum = sum.saturating_add(more);
        add(&mut self.end.startup_cost_ns, end.startup_cost_ns);
        add(&mut self.end.finish_cost_ns, end.finish_cost_ns);
        add(&mut self.end.interpreted_samples, end.interpreted_samples);
        add(&mut self.end.interpreted_dropped, end.interpreted_dropped);
        add(&mut self.end.interpreted_late, end.interpreted_late);
    }

    /// A reading's peak and faults count from the start of its segment. This makes them count from
    /// the start of the range.
    fn rebase(&mut self, reading: &mut Resident, is_inside: bool) {
        let recorded = reading.clone();
        (reading.faults, reading.peak_bytes) = match self.residents.get(&reading.pid) {
            _ if !is_inside => (0, 0),
            None => (reading.faults, reading.peak_bytes),
            Some((before, merged)) => {
                let has_restarted = reading.faults < before.faults;
                let faults = reading.faults - if has_restarted { 0 } else { before.faults };
                let is_new_peak = reading.peak_bytes != before.peak_bytes;
                let peak_bytes = if is_new_peak { reading.peak_bytes } else { reading.bytes };
                (merged.faults.saturating_add(faults), merged.peak_bytes.max(peak_bytes))
            }
        };
        self.residents.insert(reading.pid, (recorded, reading.clone()));
    }
}

fn place_samples(batch: &mut Batch, place: impl Fn(&mut u64) -> bool) {
    let in_microseconds = |time_us: u64| {
        let mut time_ns = time_us.saturating_mul(1000);
        place(&mut time_ns).then_some(time_ns / 1000)
    };
    let samples = batch
        .samples()
        .filter_map(|(time_us, thread, stack)| Some((in_microseconds(time_us)?, thread, stack)));
    batch.set_samples(&samples.collect::<Vec<_>>());
    batch.events.retain_mut(|it| in_microseconds(it.time_us).map(|new| it.time_us = new).is_some());
}
