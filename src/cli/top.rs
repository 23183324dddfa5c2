//! The options of `top`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};
use safeprof_policy::units::{UnitError, parse_time};

use super::collect::{RunningTarget, Sampling};
use crate::collection::{Config, Output};

/// Each refresh reads all of the window.
const MAX_WINDOW: Duration = Duration::from_secs(3600);

// The options of `safeprof top`.
#[derive(Args)]
#[command(group(ArgGroup::new("target")))]
#[command(
    override_usage = "safeprof top [OPTIONS] (--pid PID | --cgroup PATH | --container NAME | --all)\n       \
    safeprof top [OPTIONS] -- COMMAND...\n       \
    safeprof top [--window TIME] [--once] [FILE|STORE]"
)]
pub struct Top {
    /// A recording, perf.data or an agent's store [default: safeprof.data]
    #[arg(group = "target", value_name = "FILE|STORE", conflicts_with = "Sampling")]
    pub file: Option<PathBuf>,
    /// The command to launch and profile, with all that it starts
    #[arg(group = "target", last = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    running: RunningTarget,
    /// How much of the latest time to show [default: 10s, 1m of a store, all of a finished recording]
    #[arg(long, value_name = "TIME", value_parser = window)]
    pub window: Option<Duration>,
    /// Print one table as plain text, and end; for a target, when the window is full
    #[arg(long)]
    pub once: bool,
    #[command(flatten)]
    pub sampling: Sampling,
}

impl Top {
    pub fn has_target(&self) -> bool {
        !self.command.is_empty() || self.running.is_given()
    }

    pub fn config(&self, output: Output) -> Config {
        self.sampling.config((&self.command, &self.running), output)
    }
}

fn window(text: &str) -> Result<Duration, UnitError> {
    parse_time(text, Duration::from_secs(1)..=MAX_WINDOW)
}
