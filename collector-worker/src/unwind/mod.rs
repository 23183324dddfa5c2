//! The native unwinder, which finds a frame's caller from its registers and the stack copy.
//!
//! A [`Step`] is computed once for each code address. Most steps are a [`Rule`], which takes only a
//! few loads to apply.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod expression;
mod guess;
mod registers;
mod rule;
mod tables;

pub use self::arch::{PROLOGUE_BYTES, SIGRETURN_CODE, SYSCALL_CODE};
pub use self::guess::{Call, Caller};
pub use self::registers::{Registers, StackCopy, Word};
pub use self::rule::Rule;
pub use self::tables::{Scratch, UnwindTables};
use crate::event::{ChainMarker, Sample, UserState};

/// The default of `kernel.perf_event_max_stack`.
const USUAL_MAX_CHAIN: usize = 127;

/// The method of unwinding from one code address to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Rule(Rule),
    /// Evaluate the unwind table's row in full.
    Expression,
    /// Restore the registers that the kernel saved for a signal handler.
    SignalReturn,
    /// There is no table: try the rule that the prologue suggests, and check the caller that it
    /// gives.
    Guess(Rule),
    /// Follow the frame pointer. This is for code without a file; JIT compilers keep one for
    /// profilers.
    FramePointer,
    /// The function has switched stacks, and its frame pointer still points into the old one.
    Switch {
        calls_c: bool,
    },
    /// The code follows the `clone` system call, where the child has no caller.
    AfterClone,
    /// The entry function of a program, a thread or a fiber, which has no caller.
    Outermost,
    /// A runtime has found the caller. Its other registers are unknown.
    To {
        pc: u64,
        sp: u64,
        fp: u64,
    },
    /// The caller cannot be found.
    End(Ending),
}

/// The way in which a stack walk ended: at the outermost frame, at the end of the stack copy, or by
/// failing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Complete,
    TooDeep,
    Failed,
}

/// The unwinder's access to the unwind tables and the machine code of the function being unwound.
pub trait Code {
    fn evaluate_row(&mut self, from: &Registers, stack: &StackCopy) -> Result<Registers, Ending>;
    /// Checks a candidate return address. `None` unless the instruction before it could have called
    /// the function.
    fn caller_at(&mut self, return_address: u64) -> Option<Caller>;
}

/// The state of a stack walk: the registers of the current frame, and the stack copy.
pub struct Cursor<'a> {
    registers: Registers,
    stack: StackCopy<'a>,
    /// Whether `pc` is where a sample or a signal interrupted the code, rather than a return
    /// address.
    interrupted: bool,
    sample: &'a Sample<'a>,
    sampled_fp: u64,
    /// Beyond the stack copy, the walk continues in the kernel's frame-pointer callchain. This is
    /// then the index of the next return address in it.
    in_chain: Option<usize>,
}

impl<'a> Cursor<'a> {
    pub fn new(registers: Registers, word: Word, sample: &'a Sample) -> Self {
        Self {
            registers,
            stack: StackCopy::new(registers.sp(), sample.stack, word),
            interrupted: true,
            sample,
            sampled_fp: registers.fp(),
            in_chain: None,
        }
    }

    /// Starts a walk that has nothing but the callchain to follow.
    pub fn in_chain(sample: &'a Sample) -> Self {
        let pc = sample.chain(ChainMarker::User).next().unwrap_or(0);
        Self { in_chain: Some(1), ..Self::new(Registers::only(pc, 0), Word::Bits64, sample) }
    }

    /// Starts at the caller of the function whose frame record is at the start of `stack`.
    pub fn at_frame_record(stack: StackCopy<'a>, sample: &'a Sample) -> Result<Self, Ending> {
        let mut registers = Registers::only(0, stack.start);
        registers.set_fp(stack.start);
        Rule::frame_pointer(stack.word).apply(&mut registers, &stack)?;
        let sampled_fp = Registers::UNKNOWN;
        Ok(Self { registers, stack, interrupted: false, sample, sampled_fp, in_chain: None })
    }

    pub fn is_at_return_address(&self) -> bool {
        !self.interrupted
    }

    /// An address inside the instruction that this frame is executing.
    pub fn address(&self) -> u64 {
        self.registers.pc().wrapping_sub(u64::from(!self.interrupted))
    }

    /// The current frame's registers, or `None` beyond the stack copy.
    pub fn registers(&self) -> Option<&Registers> {
        self.in_chain.is_none().then_some(&self.registers)
    }

