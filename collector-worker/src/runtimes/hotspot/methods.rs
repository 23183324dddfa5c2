//! Reads and caches Java's methods: their names, files and line tables.

use rustc_hash::FxHashMap;

use super::jvm::MAX_KEPT_BYTES;
use super::names;
use super::stream::Stream;
use super::vm::{Seen, Vm};
use crate::output::{Level, Tables};

const MAX_SYMBOL_BYTES: u64 = 1024;
const HAS_LINES: u64 = 1;
/// In a line table, the byte before a step that does not fit into one.
const LONG_STEP: u8 = 0xff;
/// The estimated memory of a cache entry, apart from its strings and tables.
const BYTES_FOR_EACH: usize = 320;

/// What tells a method from a later one at the same address.
#[derive(PartialEq)]
struct Identity {
    class: String,
    name: String,
    signature: String,
    /// The addresses of its bytecode.
    code: std::ops::Range<u64>,
}

pub struct Method {
    identity: Identity,
    seen: Seen,
    level: Level,
    /// The first bytecode index of each line, with the line.
    lines: Vec<(u32, u32)>,
    /// The ids of its interpreted frames, by line.
    frames: FxHashMap<u32, u32>,
}

/// The cache of one JVM's methods, by address.
#[derive(Default)]
pub struct Methods {
    by_address: FxHashMap<u64, Method>,
    pub kept_bytes: usize,
}

impl Methods {
    pub fn get(&mut self, vm: &mut Vm, address: u64) -> Option<&mut Method> {
        if self.by_address.get(&address).is_none_or(|known| !vm.trusts(known.seen)) {
            let constant = vm.layout.methods.constant_part.read(&mut vm.memory, address)?;
            let identity = Identity::read(vm, constant)?;
            match self.by_address.get_mut(&address).filter(|known| known.identity == identity) {
                Some(known) => known.seen = vm.seen(Some(known.seen)),
                None if self.kept_bytes > 2 * MAX_KEPT_BYTES => return None,
                None => {
                    let method = Method::read(vm, constant, identity)?;
                    self.kept_bytes += method.bytes();
                    self.by_address.insert(address, method);
                }
            }
        }
        self.by_address.get_mut(&address)
    }
}

impl Method {
    fn read(vm: &mut Vm, constant: u64, identity: Identity) -> Option<Self> {
        let has_lines = vm.layout.methods.flags.read(&mut vm.memory, constant)? & HAS_LINES != 0;
        let lines = if has_lines { lines(vm, &identity)? } else { Vec::new() };
        let file = file(vm, constant).map(|file| names::path(&identity.class, &file));
        let name = names::method(&identity.class, &identity.name, &identity.signature);
        let level = Level { name, file, line: 0, start_line: 0 };
        Some(Self { identity, seen: vm.seen(None), level, lines, frames: FxHashMap::default() })
    }

    fn bytes(&self) -> usize {
        let Identity { class, name, signature, .. } = &self.identity;
        BYTES_FOR_EACH + 3 * (class.len() + name.len() + signature.len()) + 24 * self.lines.len()
    }

    /// The index of the bytecode at an address, if that is in this method.
    pub fn index_of(&self, pointer: u64) -> Option<u32> {
        let code = &self.identity.code;
        (code.start..=code.end).contains(&pointer).then(|| (pointer - code.start) as u32)
    }

    pub fn level_at(&self, index: u32) -> Level {
        Level { line: self.line_at(index), ..self.level.clone() }
    }

    /// The frame id for the interpreter at a bytecode index.
    pub fn frame(&mut self, vm: &mut Vm, index: u32, tables: &mut Tables) -> u32 {
        vm.rely_on(self.seen);
        let (line, module) = (self.line_at(index), tables.generated_module());
        let new = || tables.frame_of(module, &[Level { line, ..self.level.clone() }]);
        *self.frames.entry(line).or_insert_with(new)
    }

    fn line_at(&self, index: u32) -> u32 {
        let beyond = self.lines.partition_point(|&(start, _)| start <= index);
        beyond.checked_sub(1).and_then(|last| self.lines.get(last)).map_or(0, |&(_, line)| line)
    }
}

impl Identity {
    fn read(vm: &mut Vm, constant: u64) -> Option<Self> {
        let (layout, memory) = (&vm.layout.methods, &mut vm.memory);
        let fields = [layout.pool, layout.name, layout.signature, layout.code_bytes];
        let [pool, name, signature, code_bytes] = fields.map(|it| it.read(memory, constant));
        let start = constant.checked_add(layout.constant_part_bytes)?;
        let class = layout.class.read(memory, pool?)?;
        let class = layout.class_name.read(memory, class)?;
        Some(Self {
            signature: constant_text(vm, pool?, signature?).filter(|it| it.starts_with('('))?,
            name: constant_text(vm, pool?, name?)?,
            class: symbol(vm, class)?,
            code: start..start.checked_add(u16::try_from(code_bytes?).ok()?.into())?,
        })
    }
}

fn file(vm: &mut Vm, constant: u64) -> Option<String> {
    let (layout, memory) = (&vm.layout.methods, &mut vm.memory);
    let pool = layout.pool.read(memory, constant)?;
    let index = match layout.file_in_pool {
        Some(field) => field.read(memory, pool)?,
        None => {
            layout.class.read(memory, pool).and_then(|it| layout.file_in_class?.read(memory, it))?
        }
    };
    constant_text(vm, pool, Some(index).filter(|&index| index > 0)?)
}

/// The table follows the bytecode, and has at most an entry for each byte of it.
fn lines(vm: &mut Vm, Identity { code, .. }: &Identity) -> Option<Vec<(u32, u32)>> {
    let (mut stream, mut lines) = (Stream { vm, at: code.end }, Vec::new());
    let (mut index, mut line) = (0_u32, 0_u32);
    for _ in code.clone() {
        let (further, lower) = match stream.byte()? {
            0 => break,
            LONG_STEP => (stream.signed()?, stream.signed()?),
            both => ((both >> 3).into(), (both & 7).into()),
        };
        (index, line) = (index.wrapping_add_signed(further), line.wrapping_add_signed(lower));
        lines.push((index, line));
    }
    lines.sort_by_key(|&(index, _)| index);
    Some(lines)
}

fn constant_text(vm: &mut Vm, pool: u64, index: u64) -> Option<String> {
    let entry = vm.layout.methods.pool_bytes.checked_add(index.checked_mul(8)?)?;
    let address = vm.memory.word(pool, entry)?;
    symbol(vm, address)
}

fn symbol(vm: &mut Vm, address: u64) -> Option<String> {
    let layout = &vm.layout.methods;
    let length = layout.symbol_length.read(&mut vm.memory, address)?.min(MAX_SYMBOL_BYTES);
    let bytes = vm.memory.bytes(address, layout.symbol_text, length as usize)?;
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into())
}
