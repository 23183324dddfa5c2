//! What a recording can make its reader do.

use crate::ReadError;

/// The unpacked chunks and the entries made from them, together.
pub const MAX_DECODED_BYTES: u64 = 4 << 30;
/// Inlined functions included. A deeper stack loses outer frames and is marked as too deep.
pub const MAX_STACK_DEPTH: u32 = 8192;
/// The functions at one address. Of more, the outermost are kept.
pub const MAX_INLINE_DEPTH: usize = 128;
/// A longer name or path is cut.
pub const MAX_NAME_BYTES: usize = 4096;
/// Beyond these, probes are not looked for in stacks.
pub const MAX_PROBES_READ: usize = 256;
/// More would take long to match with their samples. `collect` records no more.
pub const MAX_CRASHES: usize = 256;
/// Intervals, diagnostics, crashes and readings in one chunk. A chunk with more counts as damaged.
pub const MAX_RECORDS_PER_CHUNK: usize = 1 << 18;

/// The part of [`MAX_DECODED_BYTES`] that is left.
pub(crate) struct Allowance(pub u64);

impl Allowance {
    /// Pays for `count` values of `T`.
    pub fn spend<T>(&mut self, count: usize) -> Result<(), ReadError> {
        let bytes = (count as u64).saturating_mul(size_of::<T>() as u64);
        self.0 = self.0.checked_sub(bytes).ok_or(ReadError::TooLarge)?;
        Ok(())
    }
}
