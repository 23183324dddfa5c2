//! Rewrites a recording so that it takes less space. Of all that reports show, it loses only the
//! samples of single instructions.
//!
//! The many small chunks become three. Frames that differ only in their address become one, unless
//! the address is still needed to look up a name or a line. Whatever no sample uses is left out.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use crate::Labels;
use crate::ids::{IdMap, nth_id};
use crate::records::{Batch, Chunk, Event, Frame, FrameKind, Line, Qualifier, Source, Thread};

/// Sample times are rounded down to this, which saves a byte on each.
const TIME_STEP_US: u64 = 1000;

/// Compacts a recording's chunks, and keeps only the samples of threads whose labels are wanted.
pub fn compact(chunks: Vec<Chunk>, is_wanted: &dyn Fn(&Labels) -> bool) -> Vec<Chunk> {
    let (mut rest, mut input) = (Chunk::default(), Input::default());
    for chunk in chunks {
        rest.start = rest.start.or(chunk.start);
        rest.end = rest.end.or(chunk.end);
        rest.intervals.extend(chunk.intervals);
        rest.diagnostics.extend(chunk.diagnostics);
        rest.losses.extend(chunk.losses);
        rest.crashes.extend(chunk.crashes);
        rest.namespace_pids.extend(chunk.namespace_pids);
        chunk.readings.into_iter().for_each(|it| rest.readings.get_or_insert_default().append(it));
        chunk.batch.into_iter().for_each(|batch| input.add(batch));
    }
    let common = rest.start.as_ref().map_or("", |start| &start.labels);
    let threads: Vec<_> =
        input.threads.iter().map(|it| is_wanted(&input.labels(common, it))).collect();
    let is_kept = |thread: u32| get(&threads, thread).copied().unwrap_or(true);
    input.samples.retain(|&(_, thread, _)| is_kept(thread));
    input.events.retain(|event| is_kept(event.thread));
    let batches = input.compacted().map(|batch| Chunk { batch: Some(batch), ..Chunk::default() });
    std::iter::once(rest).chain(batches).collect()
}

/// The batches of all generations, with their ids translated into one space. The id of an entry is
/// its index plus one, and 0 means that there is none or that it was never defined.
#[derive(Default)]
pub(crate) struct Input {
    generations: BTreeMap<u32, Ids>,
    strings: Vec<String>,
    modules: Vec<crate::records::Module>,
    frames: Vec<(Frame, Vec<Line>)>,
    /// The number of lines that frames have been given.
    lines: usize,
    /// Each stack's caller and innermost frame. A caller has a lower id.
    stacks: Vec<(u32, u32)>,
    threads: Vec<Thread>,
    /// Each sample's time in microseconds, thread and stack.
    pub samples: Vec<(u64, u32, u32)>,
    pub events: Vec<Event>,
}

/// The translation of one generation's ids.
#[derive(Default)]
struct Ids {
    strings: IdMap<u32>,
    modules: IdMap<u32>,
    frames: IdMap<u32>,
    stacks: IdMap<u32>,
    threads: IdMap<u32>,
}

impl Input {
    /// The samples and events, with only the names and stacks that they use.
    pub fn compacted(&self) -> [Batch; 2] {
        Output::of(self)
    }

    pub fn entries(&self) -> usize {
        let names = self.strings.len() + self.modules.len() + self.threads.len();
        self.generations.len()
            + names
            + self.frames.len()
            + self.lines
            + self.stacks.len()
            + self.samples.len()
    }

