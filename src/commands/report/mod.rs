//! `safeprof report`: renders a recording or a range of a store as text, or in another format.

mod symbolizer;

use safeprof_protocol::Diagnostic;
use safeprof_report::{Format, Selection};

use self::symbolizer::Symbolizer;
use crate::cli;
use crate::console::{self, Progress};
use crate::diagnostics::as_record;
use crate::output::{Kind, Output};
use crate::recordings::{Contents, Input, drop_capabilities, filters};
use crate::store::Query;

pub fn run(options: &cli::Report) -> Result<(), Diagnostic> {
    let filter = filters::filter(&options.filters)?;
    let input = Input::open(&options.file)?;
    let path = options.output.as_deref();
    let format = format(Output::format(path, options.format, |it| *it == cli::Format::Pprof)?);
    let output = Output::open(path, Kind::Report, [&input])?;
    if format == Format::Pprof {
        output.refuse_terminal()?;
    }
    let symbolizer = (!options.debug_dir.is_empty()).then(|| Symbolizer::start(&options.debug_dir));
    let mut symbolizer = symbolizer.transpose()?;
    let query = Query::of(options.period.range_ns()?);
    drop_capabilities([&input])?;

    let progress = Progress::start();
    let Contents { mut profile, flaws } = match &mut symbolizer {
        Some(symbolizer) => {
            input.read(query, &progress, Some(&mut |module, at| symbolizer.name(module, at)))
        }
        None => input.read(query, &progress, None),
    }?;
    if options.show_arguments {
        profile.show_arguments();
    }
    let flaws = flaws.into_iter().chain(symbolizer.and_then(Symbolizer::warning));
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
    if format.needs_stacks() {
        filters::check_has_stacks(selection.first_analysis(&profile))?;
    }
    output.write(&progress, |out| safeprof_report::render(&profile, &selection, format, out))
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
