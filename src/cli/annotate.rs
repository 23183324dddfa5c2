//! The options of `annotate`.

use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};

use super::reading::name;
use super::{DEFAULT_RECORDING, Filters, PeriodOptions, Symbols, directory};

// The options of `safeprof annotate`.
#[derive(Args)]
#[command(override_usage = "safeprof annotate [OPTIONS] [FILE] FUNCTION")]
pub struct Annotate {
    /// The function, with * and ? as wildcards. FILE is a recording, a bundle, perf.data or an agent's
    /// store [default: safeprof.data]
    #[arg(value_name = "FUNCTION", value_parser = name)]
    first: String,
    // With two words, the first is the file. Clap cannot leave out a first word between options.
    #[arg(hide = true, value_parser = name)]
    second: Option<String>,
    /// Also show its instructions
    #[arg(long)]
    pub asm: bool,
    /// Look for the source files under this directory first
    #[arg(long, value_name = "DIR", value_parser = PathBufValueParser::new().try_map(directory))]
    pub source_dir: Vec<PathBuf>,
    /// Keep the stretches without samples in a long listing
    #[arg(long)]
    pub full: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub symbols: Symbols,
    #[command(flatten)]
    pub period: PeriodOptions,
    #[command(flatten)]
    pub filters: Filters,
}

impl Annotate {
    /// The two may also stand in perf's order, where only that makes sense.
    pub fn file_and_function(&self) -> (&Path, &str) {
        let (first, exists) = (&self.first, |word: &str| Path::new(word).exists());
        match &self.second {
            Some(second) if !exists(first) && exists(second) => (second.as_ref(), first),
            Some(second) => (first.as_ref(), second),
            None => (DEFAULT_RECORDING.as_ref(), first),
        }
    }
}
