//! `synthesise SECONDS > FILE`: a recording in the shape of a busy PostgreSQL's, for `bench/reports`.
//!
//! One CPU is sampled at the full rate throughout. A stack is a common stem and a random walk down a
//! fixed call graph, in which a few calls are far hotter than the rest.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Context;
use safeprof_recording::framing::{Encoder, file_header};
use safeprof_recording::records::{
    Batch, Chunk, End, Frame, Interval, Line, Module, Source, Start, Thread,
};

const FUNCTIONS: u32 = 3000;
/// In each function. Each is a frame, and calls one other function.
const SITES: u32 = 8;
const STEM_DEPTH: usize = 9;
const MAX_WALK: usize = 24;
/// Of taking the next colder site.
const STRAYING: f64 = 0.14;
const BACKENDS: u32 = 16;
const FREQUENCY_HZ: u32 = 997;
const INTERVALS_A_SECOND: u64 = 10;
const SECOND_NS: u64 = 1_000_000_000;

fn main() -> anyhow::Result<()> {
    let seconds: u64 = std::env::args().nth(1).context("usage: synthesise SECONDS")?.parse()?;
    let (mut out, mut encoder) = (std::io::stdout().lock(), Encoder::new()?);
    out.write_all(&file_header())?;
    let mut write = |chunk| out.write_all(&encoder.encode(&chunk)?);
    let target = "a synthetic server".into();
    let start =
        Start { target, budget_ppm: 50_000, frequency_hz: FREQUENCY_HZ, ..Start::default() };
    write(Chunk { start: Some(start), batch: Some(tables()), ..Chunk::default() })?;
    let mut sampler = Sampler::new();
    for second in 0..seconds {
        let batch = Some(sampler.batch(second));
        write(Chunk { intervals: intervals(second), batch, ..Chunk::default() })?;
    }
    Ok(write(Chunk { end: Some(End::default()), ..Chunk::default() })?)
}

fn tables() -> Batch {
    let (file, server) = (FUNCTIONS + 1, FUNCTIONS + 2);
    let names = (0..FUNCTIONS).map(|function| format!("server_function_{function}"));
    let frame =
        |at| Frame { module: 1, name: at / SITES + 1, address: u64::from(at), ..Frame::default() };
    let source = |frame| Source {
        frame,
        lines: vec![Line { function: 0, file, line: frame, ..Line::default() }],
    };
    let thread =
        |pid| Thread { pid, tid: pid, process_name: server, thread_name: server, labels: 0 };
    Batch {
        first_string: 1,
        strings: names.chain(["/src/server.c".into(), "server".into()]).collect(),
        first_module: 1,
        modules: vec![Module {
            path: "/usr/bin/server".into(),
            build_id: Vec::new(),
            modified_ns: 0,
        }],
        first_frame: 1,
        frames: (0..FUNCTIONS * SITES).map(frame).collect(),
        sources: (1..=FUNCTIONS * SITES).map(source).collect(),
        first_thread: 1,
        threads: (1000..1000 + BACKENDS).map(thread).collect(),
        ..Batch::default()
    }
}

fn intervals(second: u64) -> Vec<Interval> {
    let length_ns = SECOND_NS / INTERVALS_A_SECOND;
    let interval = |at| Interval {
        start_ns: second * SECOND_NS + at * length_ns,
        length_ns,
        sampling_ns: length_ns,
        period_ns: SECOND_NS / u64::from(FREQUENCY_HZ),
        target_cpu_ns: length_ns,
        ..Interval::default()
    };
    (0..INTERVALS_A_SECOND).map(interval).collect()
}

struct Sampler {
    random: fastrand::Rng,
    callees: Vec<u32>,
    /// By caller and frame.
    stacks: HashMap<(u32, u32), u32>,
}

impl Sampler {
    fn new() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let callees = (0..FUNCTIONS * SITES).map(|_| random.u32(..FUNCTIONS)).collect();
        Self { random, callees, stacks: HashMap::new() }
    }

    fn batch(&mut self, second: u64) -> Batch {
        let mut batch = Batch { first_stack: self.stacks.len() as u32 + 1, ..Batch::default() };
        for at in 0..FREQUENCY_HZ {
            let stack = self.walk(&mut batch);
            let step_us = if at == 0 { second as i64 * 1_000_000 } else { 1003 };
            batch.sample_time_steps_us.push(step_us);
            batch.sample_threads.push(self.random.u32(1..=BACKENDS));
            batch.sample_stacks.push(stack);
        }
        batch
    }

    fn walk(&mut self, batch: &mut Batch) -> u32 {
        let (mut function, mut stack) = (0, 0);
        for depth in 0..STEM_DEPTH + self.random.usize(1..=MAX_WALK) {
            let strays = |_: &u32| depth >= STEM_DEPTH && self.random.f64() < STRAYING;
            let site = function * SITES + (1..SITES).take_while(strays).count() as u32;
            let (caller, new) = (stack, self.stacks.len() as u32 + 1);
            stack = *self.stacks.entry((caller, site)).or_insert(new);
            if stack == new {
                batch.stack_caller_distances.push(if caller == 0 { 0 } else { new - caller });
                batch.stack_frames.push(site + 1);
            }
            function = self.callees[site as usize];
        }
        stack
    }
}
