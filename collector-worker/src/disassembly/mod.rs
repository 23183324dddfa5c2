//! Disassembles the functions around sampled addresses, for `safeprof annotate --asm`.

mod decoders;

use std::ops::Range;

use safeprof_protocol::broker::Unavailable;
use safeprof_protocol::naming::{Instruction, MAX_INSTRUCTIONS};

use crate::elf::{self, Elf};
use crate::modules::Image;
use crate::unwind::Scratch;

const MAX_FUNCTION_BYTES: u64 = 1 << 20;

/// A program, with the symbols that name its functions.
struct Program {
    image: Image,
    scratch: Scratch,
}

/// Passes on the instructions of each function that has one of the addresses.
pub fn disassemble(
    (file, debug_file): (Elf, Option<Elf>),
    addresses: &mut [u64],
    mut emit: impl FnMut(Instruction) -> elf::Result<()>,
) -> elf::Result<()> {
    let word = file.word;
    let mut program =
        Program { image: Image::load(file, debug_file).0, scratch: Scratch::default() };
    let (mut function, mut room) = (0..0, MAX_INSTRUCTIONS);
    addresses.sort_unstable();
    for &address in &*addresses {
        if function.contains(&address) {
            continue;
        }
        function = program.function_around(address).ok_or(Unavailable::Malformed)?;
        let code = program.image.file.code_at(&function)?;
        let instructions = match cfg!(target_arch = "aarch64") {
            true => decoders::arm64(&code, function.start),
            false => decoders::x86(&code, function.start, word),
        };
        room = room.checked_sub(instructions.len()).ok_or(Unavailable::TooLarge)?;
        let mut heading =
            Some(program.name_at(function.start).unwrap_or(format!("{:#x}", function.start)));
        for instruction in instructions {
            let outside = instruction.target.filter(|target| !function.contains(target));
            let target_name = outside.and_then(|target| program.name_at(target));
            emit(Instruction { target_name, heading: heading.take(), ..instruction })?;
        }
    }
    Ok(())
}

impl Program {
    /// Symbols, unwind tables and Go's table all tell where the function at an address starts, so
    /// its end is where that answer changes.
    fn function_around(&mut self, address: u64) -> Option<Range<u64>> {
        let start = self.start_at(address).filter(|&start| start <= address)?;
        let (mut inside, mut beyond) = (address, start.checked_add(MAX_FUNCTION_BYTES)?);
        while inside + 1 < beyond {
            let middle = inside.midpoint(beyond);
            *(if self.start_at(middle) == Some(start) { &mut inside } else { &mut beyond }) =
                middle;
        }
        (address < beyond).then_some(start..beyond)
    }

    fn start_at(&mut self, address: u64) -> Option<u64> {
        let offset = self.image.file.offset_of(address)?;
        self.image.describe(offset, false, &mut self.scratch)?.function_start
    }

    fn name_at(&mut self, address: u64) -> Option<String> {
        let offset = self.image.file.offset_of(address)?;
        let found = self.image.describe(offset, false, &mut self.scratch)?;
        let name = found.name?.text;
        Some(match found.function_start.and_then(|start| address.checked_sub(start)) {
            Some(offset @ 1..) if !name.ends_with("@plt") => format!("{name}+{offset:#x}"),
            _ => name,
        })
    }
}
