//! The fast path of unwinding: the common kind of unwind table row, in a compact form.

use gimli::{CfaRule, RegisterRule, UnwindTableRow};

use super::{Ending, Registers, StackCopy, Step, Word, arch};

/// A simple unwind rule. The canonical frame address (CFA), which is the caller's stack pointer, is
/// a register plus an offset. The return address and the saved registers are at offsets from the
/// CFA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    base: u8,
    pub(super) cfa_offset: i32,
    /// 0 while the return address is in the link register.
    pub(super) return_at: i32,
    saved_count: u8,
    saved: [u8; arch::MAX_SAVED],
    saved_at: [i16; arch::MAX_SAVED],
    /// Whether the function has set up a frame pointer, which then leads to its direct caller.
    pub(super) keeps_frame_pointer: bool,
}

impl Rule {
    pub(super) fn new(base: u8, cfa_offset: i32, return_at: i32) -> Self {
        let (saved, saved_at) = Default::default();
        let keeps_frame_pointer = false;
        Self { base, cfa_offset, return_at, saved_count: 0, saved, saved_at, keeps_frame_pointer }
    }

    /// The rule at a function's first instruction, before it has a frame.
    pub fn frameless(word: Word) -> Self {
        let pushed = if arch::CALL_PUSHES { word as i32 } else { 0 };
        Self::new(arch::SP, pushed, -pushed)
    }

    pub fn frame_pointer(word: Word) -> Self {
        let (word, keeps_frame_pointer) = (word as i32, true);
        let rule = Self { keeps_frame_pointer, ..Self::new(arch::FP, 2 * word, -word) };
        rule.saving(arch::FP, (-2 * word).into()).unwrap_or(rule)
    }

    /// The rule for a Go function, from the frame size in `.gopclntab`.
    pub fn go(frame_bytes: u32) -> Option<Self> {
        let (rule, fp_at) = arch::go_frame(frame_bytes.try_into().ok()?)?;
        let framed = Self { keeps_frame_pointer: true, ..rule }.saving(arch::FP, fp_at.into());
        Some(framed.filter(|_| frame_bytes > 0).unwrap_or(rule))
    }

    /// The rule for code that has pushed `words` words, of which the first were these registers.
    pub fn after_pushes(registers: &[u8], words: i32) -> Self {
        let slots = (2..=i64::from(words) + 1).map(|index| -8 * index).zip(registers);
        let bare = Self::new(arch::SP, 8 * (words + 1), -8);
        slots.fold(bare, |rule, (at, &register)| rule.saving(register, at).unwrap_or(rule))
    }

    /// Derives a step from the first `offset` bytes of a function's `code`.
    pub fn of_prologue(code: &[u8], offset: u64, word: Word) -> Step {
        match arch::prologue(code.get(..offset as usize).unwrap_or(code), word) {
            rule if rule.keeps_frame_pointer => Step::Rule(rule),
            rule => Step::Guess(rule),
        }
    }

    /// Whether this instruction is a return, at which the function has already removed its frame.
    pub fn is_return(code: &[u8]) -> bool {
        code.starts_with(arch::RETURN_CODE)
    }

    /// Converts an unwind table's row. `None` if it is too complex for a `Rule`.
    pub(super) fn of_row(row: &UnwindTableRow<usize>, word: Word) -> Option<Self> {
        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
        let mut rule = Self::new(arch::number(register, word)?, offset.try_into().ok()?, 0);
        for (register, how) in row.registers() {
            match (arch::number(*register, word), how) {
                // No table bases a frame on a vector register.
                (None, _) | (_, RegisterRule::SameValue | RegisterRule::Undefined) => {}
                (Some(arch::RETURN_ADDRESS), &RegisterRule::Offset(at)) => {
                    rule.return_at = at.try_into().ok()?;
                }
                (Some(register), &RegisterRule::Offset(at)) if register != arch::SP => {
                    rule = rule.saving(register, at)?;
                }
                _ => return None,
            }
        }
        // The frame pointer points at the saved one, which lies just below the return address.
        let record_at = i64::from(rule.return_at) - word as i64;
        rule.keeps_frame_pointer = rule.needs_frame_pointer()
            && offset == -record_at
            && rule.saved().any(|saved| saved == (arch::FP, record_at));
        (rule.return_at != 0 || !arch::CALL_PUSHES).then_some(rule)
    }

    pub(super) fn saving(mut self, register: u8, at: i64) -> Option<Self> {
        let index = usize::from(self.saved_count);
        *self.saved.get_mut(index)? = register;
        *self.saved_at.get_mut(index)? = at.try_into().ok()?;
        Some(Self { saved_count: self.saved_count + 1, ..self })
    }

    pub(super) fn needs_frame_pointer(&self) -> bool {
        self.base == arch::FP
    }

    /// Turns a function's registers into its caller's. On an error they stay unchanged.
    #[inline]
    pub(super) fn apply(&self, registers: &mut Registers, stack: &StackCopy) -> Result<(), Ending> {
        let cfa = registers.get(self.base).wrapping_add_signed(self.cfa_offset.into());
        let pc = match self.return_at {
            0 => registers.get(arch::RETURN_ADDRESS),
            at => stack.read(cfa.wrapping_add_signed(at.into()))?,
        };
        for (register, at) in self.saved() {
            // In an epilogue, the slot of a register that was popped lies below the copy.
            if let Ok(value) = stack.read(cfa.wrapping_add_signed(at)) {
                registers.set(register, value);
            }
        }
        registers.set(arch::SP, cfa);
        registers.set_pc(pc);
        Ok(())
    }

    fn saved(&self) -> impl Iterator<Item = (u8, i64)> {
        let all = self.saved.iter().zip(&self.saved_at).take(self.saved_count.into());
        all.map(|(&register, &at)| (register, at.into()))
    }
}
