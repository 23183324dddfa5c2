//! An assembler for the few BPF instructions that safeprof's programs use.
//!
//! The programs are written in it so that an auditor reads what the kernel runs, and so that
//! building them takes no BPF compiler. The encoding is that of RFC 9669.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsRawFd;

use crate::Field;

/// A BPF register. `R0` holds results, and `R1` to `R5` arguments. A call preserves only `R6` to
/// `R9` and `Frame`, the frame pointer `R10`.
#[derive(Clone, Copy)]
pub enum Register {
    R0,
    R1,
    R2,
    R3,
    R4,
    R6 = 6,
    R7,
    R8,
    R9,
    Frame,
}

/// The complete list of BPF helpers that the programs call, by their ids in `linux/bpf.h`. None
/// captures a stack or writes to a process.
#[derive(Clone, Copy)]
pub enum Helper {
    MapLookupElem = 1,
    MapUpdateElem = 2,
    KtimeGetNs = 5,
    GetSmpProcessorId = 8,
    CurrentTaskUnderCgroup = 37,
    SeqWrite = 127,
    DPath = 147,
    GetCurrentTaskBtf = 158,
}

/// A 64-bit ALU operation. `Set` is `BPF_MOV`.
#[derive(Clone, Copy)]
pub enum Operation {
    Add = 0x00,
    Subtract = 0x10,
    Multiply = 0x20,
    And = 0x50,
    Set = 0xb0,
}

/// The condition of a jump. Comparisons are unsigned unless the name says otherwise.
#[derive(Clone, Copy)]
pub enum Condition {
    Equal = 0x10,
    Above = 0x20,
    SharesBitsWith = 0x40,
    NotEqual = 0x50,
    SignedBelow = 0xc0,
}

/// A source operand: a register or an immediate.
#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    Number(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(number: i32) -> Self {
        Self::Number(number)
    }
}

/// A jump target.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label(usize);

const LOAD_WIDE: u8 = 0x18;
const LOAD: u8 = 0x61;
const STORE_NUMBER: u8 = 0x62;
const STORE: u8 = 0x63;
const ATOMIC: u8 = 0xc3;
const ARITHMETIC: u8 = 0x07;
const JUMP: u8 = 0x05;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
/// Opcode bits: the operand is a register (`BPF_X`), and the access has 64 bits (`BPF_DW`).
const FROM_REGISTER: u8 = 0x08;
const WIDE: u8 = 0x18;
/// `BPF_PSEUDO_MAP_FD`, in the source register field: the immediate is a map's descriptor.
const MAP_DESCRIPTOR: u8 = 1;

/// A BPF program under construction.
#[derive(Default)]
pub struct Assembler {
    instructions: Vec<u64>,
    labels: usize,
    places: BTreeMap<Label, usize>,
    jumps: Vec<(usize, Label)>,
}

impl Assembler {
    pub fn labels<const N: usize>(&mut self) -> [Label; N] {
        self.labels += N;
        std::array::from_fn(|index| Label(self.labels - N + index))
    }

    pub fn place(&mut self, label: Label) {
        self.places.insert(label, self.instructions.len());
    }

    pub fn compute(&mut self, to: Register, operation: Operation, operand: impl Into<Operand>) {
        self.emit_with(ARITHMETIC | operation as u8, to, operand.into());
    }

    pub fn set(&mut self, to: Register, operand: impl Into<Operand>) {
        self.compute(to, Operation::Set, operand);
    }

    pub fn set_to_map(&mut self, to: Register, map: &impl AsRawFd) {
        self.emit(LOAD_WIDE, to, MAP_DESCRIPTOR, 0, map.as_raw_fd());
        self.instructions.push(0);
    }

    pub fn set_to_address(&mut self, to: Register, base: Register, field: Field) {
        self.set(to, base);
        self.compute(to, Operation::Add, i32::from(field.offset));
    }

