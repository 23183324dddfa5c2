//! Puts a comparison on the page of the HTML report.

use std::io::{self, Write};

use indexmap::IndexSet;
use safeprof_protocol::printable;
use serde_json::json;

use super::Diff;
use super::noise::{Sums, Verdict};
use super::table::plain;
use crate::html;

/// The data must match `ComparisonData` in `report/page/src/data.d.ts`.
pub fn write(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    let mut files = IndexSet::new();
    let places = diff.names.values().enumerate().map(|(function, named)| {
        (function, named.file.map_or(-1, |file| files.insert_full(file).0 as i64), 0)
    });
    let places: Vec<_> = places.collect();
    let functions = diff.names.iter().map(|(label, named)| {
        let (module, kind) = (named.module.unwrap_or_default(), html::kind_of(named.kind));
        json!({ "name": printable(label), "module": printable(module), "kind": kind, "error_pct": null })
    });
    let column = |value: fn(&Sums) -> f64| {
        diff.calls.iter().map(|call| value(&call.own)).collect::<Vec<_>>()
    };
    let distances = diff.calls.iter().zip(0..).map(|(call, at)| at - call.caller.unwrap_or(at));
    let data = json!({
        "functions": functions.collect::<Vec<_>>(),
        "files": files.into_iter().map(printable).collect::<Vec<_>>(),
        "places": places,
        "step_caller_distances": distances.collect::<Vec<_>>(),
        "step_places": diff.calls.iter().map(|call| call.function).collect::<Vec<_>>(),
        "comparison": {
            "title": diff.title(),
            "facts": diff.facts(plain),
            "basis": diff.basis,
            "unit": diff.unit(),
            "verdicts": ([Verdict::Slower, Verdict::Faster, Verdict::Noise].map(|it| diff.word_for(it))),
            "test": diff.test,
            "weights": [column(|it| it.weights[0]), column(|it| it.weights[1])],
            "squares": [column(|it| it.squares[0]), column(|it| it.squares[1])],
        },
    });
    html::page(&diff.title(), Some(&html::embeddable(&data)?), out)
}
