//! Reads the source text and the machine code for `annotate` and the page, and never passes on those
//! of another build.

mod source;

use std::path::PathBuf;

use safeprof_protocol::naming::Instruction;
use safeprof_protocol::{Code, Diagnostic};
use safeprof_recording::{LateLine, Module, Profile};
use safeprof_report::Selection;
use safeprof_report::annotate::{self, Annotation, Source, Status, WantedSource};

use self::source::Search;
use crate::cli;
use crate::symbols::Symbols;

/// The page has listings of this many of the hottest functions.
const MAX_FUNCTIONS_ON_PAGE: usize = 40;
const MAX_SOURCE_BYTES: usize = 256 << 20;
const MAX_WARNINGS_OF_A_KIND: usize = 3;

/// The files on this host and on debuginfod servers, with the warnings on those that were no use.
pub struct Files<'a> {
    search: Search<'a>,
    /// The memory that the source files so far take.
    source_bytes: usize,
    reads_source: bool,
    symbols: &'a mut Symbols,
    pub warnings: Vec<Diagnostic>,
}

/// The listings that the options ask for, which is none by default.
pub fn for_page(
    samples: (&Profile, &Selection),
    options: &cli::Listings,
    symbols: &mut Symbols,
) -> (Vec<Annotation>, Vec<Diagnostic>) {
    if !options.are_wanted() {
        return Default::default();
    }
    let reads_source = options.source || !options.source_dir.is_empty();
    let mut files = Files { reads_source, ..Files::new(&options.source_dir, symbols) };
    files.search.is_for_page = true;
    let functions = annotate::hottest(samples.0, samples.1, MAX_FUNCTIONS_ON_PAGE);
    let mut annotations = annotate::list(samples, &functions, options.asm, &mut files);
    annotations.retain(|it| it.has_lines() || it.has_instructions());
    annotations.iter_mut().for_each(Annotation::abridge);
    // The page says what is wrong with a source file, beside its lines.
    files.warnings.retain(|it| it.code == Code::CodeUnavailable);
    (annotations, files.warnings)
}

impl<'a> Files<'a> {
    pub fn new(source_directories: &'a [PathBuf], symbols: &'a mut Symbols) -> Self {
        let search = Search { directories: source_directories, is_for_page: false };
        Self { search, source_bytes: 0, reads_source: true, symbols, warnings: Vec::new() }
    }

    fn warn(&mut self, warning: Diagnostic) {
        if self.warnings.iter().filter(|it| it.code == warning.code).count()
            < MAX_WARNINGS_OF_A_KIND
        {
            self.warnings.push(warning);
        }
    }
}

impl annotate::Files for Files<'_> {
    fn source(&mut self, wanted: &WantedSource) -> Source {
        if !self.reads_source || self.source_bytes > MAX_SOURCE_BYTES {
            return Source { status: Status::Unread, lines: Vec::new() };
        }
        let (source, cause) = self.search.find(wanted, self.symbols);
        self.source_bytes +=
            source.lines.iter().map(|it| size_of::<String>() + it.len()).sum::<usize>();
        let warning =
            |code, what| Diagnostic::new(code, format!("{} {what}", wanted.path)).cause(cause);
        match source.status {
            Status::Changed => self.warn(warning(
                Code::SourceUnavailable,
                "has changed since the build, and is not shown",
            )),
            // Few have the source of the libraries that their code inlines.
            Status::Missing if wanted.is_own => {
                self.warn(warning(Code::SourceUnavailable, "was not found"))
            }
            Status::Unverified => self.warn(warning(
                Code::SourceUnverified,
                "may differ from the file that was compiled",
            )),
            _ => {}
        }
        source
    }

    fn code(&mut self, module: &Module, addresses: &[u64]) -> (Vec<Instruction>, Vec<LateLine>) {
        let unavailable = Diagnostic::new(
            Code::CodeUnavailable,
            format!("no instructions of {} can be shown", module.path),
        );
        let obstacle = if !module.path.starts_with('/') && module.build_id.is_empty() {
            Some(("its code lies in no file", "leave out --asm"))
        } else if module.build_id.is_empty() {
            Some((
                "it has no build id to prove that a file is the same",
                "link it with -Wl,--build-id, and collect again",
            ))
        } else if addresses.is_empty() {
            Some((
                "the recording has no addresses for these samples, as an agent's store has not",
                "record them with safeprof collect",
            ))
        } else {
            None
        };
        if let Some((cause, fix)) = obstacle {
            self.warn(unavailable.cause(cause).fix(fix));
            return Default::default();
        }
        let (instructions, outcome) = self.symbols.disassemble(module, addresses);
        match outcome {
            Err(why) if instructions.is_empty() => self.warn(unavailable.cause(why)),
            Err(why) => self.warn(
                Diagnostic::new(
                    Code::CodeUnavailable,
                    format!("some instructions of {} are left out", module.path),
                )
                .cause(why),
            ),
            Ok(()) => {}
        }
        let addresses: Vec<_> = instructions.iter().map(|it| it.address).collect();
        let lines =
            if addresses.is_empty() { Vec::new() } else { self.symbols.name(module, &addresses) };
        (instructions, lines)
    }
}
