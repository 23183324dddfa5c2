//! Reads a file through a position of its own, since the sandbox forbids `lseek`.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

/// A file, and the offset of the next read.
pub struct AtOffset<'a>(pub &'a File, pub u64);

impl Read for AtOffset<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&length| self.1 += length as u64)
    }
}

impl Seek for AtOffset<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(step) => self.1.checked_add_signed(step),
            SeekFrom::End(_) => None,
        };
        self.1 = offset.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.1)
    }
}
