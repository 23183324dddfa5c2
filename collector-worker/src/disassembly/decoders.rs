//! Turns machine code into text, in the syntax that objdump and perf use.

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, OpKind};
use safeprof_protocol::naming::Instruction;
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use crate::unwind::Word;

pub fn x86(code: &[u8], address: u64, word: Word) -> Vec<Instruction> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_rip_relative_addresses(true);
    options.set_first_operand_char_index(7);
    let bits = if word == Word::Bits32 { 32 } else { 64 };
    let instruction = |decoded: iced_x86::Instruction| {
        let is_direct = matches!(decoded.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
        let mut text = String::new();
        match is_direct {
            true => formatter.format_mnemonic(&decoded, &mut text),
            false => formatter.format(&decoded, &mut text),
        }
        plain(
            decoded.ip(),
            decoded.len() as u8,
            text,
            is_direct.then(|| decoded.near_branch_target()),
        )
    };
    Decoder::with_ip(bits, code, address, DecoderOptions::NONE)
        .into_iter()
        .map(instruction)
        .collect()
}

pub fn arm64(code: &[u8], address: u64) -> Vec<Instruction> {
    let instruction = |(index, word): (usize, &[u8; 4])| {
        let address = address.wrapping_add(4 * index as u64);
        let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(word)) else {
            return plain(address, 4, format!(".inst  {:#010x}", u32::from_le_bytes(*word)), None);
        };
        let text = decoded.to_string();
        let (mnemonic, operands) = text.split_once(' ').unwrap_or((&text, ""));
        // The decoder writes an offset from this instruction as `$+0x10`, and as the last operand.
        let operands = operands.split('$').next().unwrap_or_default();
        let text = format!("{mnemonic:6} {operands}");
        let offset = decoded.operands.iter().find_map(|operand| match operand {
            Operand::PCOffset(offset) => Some(*offset),
            _ => None,
        });
        let base = if decoded.opcode == Opcode::ADRP { address & !0xfff } else { address };
        let is_branch = mnemonic.starts_with(['b', 'c', 't']);
        match offset.map(|offset| base.wrapping_add_signed(offset)) {
            Some(data) if !is_branch => plain(address, 4, format!("{text}{data:#x}"), None),
            target => plain(address, 4, text.trim_end().into(), target),
        }
    };
    code.as_chunks().0.iter().enumerate().map(instruction).collect()
}

fn plain(address: u64, bytes: u8, text: String, target: Option<u64>) -> Instruction {
    Instruction { address, bytes, text, target, target_name: None, heading: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(instructions: Vec<Instruction>) -> Vec<String> {
        let line = |it: Instruction| format!("{:x} {} {:x?}", it.address, it.text, it.target);
        instructions.into_iter().map(line).collect()
    }

    #[test]
    fn x86_has_its_branch_targets_apart() {
        let code = b"\x48\x01\xf8\x75\xfb\xe8\x10\0\0\0\xff\xd0\x0f";
        let expected = [
            "100 add    %rdi,%rax None",
            "103 jne Some(100)",
            "105 call Some(11a)",
            "10a call   *%rax None",
            "10c (bad) None",
        ];
        assert_eq!(listed(x86(code, 0x100, Word::Bits64)), expected);
    }

    #[test]
    fn arm64_has_its_branch_targets_apart() {
        let words =
            [0x8b01_0000_u32, 0x54ff_ffe1, 0xb400_0040, 0x9400_0010, 0xb000_0000, 0xffff_ffff];
        let expected = [
            "1100 add    x0, x0, x1 None",
            "1104 b.ne Some(1100)",
            "1108 cbz    x0, Some(1110)",
            "110c bl Some(114c)",
            "1110 adrp   x0, 0x2000 None",
            "1114 .inst  0xffffffff None",
        ];
        assert_eq!(listed(arm64(words.map(u32::to_le_bytes).as_flattened(), 0x1100)), expected);
    }
}
