//! Tells how much of its frame a compiled method has on the stack at an instruction, on x86-64.

use memchr::memmem;

/// How far before the instruction the start of a prologue or an epilogue can be.
pub const CONTEXT_BYTES: u64 = 64;

const PUSH_BP: u8 = 0x55;
const POP_BP: u8 = 0x5d;
const RETURN: u8 = 0xc3;
/// The poll for a safepoint between `pop %rbp` and the return takes at most this much.
const MAX_POLL_BYTES: usize = 16;

#[derive(Debug, PartialEq)]
pub enum Built {
    /// Only the return address.
    Nothing,
    /// That and the caller's `rbp`.
    Record,
    /// The whole size, but `rbp` has yet to be stored in it.
    Space,
    Whole,
}

/// `before` is the code that leads up to the instruction.
pub fn in_prologue(before: &[u8], frame_bytes: u64) -> Built {
    let has_subtracted = [b"\x48\x83\xec", b"\x48\x81\xec"].map(|it| memmem::find(before, it));
    match *before {
        [.., 0x48, 0x81, 0xec, a, b, c, d] if is_size(&[a, b, c, d], frame_bytes, 8) => {
            Built::Space
        }
        _ if has_subtracted != [None; 2] => Built::Whole,
        [.., PUSH_BP] | [.., PUSH_BP, 0x48, 0x8b, 0xec] => Built::Record,
        _ => Built::Nothing,
    }
}

/// An epilogue is `add $N, %rsp; pop %rbp`, a poll, and the return. `next` starts the instruction.
pub fn in_body(before: &[u8], next: u8, frame_bytes: u64) -> Built {
    let has_popped = |poll_bytes| {
        let (code, poll) = before.split_at(before.len().saturating_sub(poll_bytes));
        !poll.contains(&RETURN)
            && match *code {
                [.., 0x48, 0x83, 0xc4, size, POP_BP] => is_size(&[size], frame_bytes, 16),
                [.., 0x48, 0x81, 0xc4, a, b, c, d, POP_BP] => {
                    is_size(&[a, b, c, d], frame_bytes, 16)
                }
                _ => false,
            }
    };
    match next {
        RETURN => Built::Nothing,
        POP_BP => Built::Record,
        _ if (0..=MAX_POLL_BYTES).any(has_popped) => Built::Nothing,
        _ => Built::Whole,
    }
}

fn is_size(operand: &[u8], frame_bytes: u64, pushed: u64) -> bool {
    operand.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte)) + pushed == frame_bytes
}

#[cfg(test)]
mod tests {
    use super::Built::*;
    use super::*;

    #[test]
    fn each_instruction_of_a_prologue_and_an_epilogue_has_its_frame() {
        let banging = b"\x89\x84\x24\x00\xc0\xfe\xff\x55\x48\x83\xec\x10";
        let at = |code: &[u8], length| in_prologue(&code[..length], 32);
        assert_eq!([0, 7, 8, 12].map(|it| at(banging, it)), [Nothing, Nothing, Record, Whole]);
        let leaf = b"\x48\x81\xec\x18\x00\x00\x00\x48\x89\x6c\x24\x10";
        assert_eq!([7, 12].map(|it| at(leaf, it)), [Space, Whole]);
        let end = b"\x48\x83\xc4\x10\x5d\x49\x3b\xa7\x40\x03\0\0\x0f\x87\x01\0\0\0\xc3\x90";
        let built = [0, 4, 5, 12, 18, 19].map(|it| in_body(&end[..it], end[it], 32));
        assert_eq!(built, [Whole, Record, Nothing, Nothing, Nothing, Whole]);
    }
}
