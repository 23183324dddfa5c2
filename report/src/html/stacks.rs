//! Encodes the samples for the HTML page as columns of numbers, which a browser parses quickly.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use safeprof_protocol::printable;
use safeprof_recording::{self as recording, FunctionKind, Id, Location, Profile, Sample};
use serde::Serialize;

use crate::analyses::idle::Idleness;
use crate::call_tree::CallTree;
use crate::collection::CollectionStats;
use crate::margins::{self, Margin};
use crate::recorded_in;
use crate::span::Span;
use crate::{Analysis, Selection, rounded};

/// The timeline is divided into slots, within which equal samples are merged. Large recordings get
/// fewer slots, to keep the page small.
const MAX_SLOTS: usize = 1000;
const MIN_SLOTS: usize = 200;
const SAMPLES_AT_MAX_SLOTS: usize = 1_000_000;
/// The limit on entries made by spreading waits over slots. Beyond it, a wait stays in its last
/// slot.
const MAX_SPREAD_ENTRIES: usize = 4_000_000;

/// The call tree, its names and the samples of each analysis, as the page reads them.
#[derive(Serialize)]
pub struct Stacks<'a> {
    functions: Vec<Function<'a>>,
    files: Vec<Cow<'a, str>>,
    /// Source locations: a function index, a file index or -1, and a line.
    places: Vec<(usize, i64, u32)>,
    /// For each node of the call tree, how many nodes back its caller is; 0 for a process.
    step_caller_distances: Vec<u32>,
    step_places: Vec<u32>,
    threads: Vec<Thread<'a>>,
    series: Vec<Series>,
}

/// A function, or a process at the root of the call tree.
#[derive(Serialize)]
struct Function<'a> {
    name: Cow<'a, str>,
    module: Cow<'a, str>,
    kind: &'static str,
    /// The 95% margin of error of its share of self CPU time, in the whole recording.
    error_pct: Option<f64>,
}

/// A thread in the timeline.
#[derive(Serialize)]
struct Thread<'a> {
    pid: u32,
    tid: u32,
    name: Cow<'a, str>,
}

/// The samples of one analysis. Its columns have an entry for each slot, thread and stack with
/// samples.
#[derive(Default, Serialize)]
struct Series {
    analysis: &'static str,
    subject: &'static str,
    unit: &'static str,
    /// The index of each slot's first entry, followed by the total number of entries.
    slot_starts: Vec<usize>,
    threads: Vec<u32>,
    steps: Vec<u32>,
    weights: Vec<u64>,
    counts: Vec<usize>,
    /// 1 for an idle wait. Empty for the other analyses.
    idle: Vec<u8>,
}

/// The key of a call tree node: a process name, or a source location.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Process(Id<Arc<str>>),
    Code(Location),
}

/// The key of an entry in the list of functions: a process name, or a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Named {
    Process(Id<Arc<str>>),
    Code(Id<recording::Function>),
}

impl<'a> Stacks<'a> {
    pub fn new(
        profile: &'a Profile,
        selection: &Selection,
        span: Span,
        collection: &CollectionStats,
    ) -> io::Result<Self> {
        let (mut tree, mut series) = (CallTree::new(), Vec::new());
        let places = std::cell::RefCell::new(IndexSet::<_, FxBuildHasher>::default());
        let number = |place| places.borrow_mut().insert_full(place).0 as u32;
        for analysis in recorded_in(profile).filter(|&it| selection.shows(profile, it)) {
            let samples = selection.stacks_of(analysis);
            let process =
                |it: &Sample| number(Place::Process(profile.threads[it.thread].process_name));
            let ends =
                tree.add_under_roots(profile, &samples, process, |it| number(Place::Code(it)))?;
            let idle = idle_flags(profile, selection, analysis);
            series.push(Series::new(analysis, &samples, (&ends, &idle), span));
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
        let margins = margins::of(profile, &selection.samples, selection.unsampled_ns(collection));
        let text = |id| printable(&profile.strings[id]);
        let thread =
            |it: &recording::Thread| Thread { pid: it.pid, tid: it.tid, name: text(it.name) };
        let distances = tree.steps().zip(0..).map(|(step, at)| at - step.caller.unwrap_or(at));
        Ok(Self {
            functions: functions
                .into_iter()
                .map(|it| Function::new(profile, it, &margins))
                .collect(),
            files: files.into_iter().map(text).collect(),
            places,
            step_caller_distances: distances.collect(),
            step_places: tree.steps().map(|step| step.key).collect(),
            threads: profile.threads.iter().map(|(_, it)| thread(it)).collect(),
            series,
        })
    }
}

impl<'a> Function<'a> {
    fn new(
        profile: &'a Profile,
        named: Named,
        margins: &FxHashMap<Id<recording::Function>, Margin>,
    ) -> Self {
        let (name, module, kind) = match named {
            Named::Process(name) => (&*profile.strings[name], None, "process"),
            Named::Code(id) => {
                (profile.label(id), profile.module_name(id), kind_of(profile.functions[id].kind))
            }
        };
        let margin = if let Named::Code(id) = named { margins.get(&id) } else { None };
        let error_pct = margin.map(|it| rounded(it.error_pct)).filter(|it| it.is_finite());
        Self {
            name: printable(name),
            module: printable(module.unwrap_or_default()),
            kind,
            error_pct,
        }
    }
}

pub fn kind_of(kind: FunctionKind) -> &'static str {
    match kind {
        FunctionKind::Kernel => "kernel",
        FunctionKind::Marker => "marker",
        FunctionKind::State => "state",
        FunctionKind::User => "user",
    }
}

