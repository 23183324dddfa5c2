//! The worker's symbol lookup mode, in which it has no rings and serves the front end. It
//! symbolizes addresses from debug files for reports, disassembles for `annotate`, and finds
//! functions by name for probes.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use safeprof_policy::limits::MAX_PROBES;
use safeprof_protocol::broker::{DebugPart, Unavailable};
use safeprof_protocol::naming::{FunctionName, Identity, Question, Reply};
use safeprof_protocol::{Channel, ChannelError, Received};
use wildmatch::WildMatch;

use crate::disassembly::disassemble;
use crate::elf::{self, Contents, Elf, Name, Symbols, demangle, each_function};
use crate::limits::Limits;
use crate::sources::{DebugInfo, SourceLocation};

/// The socket to the front end.
type Client = Channel<Reply, Question>;

/// Answers questions until the front end closes the socket, which is returned as an error.
pub fn serve(report: &Client, limits: Limits) -> Result<(), ChannelError> {
    let mut addresses = Vec::new();
    loop {
        let Received { message, descriptors } = report.receive(Duration::MAX)?;
        let mut files =
            descriptors.into_iter().map(|it| Elf::parse(Contents::File(it.into()), limits));
        let file = files.next().unwrap_or(Err(Unavailable::Failed));
        match message {
            Question::Addresses(more) => addresses.extend(more),
            Question::Part => {}
            Question::Identify => {
                let identity = file.map(|file| Identity {
                    build_id: file.build_id().unwrap_or_default(),
                    has_names: file.has_names(),
                    has_lines: file.has_dwarf(),
                    has_code: file.has_code(),
                });
                report.send(&Reply::Identity(identity.unwrap_or_default()))?;
            }
            Question::Disassemble => {
                let debug_file = files.next().and_then(Result::ok);
                let emit = |it| report.send(&Reply::Instruction(it)).or(Err(Unavailable::Failed));
                let outcome =
                    file.and_then(|it| disassemble((it, debug_file), &mut addresses, emit));
                addresses.clear();
                report.send(&Reply::Done(outcome))?;
            }
            Question::Checksum { source } => {
                let send = |info: &mut DebugInfo| {
                    let found = addresses.iter().find_map(|&it| info.checksum(it, &source));
                    found.map_or(Ok(()), |it| {
                        report.send(&Reply::Checksum(it)).or(Err(Unavailable::Failed))
                    })
                };
                let find = &mut |part, attempt| ask_for(part, attempt, report);
                let outcome = file.and_then(|file| DebugInfo::with(&file, find, limits, send));
                addresses.clear();
                report.send(&Reply::Done(outcome))?;
            }
            Question::Find { pattern } => {
                report.send(&Reply::Done(file.and_then(|file| find(&file, &pattern, report))))?;
            }
            Question::Describe => {
                let outcome = file.and_then(|file| describe(&file, &addresses, limits, report));
                addresses.clear();
                report.send(&Reply::Done(outcome))?;
            }
        }
    }
}

/// Sends the functions and source lines at `addresses`. Unusable debug information is an error, but
/// the names from the symbol table are still sent.
fn describe(file: &Elf, addresses: &[u64], limits: Limits, report: &Client) -> elf::Result<()> {
    let symbols = Symbols::read(file, ".symtab")?;
    let emit = |address, mut locations: Vec<SourceLocation>| {
        let floor = file.start_of_section_at(address);
        if let Some((symbol, _)) = symbols.as_ref().and_then(|it| it.find(file, address, floor)) {
            locations.extend(locations.is_empty().then(SourceLocation::default));
            for outermost in locations.iter_mut().take(1) {
                let declared = outermost.function.take().filter(|_| outermost.is_declared);
                let file = declared.map_or(symbol.file.clone(), |declared| declared.file);
                outermost.function = Some(Name { file, ..symbol.clone() });
            }
        }
        locations.into_iter().try_for_each(|SourceLocation { function, file, line, .. }| {
            let function = function.map(|Name { text, signature, file, is_clone, .. }| {
                FunctionName { text, signature, file, is_clone }
            });
            report.send(&Reply::Line { address, function, file, line }).or(Err(Unavailable::Failed))
        })
    };
    let find = &mut |part, attempt| ask_for(part, attempt, report);
    let mut remaining = addresses.iter().copied();
    let outcome = DebugInfo::with(file, find, limits, |info| {
        remaining.try_for_each(|address| {
            emit(address, info.locations(address)).and(file.check_memory(1))
        })
    });
    remaining.try_for_each(|address| emit(address, Vec::new())).and(outcome)
}

fn ask_for(part: DebugPart, attempt: u8, report: &Client) -> Option<File> {
    report.send(&Reply::Needs { part, attempt }).ok()?;
    report.receive(Duration::MAX).ok()?.descriptors.pop().map(File::from)
}

/// Sends the functions that match `pattern`, and the libraries that the file needs. It stops at one
/// function more than `MAX_PROBES`, so that the front end can see that there are too many.
fn find(file: &Elf, pattern: &str, report: &Client) -> elf::Result<()> {
    let (pattern, mut found) = (WildMatch::new(pattern), BTreeMap::new());
    let mut visit = |raw: &[u8], address| {
        let name = demangle(raw).text;
        let raw = String::from_utf8_lossy(raw);
        // A split-off part is entered only from its own function, so it gets no probe.
        let is_piece = [".cold", ".part.", ".warm"].iter().any(|it| raw.contains(it));
        if found.len() <= MAX_PROBES
            && !is_piece
            && (pattern.matches(&name) || pattern.matches(&raw))
        {
            found.entry(address).or_insert(name);
        }
    };
    each_function(file, &mut visit)?;
    file.mini_debug_info().map(|more| each_function(&more, &mut visit)).transpose()?;
    let functions = found.into_iter().filter_map(|(address, name)| {
        Some(Reply::Function { name, address, offset: file.offset_of(address)? })
    });
    let (names, directories) = file.libraries()?;
    let libraries =
        names.into_iter().map(|name| Reply::Library { name, directories: directories.clone() });
    functions
        .chain(libraries)
        .try_for_each(|reply| report.send(&reply))
        .map_err(|_| Unavailable::Failed)
}
