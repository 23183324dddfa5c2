//! `safeprof diff`: compares two recordings, or two ranges of time in a store.

use safeprof_protocol::Diagnostic;
use safeprof_report::Selection;
use safeprof_report::diff::{Basis, Diff, Format};

use crate::cli;
use crate::console;
use crate::output::{Kind, Output};
use crate::recordings::{Contents, Input, filters, prepare};
use crate::store::Query;
use crate::symbols::Symbols;

/// Returns whether there is a regression beyond `--fail-above`.
pub fn run(options: &cli::Diff) -> Result<bool, Diagnostic> {
    let filter = filters::filter(&options.filters)?;
    let after = options.after.as_ref().unwrap_or(&options.before);
    let after_name = after.to_string_lossy();
    let mut inputs = [Input::open(&options.before)?, Input::open(after)?];
    let [old_ns, new_ns] =
        [options.old, options.new].map(|it| it.unwrap_or(options.period).range_ns());
    let (old_query, new_query) = (Query::of(old_ns?), Query::of(new_ns?));
    let path = options.output.as_deref();
    let json = options.json.then_some(cli::DiffFormat::Json);
    let format = match Output::format(path, json.or(options.format), |_| false)? {
        None | Some(cli::DiffFormat::Text) => Format::Text,
        Some(cli::DiffFormat::Markdown) => Format::Markdown,
        Some(cli::DiffFormat::Json) => Format::Json,
        Some(cli::DiffFormat::Html) => Format::Html,
        Some(cli::DiffFormat::Svg) => Format::Svg,
    };
    let output = Output::open(path, Kind::Report, &inputs)?;
    let basis = options.by.map(|basis| match basis {
        cli::Basis::Total => Basis::Total,
        cli::Basis::Second => Basis::Second,
        cli::Basis::Share => Basis::Share,
    });
    let mut symbols = Symbols::start(&options.symbols, false)?;
    let progress = prepare(&mut inputs, &mut symbols)?;

    let mut read = |input: &Input, query| {
        let Contents { mut profile, flaws } = input.read(query, &progress, Some(&mut symbols))?;
        if options.show_arguments {
            profile.show_arguments();
        }
        flaws.iter().for_each(console::diagnose);
        Ok(profile)
    };
    let (old, new) = (read(&inputs[0], old_query)?, read(&inputs[1], new_query)?);
    symbols.warnings().iter().for_each(console::diagnose);

    progress.stage("Comparing");
    let sources = [&options.before, after].map(|path| path.to_string_lossy());
    let [before, after] = [&old, &new].map(|profile| Selection::narrowed(profile, &filter));
    // A filter need match only one recording, since what it selects may be new or gone.
    if before.is_empty() {
        filters::check_matched(&new, &after, &filter)?;
    }
    let analysis = filters::analysis(&options.filters, &old)?;
    let analysis = analysis.unwrap_or_else(|| before.first_analysis(&old));
    filters::check_recorded(analysis, &new, &after_name)?;
    filters::check_has_stacks(analysis)?;
    let mut diff =
        Diff::new([(&old, &before), (&new, &after)], [&sources[0], &sources[1]], analysis, basis);
    let has_regressed = options.fail_above.is_some_and(|limit_pct| diff.fails_above(limit_pct));
    output.write(&progress, |out| diff.render(format, out)).map(|()| has_regressed)
}
