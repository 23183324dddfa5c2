//! Adds source files, lines and inlined frames from DWARF, once the samples of a recording or
//! of a segment are written.

mod declarations;
mod dwarf;
mod parts;
mod storage;

use std::cell::RefCell;
use std::time::{Duration, Instant};

use safeprof_protocol::broker::{Problem, Unavailable};
use safeprof_recording::records::{Line, Source};

pub use self::dwarf::{DebugInfo, SourceLocation};
use crate::broker::Broker;
use crate::elf::{self, Contents, Elf};
use crate::heartbeat;
use crate::limits::Limits;
use crate::modules::{Module, SourceFrame, State, Usage};
use crate::output::{Output, Tables};

/// The watchdog's extra grace. The time limit is checked between lookups, and one can take a while.
const OVERRUN: Duration = Duration::from_secs(3);

/// DWARF is loaded in one step, which must stay well within the controller's allowance.
const MAX_DWARF_BYTES_WHILE_SAMPLING: u64 = 4 << 20;
const TIME_LIMIT_WHILE_SAMPLING: Duration = Duration::from_secs(1);

/// The work of looking up and writing the source lines of frames.
pub struct Job<'a> {
    pub output: &'a mut Output,
    pub broker: &'a mut Broker,
    pub limits: Limits,
}

impl Job<'_> {
    /// The final pass over all modules.
    pub fn run(
        mut self,
        mut modules: Vec<Module>,
        time_limit: Duration,
        is_abandoned: impl Fn() -> bool,
    ) {
        for module in &mut modules {
            module.usage.frames.retain(|frame| self.output.has_frame(frame.id));
        }
        modules.retain(|module| !module.usage.frames.is_empty() && !module.was_rewritten());
        // Free the unwind tables and symbols first, since DWARF needs the memory.
        let files: Vec<_> = modules.iter_mut().map(take_parsed_file).collect();
        let deadline = Instant::now() + time_limit;
        heartbeat::with_grace_period(time_limit + OVERRUN, || {
            for (mut module, file) in modules.into_iter().zip(files) {
                if !self.output.takes_sources() || is_abandoned() {
                    return;
                }
                let Some(file) = self.file_with_dwarf(&mut module, file) else { continue };
                let usage = std::mem::take(&mut module.usage);
                if let Err(why) = self.add_module(&module, usage, &file, deadline) {
                    self.broker.report_problem(Problem::NoSources { path: module.path, why });
                }
                if self.output.tables.batch_bytes() > 0 && !self.output.flush_sources(self.broker) {
                    return;
                }
            }
        });
    }

    /// Adds the lines of one loaded module to a segment, unless its DWARF is too large for that.
    pub fn run_while_sampling(mut self, module: &mut Module, mut usage: Usage) {
        usage.frames.retain(|frame| self.output.has_frame(frame.id));
        if !self.output.takes_sources() || module.was_rewritten() {
            return;
        }
        let outcome = module.without_sources.unwrap_or_else(|| self.add_if_small(module, usage));
        if let Err(why) = outcome {
            self.broker.report_problem(Problem::NoSources { path: module.path.clone(), why });
        }
        if self.output.tables.batch_bytes() > 0 {
            self.output.flush_sources(self.broker);
        }
    }

    fn add_if_small(&mut self, module: &mut Module, usage: Usage) -> elf::Result<()> {
        let State::Loaded(image) = &module.state else { return Ok(()) };
        let own = Some(&image.file).filter(|file| file.has_dwarf());
        let separate =
            own.is_none().then(|| module.debug_file(&image.file, self.limits, self.broker));
        match own.or(separate.as_ref().and_then(Option::as_ref)).map(|it| (it, it.dwarf_bytes())) {
            None | Some((_, 0)) => *module.without_sources.insert(Ok(())),
            Some((_, MAX_DWARF_BYTES_WHILE_SAMPLING..)) => {
                *module.without_sources.insert(Err(Unavailable::TooCostly))
            }
            Some((file, _)) => heartbeat::with_grace_period(OVERRUN, || {
                self.add_module(module, usage, file, Instant::now() + TIME_LIMIT_WHILE_SAMPLING)
            }),
        }
    }

    fn file_with_dwarf(&mut self, module: &mut Module, held: Option<Elf>) -> Option<Elf> {
        let file = held.or_else(|| {
            Elf::parse(Contents::File(module.take_file(self.broker).ok()?), self.limits).ok()
        })?;
        if file.has_dwarf() {
            return Some(file);
        }
        module.debug_file(&file, self.limits, self.broker).filter(Elf::has_dwarf)
    }

    fn add_module(
        &mut self,
        module: &Module,
        mut usage: Usage,
        file: &Elf,
        deadline: Instant,
    ) -> elf::Result<()> {
        let check_time =
            || if Instant::now() < deadline { Ok(()) } else { Err(Unavailable::TimedOut) };
        check_time()?;
        usage.frames.sort_unstable_by_key(|frame| frame.address);
        let (output, broker) = (&mut *self.output, RefCell::new(&mut *self.broker));
        let find = &mut |part, attempt| module.debug_part(part, attempt, &mut broker.borrow_mut());
        DebugInfo::with(file, find, self.limits, |info| {
            for &frame in &usage.frames {
                check_time()?;
                // addr2line keeps what it has parsed, so check that memory is left.
                file.check_memory(1)?;
                let lines = lines_of(frame, info, &mut output.tables);
                if !lines.is_empty() {
                    output.tables.source(Source { frame: frame.id, lines });
                }
                if output.sources_are_large() && !output.flush_sources(&mut broker.borrow_mut()) {
                    return Ok(());
                }
            }
            if usage.has_unlisted_frames { Err(Unavailable::TooLarge) } else { Ok(()) }
        })
    }
}

fn take_parsed_file(module: &mut Module) -> Option<Elf> {
    match std::mem::replace(&mut module.state, State::Closed) {
        State::Loaded(image) => Some(image.file),
        _ => None,
    }
}

fn lines_of(frame: SourceFrame, info: &mut DebugInfo, tables: &mut Tables) -> Vec<Line> {
    let line = |(depth, location): (usize, SourceLocation)| {
        // For the frame's own function, the name from the symbol table is preferred.
        let is_renamed = depth > 0 || !frame.is_named;
        let name = location.function.as_ref();
        Line {
            function: name.filter(|_| is_renamed).map_or(0, |name| tables.string(&name.text)),
            qualifier: name
                .filter(|_| is_renamed || location.is_declared)
                .map(|it| tables.qualifier(it)),
            file: location.file.map_or(0, |path| tables.string(&path)),
            line: location.line,
            start_line: location.start_line,
        }
    };
    info.locations(frame.address).into_iter().enumerate().map(line).collect()
}
