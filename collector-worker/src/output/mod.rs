//! Writes the recording. It keeps the file within its size limit, and counts every sample as
//! written, pending or lost.

mod tables;

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::rc::Rc;
use std::time::{Duration, Instant};

use safeprof_protocol::broker::{Problem, Progress};
use safeprof_recording::framing::Encoder;
use safeprof_recording::records::{Chunk, Event, Latencies, Loss, LossCause, Measure, Readings};

pub use self::tables::{Level, Tables};
use crate::broker::Broker;
use crate::heartbeat;
use crate::unwind::Ending;

/// The age at which a batch is written. With a tick's delay on either side, this gives a chunk a
/// second.
const CHUNK_AGE: Duration = Duration::from_millis(800);
const CHUNK_BYTES: u64 = 512 << 10;
/// With less room than this left for samples, the file is full.
const MIN_CHUNK_BYTES: u64 = 512;
/// 1/16 of the size limit is reserved for source lines and the final loss counts.
const RESERVE_DIVISOR: u64 = 16;
/// A write that takes longer than this counts as a hang.
const WRITE_GRACE: Duration = Duration::from_secs(10);

/// A thread and a stack, by their ids in the recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadStack {
    pub thread: u32,
    pub stack: u32,
}

/// The recording's writer: the file, the current batch and the sample counts.
pub struct Output {
    pub tables: Tables,
    /// `None` until a segment has got its file.
    file: Option<File>,
    encoder: Rc<RefCell<Encoder>>,
    file_limit: u64,
    /// As of the last write. The front end appends too.
    file_size: u64,
    /// The counts of the samples in the current batch.
    unwritten: Progress,
    losses: Vec<Loss>,
    waiting_since: Option<Instant>,
    totals: Progress,
    /// Set once samples are no longer written. Frames from this id on are not in the file.
    first_unwritten_frame: Option<u32>,
    has_failed: bool,
}

impl Output {
    pub fn new(file: Option<File>, tables: Tables, file_limit: u64) -> io::Result<Self> {
        let mut output = Self::without_file(tables, Rc::new(Encoder::new()?.into()), file_limit);
        file.into_iter().for_each(|file| output.set_file(file));
        Ok(output)
    }

    fn without_file(tables: Tables, encoder: Rc<RefCell<Encoder>>, file_limit: u64) -> Self {
        Self {
            tables,
            file: None,
            encoder,
            file_limit,
            file_size: 0,
            unwritten: Progress::default(),
            losses: Vec::new(),
            waiting_since: None,
            totals: Progress::default(),
            first_unwritten_frame: None,
            has_failed: false,
        }
    }

    /// Returns the present segment's output, and becomes that of the next, which has no file yet.
    pub fn next_segment(&mut self) -> Self {
        let next =
            Self::without_file(self.tables.anew(), Rc::clone(&self.encoder), self.file_limit);
        let next = Self { totals: self.totals, losses: std::mem::take(&mut self.losses), ..next };
        std::mem::replace(self, next)
    }

    pub fn has_file(&self) -> bool {
        self.file.is_some()
    }

    pub fn set_file(&mut self, file: File) {
        self.file_size = rustix::fs::fstat(&file).map_or(0, |file| file.st_size.cast_unsigned());
        self.file = Some(file);
    }

    pub fn takes_samples(&self) -> bool {
        self.has_file() && self.first_unwritten_frame.is_none()
    }

    pub fn has_frame(&self, id: u32) -> bool {
        self.first_unwritten_frame.is_none_or(|first| id < first)
    }

    pub fn add_sample(&mut self, time_ns: u64, thread: u32, stack: u32, ending: Ending) {
        self.tables.sample(time_ns, thread, stack);
        self.unwritten.pending += 1;
        self.unwritten.too_deep += u64::from(ending == Ending::TooDeep);
        self.unwritten.unwind_failed += u64::from(ending == Ending::Failed);
        self.waiting_since.get_or_insert_with(Instant::now);
    }

    pub fn add_event(
        &mut self,
        time_ns: u64,
        ThreadStack { thread, stack }: ThreadStack,
        measure: Measure,
        (amount, faults): (u64, u64),
    ) {
        if !self.takes_samples() {
            return self.add_loss(LossCause::NotWritten, 1);
        }
        self.tables.event(Event {
            time_us: time_ns / 1000,
            thread,
            stack,
            measure: measure.into(),
            amount,
            faults,
        });
        self.unwritten.pending += 1;
        self.unwritten.events += 1;
        self.waiting_since.get_or_insert_with(Instant::now);
    }

    pub fn add_latencies(&mut self, latencies: Vec<Latencies>) {
        if !latencies.is_empty() && self.takes_samples() {
            let readings = Some(Readings { latencies, ..Readings::default() });
            // An error is ignored here. The next batch of samples will run into it too, and report
            // it.
            let _ = self.append(&Chunk { readings, ..Chunk::default() }, self.sample_limit());
        }
    }

    /// Writes records that are the front end's job in a collection.
    pub fn add_records(&mut self, chunk: &Chunk, broker: &mut Broker) {
        if let Err(problem) = self.append(chunk, self.file_limit) {
            broker.report_problem(problem);
        }
    }

