//! Reads the fields and the basic objects of a CPython process.

use super::layout::{Field, Layout};
use crate::runtimes::memory::Memory;

const MAX_CHARACTERS: u64 = 1024;
const MAX_BYTES: u64 = 1 << 20;
/// No reference count has these bits. The allocator's link to the next free block, which replaces it, has.
const POINTER_BITS: u64 = 0xffff << 32;
const SHARED_COUNT_FLAGS: u64 = 3;

/// A process's memory, together with its layout.
pub struct Heap {
    pub memory: Memory,
    pub layout: Layout,
    /// The address of `PyCode_Type`, once a code object has been seen.
    code_type: Option<u64>,
}

impl Heap {
    pub fn new(memory: Memory, layout: Layout) -> Self {
        Self { memory, layout, code_type: None }
    }

    pub fn word(&mut self, address: u64, field: Field) -> Option<u64> {
        self.memory.word(address, self.layout[field])
    }

    pub fn int(&mut self, address: u64, field: Field) -> Option<u32> {
        self.memory.array(address, self.layout[field]).map(u32::from_ne_bytes)
    }

    pub fn byte(&mut self, address: u64, field: Field) -> Option<u8> {
        self.memory.array(address, self.layout[field]).map(u8::from_ne_bytes)
    }

    /// The type is known by its name, since a program may have stripped or copied its symbol.
    pub fn is_code(&mut self, object: u64) -> bool {
        let Some(kind) = self.word(object, Field::ObjectType) else { return false };
        if self.code_type.is_none() {
            let name = self.word(kind, Field::TypeName).and_then(|it| self.memory.bytes(it, 0, 5));
            self.code_type = name.filter(|it| it == b"code\0").map(|_| kind);
        }
        self.code_type == Some(kind) && self.is_alive(object) == Some(true)
    }

    /// A freed object may keep its type while other objects take over the rest of its memory.
    fn is_alive(&mut self, object: u64) -> Option<bool> {
        let is_counted = self.int(object, Field::ObjectCount)? != 0;
        Some(match self.layout[Field::ObjectSharedCount] {
            0 => is_counted && self.word(object, Field::ObjectCount)? & POINTER_BITS == 0,
            _ => is_counted || self.word(object, Field::ObjectSharedCount)? > SHARED_COUNT_FLAGS,
        })
    }

    /// The contents of a `bytes`.
    pub fn bytes(&mut self, object: u64) -> Option<Vec<u8>> {
        let length = self.word(object, Field::ObjectLength).filter(|&it| it <= MAX_BYTES)?;
        self.memory.bytes(object, self.layout[Field::BytesContents], length as usize)
    }

    pub fn string(&mut self, object: u64) -> Option<String> {
        let state = self.int(object, Field::StringState)? >> self.layout[Field::StringKindBit];
        let (width, is_compact, is_ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
        if !is_compact || !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let length = self.word(object, Field::StringLength)?.min(MAX_CHARACTERS) as usize;
        let extra = if is_ascii { 0 } else { self.layout[Field::StringHeaderBeyondAscii] };
        let start = self.layout[Field::StringHeader] + extra;
        let character = |bytes: &[u8]| {
            let number = bytes.iter().rfold(0, |sum, &byte| sum << 8 | u32::from(byte));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(
            self.memory
                .bytes(object, start, length * width)?
                .chunks(width)
                .map(character)
                .collect(),
        )
    }
}
