//! Runs one collection, from a [`Config`] to a recording. It prints nothing, and passes each
//! [`Event`] to its caller instead.
//!
//! The supervisor controls the perf events and the worker writes the samples. The rest is here:
//!
//! | Part | Its job |
//! |---|---|
//! | `event_loop` | dispatches the supervisor's notices and the other threads' messages |
//! | `sink`, `recorder`, `final_chunk` | write the front end's chunks, and pass diagnostics on |
//! | `segments` | divides an agent's collection into the files of its store |
//! | `accounting` | sums up the control intervals |
//! | `workers` | keeps what the workers report |
//! | `target_updates` | sends the supervisor the target's threads, CPUs and other collections |
//! | `mapping_requests` | asks the supervisor for the mappings that `/proc` hides from us |
//! | `poller`, `calls`, `crashes` | poll `/proc`, find functions to probe, and detect crashes |
//! | `cpu_limits` | records how often a cgroup's limit holds the target back |
//! | `host_monitor`, `explanations` | detect problems, and turn them into diagnostics |

mod accounting;
mod calls;
mod config;
mod cpu_limits;
mod crashes;
mod event_loop;
mod explanations;
mod final_chunk;
mod host_monitor;
mod load;
mod mapping_requests;
mod poller;
mod real_time;
mod recorder;
mod segments;
mod sink;
mod target_updates;
mod workers;

use std::path::Path;
use std::time::Duration;

use safeprof_protocol::Diagnostic;

pub use self::accounting::Progress;
pub use self::calls::Pattern;
pub use self::config::{Config, Output};
use self::event_loop::Collection;
pub use self::segments::SegmentFiles;
use crate::launch::{Exit, Launcher};

/// A notification from a running collection to its caller. It is not a perf event.
pub enum Event<'a> {
    Diagnostic(&'a Diagnostic),
    /// Comes about twice a second while sampling goes on.
    Progress(Progress),
    /// Has the description of the target, without arguments.
    SamplingStarted(&'a str),
    /// The collection is about to end, and is not meant to be started again.
    Stopping(Stop),
    SamplingEnded,
    /// The recording is complete, and has its final name.
    Recorded(Summary<'a>),
}

/// A reason for the end of a collection, other than trouble.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// `safeprof stop` was run.
    Asked,
    TimeIsUp,
    /// The processes of `--pid` have exited.
    TargetEnded,
}

/// The code that runs a collection.
pub trait Caller {
    fn on(&mut self, event: Event);

    /// Asked at least twice a second, and after each signal.
    fn wants_end(&mut self) -> bool {
        false
    }

    /// The CPU time that the caller's other processes have used since the collection began.
    fn helpers_time(&mut self) -> Duration {
        Duration::ZERO
    }
}

impl<Listener: FnMut(Event)> Caller for Listener {
    fn on(&mut self, event: Event) {
        self(event);
    }
}

/// The result of a finished collection, for the summary on the terminal.
pub struct Summary<'a> {
    pub path: &'a Path,
    pub progress: Progress,
    pub has_crashes: bool,
    /// The launched command is still running, and the collection will wait for it.
    pub command_runs_on: bool,
}

/// Runs a collection, and returns when the recording is finished and any launched command has
/// ended. `launcher` holds that command before its `exec`, and handles signals. An error means that
/// sampling did not start.
pub fn run(
    config: &Config,
    launcher: Option<Launcher>,
    caller: &mut dyn Caller,
) -> Result<Exit, Diagnostic> {
    let (collection, supervisor) = Collection::prepare(config, launcher, caller)?;
    collection.run(supervisor)
}
