//! `safeprof report`: renders a recording or a range of a store as text, or in another format.

use std::slice;

use safeprof_protocol::{Code, Diagnostic};
use safeprof_report::{Format, Selection, html};

use crate::console;
use crate::diagnostics::as_record;
use crate::output::{Kind, Output};
use crate::recordings::{Contents, Input, filters, prepare};
use crate::store::Query;
use crate::symbols::Symbols;
use crate::{cli, listings};

pub fn run(options: &cli::Report) -> Result<(), Diagnostic> {
    let filter = filters::filter(&options.filters)?;
    let mut input = Input::open(&options.file)?;
    let path = options.output.as_deref();
    let format = format(Output::format(path, options.format, |it| *it == cli::Format::Pprof)?);
    let output = Output::open(path, Kind::Report, [&input])?;
    if format == Format::Pprof {
        output.refuse_terminal()?;
    }
    let listings = &options.listings;
    if listings.are_wanted() && format != Format::Html {
        return Err(Diagnostic::new(
            Code::FormatUnsuited,
            "only the HTML report has source lines and instructions",
        )
        .cause("--source, --source-dir or --asm was given")
        .fix("add -o FILE.html, or run safeprof annotate FUNCTION"));
    }
    let mut symbols = Symbols::start(&options.symbols, listings.are_wanted())?;
    let query = Query::of(options.period.range_ns()?);
    let progress = prepare(slice::from_mut(&mut input), &mut symbols)?;

    let Contents { mut profile, flaws } = input.read(query, &progress, Some(&mut symbols))?;
    if options.show_arguments {
        profile.show_arguments();
    }
    let flaws = flaws.into_iter().chain(symbols.warnings());
    for flaw in flaws.chain(safeprof_report::stripped_files(&profile)) {
        // The text report shows its diagnostics itself.
        if format != Format::Text || output.is_a_file() {
            console::diagnose(&flaw);
        }
        profile.diagnostics.push(as_record(&flaw));
    }

    progress.stage("Writing the report");
    filter.narrow_readings(&mut profile);
    let mut selection = Selection::narrowed(&profile, &filter);
    filters::check_matched(&profile, &selection, &filter)?;
    selection.analysis = filters::analysis(&options.filters, &profile)?;
    selection.arguments = cli::reading_arguments(&options.file, &options.period, &options.symbols);
    if format.needs_stacks() {
        filters::check_has_stacks(selection.first_analysis(&profile))?;
    }
    let (annotations, warnings) =
        listings::for_page((&profile, &selection), listings, &mut symbols);
    output.write(&progress, |out| match format {
        Format::Html => html::write(&profile, &selection, &annotations, out),
        _ => safeprof_report::render(&profile, &selection, format, out),
    })?;
    warnings.iter().for_each(console::diagnose);
    Ok(())
}

fn format(format: Option<cli::Format>) -> Format {
    match format {
        None | Some(cli::Format::Text) => Format::Text,
        Some(cli::Format::Json) => Format::Json,
        Some(cli::Format::Html) => Format::Html,
        Some(cli::Format::Svg) => Format::Svg,
        Some(cli::Format::Folded) => Format::Folded,
        Some(cli::Format::Pprof) => Format::Pprof,
        Some(cli::Format::Firefox) => Format::Firefox,
    }
}
