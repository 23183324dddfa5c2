//! Builds a [`Profile`] from a recording's chunks. This is the only code that resolves the ids in a
//! file, which are untrusted.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use crate::disambiguate::Qualifier;
use crate::ids::{IdMap, nth_id};
use crate::limits::{MAX_DECODED_BYTES, MAX_INLINE_DEPTH, MAX_PROBES_READ, MemoryQuota};
use crate::reconcile::{SampledFaults, Shortfall, reconcile};
use crate::records::{
    self, Batch, Chunk, Crash, Diagnostic, Disk, FrameKind, Interval, Loss, Measure, Start,
};
use crate::symbols::{Frame, Line, NOT_SAMPLED, Symbols, Text, UNKNOWN};
use crate::table::Interner;
use crate::weights::{Weights, scale_for_skipped};
use crate::{
    Event, FunctionKind, Id, Labels, LateName, Module, Profile, ReadError, Sample, Symbolizer,
    Table, Thread, without_arguments,
};

/// The pseudo-frame appended to samples that were taken in a uprobe's trap.
pub const IN_PROBE: &str = "[probe]";
/// A sample up to this far past a probed address counts as probe overhead: an interrupt that was
/// held off during the trap is delivered just after the function's first instruction.
const PROBED_BYTES: u64 = 8;
const MAX_ANALYSES: usize = 16;
/// The values of [`Start::ns_per_period`] that keep a weight finite and above zero.
const NS_PER_PERIOD: std::ops::Range<f64> = 1e-9..1e9;

/// The state of a profile under construction. Call `add` for each chunk, then `finish`.
pub struct Builder {
    pub(crate) quota: MemoryQuota,
    profile: Profile,
    generations: BTreeMap<u32, Generation>,
    symbols: Symbols,
    threads: Interner<Thread>,
    labels: Interner<Labels>,
    /// The labels of the latest start record.
    common_labels: String,
    /// The labels for a thread's own labels and its process's name, under `common_labels`.
    known_labels: HashMap<(Option<Text>, Text), Id<Labels>>,
    // Source lines and control intervals are written after the samples that need them, so stacks
    // and samples stay unresolved until the end of the file.
    frames: Table<Frame>,
    sources: HashMap<Id<Frame>, Vec<Line>>,
    stacks: Table<FrameStack>,
    samples: Vec<FrameSample>,
    events: Vec<(FrameSample, Measure, records::Event)>,
    unknown: Unknown,
}

/// The id tables of one worker process. A replacement worker numbers its entries from 1 again.
#[derive(Default)]
struct Generation {
    strings: IdMap<Text>,
    modules: IdMap<Id<Module>>,
    frames: IdMap<Id<Frame>>,
    stacks: IdMap<Id<FrameStack>>,
    threads: IdMap<Id<Thread>>,
}

impl Generation {
    fn qualifier(
        &self,
        records::Qualifier { signature, file, is_clone }: records::Qualifier,
    ) -> Qualifier {
        Qualifier { signature: self.strings.get(signature), file: self.strings.get(file), is_clone }
    }
}

/// A stack of raw frames, before inlined functions are expanded: a frame and its caller's stack.
struct FrameStack {
    caller: Option<Id<FrameStack>>,
    frame: Id<Frame>,
}

/// A sample that has no weight yet, and whose stack is a [`FrameStack`].
struct FrameSample {
    time_ns: u64,
    thread: Id<Thread>,
    stack: Id<FrameStack>,
}

/// The `[unknown]` entries that are substituted for dangling ids.
struct Unknown {
    text: Text,
    frame: Id<Frame>,
    stack: Id<FrameStack>,
    thread: Id<Thread>,
}

impl Builder {
    pub fn new() -> Result<Self, ReadError> {
        Self::within(MemoryQuota(MAX_DECODED_BYTES))
    }