    pub fn add_loss(&mut self, cause: LossCause, count: u64) {
        if count == 0 {
            return;
        }
        self.totals.lost = self.totals.lost.saturating_add(count);
        self.waiting_since.get_or_insert_with(Instant::now);
        match self.losses.iter_mut().find(|loss| loss.cause() == cause) {
            Some(loss) => loss.count = loss.count.saturating_add(count),
            None => {
                self.losses.push(Loss { time_ns: heartbeat::now_ns(), cause: cause.into(), count })
            }
        }
    }

    /// The sample counts so far. `queued` is the number of samples that are still in the queue.
    pub fn progress(&self, queued: u64) -> Progress {
        Progress { pending: self.unwritten.pending + queued, ..self.totals }
    }

    /// The time until the batch is due to be written, or `Duration::MAX` if it is empty.
    pub fn time_until_batch_is_old(&self) -> Duration {
        self.waiting_since.map_or(Duration::MAX, |since| CHUNK_AGE.saturating_sub(since.elapsed()))
    }

    /// Whether the batch is large enough to be written. The threshold shrinks near the size limit,
    /// so that little is lost with the chunk that does not fit.
    pub fn batch_is_large(&self) -> bool {
        let room = self.sample_limit().saturating_sub(self.file_size);
        self.tables.batch_bytes() as u64 >= room.clamp(1, CHUNK_BYTES)
    }

    /// Writes the samples and the losses that have been added.
    pub fn flush(&mut self, broker: &mut Broker) {
        if self.unwritten.pending > 0 {
            self.flush_samples(broker);
        }
        if !self.losses.is_empty() {
            let chunk = Chunk { losses: std::mem::take(&mut self.losses), ..Chunk::default() };
            if self.append(&chunk, self.file_limit).is_err() {
                self.losses = chunk.losses;
            }
        }
        self.waiting_since = None;
    }

    /// Writes the source lines that have been added, and returns whether that succeeded.
    pub fn flush_sources(&mut self, broker: &mut Broker) -> bool {
        let chunk = Chunk { batch: Some(self.tables.take_batch()), ..Chunk::default() };
        match self.append(&chunk, self.file_limit) {
            Ok(()) => return true,
            Err(problem) if self.takes_samples() => broker.report_problem(problem),
            Err(_) => {}
        }
        false
    }

    pub fn takes_sources(&self) -> bool {
        self.has_file() && !self.has_failed && self.file_size + MIN_CHUNK_BYTES < self.file_limit
    }

    /// Whether to write the pending source lines, so that each chunk fits in the file even
    /// uncompressed.
    pub fn sources_are_large(&self) -> bool {
        self.tables.batch_bytes() as u64
            >= self.file_limit.saturating_sub(self.file_size).min(CHUNK_BYTES)
    }

    fn flush_samples(&mut self, broker: &mut Broker) {
        let batch = self.tables.take_batch();
        let (first_frame, added_frames) = (batch.first_frame, batch.frames.len() as u32);
        let losses = std::mem::take(&mut self.losses);
        let chunk = Chunk { batch: Some(batch), losses, ..Chunk::default() };
        let Progress { pending, events, too_deep, unwind_failed, .. } =
            std::mem::take(&mut self.unwritten);
        match self.append(&chunk, self.sample_limit()) {
            Ok(()) => {
                self.totals.written += pending;
                self.totals.events += events;
                self.totals.too_deep += too_deep;
                self.totals.unwind_failed += unwind_failed;
                if self.file_size + MIN_CHUNK_BYTES > self.sample_limit() {
                    self.first_unwritten_frame = Some(first_frame.saturating_add(added_frames));
                    broker.report_problem(Problem::FileFull);
                }
            }
            Err(problem) => {
                // Later samples would refer to the entries in this lost batch, so no more can be
                // written.
                self.first_unwritten_frame = Some(first_frame);
                self.tables.forget_strings();
                self.losses = chunk.losses;
                self.add_loss(LossCause::NotWritten, pending);
                broker.report_problem(problem);
            }
        }
    }

    fn sample_limit(&self) -> u64 {
        self.file_limit - self.file_limit / RESERVE_DIVISOR
    }

    fn append(&mut self, chunk: &Chunk, limit: u64) -> Result<(), Problem> {
        let mut file = self.file.as_ref().ok_or(Problem::FileFull)?;
        let encoded = self.encoder.borrow_mut().encode(chunk);
        let written = encoded.and_then(|bytes| {
            self.file_size = rustix::fs::fstat(file)?.st_size.cast_unsigned();
            let fits = self.file_size + bytes.len() as u64 <= limit;
            if fits {
                // This is a single `write`. A second follows only a short write, and returns the
                // error.
                heartbeat::with_grace_period(WRITE_GRACE, || file.write_all(&bytes))?;
                self.file_size += bytes.len() as u64;
            }
            Ok(fits)
        });
        match written {
            Ok(true) => Ok(()),
            Ok(false) => Err(Problem::FileFull),
            Err(error) => {
                self.has_failed = true;
                Err(Problem::WriteFailed { errno: error.raw_os_error().unwrap_or(libc::EIO) })
            }
        }
    }
}

#[cfg(test)]
mod tests;
