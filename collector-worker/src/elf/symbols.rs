//! Looks up function symbols by address. Names stay in the file until a sample needs one.

use object::LittleEndian as LE;
use object::elf::{self, Sym32, Sym64};
use object::read::elf::Sym;
use rustc_hash::FxHashMap;

use super::{Elf, MAX_STRING_BYTES, Name, Result, Section, demangle};
use crate::c_string::until_nul_within;
use crate::unwind::Word;

/// How many symbols to search backwards for aliases, and for a function that has labels inside it.
const MAX_CANDIDATES: usize = 256;

/// An entry of a 32-bit or 64-bit ELF symbol table.
struct Entry {
    name: u32,
    address: u64,
    size: u64,
    kind: elf::SymbolType,
    is_local: bool,
    is_defined: bool,
}

/// A function symbol, in the compact form that is kept in memory.
#[derive(Clone, Copy)]
struct Symbol {
    address: u64,
    name: u32,
    /// 0 if hand-written assembly gives no size.
    size: u32,
    /// For a local symbol, an index into `sources`.
    source: Option<u32>,
}

/// The function symbols of one symbol table, sorted by address.
pub struct Symbols {
    by_address: Vec<Symbol>,
    /// For each `STT_FILE` symbol, the offset of its name and the number of earlier files of that
    /// name.
    sources: Vec<(u32, u32)>,
    names: Section,
}

impl Symbols {
    /// Reads the table `.symtab` or `.dynsym`, if the file has it.
    pub fn read(file: &Elf, table: &str) -> Result<Option<Self>> {
        let Some(table) = file.section(table) else { return Ok(None) };
        let names = file.linked(table)?.clone();
        file.end_of(table.offset, table.size)?;
        file.check_memory(table.size.saturating_mul(3))?;
        let (mut by_address, mut sources) = (Vec::new(), vec![(0, 0)]);
        let mut name_counts = FxHashMap::<u32, u32>::default();
        each_entry(file, table, |Entry { name, address, size, kind, is_local, is_defined }| {
            match (kind, size.try_into()) {
                // A source file's symbol comes before its local ones.
                (elf::STT_FILE, _) => {
                    let earlier =
                        name_counts.entry(name).and_modify(|count| *count += 1).or_default();
                    sources.push((name, *earlier));
                }
                // Assembly often leaves the type out.
                (elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE, Ok(size)) if is_defined => {
                    let source = is_local.then_some(sources.len() as u32 - 1);
                    by_address.push(Symbol { address, name, size, source });
                }
                _ => {}
            }
        })?;
        by_address.shrink_to_fit();
        by_address.sort_unstable_by_key(|symbol| symbol.address);
        Ok(Some(Self { by_address, sources, names }))
    }

    /// The name and the start of the function that covers `address`. A symbol without a size
    /// extends to the next symbol, but is used only if it is at or above `floor`: the start of the
    /// section, or of a later function.
    pub fn find(&self, file: &Elf, address: u64, floor: u64) -> Option<(Name, u64)> {
        let beyond = self.by_address.partition_point(|symbol| symbol.address <= address);
        let candidates = self.by_address.get(..beyond)?.iter().rev().take(MAX_CANDIDATES);
        let named = |symbol: &Symbol| Some((file.string(&self.names, symbol.name)?, *symbol));
        let sized = candidates.clone().filter(|it| address - it.address < it.size.into());
        let sizeless = candidates.take_while(|it| it.size == 0 && it.address >= floor);
        let (raw, symbol) = best_alias(sized, named).or_else(|| {
            let functions = sizeless.filter(|it| named(it).is_some_and(|it| !is_label(&it)));
            best_alias(functions, named)
        })?;
        let mut name = demangle(&raw);
        if name.may_be_ambiguous && name.file.is_none() {
            name.file = symbol.source.and_then(|source| self.source_name(file, source));
        }
        Some((name, symbol.address))
    }

