//! Finds the intact chunks in a recording, and resynchronizes after damaged ones.

use std::io::{self, Read};

use prost::Message;

use crate::ReadError;
use crate::framing::{CHUNK_MARKER, MAGIC, MAX_CHUNK_BYTES, VERSION, checksum, file_header};
use crate::limits::{MAX_RECORDS_PER_CHUNK, MemoryQuota};
use crate::records::Chunk;

const CHUNK_HEADER_BYTES: usize = 16;
/// Reads are about this large at least. An overview reads only the start of each segment.
const READ_BYTES: usize = 4 << 10;

/// Limits on checksumming. Each false marker can claim a long body, and checking them all would
/// take quadratic time. So failed checksums may cover only a fixed number of bytes, plus a multiple
/// of the bytes read so far.
const FREE_FAILED_BYTES: u64 = 8 * MAX_CHUNK_BYTES as u64;
const FAILED_BYTES_PER_BYTE: u64 = 8;

/// A reader that returns a recording's intact chunks and counts the damaged bytes between them.
pub struct Scanner<R> {
    window: Window<R>,
    decompressor: zstd::bulk::Decompressor<'static>,
    failed_checksum_bytes: u64,
    whole_bytes: u64,
    /// The offset of a chunk that runs past the end of the file, unless an intact one has followed
    /// it.
    cut_at: Option<u64>,
}

/// The result of trying to read a chunk at the current position.
enum Found {
    Chunk(Box<Chunk>, usize),
    /// The checksum is right, but the body cannot be decoded.
    Undecodable(usize),
    Cut,
    Garbage,
}

impl<R: Read> Scanner<R> {
    pub fn open(reader: R) -> Result<Self, ReadError> {
        let mut window = Window { reader, buffer: Vec::new(), start: 0, position: 0, ended: false };
        let header = window.peek(file_header().len())?;
        check_header(header)?;
        let length = header.len();
        window.advance(length);
        Ok(Self {
            window,
            decompressor: zstd::bulk::Decompressor::new()?,
            failed_checksum_bytes: 0,
            whole_bytes: length as u64,
            cut_at: None,
        })
    }

    pub fn next_chunk(&mut self, quota: &mut MemoryQuota) -> Result<Option<Chunk>, ReadError> {
        while !self.window.peek(1)?.is_empty() {
            match self.examine(quota)? {
                Found::Chunk(chunk, length) => {
                    self.window.advance(length);
                    self.whole_bytes += length as u64;
                    self.cut_at = None;
                    return Ok(Some(*chunk));
                }
                Found::Undecodable(length) => self.window.advance(length),
                // This may also be the torn chunk of a killed writer, with other writers' chunks
                // after it, so keep scanning.
                Found::Cut => {
                    self.cut_at.get_or_insert(self.window.position);
                    self.window.advance(1);
                }
                Found::Garbage => self.window.advance(1),
            }
        }
        Ok(None)
    }

    /// The number of bytes that have been passed, with the header.
    pub fn position(&self) -> u64 {
        self.window.position
    }

    pub fn was_cut(&self) -> bool {
        self.cut_at.is_some()
    }

    pub fn damaged_bytes(&self) -> u64 {
        self.cut_at.unwrap_or(self.window.position).saturating_sub(self.whole_bytes)
    }

    fn examine(&mut self, quota: &mut MemoryQuota) -> Result<Found, ReadError> {
        let header = self.window.peek(CHUNK_HEADER_BYTES)?;
        if !agree(header, &CHUNK_MARKER) {
            return Ok(Found::Garbage);
        }
        let &[_, stored, plain, sum] = header.as_chunks::<4>().0 else { return Ok(Found::Cut) };
        let lengths = [stored, plain];
        let [stored, plain] = lengths.map(|length| u32::from_le_bytes(length) as usize);
        let may_fail = FREE_FAILED_BYTES + FAILED_BYTES_PER_BYTE * self.window.position;
        if stored.max(plain) > MAX_CHUNK_BYTES
            || self.failed_checksum_bytes + stored as u64 > may_fail
        {
            return Ok(Found::Garbage);
        }

        let length = CHUNK_HEADER_BYTES + stored;
        let Some(body) = self.window.peek(length)?.get(CHUNK_HEADER_BYTES..length) else {
            return Ok(Found::Cut);
        };
        if checksum(lengths.as_flattened(), body) != u32::from_le_bytes(sum) {
            self.failed_checksum_bytes += stored as u64;
            return Ok(Found::Garbage);
        }

        quota.spend::<u8>(plain)?;
        let bytes = self.decompressor.decompress(body, plain).ok();
        Ok(match bytes.as_deref().and_then(decode) {
            Some(chunk) => Found::Chunk(Box::new(chunk), length),
            None => Found::Undecodable(length),
        })
    }
}

