//! Decodes V8's tables of source positions, which bytecode and optimized code have alike.

/// A place in a script, and in optimized code the inlined call that it belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Position(pub u64);

impl Position {
    /// The number of UTF-16 units before it in the source.
    pub fn offset(self) -> Option<u32> {
        ((self.0 >> 1) as u32 & ((1 << 30) - 1)).checked_sub(1)
    }

    pub fn inlined_call(self) -> Option<u64> {
        ((self.0 >> 31) & 0xffff).checked_sub(1)
    }
}

/// The position of the last entry at or before a code offset. Each entry has two differences from
/// the last one: of the offset, beside `flag_bits` flags, and of the position.
pub fn at(mut table: &[u8], flag_bits: u32, wanted: u64) -> Position {
    // The offset -1 stands for a function's entry, and the first difference is from there.
    let (mut offset, mut position) = (-1_i64, 0_u64);
    while let (Some(further), Some(change)) = (number(&mut table), number(&mut table)) {
        offset = offset.saturating_add_unsigned(further >> flag_bits);
        if offset > wanted.cast_signed() {
            break;
        }
        position = position.wrapping_add((change >> 1) ^ (change & 1).wrapping_neg());
    }
    Position(position)
}

fn number(bytes: &mut &[u8]) -> Option<u64> {
    let mut reader = gimli::EndianSlice::new(bytes, gimli::LittleEndian);
    let value = gimli::Reader::read_uleb128(&mut reader).ok();
    *bytes = reader.slice();
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_has_the_position_of_the_last_entry_before_it() {
        // The offsets -1, 4 and 9, at the positions 9, 49 and 39.
        let table = [0, 40, 11, 0xa0, 1, 10, 39];
        let offsets = [0, 4, 8, 9, 99].map(|it| at(&table, 1, it).offset());
        assert_eq!(offsets, [9, 49, 49, 39, 39].map(Some));
        assert_eq!(at(&[], 1, 0).offset(), None);
        assert_eq!(Position(3 << 31 | 2).inlined_call(), Some(2));
    }
}
