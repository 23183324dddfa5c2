//! Finds a frame's caller from its registers and a copy of the stack.
//!
//! framehop takes the ordinary steps. It knows no signal frames and no rules that read memory or
//! further registers, and on an error it falls back to frame pointers without saying so. So each
//! code address is first given a [`Step`], and framehop gets only those that it takes exactly.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod row;
mod tables;

pub use self::arch::SIGRETURN_CODE;
pub use self::tables::{Scratch, UnwindTables};
use crate::event::{ChainMarker, Registers, Sample};

/// A frame further than this beyond the copy is taken for garbage rather than for a deep stack.
const MAX_STACK_BYTES: u64 = 8 << 20;
const MAX_GUESSES: usize = 1024;

/// Whether the code before an address on the stack called a function.
pub enum Caller {
    Sure,
    Possible,
}

/// A call instruction.
pub enum Call {
    /// To this far from its return address.
    By(i64),
    Indirect,
}

/// How to get from the code at one address to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// By framehop. If the function has saved the extra register, this is where, from the CFA.
    Ordinary { extra_at: Option<i16>, by_frame_pointer: bool },
    /// By evaluating the table's row in full.
    Unusual,
    /// From the registers that the kernel saved for a signal handler.
    SignalReturn,
    /// Code without a table that is taken to have no frame, such as a stub.
    Frameless,
    /// Code without a table, which may keep a frame pointer.
    FramePointer,
    /// Go code, whose own table gives the size of its frame.
    Go { frame_bytes: u32 },
    /// The entry of a program or a thread.
    Outermost,
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Complete,
    TooDeep,
    Failed,
}

pub struct StackCopy<'a> {
    start: u64,
    bytes: &'a [u8],
}

impl StackCopy<'_> {
    fn read(&self, address: u64) -> Result<u64, Ending> {
        let offset = address.wrapping_sub(self.start);
        match self.bytes.get(offset as usize..).and_then(<[u8]>::first_chunk) {
            Some(word) => Ok(u64::from_ne_bytes(*word)),
            // Even a short copy may be cut, since the kernel stops at a page that was never touched.
            None if !self.bytes.is_empty() && offset < MAX_STACK_BYTES => Err(Ending::TooDeep),
            None => Err(Ending::Failed),
        }
    }
}

/// A position on the way from the sampled frame to the outermost.
pub struct Cursor<'a> {
    registers: Registers,
    stack: StackCopy<'a>,
    /// `pc` is where a sample or a signal struck, rather than a return address.
    interrupted: bool,
    came_by_frame_pointer: bool,
    sample: Sample<'a>,
    sampled_fp: u64,
    /// Once the walk has left the copy: the next return address, as an index into the user's chain.
    in_chain: Option<usize>,
}

impl<'a> Cursor<'a> {
    pub fn new(registers: Registers, sample: &Sample<'a>) -> Self {
        Self {
            registers,
            stack: StackCopy { start: registers.sp, bytes: sample.stack },
            interrupted: true,
            came_by_frame_pointer: false,
            sample: *sample,
            sampled_fp: registers.fp,
            in_chain: None,
        }
    }

    /// An address inside the instruction that this frame is executing.
    pub fn address(&self) -> u64 {
        self.registers.pc.wrapping_sub(u64::from(!self.interrupted))
    }

    /// This frame's stack pointer, for as long as the walk is inside the copy.
    pub fn sp(&self) -> Option<u64> {
        self.in_chain.is_none().then_some(self.registers.sp)
    }

    /// Whether no callee had saved the frame pointer that this step needs.
    pub fn lacks_frame_pointer_for(&self, step: Step) -> bool {
        self.registers.fp == Registers::UNKNOWN_FP
            && matches!(step, Step::FramePointer | Step::Ordinary { by_frame_pointer: true, .. })
    }

    /// Looks up the stack for this frame's return address. Earlier calls leave others behind, so
    /// the first that `is_caller` is sure of beats the first that it thinks possible.
    pub fn guess_frame_pointer(&mut self, mut is_caller: impl FnMut(u64) -> Option<Caller>) {
        let mut found = None;
        for fp in (self.registers.sp & !15..u64::MAX - 8).step_by(16).take(MAX_GUESSES) {
            let Ok(word) = self.stack.read(fp + 8) else { break };
            match is_caller(word & arch::ADDRESS_MASK) {
                Some(Caller::Sure) => return self.registers.fp = fp,
                Some(Caller::Possible) => found = found.or(Some(fp)),
                None => {}
            }
        }
        self.registers.fp = found.unwrap_or(self.registers.fp);
    }

