//! The unwinder's input: a thread's general registers and the copy of its stack.

use super::{Ending, arch};

/// An address further than this from the start of the copy is garbage, not part of a deep stack.
const MAX_STACK_BYTES: u64 = 8 << 20;

/// The size of a program's pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    Bits32 = 4,
    Bits64 = 8,
}

impl Word {
    pub fn bytes(self) -> u64 {
        self as u64
    }
}

/// The general registers, indexed by their 64-bit DWARF numbers, with the program counter last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers([u64; arch::PC as usize + 1]);

impl Registers {
    /// The value of a register that is not known. It is odd, so no frame can have this address.
    pub const UNKNOWN: u64 = u64::MAX;

    /// Registers of which only `pc` and `sp` are known, as from `/proc/PID/syscall`.
    pub fn only(pc: u64, sp: u64) -> Self {
        let mut registers = Self([Self::UNKNOWN; _]);
        registers.set_pc(pc);
        registers.set(arch::SP, sp);
        registers
    }

    /// Reads the values of `SAMPLED_REGISTERS`, in the kernel's order.
    pub fn from_sample(mut next: impl FnMut() -> Option<u64>) -> Option<Self> {
        let mut registers = Self([0; _]);
        for register in arch::SAMPLE_ORDER {
            registers.set(register, next()?);
        }
        Some(registers)
    }

    pub fn pc(&self) -> u64 {
        self.get(arch::PC)
    }

    pub fn sp(&self) -> u64 {
        self.get(arch::SP)
    }

    pub fn fp(&self) -> u64 {
        self.get(arch::FP)
    }

    pub fn all(&self) -> impl Iterator<Item = u64> {
        self.0.into_iter()
    }

    /// The values of the callee-saved registers.
    pub fn callee_saved(&self) -> impl Iterator<Item = u64> + Clone {
        arch::CALLEE_SAVED.iter().map(|&register| self.get(register))
    }

    /// The register that holds a system call's return value.
    pub(super) fn result(&self) -> u64 {
        self.get(0)
    }

    /// A register by its DWARF number.
    pub fn get(&self, register: u8) -> u64 {
        self.0.get(usize::from(register)).copied().unwrap_or(Self::UNKNOWN)
    }

    pub(super) fn set(&mut self, register: u8, value: u64) {
        if let Some(slot) = self.0.get_mut(usize::from(register)) {
            *slot = value;
        }
    }

    pub(super) fn set_pc(&mut self, pc: u64) {
        self.set(arch::PC, pc);
    }

    pub(super) fn set_fp(&mut self, fp: u64) {
        self.set(arch::FP, fp);
    }
}

/// A copy of a thread's stack, with the address of its first byte.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
    pub word: Word,
    /// The value to assume when a DWARF expression reads the red zone, which is below the stack
    /// pointer and so never in the copy.
    pub red_zone: Option<u64>,
}

impl<'a> StackCopy<'a> {
    pub fn new(start: u64, bytes: &'a [u8], word: Word) -> Self {
        Self { start, bytes, word, red_zone: None }
    }

    #[inline]
    pub fn read(&self, address: u64) -> Result<u64, Ending> {
        let offset = address.wrapping_sub(self.start);
        let rest = self.bytes.get(offset as usize..).unwrap_or_default();
        let value = match self.word {
            Word::Bits64 => rest.first_chunk().copied().map(u64::from_ne_bytes),
            Word::Bits32 => rest.first_chunk().copied().map(u32::from_ne_bytes).map(u64::from),
        };
        // Even a short copy may be truncated, since the kernel stops at a page that was never
        // touched.
        let is_near = || !self.bytes.is_empty() && offset < MAX_STACK_BYTES;
        value.ok_or_else(|| if is_near() { Ending::TooDeep } else { Ending::Failed })
    }
}
