//! The samples as columns of numbers, which a browser reads quickly.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use safeprof_protocol::printable;
use safeprof_recording::{self as recording, FunctionKind, Id, Location, Profile, Sample};
use serde::Serialize;

use crate::paths::Paths;
use crate::span::Span;
use crate::{Analysis, Selection};

/// The timeline has this many slots, and fewer where that saves much: a slot's equal samples merge.
const MAX_SLOTS: usize = 1000;
const MIN_SLOTS: usize = 200;
const SAMPLES_AT_MAX_SLOTS: usize = 1_000_000;

#[derive(Serialize)]
pub struct Stacks<'a> {
    functions: Vec<Function<'a>>,
    files: Vec<Cow<'a, str>>,
    /// A function, a file or -1, and a line.
    places: Vec<(usize, i64, u32)>,
    /// For each step, how far back its caller is; 0 for a process.
    step_caller_distances: Vec<u32>,
    step_places: Vec<u32>,
    threads: Vec<Thread<'a>>,
    series: Vec<Series>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: Cow<'a, str>,
    module: Cow<'a, str>,
    kind: &'static str,
}

#[derive(Serialize)]
struct Thread<'a> {
    pid: u32,
    tid: u32,
    name: Cow<'a, str>,
}

/// One analysis. Its columns have an entry for each slot, thread and stack that has samples.
#[derive(Default, Serialize)]
struct Series {
    analysis: &'static str,
    subject: &'static str,
    unit: &'static str,
    /// Where each slot's entries begin, and the last one's end.
    slot_starts: Vec<usize>,
    threads: Vec<u32>,
    steps: Vec<u32>,
    weights: Vec<u64>,
    counts: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Process(Id<Arc<str>>),
    Code(Location),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Named {
    Process(Id<Arc<str>>),
    Code(Id<recording::Function>),
}

impl<'a> Stacks<'a> {
    pub fn new(profile: &'a Profile, selection: &Selection, span: Span) -> io::Result<Self> {
        let (mut paths, mut series) = (Paths::new(), Vec::new());
        let places = std::cell::RefCell::new(IndexSet::<_, FxBuildHasher>::default());
        let number = |place| places.borrow_mut().insert_full(place).0 as u32;
        for analysis in Analysis::recorded_in(profile).filter(|&it| selection.shows(profile, it)) {
            let samples = selection.stacks_of(analysis);
            let process =
                |it: &Sample| number(Place::Process(profile.threads[it.thread].process_name));
            let ends =
                paths.add_under_roots(profile, &samples, process, |it| number(Place::Code(it)))?;
            series.push(Series::new(analysis, &samples, &ends, span));
        }

        let (mut functions, mut files) = (IndexSet::new(), IndexSet::new());
        let place = |place| match place {
            Place::Process(name) => (functions.insert_full(Named::Process(name)).0, -1, 0),
            Place::Code(Location { function, file, line, .. }) => (
                functions.insert_full(Named::Code(function)).0,
                file.map_or(-1, |file| files.insert_full(file).0 as i64),
                line,
            ),
        };
        let places = places.take().into_iter().map(place).collect();
        let text = |id| printable(&profile.strings[id]);
        let thread =
            |it: &recording::Thread| Thread { pid: it.pid, tid: it.tid, name: text(it.name) };
        let distances = paths.steps().zip(0..).map(|(step, at)| at - step.caller.unwrap_or(at));
        Ok(Self {
            functions: functions.into_iter().map(|it| Function::new(profile, it)).collect(),
            files: files.into_iter().map(text).collect(),
            places,
            step_caller_distances: distances.collect(),
            step_places: paths.steps().map(|step| step.key).collect(),
            threads: profile.threads.iter().map(|(_, it)| thread(it)).collect(),
            series,
        })
    }
}

impl<'a> Function<'a> {
    fn new(profile: &'a Profile, named: Named) -> Self {
        let (name, module, kind) = match named {
            Named::Process(name) => (&*profile.strings[name], None, "process"),
            Named::Code(id) => {
                let kind = match profile.functions[id].kind {
                    FunctionKind::Kernel => "kernel",
                    FunctionKind::Marker => "marker",
                    FunctionKind::State => "state",
                    FunctionKind::User => "user",
                };
                (profile.name(id), profile.module_name(id), kind)
            }
        };
        Self { name: printable(name), module: printable(module.unwrap_or_default()), kind }
    }
}

impl Series {
    fn new(analysis: Analysis, samples: &[Sample], ends: &[u32], span: Span) -> Self {
        let slots = MAX_SLOTS * SAMPLES_AT_MAX_SLOTS / samples.len().max(1);
        let mut slots = vec![Vec::new(); slots.clamp(MIN_SLOTS, MAX_SLOTS)];
        for (sample, &end) in samples.iter().zip(ends) {
            let slot = span.slot(sample.time_ns, slots.len());
            slots[slot].push(((sample.thread.index() as u32, end), sample.weight));
        }
        let mut series = Self {
            analysis: analysis.name(),
            subject: analysis.subject(),
            unit: analysis.unit(),
            slot_starts: vec![0],
            ..Self::default()
        };
        for mut slot in slots {
            slot.sort_unstable_by_key(|&(key, _)| key);
            for equal in slot.chunk_by(|a, b| a.0 == b.0) {
                let ((thread, step), _) = equal[0];
                series.threads.push(thread);
                series.steps.push(step);
                series.weights.push(equal.iter().map(|it| it.1).sum::<f64>().round() as u64);
                series.counts.push(equal.len());
            }
            series.slot_starts.push(series.steps.len());
        }
        series
    }
}
