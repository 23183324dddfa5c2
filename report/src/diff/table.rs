//! Formats a comparison as text and tables.

use std::io::{self, Write};

use super::noise::{Change, Verdict};
use super::{Basis, Diff, Function, by_importance};
use crate::layout::{amount, count, field, fit, table};

const MAX_ROWS: usize = 20;
/// A few insignificant changes are listed too, to show how large a change could have been missed.
const MAX_NOISE_ROWS: usize = 5;
const MIN_UNSAMPLED_SHARE: f64 = 0.005;
pub const HEADINGS: [&str; 7] = ["old", "new", "change", "", "noise", "verdict", "function"];

/// One table of a comparison: by self weight, or by total weight.
pub struct Section<'a> {
    pub heading: &'static str,
    pub rows: Vec<(&'a str, Change)>,
    /// The closing line, which says how many functions changed significantly.
    pub rest: String,
}

pub fn write(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", diff.title())?;
    diff.facts(plain).iter().try_for_each(|(label, text)| field(label, text, out))?;
    for Section { heading, rows, rest } in diff.sections(MAX_ROWS) {
        writeln!(out, "\n{heading}")?;
        let rows = rows.iter().map(|(name, change)| diff.cells(name, change));
        table(&[HEADINGS.map(String::from)].into_iter().chain(rows).collect::<Vec<_>>(), out)?;
        writeln!(out, "  {rest}")?;
    }
    Ok(())
}

impl Diff<'_> {
    pub(super) fn title(&self) -> String {
        let basis = match self.basis {
            Basis::Total => "in total",
            Basis::Second => "for each second of the run",
            Basis::Share => "as a share of each recording",
        };
        format!("{}, {basis}", self.analysis.describe().subject)
    }

    /// `quote` makes a name from a recording safe in the output.
    pub(super) fn facts(&self, quote: fn(&str) -> String) -> Vec<(&'static str, String)> {
        let [old, new] = self.sides.each_ref().map(|side| {
            let samples = count(side.samples, "sample", "samples");
            let names = [side.source, side.target].into_iter().filter(|it| !it.is_empty());
            format!(
                "{}: {samples} in {:.2} s",
                names.map(quote).collect::<Vec<_>>().join(", "),
                side.observed_s
            )
        });
        let mut facts = vec![("old", old), ("new", new)];
        facts.extend((self.basis != Basis::Share).then(|| ("overall", self.phrase(&self.whole))));
        let [old, new] = self.sides.each_ref().map(|side| side.unsampled);
        if old.max(new) > MIN_UNSAMPLED_SHARE * self.whole.old.max(self.whole.new) {
            facts.push((
                "not sampled",
                format!("{} → {} of that", self.amount(old), self.amount(new)),
            ));
        }
        facts.extend(self.gate.as_ref().map(|gate| ("gate", gate.sentence(quote))));
        facts
    }

    pub(super) fn sections(&self, max_rows: usize) -> [Section<'_>; 2] {
        let section = |heading, change: fn(&Function) -> Change| {
            let mut rows: Vec<_> =
                self.functions.iter().map(|it| (&*it.label, change(it))).collect();
            rows.retain(|(_, change)| change.old + change.new > 0.0);
            rows.sort_by(|a, b| by_importance(&a.1, &b.1));
            let (all, changed) =
                (rows.len(), rows.partition_point(|it| it.1.verdict != Verdict::Noise));
            rows.truncate(max_rows.min(changed + MAX_NOISE_ROWS));
            let all = count(all, "function", "functions");
            Section {
                heading,
                rows,
                rest: format!("{changed} of {all} changed by more than sampling noise."),
            }
        };
        [section("In the function itself", |it| it.own), section("With its callees", |it| it.total)]
    }

    pub(super) fn cells(&self, name: &str, change: &Change) -> [String; 7] {
        let sign = if change.change < 0.0 { "-" } else { "+" };
        [
            self.amount(change.old),
            self.amount(change.new),
            format!("{sign}{}", self.amount(change.change.abs())),
            relative(change),
            format!("±{}", self.amount(change.noise)),
            self.verdict(change).into(),
            name.into(),
        ]
    }

    pub(super) fn phrase(&self, change: &Change) -> String {
        let [old, new] = [change.old, change.new].map(|it| self.amount(it));
        format!("{old} → {new}, {}, {}", relative(change), self.verdict(change))
    }

    fn verdict(&self, change: &Change) -> &'static str {
        self.word_for(change.verdict)
    }

    pub(super) fn word_for(&self, verdict: Verdict) -> &'static str {
        // A smaller share may be of a larger whole.
        match (verdict, self.analysis.measures_time() && self.basis != Basis::Share) {
            (Verdict::Noise, _) => "within noise",
            (Verdict::Slower, true) => "slower",
            (Verdict::Faster, true) => "faster",
            (Verdict::Slower, false) => "more",
            (Verdict::Faster, false) => "less",
        }
    }

    fn amount(&self, value: f64) -> String {
        match self.basis {
            Basis::Share => format!("{value:.1}%"),
            _ if self.analysis.measures_time() => amount(self.analysis, value * 1e9),
            _ => amount(self.analysis, value),
        }
    }
}

pub(super) fn plain(name: &str) -> String {
    fit(name, 72)
}

fn relative(change: &Change) -> String {
    change.change_pct.map_or("new".into(), |percent| format!("{percent:+.0}%"))
}
