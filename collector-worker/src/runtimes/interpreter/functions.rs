//! The cache of one process's interpreted functions, and of their frames in the recording.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Function, Interpreter};
use crate::elf::Name;
use crate::output::{Level, Tables};

/// The cache size for one process. Beyond it a sample adds nothing, and the next clears the cache.
const MAX_KEPT_BYTES: usize = 8 << 20;
const BYTES_FOR_EACH: usize = 256;

struct Known {
    function: Function,
    object: u64,
    file: String,
    /// Frame ids, by the pointer into the bytecode.
    frames: FxHashMap<u64, u32>,
}

#[derive(Default)]
pub struct Functions {
    by_start: BTreeMap<u64, Known>,
    /// Module ids in the recording, by source file.
    modules: FxHashMap<String, u32>,
    /// The functions in C that frames have run, with the name and its frame id if they have one name.
    builtins: FxHashMap<u64, Option<(String, u32)>>,
    kept_bytes: usize,
}

impl Functions {
    pub fn is_large(&self) -> bool {
        self.kept_bytes > MAX_KEPT_BYTES
    }

    /// Caches the function in an object, and returns the addresses of its bytecode.
    pub fn read(&mut self, reader: &mut impl Interpreter, object: u64) -> Option<Range<u64>> {
        let function = reader.function(object).filter(|it| !it.code.is_empty())?;
        let code = function.code.clone();
        match self.by_start.get_mut(&code.start).filter(|known| known.function == function) {
            Some(known) => known.object = object,
            None => {
                let file = reader.file(function.file.0).filter(|_| !self.is_large())?;
                self.kept_bytes += BYTES_FOR_EACH + function.name.len() + file.len();
                self.by_start.extract_if(code.clone(), |_, _| true).for_each(drop);
                let frames = FxHashMap::default();
                self.by_start.insert(code.start, Known { function, object, file, frames });
            }
        }
        Some(code)
    }

    /// The bytecode that a pointer is in, if it is known and another function has not replaced it.
    pub fn around(&mut self, reader: &mut impl Interpreter, pointer: u64) -> Option<Range<u64>> {
        let (_, known) = self.by_start.range(..=pointer).next_back()?;
        let is_there = known.function.code.contains(&pointer)
            && reader.function(known.object).as_ref() == Some(&known.function);
        is_there.then(|| known.function.code.clone())
    }

    /// The frame id for a pointer into cached bytecode. Any other pointer gives the first line.
    pub fn frame(
        &mut self,
        reader: &mut impl Interpreter,
        (code, pointer): (&Range<u64>, u64),
        tables: &mut Tables,
    ) -> Option<u32> {
        let Known { function, object, file, frames } = self.by_start.get_mut(&code.start)?;
        let pointer = if code.contains(&pointer) { pointer } else { 0 };
        Some(*frames.entry(pointer).or_insert_with(|| {
            self.kept_bytes += 2 * size_of::<u64>();
            let start_line = function.first_line;
            let line = (pointer != 0).then(|| reader.line(*object, pointer)).flatten();
            let name = Name::with_signature(&function.name, format!(":{start_line}"));
            let level = Level {
                name,
                file: Some(file.clone()),
                line: line.unwrap_or(start_line),
                start_line,
            };
            let new = || tables.module(file.as_bytes(), None);
            let module = *self.modules.entry(file.clone()).or_insert_with(new);
            tables.frame_of(module, &[level])
        }))
    }

    /// `None` if no frame has run the function that starts here, and else its frame id if it has one.
    pub fn builtin(&self, start: u64) -> Option<Option<u32>> {
        Some(self.builtins.get(&start)?.as_ref().map(|&(_, id)| id))
    }

    pub fn add_builtin(&mut self, start: u64, name: Option<String>, tables: &mut Tables) {
        if let Some(known) = self.builtins.get_mut(&start) {
            // One C function may serve many names, as for calls through FFI.
            known.take_if(|(known, _)| name.as_ref() != Some(known));
        } else if !self.is_large() {
            self.kept_bytes += BYTES_FOR_EACH + name.as_ref().map_or(0, String::len);
            let named = name.map(|name| {
                let new = || tables.module(b"[built-in]", None);
                let module = *self.modules.entry(String::new()).or_insert_with(new);
                let id = tables.located_frame(module, &Name::plain(&name), None);
                (name, id)
            });
            self.builtins.insert(start, named);
        }
    }
}
