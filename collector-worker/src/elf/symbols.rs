//! Function symbols by address. Names stay in the file until a sample needs one.

use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::read::elf::Sym;

use super::{Elf, MAX_STRING_BYTES, Result, Section};
use crate::c_string::until_nul_within;

/// How far back to look for aliases, and for a function that has other symbols inside it.
const MAX_CANDIDATES: usize = 16;

#[derive(Clone, Copy)]
struct Symbol {
    address: u64,
    name: u32,
    /// The size, above a bit that is set for a local symbol.
    size_and_scope: u32,
}

impl Symbol {
    fn of_code(symbol: &Sym64<LE>) -> Option<Self> {
        let size = u32::try_from(symbol.st_size(LE)).ok()?;
        let is_code = match symbol.st_type() {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
            // Assembly often leaves the type out. Without a size too, it is only a label.
            elf::STT_NOTYPE => size > 0,
            _ => false,
        };
        (is_code && !symbol.is_undefined(LE)).then_some(Self {
            address: symbol.st_value(LE),
            name: symbol.st_name(LE),
            size_and_scope: size.checked_mul(2)? | u32::from(symbol.is_local()),
        })
    }

    fn size(&self) -> u64 {
        u64::from(self.size_and_scope >> 1)
    }

    fn is_local(&self) -> bool {
        self.size_and_scope & 1 == 1
    }
}

pub struct Symbols {
    by_address: Vec<Symbol>,
    names: Section,
}

impl Symbols {
    /// Reads the table `.symtab` or `.dynsym`, if the file has it.
    pub fn read(file: &Elf, table: &str) -> Result<Option<Self>> {
        let Some(table) = file.section(table) else { return Ok(None) };
        let names = file.linked(table)?.clone();
        file.end_of(table.offset, table.size)?;
        let most = table.size as usize / size_of::<Sym64<LE>>();
        file.afford((most * size_of::<Symbol>()) as u64)?;
        let mut by_address = Vec::with_capacity(most);
        file.scan(table.offset, table.size, |symbols| {
            by_address.extend(symbols.iter().filter_map(Symbol::of_code));
            Ok(())
        })?;
        by_address.shrink_to_fit();
        by_address.sort_unstable_by_key(|symbol| symbol.address);
        Ok(Some(Self { by_address, names }))
    }

    /// The raw name of the function that covers `address`. A symbol without a size covers only its
    /// first byte, unless the unwind tables say that the function at `address` starts there.
    pub fn name(&self, file: &Elf, address: u64, function_start: Option<u64>) -> Option<Vec<u8>> {
        let beyond = self.by_address.partition_point(|symbol| symbol.address <= address);
        let candidates = self.by_address.get(..beyond)?.iter().rev().take(MAX_CANDIDATES);
        let mut covering = candidates
            .filter(|symbol| match symbol.size() {
                0 => symbol.address == function_start.unwrap_or(address),
                size => address - symbol.address < size,
            })
            .peekable();
        let innermost = covering.peek()?.address;
        covering
            .take_while(|symbol| symbol.address == innermost)
            .filter_map(|alias| Some((file.string(&self.names, alias.name)?, alias.is_local())))
            .min_by(|left, right| preference(left).cmp(&preference(right)))
            .map(|(name, _)| name)
    }
}

/// Shows `visit` the raw name and the address of each function in `.symtab` and `.dynsym`.
///
/// An indirect function's symbol is that of the code which picks it, so those are left out.
pub fn each_function(file: &Elf, visit: impl FnMut(&[u8], u64)) -> Result<()> {
    each_symbol(file, elf::STT_FUNC, visit)
}

fn each_symbol(file: &Elf, kind: elf::SymbolType, mut visit: impl FnMut(&[u8], u64)) -> Result<()> {
    for table in [".symtab", ".dynsym"].into_iter().filter_map(|name| file.section(name)) {
        let names = file.section_bytes(file.linked(table)?)?;
        file.scan(table.offset, table.size, |symbols: &[Sym64<LE>]| {
            for symbol in symbols.iter().filter(|it| it.st_type() == kind && !it.is_undefined(LE)) {
                let name = names.get(symbol.st_name(LE) as usize..).unwrap_or_default();
                visit(until_nul_within(name, MAX_STRING_BYTES as usize), symbol.st_value(LE));
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// The addresses of these variables, for those that the file defines.
pub fn objects<const N: usize>(file: &Elf, wanted: [&str; N]) -> Result<[Option<u64>; N]> {
    let mut found = [None; N];
    each_symbol(file, elf::STT_OBJECT, |name, address| {
        let slots = wanted.iter().zip(&mut found).filter(|(it, _)| it.as_bytes() == name);
        slots.for_each(|(_, slot)| *slot = Some(address));
    })?;
    Ok(found)
}

/// Lower for the alias that a programmer would know: `read` rather than `__read` or `__GI___read`.
fn preference((name, is_local): &(Vec<u8>, bool)) -> (usize, bool, usize, &[u8]) {
    let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
    let unversioned_length = name.iter().take_while(|&&byte| byte != b'@').count();
    (underscores, *is_local, unversioned_length, name)
}
