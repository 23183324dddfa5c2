//! Exports to pprof's gzip-compressed `profile.proto`. The message types here have the fields of
//! that schema that are used.
//!
//! Concatenated protocol buffer messages merge, so each sample is written as soon as it is made.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use prost::Message;
use safeprof_protocol::printable;
use safeprof_recording::{self as recording, Id};

use crate::collection::target;
use crate::span::Span;
use crate::{Analysis, Selection};

/// pprof's top-level message.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_nanos: u64,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, repeated, tag = "13")]
    comment: Vec<u64>,
}

/// The type and the unit of a sample value, as string indexes.
#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    kind: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

/// A stack with its values and labels.
#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

/// A key and a value that are attached to a sample, as string indexes.
#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

/// An executable or a library.
#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    filename: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    /// Keeps pprof from looking for the binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

/// A stack frame.
#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

/// A function and a source line.
#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

/// A function, with its name and file as string indexes.
#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
    /// Go's profile-guided optimisation finds a call by its distance from this line.
    #[prost(uint32, tag = "5")]
    start_line: u32,
}

/// pprof's string table.
struct Strings(IndexSet<String>);

impl Strings {
    /// Interns a string, after escaping it: pprof prints names to the terminal as they are.
    fn number(&mut self, text: &str) -> u64 {
        let text = printable(text);
        self.0.get_index_of(&*text).unwrap_or_else(|| self.0.insert_full(text.into()).0) as u64
    }
}

pub fn write(
    profile: &recording::Profile,
    selection: &Selection,
    out: &mut dyn Write,
) -> io::Result<()> {
    let analysis = selection.first_analysis(profile);
    let mut sums = BTreeMap::<_, (u64, f64)>::new();
    for sample in &*selection.stacks_of(analysis) {
        let (count, weight) = sums.entry((sample.thread, sample.stack)).or_default();
        (*count, *weight) = (*count + 1, *weight + sample.weight);
    }

    let mut out = BufWriter::new(GzEncoder::new(out, Compression::fast()));
    let mut writer = Writer::new(profile, analysis);
    for ((thread, stack), (count, weight)) in sums {
        out.write_all(&writer.sample((stack, usize::MAX), count, weight, Some(thread)))?;
    }
    let unix_time_ns = profile.start.as_ref().map_or(0, |start| start.to_unix_ns(start.time_ns));
    out.write_all(&writer.finish(
        unix_time_ns,
        Span::of(profile).length_ns,
        Some(target(profile)),
    ))?;
    out.into_inner()?.finish().map(drop)
}

/// Encodes the pieces of one profile: its samples, and then the tables that they refer to.
pub struct Writer<'a> {
    profile: &'a recording::Profile,
    analysis: Analysis,
    strings: Strings,
    locations: IndexSet<recording::Location>,
}

impl<'a> Writer<'a> {
    pub fn new(profile: &'a recording::Profile, analysis: Analysis) -> Self {
        Self {
            profile,
            analysis,
            strings: Strings([String::new()].into()),
            locations: IndexSet::new(),
        }
    }

    /// Encodes the innermost frames of a stack. If there is a thread, it becomes labels.
    pub fn sample(
        &mut self,
        (stack, max_depth): (Id<recording::Stack>, usize),
        count: u64,
        weight: f64,
        thread: Option<Id<recording::Thread>>,
    ) -> Vec<u8> {
        let Self { profile, strings, locations, .. } = self;
        let frames = profile.walk(stack).take(max_depth).map(|it| profile.stacks[it].location);
        let sample = Sample {
            location_id: frames.map(|it| locations.insert_full(it).0 as u64 + 1).collect(),
            value: vec![count.cast_signed(), weight.round() as i64],
            label: thread.map(|thread| labels(profile, thread, strings)).unwrap_or_default(),
        };
        Profile { sample: vec![sample], ..Profile::default() }.encode_to_vec()
    }

    pub fn finish(
        mut self,
        time_nanos: u64,
        duration_nanos: u64,
        comment: Option<&str>,
    ) -> Vec<u8> {
        let comment = comment.map(|text| self.strings.number(text)).into_iter().collect();
        let tables = tables(self.profile, self.analysis, &self.locations, self.strings);
        Profile { time_nanos, duration_nanos, comment, ..tables }.encode_to_vec()
    }
}

fn labels(
    profile: &recording::Profile,
    thread: Id<recording::Thread>,
    strings: &mut Strings,
) -> Vec<Label> {
    let recording::Thread { pid, tid, process_name, name, .. } = profile.threads[thread];
    let labels = [
        ("pid", &*pid.to_string()),
        ("tid", &tid.to_string()),
        ("process", &profile.strings[process_name]),
        ("thread", &profile.strings[name]),
    ]
    .map(|(key, text)| Label { key: strings.number(key), text: strings.number(text) });
    labels.into()
}

fn tables(
    profile: &recording::Profile,
    analysis: Analysis,
    locations: &IndexSet<recording::Location>,
    mut strings: Strings,
) -> Profile {
    let (mut functions, mut modules) = (IndexSet::new(), IndexSet::new());
    let location = locations.iter().zip(1..).map(|(location, id)| {
        let function_id =
            functions.insert_full((location.function, location.file, location.start_line)).0 as u64
                + 1;
        let module = profile.functions[location.function].module;
        let mapping_id = module.map_or(0, |module| modules.insert_full(module).0 as u64 + 1);
        Location { id, mapping_id, line: vec![Line { function_id, line: location.line }] }
    });
    let location = location.collect();
    let function = functions.iter().zip(1..).map(|(&(function, file, start_line), id)| Function {
        id,
        start_line,
        name: strings.number(profile.label(function)),
        filename: file.map_or(0, |file| strings.number(&profile.strings[file])),
    });
    let function = function.collect();
    let mapping = modules.into_iter().zip(1..).map(|(module, id)| {
        let module = &profile.modules[module];
        let build_id: String = module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        let (filename, build_id) = (strings.number(&module.path), strings.number(&build_id));
        Mapping { id, filename, build_id, has_functions: true }
    });
    let mapping = mapping.collect();

    let unit = if analysis == Analysis::Microarch { "count" } else { analysis.describe().unit };
    let [samples, weight] = [("samples", "count"), (analysis.name(), unit)]
        .map(|(kind, unit)| ValueType { kind: strings.number(kind), unit: strings.number(unit) });
    Profile {
        sample_type: vec![samples, weight],
        mapping,
        location,
        function,
        period_type: Some(weight),
        string_table: strings.0.into_iter().collect(),
        ..Profile::default()
    }
}
