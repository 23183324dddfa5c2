//! Finds the compiled code that an address is in, and names the functions that were inlined there.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::functions::Functions;
use super::heap::Heap;
use super::positions::{self, Position};
use crate::heartbeat;
use crate::output::{Level, Tables};

/// Instructions start at a multiple of this, after their header.
const ALIGNMENT: usize = 32;
const SEARCH_STEP: u64 = 4096;
const MAX_SEARCH_STEPS: u64 = 256;
/// How long a page is not searched again, if it has no code of the heap. WebAssembly's is elsewhere.
const SEARCH_INTERVAL_NS: u64 = 100_000_000;
const MAX_INLINED: usize = 128;
/// The size of an inlined call's record: the position of the call, and the number of its callee.
const CALL_BYTES: usize = 16;
const BYTES_FOR_EACH: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Sparkplug's translation of this bytecode, whose frames are like the interpreter's.
    Baseline { bytecode: u64 },
    /// Maglev's or TurboFan's code for a function. Each compilation has a number of its own.
    Optimized { shared: u64, id: u64 },
    /// Such as a regular expression.
    Other,
}

pub struct Code {
    object: u64,
    range: Range<u64>,
    pub kind: Kind,
    pub first_seen_ns: u64,
    positions: Vec<u8>,
    /// Frame ids in the recording.
    by_address: FxHashMap<u64, u32>,
    by_position: FxHashMap<Position, u32>,
}

/// The code of one process that samples have been in, by address.
#[derive(Default)]
pub struct Codes {
    by_start: BTreeMap<u64, Code>,
    searched_ns: FxHashMap<u64, u64>,
    pub kept_bytes: usize,
}

impl Codes {
    /// What is cached is checked each time, since the collector moves code and reuses its place.
    pub fn find(&mut self, heap: &mut Heap, address: u64) -> Option<&mut Code> {
        if !self.cached(address).is_some_and(|code| code.is_current(heap)) {
            let code = self.search(heap, address)?;
            self.by_start.extract_if(code.range.clone(), |_, _| true).for_each(drop);
            self.kept_bytes += BYTES_FOR_EACH + code.positions.len();
            self.by_start.insert(code.range.start, code);
        }
        self.cached(address)
    }

    /// The code as it was last found, without that check.
    pub fn cached(&mut self, address: u64) -> Option<&mut Code> {
        let (_, code) = self.by_start.range_mut(..=address).next_back()?;
        code.range.contains(&address).then_some(code)
    }

    fn search(&mut self, heap: &mut Heap, address: u64) -> Option<Code> {
        let (page, now_ns) = (address / SEARCH_STEP, heartbeat::now_ns());
        let last_ns = self.searched_ns.get(&page);
        last_ns.is_none_or(|&it| now_ns.saturating_sub(it) > SEARCH_INTERVAL_NS).then_some(())?;
        let found = object_before(heap, address).and_then(|it| Some((it, describe(heap, it)?)));
        let Some((object, (range, kind))) = found.filter(|(_, it)| it.0.contains(&address)) else {
            self.kept_bytes += self.searched_ns.insert(page, now_ns).map_or(BYTES_FOR_EACH, |_| 0);
            return None;
        };
        let positions = match kind {
            Kind::Optimized { .. } => heap.bytes(object, heap.layout.code.positions)?,
            _ => Vec::new(),
        };
        let (by_address, by_position) = Default::default();
        Some(Code {
            object,
            range,
            kind,
            first_seen_ns: now_ns,
            positions,
            by_address,
            by_position,
        })
    }
}

impl Code {
    /// A dead object may stay as it was, but new instructions overwrite the header that leads to it.
    fn is_current(&self, heap: &mut Heap) -> bool {
        let header = self.range.start.wrapping_sub(heap.layout.code.header_bytes);
        heap.memory.word(header, 8) == Some(self.object)
            && describe(heap, self.object) == Some((self.range.clone(), self.kind))
    }

    /// The frame id for an address in the optimized code of `shared`.
    pub fn frame(
        &mut self,
        (heap, functions): (&mut Heap, &mut Functions),
        (shared, address): (u64, u64),
        tables: &mut Tables,
    ) -> Option<u32> {
        if let Some(&id) = self.by_address.get(&address) {
            return Some(id);
        }
        let (flag_bits, module) =
            (heap.layout.functions.position_flag_bits, tables.generated_module());
        let position = positions::at(&self.positions, flag_bits, address - self.range.start);
        let id = match self.by_position.get(&position) {
            Some(&id) => id,
            None => tables.frame_of(module, &self.levels(heap, functions, shared, position)?),
        };
        self.by_position.insert(position, id);
        self.by_address.insert(address, id);
        functions.kept_bytes += 4 * size_of::<u64>();
        Some(id)
    }

