//! A test helper that builds recordings from stacks given as text.

use safeprof_recording::Profile;
use safeprof_recording::framing::{Encoder, file_header};
use safeprof_recording::records::*;
use safeprof_report::{Format, Selection, render};

pub const MS: u64 = 1_000_000;

pub fn file(chunks: &[Chunk]) -> Vec<u8> {
    let mut encoder = Encoder::new().unwrap();
    let mut file = file_header();
    file.extend(chunks.iter().flat_map(|chunk| encoder.encode(chunk).unwrap()));
    file
}

pub fn read(chunks: &[Chunk]) -> Profile {
    Profile::read(&file(chunks)[..]).unwrap()
}

pub fn report(profile: &Profile, format: Format) -> String {
    let mut out = Vec::new();
    render(profile, &Selection::all(profile), format, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

/// A builder for the recording of a finished collection at 1,000 Hz.
pub struct Recorder {
    pub chunk: Chunk,
    pub batch: Batch,
    now_ns: u64,
    last_sample_us: i64,
}

impl Recorder {
    pub fn new() -> Self {
        let start = Start {
            target: "./app --fast".to_owned(),
            kernel: "6.12.0".to_owned(),
            architecture: "x86_64".to_owned(),
            cpus: 2,
            budget_ppm: 50_000,
            frequency_hz: 1000,
            event: "cpu-clock".to_owned(),
            ..Start::default()
        };
        let costs = End { startup_cost_ns: 12 * MS, finish_cost_ns: 3 * MS, ..End::default() };
        let end = End { exit_status: Some(0), ..costs };
        let batch = Batch {
            first_string: 1,
            first_module: 1,
            first_frame: 1,
            first_stack: 1,
            first_thread: 1,
            modules: vec![Module {
                path: "/opt/app".to_owned(),
                build_id: Vec::new(),
                modified_ns: 0,
            }],
            ..Batch::default()
        };
        let chunk = Chunk { start: Some(start), end: Some(end), ..Chunk::default() };
        Self { chunk, batch, now_ns: 0, last_sample_us: 0 }
    }

    /// Begins a second in which the target is busy and sampling is on for `sampling_ms`.
    pub fn second(&mut self, activity: Activity, sampling_ms: u64) -> &mut Self {
        self.now_ns = self.chunk.intervals.len() as u64 * 1000 * MS;
        self.chunk.intervals.push(Interval {
            others_cost_ns: 0,
            analysis_events: None,
            start_ns: self.now_ns,
            length_ns: 1000 * MS,
            activity: activity as i32,
            sampling_ns: sampling_ms * MS,
            period_ns: MS,
            target_cpu_ns: 1000 * MS,
            kernel_cost_ns: sampling_ms * MS / 100,
            own_cost_ns: sampling_ms * MS / 200,
        });
        self
    }

    /// `path` is `process/outermost/…/leaf`. A frame is `...` for a cut, or `name`, `kernel:name`,
    /// `name@line` or `name@line+inlined@line`.
    pub fn samples(&mut self, count: usize, path: &str) -> &mut Self {
        let (process, frames) = path.split_once('/').unwrap();
        let name = self.string(process);
        let pid = 100 + process.len() as u32;
        self.batch.threads.push(Thread {
            pid,
            tid: pid,
            process_name: name,
            thread_name: name,
            labels: 0,
        });
        for (depth, frame) in frames.split('/').enumerate() {
            let frame = self.frame(frame);
            self.batch.stack_frames.push(frame);
            self.batch.stack_caller_distances.push(u32::from(depth > 0));
        }
        let time_us = self.now_ns as i64 / 1000 + 1;
        for _ in 0..count {
            self.batch.sample_time_steps_us.push(time_us - self.last_sample_us);
            self.batch.sample_threads.push(self.batch.threads.len() as u32);
            self.batch.sample_stacks.push(self.batch.stack_frames.len() as u32);
            self.last_sample_us = time_us;
        }
        self
    }

    /// Adds an event of another analysis, with the stack of the last samples.
    pub fn event(&mut self, measure: Measure, amount: u64) -> &mut Self {
        let (thread, stack) =
            (self.batch.threads.len() as u32, self.batch.stack_frames.len() as u32);
        self.batch.events.push(Event {
            faults: 0,
            time_us: self.now_ns / 1000 + 1,
            thread,
            stack,
            measure: measure as i32,
            amount,
        });
        self
    }

    pub fn analyses(&mut self, names: &[&str]) -> &mut Readings {
        self.chunk.start.as_mut().unwrap().analyses =
            names.iter().map(|&name| name.into()).collect();
        self.chunk.readings.get_or_insert_default()
    }

    pub fn chunks(&self) -> [Chunk; 2] {
        [Chunk { batch: Some(self.batch.clone()), ..Chunk::default() }, self.chunk.clone()]
    }

    pub fn report(&self, format: Format) -> String {
        report(&read(&self.chunks()), format)
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.report(Format::Json)).unwrap()
    }

    fn frame(&mut self, text: &str) -> u32 {
        let (kind, text) = match text.strip_prefix("kernel:") {
            Some(name) => (FrameKind::Kernel, name),
            None if text == "..." => (FrameKind::TooDeep, text),
            None => (FrameKind::User, text),
        };
        self.batch.frames.push(Frame { kind: kind as i32, module: 1, ..Frame::default() });
        let frame = self.batch.frames.len() as u32;
        let line = |function: &str| {
            let (name, line) = function.split_once('@').unwrap_or((function, "0"));
            let (function, file) = (self.string(name), self.string("/src/app.c"));
            Line { function, file, line: line.parse().unwrap(), ..Line::default() }
        };
        let lines = text.split('+').map(line).collect();
        self.batch.sources.push(Source { frame, lines });
        frame
    }

    fn string(&mut self, text: &str) -> u32 {
        self.batch.strings.push(text.to_owned());
        self.batch.strings.len() as u32
    }
}
