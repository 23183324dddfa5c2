//! Records how often the CPU limits of the target's cgroups hold it back.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use safeprof_procfs as procfs;
use safeprof_protocol::TaskId;
use safeprof_recording::records::Throttling;

use super::recorder::Recorder;
use crate::host::{cgroups, clock};
use crate::target::Target;

const V1_HIERARCHY: &str = "/sys/fs/cgroup/cpu";
/// A limit may be set, or the target be moved, while it runs.
const TIME_BETWEEN_SEARCHES: Duration = Duration::from_secs(10);
const MAX_PROCESSES: usize = 16;

/// The cgroups above the target that have a limit.
pub struct CpuLimits {
    /// The kernel's totals for each, as last read.
    totals: BTreeMap<PathBuf, Throttling>,
    searched_at: Instant,
}

impl CpuLimits {
    pub fn of(target: &Target) -> Self {
        let own =
            target.top_processes.iter().take(MAX_PROCESSES).filter_map(|it| cpu_cgroup_of(it.id));
        let lowest: Vec<_> =
            own.chain(target.cgroup.iter().map(|(_, path)| path.clone())).collect();
        let all = lowest.iter().flat_map(|cgroup| cgroup.ancestors());
        let totals = all.filter_map(|cgroup| Some((cgroup.to_owned(), read(cgroup)?))).collect();
        Self { totals, searched_at: Instant::now() }
    }

    /// Adds what has happened since the last call to the recording.
    pub fn record(&mut self, target: &Target, recorder: &mut Recorder) {
        for (cgroup, before) in &mut self.totals {
            let Some(now) = read(cgroup) else { continue };
            let step = Throttling {
                periods: now.periods.saturating_sub(before.periods),
                throttled_periods: now.throttled_periods.saturating_sub(before.throttled_periods),
                throttled_ns: now.throttled_ns.saturating_sub(before.throttled_ns),
                ..now.clone()
            };
            recorder.readings().throttling.extend((step.periods > 0).then_some(step));
            *before = now;
        }
        if self.searched_at.elapsed() >= TIME_BETWEEN_SEARCHES {
            *self = Self::of(target);
        }
    }
}

fn cpu_cgroup_of(process: TaskId) -> Option<PathBuf> {
    let all = procfs::cgroups(process).ok()?;
    match all.iter().find(|it| it.controllers.split(',').any(|name| name == "cpu")) {
        Some(of_v1) => Some(Path::new(V1_HIERARCHY).join(&of_v1.path)),
        None => cgroups::of(process),
    }
}

/// A cgroup's totals, or `None` if it has no limit.
fn read(cgroup: &Path) -> Option<Throttling> {
    let text = |name| fs::read_to_string(cgroup.join(name)).ok();
    let limit = text("cpu.max")
        .or_else(|| Some(text("cpu.cfs_quota_us")? + &text("cpu.cfs_period_us")?))?;
    let mut limit = limit.split_whitespace().map(|it| it.parse::<u64>().ok());
    let (quota_us, period_us, stat) = (limit.next()??, limit.next()??, text("cpu.stat")?);
    let count = |name| {
        stat.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<u64>().ok())
    };
    Some(Throttling {
        time_ns: clock::now_ns(),
        cgroup: cgroup.components().collect::<PathBuf>().to_string_lossy().into_owned(),
        limit_millicpus: quota_us.saturating_mul(1000).checked_div(period_us)?.try_into().ok()?,
        periods: count("nr_periods")?,
        throttled_periods: count("nr_throttled")?,
        throttled_ns: count("throttled_usec")
            .map(|it| it.saturating_mul(1000))
            .or_else(|| count("throttled_time"))?,
    })
}
