//! Builds the recording's batches, and interns their strings, stacks and threads.

use rustc_hash::FxHashMap;
use safeprof_recording::records::{
    Batch, Event, Frame, FrameKind, Line, Module, Qualifier, Source, Thread,
};

use crate::elf::{Elf, Name};
use crate::event::{Task, TaskName};
use crate::limits::Limits;
use crate::unwind::Ending;

/// The maximum encoded size of a number, with its protocol buffer tag.
const NUMBER_BYTES: usize = 11;
/// The memory that an interned string takes in addition to its bytes.
const STRING_OVERHEAD_BYTES: usize = 48;

/// A function and a place in it: a frame's own, or one that was inlined there.
#[derive(Clone)]
pub struct Level {
    pub name: Name,
    pub file: Option<String>,
    pub line: u32,
    /// The line at which the function is declared, or 0.
    pub start_line: u32,
}

/// The batch that is being filled, and caches of the ids that entries already have. A full cache is
/// cleared, after which its entries are written again under new ids.
pub struct Tables {
    batch: Batch,
    /// An upper estimate of the size of `batch` before compression.
    batch_bytes: usize,
    last_sample_us: i64,
    strings: FxHashMap<Box<str>, u32>,
    string_bytes: usize,
    /// Stack ids, keyed by the caller's stack and the innermost frame.
    stacks: FxHashMap<(u32, u32), u32>,
    /// The previous stack as pairs of a frame id and a stack id, outermost first. The next stack
    /// usually shares a prefix with it, which saves hash lookups.
    last_stack: Vec<(u32, u32)>,
    threads: FxHashMap<(Task, [TaskName; 2], u32), u32>,
    too_deep: Option<u32>,
    unwind_failed: Option<u32>,
    read_late: Option<u32>,
    unknown: Option<u32>,
    generated: Option<u32>,
    limits: Limits,
}

impl Tables {
    pub fn new(generation: u32, limits: Limits) -> Self {
        let batch = Batch {
            generation,
            first_string: 1,
            first_module: 1,
            first_frame: 1,
            first_stack: 1,
            first_thread: 1,
            ..Batch::default()
        };
        Self {
            batch,
            batch_bytes: 0,
            last_sample_us: 0,
            strings: FxHashMap::default(),
            string_bytes: 0,
            stacks: FxHashMap::default(),
            last_stack: Vec::new(),
            threads: FxHashMap::default(),
            too_deep: None,
            unwind_failed: None,
            read_late: None,
            unknown: None,
            generated: None,
            limits,
        }
    }

    /// Empty tables for another file of the same worker.
    pub fn anew(&self) -> Self {
        Self::new(self.batch.generation, self.limits)
    }

    pub fn string(&mut self, text: &str) -> u32 {
        if let Some(&id) = self.strings.get(text) {
            return id;
        }
        if self.string_bytes >= self.limits.interned_string_bytes {
            self.forget_strings();
        }
        self.string_bytes += text.len() + STRING_OVERHEAD_BYTES;
        self.batch_bytes += text.len() + NUMBER_BYTES;
        let id = append(&mut self.batch.strings, self.batch.first_string, text.to_owned());
        self.strings.insert(text.into(), id);
        id
    }

    pub fn forget_strings(&mut self) {
        self.strings.clear();
        self.string_bytes = 0;
    }

    /// Adds a module. `file` is its ELF file, if that could be read.
    pub fn module(&mut self, path: &[u8], file: Option<&Elf>) -> u32 {
        let build_id = file.and_then(Elf::build_id).unwrap_or_default();
        let modified_ns = file.map_or(0, |file| file.modified_ns);
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        let path = String::from_utf8_lossy(path).into_owned();
        self.batch_bytes += path.len() + build_id.len() + 2 * NUMBER_BYTES;
        append(
            &mut self.batch.modules,
            self.batch.first_module,
            Module { path, build_id, modified_ns },
        )
    }