    pub(crate) fn within(mut quota: MemoryQuota) -> Result<Self, ReadError> {
        let (mut symbols, mut threads) = (Symbols::default(), Interner::default());
        let (mut frames, mut stacks) = (Table::default(), Table::default());
        let text = symbols.text(UNKNOWN, &mut quota)?;
        let frame = Frame {
            kind: FrameKind::User,
            module: None,
            name: None,
            address: 0,
            function_start: 0,
            qualifier: Qualifier::default(),
        };
        let frame = frames.push(frame, &mut quota)?;
        let stack = stacks.push(FrameStack { caller: None, frame }, &mut quota)?;
        let mut all_labels = Interner::default();
        let labels = all_labels.intern(Labels::of_thread("", "", UNKNOWN), &mut quota)?;
        let thread = Thread { pid: 0, tid: 0, process_name: text, name: text, labels };
        let thread = threads.intern(thread, &mut quota)?;
        Ok(Self {
            quota,
            profile: Profile::default(),
            generations: BTreeMap::new(),
            symbols,
            threads,
            labels: all_labels,
            common_labels: String::new(),
            known_labels: HashMap::new(),
            frames,
            sources: HashMap::new(),
            stacks,
            samples: Vec::new(),
            events: Vec::new(),
            unknown: Unknown { text, frame, stack, thread },
        })
    }

    pub fn add(&mut self, chunk: Chunk) -> Result<(), ReadError> {
        self.quota.spend::<Interval>(chunk.intervals.len())?;
        self.quota.spend::<Diagnostic>(chunk.diagnostics.len())?;
        self.quota.spend::<Loss>(chunk.losses.len())?;
        self.quota.spend::<Crash>(chunk.crashes.len())?;
        self.quota.spend::<(u64, u64)>(chunk.namespace_pids.len())?;
        chunk.start.into_iter().for_each(|start| self.add_start(start));
        self.profile.end = self.profile.end.or(chunk.end);
        self.profile.intervals.extend(chunk.intervals);
        self.profile.diagnostics.extend(chunk.diagnostics);
        self.profile.losses.extend(chunk.losses);
        self.profile.crashes.extend(chunk.crashes);
        let pids = chunk.namespace_pids.iter().map(|pids| (pids.pid, pids.inner_pid));
        self.profile.namespace_pids.extend(pids);
        let readings = chunk.readings.unwrap_or_default();
        self.quota.spend::<Disk>(readings.records())?;
        self.quota.spend::<u32>(readings.latencies.iter().map(|it| it.buckets.len()).sum())?;
        self.profile.readings.append(readings);

        let Some(batch) = chunk.batch else { return Ok(()) };
        self.quota.spend::<Generation>(1)?;
        let mut ids = self.generations.remove(&batch.generation).unwrap_or_default();
        self.add_names(&batch, &mut ids)?;
        self.add_stacks(&batch, &mut ids)?;
        self.add_samples(&batch, &ids)?;
        self.add_sources(&batch, &ids)?;
        self.generations.insert(batch.generation, ids);
        Ok(())
    }

    /// A recording that was merged from segments has a start record for each.
    fn add_start(&mut self, start: Start) {
        if start.labels != self.common_labels {
            self.common_labels = Labels::parse(&start.labels).to_string();
            self.known_labels.clear();
        }
        let Some(first) = &mut self.profile.start else { return self.profile.start = Some(start) };
        for name in start.analyses {
            if first.analyses.len() < MAX_ANALYSES && !first.analyses.contains(&name) {
                first.analyses.push(name);
            }
        }
    }

    fn labels_of(&mut self, own: Option<Text>, process: Text) -> Result<Id<Labels>, ReadError> {
        if let Some(&known) = self.known_labels.get(&(own, process)) {
            return Ok(known);
        }
        let strings = &self.symbols.strings.table;
        let own_text = own.map_or("", |own| &strings[own]);
        self.quota.spend::<u16>(self.common_labels.len() + own_text.len())?;
        let labels = Labels::of_thread(&self.common_labels, own_text, &strings[process]);
        let labels = self.labels.intern(labels, &mut self.quota)?;
        self.known_labels.insert((own, process), labels);
        Ok(labels)
    }