    fn levels(
        &self,
        heap: &mut Heap,
        functions: &mut Functions,
        outermost: u64,
        mut position: Position,
    ) -> Option<Vec<Level>> {
        let data = heap.field(self.object, heap.layout.code.data)?;
        let calls = heap.element(data, heap.layout.code.inlined_index)?;
        let literals = heap.element(data, heap.layout.code.literals_index)?;
        let (calls, literals) = (heap.bytes(data, calls)?, heap.field(data, literals)?);
        let mut levels = Vec::new();
        while let Some(index) = position.inlined_call().filter(|_| levels.len() < MAX_INLINED) {
            let call = calls.as_chunks::<CALL_BYTES>().0.get(index as usize)?;
            let (caller, callee) = call.split_first_chunk()?;
            // A function that is inlined into itself has the number -1.
            let shared = match u64::try_from(i32::from_ne_bytes(*callee.first_chunk()?)) {
                Ok(number) => {
                    let offset = heap.element(literals, number)?;
                    heap.typed(literals, offset, heap.layout.types.shared)?
                }
                Err(_) => outermost,
            };
            levels.push(functions.get(heap, shared)?.level_at(position));
            position = Position(u64::from_ne_bytes(*caller));
        }
        levels.push(functions.get(heap, outermost)?.level_at(position));
        levels.reverse();
        Some(levels)
    }
}

/// The addresses and the kind of a `Code` object.
fn describe(heap: &mut Heap, object: u64) -> Option<(Range<u64>, Kind)> {
    (heap.type_of(object)? == heap.layout.types.code).then_some(())?;
    let start = heap.field(object, heap.layout.code.start)?;
    let end = start.checked_add(heap.number(object, heap.layout.code.size, 4)?)?;
    let kind = heap.number(object, heap.layout.code.flags, 4)? & heap.layout.code.kind_mask;
    let data = heap.field(object, heap.layout.code.data)?;
    // The optimizing compilers are the last kinds.
    let kind = match kind.cmp(&heap.layout.code.baseline_kind) {
        std::cmp::Ordering::Less => Kind::Other,
        std::cmp::Ordering::Equal => Kind::Baseline { bytecode: data },
        std::cmp::Ordering::Greater => optimized(heap, data)?,
    };
    Some((start..end, kind))
}

fn optimized(heap: &mut Heap, data: u64) -> Option<Kind> {
    let (mut holder, mut offset) = (data, heap.element(data, heap.layout.code.shared_index)?);
    if let Some(wrapper) = heap.layout.types.shared_wrapper {
        (holder, offset) = (heap.typed(data, offset, wrapper)?, heap.layout.functions.data);
    }
    let shared = heap.typed(holder, offset, heap.layout.types.shared)?;
    let id = heap.element(data, heap.layout.code.id_index)?;
    Some(Kind::Optimized { shared, id: heap.field(data, id)? })
}

/// Searches backwards for the header of the instructions, which is a map and their `Code` object.
fn object_before(heap: &mut Heap, address: u64) -> Option<u64> {
    let pages = (0..MAX_SEARCH_STEPS).map_while(|back| (address / SEARCH_STEP).checked_sub(back));
    for start in pages.map(|page| page * SEARCH_STEP) {
        let bytes = heap.memory.snapshot(start, (address - start).min(SEARCH_STEP) as usize)?;
        for (index, piece) in bytes.as_chunks::<ALIGNMENT>().0.iter().enumerate().rev() {
            let &[map, object, ..] = piece.as_chunks().0 else { continue };
            let [map, object] = [map, object].map(u64::from_ne_bytes);
            let instructions = start + (index * ALIGNMENT) as u64 + heap.layout.code.header_bytes;
            if [map, object].iter().all(|&it| it % 8 == 1 && it >> 47 == 0)
                && heap.type_in(map) == Some(heap.layout.types.instructions)
                && heap.field(object, heap.layout.code.start) == Some(instructions)
            {
                return Some(object);
            }
        }
    }
    None
}