    pub fn stack(&self) -> StackCopy<'a> {
        self.stack
    }

    /// Moves to the caller. After an error the frame pointer is still this frame's.
    #[inline]
    pub fn advance(&mut self, step: &Step, code: &mut impl Code) -> Result<(), Ending> {
        let mut ending = Ending::TooDeep;
        if self.in_chain.is_none() {
            match self.advance_in_copy(step, code) {
                Err(_) if matches!(step, Step::Switch { .. }) => ending = Ending::Failed,
                Err(Ending::TooDeep) => {}
                outcome => return outcome,
            }
            self.in_chain = Some(self.place_in_chain().ok_or(ending)?);
        }
        // The callchain's next entry is right only if this function is known to keep a frame
        // pointer. Where perf has recorded nothing else, it is followed as perf does.
        let index = match step {
            Step::Outermost => return Err(Ending::Complete),
            _ if self.sample.head.user == UserState::Chain => {
                let is_cut = self.sample.callchain.len() / 8 >= USUAL_MAX_CHAIN;
                ending = if is_cut { Ending::TooDeep } else { Ending::Failed };
                self.in_chain
            }
            Step::Switch { .. } | Step::Rule(Rule { keeps_frame_pointer: true, .. }) => {
                self.in_chain
            }
            _ => None,
        };
        let pc = index.and_then(|index| self.sample.chain(ChainMarker::User).nth(index));
        self.registers.set_pc(pc.ok_or(ending)? & arch::ADDRESS_MASK);
        (self.in_chain, self.interrupted) = (index.map(|index| index + 1), false);
        Ok(())
    }

    /// Finds the current frame in the kernel's callchain, by retracing its frame-pointer walk.
    fn place_in_chain(&self) -> Option<usize> {
        let mut fp = self.sampled_fp;
        for (index, return_address) in self.sample.chain(ChainMarker::User).enumerate().skip(1) {
            if fp == self.registers.fp() {
                return Some(index);
            }
            let saved = self.stack.read(fp.wrapping_add(self.stack.word.bytes())).ok()?;
            let agrees = (saved ^ return_address) & arch::ADDRESS_MASK == 0;
            fp = self.stack.read(fp).ok().filter(|_| agrees)?;
        }
        None
    }

    #[inline]
    fn advance_in_copy(&mut self, step: &Step, code: &mut impl Code) -> Result<(), Ending> {
        let (sp, word) = (self.registers.sp(), self.stack.word);
        match step {
            Step::Rule(rule) => {
                if rule.needs_frame_pointer() && self.registers.fp() == Registers::UNKNOWN {
                    self.guess_frame_pointer(code);
                }
                rule.apply(&mut self.registers, &self.stack)?;
            }
            Step::Expression => {
                self.registers = match code.evaluate_row(&self.registers, &self.stack) {
                    Err(Ending::Failed) => self.guess_red_zone(code).ok_or(Ending::Failed)?,
                    caller => caller?,
                };
            }
            Step::SignalReturn => self.registers = arch::before_signal(sp, &self.stack)?,
            Step::Guess(rule) => self.registers = self.guess_caller(rule, code)?,
            Step::FramePointer | Step::Switch { .. } => self.follow_frame_pointer(code)?,
            Step::AfterClone if self.registers.result() == 0 => return Err(Ending::Complete),
            Step::AfterClone => Rule::frameless(word).apply(&mut self.registers, &self.stack)?,
            Step::Outermost => return Err(Ending::Complete),
            &Step::To { pc, sp, fp } => {
                self.registers = Registers::only(pc, sp);
                self.registers.set_fp(fp);
            }
            &Step::End(ending) => return Err(ending),
        }
        // Stacks grow down, so requiring `sp` to rise makes every walk end. The exceptions: a
        // signal handler may have its own stack, and an interrupted function may have used none.
        let is_signal = matches!(step, Step::SignalReturn);
        let has_advanced =
            self.registers.sp() > sp || self.interrupted && self.registers.sp() == sp;
        let pc = self.registers.pc() & arch::ADDRESS_MASK;
        self.registers.set_pc(pc);
        self.interrupted = is_signal;
        match step {
            _ if pc != 0 && (has_advanced || is_signal) => Ok(()),
            // A null return address marks the start of a coroutine. But not under the frameless
            // rule: assembly whose table omits its pushes may just have pushed a zero.
            Step::Rule(rule) if has_advanced && *rule != Rule::frameless(word) => {
                Err(Ending::Complete)
            }
            _ => Err(Ending::Failed),
        }
    }

    fn follow_frame_pointer(&mut self, code: &mut impl Code) -> Result<(), Ending> {
        if self.registers.fp() == Registers::UNKNOWN {
            self.guess_frame_pointer(code);
        }
        let (fp, word) = (self.registers.fp(), self.stack.word);
        if fp < self.registers.sp() || !fp.is_multiple_of(word.bytes()) {
            return Err(Ending::Failed);
        }
        // If the copy has the whole stack, an address beyond it is not a frame pointer.
        let outcome = Rule::frame_pointer(word).apply(&mut self.registers, &self.stack);
        outcome.map_err(|why| if self.sample.head.stack_is_cut { why } else { Ending::Failed })
    }
}