/// Checks the file header. A truncated header passes if it is right as far as it goes.
fn check_header(header: &[u8]) -> Result<(), ReadError> {
    let version = header.strip_prefix(&MAGIC).and_then(<[u8]>::first_chunk);
    match version.map(|&version| u32::from_le_bytes(version)) {
        _ if header.is_empty() => Err(ReadError::Empty),
        None if agree(header, &MAGIC) => Ok(()),
        Some(VERSION) => Ok(()),
        Some(version) if version > VERSION => Err(ReadError::NewerVersion(version)),
        _ => Err(ReadError::NotARecording),
    }
}

/// Whether one slice is a prefix of the other.
fn agree(left: &[u8], right: &[u8]) -> bool {
    left.iter().zip(right).all(|(left, right)| left == right)
}

/// A view of [`Chunk`] that counts its largest kinds of record without storing them. It is decoded
/// first, because a record of two bytes can take over a hundred in memory.
#[derive(Message)]
struct RecordCounts {
    #[prost(message, repeated, tag = "2")]
    intervals: Vec<()>,
    #[prost(message, repeated, tag = "3")]
    diagnostics: Vec<()>,
    #[prost(message, repeated, tag = "7")]
    crashes: Vec<()>,
    #[prost(message, optional, tag = "9")]
    readings: Option<ReadingCounts>,
}

/// The counterpart of [`RecordCounts`] for a chunk's readings.
#[derive(Message)]
struct ReadingCounts {
    #[prost(message, repeated, tag = "1")]
    residents: Vec<()>,
    #[prost(message, repeated, tag = "2")]
    traffic: Vec<()>,
    #[prost(message, repeated, tag = "3")]
    disks: Vec<()>,
    #[prost(message, repeated, tag = "4")]
    latencies: Vec<()>,
    #[prost(message, repeated, tag = "5")]
    counts: Vec<()>,
    #[prost(message, repeated, tag = "6")]
    probes: Vec<()>,
    #[prost(message, repeated, tag = "7")]
    throttling: Vec<()>,
}

fn decode(bytes: &[u8]) -> Option<Chunk> {
    let record_counts = RecordCounts::decode(bytes).ok()?;
    let ReadingCounts { residents, traffic, disks, latencies, counts, probes, throttling } =
        record_counts.readings.unwrap_or_default();
    let lists = [
        record_counts.intervals,
        record_counts.diagnostics,
        record_counts.crashes,
        residents,
        traffic,
        disks,
        latencies,
        counts,
        probes,
        throttling,
    ];
    if lists.iter().map(Vec::len).sum::<usize>() > MAX_RECORDS_PER_CHUNK {
        return None;
    }
    Chunk::decode(bytes).ok()
}

/// A buffered reader with lookahead of any length.
struct Window<R> {
    reader: R,
    buffer: Vec<u8>,
    start: usize,
    position: u64,
    /// The first end of file is final, so that a growing file is read as it was at one moment.
    ended: bool,
}

impl<R: Read> Window<R> {
    /// The next `length` bytes, or as many as there are.
    fn peek(&mut self, length: usize) -> io::Result<&[u8]> {
        let missing = (self.start + length).saturating_sub(self.buffer.len());
        if missing > 0 && !self.ended {
            // Discarding only once half of the buffer is consumed keeps the copying linear.
            if self.start >= self.buffer.len() / 2 {
                self.buffer.drain(..self.start);
                self.start = 0;
            }
            let wanted = missing.max(READ_BYTES);
            let mut next = self.reader.by_ref().take(wanted as u64);
            self.ended = next.read_to_end(&mut self.buffer)? < wanted;
        }
        let ahead = self.buffer.get(self.start..).unwrap_or_default();
        Ok(ahead.get(..length).unwrap_or(ahead))
    }

    /// Consumes bytes that `peek` has returned.
    fn advance(&mut self, length: usize) {
        self.start += length;
        self.position += length as u64;
    }
}