    fn add_names(&mut self, batch: &Batch, ids: &mut Generation) -> Result<(), ReadError> {
        let quota = &mut self.quota;
        quota.spend::<u32>(batch.strings.len() + batch.modules.len() + batch.threads.len())?;
        for (offset, text) in batch.strings.iter().enumerate() {
            ids.strings.define(batch.first_string, offset, self.symbols.text(text, quota)?);
        }
        for (offset, module) in batch.modules.iter().enumerate() {
            let id = self.symbols.module(module, quota)?;
            ids.modules.define(batch.first_module, offset, id);
            if module.modified_ns > 0 {
                self.profile.modified_ns.entry(id).or_insert(module.modified_ns);
            }
        }
        for (offset, thread) in batch.threads.iter().enumerate() {
            let &records::Thread { pid, tid, process_name, thread_name, labels } = thread;
            let text = |id| ids.strings.get(id).unwrap_or(self.unknown.text);
            let (process_name, name) = (text(process_name), text(thread_name));
            let labels = self.labels_of(ids.strings.get(labels), process_name)?;
            let thread = Thread { pid, tid, process_name, name, labels };
            let thread = self.threads.intern(thread, &mut self.quota)?;
            ids.threads.define(batch.first_thread, offset, thread);
        }
        Ok(())
    }

    fn add_stacks(&mut self, batch: &Batch, ids: &mut Generation) -> Result<(), ReadError> {
        let quota = &mut self.quota;
        for (offset, frame) in batch.frames.iter().enumerate() {
            let name = || ids.strings.get(frame.name).unwrap_or(self.unknown.text);
            let frame = Frame {
                kind: frame.kind(),
                module: ids.modules.get(frame.module),
                name: (frame.name != 0).then(name),
                address: frame.address,
                function_start: frame.address.saturating_sub(frame.function_offset),
                qualifier: frame.qualifier.map(|it| ids.qualifier(it)).unwrap_or_default(),
            };
            ids.frames.define(batch.first_frame, offset, self.frames.push(frame, quota)?);
        }
        let stacks = batch.stack_caller_distances.iter().zip(&batch.stack_frames);
        for (offset, (&distance, &frame)) in stacks.enumerate() {
            // Only a stack that is already defined can be a caller, so there are no cycles.
            let caller = nth_id(batch.first_stack, offset)
                .and_then(|id| ids.stacks.get(id.checked_sub(distance)?))
                .unwrap_or(self.unknown.stack);
            let stack = FrameStack {
                caller: (distance != 0).then_some(caller),
                frame: ids.frames.get(frame).unwrap_or(self.unknown.frame),
            };
            ids.stacks.define(batch.first_stack, offset, self.stacks.push(stack, quota)?);
        }
        Ok(())
    }

    fn add_samples(&mut self, batch: &Batch, ids: &Generation) -> Result<(), ReadError> {
        self.quota.spend::<(FrameSample, Sample)>(batch.sample_stacks.len())?;
        for (time_us, thread, stack) in batch.samples() {
            self.samples.push(FrameSample {
                time_ns: time_us.saturating_mul(1000),
                thread: ids.threads.get(thread).unwrap_or(self.unknown.thread),
                stack: ids.stacks.get(stack).unwrap_or(self.unknown.stack),
            });
        }
        self.quota
            .spend::<(FrameSample, Event, records::Event, SampledFaults)>(batch.events.len())?;
        for event in batch.events.iter().filter(|event| event.amount > 0) {
            // Skip the kinds of measure that a later version has added.
            let Ok(measure) = Measure::try_from(event.measure) else { continue };
            let sample = FrameSample {
                time_ns: event.time_us.saturating_mul(1000),
                thread: ids.threads.get(event.thread).unwrap_or(self.unknown.thread),
                stack: ids.stacks.get(event.stack).unwrap_or(self.unknown.stack),
            };
            self.events.push((sample, measure, *event));
        }
        Ok(())
    }

