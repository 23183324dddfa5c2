//! Divides an agent's collection into segments, each a whole recording in the store.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use safeprof_policy::Segments;
use safeprof_protocol::Diagnostic;
use safeprof_protocol::broker::Progress;
use safeprof_protocol::control::{Activity, Granted, Interval};
use safeprof_recording::framing::{Encoder, file_header};
use safeprof_recording::records::{self, Chunk, End, NamespacePid, Start};
use safeprof_recording::store::SegmentName;

use super::accounting::Tally;
use super::explanations::findings;
use super::final_chunk;
use super::sink::Sink;
use super::workers::Workers;
use crate::host::clock;
use crate::store::Writer;

/// A segment is sealed this long after its end, even if the worker has not finished with it.
const MAX_WORKER_LAG: Duration = Duration::from_secs(60);

/// The files of the open segments. The worker may need one before the main thread does, so the
/// broker shares this.
pub struct SegmentFiles {
    grid: Segments,
    store: Arc<Writer>,
    /// The start record, with the time at which the collection began.
    start: Start,
    state: Mutex<Files>,
}

/// The open segments, by their index in the grid.
struct Files {
    open: BTreeMap<u64, (SegmentName, File)>,
    closed_before: u64,
}

/// The main thread's state for the current segment.
pub struct Rotation {
    pub files: Arc<SegmentFiles>,
    index: u64,
    tally: Tally,
    /// The workers' counts at the start of the segment.
    earlier: Progress,
    workers_done_before: u64,
    /// Each segment repeats these for the processes that still live.
    pub namespace_pids: BTreeMap<u32, u32>,
}

impl SegmentFiles {
    /// Opens a segment for appending, and creates it if it is new. The index may come from the
    /// worker, so it must be neither closed nor in the future.
    pub fn open(&self, index: u64) -> io::Result<File> {
        let mut files = self.lock();
        if !(files.closed_before..=self.grid.index_at(clock::now_ns())).contains(&index) {
            return Err(io::ErrorKind::NotFound.into());
        }
        if let Some((_, file)) = files.open.get(&index) {
            return file.try_clone();
        }
        let (name, mut file, start) = self.create(index)?;
        files.open.insert(index, (name, file.try_clone()?));
        let start = Encoder::new()?.encode(&Chunk { start: Some(start), ..Chunk::default() })?;
        file.write_all(&[file_header(), start].concat())?;
        Ok(file)
    }

    /// Each segment reads the wall clock anew, which may have been set.
    fn create(&self, index: u64) -> io::Result<(SegmentName, File, Start)> {
        let range_ns = self.grid.range_ns(index);
        let time_ns = range_ns.start.max(self.start.time_ns);
        let unix_time_ns = clock::unix_ns_at(time_ns);
        // The two clocks are not read at the same instant, so round edges are off by microseconds.
        let rounded = |unix_ns: u64| unix_ns.saturating_add(500_000) / 1_000_000 * 1_000_000;
        let end_ns = unix_time_ns.saturating_add(range_ns.end.saturating_sub(time_ns));
        let (name, file) = self.store.create(rounded(unix_time_ns)..rounded(end_ns))?;
        let unix_time_s = name.start_s;
        Ok((name, file, Start { time_ns, unix_time_ns, unix_time_s, ..self.start.clone() }))
    }

    fn close_before(&self, index: u64) {
        let mut files = self.lock();
        files.closed_before = files.closed_before.max(index);
        let still_open = files.open.split_off(&index);
        let closed = std::mem::replace(&mut files.open, still_open);
        closed.into_values().for_each(|(name, _)| self.store.close(name));
    }

    fn lock(&self) -> MutexGuard<'_, Files> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Rotation {
    /// `start` is the start record of every segment, with the present time.
    pub fn new(grid: Segments, store: Arc<Writer>, start: Start) -> Self {
        let index = grid.index_at(start.time_ns);
        let state = Files { open: BTreeMap::new(), closed_before: index }.into();
        let (tally, earlier, namespace_pids) = Default::default();
        let files = Arc::new(SegmentFiles { grid, store, start, state });
        Self { files, index, tally, earlier, workers_done_before: 0, namespace_pids }
    }

    /// Directs the recorder to the segment that holds this time.
    pub fn enter(&mut self, time_ns: u64, sink: &mut Sink) -> Result<(), Diagnostic> {
        self.index = self.files.grid.index_at(time_ns);
        let file = self.files.open(self.index).map_err(|error| sink.recorder.failure(&error))?;
        sink.recorder.move_to(file);
        let pids = self.namespace_pids.iter();
        sink.recorder.unwritten.namespace_pids =
            pids.map(|(&pid, &inner_pid)| NamespacePid { pid, inner_pid }).collect();
        Ok(())
    }

    /// Records an interval, which is split at each edge. Returns whether a segment has ended.
    pub fn add(
        &mut self,
        (interval, record): (&Interval, records::Interval),
        granted: &Granted,
        workers: &mut Workers,
        sink: &mut Sink,
    ) -> Result<bool, Diagnostic> {
        let first = self.index;
        self.tally.add(interval, granted);
        loop {
            let range_ns = self.files.grid.range_ns(self.index);
            sink.recorder.unwritten.intervals.extend(record.within(&range_ns));
            if record.end_ns() < range_ns.end {
                return Ok(self.index != first);
            }
            self.end_segment(End::default(), granted, workers, sink);
            // A stopped agent's pause can span many segments, which are left out.
            let is_paused = interval.activity == Activity::Paused;
            self.enter(if is_paused { record.end_ns() } else { range_ns.end }, sink)?;
            self.close_finished();
        }
    }

    /// Writes the segment's findings and its end record. The worker may still add to it.
    pub fn end_segment(
        &mut self,
        costs: End,
        granted: &Granted,
        workers: &mut Workers,
        sink: &mut Sink,
    ) {
        let now = workers.progress();
        let progress = now.since(&std::mem::replace(&mut self.earlier, now));
        let tally = std::mem::take(&mut self.tally);
        let findings = findings::of_profile(&tally, (workers, progress), granted);
        final_chunk::raise(findings, progress, sink);
        if let Err(failure) = sink.recorder.finish(final_chunk::record(costs, progress, None)) {
            sink.raise(&failure);
        }
        sink.start_over();
        workers.forget_files();
        let lives = |pid: &u32| workers.living.iter().any(|it| it.pid.get() == *pid);
        self.namespace_pids.retain(|pid, _| lives(pid));
    }

    pub fn note_worker_done(&mut self, before: u64) {
        self.workers_done_before = before;
        self.close_finished();
    }

    fn close_finished(&self) {
        let overdue = clock::now().saturating_sub(MAX_WORKER_LAG).as_nanos() as u64;
        let done_before = self.workers_done_before.max(self.files.grid.index_at(overdue));
        self.files.close_before(done_before.min(self.index));
    }
}

impl Drop for Rotation {
    fn drop(&mut self) {
        self.files.close_before(u64::MAX);
    }
}
