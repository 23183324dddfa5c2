//! A recording, and the reports, exports, comparisons and bundles made from it.
//!
//! Chance never passes a checksum, so an input without the file's header is one chunk's contents.

use std::time::Duration;

use prost::Message;
use safeprof_recording::framing::{CHUNK_MARKER, Encoder, MAGIC, file_header};
use safeprof_recording::records::Chunk;
use safeprof_recording::store::{self, Merger};
use safeprof_recording::{Chunks, Labels, Profile};
use safeprof_report::diff::{self, Diff};
use safeprof_report::html::Overview;
use safeprof_report::push::Protocol;
use safeprof_report::redact::{Pseudonyms, Redactor};
use safeprof_report::{Filter, Format, Selection, html, render};

const SAMPLE: &[u8] = include_bytes!("../../tests/formats/recording-1.data");

pub fn read(bytes: &[u8]) -> String {
    let chunk = Chunk::decode(bytes).ok().filter(|_| !bytes.starts_with(&MAGIC));
    let file = chunk.map_or_else(|| bytes.to_vec(), |chunk| file_of([chunk]));
    let Ok(mut profile) = Profile::read(&file[..]) else {
        return String::new();
    };
    let all = Selection::all(&profile);
    let text = [Format::Text, Format::Folded].map(|it| report(&profile, &all, it)).concat();
    let text = String::from_utf8(text).unwrap();
    assert!(!text.contains(|it: char| it.is_control() && it != '\n'), "{text:?}");
    // One of these for each input, since all together would be slow.
    match bytes.len() % 10 {
        0 => assert_is_json(&report(&profile, &all, Format::Json)),
        1 => assert_is_json(&report(&profile, &all, Format::Firefox)),
        2 => assert!(!html::data(&profile, &all, &[]).unwrap().contains('<')),
        3 => drop(report(&profile, &all, Format::Svg)),
        4 => drop(report(&profile, &all, Format::Pprof)),
        5 => compare_with_redacted(&profile, &file),
        6 => seal_and_merge(&profile, &file),
        7 => [Protocol::Pyroscope, Protocol::Otlp]
            .into_iter()
            .for_each(|it| drop(it.requests(&profile, &Labels::default()).unwrap())),
        _ => narrow(&mut profile),
    }
    text
}

fn report(profile: &Profile, selection: &Selection, format: Format) -> Vec<u8> {
    let mut out = Vec::new();
    render(profile, selection, format, &mut out).unwrap();
    out
}

fn seal_and_merge(profile: &Profile, file: &[u8]) {
    let Ok(sealed) = store::seal(file) else { return };
    assert_eq!(Profile::read(&sealed[..]).unwrap().samples.len(), profile.samples.len());
    let summary = store::summary_of(&sealed[..]).unwrap();
    Overview::new(&[&summary], &[]);
    let (mut merger, chunks) = (Merger::new(1..u64::MAX), Chunks::open(file).unwrap().flatten());
    let mut merged = merger.add(chunks.collect()).unwrap_or_default();
    merged.extend([merger.skip(&summary), merger.finish()]);
    let merged = Profile::from_chunks(merged).unwrap();
    report(&merged, &Selection::all(&merged), Format::Text);
}

fn assert_is_json(bytes: &[u8]) {
    serde_json::from_slice::<serde_json::Value>(bytes).unwrap();
}

fn compare_with_redacted(profile: &Profile, file: &[u8]) {
    let pseudonyms = Pseudonyms::new(b"key");
    let mut redactor = Redactor::new(&pseudonyms);
    let chunks = Chunks::open(file).unwrap().map(|chunk| redactor.chunk(chunk.unwrap()));
    let redacted = Profile::read(&file_of(chunks)[..]).unwrap();
    assert_eq!(redacted.samples.len(), profile.samples.len());
    let (before, after) = (Selection::all(profile), Selection::all(&redacted));
    let sides = [(profile, &before), (&redacted, &after)];
    let comparison = Diff::new(sides, ["old", "new"], before.first_analysis(profile), None);
    for format in
        [diff::Format::Text, diff::Format::Markdown, diff::Format::Json, diff::Format::Svg]
    {
        comparison.render(format, &mut std::io::sink()).unwrap();
    }
}

fn narrow(profile: &mut Profile) {
    let from = Some(Duration::from_millis(100));
    let filter = Filter { focus: Some("*".into()), from, ..Filter::default() };
    filter.narrow_readings(profile);
    let selection = Selection::narrowed(profile, &filter);
    assert_is_json(&report(profile, &selection, Format::Json));
}

fn file_of(chunks: impl IntoIterator<Item = Chunk>) -> Vec<u8> {
    let mut encoder = Encoder::new().unwrap();
    let framed = chunks.into_iter().flat_map(|chunk| encoder.encode(&chunk).unwrap());
    file_header().into_iter().chain(framed).collect()
}

/// The sample, and its chunks as one. Batches cannot be joined, so that has only the first.
pub fn seeds() -> Vec<Vec<u8>> {
    let (mut rest, mut merged) = (&SAMPLE[file_header().len()..], Vec::new());
    let mut has_batch = false;
    while let Some(framed) = rest.strip_prefix(&CHUNK_MARKER) {
        let (body, after) =
            framed[12..].split_at(u32::from_le_bytes(*framed.first_chunk().unwrap()) as usize);
        let mut chunk = Chunk::decode(&zstd::decode_all(body).unwrap()[..]).unwrap();
        chunk.batch = chunk.batch.filter(|_| !std::mem::replace(&mut has_batch, true));
        merged.extend(chunk.encode_to_vec());
        rest = after;
    }
    vec![SAMPLE.to_vec(), merged]
}
