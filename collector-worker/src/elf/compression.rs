//! Decompresses debug sections, which may use zlib or zstd.

use std::borrow::Cow;

use object::elf::{self, CompressionHeader32, CompressionHeader64};
use object::read::elf::CompressionHeader;
use object::{CompressedData, CompressionFormat, LittleEndian as LE, pod};
use safeprof_protocol::broker::Unavailable::Malformed;

use super::{Elf, Result, Section};
use crate::unwind::Word;

impl Elf {
    /// The section `.debug_…`, or its legacy compressed form `.zdebug_…`.
    pub fn debug_section(&self, name: &str) -> Option<&Section> {
        self.section(name).or_else(|| self.section(&name.replacen(".debug", ".zdebug", 1)))
    }

    /// An estimate of the unpacked size of `.debug_info`, which is 0 if there is none.
    pub fn dwarf_bytes(&self) -> u64 {
        const USUAL_RATIO: u64 = 3;
        self.debug_section(".debug_info").map_or(0, |section| {
            let is_packed = section.is_compressed || section.name.starts_with(b".zdebug");
            section.size.saturating_mul(if is_packed { USUAL_RATIO } else { 1 })
        })
    }

    /// Decompresses a section's raw `bytes`, if they are compressed.
    pub fn unpack<'a>(&self, section: &Section, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let packed = match (section.is_compressed, self.word) {
            (true, Word::Bits64) => with_header::<CompressionHeader64<LE>>(bytes),
            (true, Word::Bits32) => with_header::<CompressionHeader32<LE>>(bytes),
            (false, _) if section.name.starts_with(b".zdebug") => with_older_header(bytes),
            (false, _) => return Ok(bytes.into()),
        };
        let packed = packed.ok_or(Malformed)?;
        self.check_memory(packed.uncompressed_size)?;
        packed.decompress().map_err(|_| Malformed)
    }
}

fn with_header<H: CompressionHeader<Endian = LE>>(bytes: &[u8]) -> Option<CompressedData<'_>> {
    let (header, data) = pod::from_bytes::<H>(bytes).ok()?;
    let format = match header.ch_type(LE) {
        elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
        elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
        _ => return None,
    };
    Some(CompressedData { format, data, uncompressed_size: header.ch_size(LE).into() })
}

fn with_older_header(bytes: &[u8]) -> Option<CompressedData<'_>> {
    let (size, data) = bytes.strip_prefix(b"ZLIB")?.split_first_chunk()?;
    let (format, uncompressed_size) = (CompressionFormat::Zlib, u64::from_be_bytes(*size));
    Some(CompressedData { format, data, uncompressed_size })
}
