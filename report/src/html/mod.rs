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
use crate::collection::CollectionStats;
use crate::layout::fit;
use crate::markup::escape;
use crate::span::Span;
use crate::{Selection, collection, json};

const STYLE: &str = include_str!("../../page/src/page.css");
const BODY: &str = include_str!("../../page/src/page.html");
/// The page's scripts. They are concatenated into one module, so each must follow those that it
/// imports.
const MODULES: [&str; 18] = [
    include_str!("../../page/src/dom.js"),
    include_str!("../../page/src/units.js"),
    include_str!("../../page/src/state.js"),
    include_str!("../../page/src/drag.js"),
    include_str!("../../page/src/model.js"),
    include_str!("../../page/src/trees.js"),
    include_str!("../../page/src/table.js"),
    include_str!("../../page/src/chart.js"),
    include_str!("../../page/src/flame.js"),
    include_str!("../../page/src/timeline.js"),
    include_str!("../../page/src/functions.js"),
    include_str!("../../page/src/findings.js"),
    include_str!("../../page/src/trust.js"),
    include_str!("../../page/src/explorer.js"),
    include_str!("../../page/src/live.js"),
    include_str!("../../page/src/overview.js"),
    include_str!("../../page/src/past.js"),
    include_str!("../../page/src/main.js"),
];

/// The data that the page shows. It must match `Data` in `report/page/src/data.d.ts`.
#[derive(Serialize)]
struct Data<'a> {
    summary: Value,
    duration_s: f64,
    trust: trust::Trust,
    #[serde(flatten)]
    stacks: stacks::Stacks<'a>,
}

pub(crate) fn write(
    profile: &Profile,
    selection: &Selection,
    out: &mut dyn Write,
) -> io::Result<()> {
    page(collection::target(profile), Some(&data(profile, selection)?), out)
}

/// The page without embedded data, for `safeprof view`. It asks its server for [`data`], and for a
/// store also for the [`Overview`].
pub fn live_page(is_for_store: bool) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    page("live", None, &mut bytes)?;
    bytes.extend(if is_for_store { &b"<template id=\"is-store\"></template>\n"[..] } else { b"" });
    Ok(bytes)
}

/// The page's data as JSON. Every `<` is escaped, since it could end the enclosing `<script>`.
pub fn data(profile: &Profile, selection: &Selection) -> io::Result<String> {
    let (span, collection) = (Span::of(profile), CollectionStats::new(profile));
    let mut summary = serde_json::to_value(json::summary(profile, selection, &collection))?;
    make_printable(&mut summary);
    let data = Data {
        summary,
        duration_s: span.length_ns as f64 / 1e9,
        trust: trust::Trust::new(profile, span),
        stacks: stacks::Stacks::new(profile, selection, span, &collection)?,
    };
    Ok(serde_json::to_string(&data)?.replace('<', r"\u003c"))
}

fn page(title: &str, data: Option<&str>, out: &mut dyn Write) -> io::Result<()> {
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
pub(crate) fn head(title: &str, allowed: &str, out: &mut dyn Write) -> io::Result<()> {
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
