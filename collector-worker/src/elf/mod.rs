//! An ELF reader that loads only the parts of a file that are needed.
//!
//! It uses `pread`, because a mapping would raise SIGBUS if the file were truncated meanwhile.

mod compression;
mod constants;
mod demangle;
mod dynamic;
mod go;
mod go_inlining;
mod headers;
mod identity;
mod plt;
mod symbols;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::{Duration, UNIX_EPOCH};

use object::elf::{self, FileHeader32, FileHeader64};
use object::{LittleEndian as LE, Pod, pod};
#[cfg(doc)]
use safeprof_protocol::broker::Query;
use safeprof_protocol::broker::Unavailable::{self, Malformed, TooLarge};

pub use self::demangle::{Name, demangle};
pub use self::go::GoTable;
use self::headers::Segment;
pub use self::plt::Plt;
pub use self::symbols::{Symbols, each_function, each_variable};
use crate::c_string::until_nul;
use crate::heartbeat;
use crate::limits::Limits;
use crate::unwind::Word;

#[cfg(target_arch = "x86_64")]
const MACHINE: elf::Machine = elf::EM_X86_64;
#[cfg(target_arch = "aarch64")]
const MACHINE: elf::Machine = elf::EM_AARCH64;
/// On arm64, 32-bit programs are not read.
const MACHINE_32: elf::Machine = if cfg!(target_arch = "x86_64") { elf::EM_386 } else { MACHINE };

/// The limit on program headers, and on section headers. Linked files have a few dozen of each.
const MAX_HEADERS: u16 = 4096;
const MAX_STRING_BYTES: u64 = 4096;
/// The most that is read between two heartbeats.
const PIECE_BYTES: usize = 4 << 20;

pub type Result<T> = std::result::Result<T, Unavailable>;

/// A file's size and modification time, which show whether it was rewritten in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub size: u64,
    pub modified: Duration,
}

impl Stamp {
    pub fn of(file: &File) -> Result<Self> {
        let status = rustix::fs::fstat(file).map_err(|_| Unavailable::Failed)?;
        let modified = Duration::from_secs(status.st_mtime.cast_unsigned())
            .saturating_add(Duration::from_nanos(status.st_mtime_nsec));
        Ok(Self { size: status.st_size.cast_unsigned(), modified })
    }

    /// The time since the last modification. `None` if that lies in the future.
    pub fn age(&self) -> Option<Duration> {
        UNIX_EPOCH.elapsed().ok()?.checked_sub(self.modified)
    }
}

/// The source of an ELF file's bytes.
pub enum Contents {
    File(File),
    /// A copy of what a process has loaded of the file, as [`Query::LoadedFile`] returns it.
    Loaded(File),
    Memory(Vec<u8>),
}

/// An ELF section header.
#[derive(Clone, Debug, Default)]
pub struct Section {
    name: Box<[u8]>,
    pub address: u64,
    offset: u64,
    /// The size in the file.
    pub size: u64,
    /// `sh_link`, or `None` in a file without section headers.
    link: Option<u32>,
    entry_size: u64,
    is_compressed: bool,
}

impl Section {
    pub fn offsets(&self) -> Range<usize> {
        self.offset as usize..self.offset.saturating_add(self.size) as usize
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size
    }
}

/// An open ELF file with its headers parsed. Everything else is read on demand.
pub struct Elf {
    contents: Contents,
    size: u64,
    limits: Limits,
    /// The Unix time of the file's last change, or 0 for a copy from memory.
    pub modified_ns: u64,
    pub entry: u64,
    pub word: Word,
    segments: Vec<Segment>,
    sections: Vec<Section>,
}

impl Elf {
    pub fn parse(contents: Contents, limits: Limits) -> Result<Self> {
        let (size, modified_ns) = match &contents {
            Contents::File(file) => Stamp::of(file)
                .map(|it| (it.size, it.modified.as_nanos().try_into().unwrap_or(0)))?,
            Contents::Loaded(file) => (Stamp::of(file)?.size, 0),
            Contents::Memory(bytes) => (bytes.len() as u64, 0),
        };
        let (entry, word, segments, sections) = (0, Word::Bits64, Vec::new(), Vec::new());
        let mut file =
            Self { contents, size, limits, modified_ns, entry, word, segments, sections };
        let loaded_at = match file.contents {
            Contents::Loaded(_) => Some(u64::from_ne_bytes(file.array(size.saturating_sub(8))?)),
            _ => None,
        };
        match file.array(0) {
            Ok([0x7f, b'E', b'L', b'F', 1]) => {
                file.word = Word::Bits32;
                file.read_headers::<FileHeader32<LE>>(MACHINE_32, loaded_at)?;
            }
            Ok([0x7f, b'E', b'L', b'F', _]) => {
                file.read_headers::<FileHeader64<LE>>(MACHINE, loaded_at)?;
            }
            _ => return Err(Unavailable::NotElf),
        }
        Ok(file)
    }

