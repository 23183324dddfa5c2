//! Redacts a recording for `safeprof bundle`, by replacing the user's names with pseudonyms.
//!
//! It fails closed. A field that this version does not know is dropped when its chunk is decoded. A
//! record that can hold text is rebuilt field by field, so a new field does not compile until it is
//! handled here. Only records that are `Copy`, and so hold no text, pass unchanged.

mod allowlist;
mod pseudonyms;

use std::collections::HashSet;

use safeprof_policy::Analysis;
use safeprof_policy::pmu::Counter;
use safeprof_protocol::Code;
use safeprof_recording::Labels;
use safeprof_recording::records::{
    Batch, Chunk, Count, Crash, Diagnostic, Disk, Latencies, Module, Probe, Readings, Resident,
    Source, Start, Throttling, Traffic,
};

use self::allowlist::{PMUS, SETTINGS, SEVERITIES, SIGNALS, SYSTEM_DIRECTORIES, SYSTEM_MODULES};
pub use self::pseudonyms::Pseudonyms;

/// The state for redacting one recording, chunk by chunk.
pub struct Redactor<'a> {
    pseudonyms: &'a Pseudonyms,
    /// The system libraries seen so far, by worker generation and module id.
    system_modules: HashSet<(u32, u64)>,
}

impl<'a> Redactor<'a> {
    pub fn new(pseudonyms: &'a Pseudonyms) -> Self {
        Self { pseudonyms, system_modules: HashSet::new() }
    }

    /// Redacts a chunk. Chunks must be passed in file order.
    pub fn chunk(&mut self, it: Chunk) -> Chunk {
        Chunk {
            start: it.start.map(|start| self.start(start)),
            intervals: numbers(it.intervals),
            diagnostics: it.diagnostics.iter().map(|it| self.diagnostic(it)).collect(),
            batch: it.batch.map(|batch| self.batch(batch)),
            losses: numbers(it.losses),
            end: numbers(Vec::from_iter(it.end)).pop(),
            crashes: it.crashes.iter().map(|crash| self.crash(crash)).collect(),
            namespace_pids: numbers(it.namespace_pids),
            readings: it.readings.map(|readings| self.readings(readings)),
            summary: None,
        }
    }

    /// A diagnostic's texts may contain any name, so they are replaced by the catalogue's generic
    /// ones.
    fn diagnostic(&self, it: &Diagnostic) -> Diagnostic {
        let code = Code::from_name(&it.code);
        Diagnostic {
            time_ns: it.time_ns,
            severity: self.pseudonyms.word(&it.severity, SEVERITIES),
            code: code.map_or_else(|| self.pseudonyms.name(&it.code), |code| code.name().into()),
            message: code.map_or("Unknown diagnostic code.", Code::summary).into(),
            cause: code.map_or("", Code::cause).into(),
            fix: code.map_or("", Code::fix).into(),
        }
    }

    fn start(&self, it: Start) -> Start {
        let setting = |text: &String| self.pseudonyms.word(text, SETTINGS);
        let analysis =
            |name: &String| self.pseudonyms.word(name, &Analysis::ALL.map(Analysis::name));
        Start {
            time_ns: it.time_ns,
            unix_time_s: it.unix_time_s,
            safeprof_version: self.pseudonyms.version(&it.safeprof_version),
            target: self.pseudonyms.command(&it.target),
            kernel: self.pseudonyms.version(&it.kernel),
            architecture: setting(&it.architecture),
            cpus: it.cpus,
            is_launched: it.is_launched,
            budget_ppm: it.budget_ppm,
            frequency_hz: it.frequency_hz,
            stack_copy_bytes: it.stack_copy_bytes,
            event: setting(&it.event),
            scope: setting(&it.scope),
            method: setting(&it.method),
            level: setting(&it.level),
            kernel_stacks: it.kernel_stacks,
            crash_source: setting(&it.crash_source),
            sample_cost_ns: it.sample_cost_ns,
            analyses: it.analyses.iter().map(analysis).collect(),
            probe_cost_ns: it.probe_cost_ns,
            page_bytes: it.page_bytes,
            unix_time_ns: it.unix_time_ns,
            labels: self.labels(&it.labels),
            ns_per_period: it.ns_per_period,
        }
    }

    /// Only the names of safeprof's own labels are kept.
    fn labels(&self, text: &str) -> String {
        let known = [Labels::HOST, Labels::UNIT, Labels::CONTAINER, Labels::POD, Labels::NAMESPACE];
        let (all, mut kept) = (Labels::parse(text), Labels::default());
        for name in known {
            all.get(name)
                .into_iter()
                .for_each(|value| kept.set(name, &self.pseudonyms.name(value)));
        }
        kept.to_string()
    }

    fn crash(&self, it: &Crash) -> Crash {
        Crash {
            time_ns: it.time_ns,
            pid: it.pid,
            tid: it.tid,
            process: self.pseudonyms.name(&it.process),
            signal: self.pseudonyms.word(&it.signal, SIGNALS),
            earlier_name: self.pseudonyms.name(&it.earlier_name),
            out_of_memory: it.out_of_memory,
        }
    }

