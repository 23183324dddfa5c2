//! Symbolizes addresses in a loaded module, and chooses how to unwind from them.

use std::cell::OnceCell;
use std::ops::Range;

use safeprof_protocol::broker::Unavailable;

use crate::elf::{self, Elf, GoTable, Name, Plt, Symbols, demangle};
use crate::output::Level;
use crate::runtimes::Findings;
use crate::unwind::{
    Call, PROLOGUE_BYTES, Rule, SIGRETURN_CODE, SYSCALL_CODE, Scratch, Step, UnwindTables,
};

/// The assumed size of entry point code: a few instructions of assembly, which in the dynamic
/// loader have no unwind table.
const ENTRY_CODE_BYTES: u64 = 96;
/// glibc ends the unwind table of `clone` just before its system call. This much code follows.
const CLONE_TAIL_BYTES: u64 = 12;
/// How much of a function is searched for a tail call.
const WRAPPER_BYTES: usize = 96;
/// The entry functions of threads and fibers that have no unwind table to mark them as outermost:
/// musl's and Boost's.
const ENTRIES_WITHOUT_TABLE: [&str; 4] = ["_start", "__clone", "clone", "make_fcontext"];
/// The entry functions of greenlets. A greenlet shares its thread's stack, so the frames above
/// these belong to another one.
const GREENLET_ENTRIES: [&str; 3] = [
    "g_initialstub",
    "greenlet::UserGreenlet::g_initialstub",
    "greenlet::UserGreenlet::inner_bootstrap",
];

/// A loaded module: its ELF file, debug file, symbols and unwind tables.
pub struct Image {
    pub file: Elf,
    pub findings: Findings,
    debug_file: Option<Elf>,
    eh_frame: Option<UnwindTables>,
    /// Read when an address is first missing from `eh_frame`.
    debug_frame: OnceCell<Option<UnwindTables>>,
    /// The `.symtab` of `debug_file` if there is one, and otherwise of `file`.
    symbols: Option<Symbols>,
    dynamic_symbols: Option<Symbols>,
    plt: Plt,
    go: Option<GoTable>,
}

/// The symbol and the unwind step for one code address.
pub struct Description {
    /// The ELF virtual address.
    pub address: u64,
    pub name: Option<Name>,
    pub function_start: Option<u64>,
    pub step: Step,
    /// The lines and the inlined functions, if the symbol table has them, as Go's does.
    pub levels: Vec<Level>,
}

impl Image {
    pub fn wants_debug_file(file: &Elf) -> bool {
        !file.has_dwarf() || file.section(".symtab").is_none()
    }

    /// Loads the symbols and unwind tables that it can. Also returns the first error, if any.
    pub fn load(file: Elf, debug_file: Option<Elf>) -> (Self, Option<Unavailable>) {
        let mut first_error = None;
        let eh_frame = or_note(UnwindTables::eh_frame(&file), &mut first_error);
        let debug_file = debug_file.filter(|it| it.section(".symtab").is_some());
        let debug_file = debug_file.or_else(|| file.mini_debug_info());
        let full = debug_file.as_ref().unwrap_or(&file);
        let symbols = or_note(Symbols::read(full, ".symtab"), &mut first_error);
        // MiniDebugInfo leaves out what the dynamic symbols already have.
        let dynamic_symbols = match symbols.is_some() && full.file().is_some() {
            true => None,
            false => or_note(Symbols::read(&file, ".dynsym"), &mut first_error),
        };
        let go = or_note(GoTable::read(&file), &mut first_error);
        let (findings, debug_frame, plt) = Default::default();
        let image = Self {
            file,
            findings,
            debug_file,
            eh_frame,
            debug_frame,
            symbols,
            dynamic_symbols,
            plt,
            go,
        };
        (image, first_error)
    }

    pub fn descriptors(&self) -> usize {
        1 + self.debug_file.iter().filter_map(Elf::file).count()
    }

    /// Describes the code at `offset` in the file. For a caller, `offset` is that of the byte
    /// before the return address.
    pub fn describe(
        &mut self,
        offset: u64,
        is_caller: bool,
        scratch: &mut Scratch,
    ) -> Option<Description> {
        let address = self.file.address_of(offset)?;
        if let Some(function) = self.go.as_ref().and_then(|it| it.function(&self.file, address)) {
            let (step, levels) = (function.step, function.levels);
            let (name, function_start) = (Some(levels.first()?.name.clone()), Some(function.start));
            return Some(Description { address, name, function_start, step, levels });
        }
        let (function, step) = self.tables().find_map(|it| it.describe(address, scratch)).unzip();
        let next = address.wrapping_add(1);
        let may_be_synthetic = is_caller && function.as_ref().is_none_or(|it| it.end == next);
        let (address, function_start, name, step) = match step {
            // A signal handler returns to the start of the trampoline, so `address` is the byte
            // before it.
            Some(Step::SignalReturn) => (address, None, signal_name(), Step::SignalReturn),
            None if self.is_sigreturn(offset) => (address, None, signal_name(), Step::SignalReturn),
            _ if may_be_synthetic && self.is_synthetic_return(offset, next) => {
                (next, Some(next), self.name(next, next).map(|it| it.0), Step::Outermost)
            }
            _ => {
                let floor = function.as_ref().map_or_else(|| self.floor(address), |it| it.start);
                let (name, symbol_start) = self.name(address, floor).unzip();
                let start = function.map(|it| it.start).or(symbol_start);
                let is_one_of = |names: &[&str]| {
                    is_caller && name.as_ref().is_some_and(|it| names.contains(&&*it.text))
                };
                let step = match step {
                    _ if is_one_of(&GREENLET_ENTRIES) => Step::Outermost,
                    None if is_one_of(&ENTRIES_WITHOUT_TABLE) => Step::Outermost,
                    None => self.step_without_table(offset, address, start, is_caller),
                    Some(step) => step,
                };
                (address, start, name, step)
            }
        };
        Some(Description { address, name, function_start, step, levels: Vec::new() })
    }

