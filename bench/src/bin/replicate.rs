//! `replicate SEGMENT DIRECTORY MINUTES`: a store that ends now, and has a copy of one sealed
//! segment for each minute. It is for `bench/agent`.

use std::fs::{self, File};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, bail};
use safeprof_recording::Chunks;
use safeprof_recording::framing::{Encoder, file_header};
use safeprof_recording::store::SegmentName;

const MINUTE_NS: u64 = 60_000_000_000;
/// The offset of a chunk's stored length, and the size of its header.
const LENGTH_AT: usize = 4;
const CHUNK_HEADER_BYTES: usize = 16;

fn main() -> anyhow::Result<()> {
    let [_, segment, directory, minutes] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: replicate SEGMENT DIRECTORY MINUTES");
    };
    // Only the first two chunks have Unix times. The others are copied as they are.
    let mut head: Vec<_> = Chunks::open(File::open(segment)?)?.take(2).collect::<Result<_, _>>()?;
    let bytes = fs::read(segment)?;
    let mut rest = &bytes[file_header().len()..];
    for _ in &head {
        let length = rest[LENGTH_AT..].first_chunk().context("the segment is cut")?;
        rest = &rest[CHUNK_HEADER_BYTES + u32::from_le_bytes(*length) as usize..];
    }

    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64 / MINUTE_NS;
    let mut encoder = Encoder::new()?;
    fs::create_dir_all(directory)?;
    for minute in now - minutes.parse::<u64>()?..now {
        let (start_ns, mut file) = (minute * MINUTE_NS, file_header());
        for chunk in &mut head {
            chunk.summary.iter_mut().for_each(|it| it.unix_time_ns = start_ns);
            chunk.start.iter_mut().for_each(|it| it.unix_time_ns = start_ns);
            file.extend(encoder.encode(chunk)?);
        }
        let name = SegmentName::after(0, start_ns..start_ns + MINUTE_NS).sealed();
        fs::write(Path::new(directory).join(name.to_string()), [&file, rest].concat())?;
    }
    Ok(())
}
