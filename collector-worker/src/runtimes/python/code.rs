//! Reads and caches CPython's code objects, which have a function's name, file and line table.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::heap::Heap;
use super::layout::Field;
use super::lines::line_at;
use crate::elf::Name;
use crate::output::Tables;

/// The cache size for one process. Beyond it a sample adds nothing, and the next clears the cache.
const MAX_KEPT_BYTES: usize = 4 << 20;
/// The estimated memory of a cache entry, apart from its strings and its line table.
const BYTES_FOR_EACH: usize = 256;
const MAX_CODE_UNITS: u64 = 1 << 24;
const UNIT_BYTES: u64 = 2;

/// The instructions of a code object. Before 3.11, equal functions share theirs. In a free-threaded
/// build, each thread has a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bytecode {
    object: u64,
    copy: u32,
    pub start: u64,
    end: u64,
}

/// The fields that distinguish a code object from a later one at the same address. The name is
/// there as text, since generated functions often get all the addresses of the last one.
#[derive(PartialEq)]
struct Identity {
    name: String,
    file: u64,
    lines: u64,
    first_line: u32,
}

/// A copy of the needed parts of one code object.
struct Code {
    identity: Identity,
    file: String,
    line_table: Vec<u8>,
    minor: u8,
    /// Frame ids in the recording, by instruction.
    frames: FxHashMap<u64, u32>,
}

/// The cache of one process's code objects.
#[derive(Default)]
pub struct Codes {
    by_object: FxHashMap<u64, Code>,
    by_start: BTreeMap<u64, Bytecode>,
    /// Module ids in the recording, by source file.
    modules: FxHashMap<String, u32>,
    kept_bytes: usize,
}

impl Bytecode {
    fn locate(heap: &mut Heap, object: u64, copy: u32) -> Option<Self> {
        let (start, units) = if heap.layout.has_frame_objects() {
            let bytes = heap.word(object, Field::CodeInstructions)?;
            let length = heap.word(bytes, Field::ObjectLength)?;
            (bytes.checked_add(heap.layout[Field::BytesContents])?, length / UNIT_BYTES)
        } else if copy == 0 {
            let start = object.checked_add(heap.layout[Field::CodeInstructions])?;
            (start, heap.word(object, Field::ObjectLength)?)
        } else {
            let copies = heap.word(object, Field::CodeCopies)?;
            let entry = heap.layout[Field::CopiesEntries] + 8 * u64::from(copy);
            (heap.memory.word(copies, entry)?, heap.word(object, Field::ObjectLength)?)
        };
        let end =
            start.checked_add(UNIT_BYTES * Some(units).filter(|&it| it <= MAX_CODE_UNITS)?)?;
        Some(Self { object, copy, start, end })
    }

    /// The index of the instruction before the one that `pointer` points to, if that is in here.
    pub fn before(&self, pointer: u64) -> Option<u64> {
        let is_within = (self.start..=self.end).contains(&pointer);
        is_within.then(|| ((pointer - self.start) / UNIT_BYTES).saturating_sub(1))
    }

    /// The index of the instruction that a frame points to. One that has not started may point
    /// before the first.
    pub fn at(&self, pointer: u64) -> Option<u64> {
        self.before(pointer.checked_add(UNIT_BYTES)?)
    }
}

impl Codes {
    /// Caches the code object at this address, unless it is still the one that is known there.
    pub fn read(&mut self, heap: &mut Heap, object: u64, copy: u32) -> Option<Bytecode> {
        heap.is_code(object).then_some(())?;
        let bytecode = Bytecode::locate(heap, object, copy)?;
        let identity = Identity::read(heap, object)?;
        if self.by_object.get(&object).is_none_or(|code| code.identity != identity) {
            (!self.is_large()).then_some(())?;
            let (file, line_table) = (heap.string(identity.file)?, heap.bytes(identity.lines)?);
            self.kept_bytes += BYTES_FOR_EACH + identity.name.len() + file.len() + line_table.len();
            let (minor, frames) = (heap.layout.minor, FxHashMap::default());
            self.by_object.insert(object, Code { identity, file, line_table, minor, frames });
        }
        if self.by_start.get(&bytecode.start) != Some(&bytecode) {
            self.by_start.extract_if(bytecode.start..bytecode.end, |_, _| true).for_each(drop);
            self.by_start.insert(bytecode.start, bytecode);
            self.kept_bytes += size_of::<Bytecode>();
        }
        Some(bytecode)
    }

    pub fn is_large(&self) -> bool {
        self.kept_bytes > MAX_KEPT_BYTES
    }

    /// Resolves a pointer into known bytecode, whose code object is read again in case another has
    /// replaced it.
    pub fn instruction_at(&mut self, heap: &mut Heap, pointer: u64) -> Option<(Bytecode, u64)> {
        let (_, &known) = self.by_start.range(..=pointer).next_back()?;
        // The end may be the address of the next object.
        (pointer < known.end).then_some(())?;
        let bytecode = self.read(heap, known.object, known.copy)?;
        Some((bytecode, bytecode.before(pointer)?))
    }

    /// The frame id for an instruction, counted in code units. `None` for CPython's internal frames.
    pub fn frame(&mut self, of: Bytecode, instruction: u64, tables: &mut Tables) -> Option<u32> {
        // Skip CPython's own shims, such as the one that checks what `__init__` returns.
        let code = self.by_object.get_mut(&of.object).filter(|it| it.identity.name != it.file)?;
        Some(*code.frames.entry(instruction).or_insert_with(|| {
            self.kept_bytes += 2 * size_of::<u64>();
            let module = *self
                .modules
                .entry(code.file.clone())
                .or_insert_with(|| tables.module(code.file.as_bytes(), None));
            let first_line = code.identity.first_line;
            let name = Name::with_signature(&code.identity.name, format!(":{first_line}"));
            let line = line_at(code.minor, &code.line_table, first_line, instruction);
            tables.located_frame(module, &name, Some((&code.file, line)))
        }))
    }
}

impl Identity {
    fn read(heap: &mut Heap, object: u64) -> Option<Self> {
        let [name, file, lines] =
            [Field::CodeName, Field::CodeFile, Field::CodeLines].map(|it| heap.word(object, it));
        let first_line = heap.int(object, Field::CodeFirstLine)?;
        Some(Self { name: heap.string(name?)?, file: file?, lines: lines?, first_line })
    }
}