    /// Adds a frame and returns its id. Frames are not interned here, so the caller must cache the
    /// id.
    pub fn frame(&mut self, frame: Frame) -> u32 {
        self.batch_bytes += 4 * NUMBER_BYTES;
        append(&mut self.batch.frames, self.batch.first_frame, frame)
    }

    /// Interns a function's name, and its qualifier if it needs one.
    pub fn name(&mut self, name: &Name) -> (u32, Option<Qualifier>) {
        let qualifier = self.qualifier(name);
        (self.string(&name.text), Some(qualifier).filter(|it| it.signature != 0 || it.file != 0))
    }

    pub fn qualifier(&mut self, name: &Name) -> Qualifier {
        self.batch_bytes += 2 * NUMBER_BYTES;
        let [signature, file] =
            [&name.signature, &name.file].map(|it| it.as_ref().map_or(0, |it| self.string(it)));
        Qualifier { signature, file, is_clone: name.is_clone }
    }

    /// Adds a frame whose name, file and line are already known, such as an interpreted one.
    pub fn located_frame(&mut self, module: u32, name: &Name, place: Option<(&str, u32)>) -> u32 {
        let (name, qualifier) = self.name(name);
        let frame = self.frame(Frame { module, name, qualifier, ..Frame::default() });
        place.into_iter().for_each(|place| self.locate(frame, None, Some(place)));
        frame
    }

    /// Adds a frame for a function and those that are inlined into it, outermost first.
    pub fn frame_of(&mut self, module: u32, levels: &[Level]) -> u32 {
        let (name, qualifier) = levels.first().map_or((0, None), |own| self.name(&own.name));
        let frame = self.frame(Frame { module, name, qualifier, ..Frame::default() });
        self.add_levels(frame, levels);
        frame
    }

    /// Adds the lines to a frame that has the name of the first level.
    pub fn add_levels(&mut self, frame: u32, levels: &[Level]) {
        let line = |(depth, &Level { ref name, ref file, line, start_line })| {
            let (function, qualifier) = if depth > 0 { self.name(name) } else { (0, None) };
            let file = file.as_ref().map_or(0, |file| self.string(file));
            Line { function, file, line, qualifier, start_line }
        };
        let lines = levels.iter().enumerate().map(line).collect();
        self.source(Source { frame, lines });
    }

    /// The module of all code that is generated at run time.
    pub fn generated_module(&mut self) -> u32 {
        let id = self.generated.unwrap_or_else(|| self.module(b"[jit]", None));
        *self.generated.insert(id)
    }

    /// Adds a file and a line, or a missing name, to an existing frame.
    pub fn locate(&mut self, frame: u32, name: Option<&Name>, place: Option<(&str, u32)>) {
        let (function, qualifier) = name.map_or((0, None), |name| self.name(name));
        let (file, line) = place.map_or((0, 0), |(file, line)| (self.string(file), line));
        self.source(Source {
            frame,
            lines: vec![Line { function, file, line, qualifier, start_line: 0 }],
        });
    }

    /// The frame for an address outside all known mappings.
    pub fn unknown_frame(&mut self) -> u32 {
        let id = self.unknown.unwrap_or_else(|| {
            let module = self.module(b"[unknown]", None);
            self.frame(Frame { module, ..Frame::default() })
        });
        *self.unknown.insert(id)
    }

    /// The marker frame that replaces the outer frames of an incomplete stack.
    pub fn marker(&mut self, ending: Ending) -> Option<u32> {
        let (kind, known) = match ending {
            Ending::Complete => return None,
            Ending::TooDeep => (FrameKind::TooDeep, &mut self.too_deep),
            Ending::Failed => (FrameKind::UnwindFailed, &mut self.unwind_failed),
        };
        let frame = Frame { kind: kind.into(), ..Frame::default() };
        let Batch { frames, first_frame, .. } = &mut self.batch;
        Some(*known.get_or_insert_with(|| append(frames, *first_frame, frame)))
    }