    pub fn load(&mut self, to: Register, base: Register, field: Field) {
        self.emit(LOAD | width(field), to, base as u8, field.offset, 0);
    }

    pub fn store(&mut self, base: Register, field: Field, operand: impl Into<Operand>) {
        match operand.into() {
            Operand::Register(from) => {
                self.emit(STORE | width(field), base, from as u8, field.offset, 0)
            }
            Operand::Number(number) => {
                self.emit(STORE_NUMBER | width(field), base, 0, field.offset, number)
            }
        }
    }

    pub fn add_atomically(&mut self, base: Register, field: Field, amount: Register) {
        self.emit(ATOMIC | width(field), base, amount as u8, field.offset, Operation::Add as i32);
    }

    pub fn jump(&mut self, to: Label) {
        self.jumps.push((self.instructions.len(), to));
        self.emit(JUMP, Register::R0, 0, 0, 0);
    }

    pub fn jump_if(
        &mut self,
        left: Register,
        test: Condition,
        right: impl Into<Operand>,
        to: Label,
    ) {
        self.jumps.push((self.instructions.len(), to));
        self.emit_with(JUMP | test as u8, left, right.into());
    }

    pub fn call(&mut self, helper: Helper) {
        self.emit(CALL, Register::R0, 0, 0, helper as i32);
    }

    pub fn exit_with(&mut self, result: i32) {
        self.set(Register::R0, result);
        self.emit(EXIT, Register::R0, 0, 0, 0);
    }

    /// Resolves the jumps, and returns the instructions. Fails if a label was never placed or a
    /// jump does not go forward, so no program can loop.
    pub fn finish(mut self) -> io::Result<Vec<u64>> {
        for (from, label) in self.jumps {
            let distance = self.places.get(&label).and_then(|to| to.checked_sub(from + 1));
            self.instructions[from] |= (distance.ok_or(io::ErrorKind::InvalidInput)? as u64) << 16;
        }
        Ok(self.instructions)
    }

    fn emit_with(&mut self, opcode: u8, first: Register, second: Operand) {
        match second {
            Operand::Register(second) => {
                self.emit(opcode | FROM_REGISTER, first, second as u8, 0, 0)
            }
            Operand::Number(number) => self.emit(opcode, first, 0, 0, number),
        }
    }

    fn emit(&mut self, opcode: u8, to: Register, from: u8, offset: i16, number: i32) {
        let head = u64::from(opcode) | u64::from(to as u8 | from << 4) << 8;
        let operands =
            u64::from(offset.cast_unsigned()) << 16 | u64::from(number.cast_unsigned()) << 32;
        self.instructions.push(head | operands);
    }
}

fn width(field: Field) -> u8 {
    if field.is_wide { WIDE } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::Register::*;
    use super::*;

    #[test]
    fn instructions_are_encoded_as_the_standard_has_them() {
        let mut program = Assembler::default();
        let [end] = program.labels();
        program.load(R1, R6, Field::word(2));
        program.jump_if(R1, Condition::NotEqual, R2, end);
        program.store(Frame, Field::half(-4), 7);
        program.place(end);
        program.exit_with(-1);
        let expected = [
            [0x79, 0x61, 16, 0, 0, 0, 0, 0],
            [0x5d, 0x21, 1, 0, 0, 0, 0, 0],
            [0x62, 0x0a, 0xfc, 0xff, 7, 0, 0, 0],
            [0xb7, 0, 0, 0, 0xff, 0xff, 0xff, 0xff],
            [0x95, 0, 0, 0, 0, 0, 0, 0],
        ];
        assert_eq!(program.finish().unwrap(), expected.map(u64::from_le_bytes));
    }

    #[test]
    fn no_program_can_loop() {
        let mut program = Assembler::default();
        let [start] = program.labels();
        program.place(start);
        program.jump(start);
        assert!(program.finish().is_err());
    }
}
