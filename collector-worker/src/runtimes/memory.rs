//! Reads a running process's memory. Any read may fail, and two reads may be inconsistent.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use crate::c_string::until_nul_within;
use crate::unwind::Call;

/// The unit of reading. A piece never crosses a page boundary, so it is readable whole or not at
/// all.
const PIECE_BYTES: usize = 1024;
const KEPT_PIECES: usize = 32;
/// The limit on the reads for one sample, in pieces. So no target can keep the worker busy.
const MAX_PIECES: usize = 32 << 10;

/// An open `/proc/PID/mem`, with a small cache that is cleared for each sample.
pub struct Memory {
    file: Rc<File>,
    /// Frames are adjacent in memory, so one read gives a consistent snapshot of many.
    pieces: Vec<(u64, [u8; PIECE_BYTES])>,
    pieces_left: usize,
}

impl Memory {
    pub fn new(file: File) -> Self {
        Self { file: Rc::new(file), pieces: Vec::new(), pieces_left: MAX_PIECES }
    }

    /// The same memory, with a cache of its own.
    pub fn share(&self) -> Self {
        Self { file: self.file.clone(), pieces: Vec::new(), pieces_left: MAX_PIECES }
    }

    /// Starts on a new sample.
    pub fn forget(&mut self) {
        self.pieces.clear();
        self.pieces_left = MAX_PIECES;
    }

    pub fn word(&mut self, base: u64, offset: u64) -> Option<u64> {
        self.array(base, offset).map(u64::from_ne_bytes)
    }

    /// Reads an unsigned number of up to eight bytes, which must be aligned to its size.
    pub fn number(&mut self, base: u64, offset: u64, bytes: u64) -> Option<u64> {
        let bytes = self.rest_of_piece(base, offset)?.get(..bytes.min(8) as usize)?;
        Some(bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    /// Reads a field, which must be aligned to its size.
    pub fn array<const N: usize>(&mut self, base: u64, offset: u64) -> Option<[u8; N]> {
        self.rest_of_piece(base, offset)?.first_chunk().copied()
    }

    pub fn bytes(&mut self, base: u64, offset: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let piece = self.rest_of_piece(base, offset.checked_add(bytes.len() as u64)?)?;
            bytes.extend(piece.iter().take(length - bytes.len()));
        }
        Some(bytes)
    }

    /// Reads text that ends in a NUL, and cuts it after `most` bytes.
    pub fn c_string(&mut self, address: u64, most: usize) -> Option<String> {
        let mut bytes = Vec::new();
        loop {
            let piece = self.rest_of_piece(address, bytes.len() as u64)?;
            let text = until_nul_within(piece, most - bytes.len());
            bytes.extend(text);
            if text.len() < piece.len() {
                return Some(String::from_utf8_lossy(&bytes).into());
            }
        }
    }

    /// Whether the instruction before an address is a call.
    pub fn follows_a_call(&mut self, address: u64) -> bool {
        let code = self.bytes(address.wrapping_sub(8), 0, 8);
        code.and_then(|code| Call::before(code.try_into().ok()?)).is_some()
    }

    /// Reads up to `length` bytes in one piece, without the cache.
    pub fn snapshot(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        self.pieces_left = self.pieces_left.checked_sub(length.div_ceil(PIECE_BYTES))?;
        let mut bytes = vec![0; length];
        let length = self.file.read_at(&mut bytes, address).ok()?;
        bytes.truncate(length);
        Some(bytes)
    }

    fn rest_of_piece(&mut self, base: u64, offset: u64) -> Option<&[u8]> {
        let address = base.checked_add(offset).filter(|_| base != 0)?;
        let within = address as usize % PIECE_BYTES;
        let start = address - within as u64;
        if self.pieces.iter().all(|(known, _)| *known != start) {
            self.pieces_left = self.pieces_left.checked_sub(1)?;
            let mut piece = [0; PIECE_BYTES];
            self.file.read_exact_at(&mut piece, start).ok()?;
            if self.pieces.len() >= KEPT_PIECES {
                self.pieces.clear();
            }
            self.pieces.push((start, piece));
        }
        let (_, piece) = self.pieces.iter().rfind(|(known, _)| *known == start)?;
        piece.get(within..)
    }
}