    pub fn add(&mut self, batch: Batch) {
        let ids = self.generations.entry(batch.generation).or_default();
        let samples: Vec<_> = batch.samples().collect();
        for (offset, text) in batch.strings.into_iter().enumerate() {
            ids.strings.define(batch.first_string, offset, push(&mut self.strings, text));
        }
        for (offset, module) in batch.modules.into_iter().enumerate() {
            ids.modules.define(batch.first_module, offset, push(&mut self.modules, module));
        }
        let string = &mut |id| ids.strings.get(id).unwrap_or(0);
        for (offset, frame) in batch.frames.into_iter().enumerate() {
            let module = ids.modules.get(frame.module).unwrap_or(0);
            let frame = (Frame { module, ..frame_with(frame, string) }, Vec::new());
            ids.frames.define(batch.first_frame, offset, push(&mut self.frames, frame));
        }
        for Source { frame, lines } in batch.sources {
            let index = ids.frames.get(frame).and_then(|id| id.checked_sub(1));
            if let Some((_, known)) = index.and_then(|index| self.frames.get_mut(index as usize)) {
                self.lines += lines.len();
                *known = lines.into_iter().map(|line| line_with(line, string)).collect();
            }
        }
        for (offset, thread) in batch.threads.into_iter().enumerate() {
            let thread = thread_with(thread, string);
            ids.threads.define(batch.first_thread, offset, push(&mut self.threads, thread));
        }
        let stacks = batch.stack_caller_distances.into_iter().zip(batch.stack_frames);
        for (offset, (distance, frame)) in stacks.enumerate() {
            let caller = nth_id(batch.first_stack, offset).and_then(|id| id.checked_sub(distance));
            let caller = match caller.and_then(|id| ids.stacks.get(id)) {
                _ if distance == 0 => 0,
                known => known.unwrap_or_else(|| push(&mut self.stacks, (0, 0))),
            };
            let stack = (caller, ids.frames.get(frame).unwrap_or(0));
            ids.stacks.define(batch.first_stack, offset, push(&mut self.stacks, stack));
        }
        let thread = |id| ids.threads.get(id).unwrap_or(0);
        let stack = |id| ids.stacks.get(id).unwrap_or(0);
        self.samples.extend(samples.into_iter().map(|it| (it.0, thread(it.1), stack(it.2))));
        let event = |it: Event| Event { thread: thread(it.thread), stack: stack(it.stack), ..it };
        self.events.extend(batch.events.into_iter().map(event));
    }

    fn labels(&self, common: &str, thread: &Thread) -> Labels {
        let text = |id| get(&self.strings, id).map_or("", String::as_str);
        Labels::of_thread(common, text(thread.labels), text(thread.process_name))
    }
}

/// The new tables, in which equal entries are one.
struct Output<'a> {
    input: &'a Input,
    strings: Interned<&'a str>,
    modules: Interned<(&'a str, &'a [u8], u64)>,
    frames: Interned<(Frame, Vec<Line>)>,
    stacks: Interned<(u32, u32)>,
    threads: Interned<Thread>,
    /// The new id of each frame and stack of the input, once it is known.
    new_frames: HashMap<u32, u32>,
    new_stacks: HashMap<u32, u32>,
}

impl<'a> Output<'a> {
    /// Returns the names and frames, and the samples with their stacks. They compress better apart.
    fn of(input: &'a Input) -> [Batch; 2] {
        let (strings, modules, frames, stacks, threads, new_frames, new_stacks) =
            Default::default();
        let mut new =
            Self { input, strings, modules, frames, stacks, threads, new_frames, new_stacks };
        let mut samples = input.samples.clone();
        samples.sort_by_key(|&(time_us, ..)| time_us);
        for (time_us, thread, stack) in &mut samples {
            *time_us -= *time_us % TIME_STEP_US;
            (*thread, *stack) = (new.thread(*thread), new.stack(*stack));
        }
        let event =
            |it: &Event| Event { thread: new.thread(it.thread), stack: new.stack(it.stack), ..*it };
        let events = input.events.iter().map(event).collect();

        let (frames, lines): (Vec<_>, Vec<_>) = new.frames.entries.into_iter().unzip();
        let sources = (1..).zip(lines).map(|(frame, lines)| Source { frame, lines });
        let module = |(path, id, modified_ns): (&str, &[u8], u64)| crate::records::Module {
            path: path.into(),
            build_id: id.into(),
            modified_ns,
        };
        let names = Batch {
            first_string: 1,
            strings: new.strings.entries.into_iter().map(Into::into).collect(),
            first_module: 1,
            modules: new.modules.entries.into_iter().map(module).collect(),
            first_frame: 1,
            frames,
            sources: sources.filter(|source| !source.lines.is_empty()).collect(),
            first_thread: 1,
            threads: new.threads.entries,
            ..Batch::default()
        };
        let distance =
            |(id, &(caller, _)): (u32, &(u32, u32))| if caller == 0 { 0 } else { id - caller };
        let mut stacks = Batch {
            first_stack: 1,
            stack_caller_distances: (1..).zip(&new.stacks.entries).map(distance).collect(),
            stack_frames: new.stacks.entries.iter().map(|&(_, frame)| frame).collect(),
            events,
            ..Batch::default()
        };
        stacks.set_samples(&samples);
        [names, stacks]
    }