    /// The `[read late]` marker, for interpreted frames that the sample does not confirm.
    pub fn late_marker(&mut self) -> u32 {
        let frame = Frame { kind: FrameKind::ReadLate.into(), ..Frame::default() };
        let id = self.read_late.unwrap_or_else(|| self.frame(frame));
        *self.read_late.insert(id)
    }

    pub fn stack(&mut self, outermost_first: impl Iterator<Item = u32>) -> u32 {
        if self.stacks.len() >= self.limits.interned_stacks {
            self.stacks.clear();
        }
        let mut caller = 0;
        for (depth, frame) in outermost_first.enumerate() {
            caller = match self.last_stack.get(depth) {
                Some(&(same, stack)) if same == frame => stack,
                _ => {
                    let stack = self.callee(caller, frame);
                    self.last_stack.truncate(depth);
                    self.last_stack.push((frame, stack));
                    stack
                }
            };
        }
        caller
    }

    /// `names` are the process's and the thread's, and `labels` is a string id or 0.
    pub fn thread(&mut self, task: Task, names: [TaskName; 2], labels: u32) -> u32 {
        if let Some(&id) = self.threads.get(&(task, names, labels)) {
            return id;
        }
        if self.threads.len() >= self.limits.interned_threads {
            self.threads.clear();
        }
        let [process_name, thread_name] = names.map(|name| match name.as_bytes() {
            [] => self.string("[unknown]"),
            name => self.string(&String::from_utf8_lossy(name)),
        });
        let entry = Thread { pid: task.pid, tid: task.tid, process_name, thread_name, labels };
        self.batch_bytes += 4 * NUMBER_BYTES;
        let id = append(&mut self.batch.threads, self.batch.first_thread, entry);
        self.threads.insert((task, names, labels), id);
        id
    }

    pub fn sample(&mut self, time_ns: u64, thread: u32, stack: u32) {
        let time_us = (time_ns / 1000).cast_signed();
        self.batch.sample_time_steps_us.push(time_us - self.last_sample_us);
        self.batch.sample_threads.push(thread);
        self.batch.sample_stacks.push(stack);
        self.last_sample_us = time_us;
        self.batch_bytes += 2 * NUMBER_BYTES;
    }

    pub fn event(&mut self, event: Event) {
        self.batch_bytes += 4 * NUMBER_BYTES;
        self.batch.events.push(event);
    }

    pub fn source(&mut self, source: Source) {
        self.batch_bytes += (1 + 2 * source.lines.len()) * NUMBER_BYTES;
        self.batch.sources.push(source);
    }

    pub fn batch_bytes(&self) -> usize {
        self.batch_bytes
    }

    pub fn take_batch(&mut self) -> Batch {
        let old = &self.batch;
        let next = Batch {
            generation: old.generation,
            first_string: next_id(&old.strings, old.first_string),
            first_module: next_id(&old.modules, old.first_module),
            first_frame: next_id(&old.frames, old.first_frame),
            first_stack: next_id(&old.stack_frames, old.first_stack),
            first_thread: next_id(&old.threads, old.first_thread),
            ..Batch::default()
        };
        (self.batch_bytes, self.last_sample_us) = (0, 0);
        std::mem::replace(&mut self.batch, next)
    }

    fn callee(&mut self, caller: u32, frame: u32) -> u32 {
        *self.stacks.entry((caller, frame)).or_insert_with(|| {
            let id = append(&mut self.batch.stack_frames, self.batch.first_stack, frame);
            self.batch.stack_caller_distances.push(if caller == 0 { 0 } else { id - caller });
            self.batch_bytes += NUMBER_BYTES;
            id
        })
    }
}

fn next_id<T>(entries: &[T], first: u32) -> u32 {
    first.saturating_add(entries.len() as u32)
}

fn append<T>(entries: &mut Vec<T>, first: u32, entry: T) -> u32 {
    let id = next_id(entries, first);
    entries.push(entry);
    id
}
