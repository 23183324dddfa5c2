//! A module that has been parsed: what it can tell about an address in its code.

use safeprof_protocol::broker::Unavailable;

use crate::elf::{self, Elf, GoTable, Plt, PythonSymbols, Symbols, demangle};
use crate::unwind::{SIGRETURN_CODE, Scratch, Step, UnwindTables};

/// Entry points are a few instructions of assembly, which the dynamic loader leaves without a table.
const ENTRY_CODE_BYTES: u64 = 96;

pub struct Image {
    pub file: Elf,
    pub tables: Option<UnwindTables>,
    /// The file that `symbols` came from, if it is another.
    stripped_part: Option<Elf>,
    symbols: Option<Symbols>,
    dynamic_symbols: Option<Symbols>,
    plt: Plt,
    go: Option<GoTable>,
    pub python: Option<PythonSymbols>,
}

pub struct Description {
    /// In the module's own terms.
    pub address: u64,
    pub name: Option<String>,
    pub function_start: Option<u64>,
    pub step: Step,
    /// The file and the line, where they come with the name.
    pub place: Option<(String, u32)>,
}

impl Image {
    /// Reads what it can, and also gives the first reason for leaving something out.
    pub fn load(
        file: Elf,
        slot: u32,
        find_debug_file: impl FnOnce(&Elf) -> Option<Elf>,
    ) -> (Self, Option<Unavailable>) {
        let mut shortfall = None;
        let tables = or_note(UnwindTables::read(&file, slot), &mut shortfall);
        let stripped_part = match file.section(".symtab") {
            Some(_) => None,
            None => find_debug_file(&file)
                .filter(|debug_file| debug_file.section(".symtab").is_some())
                .or_else(|| file.mini_debug_info()),
        };
        let full = stripped_part.as_ref().unwrap_or(&file);
        let symbols = or_note(Symbols::read(full, ".symtab"), &mut shortfall);
        // MiniDebugInfo leaves out what the dynamic symbols already have.
        let dynamic_symbols = match symbols.is_some() && full.file().is_some() {
            true => None,
            false => or_note(Symbols::read(&file, ".dynsym"), &mut shortfall),
        };
        let (plt, go) = (Plt::default(), or_note(GoTable::read(&file), &mut shortfall));
        (
            Self { file, tables, stripped_part, symbols, dynamic_symbols, plt, go, python: None },
            shortfall,
        )
    }

    pub fn descriptors(&self) -> usize {
        1 + self.stripped_part.iter().filter_map(Elf::file).count()
    }

    /// Describes the code at `offset` in the file.
    pub fn describe(&mut self, offset: u64, scratch: &mut Scratch) -> Option<Description> {
        let address = self.file.address_of(offset)?;
        if let Some(function) = self.go.as_ref().and_then(|table| table.function(address)) {
            let (name, function_start) = (Some(function.name), Some(function.start));
            return Some(Description {
                address,
                name,
                function_start,
                step: function
                    .frame_bytes
                    .map_or(Step::Outermost, |frame_bytes| Step::Go { frame_bytes }),
                place: function.place,
            });
        }
        let from_tables = self.tables.as_ref().and_then(|tables| tables.describe(address, scratch));
        let (function_start, step) = from_tables.unzip();
        let step = step.unwrap_or_else(|| self.step_without_table(offset, address));
        let name = match step {
            // A handler returns to the start of this code, so `address` is the byte before it.
            Step::SignalReturn => Some("[signal handler called]".to_owned()),
            _ => self.name(address, function_start),
        };
        Some(Description { address, name, function_start, step, place: None })
    }

    fn name(&mut self, address: u64, function_start: Option<u64>) -> Option<String> {
        if Plt::contains(&self.file, address) {
            let target = self.plt.target(&self.file, address)?;
            return Some(demangle(&target) + "@plt");
        }
        let full = self.stripped_part.as_ref().unwrap_or(&self.file);
        [(&self.symbols, full), (&self.dynamic_symbols, &self.file)]
            .into_iter()
            .find_map(|(symbols, file)| symbols.as_ref()?.name(file, address, function_start))
            .map(|symbol| demangle(&symbol))
    }

    fn step_without_table(&self, offset: u64, address: u64) -> Step {
        let code = self.file.array::<{ SIGRETURN_CODE.len() + 1 }>(offset);
        if code.is_ok_and(|code| code.starts_with(SIGRETURN_CODE) || code.ends_with(SIGRETURN_CODE))
        {
            Step::SignalReturn
        } else if self.file.entry != 0 && address.wrapping_sub(self.file.entry) < ENTRY_CODE_BYTES {
            Step::Outermost
        } else if self.is_stub(address) {
            Step::Frameless
        } else {
            Step::FramePointer
        }
    }

    fn is_stub(&self, address: u64) -> bool {
        let starts = |name| self.file.section(name).is_some_and(|code| code.address == address);
        Plt::contains(&self.file, address) || starts(".init") || starts(".fini")
    }
}

fn or_note<T>(outcome: elf::Result<Option<T>>, shortfall: &mut Option<Unavailable>) -> Option<T> {
    outcome.unwrap_or_else(|why| {
        shortfall.get_or_insert(why);
        None
    })
}
