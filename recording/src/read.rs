//! The entry points for reading a recording into a [`Profile`].

use std::io::Read;

use crate::builder::Builder;
use crate::limits::{MAX_DECODED_BYTES, MemoryQuota};
use crate::records::Chunk;
use crate::scanner::Scanner;
use crate::{Profile, ReadError, Symbolizer};

impl Profile {
    /// Reads every intact chunk up to the current end of a recording.
    pub fn read(reader: impl Read) -> Result<Self, ReadError> {
        Self::read_within(reader, MemoryQuota(MAX_DECODED_BYTES), None)
    }

    /// Like [`Self::read`], but asks `symbolizer` about the addresses that have no source line.
    pub fn read_with(reader: impl Read, symbolizer: Symbolizer) -> Result<Self, ReadError> {
        Self::read_within(reader, MemoryQuota(MAX_DECODED_BYTES), Some(symbolizer))
    }

    pub fn from_chunks(chunks: impl IntoIterator<Item = Chunk>) -> Result<Self, ReadError> {
        let mut builder = Builder::new()?;
        chunks.into_iter().try_for_each(|chunk| builder.add(chunk))?;
        builder.finish()
    }

    fn read_within(
        reader: impl Read,
        quota: MemoryQuota,
        symbolizer: Option<Symbolizer>,
    ) -> Result<Self, ReadError> {
        let mut scanner = Scanner::open(reader)?;
        let mut builder = Builder::within(quota)?;
        while let Some(chunk) = scanner.next_chunk(&mut builder.quota)? {
            builder.add(chunk)?;
        }
        symbolizer.map(|symbolizer| builder.add_late_lines(symbolizer)).transpose()?;
        let mut profile = builder.finish()?;
        profile.complete &= !scanner.was_cut();
        profile.damaged_bytes = scanner.damaged_bytes();
        Ok(profile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framing::{Encoder, file_header};
    use crate::records::{Batch, Latencies, Readings};

    fn read(chunk: &Chunk, times: usize) -> Result<Profile, ReadError> {
        let chunk = Encoder::new().unwrap().encode(chunk).unwrap();
        let file = [file_header(), chunk.repeat(times)].concat();
        Profile::read_within(&file[..], MemoryQuota(1 << 20), None)
    }

    #[test]
    fn a_small_file_cannot_unpack_past_the_limit() {
        let batch = Batch {
            sample_time_steps_us: vec![0; 10_000],
            sample_threads: vec![0; 10_000],
            sample_stacks: vec![0; 10_000],
            ..Batch::default()
        };
        let latencies = vec![Latencies { buckets: vec![0; 50_000], ..Latencies::default() }];
        let readings = Readings { latencies, ..Readings::default() };
        for (chunk, samples) in [
            (Chunk { batch: Some(batch), ..Chunk::default() }, 10_000),
            (Chunk { readings: Some(readings), ..Chunk::default() }, 0),
        ] {
            let profile = read(&chunk, 1).unwrap();
            assert_eq!((profile.samples.len(), profile.damaged_bytes), (samples, 0));
            assert!(matches!(read(&chunk, 10), Err(ReadError::TooLarge)));
        }
    }
}
