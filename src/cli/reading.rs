//! The options of the commands that read recordings.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use safeprof_policy::Analysis;
use safeprof_policy::units::{UnitError, parse_time};
use safeprof_protocol::TaskId;
use safeprof_report::Condition;

use super::period::range;
use super::{DEFAULT_RECORDING, PeriodOptions, analysis, directory, pid};

const MAX_NAME_BYTES: usize = safeprof_recording::limits::MAX_NAME_BYTES;

// The options of `safeprof report`.
#[derive(Args)]
pub struct Report {
    /// The recording, a bundle, perf.data, or an agent's store
    #[arg(value_name = "FILE|STORE", default_value = DEFAULT_RECORDING)]
    pub file: PathBuf,
    /// Write here instead of to standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The output format [default: by the extension of -o, or text]
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,
    #[command(flatten)]
    pub symbols: Symbols,
    #[command(flatten)]
    pub listings: Listings,
    /// Show the command's arguments, which may hold secrets
    #[arg(long)]
    pub show_arguments: bool,
    #[command(flatten)]
    pub period: PeriodOptions,
    #[command(flatten)]
    pub filters: Filters,
}

// The options that name code after the collection.
#[derive(Args, Default)]
pub struct Symbols {
    /// Add names and lines from the debug files under this directory, found by build id
    #[arg(long, value_name = "DIR", value_parser = PathBufValueParser::new().try_map(directory))]
    pub debug_dir: Vec<PathBuf>,
    /// Fetch missing debug files from the servers in DEBUGINFOD_URLS, which learn the build ids
    #[arg(long)]
    pub debuginfod: bool,
}

// The options that put listings on the page.
#[derive(Args)]
pub struct Listings {
    /// Put the source text of the hottest functions on the page
    #[arg(long)]
    pub source: bool,
    /// The same, and look for the source files under this directory first
    #[arg(long, value_name = "DIR", value_parser = PathBufValueParser::new().try_map(directory))]
    pub source_dir: Vec<PathBuf>,
    /// Put the instructions of the hottest functions on the page
    #[arg(long)]
    pub asm: bool,
}

impl Listings {
    pub fn are_wanted(&self) -> bool {
        self.source || self.asm || !self.source_dir.is_empty()
    }
}

/// The arguments with which another command reads the same samples under the same names.
pub fn reading_arguments(file: &Path, period: &PeriodOptions, symbols: &Symbols) -> Vec<String> {
    let path = |path: &Path| match path.to_string_lossy() {
        text if text.starts_with('-') => format!("./{text}"),
        text => text.into_owned(),
    };
    let times =
        [("--since", period.since.map(|it| it.first)), ("--until", period.until.map(|it| it.last))];
    let times =
        times.into_iter().filter_map(|(flag, time)| Some([flag.into(), format!("{:.0}", time?)]));
    let directories = symbols.debug_dir.iter().map(|it| ["--debug-dir".into(), path(it)]);
    let file = (file != Path::new(DEFAULT_RECORDING)).then(|| path(file));
    let flags =
        times.chain(directories).flatten().chain(symbols.debuginfod.then(|| "--debuginfod".into()));
    file.into_iter().chain(flags).collect()
}

/// The values of `report --format`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// The hottest functions, the call tree, and what the collection cost and missed
    Text,
    Json,
    /// One page with a flame graph, a timeline and tables, which needs no network
    #[value(alias = "htm")]
    Html,
    /// The flame graph as a picture
    Svg,
    /// One line for each stack, for flame graph tools
    #[value(alias = "collapsed")]
    Folded,
    /// For go tool pprof
    #[value(aliases = ["pb", "pb.gz", "pprof.gz"])]
    Pprof,
    /// For the Firefox Profiler
    #[value(alias = "firefox.json")]
    Firefox,
}

// The sample filters that `report`, `annotate`, `view` and `diff` share.
#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only this analysis [default: all that were recorded, or the first if only one can be shown]
    #[arg(long, value_name = "KIND", ignore_case = true, value_parser = analysis())]
    pub analysis: Option<Analysis>,
    /// Only these processes, by their pids here or in their container
    #[arg(short, long, value_delimiter = ',', value_parser = pid)]
    pub pid: Vec<TaskId>,
    /// Only threads of this name or id, with * and ? as wildcards
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub thread: Option<String>,
    /// Only samples in or under this program or library, such as libssl.so.3 or libssl
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub module: Option<String>,
    /// Only samples in or under this function, with * and ? as wildcards
    #[arg(long, value_name = "FUNCTION", value_parser = name)]
    pub focus: Option<String>,
    /// Only from this long after the start, such as 30s or 1m30s
    #[arg(long, value_name = "TIME", value_parser = offset)]
    pub from: Option<Duration>,
    /// Only up to this long after the start
    #[arg(long, value_name = "TIME", value_parser = offset)]
    pub to: Option<Duration>,
    /// Only samples with this label, such as unit=postgresql; the value may have * and ?
    #[arg(long = "where", value_name = "LABEL=VALUE")]
    pub labels: Vec<Condition>,
}

