//! The HTML report: a single self-contained page. Its sources are in `report/page`.

mod overview;
mod stacks;
mod trust;

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use safeprof_protocol::printable;
use safeprof_recording::Profile;
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

pub use self::overview::Overview;
pub(crate) use self::stacks::kind_of;
use crate::annotate::Annotation;
use crate::collection::CollectionStats;
use crate::layout::fit;
use crate::markup::escape;
use crate::span::Span;
use crate::{Selection, collection, json};

const STYLE: &str = include_str!("../../page/src/page.css");
const BODY: &str = include_str!("../../page/src/page.html");
/// The page's scripts. They are concatenated into one module, so each must follow those that it
/// imports.
const MODULES: &[&str] = &[
    include_str!("../../page/src/dom.js"),
    include_str!("../../page/src/units.js"),
    include_str!("../../page/src/state.js"),
    include_str!("../../page/src/pattern.js"),
    include_str!("../../page/src/drag.js"),
    include_str!("../../page/src/model.js"),
    include_str!("../../page/src/trees.js"),
    include_str!("../../page/src/table.js"),
    include_str!("../../page/src/chart.js"),
    include_str!("../../page/src/tooltip.js"),
    include_str!("../../page/src/flame.js"),
    include_str!("../../page/src/timeline.js"),
    include_str!("../../page/src/change.js"),
    include_str!("../../page/src/listing.js"),
    include_str!("../../page/src/functions.js"),
    include_str!("../../page/src/analyses.js"),
    include_str!("../../page/src/trust.js"),
    include_str!("../../page/src/filters.js"),
    include_str!("../../page/src/explorer.js"),
    include_str!("../../page/src/live.js"),
    include_str!("../../page/src/overview.js"),
    include_str!("../../page/src/past.js"),
    include_str!("../../page/src/report.js"),
    include_str!("../../page/src/comparison.js"),
    include_str!("../../page/src/main.js"),
];

/// The data that the page shows. It must match `Data` in `report/page/src/data.d.ts`.
#[derive(Serialize)]
struct Data<'a> {
    summary: Value,
    duration_s: f64,
    trust: trust::Trust,
    annotations: Value,
    #[serde(flatten)]
    stacks: stacks::Stacks<'a>,
}

pub fn write(
    profile: &Profile,
    selection: &Selection,
    annotations: &[Annotation],
    out: &mut dyn Write,
) -> io::Result<()> {
    page(collection::target(profile), Some(&data(profile, selection, annotations)?), out)
}

/// The page without embedded data, for `safeprof view`. It asks its server for [`data`], and for a
/// store also for the [`Overview`].
pub fn live_page(is_for_store: bool) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    page("live", None, &mut bytes)?;
    bytes.extend(if is_for_store { &b"<template id=\"is-store\"></template>\n"[..] } else { b"" });
    Ok(bytes)
}

/// The page's data as JSON.
pub fn data(
    profile: &Profile,
    selection: &Selection,
    annotations: &[Annotation],
) -> io::Result<String> {
    let (span, collection) = (Span::of(profile), CollectionStats::new(profile));
    let data = Data {
        summary: printable_value(json::summary(profile, selection, &collection))?,
        annotations: printable_value(annotations)?,
        duration_s: span.length_ns as f64 / 1e9,
        trust: trust::Trust::new(profile, span),
        stacks: stacks::Stacks::new(profile, selection, span, &collection)?,
    };
    embeddable(&data)
}

/// JSON in which every `<` is escaped, since it could end the enclosing `<script>`.
pub(crate) fn embeddable(data: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string(data)?.replace('<', r"\u003c"))
}

fn printable_value(data: impl Serialize) -> io::Result<Value> {
    let mut value = serde_json::to_value(data)?;
    make_printable(&mut value);
    Ok(value)
}

pub(crate) fn page(title: &str, data: Option<&str>, out: &mut dyn Write) -> io::Result<()> {
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    let script: String = lines.filter(|line| !line.starts_with("import ")).collect();
    let connect = if data.is_some() { "'none'" } else { "'self'" };
    head(title, &format!("script-src {}; connect-src {connect}", hash(&script)), out)?;
    write!(out, "{BODY}")?;
    if let Some(data) = data {
        writeln!(out, r#"<script type="application/json" id="data">{data}</script>"#)?;
    }
    writeln!(out, r#"<script type="module">{script}</script>"#)
}

/// Writes the page's head. Its content security policy keeps the browser from running or loading
/// anything, even if a name should get through as markup.
fn head(title: &str, allowed: &str, out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; style-src {}; {allowed}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{} · safeprof</title>
<style>{STYLE}</style>"#,
        hash(STYLE),
        escape(&fit(title, 80))
    )
}

fn hash(source: &str) -> String {
    format!("'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(source)))
}

/// Escapes the control characters in all strings. Line breaks stay, since a diagnostic's fix has
/// them.
fn make_printable(value: &mut Value) {
    match value {
        Value::String(text) => {
            *text = text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
        }
        Value::Array(values) => values.iter_mut().for_each(make_printable),
        Value::Object(fields) => fields.values_mut().for_each(make_printable),
        _ => {}
    }
}