    fn string(&mut self, id: u32) -> u32 {
        get(&self.input.strings, id).map_or(0, |text| self.strings.intern(text))
    }

    fn thread(&mut self, id: u32) -> u32 {
        let Some(&thread) = get(&self.input.threads, id) else { return 0 };
        let thread = thread_with(thread, &mut |id| self.string(id));
        self.threads.intern(thread)
    }

    fn stack(&mut self, id: u32) -> u32 {
        let (mut missing, mut at) = (Vec::new(), id);
        while let Some(&(caller, frame)) = get(&self.input.stacks, at)
            && !self.new_stacks.contains_key(&at)
        {
            missing.push((at, frame));
            at = caller;
        }
        let mut caller = self.new_stacks.get(&at).copied().unwrap_or(0);
        for (id, frame) in missing.into_iter().rev() {
            let frame = self.frame(frame);
            caller = self.stacks.intern((caller, frame));
            self.new_stacks.insert(id, caller);
        }
        caller
    }

    fn frame(&mut self, id: u32) -> u32 {
        if let Some(&known) = self.new_frames.get(&id) {
            return known;
        }
        let Some((frame, lines)) = get(&self.input.frames, id) else { return 0 };
        let module = get(&self.input.modules, frame.module);
        let module =
            module.map_or(0, |it| self.modules.intern((&it.path, &it.build_id, it.modified_ns)));
        let mut frame = Frame { module, ..frame_with(*frame, &mut |id| self.string(id)) };
        if frame.name != 0 && (frame.kind() != FrameKind::User || !lines.is_empty()) {
            frame.address = 0;
        }
        let lines = lines.iter().map(|&line| line_with(line, &mut |id| self.string(id))).collect();
        let new = self.frames.intern((frame, lines));
        self.new_frames.insert(id, new);
        new
    }
}

/// A table in which equal entries share an id.
struct Interned<T> {
    entries: Vec<T>,
    ids: HashMap<T, u32>,
}

impl<T> Default for Interned<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), ids: HashMap::new() }
    }
}

impl<T: Clone + Eq + Hash> Interned<T> {
    fn intern(&mut self, entry: T) -> u32 {
        *self.ids.entry(entry).or_insert_with_key(|entry| push(&mut self.entries, entry.clone()))
    }
}

fn push<T>(entries: &mut Vec<T>, entry: T) -> u32 {
    entries.push(entry);
    entries.len() as u32
}

fn get<T>(entries: &[T], id: u32) -> Option<&T> {
    entries.get(id.checked_sub(1)? as usize)
}

/// A translation of string ids, which the next four functions apply to every such field.
type Strings<'a> = &'a mut dyn FnMut(u32) -> u32;

fn frame_with(it: Frame, string: Strings) -> Frame {
    Frame { name: string(it.name), qualifier: qualifier_with(it.qualifier, string), ..it }
}

fn line_with(it: Line, string: Strings) -> Line {
    let qualifier = qualifier_with(it.qualifier, string);
    Line { function: string(it.function), file: string(it.file), qualifier, ..it }
}

fn qualifier_with(it: Option<Qualifier>, string: Strings) -> Option<Qualifier> {
    it.map(|it| Qualifier { signature: string(it.signature), file: string(it.file), ..it })
}

fn thread_with(it: Thread, string: Strings) -> Thread {
    let [process_name, thread_name, labels] =
        [it.process_name, it.thread_name, it.labels].map(string);
    Thread { process_name, thread_name, labels, ..it }
}
