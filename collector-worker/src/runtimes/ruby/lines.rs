//! Finds the line of an instruction. Ruby has an entry for each change of line, and a bit vector
//! that marks the instructions at which entries begin, with counts of the bits before each part.

use super::Layout;
use crate::runtimes::memory::Memory;

/// The first positions have a count of seven bits each, nine to a word.
const DIRECT_POSITIONS: u64 = 54;
const DIRECT_BYTES: u64 = 48;
/// The rest are in blocks: a count, a word with a count of nine bits for each later word, and bits.
const BLOCK_POSITIONS: u64 = 512;
const BLOCK_BYTES: u64 = 80;

pub fn at((memory, layout): (&mut Memory, &Layout), body: u64, pointer: u64) -> Option<u32> {
    let start = memory.word(body, layout.instructions)?;
    // The pointer is past the instruction that runs.
    let position = (pointer.checked_sub(start)? / 8).saturating_sub(1);
    let entry = match memory.number(body, layout.line_count, 4)? {
        1 => 0,
        count => {
            let index = memory.word(body, layout.line_index)?;
            entries_up_to(memory, index, position)?.checked_sub(1).filter(|&it| it < count)?
        }
    };
    let entries = memory.word(body, layout.lines)?;
    memory.array(entries, entry * layout.line_bytes).map(u32::from_ne_bytes)
}

fn entries_up_to(memory: &mut Memory, index: u64, position: u64) -> Option<u64> {
    let Some(position) = position.checked_sub(DIRECT_POSITIONS) else {
        return Some(memory.word(index, position / 9 * 8)? >> (position % 9 * 7) & 0x7f);
    };
    let block = index.checked_add(DIRECT_BYTES + position / BLOCK_POSITIONS * BLOCK_BYTES)?;
    let (word, bit) = (position % BLOCK_POSITIONS / 64, position % 64);
    let in_words = match word {
        0 => 0,
        _ => memory.word(block, 8)? >> (9 * (word - 1)) & 0x1ff,
    };
    let in_word = (memory.word(block, 16 + 8 * word)? << (63 - bit)).count_ones();
    Some(memory.number(block, 0, 4)? + in_words + u64::from(in_word))
}
