//! The options of `agent` and `push`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use safeprof_policy::units::{UnitError, parse_frequency, parse_size, parse_time};
use safeprof_policy::{Analysis, Budget};
use safeprof_protocol::{Code, Diagnostic, TaskId};
use safeprof_recording::Labels;
use safeprof_recording::labels::MAX_LABEL_BYTES;

use super::collect::{Trimmed, memory_size};
use super::{DEFAULT_RECORDING, PeriodOptions, Verbosity, analysis, pid};

/// The rest of a set's labels are safeprof's own.
const MAX_OWN_LABELS: usize = 16;
const DAY: Duration = Duration::from_secs(24 * 3600);

// The options of `safeprof agent`. Each is optional, so that a flag can override the file.
#[derive(Args, Clone, Default)]
#[command(group(ArgGroup::new("target")))]
pub struct Agent {
    /// Read the settings from this TOML file, and again on SIGHUP; flags override it
    #[arg(short, long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The directory to record to [default: safeprof.store]
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,

    /// Profile running processes, with all their threads and descendants
    #[arg(short, long, group = "target", value_delimiter = ',', num_args = 1.., value_parser = pid)]
    pub pid: Vec<TaskId>,
    /// Profile a cgroup (root, or by policy)
    #[arg(long, group = "target", value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
    /// Profile a container, across its restarts (root, or by policy)
    #[arg(long, group = "target", value_name = "NAME|ID")]
    pub container: Option<String>,
    /// Profile a systemd unit, across its restarts (root, or by policy)
    #[arg(long, group = "target", value_name = "NAME", value_parser = unit)]
    pub unit: Option<String>,
    /// Profile the whole system, which is the default (root, or by policy)
    #[arg(short, long, group = "target")]
    pub all: bool,

    /// The overhead budget, from 0.1% to 100% [default: 1%]
    #[arg(long, value_name = "PCT")]
    pub max_overhead: Option<Budget>,
    /// The maximum samples per second of CPU time [default: 97]
    #[arg(short = 'F', long, alias = "freq", value_name = "HZ", value_parser = parse_frequency)]
    pub frequency: Option<u32>,
    /// The analyses to run; several can be combined [default: cpu]
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = Trimmed(analysis()), ignore_case = true)]
    pub analysis: Vec<Analysis>,
    /// The memory limit of the worker, from 32M to 64G [default: 256M]
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    pub max_memory: Option<u64>,
    /// The time that each file of the store covers, from 1s to 1h [default: 1m]
    #[arg(long, value_name = "TIME", value_parser = segment)]
    pub segment: Option<Duration>,
    /// Delete what is older than this, from 1s to 400d [default: 7d]
    #[arg(long, value_name = "TIME", value_parser = age)]
    pub keep: Option<Duration>,
    /// The limit on the whole store, from 128K to 4096G [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = store_size)]
    pub max_size: Option<u64>,
    /// Add a label to every sample
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
    /// Serve metrics for Prometheus; a port alone is one of 127.0.0.1
    #[arg(long, value_name = "ADDRESS:PORT", value_parser = address)]
    pub metrics: Option<SocketAddr>,
    /// Send each segment's CPU samples to this server
    #[arg(long, value_name = "URL")]
    pub push: Option<String>,
    #[command(flatten)]
    pub server: PushOptions,
    #[command(flatten)]
    pub verbosity: Verbosity,
}

// The options of `safeprof push`.
#[derive(Args)]
pub struct Push {
    /// The recording, or an agent's store
    #[arg(value_name = "FILE|STORE", default_value = DEFAULT_RECORDING)]
    pub file: PathBuf,
    /// The server
    #[arg(long, value_name = "URL")]
    pub to: String,
    #[command(flatten)]
    pub server: PushOptions,
    /// Add a label to every sample
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
    #[command(flatten)]
    pub period: PeriodOptions,
}

// The options on how to talk to a server.
#[derive(Args, Clone, Default)]
pub struct PushOptions {
    /// The server's protocol [default: pyroscope]
    #[arg(long, ignore_case = true, value_name = "FORMAT")]
    pub push_format: Option<PushFormat>,
    /// A file with USER:PASSWORD or a token [default: $SAFEPROF_PUSH_CREDENTIALS]
    #[arg(long, value_name = "FILE")]
    pub push_credentials: Option<PathBuf>,
    /// The tenant, for the header X-Scope-OrgID
    #[arg(long, value_name = "NAME")]
    pub push_tenant: Option<String>,
    /// Trust the certificates in this PEM file instead of the system's
    #[arg(long, value_name = "FILE")]
    pub push_ca: Option<PathBuf>,
}

/// The values of `--push-format`.
#[derive(Clone, Copy, ValueEnum)]
pub enum PushFormat {
    Pyroscope,
    Otlp,
}

/// Makes a set from the values of `--label`. A later value replaces an earlier one.
pub fn labels(pairs: &[(String, String)]) -> Result<Labels, Diagnostic> {
    let mut labels = Labels::default();
    pairs.iter().for_each(|(name, value)| labels.set(name, value));
    match labels.iter().count() {
        ..=MAX_OWN_LABELS => Ok(labels),
        _ => Err(Diagnostic::new(Code::SettingsInvalid, "there are too many labels")
            .cause(format!("the limit is {MAX_OWN_LABELS}"))
            .fix("leave some out")),
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE, such as region=eu")?;
    match (name.trim(), value.trim()) {
        (name, _) if !Labels::is_valid_name(name) => {
            Err("a label's name must start with a letter, and have only letters, digits and _")
        }
        (_, value) if !(1..=MAX_LABEL_BYTES).contains(&value.len()) => {
            Err("a label's value must have 1 to 256 bytes")
        }
        (name, value) => Ok((name.into(), value.into())),
    }
}

fn unit(text: &str) -> Result<String, &'static str> {
    let is_valid = |name: &&str| (1..=255).contains(&name.len()) && !name.contains('/');
    Some(text.trim())
        .filter(is_valid)
        .map(Into::into)
        .ok_or("expected a name such as postgresql.service")
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().to_lowercase();
    let address = match text.trim_start_matches("localhost").trim_start_matches(':').parse() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.parse::<SocketAddr>(),
    };
    address
        .ok()
        .filter(|it| it.port() > 0)
        .ok_or("expected an IP address and a port, such as 127.0.0.1:9464")
}

fn segment(text: &str) -> Result<Duration, UnitError> {
    parse_time(text, Duration::from_secs(1)..=Duration::from_secs(3600))
}

fn age(text: &str) -> Result<Duration, UnitError> {
    parse_time(text, Duration::from_secs(1)..=400 * DAY)
}

fn store_size(text: &str) -> Result<u64, UnitError> {
    parse_size(text, 128 << 10..=4 << 40)
}
