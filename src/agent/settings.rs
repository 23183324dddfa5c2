//! The agent's validated settings, from its flags, its file and the defaults.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use safeprof_policy::{Analyses, Analysis, Budget, Event};
use safeprof_protocol::{Code, Diagnostic};
use safeprof_recording::Labels;

use super::config_file;
use crate::cli;
use crate::collection::{Config, Output};
use crate::push::Destination;
use crate::store::{Limits, Writer};
use crate::target::Selector;

const DEFAULT_STORE: &str = "safeprof.store";
const DEFAULT_BUDGET_PPM: u32 = 10_000;
/// A prime, so that sampling does not fall in step with timers.
const DEFAULT_FREQUENCY_HZ: u32 = 97;
const DEFAULT_MEMORY_BYTES: u64 = 256 << 20;
const DEFAULT_SEGMENT: Duration = Duration::from_secs(60);
const DEFAULT_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
const DEFAULT_STORE_BYTES: u64 = 2 << 30;

/// All that a reload can change.
#[derive(Clone)]
pub struct Settings {
    pub sampling: Sampling,
    pub limits: Limits,
    pub push: Option<Destination>,
    pub metrics: Option<SocketAddr>,
}

/// The settings whose change takes a new collection.
#[derive(Clone, PartialEq)]
pub struct Sampling {
    pub store: PathBuf,
    pub target: Selector,
    pub budget: Budget,
    pub segment: Duration,
    analyses: Analyses,
    frequency_hz: u32,
    memory_bytes: u64,
    segment_bytes: u64,
    labels: Labels,
}

impl Settings {
    pub fn load(flags: &cli::Agent) -> Result<Self, Diagnostic> {
        let file = flags.config.as_deref().map(config_file::read).transpose()?.unwrap_or_default();
        let (flags, invalid) =
            (flags.clone(), |message| Diagnostic::new(Code::SettingsInvalid, message));
        let target = target(&flags).or_else(|| target(&file)).unwrap_or(Selector::System);
        let analyses = [flags.analysis, file.analysis].into_iter().find(|it| !it.is_empty());
        let analyses = Analyses::from_iter(analyses.unwrap_or(vec![Analysis::Cpu]));
        if analyses.has(Analysis::Calls) {
            return Err(invalid("an agent does not count calls")
                .cause("the probes would patch the target's code for ever")
                .fix("use safeprof collect --count-calls"));
        }
        let server = cli::PushOptions {
            push_format: flags.server.push_format.or(file.server.push_format),
            push_credentials: flags.server.push_credentials.or(file.server.push_credentials),
            push_tenant: flags.server.push_tenant.or(file.server.push_tenant),
            push_ca: flags.server.push_ca.or(file.server.push_ca),
        };
        let push =
            flags.push.or(file.push).map(|url| Destination::new(&url, &server)).transpose()?;
        if push.is_some() && !analyses.has(Analysis::Cpu) {
            return Err(invalid("there would be nothing to push")
                .cause("only the analysis cpu is pushed")
                .fix("add cpu to --analysis"));
        }
        let limits = Limits {
            age: flags.keep.or(file.keep).unwrap_or(DEFAULT_AGE),
            bytes: flags.max_size.or(file.max_size).unwrap_or(DEFAULT_STORE_BYTES),
            memory_bytes: flags.max_memory.or(file.max_memory).unwrap_or(DEFAULT_MEMORY_BYTES),
        };
        let budget =
            flags.max_overhead.or(file.max_overhead).or(DEFAULT_BUDGET_PPM.try_into().ok());
        let sampling = Sampling {
            store: flags.store.or(file.store).unwrap_or(DEFAULT_STORE.into()),
            target,
            budget: budget.ok_or_else(|| invalid("there is no budget"))?,
            segment: flags.segment.or(file.segment).unwrap_or(DEFAULT_SEGMENT),
            analyses,
            frequency_hz: flags.frequency.or(file.frequency).unwrap_or(DEFAULT_FREQUENCY_HZ),
            memory_bytes: limits.memory_bytes,
            segment_bytes: limits.segment_bytes(),
            labels: host_label().with(&cli::labels(&[file.label, flags.label].concat())?),
        };
        Ok(Self { sampling, limits, push, metrics: flags.metrics.or(file.metrics) })
    }
}

impl Sampling {
    pub fn config(&self, target: Selector, store: &Arc<Writer>, verbose: bool) -> Config {
        Config {
            target,
            analyses: self.analyses,
            counted_functions: Vec::new(),
            method: None,
            event: Event::CpuClock,
            budget: self.budget,
            frequency_hz: Some(self.frequency_hz),
            stack_copy_bytes: None,
            delay: Duration::ZERO,
            duration: None,
            output: Output::Store {
                store: Arc::clone(store),
                segment: self.segment,
                labels: self.labels.clone(),
            },
            max_file_bytes: self.segment_bytes,
            max_memory_bytes: self.memory_bytes,
            debug_directories: Vec::new(),
            verbose,
        }
    }
}

fn target(options: &cli::Agent) -> Option<Selector> {
    let targets = [
        (!options.pid.is_empty()).then(|| Selector::Processes(options.pid.clone())),
        options.cgroup.clone().map(Selector::Cgroup),
        options.container.clone().map(Selector::Container),
        options.unit.clone().map(Selector::Unit),
        options.all.then_some(Selector::System),
    ];
    targets.into_iter().flatten().next()
}

fn host_label() -> Labels {
    let name = nix::sys::utsname::uname().map(|it| it.nodename().to_string_lossy().into_owned());
    let mut labels = Labels::default();
    labels
        .set(Labels::HOST, name.as_deref().ok().filter(|it| !it.is_empty()).unwrap_or("localhost"));
    labels
}
