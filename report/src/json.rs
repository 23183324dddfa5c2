//! The JSON report. `docs/formats.md` describes each field.

use std::collections::BTreeMap;
use std::io::{self, Write};

use safeprof_recording::Profile;
use serde::Serialize;
use serde_json::{Value, json};

use crate::analyses::calls::{self, Calls};
use crate::analyses::{io as disk_io, memory, microarch, wait};
use crate::call_tree::{StackWeights, WeightedTree};
use crate::collection::CollectionStats;
use crate::findings::{self, Finding};
use crate::functions::{self, FunctionTime};
use crate::recorded_in;
use crate::{
    Analysis, Selection, crashes, margins, percent, processes, rounded, seconds, services, trust,
};

/// The JSON schema version. It is raised when a field is removed or changes its meaning.
const SCHEMA: u32 = 1;

/// The top-level object of the JSON report.
#[derive(Serialize)]
pub struct Report<'a> {
    schema: u32,
    complete: bool,
    damaged_bytes: u64,
    findings: Vec<Finding>,
    collection: Option<Value>,
    exit_status: Option<u32>,
    elapsed_s: f64,
    coverage_pct: f64,
    cpu: Value,
    samples: Value,
    trust: Vec<trust::Trust>,
    overhead: Value,
    filter: Option<Value>,
    services: Vec<Value>,
    processes: Vec<Value>,
    functions: Vec<Function<'a>>,
    wait: Option<wait::Waits<'a>>,
    io: Option<disk_io::Io<'a>>,
    memory: Option<memory::Memory<'a>>,
    microarch: Option<microarch::Microarch<'a>>,
    calls: Option<Vec<Calls<'a>>>,
    crashes: Option<Vec<Value>>,
    diagnostics: Vec<Value>,
}

/// An entry of the report's `functions`.
#[derive(Default, Serialize)]
struct Function<'a> {
    name: &'a str,
    label: &'a str,
    module: Option<&'a str>,
    self_s: f64,
    self_pct: f64,
    samples: usize,
    error_pct: f64,
    total_s: f64,
    calls: Option<u64>,
    inlined: bool,
    file: Option<&'a str>,
    line: Option<u32>,
}

pub fn write<'a>(
    profile: &'a Profile,
    selection: &Selection,
    out: &mut dyn Write,
) -> io::Result<()> {
    let weights = StackWeights::new(&*selection.samples);
    let tree = WeightedTree::new(profile, &weights, |function| function);
    let collection = CollectionStats::new(profile);
    let unsampled = selection.unsampled_ns(&collection);
    let margins = margins::of(profile, &selection.samples, unsampled);
    let whole = selection.weight() + unsampled;
    let function = |time: &FunctionTime<'a>| {
        let ((file, line), margin) = (time.hottest_line.unzip(), margins[&time.id]);
        Function {
            name: profile.name(time.id),
            label: time.name,
            module: time.module,
            self_s: seconds(time.own),
            self_pct: rounded(percent(time.own, whole)),
            samples: margin.samples,
            error_pct: rounded(margin.error_pct),
            total_s: seconds(time.total),
            calls: None,
            inlined: time.inlined,
            file,
            line,
        }
    };
    let functions = functions::hottest(profile, &weights, &tree).iter().map(function).collect();
    let functions = with_calls(functions, &calls::find(profile));
    let report = Report { functions, ..summary(profile, selection, &collection) };
    write_pretty(&report, out)
}

pub fn write_pretty(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", safeprof_protocol::printable_json(&serde_json::to_string_pretty(value)?))
}

/// The report without its functions, which the HTML page computes for itself.
pub fn summary<'a>(
    profile: &'a Profile,
    selection: &Selection,
    collection: &CollectionStats,
) -> Report<'a> {
    let shows = |analysis| selection.shows(profile, analysis);
    Report {
        schema: SCHEMA,
        complete: profile.complete,
        damaged_bytes: profile.damaged_bytes,
        findings: findings::of(profile, selection, collection),
        collection: settings(profile),
        exit_status: profile.end.and_then(|end| end.exit_status),
        elapsed_s: seconds(collection.totals.elapsed_ns as f64),
        coverage_pct: rounded(collection.totals.coverage_pct()),
        cpu: json!({
            "target_s": seconds(collection.totals.target_cpu_ns as f64),
            "sampled_s": seconds(collection.sampled_ns),
            "unsampled_s": seconds(collection.unsampled_ns),
        }),
        samples: samples(profile, collection),
        trust: trust::of(profile, collection),
        overhead: overhead(profile, collection),
        filter: filter(selection),
        services: services(profile, selection),
        processes: processes(profile, selection),
        functions: Vec::new(),
        wait: shows(Analysis::Wait).then(|| wait::find(profile, selection)),
        io: shows(Analysis::Io).then(|| disk_io::find(profile, selection)),
        memory: shows(Analysis::Memory).then(|| memory::find(profile, selection)),
        microarch: shows(Analysis::Microarch).then(|| microarch::find(profile, selection)),
        calls: shows(Analysis::Calls).then(|| calls::find(profile)),
        crashes: crashes(profile),
        diagnostics: diagnostics(profile),
    }
}

