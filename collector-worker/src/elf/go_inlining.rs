//! Reads the trees of calls that Go's compiler has inlined. `.gopclntab` has each function's offset
//! from `go:func.*`, whose address only the runtime's `moduledata` has.

use std::collections::BTreeMap;

use object::LittleEndian as LE;
use object::elf::Rela64;

use super::Elf;

/// The offsets in `moduledata` that the address has had, in the versions from 1.18 on.
const PLACES_IN_MODULE: std::ops::RangeInclusive<u64> = 304..=360;

/// An entry of a function's tree.
pub struct InlinedCall {
    /// The offset of the callee's name.
    pub name: u32,
    /// The offset in the function of an instruction that has the position of the call.
    pub caller_at: u32,
    /// 0 before Go 1.20.
    pub start_line: u32,
}

impl InlinedCall {
    pub fn read(file: &Elf, tree: u64, index: u32, is_before_1_20: bool) -> Option<Self> {
        let size = if is_before_1_20 { 20 } else { 16 };
        let offset = file.offset_of_data(tree.checked_add(size * u64::from(index))?)?;
        let field = |at| file.array(offset.checked_add(at)?).ok().map(u32::from_le_bytes);
        Some(match is_before_1_20 {
            true => Self { name: field(12)?, caller_at: field(16)?, start_line: 0 },
            false => Self { name: field(4)?, caller_at: field(8)?, start_line: field(12)? },
        })
    }
}

/// The addresses that may be `go:func.*`. `moduledata` starts with that of the table.
pub fn possible_bases(file: &Elf, table: u64) -> Vec<u64> {
    let (mut module, mut pointers) = (None, BTreeMap::new());
    let mut visit = |at: u64, value| {
        module = module.or((value == table).then_some(at));
        let place = module.map(|module| at.wrapping_sub(module));
        if let Some(place) = place.filter(|it| PLACES_IN_MODULE.contains(it) && it % 8 == 0) {
            pointers.entry(place).or_insert(value);
        }
    };
    // A position-independent program gets its pointers from relocations.
    for section in [".rela", ".rela.dyn"].iter().filter_map(|name| file.section(name)) {
        let _ = file.scan(section.offset, section.size, |entries: &[Rela64<LE>]| {
            entries.iter().for_each(|it| visit(it.r_offset.get(LE), it.r_addend.get(LE) as u64));
            Ok(())
        });
    }
    if let Some(section) = file.section(".go.module").or(file.section(".noptrdata")) {
        let mut addresses = (0..).map(|index: u64| section.address.wrapping_add(8 * index));
        let _ = file.scan(section.offset, section.size, |words: &[object::U64<LE>]| {
            words.iter().zip(&mut addresses).for_each(|(word, at)| visit(at, word.get(LE)));
            Ok(())
        });
    }
    pointers.into_values().collect()
}
