//! Turns what was read into the page's data, with the options of `safeprof view`.

use safeprof_protocol::Diagnostic;
use safeprof_report::{Filter, Selection, html};

use crate::console::Progress;
use crate::diagnostics::{as_record, system_call_failed};
use crate::recordings::{Contents, Input, filters};
use crate::store::Query;
use crate::symbols::Symbols;
use crate::{cli, listings};

/// What is being viewed, and how.
pub struct Pages {
    pub input: Input,
    pub options: cli::View,
    pub symbols: Symbols,
}

impl Pages {
    pub fn read(&mut self, query: Query, progress: &Progress) -> Result<Contents, Diagnostic> {
        let mut contents = self.input.read(query, progress, Some(&mut self.symbols))?;
        if self.options.show_arguments {
            contents.profile.show_arguments();
        }
        Ok(contents)
    }

    pub fn data(
        &mut self,
        query: Query,
        filter: &Filter,
        progress: &Progress,
    ) -> Result<String, Diagnostic> {
        let period = cli::PeriodOptions::of(&query.range_ns);
        let Contents { mut profile, mut flaws } = self.read(query, progress)?;
        let Self { options, symbols, .. } = self;
        progress.stage("Preparing the page");
        flaws.extend(
            symbols.warnings().into_iter().chain(safeprof_report::stripped_files(&profile)),
        );
        profile.diagnostics.extend(flaws.iter().map(as_record));
        filter.narrow_readings(&mut profile);
        let mut selection = Selection::narrowed(&profile, filter);
        // While the recording grows, samples that match the filters may still come.
        if profile.complete {
            filters::check_matched(&profile, &selection, filter)?;
        }
        selection.analysis = filters::analysis(&options.filters, &profile)?;
        selection.arguments = cli::reading_arguments(&options.file, &period, &options.symbols);
        let (annotations, _) =
            listings::for_page((&profile, &selection), &options.listings, symbols);
        progress.hide();
        html::data(&profile, &selection, &annotations)
            .map_err(|error| system_call_failed("make the page", error))
    }
}
