//! A worker's other job: it names addresses from debug files, and finds functions by name.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use safeprof_policy::limits::MAX_PROBES;
use safeprof_protocol::broker::Unavailable;
use safeprof_protocol::naming::{Question, Reply};
use safeprof_protocol::{Channel, ChannelError, Received};
use wildmatch::WildMatch;

use crate::elf::{self, Contents, Elf, Symbols, demangle, each_function};
use crate::limits::Limits;
use crate::sources::{self, MappedFile, Place};

type Client = Channel<Reply, Question>;

/// Ends with an error when the report closes the socket.
pub fn serve(report: &Client, limits: Limits) -> Result<(), ChannelError> {
    let mut addresses = Vec::new();
    loop {
        let Received { message, mut descriptors } = report.receive(Duration::MAX)?;
        let file = descriptors.pop().map(File::from).ok_or(Unavailable::Failed);
        let file = file.and_then(|file| Elf::parse(Contents::File(file), limits));
        match message {
            Question::Addresses(more) => addresses.extend(more),
            Question::Identify => {
                let file = file.ok().filter(Elf::has_names);
                let build_id = file.as_ref().and_then(Elf::build_id).unwrap_or_default();
                let has_lines = file.as_ref().is_some_and(Elf::has_dwarf);
                report.send(&Reply::Identity { build_id, has_lines })?;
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

/// Debug information that cannot be used is an error, but the symbols' names are still given.
fn describe(file: &Elf, addresses: &[u64], limits: Limits, report: &Client) -> elf::Result<()> {
    let symbols = Symbols::read(file, ".symtab")?;
    let mapped = MappedFile::new(file)?;
    let sections = mapped.sections(limits);
    let context = sections.as_ref().map_err(|why| *why).and_then(|it| sources::context(it, limits));
    for &address in addresses {
        file.afford(1)?;
        let name = symbols.as_ref().and_then(|symbols| symbols.name(file, address, None));
        let find = |context| sources::places(address, name.is_some(), context);
        let mut places = context.as_ref().map(find).unwrap_or_default();
        if let Some(name) = name {
            places.extend(places.is_empty().then(Place::default));
            places.iter_mut().take(1).for_each(|place| place.function = Some(demangle(&name)));
        }
        for Place { function, file, line } in places {
            let line = Reply::Line { address, function, file: file.map(str::to_owned), line };
            report.send(&line).map_err(|_| Unavailable::Failed)?;
        }
    }
    context.map(drop)
}

/// Gives one function more than can be probed, if there are that many.
fn find(file: &Elf, pattern: &str, report: &Client) -> elf::Result<()> {
    let (pattern, mut found) = (WildMatch::new(pattern), BTreeMap::new());
    let mut visit = |raw: &[u8], address| {
        let name = demangle(raw);
        let raw = String::from_utf8_lossy(raw);
        // Such a piece of a function is entered only from the function.
        let is_piece = raw.contains(".cold") || raw.contains(".part.");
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
    let (names, folders) = file.libraries()?;
    let libraries = names.into_iter().map(|name| Reply::Library { name, folders: folders.clone() });
    functions
        .chain(libraries)
        .try_for_each(|reply| report.send(&reply))
        .map_err(|_| Unavailable::Failed)
}
