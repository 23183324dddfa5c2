//! Reads and caches JavaScript's functions and their scripts.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::heap::{Heap, small};
use super::positions::{self, Position};
use super::process::MAX_KEPT_BYTES;
use super::strings;
use crate::elf::Name;
use crate::heartbeat;
use crate::output::{Level, Tables};

/// From this many, a scope has a hash table in place of the names of its locals.
const MAX_LISTED_LOCALS: u64 = 75;
/// A scope that lists its locals from this index has its position before them.
const AFTER_POSITION: u64 = 5;
const MAX_LINES: usize = 1 << 20;
const BYTES_FOR_EACH: usize = 256;

/// What tells a function from a later one at the same address. Scripts are numbered as they load.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Identity {
    script: u64,
    script_id: u64,
    scope: u64,
}

struct Script {
    path: Option<String>,
    first_line: u32,
    line_ends: Option<Vec<u32>>,
}

pub struct Function {
    identity: Identity,
    name: Name,
    script: Rc<Script>,
    start_line: u32,
    pub first_seen_ns: u64,
    /// Frame ids in the recording, by the offset in its bytecode if that is known.
    frames: FxHashMap<Option<u64>, u32>,
}

/// The cache of one process's functions, by the address of their `SharedFunctionInfo`.
#[derive(Default)]
pub struct Functions {
    by_shared: FxHashMap<u64, Function>,
    scripts: FxHashMap<(u64, u64), Rc<Script>>,
    pub kept_bytes: usize,
}

impl Functions {
    pub fn get(&mut self, heap: &mut Heap, shared: u64) -> Option<&mut Function> {
        let identity = Identity::read(heap, shared)?;
        if self.by_shared.get(&shared).is_none_or(|known| known.identity != identity) {
            (self.kept_bytes <= 2 * MAX_KEPT_BYTES).then_some(())?;
            let script = self.script(heap, identity)?;
            let function = Function::read(heap, identity, script)?;
            self.kept_bytes += BYTES_FOR_EACH + function.name.text.len();
            self.kept_bytes += function.script.path.as_ref().map_or(0, String::len);
            self.by_shared.insert(shared, function);
        }
        self.by_shared.get_mut(&shared)
    }

    /// The frame id for a function that runs its bytecode at `offset`, or at an unknown place.
    pub fn frame(
        &mut self,
        heap: &mut Heap,
        (shared, offset): (u64, Option<u64>),
        tables: &mut Tables,
    ) -> Option<(u32, u64)> {
        let function = self.get(heap, shared)?;
        let first_seen_ns = function.first_seen_ns;
        if let Some(&id) = function.frames.get(&offset) {
            return Some((id, first_seen_ns));
        }
        // V8 makes the table only once it needs it, as for a stack trace or to optimize.
        let position = offset.and_then(|offset| {
            let bytecode = heap.bytecode_of(shared)?;
            let table = heap.bytes(bytecode, heap.layout.functions.bytecode_positions)?;
            Some(positions::at(&table, heap.layout.functions.position_flag_bits, offset))
        });
        let (level, module) =
            (function.level_at(position.unwrap_or_default()), tables.generated_module());
        let new = || tables.frame_of(module, &[level]);
        let id = *function.frames.entry(position.and(offset)).or_insert_with(new);
        self.kept_bytes += position.map_or(0, |_| 4 * size_of::<u64>());
        Some((id, first_seen_ns))
    }

    fn script(&mut self, heap: &mut Heap, identity: Identity) -> Option<Rc<Script>> {
        let key = (identity.script, identity.script_id);
        if !self.scripts.contains_key(&key) {
            let script = Script::read(heap, identity.script)?;
            self.kept_bytes += BYTES_FOR_EACH + 4 * script.line_ends.as_ref().map_or(0, Vec::len);
            self.scripts.insert(key, Rc::new(script));
        }
        self.scripts.get(&key).cloned()
    }
}

impl Function {
    /// A function's scope has its locals, its name, a number, and the name that V8 has inferred.
    fn read(heap: &mut Heap, identity: Identity, script: Rc<Script>) -> Option<Self> {
        let layout = &heap.layout.functions;
        let (locals_index, first_local) = (layout.locals_index, layout.first_local_index);
        let mut slot = |index: u64| heap.field(identity.scope, 8 * (index + 1));
        let locals = u64::try_from(small(slot(locals_index)?)?).ok()?;
        let names = first_local + locals + if locals < MAX_LISTED_LOCALS { locals } else { 1 };
        let [own, inferred] = [slot(names), slot(names + 2)];
        let start = match first_local >= AFTER_POSITION {
            true => slot(locals_index + 1).and_then(small),
            false => inferred.and_then(small).or_else(|| small(slot(names + 3)?)),
        };
        let mut text = strings::name(heap, own?)?;
        if text.is_empty() {
            text = Some(strings::name(heap, inferred?)?)
                .filter(|it| !it.is_empty())
                .unwrap_or("(anonymous)".into());
        }
        let start_line = start.and_then(|it| script.line_at(it.try_into().ok()?)).unwrap_or(0);
        let name = Name::with_signature(text, format!(":{start_line}"));
        let name = Name { file: script.path.clone(), ..name };
        let (first_seen_ns, frames) = (heartbeat::now_ns(), FxHashMap::default());
        Some(Self { identity, name, script, start_line, first_seen_ns, frames })
    }

    /// An unknown position gets the line at which the function begins.
    pub fn level_at(&self, position: Position) -> Level {
        let line = position.offset().and_then(|it| self.script.line_at(it));
        let (name, file, start_line) =
            (self.name.clone(), self.script.path.clone(), self.start_line);
        Level { name, file, line: line.unwrap_or(start_line), start_line }
    }
}

impl Identity {
    fn read(heap: &mut Heap, shared: u64) -> Option<Self> {
        let script = heap.typed(shared, heap.layout.functions.script, heap.layout.types.script)?;
        let scope = heap.typed(shared, heap.layout.functions.scope, heap.layout.types.scope)?;
        Some(Self {
            script,
            script_id: heap.field(script, heap.layout.functions.script_id)?,
            scope,
        })
    }
}

impl Script {
    fn read(heap: &mut Heap, script: u64) -> Option<Self> {
        let layout = &heap.layout.functions;
        let offsets = [layout.script_name, layout.script_source, layout.script_first_line];
        let [name, source, first_line] = offsets.map(|offset| heap.field(script, offset));
        let name = Some(strings::name(heap, name?)?).filter(|it| !it.is_empty());
        Some(Self {
            path: name.map(|it| it.trim_start_matches("file://").into()),
            first_line: small(first_line?)?.wrapping_add(1).cast_unsigned(),
            line_ends: strings::line_ends(heap, source?, MAX_LINES)?,
        })
    }

    fn line_at(&self, offset: u32) -> Option<u32> {
        let before = self.line_ends.as_ref()?.partition_point(|&end| end < offset);
        Some(self.first_line.wrapping_add(before as u32))
    }
}
