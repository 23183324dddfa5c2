//! Finds the programs and debug files of a recording by their build ids, after the collection, and
//! has a sandboxed worker read them.

mod debuginfod;
mod finder;
mod reader;

use std::fs::File;

use safeprof_protocol::broker::{DebugPart, Unavailable};
use safeprof_protocol::naming::{FunctionName, Instruction, MAX_INSTRUCTIONS, Question, Reply};
use safeprof_protocol::{Code, Diagnostic};
use safeprof_recording::limits::MAX_INLINE_DEPTH;
use safeprof_recording::{LateLine, LateName, Module};

pub use self::debuginfod::Artifact;
pub use self::finder::{Finder, VDSO, own_vdso, perf_cache};
pub use self::reader::SymbolReader;
use crate::cli;
use crate::console::Progress;

/// The source of names, lines and machine code that a recording does not hold. The default has none.
#[derive(Default)]
pub struct Symbols {
    /// `None` if no option asks for any.
    worker: Option<SymbolReader>,
    pub finder: Finder,
    has_helped: bool,
    trouble: Option<String>,
}

impl Symbols {
    /// Call this before capabilities are dropped. For listings, this host's own files count too.
    pub fn start(options: &cli::Symbols, is_for_listings: bool) -> Result<Self, Diagnostic> {
        let finder = Finder::new(options, is_for_listings)?;
        let is_needed = is_for_listings || options.debuginfod || !options.debug_dir.is_empty();
        let worker = is_needed.then(SymbolReader::start).transpose()?;
        Ok(Self { worker, finder, has_helped: false, trouble: None })
    }

    pub fn show_progress_on(&mut self, progress: &Progress) {
        self.finder.progress = progress.clone();
    }

    pub fn can_name(&self) -> bool {
        self.worker.is_some()
    }

    /// The functions and lines at some addresses, outermost first at each.
    pub fn name(&mut self, module: &Module, addresses: &[u64]) -> Vec<LateLine> {
        let Some(file) = self.debug_file(module) else { return Vec::new() };
        let most = addresses.len() * MAX_INLINE_DEPTH;
        let (replies, outcome) =
            self.inquire(module, (&Question::Describe, &[&file]), addresses, most);
        if let Err(why) = outcome {
            self.trouble.get_or_insert(format!("the file for {}: {why}", module.path));
        }
        self.has_helped |= !replies.is_empty();
        let line = |reply| {
            let Reply::Line { address, function, file, line } = reply else { return None };
            let function = function.map(|FunctionName { text, signature, file, is_clone }| {
                LateName { text, signature, file, is_clone }
            });
            Some(LateLine { address, function, file, line })
        };
        replies.into_iter().filter_map(line).collect()
    }

    /// The instructions of the functions around some addresses, as far as they could be read.
    pub fn disassemble(
        &mut self,
        module: &Module,
        addresses: &[u64],
    ) -> (Vec<Instruction>, Result<(), Unavailable>) {
        let program = self
            .worker
            .as_ref()
            .ok_or(Unavailable::Failed)
            .and_then(|it| self.finder.program(module, it));
        let files: Vec<_> = match program {
            Ok(program) => [program].into_iter().chain(self.debug_file(module)).collect(),
            Err(why) => return (Vec::new(), Err(why)),
        };
        let question = (&Question::Disassemble, &files.iter().collect::<Vec<_>>()[..]);
        let (replies, outcome) = self.inquire(module, question, addresses, MAX_INSTRUCTIONS);
        let instruction = |reply| if let Reply::Instruction(it) = reply { Some(it) } else { None };
        (replies.into_iter().filter_map(instruction).collect(), outcome)
    }

    /// The MD5 digest of a source file, if the compiler of the code at the addresses recorded it.
    pub fn checksum(
        &mut self,
        module: &Module,
        addresses: &[u64],
        source: &str,
    ) -> Option<[u8; 16]> {
        let (question, file) =
            (Question::Checksum { source: source.into() }, self.debug_file(module)?);
        match self.inquire(module, (&question, &[&file]), addresses, 1).0[..] {
            [Reply::Checksum(digest)] => Some(digest),
            _ => None,
        }
    }

    /// Fetches a file of a module with `--debuginfod`.
    pub fn download(&mut self, module: &Module, artifact: Artifact) -> Option<File> {
        self.finder.download(module, artifact, self.worker.as_ref()?)
    }

    /// What has gone wrong so far.
    pub fn warnings(&self) -> Vec<Diagnostic> {
        let unused = |message: &str| Diagnostic::new(Code::DebugFilesUnused, message);
        let of_files = match self.trouble.as_ref().or(self.finder.trouble.as_ref()) {
            Some(trouble) => Some(unused("not every debug file could be used").cause(trouble)),
            None => (!self.has_helped && self.finder.has_only_directories())
                .then(|| unused("no file under --debug-dir adds a name or a line")),
        };
        of_files.into_iter().chain(self.finder.server_warning()).collect()
    }

    /// Another reader of these directories has found a file in them.
    pub fn note_help(&mut self) {
        self.has_helped = true;
    }

    fn debug_file(&mut self, module: &Module) -> Option<File> {
        self.finder.debug_file(module, self.worker.as_ref()?)
    }

    fn inquire(
        &mut self,
        module: &Module,
        question: (&Question, &[&File]),
        addresses: &[u64],
        most: usize,
    ) -> (Vec<Reply>, Result<(), Unavailable>) {
        let Some(worker) = &self.worker else { return (Vec::new(), Err(Unavailable::Failed)) };
        let find = |part: &DebugPart, attempt| self.finder.part(module, part, attempt);
        let outcome = worker.inquire(question, addresses, most, find);
        self.finder.cache_parts(worker);
        outcome.unwrap_or_else(|error| {
            self.trouble =
                Some(format!("the worker failed on the file for {}: {error}", module.path));
            (Vec::new(), Err(Unavailable::Failed))
        })
    }
}

/// The names in a recorded source path, with `.` and `..` resolved, so that none leads out of a
/// directory or a server's route.
pub fn resolved_steps(path: &str) -> Vec<&str> {
    let mut steps = Vec::new();
    for step in path.split('/') {
        match step {
            "" | "." => {}
            ".." => drop(steps.pop()),
            name => steps.push(name),
        }
    }
    steps
}
