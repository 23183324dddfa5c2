//! Reads V8's strings, which may be trees of others or lie outside the heap.

use super::heap::{Heap, is_pointer, small, untagged};
use crate::heartbeat;

const MAX_NAME_UNITS: u64 = 1024;
const MAX_SOURCE_UNITS: u64 = 24 << 20;
const MAX_PARTS: usize = 4096;
const UNITS_AT_ONCE: u64 = 128 << 10;

/// The bits of a string's instance type.
const NOT_A_STRING: u64 = !0x7f;
const REPRESENTATION: u64 = 7;
const ONE_BYTE: u64 = 8;
const UNCACHED: u64 = 16;
const SEQUENTIAL: u64 = 0;
const CONCATENATED: u64 = 1;
const EXTERNAL: u64 = 2;
const SLICED: u64 = 3;
const THIN: u64 = 5;

/// The text of a value, which is empty for any other than a string. `None` if it cannot be read now.
pub fn name(heap: &mut Heap, value: u64) -> Option<String> {
    let mut units = Vec::new();
    if is_string(heap, value)? {
        each_unit(heap, value, MAX_NAME_UNITS, |unit| units.push(unit))?;
    }
    Some(String::from_utf16_lossy(&units))
}

/// The positions of the line feeds in a source, if it has fewer than `most` and is all there.
pub fn line_ends(heap: &mut Heap, source: u64, most: usize) -> Option<Option<Vec<u32>>> {
    if !is_string(heap, source)? {
        return Some(None);
    }
    let (mut ends, mut position) = (Vec::new(), 0);
    each_unit(heap, source, MAX_SOURCE_UNITS, |unit| {
        ends.extend((unit == u16::from(b'\n') && ends.len() < most).then_some(position));
        position += 1;
    })?;
    Some((ends.len() < most && u64::from(position) == length(heap, source)?).then_some(ends))
}

fn is_string(heap: &mut Heap, value: u64) -> Option<bool> {
    if !is_pointer(value) {
        return Some(false);
    }
    let object = heap.moved(value)?;
    let map = heap.field(object, 0).filter(|&map| heap.is_map(map))?;
    Some(heap.type_in(map)? & NOT_A_STRING == 0)
}

/// Passes on the first `most` UTF-16 units of a string.
fn each_unit(heap: &mut Heap, string: u64, most: u64, mut visit: impl FnMut(u16)) -> Option<()> {
    let (first, second) = (heap.layout.strings.part, heap.layout.strings.second_part);
    let mut pending = vec![(string, 0..length(heap, string)?.min(most))];
    for _ in 0..MAX_PARTS {
        let Some((string, wanted)) = pending.pop() else { return Some(()) };
        let string = heap.moved(string)?;
        let kind = heap.type_of(string).filter(|kind| kind & NOT_A_STRING == 0)?;
        let start = match kind & REPRESENTATION {
            _ if wanted.is_empty() => continue,
            SEQUENTIAL => untagged(string).checked_add(heap.layout.strings.characters)?,
            EXTERNAL if kind & UNCACHED == 0 => heap.field(string, second)?,
            // Only a call into the process would give its characters.
            EXTERNAL => continue,
            CONCATENATED => {
                let (left, right) = (heap.field(string, first)?, heap.field(string, second)?);
                let middle = length(heap, left)?;
                let beyond = |position: u64| position.saturating_sub(middle);
                pending.push((right, beyond(wanted.start)..beyond(wanted.end)));
                pending.push((left, wanted.start..wanted.end.min(middle)));
                continue;
            }
            THIN | SLICED => {
                let is_thin = kind & REPRESENTATION == THIN;
                let skipped = if is_thin { 0 } else { small(heap.field(string, second)?)? };
                let skipped = u64::try_from(skipped).ok()?;
                pending.push((
                    heap.field(string, first)?,
                    wanted.start + skipped..wanted.end + skipped,
                ));
                continue;
            }
            _ => return None,
        };
        let width = if kind & ONE_BYTE == 0 { 2 } else { 1 };
        for at in wanted.clone().step_by(UNITS_AT_ONCE as usize) {
            heartbeat::beat();
            let size = (width * (wanted.end - at).min(UNITS_AT_ONCE)) as usize;
            let bytes = heap.memory.snapshot(start.checked_add(width * at)?, size)?;
            (bytes.len() == size).then_some(())?;
            match width {
                1 => bytes.iter().for_each(|&byte| visit(byte.into())),
                _ => bytes.as_chunks().0.iter().for_each(|&unit| visit(u16::from_ne_bytes(unit))),
            }
        }
    }
    None
}

fn length(heap: &mut Heap, string: u64) -> Option<u64> {
    let string = heap.moved(string)?;
    heap.number(string, heap.layout.strings.length, 4)
}
