//! Reads the objects of V8's heap. An object is given by its tagged pointer, as V8 stores it.

use rustc_hash::FxHashMap;

use super::layout::Layout;
use crate::runtimes::memory::Memory;

/// The tag of a pointer. A weak one has the next bit too, and a small integer has neither.
const TAG: u64 = 1;
const TAG_BITS: u64 = 3;
const MAX_BYTES: u64 = 256 << 10;
const MAX_MAPS: usize = 1024;
/// Types from here on are those of JavaScript's objects, whose maps come and go.
const FIRST_OBJECT_TYPE: u64 = 1024;

pub struct Heap {
    pub memory: Memory,
    pub layout: Layout,
    /// The instance types of V8's own maps, which never move.
    types: FxHashMap<u64, u64>,
}

/// The value of a small integer.
pub fn small(word: u64) -> Option<i32> {
    (word as u32 == 0).then_some((word >> 32) as i32)
}

pub fn is_pointer(word: u64) -> bool {
    word & TAG != 0
}

/// The address of an object's first byte.
pub fn untagged(object: u64) -> u64 {
    object & !TAG_BITS
}

impl Heap {
    pub fn new(memory: Memory, layout: Layout) -> Self {
        Self { memory, layout, types: FxHashMap::default() }
    }

    pub fn field(&mut self, object: u64, offset: u64) -> Option<u64> {
        self.number(object, offset, 8)
    }

    pub fn number(&mut self, object: u64, offset: u64, bytes: u64) -> Option<u64> {
        is_pointer(object).then(|| self.memory.number(untagged(object), offset, bytes))?
    }

    pub fn type_of(&mut self, object: u64) -> Option<u64> {
        let map = self.field(object, 0)?;
        self.type_in(map)
    }

    pub fn type_in(&mut self, map: u64) -> Option<u64> {
        if let Some(&kind) = self.types.get(&map) {
            return Some(kind);
        }
        let kind = self.number(map, self.layout.type_in_map, 2)?;
        if kind < FIRST_OBJECT_TYPE && self.types.len() < MAX_MAPS && self.is_map(map) {
            self.types.insert(map, kind);
        }
        Some(kind)
    }

    /// Only the map of all maps is its own map.
    pub fn is_map(&mut self, object: u64) -> bool {
        let meta = self.field(object, 0);
        meta.is_some_and(|meta| self.field(meta, 0) == Some(meta))
    }

    /// The object in a field, if it has this type.
    pub fn typed(&mut self, object: u64, offset: u64, kind: u64) -> Option<u64> {
        let value = self.field(object, offset)?;
        let value = self.moved(value)?;
        (self.type_of(value)? == kind).then_some(value)
    }

    /// Where an object is now. When the collector moves one, it leaves the new address in place of
    /// the map.
    pub fn moved(&mut self, object: u64) -> Option<u64> {
        let map = self.field(object, 0)?;
        Some(untagged(if is_pointer(map) { object } else { map }) | TAG)
    }

    /// Whether a function is V8's or Node's own, and so has something else in place of a script.
    pub fn is_builtin(&mut self, shared: u64) -> bool {
        let script = self.field(shared, self.layout.functions.script);
        script.and_then(|it| self.type_of(it)) == Some(self.layout.types.undefined)
    }

    /// The offset of an array's element, if the array is that long.
    pub fn element(&mut self, array: u64, index: u64) -> Option<u64> {
        (index < self.length(array)?).then(|| self.layout.contents + 8 * index)
    }

    /// The contents of the byte array in a field.
    pub fn bytes(&mut self, object: u64, offset: u64) -> Option<Vec<u8>> {
        let array = self.field(object, offset)?;
        let kind = self.type_of(array)?;
        let length = self.length(array).filter(|_| self.layout.types.bytes.contains(&kind))?;
        let start = untagged(array).checked_add(self.layout.contents)?;
        self.memory.snapshot(start, length.min(MAX_BYTES) as usize)
    }

    /// The `SharedFunctionInfo` of a function in a frame.
    pub fn shared_of(&mut self, function: u64) -> Option<u64> {
        let function = self.moved(function)?;
        let kind = self.type_of(function)?;
        self.layout.types.functions.contains(&kind).then_some(())?;
        self.typed(function, self.layout.functions.shared, self.layout.types.shared)
    }

    /// The bytecode that a function has now, also behind its baseline code.
    pub fn bytecode_of(&mut self, shared: u64) -> Option<u64> {
        let (data, kind) = (self.layout.functions.data, self.layout.types.bytecode);
        self.typed(shared, data, kind).or_else(|| {
            // Both `Code` and `InterpreterData` start with it.
            let holder = self.field(shared, data)?;
            self.typed(holder, self.layout.code.data, kind)
        })
    }

    pub fn length(&mut self, array: u64) -> Option<u64> {
        small(self.field(array, self.layout.length)?)?.try_into().ok()
    }
}