// The options of `safeprof view`.
#[derive(Args)]
pub struct View {
    /// The recording, a bundle, perf.data, or an agent's store
    #[arg(value_name = "FILE|STORE", default_value = DEFAULT_RECORDING)]
    pub file: PathBuf,
    /// Listen on this port of 127.0.0.1 [default: a free one]
    #[arg(long)]
    pub port: Option<u16>,
    #[command(flatten)]
    pub symbols: Symbols,
    #[command(flatten)]
    pub listings: Listings,
    /// Show the command's arguments, which may hold secrets
    #[arg(long)]
    pub show_arguments: bool,
    #[command(flatten)]
    pub period: PeriodOptions,
    #[command(flatten)]
    pub filters: Filters,
}

// The options of `safeprof diff`.
#[derive(Args)]
pub struct Diff {
    /// The recording from before, or an agent's store
    #[arg(value_name = "OLD|STORE")]
    pub before: PathBuf,
    /// The recording from after
    #[arg(value_name = "NEW", required_unless_present_all = ["old", "new"])]
    pub after: Option<PathBuf>,
    /// The earlier range of time, such as 02:00..02:10 or 20m..10m
    #[arg(long, value_name = "WHEN..WHEN", value_parser = range, allow_hyphen_values = true)]
    pub old: Option<PeriodOptions>,
    /// The later range of time
    #[arg(long, value_name = "WHEN..WHEN", value_parser = range, allow_hyphen_values = true)]
    pub new: Option<PeriodOptions>,
    // This applies to each side that has no range of its own.
    #[command(flatten)]
    pub period: PeriodOptions,
    /// Write here instead of to standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The output format [default: by the extension of -o, or text]
    #[arg(long, ignore_case = true)]
    pub format: Option<DiffFormat>,
    /// Print JSON
    #[arg(long, conflicts_with = "format")]
    pub json: bool,
    /// What to compare [default: total for two whole runs with the same arguments, else second]
    #[arg(long, ignore_case = true)]
    pub by: Option<Basis>,
    /// Exit with status 3 if the whole has grown by more than this, and by more than noise
    #[arg(long, value_name = "PCT", value_parser = safeprof_policy::units::parse_percent)]
    pub fail_above: Option<f64>,
    #[command(flatten)]
    pub symbols: Symbols,
    /// Show the command's arguments, which may hold secrets
    #[arg(long)]
    pub show_arguments: bool,
    #[command(flatten)]
    pub filters: Filters,
}

/// The values of `diff --format`.
#[derive(Clone, Copy, ValueEnum)]
pub enum DiffFormat {
    Text,
    /// For a comment on a pull request
    #[value(alias = "md")]
    Markdown,
    Json,
    /// The differential flame graph and the tables
    #[value(alias = "htm")]
    Html,
    /// The differential flame graph
    Svg,
}

/// The values of `diff --by`.
#[derive(Clone, Copy, ValueEnum)]
pub enum Basis {
    /// Totals as recorded: for two complete runs of the same work
    Total,
    /// Amounts per second: for two periods of a steady load
    Second,
    /// Percentages of each recording: for runs under different loads
    Share,
}

// The options of `safeprof bundle`.
#[derive(Args)]
pub struct Bundle {
    /// The recording, or an agent's store [default: safeprof.data, if there is one]
    #[arg(value_name = "FILE|STORE")]
    pub file: Option<PathBuf>,
    /// Where to write the bundle
    #[arg(short, long, value_name = "FILE", default_value = "safeprof-bundle.tar.gz")]
    pub output: PathBuf,
    #[command(flatten)]
    pub period: PeriodOptions,
    /// Only samples with this label, such as unit=postgresql; the value may have * and ?
    #[arg(long = "where", value_name = "LABEL=VALUE")]
    pub labels: Vec<Condition>,
}

pub(super) fn name(text: &str) -> Result<String, String> {
    let fits = !text.trim().is_empty() && text.len() <= MAX_NAME_BYTES;
    fits.then(|| text.into())
        .ok_or_else(|| format!("expected a name of 1 to {MAX_NAME_BYTES} bytes"))
}

fn offset(text: &str) -> Result<Duration, UnitError> {
    parse_time(text, Duration::ZERO..=safeprof_policy::limits::MAX_TIME)
}