    fn add_sources(&mut self, batch: &Batch, ids: &Generation) -> Result<(), ReadError> {
        for source in &batch.sources {
            let Some(frame) = ids.frames.get(source.frame) else { continue };
            self.quota.spend::<Line>(source.lines.len())?;
            let lines = source.lines.iter().take(MAX_INLINE_DEPTH).map(|line| Line {
                function: ids.strings.get(line.function),
                file: ids.strings.get(line.file),
                line: line.line,
                start_line: line.start_line,
                qualifier: line.qualifier.map(|it| ids.qualifier(it)),
            });
            self.sources.insert(frame, lines.collect());
        }
        Ok(())
    }

    /// Asks `symbolizer` for the names and source lines of the user frames that have no lines.
    pub fn add_late_lines(&mut self, symbolizer: Symbolizer) -> Result<(), ReadError> {
        let mut without_lines = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (id, frame) in self.frames.iter().filter(|(id, _)| !self.sources.contains_key(id)) {
            if let (FrameKind::User, Some(module)) = (frame.kind, frame.module) {
                without_lines.entry(module).or_default().entry(frame.address).or_default().push(id);
            }
        }
        for (module, frames) in without_lines {
            let addresses: Vec<_> = frames.keys().copied().collect();
            for late in symbolizer(&self.symbols.modules.table[module], &addresses) {
                let mut text = |text: Option<String>| {
                    text.map(|text| self.symbols.text(&text, &mut self.quota)).transpose()
                };
                let mut line = Line { file: text(late.file)?, line: late.line, ..Line::default() };
                if let Some(LateName { text: name, signature, file, is_clone }) = late.function {
                    line.function = text(Some(name))?;
                    line.qualifier = Some(Qualifier {
                        signature: text(signature)?,
                        file: text(file)?,
                        is_clone,
                    });
                }
                for &frame in frames.get(&late.address).into_iter().flatten() {
                    self.quota.spend::<Line>(1)?;
                    let lines = self.sources.entry(frame).or_default();
                    let keeps_its_name = lines.is_empty() && self.frames[frame].name.is_some();
                    let line = Line { function: line.function.filter(|_| !keeps_its_name), ..line };
                    lines.extend((lines.len() < MAX_INLINE_DEPTH).then_some(line));
                }
            }
        }
        Ok(())
    }

    /// For each stack, whether it was sampled in a uprobe's trap or just after it.
    fn in_probes(&self) -> Vec<bool> {
        let probes = self.profile.readings.probes.iter().take(MAX_PROBES_READ);
        let mut in_probes = Vec::new();
        for (_, stack) in self.stacks.iter() {
            let frame = &self.frames[stack.frame];
            let module = frame.module.map(|module| self.symbols.modules.table[module].base_name());
            in_probes.push(match frame.kind {
                FrameKind::Kernel => {
                    stack.caller.and_then(|it| in_probes.get(it.index())) == Some(&true)
                }
                _ => probes.clone().any(|probe| {
                    frame.address.wrapping_sub(probe.address) <= PROBED_BYTES
                        && module == Some(&probe.module)
                }),
            });
        }
        in_probes
    }

