//! The options of `collect`, and those that `top` shares with it.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, PossibleValue, TypedValueParser};
use clap::{ArgGroup, Args, ValueEnum};
use safeprof_policy::units::{UnitError, parse_frequency, parse_size, parse_time};
use safeprof_policy::{self as policy, Analyses, Analysis, Budget, limits};
use safeprof_protocol::TaskId;

use super::{DEFAULT_RECORDING, Verbosity, analysis, directory, pid};
use crate::collection::{Config, Output, Pattern};
use crate::target::Selector;

const RUNNING_TARGETS: [&str; 4] = ["pid", "cgroup", "container", "all"];

// The options of `safeprof collect`.
#[derive(Args)]
#[command(group(ArgGroup::new("target").required(true)))]
#[command(override_usage = "safeprof collect [OPTIONS] -- COMMAND...\n       \
    safeprof collect [OPTIONS] (--pid PID | --cgroup PATH | --container NAME | --all)")]
pub struct Collect {
    /// The command to launch and profile, with all that it starts
    #[arg(group = "target", trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    running: RunningTarget,

    /// Where to record; a recording that is there is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_RECORDING)]
    pub output: PathBuf,
    #[command(flatten)]
    pub sampling: Sampling,
    /// The analyses to run; several can be combined
    #[arg(long, value_name = "KIND", value_delimiter = ',', default_value = "cpu", value_parser = Trimmed(analysis()), ignore_case = true)]
    #[arg(requires_if("calls", "count_calls"))]
    pub analysis: Vec<Analysis>,
    /// Count the calls of functions, with * and ? as wildcards; this patches
    /// the target's code (root, or by policy)
    #[arg(long, value_name = "[MODULE:]FUNCTION")]
    pub count_calls: Vec<Pattern>,
    /// perf's `-g` and `--call-graph` are accepted and ignored, since every sample has a stack.
    #[arg(short = 'g', hide = true)]
    stacks: bool,
    #[arg(long, value_name = "MODE", hide = true)]
    call_graph: Option<String>,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

// The targets other than a command.
#[derive(Args)]
pub struct RunningTarget {
    /// Profile running processes, with all their threads and descendants
    #[arg(short, long, group = "target", value_delimiter = ',', value_parser = pid)]
    pub pid: Vec<TaskId>,
    /// Profile a cgroup (root, or by policy)
    #[arg(long, group = "target", value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
    /// Profile a container of Docker, Podman, Kubernetes or runc, from the host (root, or by policy)
    #[arg(long, group = "target", value_name = "NAME|ID")]
    pub container: Option<String>,
    /// Profile the whole system (root, or by policy)
    #[arg(short, long, group = "target", alias = "all-cpus")]
    pub all: bool,
}

// The limits and the settings of sampling, which `collect` and `top` share.
#[derive(Args)]
pub struct Sampling {
    /// The overhead budget: the most CPU time that profiling may cost, from 0.1% to 100%
    #[arg(long, value_name = "PCT", default_value = "5%")]
    pub max_overhead: Budget,
    /// The size of the recording at which sampling ends, from 64K to 4G
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = file_size)]
    pub max_size: u64,
    /// The memory limit of the worker, which unwinds and symbolizes, from 32M to 64G
    #[arg(long, value_name = "SIZE", default_value = "512M", value_parser = memory_size)]
    pub max_memory: u64,
    /// The maximum samples per second of CPU time, up to 4000 [default: 997; 199 on PREEMPT_RT]
    #[arg(short = 'F', long, alias = "freq", value_name = "HZ", value_parser = parse_frequency)]
    pub frequency: Option<u32>,
    /// How much of the stack a sample copies, from 1K to 32K [default: 32K; 8K on PREEMPT_RT]
    #[arg(long, value_name = "SIZE", value_parser = stack_size)]
    pub stack_copy: Option<u32>,
    /// Finish the recording after this long, such as 30s or 2m; the target runs on
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    pub duration: Option<Duration>,
    /// Wait this long before sampling
    #[arg(long, value_name = "TIME", value_parser = delay)]
    pub delay: Option<Duration>,
    /// What triggers a sample
    #[arg(short, long, ignore_case = true, default_value = "cpu-clock")]
    pub event: Event,
    /// How to sample [default: auto]
    #[arg(long, ignore_case = true)]
    pub method: Option<Method>,
    /// What counts as part of a launched command
    #[arg(long, ignore_case = true, conflicts_with_all = RUNNING_TARGETS)]
    pub scope: Option<Scope>,
    /// Launch the command as this user (root only)
    #[arg(long, value_name = "NAME", conflicts_with_all = RUNNING_TARGETS)]
    pub user: Option<String>,
    /// Also look for separate debug files here
    #[arg(long, value_name = "DIR", value_parser = PathBufValueParser::new().try_map(directory))]
    pub debug_dir: Vec<PathBuf>,
}

