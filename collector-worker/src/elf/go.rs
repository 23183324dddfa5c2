//! Reads `.gopclntab`, the table of function names, lines and frame sizes that Go uses for its own
//! tracebacks. It survives stripping. Go 1.18 and later are supported.

use super::go_inlining::{self, InlinedCall};
use super::{Elf, Name, Result};
use crate::c_string::until_nul_within;
use crate::output::Level;
use crate::unwind::{Ending, Rule, Step, Word};

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;
/// The offset of `text`, the start of Go's code, in the runtime's `moduledata`.
const TEXT_IN_MODULE: u64 = 176;
/// Function flags: the function is the outermost of its stack, or it switches stacks.
const TOP_FRAME: u8 = 1;
const WRITES_SP: u8 = 2;
const MAX_NAME_BYTES: usize = 1024;
/// The size of one pc-value table, which is searched from its start.
const MAX_TABLE_BYTES: usize = 256 << 10;
const MAX_INLINED: usize = 128;
/// The places of the inlining data among a function's pc-value tables and among its other data.
const INLINING_TABLE: usize = 2;
const INLINING_TREE: usize = 3;
/// How many functions are searched for inlined calls, to test the address of the trees with.
const TESTED_FUNCTIONS: usize = 256;

/// The contents of a `.gopclntab` section, and the address that its code offsets are relative to.
pub struct GoTable {
    bytes: Vec<u8>,
    text: u64,
    /// The address that the offsets of inlining trees are relative to.
    trees: Option<u64>,
}

/// A function's record in the table.
#[derive(Clone, Copy)]
struct Record {
    at: usize,
    /// The offset of its code.
    start: u32,
}

/// The entry of a [`GoTable`] for one address.
pub struct GoFunction {
    pub start: u64,
    pub step: Step,
    /// The function, and then those that are inlined at the address.
    pub levels: Vec<Level>,
}

/// The fields of the table's header, by word index.
#[derive(Clone, Copy)]
enum Header {
    FunctionCount = 1,
    Text = 3,
    Names = 4,
    Units = 5,
    Files = 6,
    Values = 7,
    Functions = 8,
}

impl GoTable {
    pub fn read(file: &Elf) -> Result<Option<Self>> {
        let section =
            [".gopclntab", ".data.rel.ro.gopclntab"].iter().find_map(|it| file.section(it));
        let Some(section) = section.filter(|_| file.word == Word::Bits64) else { return Ok(None) };
        let mut table = Self { bytes: file.section_bytes(section)?, text: 0, trees: None };
        if !matches!(table.u32(0), Some(GO_1_18 | GO_1_20)) {
            return Ok(None);
        }
        let mut bases = go_inlining::possible_bases(file, section.address).into_iter();
        table.trees = bases.find(|&base| table.has_trees_at(file, base));
        Ok(table.text(file).map(|text| Self { text, ..table }))
    }

    fn text(&self, file: &Elf) -> Option<u64> {
        let in_module = file
            .section(".go.module")
            .and_then(|it| file.array(it.offset.checked_add(TEXT_IN_MODULE)?).ok());
        let stated =
            [self.header(Header::Text).map(|it| it as u64), in_module.map(u64::from_le_bytes)];
        stated.into_iter().flatten().find(|&text| file.offset_of(text).is_some()).or_else(|| {
            // The address is filled in at load time. If Go's own linker made the file, Go's code
            // starts `.text`. Check that guess against the entry point.
            let text = file.section(".text")?.address;
            let offset = u32::try_from(file.entry.checked_sub(text)?).ok()?;
            let entry = self.record(offset).filter(|it| it.start == offset)?;
            self.string(Header::Names, self.field(entry, 1)?)?.starts_with("_rt0_").then_some(text)
        })
    }

