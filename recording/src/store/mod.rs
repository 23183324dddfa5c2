//! The format of the agent's store: a folder of segments, each of which is a whole recording.
//!
//! A segment is *open* while the collection appends to it. It is then *sealed*: rewritten in a
//! compact form, with a [`Summary`] in front. A [`Merger`] joins segments to answer a query.

pub(crate) mod compact;
mod merge;
mod name;
mod summary;

use std::io::Read;

pub use self::compact::compact;
pub use self::merge::Merger;
pub use self::name::SegmentName;
pub use self::summary::summary_of;
use crate::framing::{Encoder, file_header};
use crate::records::Chunk;
#[cfg(doc)]
use crate::records::Summary;
use crate::{Chunks, Profile, ReadError};

/// The file that marks a folder as a store. The agent holds a lock on it.
pub const MARKER_FILE: &str = "safeprof-store";
/// The marker's text, which is followed by the version.
pub const MARKER_TEXT: &str = "safeprof-store ";
pub const VERSION: u32 = 1;

/// Rewrites an open segment as a sealed one.
pub fn seal(open: impl Read) -> Result<Vec<u8>, ReadError> {
    let mut reader = Chunks::open(open)?;
    let chunks = compact(reader.by_ref().collect::<Result<_, _>>()?, &|_| true);
    // The sealed segment would no longer show that a part is missing.
    if reader.damaged_bytes() > 0 {
        return Err(ReadError::Damaged);
    }
    let summary = summary::summarize(&Profile::from_chunks(chunks.iter().cloned())?);
    let summary = Chunk { summary: Some(summary), ..Chunk::default() };
    let (mut encoder, mut sealed) = (Encoder::for_storage()?, file_header());
    for chunk in std::iter::once(&summary).chain(&chunks) {
        sealed.extend(encoder.encode(chunk)?);
    }
    Ok(sealed)
}
