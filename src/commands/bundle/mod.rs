//! `safeprof bundle`: packs a recording for a bug report, with names replaced by pseudonyms.

mod key;

use std::ops::Range;
use std::path::Path;

use safeprof_policy::units::format_size;
use safeprof_protocol::{Code, Diagnostic, printable};
use safeprof_recording::framing::{Encoder, file_header};
use safeprof_recording::records::{self, Chunk};
use safeprof_recording::store::compact;
use safeprof_recording::{Chunks, ReadError};
use safeprof_report::Condition;
use safeprof_report::redact::{Pseudonyms, Redactor};

use crate::cli;
use crate::commands::doctor;
use crate::console::{self, Progress};
use crate::diagnostics::{as_record, system_call_failed};
use crate::output::{Kind, Output, check_extension};
use crate::recordings::archive::{self, Member};
use crate::recordings::{Input, prepare};
use crate::store::Query;
use crate::symbols::Symbols;

const WHAT_IS_REPLACED: &str = "\
Functions, paths, arguments, processes, threads, labels and disks have pseudonyms, and diagnostics have only
their standard texts. It keeps times, pids, line numbers, offsets in files, the shape of the stacks,
the kernel's version, and the names in the system's C library.
";

pub fn run(options: &cli::Bundle) -> Result<(), Diagnostic> {
    // The recording is optional, since the bug may be that none was written.
    let default = Some(Path::new(cli::DEFAULT_RECORDING)).filter(|path| path.exists());
    let mut input = options.file.as_deref().or(default).map(Input::open).transpose()?;
    check_extension(&options.output, Kind::Bundle)?;
    let output = Output::open(Some(&options.output), Kind::Bundle, &input)?;
    output.refuse_terminal()?;
    let diagnosis = doctor::examine();
    let pseudonyms = Pseudonyms::new(&key()?);
    let range_ns = options.period.range_ns()?;
    let progress = prepare(input.as_mut_slice(), &mut Symbols::default())?;

    let mut members = match &input {
        Some(input) => redact(input, (range_ns, &options.labels), &pseudonyms, &progress)?.into(),
        None => Vec::new(),
    };
    members.push(Member {
        name: "doctor.json",
        description: "what safeprof doctor finds on this host",
        bytes: diagnosis.redacted(&pseudonyms).into(),
    });
    let contents = contents(&members);
    members.push(Member { name: "README.txt", description: "", bytes: contents.clone().into() });

    progress.stage("Packing");
    let is_a_file = output.is_a_file();
    output.write(&progress, |out| archive::write(&members, out))?;
    if !is_a_file {
        console::say(contents.trim_end());
        return Ok(());
    }
    console::print(&format!("Wrote {}\n{contents}", printable(&options.output.to_string_lossy())))
}

fn key() -> Result<key::Key, Diagnostic> {
    key::kept().or_else(|error| {
        console::say(printable(&format!(
            "This bundle's pseudonyms will not match those of other bundles, since their key cannot be stored: {error}"
        )));
        key::random().map_err(|error| system_call_failed("make pseudonyms", error))
    })
}

fn redact(
    input: &Input,
    (range_ns, conditions): (Option<Range<u64>>, &[Condition]),
    pseudonyms: &Pseudonyms,
    progress: &Progress,
) -> Result<[Member; 2], Diagnostic> {
    let unreadable = |error| input.unreadable(error);
    let mut encoder = Encoder::new().map_err(|error| unreadable(error.into()))?;
    let mut redactor = Redactor::new(pseudonyms);
    let (mut recording, mut diagnostics) = (file_header(), String::new());
    let mut add = |chunk| {
        let chunk = redactor.chunk(chunk);
        diagnostics.extend(chunk.diagnostics.iter().map(line));
        recording.extend(encoder.encode(&chunk)?);
        Ok(())
    };
    let flaws = if input.store.is_none() && range_ns.is_none() && conditions.is_empty() {
        let mut chunks = Chunks::open(input.bytes(progress)?).map_err(unreadable)?;
        chunks.by_ref().try_for_each(|chunk| add(chunk?)).map_err(unreadable)?;
        Vec::from_iter(input.damage(chunks.damaged_bytes()))
    } else {
        merge_wanted(input, Query::of(range_ns), conditions, progress, &mut add)?
    };
    let flaws = [input.flaws.clone(), flaws].concat();
    // Damaged bytes cannot be redacted, so the bundle only gets a diagnostic on them.
    if !flaws.is_empty() {
        add(Chunk { diagnostics: flaws.iter().map(as_record).collect(), ..Chunk::default() })
            .map_err(unreadable)?;
    }
    Ok([
        Member {
            name: archive::RECORDING,
            description: "the recording, with pseudonyms",
            bytes: recording,
        },
        Member {
            name: "diagnostics.txt",
            description: "the recording's diagnostics",
            bytes: diagnostics.into(),
        },
    ])
}

/// Adds the samples of a range that meet the conditions, and returns the warnings on that range.
fn merge_wanted(
    input: &Input,
    query: Query,
    conditions: &[Condition],
    progress: &Progress,
    add: &mut dyn FnMut(Chunk) -> Result<(), ReadError>,
) -> Result<Vec<Diagnostic>, Diagnostic> {
    let (mut generation, mut has_threads) = (0, false);
    let found = input.merge(&query, progress, &mut |chunks| {
        generation += 1;
        for mut chunk in compact(chunks, &|labels| Condition::all_hold(conditions, labels)) {
            has_threads |= chunk.batch.as_ref().is_some_and(|batch| !batch.threads.is_empty());
            chunk.batch.iter_mut().for_each(|batch| batch.generation = generation);
            add(chunk)?;
        }
        Ok(())
    })?;
    if !has_threads && !conditions.is_empty() {
        return Err(Diagnostic::new(Code::FilterUnmatched, "no sample has those labels")
            .cause("--where matches nothing in this range")
            .fix("safeprof report lists the services and their labels"));
    }
    Ok(found.flaws)
}

fn line(diagnostic: &records::Diagnostic) -> String {
    format!("{}[{}]: {}\n", diagnostic.severity, diagnostic.code, diagnostic.message)
}

fn contents(members: &[Member]) -> String {
    let mut text = format!("This bundle, from safeprof {}, holds\n", env!("CARGO_PKG_VERSION"));
    for Member { name, description, bytes } in members {
        text += &format!("  {name:17}{:>6}  {description}\n", format_size(bytes.len() as u64));
    }
    format!("{text}  {:25}this list\n{WHAT_IS_REPLACED}", "README.txt")
}