    /// Whether the first call in each tree has a whole name, and is made by the function itself.
    fn has_trees_at(&self, file: &Elf, base: u64) -> bool {
        let records = (0..TESTED_FUNCTIONS).filter_map(|index| self.record_at(index));
        let mut trees = records.filter_map(|it| Some((it, self.tree(it)?))).peekable();
        let is_sound = |(record, tree): (Record, u32)| {
            let call = InlinedCall::read(file, base.checked_add(tree.into())?, 0, self.is_old())?;
            let before = self.string(Header::Names, call.name.checked_sub(1)?)?;
            self.value(self.field(record, 6)?, call.caller_at)?;
            Some(before.is_empty() && self.inlined_at(record, call.caller_at).is_none())
        };
        trees.peek().is_some() && trees.all(|it| is_sound(it) == Some(true))
    }

    /// Looks up an address. `None` for padding and for C code, which have no frame sizes in the
    /// table.
    pub fn function(&self, file: &Elf, address: u64) -> Option<GoFunction> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let record = self.record(offset)?;
        let mut at = offset.checked_sub(record.start)?;
        let flags = self.field(record, self.last_field())?.to_le_bytes()[1];
        let frame_bytes = self.value(self.field(record, 4)?, at)?;
        let (mut levels, mut inner) = (Vec::new(), u32::MAX);
        // A tree has each call after that of its caller.
        while let Some(index) =
            self.inlined_at(record, at).filter(|&it| it < inner && levels.len() < MAX_INLINED)
            && let Some(call) = self.inlined_call(file, record, index)
        {
            levels.push(self.level(record, at, call.name, call.start_line)?);
            (at, inner) = (call.caller_at, index);
        }
        let start_line = if self.is_old() { 0 } else { self.field(record, 9)? };
        let own = self.level(record, at, self.field(record, 1)?, start_line)?;
        let step = step(&own.name.text, flags, frame_bytes);
        levels.push(own);
        levels.reverse();
        Some(GoFunction { start: self.text.checked_add(record.start.into())?, step, levels })
    }

    fn level(&self, record: Record, at: u32, name: u32, start_line: u32) -> Option<Level> {
        let value = |index| self.value(self.field(record, index)?, at);
        let file = || {
            let slot = (self.field(record, 8)?.checked_add(value(5)?)? as usize).checked_mul(4)?;
            self.string(Header::Files, self.u32(self.header(Header::Units)?.checked_add(slot)?)?)
        };
        let name = Name::plain(self.string(Header::Names, name)?);
        Some(Level { name, file: file(), line: value(6).unwrap_or(0), start_line })
    }

    fn inlined_call(&self, file: &Elf, record: Record, index: u32) -> Option<InlinedCall> {
        let tree = self.trees?.checked_add(self.tree(record)?.into())?;
        InlinedCall::read(file, tree, index, self.is_old())
    }

    /// The index in the function's tree of the innermost call at an offset in its code.
    fn inlined_at(&self, record: Record, at: u32) -> Option<u32> {
        (self.field(record, 7)? as usize > INLINING_TABLE).then_some(())?;
        self.value(self.field(record, self.last_field() + 1 + INLINING_TABLE)?, at)
    }

    /// The offsets of a function's pc-value tables follow its record, and then those of its data.
    fn tree(&self, record: Record) -> Option<u32> {
        let [.., count] = self.field(record, self.last_field())?.to_le_bytes();
        let index = self.last_field() + 1 + self.field(record, 7)? as usize + INLINING_TREE;
        self.field(record, index).filter(|&it| it != u32::MAX && usize::from(count) > INLINING_TREE)
    }

    fn record(&self, offset: u32) -> Option<Record> {
        let entries = self.entries()?;
        let beyond = entries.partition_point(|[start, _]| u32::from_le_bytes(*start) <= offset);
        self.record_at(beyond.checked_sub(1)?)
    }

    fn record_at(&self, index: usize) -> Option<Record> {
        let [start, at] = self.entries()?.get(index)?.map(u32::from_le_bytes);
        Some(Record { at: self.header(Header::Functions)?.checked_add(at as usize)?, start })
    }

    /// Each entry has the offsets of a function's code and of its record.
    fn entries(&self) -> Option<&[[[u8; 4]; 2]]> {
        let list = self.bytes.get(self.header(Header::Functions)?..)?;
        list.as_chunks().0.as_chunks().0.get(..self.header(Header::FunctionCount)?)
    }

    fn field(&self, record: Record, index: usize) -> Option<u32> {
        self.u32(record.at.checked_add(4 * index)?)
    }

    /// The index of the field with the flags and the number of data.
    fn last_field(&self) -> usize {
        if self.is_old() { 9 } else { 10 }
    }

    fn is_old(&self) -> bool {
        self.u32(0) == Some(GO_1_18)
    }

    /// Looks up the code offset `wanted` in a pc-value table: pairs of a value delta and a code
    /// length.
    fn value(&self, table: u32, wanted: u32) -> Option<u32> {
        let start =
            self.header(Header::Values)?.checked_add(table as usize).filter(|_| table > 0)?;
        let (mut bytes, instruction_bytes) = (self.bytes.get(start..)?, *self.bytes.get(6)?);
        bytes = bytes.get(..MAX_TABLE_BYTES).unwrap_or(bytes);
        let (mut value, mut end) = (-1_i32, 0_u32);
        while end <= wanted {
            let change = varint(&mut bytes).filter(|&change| change > 0 || end == 0)?;
            value = value.wrapping_add((change >> 1).cast_signed() ^ -(change & 1).cast_signed());
            end = end.checked_add(
                varint(&mut bytes)?.checked_mul(instruction_bytes.into()).filter(|&it| it > 0)?,
            )?;
        }
        value.try_into().ok()
    }

    fn string(&self, table: Header, offset: u32) -> Option<String> {
        let rest = self.bytes.get(self.header(table)?.checked_add(offset as usize)?..)?;
        Some(String::from_utf8_lossy(until_nul_within(rest, MAX_NAME_BYTES)).into())
    }

    fn header(&self, word: Header) -> Option<usize> {
        self.bytes.as_chunks().0.get(word as usize).copied().map(usize::from_le_bytes)
    }

    fn u32(&self, at: usize) -> Option<u32> {
        self.bytes.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
    }
}

