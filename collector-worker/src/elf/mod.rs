//! Reads the parts of a 64-bit ELF file that are needed, and no others.
//!
//! All is read with `pread`: a mapping would raise SIGBUS if the file were truncated meanwhile.

mod demangle;
mod dynamic;
mod go;
mod identity;
mod plt;
mod python;
mod symbols;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::{Duration, UNIX_EPOCH};

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, Pod, pod};
use safeprof_protocol::broker::Unavailable::{self, Malformed, TooLarge};

pub use self::demangle::demangle;
pub use self::go::GoTable;
pub use self::plt::Plt;
pub use self::python::PythonSymbols;
pub use self::symbols::{Symbols, each_function};
use crate::c_string::{until_nul, until_nul_within};
use crate::limits::Limits;
use crate::pulse;

#[cfg(target_arch = "x86_64")]
const MACHINE: elf::Machine = elf::EM_X86_64;
#[cfg(target_arch = "aarch64")]
const MACHINE: elf::Machine = elf::EM_AARCH64;

/// Linked files have a few dozen of each.
const MAX_HEADERS: u16 = 4096;
const MAX_SECTION_NAME_BYTES: usize = 64;
const MAX_STRING_BYTES: u64 = 4096;
/// The most that is read between two signs of life.
const PIECE_BYTES: usize = 4 << 20;

pub type Result<T> = std::result::Result<T, Unavailable>;

/// Changes when a file is rewritten in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub size: u64,
    modified: Duration,
}

impl Stamp {
    pub fn of(file: &File) -> Result<Self> {
        let status = rustix::fs::fstat(file).map_err(|_| Unavailable::Failed)?;
        let modified = Duration::from_secs(status.st_mtime.cast_unsigned())
            .saturating_add(Duration::from_nanos(status.st_mtime_nsec));
        Ok(Self { size: status.st_size.cast_unsigned(), modified })
    }

    pub fn age(&self) -> Option<Duration> {
        UNIX_EPOCH.elapsed().ok()?.checked_sub(self.modified)
    }
}

pub enum Contents {
    File(File),
    Memory(Vec<u8>),
}

#[derive(Clone, Debug)]
pub struct Section {
    name: Box<[u8]>,
    pub address: u64,
    offset: u64,
    /// Of its bytes in the file.
    pub size: u64,
    link: u32,
    entry_size: u64,
}

impl Section {
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size
    }
}

struct CodeSegment {
    offsets: Range<u64>,
    address: u64,
}

pub struct Elf {
    contents: Contents,
    size: u64,
    limits: Limits,
    pub entry: u64,
    code: Vec<CodeSegment>,
    sections: Vec<Section>,
}

impl Elf {
    pub fn parse(contents: Contents, limits: Limits) -> Result<Self> {
        let size = match &contents {
            Contents::File(file) => Stamp::of(file)?.size,
            Contents::Memory(bytes) => bytes.len() as u64,
        };
        let mut file = Self { contents, size, limits, entry: 0, code: vec![], sections: vec![] };
        if file.array(0) != Ok(elf::ELFMAG) {
            return Err(Unavailable::NotElf);
        }
        let header: FileHeader64<LE> = file.record(0)?;
        if !header.is_supported() || !header.is_little_endian() || header.e_machine(LE) != MACHINE {
            return Err(Malformed);
        }
        file.entry = header.e_entry(LE);
        file.code = file.read_code_segments(&header)?;
        // A program runs without section headers, so damaged ones cost only the names.
        file.sections = file.read_sections(&header).unwrap_or_default();
        Ok(file)
    }

    pub fn file(&self) -> Option<&File> {
        if let Contents::File(file) = &self.contents { Some(file) } else { None }
    }

