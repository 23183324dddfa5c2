//! The file layout: the header, and the framing, compression and checksum of each chunk.
//!
//! ```text
//! file:  "SAFEPROF"  version  chunk…
//! chunk: marker  stored length  plain length  CRC-32 of both lengths and the body  zstd body
//! ```
//!
//! Numbers are 32 bits, little-endian. The marker lets a reader find the next chunk after a torn
//! one.

use std::io;

use prost::Message;

use crate::records::Chunk;

pub const MAGIC: [u8; 8] = *b"SAFEPROF";
pub const VERSION: u32 = 1;
pub const CHUNK_MARKER: [u8; 4] = *b"\xf5SPC";
/// The maximum size of a chunk's body, both before and after compression.
pub const MAX_CHUNK_BYTES: usize = 16 << 20;

const COMPRESSION_LEVEL: i32 = 3;
const COMPRESSION_LEVEL_FOR_STORAGE: i32 = 9;

/// The bytes that start every recording.
pub fn file_header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// The chunk encoder, which serializes, compresses and frames. Append each result with a single
/// `write`, so that the chunks of different writers do not interleave.
pub struct Encoder {
    compressor: zstd::bulk::Compressor<'static>,
}

impl Encoder {
    pub fn new() -> io::Result<Self> {
        let compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
        Ok(Self { compressor })
    }

    /// An encoder that takes longer, for files that are kept for days.
    pub(crate) fn for_storage() -> io::Result<Self> {
        Ok(Self { compressor: zstd::bulk::Compressor::new(COMPRESSION_LEVEL_FOR_STORAGE)? })
    }

    pub fn encode(&mut self, chunk: &Chunk) -> io::Result<Vec<u8>> {
        let plain = chunk.encode_to_vec();
        let body = self.compressor.compress(&plain)?;
        if plain.len().max(body.len()) > MAX_CHUNK_BYTES {
            return Err(io::Error::other("a chunk is larger than the format allows"));
        }
        let lengths = [body.len(), plain.len()].map(|length| (length as u32).to_le_bytes());
        let lengths = lengths.as_flattened();
        let sum = checksum(lengths, &body).to_le_bytes();
        Ok([&CHUNK_MARKER[..], lengths, &sum, &body].concat())
    }
}

pub(crate) fn checksum(lengths: &[u8], body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(lengths);
    hasher.update(body);
    hasher.finalize()
}