fn filter(selection: &Selection) -> Option<Value> {
    let filter = selection.filter?;
    Some(json!({
        "description": filter.to_string(),
        "pids": filter.pids,
        "thread": filter.thread,
        "module": filter.module,
        "focus": filter.focus,
        "where": filter.labels.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "from_s": filter.from.map(|time| time.as_secs_f64()),
        "to_s": filter.to.map(|time| time.as_secs_f64()),
        "samples": selection.samples.len(),
        "sampled_s": seconds(selection.weight()),
    }))
}

fn settings(profile: &Profile) -> Option<Value> {
    let start = profile.start.as_ref()?;
    Some(json!({
        "target": start.target,
        "unix_time_s": start.unix_time_s,
        "safeprof_version": start.safeprof_version,
        "kernel": start.kernel,
        "architecture": start.architecture,
        "cpus": start.cpus,
        "analyses": recorded_in(profile).map(Analysis::name).collect::<Vec<_>>(),
        "event": start.event,
        "frequency_hz": start.frequency_hz,
        "stack_copy_bytes": start.stack_copy_bytes,
        "scope": start.scope,
        "method": start.method(),
        "level": start.level,
        "kernel_stacks": start.kernel_stacks,
        "crash_source": Some(&start.crash_source).filter(|source| !source.is_empty()),
    }))
}

fn samples(profile: &Profile, collection: &CollectionStats) -> Value {
    let by_cause = collection.lost.iter().map(|(cause, count)| (cause.key, count));
    json!({
        "taken": profile.samples.len() + profile.events.len(),
        "lost": collection.lost_samples(),
        "lost_by_cause": by_cause.collect::<BTreeMap<_, _>>(),
        "truncated": collection.cut_stacks,
        "python": profile.end.map(|end| end.interpreted_samples),
        "python_dropped": profile.end.map(|end| end.interpreted_dropped),
        "python_late": profile.end.map(|end| end.interpreted_late),
        "lowest_rate_hz": collection.rate_range_hz.map(|(lowest, _)| rounded(lowest)),
        "highest_rate_hz": collection.rate_range_hz.map(|(_, highest)| rounded(highest)),
    })
}

fn overhead(profile: &Profile, collection: &CollectionStats) -> Value {
    json!({
        "budget_pct": collection.budget_pct,
        "measured_pct": collection.overhead_pct.map(rounded),
        "kernel_s": seconds(collection.totals.kernel_cost_ns as f64),
        "others_s": seconds(collection.totals.others_cost_ns as f64),
        "own_s": seconds(collection.totals.own_cost_ns as f64),
        "sample_us": collection.sample_cost_us,
        "startup_s": profile.end.map(|end| seconds(end.startup_cost_ns as f64)),
        "finish_s": profile.end.map(|end| seconds(end.finish_cost_ns as f64)),
    })
}

fn services(profile: &Profile, selection: &Selection) -> Vec<Value> {
    let services = services::busiest(profile, &selection.samples).into_iter().map(|service| {
        json!({
            "name": service.labels.service(),
            "labels": service.labels.iter().collect::<BTreeMap<_, _>>(),
            "cpu_s": seconds(service.cpu_ns),
        })
    });
    services.collect()
}

fn processes(profile: &Profile, selection: &Selection) -> Vec<Value> {
    let processes = processes::busiest(profile, &selection.samples).into_iter().map(|process| {
        json!({
            "pid": process.pid,
            "namespace_pid": process.namespace_pid,
            "name": process.name,
            "threads": process.threads,
            "cpu_s": seconds(process.cpu_ns),
        })
    });
    processes.collect()
}

/// Adds the call counts. A probed function that was never sampled gets an entry of its own.
fn with_calls<'a>(mut functions: Vec<Function<'a>>, counted: &[Calls<'a>]) -> Vec<Function<'a>> {
    for &Calls { function: name, module, calls, .. } in counted {
        let (module, calls) = (Some(module), Some(calls));
        match functions.iter_mut().find(|it| (it.name, it.module) == (name, module)) {
            Some(function) => function.calls = calls,
            None => {
                functions.push(Function { name, label: name, module, calls, ..Function::default() })
            }
        }
    }
    functions
}

fn crashes(profile: &Profile) -> Option<Vec<Value>> {
    let crashes = crashes::examine(profile)?.into_iter().map(|crash_report| {
        json!({
            "pid": crash_report.crash.pid,
            "namespace_pid": profile.namespace_pids.get(&crash_report.crash.pid),
            "process": crash_report.process,
            "signal": crash_report.crash.signal,
            "out_of_memory": crash_report.crash.out_of_memory,
            "time_s": seconds(crash_report.since_start_ns as f64),
            "last_stack": crash_report.last_stack,
            "last_stack_age_s": crash_report.age_ns.map(|age_ns| seconds(age_ns as f64)),
        })
    });
    Some(crashes.collect())
}

fn diagnostics(profile: &Profile) -> Vec<Value> {
    let diagnostics = profile.diagnostics.iter().map(|diagnostic| {
        json!({
            "severity": diagnostic.severity,
            "code": diagnostic.code,
            "message": diagnostic.message,
            "cause": diagnostic.cause,
            "fix": diagnostic.fix,
        })
    });
    diagnostics.collect()
}