    /// The unwind tables in order of precedence. `.debug_frame` is read only if the iteration
    /// reaches it.
    pub fn tables(&self) -> impl Iterator<Item = &UnwindTables> {
        let read = || {
            let mut files = std::iter::once(&self.file).chain(&self.debug_file);
            files.find_map(|file| UnwindTables::debug_frame(file).ok().flatten())
        };
        let later = std::iter::once_with(move || self.debug_frame.get_or_init(read)).flatten();
        self.eh_frame.iter().chain(later)
    }

    /// The lowest address at which the function around `address` can start.
    pub fn floor(&self, address: u64) -> u64 {
        let tabled = self.function_before(address).map_or(0, |function| function.start);
        tabled.max(self.file.start_of_section_at(address))
    }

    /// Decodes the call instruction that ends just before `offset`, if there is one.
    pub fn call_before(&self, offset: u64) -> Option<Call> {
        Call::before(self.file.array(offset.checked_sub(8)?).ok()?)
    }

    /// Whether the short function at `from` has a tail call to `to`.
    pub fn jumps(&self, from: u64, to: u64) -> bool {
        let code =
            self.file.offset_of(from).and_then(|at| self.file.array::<WRAPPER_BYTES>(at).ok());
        let function = self.function_before(from).filter(|it| it.contains(&from));
        let length = function.map_or(u64::MAX, |function| function.end - from);
        // The longest jump has six bytes, and the shortest two.
        let length = length.saturating_add(4).min(WRAPPER_BYTES as u64) as usize;
        let code = code.as_ref().and_then(|code| code.get(..length));
        code.is_some_and(|code| Call::jumps_to(code, to.wrapping_sub(from).cast_signed()))
    }

    fn function_before(&self, address: u64) -> Option<Range<u64>> {
        self.tables().filter_map(|it| it.function_before(address)).max_by_key(|it| it.start)
    }

    /// Whether a return address is the start of a function and follows no call instruction. Such an
    /// address was put on the stack by the code that created the stack, as `makecontext` does.
    fn is_synthetic_return(&mut self, offset: u64, return_address: u64) -> bool {
        let starts_function = self
            .function_before(return_address)
            .is_some_and(|function| function.start == return_address)
            || self.name(return_address, return_address).is_some_and(|it| it.1 == return_address);
        starts_function && self.call_before(offset.wrapping_add(1)).is_none()
    }

    fn name(&mut self, address: u64, floor: u64) -> Option<(Name, u64)> {
        if Plt::contains(&self.file, address) {
            // A stub that leads to an IFUNC has no symbol, and no debug file would give it one.
            let target = self.plt.target(&self.file, address);
            let name = target.map_or("[plt]".into(), |it| demangle(&it).text + "@plt");
            return Some((Name::plain(name), address));
        }
        let full = self.debug_file.as_ref().unwrap_or(&self.file);
        [(&self.symbols, full), (&self.dynamic_symbols, &self.file)]
            .into_iter()
            .find_map(|(symbols, file)| symbols.as_ref()?.find(file, address, floor))
    }

    fn is_sigreturn(&self, offset: u64) -> bool {
        let code = self.file.array::<{ SIGRETURN_CODE.len() + 1 }>(offset);
        code.is_ok_and(|code| code.starts_with(SIGRETURN_CODE) || code.ends_with(SIGRETURN_CODE))
    }

    /// Chooses an unwind step by heuristics, for code that no unwind table covers.
    fn step_without_table(
        &self,
        offset: u64,
        address: u64,
        start: Option<u64>,
        is_caller: bool,
    ) -> Step {
        let code_at = |offset| self.file.array::<PROLOGUE_BYTES>(offset).ok();
        let frameless = Rule::frameless(self.file.word);
        let is_entry = start.is_none_or(|start| start <= self.file.entry)
            && self.file.entry != 0
            && address.wrapping_sub(self.file.entry) < ENTRY_CODE_BYTES
            && (is_caller || start.is_some() || address == self.file.entry);
        let is_after_clone = self.function_before(address).is_some_and(|function| {
            let end = self.file.offset_of(function.end).and_then(code_at);
            address.wrapping_sub(function.end) < CLONE_TAIL_BYTES
                && end.is_some_and(|code| code.starts_with(SYSCALL_CODE))
        });
        let is_stub = Plt::contains(&self.file, address);
        if is_entry {
            Step::Outermost
        } else if is_after_clone {
            Step::AfterClone
        } else if !is_caller && (is_stub || code_at(offset).is_some_and(|it| Rule::is_return(&it)))
        {
            Step::Rule(frameless)
        } else if let Some(start) = start
            && let Some(code) = self.file.offset_of(start).and_then(code_at)
        {
            let ran = address.wrapping_sub(start).wrapping_add(is_caller.into());
            Rule::of_prologue(&code, ran, self.file.word)
        } else {
            Step::Guess(frameless)
        }
    }
}

fn signal_name() -> Option<Name> {
    Some(Name::plain("[signal handler called]"))
}

fn or_note<T>(outcome: elf::Result<Option<T>>, first_error: &mut Option<Unavailable>) -> Option<T> {
    outcome.unwrap_or_else(|why| {
        first_error.get_or_insert(why);
        None
    })
}