/// Chooses the unwind step for a Go function.
fn step(name: &str, flags: u8, frame_bytes: u32) -> Step {
    let by_size = Rule::go(frame_bytes).map_or(Step::End(Ending::Failed), Step::Rule);
    match name {
        // The kernel calls this for a signal, and has saved the interrupted context.
        "runtime.sigtramp" => by_size,
        // The first two start the scheduler's stack, which belongs to no goroutine. The last starts
        // a new thread.
        "runtime.mcall" | "runtime.morestack" | "runtime.clone" => Step::Outermost,
        _ if flags & TOP_FRAME != 0 => Step::Outermost,
        _ if flags & WRITES_SP == 0 => by_size,
        // Before Go 1.21 some stack switches had no frame, so the frame pointer would skip their
        // caller.
        _ if frame_bytes == 0 => Step::End(Ending::Failed),
        _ => Step::Switch { calls_c: name == "runtime.asmcgocall" },
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::fixtures::seeded())]

        #[test]
        fn any_table_gives_a_function_that_starts_before_the_address_or_none(
            header in prop::array::uniform9(prop_oneof![0..6_u64, 72..200_u64, any::<u64>()]),
            rest in prop::collection::vec(prop_oneof![0..40_u32, any::<u32>()], 0..80),
            address in 0..64_u32,
        ) {
            let bytes = header.iter().flat_map(|it| it.to_le_bytes()).chain(rest.iter().flat_map(|it| it.to_le_bytes()));
            let table = GoTable { bytes: bytes.collect(), text: 0, trees: None };
            if let Some(record) = table.record(address) {
                prop_assert!(record.start <= address);
                table.tree(record);
                table.inlined_at(record, address);
                table.level(record, address, 0, 0);
            }
        }
    }
}
