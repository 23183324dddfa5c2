//! Parses the program headers and section headers of 32-bit and 64-bit ELF files.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf;
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};
use safeprof_protocol::broker::Unavailable::Malformed;

use super::{Elf, Result, Section};
use crate::c_string::until_nul_within;

const MAX_SECTION_NAME_BYTES: usize = 64;
const MAX_DYNAMIC_ENTRIES: u64 = 1024;

/// A loadable segment (`PT_LOAD`).
pub struct Segment {
    pub offsets: Range<u64>,
    pub address: u64,
    pub is_code: bool,
    pub is_writable: bool,
}

impl Segment {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.offsets.end - self.offsets.start)
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.addresses().contains(&address).then(|| address - self.address + self.offsets.start)
    }
}

impl Elf {
    /// Reads the segments and sections. For a copy taken from a process's memory, `loaded_at` is
    /// the address of its first byte there.
    pub(super) fn read_headers<H: FileHeader<Endian = LE>>(
        &mut self,
        machine: elf::Machine,
        loaded_at: Option<u64>,
    ) -> Result<()> {
        let header: H = self.record(0)?;
        if !header.is_supported() || !header.is_little_endian() || header.e_machine(LE) != machine {
            return Err(Malformed);
        }
        self.entry = header.e_entry(LE).into();
        let segments: Vec<H::ProgramHeader> =
            self.headers(header.e_phoff(LE).into(), header.e_phnum(LE))?;
        let loaded = segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        let loaded = loaded.map(|segment| {
            let (offset, size) = segment.file_range(LE);
            Segment {
                offsets: offset..offset.saturating_add(size),
                address: segment.p_vaddr(LE).into(),
                is_code: segment.p_flags(LE).contains(elf::PF_X),
                is_writable: segment.p_flags(LE).contains(elf::PF_W),
            }
        });
        self.segments = loaded.collect();
        // Section headers are optional and are not loaded into memory. Without them, derive the
        // sections from the program headers.
        self.sections = match loaded_at.is_none().then(|| self.read_sections(&header)) {
            Some(Ok(sections)) => sections,
            _ => segments.iter().flat_map(|it| self.sections_in::<H>(it, loaded_at)).collect(),
        };
        Ok(())
    }

    fn read_sections<H: FileHeader<Endian = LE>>(&self, header: &H) -> Result<Vec<Section>> {
        let all: Vec<H::SectionHeader> =
            self.headers(header.e_shoff(LE).into(), header.e_shnum(LE))?;
        let names = all.get(usize::from(header.e_shstrndx(LE).0)).ok_or(Malformed)?;
        let names = self.bytes(names.sh_offset(LE).into(), names.sh_size(LE).into())?;
        let sections = all.iter().map(|section| {
            let name = names.get(section.sh_name(LE) as usize..).unwrap_or_default();
            let (offset, size) = section.file_range(LE).unwrap_or_default();
            Section {
                name: until_nul_within(name, MAX_SECTION_NAME_BYTES).into(),
                address: section.sh_addr(LE).into(),
                offset,
                size,
                link: Some(section.sh_link(LE)),
                entry_size: section.sh_entsize(LE).into(),
                is_compressed: section.sh_flags(LE).contains(elf::SHF_COMPRESSED),
            }
        });
        Ok(sections.collect())
    }

    /// The sections that can be located from one program header.
    fn sections_in<H: FileHeader<Endian = LE>>(
        &self,
        segment: &H::ProgramHeader,
        loaded_at: Option<u64>,
    ) -> Vec<Section> {
        let (address, (offset, size)) = (segment.p_vaddr(LE).into(), segment.file_range(LE));
        let found = match segment.p_type(LE) {
            elf::PT_NOTE => vec![self.section_at(".note", address, size)],
            elf::PT_GNU_EH_FRAME => vec![
                self.section_at(".eh_frame_hdr", address, size),
                // Every linker encodes the pointer to `.eh_frame` as a 32-bit PC-relative offset.
                self.array::<8>(offset).ok().and_then(|[_, encoding, _, _, distance @ ..]| {
                    let distance = i64::from(i32::from_le_bytes(distance)) + 4;
                    let address = address.checked_add_signed(distance).filter(|_| encoding == 0x1b);
                    self.section_at(".eh_frame", address?, u64::MAX)
                }),
            ],
            elf::PT_DYNAMIC => self.dynamic_sections::<H>(offset, size, loaded_at).into(),
            _ => Vec::new(),
        };
        found.into_iter().flatten().collect()
    }

    /// Locates `.dynsym` and `.dynstr`. No entry gives the size of `.dynsym`, so it is taken to end
    /// where the next table starts.
    fn dynamic_sections<H: FileHeader<Endian = LE>>(
        &self,
        offset: u64,
        size: u64,
        loaded_at: Option<u64>,
    ) -> [Option<Section>; 2] {
        let count = (size / size_of::<H::Dyn>() as u64).min(MAX_DYNAMIC_ENTRIES);
        let entries: Vec<H::Dyn> = self.headers(offset, count as u16).unwrap_or_default();
        let lowest = self.segments.first().map_or(0, |first| first.address);
        // glibc adds the load address to these entries, and musl does not.
        let unrelocated = |address: u64| address.checked_sub(loaded_at?)?.checked_add(lowest);
        let address = |tag| {
            let value = entries.iter().find(|entry| entry.d_tag(LE) == tag)?.d_val(LE).into();
            Some(unrelocated(value).unwrap_or(value))
        };
        let symbols = address(elf::DT_SYMTAB).and_then(|start| {
            let others = [elf::DT_STRTAB, elf::DT_VERSYM, elf::DT_GNU_HASH, elf::DT_HASH];
            let end = others.into_iter().filter_map(address).filter(|&it| it > start).min();
            self.section_at(".dynsym", start, end.unwrap_or(u64::MAX) - start)
        });
        [symbols, address(elf::DT_STRTAB).and_then(|it| self.section_at(".dynstr", it, u64::MAX))]
    }

    /// Makes up a section at `address`, truncated to the end of its segment.
    fn section_at(&self, name: &str, address: u64, size: u64) -> Option<Section> {
        self.segments.iter().find_map(|segment| {
            let offset = segment.offset_of(address)?;
            let (name, size) = (name.as_bytes().into(), size.min(segment.offsets.end - offset));
            Some(Section { name, address, offset, size, ..Section::default() })
        })
    }
}
