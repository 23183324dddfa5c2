//! Decodes the three forms of CPython's line tables.

/// The line of an instruction, which is counted in two-byte code units.
pub fn line_at(minor: u8, table: &[u8], first_line: u32, instruction: u64) -> u32 {
    match minor {
        ..=9 => in_lnotab(table, first_line, 2 * instruction),
        10 => in_ranges(table, first_line, 2 * instruction),
        _ => in_locations(table, first_line, instruction),
    }
}

/// Each pair has a number of bytes to skip, and the change of the line after them.
fn in_lnotab(table: &[u8], first_line: u32, offset: u64) -> u32 {
    let (mut line, mut start) = (first_line, 0);
    for &[bytes, change] in table.as_chunks().0 {
        start += u64::from(bytes);
        if start > offset {
            break;
        }
        line = line.wrapping_add_signed(change.cast_signed().into());
    }
    line
}

/// Each pair has the bytes of a range, and the change of the line for it. -128 means no line.
fn in_ranges(table: &[u8], first_line: u32, offset: u64) -> u32 {
    let (mut line, mut end) = (first_line, 0);
    for &[bytes, change] in table.as_chunks().0 {
        if change.cast_signed() != i8::MIN {
            line = line.wrapping_add_signed(change.cast_signed().into());
        }
        end += u64::from(bytes);
        if end > offset {
            break;
        }
    }
    line
}

/// Each entry starts with a byte that has its top bit set, and gives the entry's form and the number
/// of code units that it covers.
fn in_locations(table: &[u8], first_line: u32, instruction: u64) -> u32 {
    let (mut line, mut end) = (first_line, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let Some((&head, rest)) = entry.split_first() else { break };
        line = line.wrapping_add_signed(match head >> 3 & 15 {
            form @ 10..=12 => i32::from(form) - 10,
            13 | 14 => {
                let length =
                    rest.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
                let number = rest
                    .iter()
                    .take(length.min(5))
                    .rfold(0, |sum, byte| sum << 6 | i32::from(byte & 0x3f));
                if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
            }
            _ => 0,
        });
        end += u64::from(head & 7) + 1;
        if end > instruction {
            break;
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_go_forwards_and_backwards_in_every_form() {
        // Code units and line deltas: two at +0, one at +1, three at +100, one at -3, and one
        // without a location.
        let table = [0x81, 0, 0xd8, 1, 2, 0xea, 0x48, 3, 0xf0, 7, 0, 1, 1, 0xf8];
        let lines: Vec<_> =
            (0..9).map(|instruction| line_at(11, &table, 10, instruction)).collect();
        assert_eq!(lines, [10, 10, 11, 111, 111, 111, 108, 108, 108]);
    }

    #[test]
    fn the_older_forms_agree() {
        // Two code units at +1, one at +200 and one at -3.
        let lnotab = [0, 1, 4, 127, 0, 73, 2, 0xfd];
        let ranges = [4, 1, 0, 127, 2, 73, 2, 0xfd, 2, 0x80];
        for (minor, table) in [(9, &lnotab[..]), (10, &ranges)] {
            let lines: Vec<_> = (0..5).map(|it| line_at(minor, table, 10, it)).collect();
            assert_eq!(lines, [11, 11, 211, 208, 208]);
        }
    }
}
