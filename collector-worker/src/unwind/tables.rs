//! Reads DWARF call frame information from `.eh_frame` and `.debug_frame`.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, RegisterRule, UnwindContext, UnwindOffset, UnwindSection, Vendor,
};

use super::expression::Evaluator;
use super::{Ending, Registers, Rule, StackCopy, Step, Word, arch};
use crate::elf::{self, Elf};

/// This makes gimli understand signed return addresses.
const VENDOR: Vendor =
    if cfg!(target_arch = "aarch64") { Vendor::AArch64 } else { Vendor::Default };

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;
/// Working memory for unwinding.
pub type Scratch = Box<UnwindContext<usize>>;

/// The search index from an address to its frame description entry (FDE).
enum Index {
    /// The linker's index, from `.eh_frame_hdr`.
    Header(Vec<u8>),
    /// Sorted function starts and FDE offsets, built here for a table that has no such header.
    Built(Vec<(u64, usize)>),
}

/// One `.eh_frame` or `.debug_frame` section in memory, with its index.
pub struct UnwindTables {
    entries: Vec<u8>,
    is_debug_frame: bool,
    index: Index,
    bases: BaseAddresses,
    word: Word,
}

/// Evaluates `$body` with the table as either of gimli's two types.
macro_rules! with_section {
    ($tables:expr, |$section:ident| $body:expr) => {
        if $tables.is_debug_frame {
            let mut $section = DebugFrame::new(&$tables.entries, LittleEndian);
            $section.set_address_size($tables.word as u8);
            $section.set_vendor(VENDOR);
            $body
        } else {
            let mut $section = EhFrame::new(&$tables.entries, LittleEndian);
            $section.set_address_size($tables.word as u8);
            $section.set_vendor(VENDOR);
            $body
        }
    };
}

impl UnwindTables {
    pub fn eh_frame(file: &Elf) -> elf::Result<Option<Self>> {
        let Some(section) = file.section(".eh_frame") else { return Ok(None) };
        let header = file.section(".eh_frame_hdr");
        let bases = BaseAddresses::default()
            .set_eh_frame(section.address)
            .set_eh_frame_hdr(header.map_or(0, |header| header.address));
        let header = header.map(|it| file.section_bytes(it)).transpose()?.filter(|header| {
            let parsed = EhFrameHdr::new(header, LittleEndian).parse(&bases, file.word as u8);
            parsed.is_ok_and(|parsed| parsed.table().is_some())
        });
        Self::new(file, file.section_bytes(section)?, false, header, bases).map(Some)
    }

    pub fn debug_frame(file: &Elf) -> elf::Result<Option<Self>> {
        let Some(section) = file.debug_section(".debug_frame") else { return Ok(None) };
        let entries = file.unpack(section, &file.section_bytes(section)?)?.into_owned();
        Self::new(file, entries, true, None, BaseAddresses::default()).map(Some)
    }

    fn new(
        file: &Elf,
        entries: Vec<u8>,
        is_debug_frame: bool,
        header: Option<Vec<u8>>,
        bases: BaseAddresses,
    ) -> elf::Result<Self> {
        let index = header.map_or(Index::Built(Vec::new()), Index::Header);
        let mut tables = Self { entries, is_debug_frame, index, bases, word: file.word };
        if let Index::Built(_) = tables.index {
            // The index takes 16 bytes per FDE, which is itself at least 16, and twice that while
            // it grows.
            file.check_memory(2 * tables.entries.len() as u64)?;
            tables.index = Index::Built(with_section!(tables, |it| starts(&it, &tables.bases)));
        }
        Ok(tables)
    }

    /// The last function that starts at or before `address`. It may also end before it.
    pub fn function_before(&self, address: u64) -> Option<Range<u64>> {
        let range = |entry: FrameDescriptionEntry<_>| entry.initial_address()..entry.end_address();
        with_section!(self, |section| self.entry_before(&section, address).map(range))
    }

    /// The address range of the function at `address` and its unwind step, if the table covers it.
    pub fn describe(&self, address: u64, scratch: &mut Scratch) -> Option<(Range<u64>, Step)> {
        with_section!(self, |section| self.describe_in(&section, address, scratch))
    }

    pub fn evaluate_row(
        &self,
        address: u64,
        registers: &Registers,
        stack: &StackCopy,
        scratch: &mut Scratch,
    ) -> Option<Result<Registers, Ending>> {
        with_section!(self, |section| {
            let entry = self.entry_before(&section, address)?;
            let row =
                entry.unwind_info_for_address(&section, &self.bases, scratch, address).ok()?;
            let encoding = entry.cie().encoding();
            Some(Evaluator { section: &section, encoding, registers, stack }.caller(row))
        })
    }

    fn describe_in<'a>(
        &self,
        section: &impl UnwindSection<Reader<'a>>,
        address: u64,
        scratch: &mut Scratch,
    ) -> Option<(Range<u64>, Step)> {
        let entry = self.entry_before(section, address).filter(|entry| entry.contains(address))?;
        let returns_by = entry.cie().return_address_register();
        let step = match entry.unwind_info_for_address(section, &self.bases, scratch, address) {
            _ if entry.is_signal_trampoline() && self.word == Word::Bits64 => Step::SignalReturn,
            Ok(row) if row.register(returns_by) == Some(RegisterRule::Undefined) => Step::Outermost,
            Ok(row) if arch::CALL_PUSHES && row.register(returns_by).is_none() => {
                Step::End(Ending::Failed)
            }
            Ok(row) => Rule::of_row(row, self.word).map_or(Step::Expression, Step::Rule),
            Err(_) => Step::End(Ending::Failed),
        };
        Some((entry.initial_address()..entry.end_address(), step))
    }

    fn entry_before<'a, S: UnwindSection<Reader<'a>>>(
        &self,
        section: &S,
        address: u64,
    ) -> Option<FrameDescriptionEntry<Reader<'a>>> {
        let offset = match &self.index {
            Index::Header(header) => {
                let header = EhFrameHdr::new(header, LittleEndian);
                let header = header.parse(&self.bases, self.word as u8).ok()?;
                let pointer = header.table()?.lookup(address, &self.bases).ok()?.direct().ok()?;
                pointer.checked_sub(header.eh_frame_ptr().direct().ok()?)? as usize
            }
            Index::Built(starts) => {
                let beyond = starts.partition_point(|&(start, _)| start <= address);
                starts.get(beyond.checked_sub(1)?)?.1
            }
        };
        let entry = section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset);
        entry.ok().filter(|entry| entry.initial_address() <= address)
    }
}

fn starts<'a, S: UnwindSection<Reader<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<(u64, usize)>
where
    S::Offset: UnwindOffset<usize>,
{
    let (mut starts, mut entries) = (Vec::new(), section.entries(bases));
    while let Ok(Some(entry)) = entries.next() {
        // The entries of functions that the linker has discarded stay, at address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.initial_address() != 0
        {
            starts.push((entry.initial_address(), entry.offset()));
        }
    }
    starts.sort_unstable();
    starts
}
