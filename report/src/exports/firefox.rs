//! Exports to the Firefox Profiler's processed profile format.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use fxprof_processed_profile::{
    self as firefox, CategoryColor, CpuDelta, Frame, FrameFlags, FrameInfo, ReferenceTimestamp,
    SamplingInterval, StackHandle, ThreadHandle, Timestamp, WeightType,
};
use safeprof_protocol::printable;
use safeprof_recording::{Function, FunctionKind, Id, Profile, Sample, Thread};
use serde_json::Value;

use crate::call_tree::{CallTree, Step};
use crate::collection::target;
use crate::span::Span;
use crate::{Analysis, Selection};

/// The key of a call tree node. Threads are the roots, since the format keeps stacks per thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Thread(Id<Thread>),
    Function(Id<Function>),
}

pub fn write(profile: &Profile, selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    let analysis = selection.first_analysis(profile);
    let samples = selection.stacks_of(analysis);
    let mut tree = CallTree::new();
    let thread = |sample: &Sample| Key::Thread(sample.thread);
    let ends = tree.add_under_roots(profile, &samples, thread, |it| Key::Function(it.function))?;

    let mut export = empty(profile);
    let stacks = add_stacks(profile, analysis, &tree, &mut export);
    let span = Span::of(profile);
    // The crate accepts only integer weights, which would be whole milliseconds, but the format
    // allows fractions. So each sample gets its index as its weight, which is replaced in the JSON.
    for ((sample, end), index) in samples.iter().zip(ends).zip(0..i32::MAX) {
        let Some((thread, stack)) = stacks[end as usize] else { continue };
        let time = Timestamp::from_nanos_since_reference(span.since_start(sample.time_ns));
        let cpu_ns = if analysis == Analysis::Cpu { sample.weight as u64 } else { 0 };
        export.add_sample(thread, time, stack, CpuDelta::from_nanos(cpu_ns), index);
    }
    let mut json = serde_json::to_value(export)?;
    let unit = if analysis.measures_time() { 1e6 } else { 1.0 };
    for thread in json["threads"].as_array_mut().into_iter().flatten() {
        for weight in thread["samples"]["weight"].as_array_mut().into_iter().flatten() {
            let sample = weight.as_u64().and_then(|index| samples.get(index as usize));
            *weight = Value::from(sample.map_or(0.0, |sample| sample.weight.round() / unit));
        }
    }
    serde_json::to_writer(&mut *out, &json)?;
    writeln!(out)
}

fn empty(profile: &Profile) -> firefox::Profile {
    let start = profile.start.clone().unwrap_or_default();
    let mut export = firefox::Profile::new(
        &printable(target(profile)),
        ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_secs(start.unix_time_s)),
        SamplingInterval::from_nanos(1_000_000_000 / u64::from(start.frequency_hz.max(1))),
    );
    export.set_symbolicated(true);
    export
}

/// Adds the tree's threads and stacks to the export, and returns their handles for each step.
fn add_stacks(
    profile: &Profile,
    analysis: Analysis,
    tree: &CallTree<Key>,
    export: &mut firefox::Profile,
) -> Vec<Option<(ThreadHandle, Option<StackHandle>)>> {
    let user = export.add_category("User", CategoryColor::Yellow);
    let kernel = export.add_category("Kernel", CategoryColor::Orange);
    let zero = Timestamp::from_nanos_since_reference(0);
    let mut processes = HashMap::new();
    let mut stacks: Vec<Option<(ThreadHandle, Option<StackHandle>)>> = Vec::new();
    for Step { caller, key } in tree.steps() {
        let stack = match key {
            Key::Thread(thread) => {
                let Thread { pid, tid, process_name, name, .. } = profile.threads[thread];
                let process = *processes.entry((pid, process_name)).or_insert_with(|| {
                    export.add_process(&printable(&profile.strings[process_name]), pid, zero)
                });
                let thread = export.add_thread(process, tid, zero, pid == tid);
                export.set_thread_name(thread, &printable(&profile.strings[name]));
                export.set_thread_samples_weight_type(thread, weight_type(analysis));
                Some((thread, None))
            }
            Key::Function(function) => {
                caller.and_then(|it| stacks[it as usize]).map(|(thread, caller)| {
                    let is_kernel = profile.functions[function].kind == FunctionKind::Kernel;
                    let frame = FrameInfo {
                        frame: Frame::Label(
                            export.intern_string(&printable(profile.label(function))),
                        ),
                        category_pair: if is_kernel { kernel } else { user }.into(),
                        flags: FrameFlags::empty(),
                    };
                    let frame = export.intern_frame(thread, frame);
                    (thread, Some(export.intern_stack(thread, caller, frame)))
                })
            }
        };
        stacks.push(stack);
    }
    stacks
}

fn weight_type(analysis: Analysis) -> WeightType {
    match analysis {
        Analysis::Cpu | Analysis::Wait | Analysis::Io => WeightType::TracingMs,
        Analysis::Memory => WeightType::Bytes,
        Analysis::Microarch | Analysis::Calls => WeightType::Samples,
    }
}
