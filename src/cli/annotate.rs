//! The options of `annotate`.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};

use super::reading::name;
use super::{DEFAULT_RECORDING, Filters, PeriodOptions, Symbols, directory};

// The options of `safeprof annotate`.
#[derive(Args)]
#[command(allow_missing_positional = true)]
pub struct Annotate {
    /// The recording, a bundle, perf.data, or an agent's store
    #[arg(value_name = "FILE", default_value = DEFAULT_RECORDING)]
    pub file: PathBuf,
    /// The function, with * and ? as wildcards
    #[arg(value_parser = name)]
    pub function: String,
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