    fn source_name(&self, file: &Elf, source: u32) -> Option<String> {
        let &(name, earlier) = self.sources.get(source as usize)?;
        let name = String::from_utf8_lossy(&file.string(&self.names, name)?).into_owned();
        Some(if earlier == 0 { name } else { format!("{name} #{}", earlier + 1) })
    }
}

/// A symbol with its mangled name.
type Named = (Vec<u8>, Symbol);

/// Picks the best name among the symbols that have the same address as the first.
fn best_alias<'a>(
    symbols: impl Iterator<Item = &'a Symbol>,
    named: impl Fn(&Symbol) -> Option<Named>,
) -> Option<Named> {
    let mut symbols = symbols.peekable();
    let start = symbols.peek()?.address;
    let aliases = symbols.take_while(|symbol| symbol.address == start).filter_map(named);
    aliases.min_by(|left, right| preference(left).cmp(&preference(right)))
}

/// A sort key that puts the best-known alias first: `read` rather than `__read` or `__GI___read`.
fn preference((name, symbol): &Named) -> (usize, bool, usize, &[u8]) {
    let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
    let unversioned_length = name.iter().take_while(|&&byte| byte != b'@').count();
    (underscores, symbol.source.is_some(), unversioned_length, name)
}

/// Whether a symbol is a label inside a function, such as NASM's `copy.loop` or arm64's `$x`.
fn is_label((name, symbol): &Named) -> bool {
    symbol.source.is_some() && (name.contains(&b'.') || name.starts_with(b"$"))
}

/// Calls `visit` with the mangled name and the address of each function in `.symtab` and `.dynsym`.
///
/// IFUNC symbols are skipped, since their address is that of the resolver.
pub fn each_function(file: &Elf, visit: impl FnMut(&[u8], u64)) -> Result<()> {
    each_symbol(file, &[".symtab", ".dynsym"], elf::STT_FUNC, visit)
}

/// The same for variables. Only a file without dynamic symbols has its whole table searched, which
/// can be very large.
pub fn each_variable(file: &Elf, visit: impl FnMut(&[u8], u64)) -> Result<()> {
    let table = if file.section(".dynsym").is_some() { ".dynsym" } else { ".symtab" };
    each_symbol(file, &[table], elf::STT_OBJECT, visit)
}

fn each_symbol(
    file: &Elf,
    tables: &[&str],
    kind: elf::SymbolType,
    mut visit: impl FnMut(&[u8], u64),
) -> Result<()> {
    for table in tables.iter().filter_map(|name| file.section(name)) {
        let names = file.section_bytes(file.linked(table)?)?;
        each_entry(file, table, |entry| {
            if entry.kind == kind && entry.is_defined {
                let name = names.get(entry.name as usize..).unwrap_or_default();
                visit(until_nul_within(name, MAX_STRING_BYTES as usize), entry.address);
            }
        })?;
    }
    Ok(())
}

fn each_entry(file: &Elf, table: &Section, visit: impl FnMut(Entry)) -> Result<()> {
    match file.word {
        Word::Bits64 => each_entry_as::<Sym64<LE>>(file, table, visit),
        Word::Bits32 => each_entry_as::<Sym32<LE>>(file, table, visit),
    }
}

fn each_entry_as<S: Sym<Endian = LE>>(
    file: &Elf,
    table: &Section,
    mut visit: impl FnMut(Entry),
) -> Result<()> {
    file.scan(table.offset, table.size, |symbols: &[S]| {
        for symbol in symbols {
            visit(Entry {
                name: symbol.st_name(LE),
                address: symbol.st_value(LE).into(),
                size: symbol.st_size(LE).into(),
                kind: symbol.st_type(),
                is_local: symbol.is_local(),
                is_defined: !symbol.is_undefined(LE) && symbol.st_shndx(LE) != elf::SHN_ABS,
            });
        }
        Ok(())
    })
}
