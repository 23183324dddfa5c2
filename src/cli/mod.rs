//! The command-line parser. Values are checked against their limits here, before anything starts.
//!
//! clap turns doc comments into help text, so the types that derive `Args` or `Subcommand` are
//! described in plain comments.

mod admin;
mod agent;
mod annotate;
mod collect;
mod perf_hints;
mod period;
mod reading;
mod top;

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, Parser, Subcommand};
use safeprof_policy::Analysis;
use safeprof_protocol::TaskId;

pub use self::admin::{Audit, Lease, Policy, Setup, SetupLevel};
pub use self::agent::{Agent, Push, PushFormat, PushOptions, labels};
pub use self::annotate::Annotate;
pub use self::collect::Collect;
pub use self::perf_hints::hint;
pub use self::period::PeriodOptions;
pub use self::reading::{
    Basis, Bundle, Diff, DiffFormat, Filters, Format, Listings, Report, Symbols, View,
    reading_arguments,
};
pub use self::top::Top;

pub const DEFAULT_RECORDING: &str = "safeprof.data";

/// A Linux profiler that is safe to run on a machine that matters
#[derive(Parser)]
#[command(name = "safeprof", version, after_help = "Start with: safeprof collect -- COMMAND")]
struct CommandLine {
    #[command(subcommand)]
    action: Action,
}

// The subcommands of `safeprof`.
#[derive(Subcommand)]
pub enum Action {
    /// Record a profile, within a limit on its overhead
    #[command(alias = "record")]
    Collect(Collect),
    /// Profile for ever, into a store that answers questions about the past
    Agent(Box<Agent>),
    #[command(name = crate::agent::sender::SUBCOMMAND, hide = true)]
    AgentSender,
    /// Print a report of a recording or a store, or export it
    Report(Report),
    /// Show a function's samples along its source lines and instructions
    Annotate(Annotate),
    /// Show the hottest functions of a target, a recording or a store live, in the terminal
    Top(Top),
    /// Show a recording or a store in a browser, also while it grows
    View(View),
    /// Show what got slower or faster between two recordings, or two times in a store
    Diff(Diff),
    /// Pack a recording for a bug report, with names replaced by pseudonyms
    Bundle(Bundle),
    /// Send a recording or a store to Pyroscope, or to an OTLP receiver
    Push(Push),
    /// List the running collections, with their overhead so far
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Finish a collection, and leave its target running
    Stop {
        /// As safeprof status shows it; needed only if several run
        #[arg(value_parser = collection)]
        id: Option<TaskId>,
    },
    /// Find out what you can profile here, and what stands in the way
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Let a group profile with more privilege (root only)
    Setup(Setup),
    /// Run another profiler with the host settings that it wants, and restore them
    Lease(Lease),
    /// Undo the host changes that a killed safeprof left behind
    Restore,
    /// Check the admin's policy, or show what it allows
    #[command(subcommand)]
    Policy(Policy),
    /// Show who has profiled what
    Audit(Audit),
    /// Write the manual pages, or completions for a shell
    #[command(subcommand)]
    Generate(Generate),
    /// Explain a diagnostic code, or list them all
    Explain {
        /// The word in square brackets, such as target-idle
        code: Option<String>,
    },
}

// The options `--quiet` and `--verbose`.
#[derive(Args, Clone, Copy, Default)]
pub struct Verbosity {
    /// Print only warnings and errors
    #[arg(short, long, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Print the logs of safeprof's processes
    #[arg(short, long)]
    pub verbose: bool,
}

// The subcommands of `safeprof generate`.
#[derive(Subcommand)]
pub enum Generate {
    /// Write a manual page for each command
    Man {
        /// A directory that exists
        #[arg(value_parser = PathBufValueParser::new().try_map(directory))]
        directory: PathBuf,
    },
    /// Print completions
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

pub fn definition() -> clap::Command {
    CommandLine::command()
}

pub fn parse() -> Result<Action, clap::Error> {
    CommandLine::try_parse().map(|line| line.action)
}

/// Whether the subcommand is one that passes a command's exit status through, and so reports its
/// own failures as 125. This works even if the command line cannot be parsed.
pub fn wraps_a_command() -> bool {
    let has_command = std::env::args_os().any(|word| word == "--");
    std::env::args_os().nth(1).is_some_and(|action| {
        ["collect", "record", "lease"].iter().any(|it| action == *it)
            || action == "top" && has_command
    })
}

fn analysis() -> impl TypedValueParser<Value = Analysis> {
    let value = |analysis: Analysis| {
        let it = analysis.describe();
        PossibleValue::new(it.name).aliases(it.aliases.iter().copied()).help(it.help)
    };
    PossibleValuesParser::new(Analysis::ALL.map(value)).try_map(move |typed| {
        Analysis::ALL
            .into_iter()
            .find(|&it| value(it).matches(&typed, true))
            .ok_or("no such analysis")
    })
}

fn pid(text: &str) -> Result<TaskId, &'static str> {
    text.trim().parse().ok().and_then(TaskId::new).ok_or("expected a process id, such as 4121")
}

fn directory(path: PathBuf) -> std::io::Result<PathBuf> {
    path.read_dir().map(|_| path)
}

fn collection(text: &str) -> Result<TaskId, &'static str> {
    pid(text).map_err(|_| "expected an id that safeprof status shows")
}