/// For each sample of the analysis, whether it is the wait of a thread that has nothing to do.
fn idle_flags(profile: &Profile, selection: &Selection, analysis: Analysis) -> Vec<bool> {
    let idleness = (analysis == Analysis::Wait).then(|| Idleness::of(profile));
    let waits = selection.events.iter().filter(|it| it.measure.state().is_some());
    idleness.map(|idleness| waits.map(|it| idleness.is_idle(it)).collect()).unwrap_or_default()
}

impl Series {
    fn new(
        analysis: Analysis,
        samples: &[Sample],
        (ends, idle): (&[u32], &[bool]),
        span: Span,
    ) -> Self {
        let lasts = matches!(analysis, Analysis::Wait | Analysis::Io);
        let waiting = samples.iter().filter(|_| lasts).map(|it| it.weight / span.length_ns as f64);
        let entries = samples.len() + (waiting.sum::<f64>().min(1e9) as usize) * MAX_SLOTS;
        let slots = MAX_SLOTS * SAMPLES_AT_MAX_SLOTS / entries.max(1);
        let mut slots = vec![Vec::new(); slots.clamp(MIN_SLOTS, MAX_SLOTS)];
        let mut spare_entries = MAX_SPREAD_ENTRIES;
        for (at, (sample, &end)) in samples.iter().zip(ends).enumerate() {
            let key = (sample.thread.index() as u32, end, idle.get(at) == Some(&true));
            let last = span.slot(sample.time_ns, slots.len());
            let slot_ns = span.length_ns as f64 / slots.len() as f64;
            // A wait is spread back from its end over the slots in which it lasted.
            let mut room = span.since_start(sample.time_ns) as f64 - last as f64 * slot_ns;
            let mut left = sample.weight;
            for slot in (0..=last).rev() {
                let is_rest = !lasts || slot == 0 || spare_entries == 0;
                let part = if is_rest { left } else { left.min(room.max(0.0)) };
                slots[slot].push((key, part, usize::from(slot == last)));
                (left, room) = (left - part, slot_ns);
                if left <= 0.0 {
                    break;
                }
                spare_entries -= 1;
            }
        }
        let mut series = Self {
            analysis: analysis.name(),
            subject: analysis.describe().subject,
            unit: analysis.describe().unit,
            slot_starts: vec![0],
            ..Self::default()
        };
        for mut slot in slots {
            slot.sort_unstable_by_key(|&(key, ..)| key);
            for equal in slot.chunk_by(|a, b| a.0 == b.0) {
                let ((thread, step, is_idle), ..) = equal[0];
                series.idle.extend((!idle.is_empty()).then_some(u8::from(is_idle)));
                series.threads.push(thread);
                series.steps.push(step);
                series.weights.push(equal.iter().map(|it| it.1).sum::<f64>().round() as u64);
                series.counts.push(equal.iter().map(|it| it.2).sum());
            }
            series.slot_starts.push(series.steps.len());
        }
        series
    }
}