    /// The section of this name, if the file has bytes for it.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| *section.name == *name.as_bytes() && section.size > 0)
    }

    pub fn has_dwarf(&self) -> bool {
        self.section(".debug_info").or_else(|| self.section(".zdebug_info")).is_some()
    }

    /// Whether it could serve as a debug file.
    pub fn has_names(&self) -> bool {
        self.section(".symtab").is_some() || self.has_dwarf()
    }

    pub fn section_bytes(&self, section: &Section) -> Result<Vec<u8>> {
        self.bytes(section.offset, section.size)
    }

    /// The address that the file's own tables use for the code at `offset`.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self.code.iter().find(|segment| segment.offsets.contains(&offset))?;
        segment.address.checked_add(offset - segment.offsets.start)
    }

    /// The other way round.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.code.iter().find_map(|segment| {
            let offset =
                address.checked_sub(segment.address)?.checked_add(segment.offsets.start)?;
            segment.offsets.contains(&offset).then_some(offset)
        })
    }

    pub fn lowest_code_address(&self) -> u64 {
        self.code.iter().map(|segment| segment.address).min().unwrap_or(0)
    }

    pub fn array<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(offset, &mut bytes).map(|()| bytes)
    }

    fn read_code_segments(&self, header: &FileHeader64<LE>) -> Result<Vec<CodeSegment>> {
        let all: Vec<ProgramHeader64<LE>> = self.headers(header.e_phoff(LE), header.e_phnum(LE))?;
        let code = all.iter().filter(|segment| {
            segment.p_type(LE) == elf::PT_LOAD && segment.p_flags(LE).contains(elf::PF_X)
        });
        let segments = code.map(|segment| {
            let (offset, size) = segment.file_range(LE);
            CodeSegment {
                offsets: offset..offset.saturating_add(size),
                address: segment.p_vaddr(LE),
            }
        });
        Ok(segments.collect())
    }

    fn read_sections(&self, header: &FileHeader64<LE>) -> Result<Vec<Section>> {
        let all: Vec<SectionHeader64<LE>> = self.headers(header.e_shoff(LE), header.e_shnum(LE))?;
        let names = all.get(usize::from(header.e_shstrndx(LE).0)).ok_or(Malformed)?;
        let names = self.bytes(names.sh_offset(LE), names.sh_size(LE))?;
        let sections = all.iter().map(|section| {
            let name = names.get(section.sh_name(LE) as usize..).unwrap_or_default();
            let name = until_nul_within(name, MAX_SECTION_NAME_BYTES).into();
            let (offset, size) = section.file_range(LE).unwrap_or_default();
            let (address, link) = (section.sh_addr(LE), section.sh_link(LE));
            Section { name, address, offset, size, link, entry_size: section.sh_entsize(LE) }
        });
        Ok(sections.collect())
    }

    fn linked(&self, section: &Section) -> Result<&Section> {
        self.sections.get(section.link as usize).ok_or(Malformed)
    }

    /// The string at `offset` in a string table, cut at `MAX_STRING_BYTES`.
    fn string(&self, table: &Section, offset: u32) -> Option<Vec<u8>> {
        let left = table.size.checked_sub(offset.into())?;
        let mut bytes = vec![0; left.min(MAX_STRING_BYTES) as usize];
        self.fill(table.offset.checked_add(offset.into())?, &mut bytes).ok()?;
        bytes.truncate(until_nul(&bytes).len());
        (!bytes.is_empty()).then_some(bytes)
    }

    fn headers<T: Pod>(&self, offset: u64, count: u16) -> Result<Vec<T>> {
        if count > MAX_HEADERS {
            return Err(Malformed);
        }
        let bytes = self.bytes(offset, u64::from(count) * size_of::<T>() as u64)?;
        pod::slice_from_all_bytes(&bytes).map(<[T]>::to_vec).map_err(|()| Malformed)
    }

    fn record<T: Pod>(&self, offset: u64) -> Result<T> {
        self.headers(offset, 1)?.pop().ok_or(Malformed)
    }

    /// Shows `visit` the file's bytes in pieces that hold whole `T`s, without keeping them.
    fn scan<T: Pod>(
        &self,
        offset: u64,
        size: u64,
        mut visit: impl FnMut(&[T]) -> Result<()>,
    ) -> Result<()> {
        let end = self.end_of(offset, size - size % size_of::<T>() as u64)?;
        let step = (96 << 10) / size_of::<T>() * size_of::<T>();
        let mut piece = Vec::new();
        (offset..end).step_by(step).try_for_each(|start| {
            piece.resize(step.min((end - start) as usize), 0);
            self.fill(start, &mut piece)?;
            visit(pod::slice_from_all_bytes(&piece).map_err(|()| Malformed)?)
        })
    }

    fn bytes(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        self.end_of(offset, size)?;
        self.afford(size)?;
        let mut bytes = vec![0; size as usize];
        self.fill(offset, &mut bytes).map(|()| bytes)
    }

    pub fn afford(&self, bytes: u64) -> Result<()> {
        if bytes <= self.limits.room() { Ok(()) } else { Err(TooLarge) }
    }

    fn end_of(&self, offset: u64, size: u64) -> Result<u64> {
        offset.checked_add(size).filter(|&end| end <= self.size).ok_or(Malformed)
    }

    fn fill(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let end = self.end_of(offset, buffer.len() as u64)?;
        match &self.contents {
            Contents::Memory(bytes) => {
                buffer.copy_from_slice(bytes.get(offset as usize..end as usize).ok_or(Malformed)?);
            }
            Contents::File(file) => {
                let starts = (offset..end).step_by(PIECE_BYTES);
                for (piece, start) in buffer.chunks_mut(PIECE_BYTES).zip(starts) {
                    file.read_exact_at(piece, start).map_err(|_| Unavailable::Failed)?;
                    pulse::beat();
                }
            }
        }
        Ok(())
    }
}