    /// Expands inlined functions, weights the samples and removes the command's arguments.
    pub fn finish(mut self) -> Result<Profile, ReadError> {
        let in_probes = self.in_probes();
        let quota = &mut self.quota;
        let lines = |id| self.sources.get(&id).map_or(&[][..], Vec::as_slice);
        let frames = self.frames.iter().map(|(id, frame)| (frame, lines(id)));
        let locations = self.symbols.locations(frames, quota)?;

        let mut expanded = Vec::new();
        for (_, stack) in self.stacks.iter() {
            let mut innermost = stack.caller.and_then(|caller| *expanded.get(caller.index())?);
            let address = self.frames[stack.frame].address;
            for &location in locations.get(stack.frame.index()).into_iter().flatten() {
                innermost = Some(self.symbols.call(innermost, (location, address), quota)?);
            }
            expanded.push(innermost);
        }

        self.profile.intervals.sort_by_key(|interval| interval.start_ns);
        let (weights, scales) =
            (Weights::new(&self.profile), Weights::of_analysis_events(&self.profile));
        let for_skipped = scale_for_skipped(&self.profile.intervals);
        let mut with_states = HashMap::new();
        let mut resolve = |FrameSample { time_ns, thread, stack },
                           weight: f64,
                           state: Option<&'static str>| {
            let Some(&Some(mut stack)) = expanded.get(stack.index()) else { return Ok(None) };
            if let Some(state) = state {
                stack = match with_states.entry((stack, state)) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => {
                        let leaf = self.symbols.pseudo_frame(state, FunctionKind::State, quota)?;
                        *new.insert(self.symbols.call(Some(stack), (leaf, 0), quota)?)
                    }
                };
            }
            Ok::<_, ReadError>(Some(Sample {
                time_ns,
                weight: weight * for_skipped,
                thread,
                stack,
            }))
        };
        let (mut samples, mut events) = (Vec::with_capacity(self.samples.len()), Vec::new());
        for sample in self.samples {
            let state = (in_probes.get(sample.stack.index()) == Some(&true)).then_some(IN_PROBE);
            let weight = weights.at(sample.time_ns);
            samples.extend(resolve(sample, weight, state)?);
        }
        let ns_per_period = self.profile.start.as_ref().map(|start| start.ns_per_period);
        let ns_per_period = ns_per_period.filter(|it| NS_PER_PERIOD.contains(it)).unwrap_or(1.0);
        for (sample, _, event) in self.events.extract_if(.., |it| it.1 == Measure::Period) {
            samples.extend(resolve(sample, event.amount as f64 * ns_per_period, None)?);
        }
        let seen =
            |(sample, measure, event): &(FrameSample, Measure, records::Event)| SampledFaults {
                pid: self.threads.table[sample.thread].pid,
                time_ns: sample.time_ns,
                faults: event.faults as f64,
                scale: if measure.state().is_some() {
                    1.0
                } else {
                    scales.scale_at(sample.time_ns)
                },
            };
        let mut seen: Vec<_> = self.events.iter().map(seen).collect();
        // The kernel's counts include the segments that were skipped.
        let residents = if for_skipped > 1.0 { &[][..] } else { &self.profile.readings.residents };
        let shortfalls = reconcile(&mut seen, residents);
        for ((sample, measure, event), SampledFaults { scale, .. }) in
            self.events.into_iter().zip(seen)
        {
            let sample = resolve(sample, event.amount as f64 * scale, measure.state())?;
            events.extend(sample.map(|sample| Event { measure, sample }));
        }
        let page_bytes = self.profile.start.as_ref().map_or(0, |start| start.page_bytes);
        let names: HashMap<_, _> =
            self.profile.readings.residents.iter().map(|it| (it.pid, &it.name)).collect();
        let no_labels = self.threads.table[self.unknown.thread].labels;
        let labels_by_pid: HashMap<_, _> =
            self.threads.table.iter().map(|(_, it)| (it.pid, it.labels)).collect();
        for Shortfall { pid, time_ns, faults } in shortfalls.into_iter().filter(|_| page_bytes > 0)
        {
            let name = self.symbols.text(names.get(&pid).map_or(UNKNOWN, |name| name), quota)?;
            let labels = labels_by_pid.get(&pid).copied().unwrap_or(no_labels);
            let thread = Thread { pid, tid: pid, process_name: name, name, labels };
            let thread = self.threads.intern(thread, quota)?;
            let leaf = self.symbols.pseudo_frame(NOT_SAMPLED, FunctionKind::User, quota)?;
            let (stack, weight) =
                (self.symbols.call(None, (leaf, 0), quota)?, faults * f64::from(page_bytes));
            events.push(Event {
                measure: Measure::Faulted,
                sample: Sample { time_ns, weight, thread, stack },
            });
        }
        if let Some(start) = self.profile.start.as_mut().filter(|start| start.has_command()) {
            let shown = without_arguments(&start.target);
            self.profile.command = Some(std::mem::replace(&mut start.target, shown));
        }
        Ok(Profile {
            complete: self.profile.end.is_some(),
            samples,
            events,
            threads: self.threads.table,
            labels: self.labels.table,
            stacks: self.symbols.stacks,
            functions: self.symbols.functions.table,
            modules: self.symbols.modules.table,
            strings: self.symbols.strings.table,
            ..self.profile
        })
    }
}
