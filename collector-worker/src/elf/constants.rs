//! Searches the read-only segments of a file for a string.

use memchr::memmem;

use super::{Elf, Result};

const PIECE_BYTES: u64 = 256 << 10;
const MAX_SEARCHED_BYTES: u64 = 256 << 20;

impl Elf {
    /// The ELF virtual address of a copy of `text`.
    pub fn find_constant(&self, text: &[u8]) -> Result<Option<u64>> {
        // Constants are usually apart from the code, which is larger.
        let read_only = |is_code| {
            self.segments.iter().filter(move |it| !it.is_writable && it.is_code == is_code)
        };
        let pieces = read_only(false).chain(read_only(true)).flat_map(|segment| {
            segment.offsets.clone().step_by(PIECE_BYTES as usize).map(move |start| (segment, start))
        });
        // Segments may overlap, and each of the usual few ends in a short piece.
        let most = self.size.min(MAX_SEARCHED_BYTES) / PIECE_BYTES + 8;
        for (segment, start) in pieces.take(most as usize) {
            let size = (PIECE_BYTES + text.len() as u64).min(segment.offsets.end - start);
            if let Some(within) = memmem::find(&self.bytes(start, size)?, text) {
                return Ok(segment
                    .address
                    .checked_add(start - segment.offsets.start + within as u64));
            }
        }
        Ok(None)
    }
}
