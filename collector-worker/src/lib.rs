//! safeprof's sandboxed worker, which reads perf ring buffers, unwinds and symbolizes the samples,
//! and writes the recording.
//!
//! ```text
//!      main thread       processing thread
//! rings ──▶ drain ──▶ queue ──▶ processor ──▶ stacks, analyses ──▶ output ──▶ recording
//!             ▲                     │           │ unwind, kernel, runtimes ▲
//!             │                     ▼           ▼                          │
//!         supervisor              tasks ──▶ modules, elf ──▶ sources ──────┘
//!                                               └──▶ broker ──▶ front end
//! ```
//!
//! A worker that the front end starts has no rings. It looks up symbols and code (see `naming`),
//! converts a file of perf's (see `perf_data`), or seals one segment of an agent's store.
//!
//! All input may be hostile, so none is read before the `sandbox` is in place. The main thread
//! never waits for the processing thread while there are rings to drain or ticks to answer.

#![cfg_attr(not(test), deny(clippy::indexing_slicing))]

mod allocator;
mod analyses;
mod at_offset;
mod broker;
mod c_string;
mod disassembly;
mod drain;
mod elf;
mod event;
#[cfg(test)]
mod fixtures;
mod heartbeat;
mod kernel;
mod labels;
mod lifecycle;
mod limits;
mod modules;
mod naming;
mod output;
mod pacing;
mod perf_data;
mod processor;
mod queue;
mod replay;
mod runtimes;
mod sandbox;
mod sources;
mod stacks;
mod supervisor;
mod tasks;
mod unwind;
mod walk_context;

use std::process::ExitCode;

pub use allocator::Allocator;
#[doc(hidden)]
pub use replay::{replay, replay_perf_data};
use tracing::Level;

/// Runs a worker whose standard input is the socket to its supervisor.
pub fn main() -> ExitCode {
    match lifecycle::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            start_logging(Level::WARN);
            tracing::error!("{failure}");
            ExitCode::FAILURE
        }
    }
}

/// Starts logging to standard error. Only the first call has an effect. Lines that do not fit in
/// the pipe are dropped.
fn start_logging(level: Level) {
    let subscriber = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .without_time()
        .log_internal_errors(false);
    let _ = tracing::subscriber::set_global_default(subscriber.finish());
}
