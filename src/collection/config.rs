//! The settings of a collection, and the request to the supervisor that is built from them.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use safeprof_policy::method::Load;
use safeprof_policy::{
    Analyses, Analysis, Budget, Event, Method, Request, Segments, TargetKind, limits,
};
use safeprof_recording::Labels;
use safeprof_supervisor::scheduling::Cpus;

use super::explanations::runtimes;
use super::{Pattern, load, poller, real_time};
use crate::host::kernel::Kernel;
use crate::host::{cgroups, clock};
use crate::store::Writer;
use crate::target::{Selector, Target};

/// The settings of one collection. Each is within its limits, and the policy may lower it further.
pub struct Config {
    pub target: Selector,
    pub analyses: Analyses,
    /// The functions for [`Analysis::Calls`].
    pub counted_functions: Vec<Pattern>,
    /// `None` leaves the choice to the supervisor.
    pub method: Option<Method>,
    pub event: Event,
    pub budget: Budget,
    /// This and the stack copy are `None` where safeprof is to choose them.
    pub frequency_hz: Option<u32>,
    pub stack_copy_bytes: Option<u32>,
    pub delay: Duration,
    pub duration: Option<Duration>,
    pub output: Output,
    /// For a store, the limit on each segment.
    pub max_file_bytes: u64,
    pub max_memory_bytes: u64,
    pub debug_directories: Vec<PathBuf>,
    /// Whether the supervisor and the worker log what they do.
    pub verbose: bool,
}

/// Where a collection is recorded.
pub enum Output {
    File(PathBuf),
    /// An empty file without a name, open for appending.
    Unnamed(File),
    /// Segments of this length, whose samples all have these labels.
    Store {
        store: Arc<Writer>,
        segment: Duration,
        labels: Labels,
    },
}

impl Config {
    /// Empty if the target is already running.
    pub fn command(&self) -> &[OsString] {
        match &self.target {
            Selector::Command { words, .. } => words,
            _ => &[],
        }
    }

    /// The CPUs for safeprof's own processes. The inherited affinity was meant for the command, and
    /// a real-time command could starve us on those CPUs.
    pub fn own_cpus(&self) -> Cpus {
        if self.expects_real_time() && !self.command().is_empty() {
            Cpus::All
        } else {
            Cpus::Inherited
        }
    }

    fn expects_real_time(&self) -> bool {
        Kernel::running().is_real_time || real_time::is_planned(self.command())
    }
}

/// Builds the request to the supervisor. Measuring the load of the target and the host can take 50
/// ms.
pub fn request(config: &Config, target: &Target, file_bytes: u64) -> Request {
    let Config { analyses, method, .. } = *config;
    let (usual_hz, usual_copy_bytes) = match Kernel::running().is_real_time {
        true => (limits::REAL_TIME_FREQUENCY_HZ, limits::REAL_TIME_STACK_COPY_BYTES),
        false => (limits::DEFAULT_FREQUENCY_HZ, limits::MAX_STACK_COPY_BYTES),
    };
    // On arm64 a stack also needs the link register, which `/proc` does not show.
    let sees_whole_waits = || cfg!(target_arch = "x86_64") && poller::sees_kernel_stacks();
    let samples_cpu = analyses.has(Analysis::Cpu);
    let has_choice = method.is_none() && samples_cpu && target.kind != TargetKind::System;
    let real_time = config.expects_real_time() || real_time::is_running_in(target);
    Request {
        target: target.kind,
        method,
        load: if has_choice { load::measure(target) } else { Load::default() },
        starts_quickly: target.is_launched(),
        spares_bystanders: real_time || real_time::may_use_reserved_cpus(target),
        analyses,
        switch_stacks: analyses.samples_off_cpu() && !sees_whole_waits(),
        disk_requests: analyses.has(Analysis::Io),
        eager_worker: runtimes::is_read_from_memory(config.command(), target),
        event: if samples_cpu { config.event } else { Event::CpuClock },
        budget: config.budget,
        frequency_hz: config.frequency_hz.unwrap_or(usual_hz),
        allows_bursts: config.frequency_hz.is_none() && config.stack_copy_bytes.is_none(),
        stack_copy_bytes: config.stack_copy_bytes.unwrap_or(usual_copy_bytes),
        kernel_stacks: true,
        real_time,
        file_bytes,
        worker_memory_bytes: config.max_memory_bytes,
        delay: config.delay,
        duration: config.duration,
        segments: match config.output {
            Output::File(_) | Output::Unnamed(_) => None,
            Output::Store { segment, .. } => {
                let now = (clock::now_ns(), clock::unix_now_ns());
                Some(Segments::new(segment, now, cgroups::is_unified()))
            }
        },
    }
}
