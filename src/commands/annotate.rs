//! `safeprof annotate`: shows one function's samples along its source lines and its instructions.

use std::{io, slice};

use safeprof_protocol::{Code, Diagnostic};
use safeprof_recording::{Function, FunctionKind, Id, Profile};
use safeprof_report::annotate::{self, Annotation};
use safeprof_report::{Criterion, Selection};

use crate::listings::Files;
use crate::recordings::{Contents, Input, filters, prepare};
use crate::store::Query;
use crate::symbols::Symbols;
use crate::{cli, console};

const MAX_NAMED_OTHERS: usize = 5;

pub fn run(options: &cli::Annotate) -> Result<(), Diagnostic> {
    let ((file, name), filter) = (options.file_and_function(), filters::filter(&options.filters)?);
    let mut input = Input::open(file)?;
    let mut symbols = Symbols::start(&options.symbols, true)?;
    let query = Query::of(options.period.range_ns()?);
    let progress = prepare(slice::from_mut(&mut input), &mut symbols)?;
    let Contents { profile, flaws } = input.read(query, &progress, Some(&mut symbols))?;
    flaws.iter().for_each(console::diagnose);

    let mut selection = Selection::narrowed(&profile, &filter);
    filters::check_matched(&profile, &selection, &filter)?;
    selection.analysis = filters::analysis(&options.filters, &profile)?;
    filters::check_has_stacks(selection.first_analysis(&profile))?;
    let found = annotate::matching(&profile, &selection, name);
    let Some((&function, others)) = found.split_first() else {
        symbols.warnings().iter().for_each(console::diagnose);
        return Err(filters::never_met(&profile, Criterion::Focus(name)));
    };

    progress.stage("Reading the function");
    let mut files = Files::new(&options.source_dir, &mut symbols);
    let annotation =
        annotate::list((&profile, &selection), &[function], options.asm, &mut files).pop();
    progress.hide();
    let warnings = files.warnings.into_iter().chain(ambiguity(&profile, others));
    let warnings: Vec<_> = warnings.chain(symbols.warnings()).collect();
    let outcome = match annotation.filter(|it| it.has_lines() || it.has_instructions()) {
        Some(annotation) => print(annotation, options),
        None => Err(nothing_to_show(&profile, function, options.asm)),
    };
    // After a long listing they are still on the screen.
    warnings.iter().for_each(console::diagnose);
    outcome
}

fn print(mut annotation: Annotation, options: &cli::Annotate) -> Result<(), Diagnostic> {
    if options.json {
        return console::written("standard output", annotation.write_json(&mut io::stdout()));
    }
    if !options.full {
        annotation.abridge();
    }
    console::written("standard output", annotation.write_text(&mut io::stdout()))
}

fn ambiguity(profile: &Profile, others: &[Id<Function>]) -> Option<Diagnostic> {
    let name = |&id: &Id<Function>| {
        format!("{} in {}", profile.label(id), profile.module_name(id).unwrap_or("no file"))
    };
    let names: Vec<_> = others.iter().take(MAX_NAMED_OTHERS).map(name).collect();
    let more = if others.len() > MAX_NAMED_OTHERS { ", and more" } else { "" };
    let message = format!("the name also matches {}{more}", names.join(", "));
    (!others.is_empty()).then(|| Diagnostic::new(Code::FunctionAmbiguous, message))
}

fn nothing_to_show(
    profile: &Profile,
    function: Id<Function>,
    has_asked_for_code: bool,
) -> Diagnostic {
    let what = if has_asked_for_code { "source lines or instructions" } else { "source lines" };
    let nothing = Diagnostic::new(
        Code::NothingToAnnotate,
        format!("{} has no {what} to show", profile.label(function)),
    );
    match profile.functions[function].kind {
        FunctionKind::User if has_asked_for_code => nothing
            .cause("it has no debug information, and its machine code was not found")
            .fix("add --debug-dir DIR or --debuginfod"),
        FunctionKind::User => nothing.cause("no debug information for it was found"),
        _ => nothing
            .cause("it is not a function of a program or a library")
            .fix("see its callers with safeprof report --focus FUNCTION"),
    }
}