    fn batch(&mut self, it: Batch) -> Batch {
        let modules = it.modules.iter().zip(u64::from(it.first_module)..);
        let system = modules.filter(|(module, _)| is_system_library(&module.path));
        self.system_modules.extend(system.map(|(_, id)| (it.generation, id)));
        let frames = it.frames.iter();
        let public: HashSet<_> = frames
            .filter(|frame| self.system_modules.contains(&(it.generation, frame.module.into())))
            .map(|frame| u64::from(frame.name))
            .collect();
        let labels: HashSet<_> = it.threads.iter().map(|thread| u64::from(thread.labels)).collect();
        let strings = it.strings.into_iter().zip(u64::from(it.first_string)..);
        let string = |(text, id): (String, u64)| match id {
            _ if labels.contains(&id) => self.labels(&text),
            _ if public.contains(&id) => text,
            _ => self.pseudonyms.name(&text),
        };
        let source = |it: Source| Source { frame: it.frame, lines: numbers(it.lines) };
        Batch {
            generation: it.generation,
            first_string: it.first_string,
            strings: strings.map(string).collect(),
            first_module: it.first_module,
            modules: it.modules.into_iter().map(|module| self.module(module)).collect(),
            first_frame: it.first_frame,
            frames: numbers(it.frames),
            first_stack: it.first_stack,
            stack_caller_distances: numbers(it.stack_caller_distances),
            stack_frames: numbers(it.stack_frames),
            first_thread: it.first_thread,
            threads: numbers(it.threads),
            sample_time_steps_us: numbers(it.sample_time_steps_us),
            sample_threads: numbers(it.sample_threads),
            sample_stacks: numbers(it.sample_stacks),
            sources: it.sources.into_iter().map(source).collect(),
            events: numbers(it.events),
        }
    }

    /// The build id is replaced and the time dropped, since either would identify the program.
    fn module(&self, Module { path, build_id, modified_ns: _ }: Module) -> Module {
        let is_kept = build_id.is_empty() || is_system_library(&path);
        let build_id = if is_kept { build_id } else { self.pseudonyms.bytes(&build_id) };
        Module { path: self.pseudonyms.path(&path), build_id, modified_ns: 0 }
    }

    fn readings(&self, it: Readings) -> Readings {
        let name = |text: &str| self.pseudonyms.name(text);
        let resident = |it: Resident| Resident {
            time_ns: it.time_ns,
            pid: it.pid,
            name: name(&it.name),
            bytes: it.bytes,
            peak_bytes: it.peak_bytes,
            faults: it.faults,
        };
        let traffic = |it: Traffic| Traffic {
            time_ns: it.time_ns,
            pid: it.pid,
            name: name(&it.name),
            is_target: it.is_target,
            read_bytes: it.read_bytes,
            written_bytes: it.written_bytes,
            disk_read_bytes: it.disk_read_bytes,
            disk_written_bytes: it.disk_written_bytes,
            device: it.device,
        };
        let disk = |it: Disk| Disk {
            time_ns: it.time_ns,
            length_ns: it.length_ns,
            device: it.device,
            name: name(&it.name),
            requests: it.requests,
            read_bytes: it.read_bytes,
            written_bytes: it.written_bytes,
            busy_ns: it.busy_ns,
            request_ns: it.request_ns,
        };
        let latencies = |it: Latencies| Latencies {
            time_ns: it.time_ns,
            device: it.device,
            buckets: numbers(it.buckets),
        };
        let count = |it: Count| Count {
            pmu: self.pseudonyms.word(&it.pmu, PMUS),
            counter: self.pseudonyms.word(&it.counter, &Counter::ALL.map(Counter::name)),
            probe: it.probe,
            value: it.value,
            running_ns: it.running_ns,
            cpu_ns: it.cpu_ns,
        };
        let probe = |it: Probe| Probe {
            id: it.id,
            module: name(&it.module),
            function: name(&it.function),
            address: it.address,
            is_late: it.is_late,
        };
        let throttling = |it: Throttling| Throttling {
            time_ns: it.time_ns,
            cgroup: name(&it.cgroup),
            limit_millicpus: it.limit_millicpus,
            periods: it.periods,
            throttled_periods: it.throttled_periods,
            throttled_ns: it.throttled_ns,
        };
        Readings {
            throttling: it.throttling.into_iter().map(throttling).collect(),
            residents: it.residents.into_iter().map(resident).collect(),
            traffic: it.traffic.into_iter().map(traffic).collect(),
            disks: it.disks.into_iter().map(disk).collect(),
            latencies: it.latencies.into_iter().map(latencies).collect(),
            counts: it.counts.into_iter().map(count).collect(),
            probes: it.probes.into_iter().map(probe).collect(),
        }
    }
}

/// Passes records through unchanged. The `Copy` bound stops compiling if one of them gains a
/// string.
fn numbers<T: Copy>(records: Vec<T>) -> Vec<T> {
    records
}

fn is_system_library(path: &str) -> bool {
    SYSTEM_DIRECTORIES.iter().any(|directory| path.starts_with(directory))
        && path.rsplit_once('/').is_some_and(|(_, name)| SYSTEM_MODULES.contains(&name))
}
