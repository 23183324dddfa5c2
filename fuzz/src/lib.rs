//! One module for each kind of input from outside.
//!
//! Its `read` takes any bytes through the code that safeprof uses, panics if a rule is broken, and
//! gives what was understood. Its `seeds` are sound inputs, made from the project's own files.

pub mod elf;
pub mod hotspot;
pub mod jit;
pub mod journal;
pub mod messages;
pub mod perf_data;
pub mod php;
pub mod policy;
pub mod proc_text;
mod process;
pub mod python;
pub mod recording;
pub mod ring;
pub mod ruby;
pub mod v8;
mod worker;

pub struct Target {
    pub name: &'static str,
    pub read: fn(&[u8]) -> String,
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// What `read` says of every seed, which shows that the fuzzer starts deep in the parser.
    pub understood: &'static str,
}

macro_rules! targets {
    ($($name:ident: $understood:literal),*) => {
        &[$(Target { name: stringify!($name), read: $name::read, seeds: $name::seeds, understood: $understood }),*]
    };
}

pub const TARGETS: &[Target] = targets! {
    elf: "hot", jit: "hot", journal: "safeprof-journal 1", messages: "Ok(", policy: "max_overhead",
    proc_text: "hot", python: "hot;", recording: "libc.so.6", ring: "hot", perf_data: "hot",
    hotspot: "app.App.hot;app.App.hot;app.App.hot", v8: "hot;hot;hot;", ruby: "hot;", php: "App::hot;"
};