impl Collect {
    pub fn config(&self) -> Config {
        let counts_calls = !self.count_calls.is_empty();
        Config {
            analyses: Analyses::from_iter(self.analysis.clone())
                .with(Analysis::Calls, counts_calls),
            counted_functions: self.count_calls.clone(),
            verbose: self.verbosity.verbose,
            ..self
                .sampling
                .config((&self.command, &self.running), Output::File(self.output.clone()))
        }
    }
}

impl RunningTarget {
    pub fn is_given(&self) -> bool {
        !self.pid.is_empty() || self.cgroup.is_some() || self.container.is_some() || self.all
    }
}

impl Sampling {
    /// The settings for samples of CPU time alone.
    pub fn config(
        &self,
        (command, running): (&[OsString], &RunningTarget),
        output: Output,
    ) -> Config {
        Config {
            target: self.target(command, running),
            analyses: Analyses::from_iter([Analysis::Cpu]),
            counted_functions: Vec::new(),
            method: match self.method {
                None if self.scope == Some(Scope::Task) => Some(policy::Method::Task),
                None | Some(Method::Auto) => None,
                Some(Method::Task) => Some(policy::Method::Task),
                Some(Method::Cpu) => Some(policy::Method::Cpu),
                Some(Method::Cgroup) => Some(policy::Method::Cgroup),
            },
            event: match self.event {
                Event::CpuClock => policy::Event::CpuClock,
                Event::Cycles => policy::Event::Cycles,
            },
            budget: self.max_overhead,
            frequency_hz: self.frequency,
            stack_copy_bytes: self.stack_copy,
            delay: self.delay.unwrap_or_default(),
            duration: self.duration,
            output,
            max_file_bytes: self.max_size,
            max_memory_bytes: self.max_memory,
            debug_directories: self.debug_dir.clone(),
            verbose: false,
        }
    }

    /// The parser has made sure that exactly one target was given.
    fn target(&self, command: &[OsString], running: &RunningTarget) -> Selector {
        if let Some(path) = &running.cgroup {
            Selector::Cgroup(path.clone())
        } else if let Some(name) = &running.container {
            Selector::Container(name.clone())
        } else if running.all {
            Selector::System
        } else if command.is_empty() {
            Selector::Processes(running.pid.clone())
        } else {
            let in_new_cgroup = match self.scope {
                Some(scope) => scope == Scope::Cgroup,
                None => self.method == Some(Method::Cgroup),
            };
            Selector::Command { words: command.into(), in_new_cgroup }
        }
    }
}

/// A value parser that trims white space first, so that a list may have spaces after its commas.
#[derive(Clone)]
pub(super) struct Trimmed<Parser>(pub Parser);

impl<Parser: TypedValueParser> TypedValueParser for Trimmed<Parser> {
    type Value = Parser::Value;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        self.0.parse_ref(command, argument, value.to_str().map_or(value, |it| it.trim().as_ref()))
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

/// The values of `--event`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Event {
    Cycles,
    #[value(alias = "task-clock")]
    CpuClock,
}

/// The values of `--scope`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Scope {
    /// Its threads and descendants; without --method, they get task events
    Task,
    /// A new cgroup around the command, setuid programs included (root, or by policy)
    Cgroup,
}

/// The values of `--method`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Method {
    /// Whichever is expected to give more samples within --max-overhead
    Auto,
    /// Per-thread events; needs no privilege, but adds cost to each context switch and fork
    Task,
    /// A clock on each CPU with a BPF filter; best for busy servers (root, or after safeprof setup)
    Cpu,
    /// Events on a cgroup, for where BPF cannot be loaded (root, or by policy)
    Cgroup,
}

fn file_size(text: &str) -> Result<u64, UnitError> {
    parse_size(text, limits::FILE_BYTES)
}

pub(super) fn memory_size(text: &str) -> Result<u64, UnitError> {
    parse_size(text, limits::WORKER_MEMORY_BYTES)
}

fn stack_size(text: &str) -> Result<u32, UnitError> {
    parse_size(text, 1 << 10..=limits::MAX_STACK_COPY_BYTES.into()).map(|bytes| bytes as u32)
}

fn duration(text: &str) -> Result<Duration, UnitError> {
    parse_time(text, Duration::from_millis(1)..=limits::MAX_TIME)
}

fn delay(text: &str) -> Result<Duration, UnitError> {
    parse_time(text, Duration::ZERO..=limits::MAX_TIME)
}