    /// Moves to the caller. `address` is [`Self::address`] in the terms of `tables`.
    pub fn advance(
        &mut self,
        step: Step,
        tables: Option<&UnwindTables>,
        address: u64,
        scratch: &mut Scratch,
    ) -> Result<(), Ending> {
        if self.in_chain.is_none() {
            match self.advance_in_copy(step, tables, address, scratch) {
                Err(Ending::TooDeep) => self.in_chain = self.place_in_chain(),
                outcome => return outcome,
            }
        }
        // Only a function whose table says that it keeps a frame pointer vouches for the next link.
        let pc = match (step, self.in_chain) {
            (Step::Outermost, _) => return Err(Ending::Complete),
            (Step::Ordinary { by_frame_pointer: true, .. }, Some(index)) => {
                self.in_chain = Some(index + 1);
                self.sample.chain(ChainMarker::User).nth(index)
            }
            _ => None,
        };
        (self.registers.pc, self.interrupted) = (pc.ok_or(Ending::TooDeep)?, false);
        Ok(())
    }

    /// Retraces the kernel's walk by frame pointers, to see whether it came by this frame.
    fn place_in_chain(&self) -> Option<usize> {
        let mut fp = self.sampled_fp;
        for (index, return_address) in self.sample.chain(ChainMarker::User).enumerate().skip(1) {
            if fp == self.registers.fp {
                return Some(index);
            }
            let saved = self.stack.read(fp.wrapping_add(8)).ok()? & arch::ADDRESS_MASK;
            fp = self.stack.read(fp).ok().filter(|_| saved == return_address)?;
        }
        None
    }

    fn advance_in_copy(
        &mut self,
        step: Step,
        tables: Option<&UnwindTables>,
        address: u64,
        scratch: &mut Scratch,
    ) -> Result<(), Ending> {
        let tables = tables.ok_or(Ending::Failed);
        let caller = match step {
            Step::Outermost => return Err(Ending::Complete),
            Step::Ordinary { extra_at, .. } => {
                let mut caller = tables?.ordinary_step(address, self, scratch)?;
                let slot = extra_at.map(|offset| caller.sp.wrapping_add_signed(offset.into()));
                caller.extra = slot.and_then(|at| self.stack.read(at).ok()).unwrap_or(caller.extra);
                caller
            }
            Step::Unusual => tables?.unusual_step(address, self, scratch)?,
            Step::Go { frame_bytes } => {
                arch::leave_go_frame(self.registers, frame_bytes.into(), &self.stack)?
            }
            Step::SignalReturn => arch::before_signal(self.registers.sp, &self.stack)?,
            Step::Frameless if self.interrupted => {
                arch::leave_frameless(self.registers, &self.stack)?
            }
            Step::Frameless | Step::FramePointer => self.follow_frame_pointer()?,
        };
        // Stacks grow down, so insisting on this ends every walk. A handler may have its own stack,
        // and an interrupted function on arm64 may have used none.
        let has_advanced = caller.sp > self.registers.sp
            || step == Step::SignalReturn
            || self.interrupted && caller.sp == self.registers.sp;
        if !has_advanced {
            return Err(Ending::Failed);
        }
        self.registers = Registers { pc: caller.pc & arch::ADDRESS_MASK, ..caller };
        self.interrupted = step == Step::SignalReturn;
        self.came_by_frame_pointer = step == Step::FramePointer;
        if caller.pc == 0 { Err(Ending::Complete) } else { Ok(()) }
    }

    fn follow_frame_pointer(&self) -> Result<Registers, Ending> {
        let Registers { fp, sp, extra, .. } = self.registers;
        if fp == 0 && self.came_by_frame_pointer {
            return Err(Ending::Complete);
        }
        if fp < sp || !fp.is_multiple_of(8) {
            return Err(Ending::Failed);
        }
        // Without a table, a pointer beyond the stack's end is more likely garbage than a frame.
        let is_cut = self.sample.head.stack_is_cut;
        let pc = self
            .stack
            .read(fp.wrapping_add(8))
            .map_err(|why| if is_cut { why } else { Ending::Failed })?;
        if pc == 0 && !self.came_by_frame_pointer {
            return Err(Ending::Failed);
        }
        Ok(Registers { pc, sp: fp.wrapping_add(16), fp: self.stack.read(fp)?, extra })
    }
}