    pub fn file(&self) -> Option<&File> {
        match &self.contents {
            Contents::File(file) | Contents::Loaded(file) => Some(file),
            Contents::Memory(_) => None,
        }
    }

    pub fn into_file(self) -> Option<File> {
        match self.contents {
            Contents::File(file) | Contents::Loaded(file) => Some(file),
            Contents::Memory(_) => None,
        }
    }

    /// Whether it has the machine code, which a separate debug file leaves out.
    pub fn has_code(&self) -> bool {
        self.section(".text").is_some() || self.section(".shstrtab").is_none() && !self.has_names()
    }

    /// The machine code at these ELF virtual addresses.
    pub fn code_at(&self, addresses: &Range<u64>) -> Result<Vec<u8>> {
        let offset = self.offset_of(addresses.start).ok_or(Malformed)?;
        self.bytes(offset, addresses.end.saturating_sub(addresses.start))
    }

    /// The section of this name, if the file has bytes for it.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| *section.name == *name.as_bytes() && section.size > 0)
    }

    pub fn has_dwarf(&self) -> bool {
        self.debug_section(".debug_info").is_some()
    }

    /// Whether it has a symbol table or DWARF, and so could serve as a debug file.
    pub fn has_names(&self) -> bool {
        self.section(".symtab").is_some() || self.has_dwarf()
    }

    pub fn section_bytes(&self, section: &Section) -> Result<Vec<u8>> {
        self.bytes(section.offset, section.size)
    }

    /// Converts a file offset in a code segment to an ELF virtual address.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self.code().find(|segment| segment.offsets.contains(&offset))?;
        segment.address.checked_add(offset - segment.offsets.start)
    }

    /// Converts an ELF virtual address in a code segment to a file offset.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.code().find_map(|segment| segment.offset_of(address))
    }

    /// The same for any segment.
    fn offset_of_data(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| segment.offset_of(address))
    }

    /// The start of the section that contains `address`, or failing that of the segment.
    pub fn start_of_section_at(&self, address: u64) -> u64 {
        let section = self.sections.iter().filter(|it| it.address != 0 && it.contains(address));
        let segment = self.code().filter(|it| it.addresses().contains(&address));
        let starts = section.map(|it| it.address).chain(segment.map(|it| it.address));
        starts.max().unwrap_or(address)
    }

    /// Given that a process has the file's byte at `offset` mapped at `address`, returns the
    /// address range of each code segment in that process, with its file offset.
    pub fn code_around(
        &self,
        address: u64,
        offset: u64,
    ) -> impl Iterator<Item = (Range<u64>, u64)> {
        self.bias(address, offset).into_iter().flat_map(move |bias| {
            let loaded = move |at: u64| at.wrapping_add(bias);
            self.code()
                .map(move |it| (loaded(it.address)..loaded(it.addresses().end), it.offsets.start))
        })
    }

    /// Given the same, returns what to add to an ELF virtual address to get that in the process.
    pub fn bias(&self, address: u64, offset: u64) -> Option<u64> {
        // A mapping starts at a page boundary, and that page may also hold the end of the previous
        // segment.
        let page = rustix::param::page_size() as u64;
        let has_it =
            |it: &&Segment| (it.offsets.start / page * page..it.offsets.end).contains(&offset);
        let starts_there = |it: &&Segment| it.offsets.start / page * page == offset;
        let mapped =
            self.segments.iter().find(starts_there).or(self.segments.iter().find(has_it))?;
        Some(
            address.wrapping_sub(
                mapped.address.wrapping_add(offset).wrapping_sub(mapped.offsets.start),
            ),
        )
    }

    fn code(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.is_code)
    }

    pub fn array<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(offset, &mut bytes).map(|()| bytes)
    }

    fn linked(&self, section: &Section) -> Result<&Section> {
        let linked = section.link.map(|index| self.sections.get(index as usize));
        linked.unwrap_or_else(|| self.section(".dynstr")).ok_or(Malformed)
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

    /// Passes a range of the file to `visit` in pieces of whole `T`s, without holding all of it in
    /// memory.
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
        self.check_memory(size)?;
        let mut bytes = vec![0; size as usize];
        self.fill(offset, &mut bytes).map(|()| bytes)
    }

    /// Fails if allocating `bytes` more would exceed the memory that is left for files.
    pub fn check_memory(&self, bytes: u64) -> Result<()> {
        if bytes <= self.limits.free_memory() { Ok(()) } else { Err(TooLarge) }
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
            Contents::File(file) | Contents::Loaded(file) => {
                let starts = (offset..end).step_by(PIECE_BYTES);
                for (piece, start) in buffer.chunks_mut(PIECE_BYTES).zip(starts) {
                    file.read_exact_at(piece, start).map_err(|_| Unavailable::Failed)?;
                    heartbeat::beat();
                }
            }
        }
        Ok(())
    }
}
