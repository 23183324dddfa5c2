//! Answers the page's questions about a store: its timeline, a range of it, and a comparison.

use std::ops::Range;

use safeprof_protocol::{Code, Diagnostic};
use safeprof_report::diff::{Diff, Format};
use safeprof_report::html::Overview;
use safeprof_report::{Filter, Selection};

use super::pages::Pages;
use crate::cli;
use crate::console::Progress;
use crate::diagnostics::system_call_failed;
use crate::recordings::filters;
use crate::store::{Query, Summaries};

/// A page stays quick with about this much. Of a longer range, only some segments are read.
const MAX_BYTES: u64 = 16 << 20;

/// A store that is being viewed.
pub struct History {
    pages: Pages,
    filter: Filter,
    summaries: Summaries,
}

/// The parameters of a request: `range` and `old` as `FROM-TO` in seconds of Unix time, and
/// `service`.
pub struct Question {
    range_ns: Option<Range<u64>>,
    old_ns: Option<Range<u64>>,
    service: Option<String>,
}

impl Question {
    pub fn parse(query: &str) -> Self {
        let find =
            |name| form_urlencoded::parse(query.as_bytes()).find(|it| it.0 == name).map(|it| it.1);
        let range = |name| {
            let in_ns = |seconds: &str| seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000);
            let text = find(name)?;
            let (from, to) = text.split_once('-')?;
            Some(in_ns(from)?..in_ns(to)?)
        };
        Self {
            range_ns: range("range"),
            old_ns: range("old"),
            service: find("service").map(Into::into),
        }
    }
}

impl History {
    /// Fails if the store has nothing in the range of `--since` and `--until`.
    pub fn start(pages: Pages, filter: Filter) -> Result<Self, Diagnostic> {
        if let Some(range_ns) = pages.options.period.range_ns()? {
            pages.input.read(Query { range_ns, max_bytes: 1 }, &Progress::hidden(), None)?;
        }
        Ok(Self { pages, filter, summaries: Summaries::default() })
    }

    /// The part of the page's URL that selects the range of `--since` and `--until`.
    pub fn fragment(&self) -> String {
        let Ok(Some(Range { start, end })) = self.pages.options.period.range_ns() else {
            return String::new();
        };
        let end = end.min(crate::host::clock::unix_now_ns());
        format!("#range={}-{}", start / 1_000_000_000, end.div_ceil(1_000_000_000))
    }

    pub fn overview(&mut self) -> Result<String, Diagnostic> {
        let summaries = self.pages.input.store.as_ref().map(|store| self.summaries.refresh(store));
        let summaries =
            summaries.transpose().map_err(|error| self.pages.input.unreadable(error.into()))?;
        let overview = Overview::new(&summaries.unwrap_or_default(), &self.filter.labels);
        serde_json::to_string(&overview).map_err(|error| system_call_failed("make the page", error))
    }

    pub fn data(&mut self, question: &Question) -> Result<String, Diagnostic> {
        let filter = self.filter_for(question)?;
        self.pages.data(query(&question.range_ns), &filter, &Progress::hidden())
    }

    /// A page that compares the range `old` with `range`.
    pub fn comparison(&mut self, question: &Question) -> Result<Vec<u8>, Diagnostic> {
        let mut read = |range_ns| self.pages.read(query(range_ns), &Progress::hidden());
        let (old, new) = (read(&question.old_ns)?.profile, read(&question.range_ns)?.profile);
        let filter = self.filter_for(question)?;
        let [before, after] = [&old, &new].map(|profile| Selection::narrowed(profile, &filter));
        let analysis = filters::analysis(&self.pages.options.filters, &old)?;
        let analysis = analysis.unwrap_or_else(|| before.first_analysis(&old));
        let mut page = Vec::new();
        let options = &self.pages.options;
        let sources = [&question.old_ns, &question.range_ns].map(|range_ns| {
            let period = cli::PeriodOptions::of(&query(range_ns).range_ns);
            cli::reading_arguments(&options.file, &period, &cli::Symbols::default()).join(" ")
        });
        let diff = Diff::new(
            [(&old, &before), (&new, &after)],
            [&sources[0], &sources[1]],
            analysis,
            None,
        );
        diff.render(Format::Html, &mut page)
            .map_err(|error| system_call_failed("make the page", error))?;
        Ok(page)
    }

    fn filter_for(&self, question: &Question) -> Result<Filter, Diagnostic> {
        let mut filter = self.filter.clone();
        if let Some(service) = &question.service {
            let condition = format!("service={service}").parse();
            filter.labels.retain(|it| it.label != "service");
            filter
                .labels
                .push(condition.map_err(|why| Diagnostic::new(Code::FilterUnmatched, why))?);
        }
        Ok(filter)
    }
}

fn query(range_ns: &Option<Range<u64>>) -> Query {
    Query { range_ns: range_ns.clone().unwrap_or(Query::ALL_TIME), max_bytes: MAX_BYTES }
}
