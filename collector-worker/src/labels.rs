//! Asks the front end for the labels of the threads in a segment.

use std::io::Read;

use rustc_hash::FxHashMap;
use safeprof_protocol::TaskId;
use safeprof_protocol::broker::Query;
use safeprof_recording::limits::MAX_NAME_BYTES;

use crate::broker::Broker;
use crate::output::Tables;

const MAX_REMEMBERED: usize = 1 << 14;

/// The string ids of the labels that are known in this segment.
#[derive(Default)]
pub struct LabelCache {
    by_cgroup: FxHashMap<u64, u32>,
    /// By the pid and the cgroup id, for samples that have no id or one that was not found.
    by_process: FxHashMap<(u32, u64), u32>,
}

impl LabelCache {
    /// `cgroup` is the id in the sample, or 0. The result is 0 if there are no labels.
    pub fn of(&mut self, pid: u32, cgroup: u64, broker: &mut Broker, tables: &mut Tables) -> u32 {
        if let Some(&known) = self.by_cgroup.get(&cgroup).or(self.by_process.get(&(pid, cgroup))) {
            return known;
        }
        if self.by_cgroup.len() + self.by_process.len() >= MAX_REMEMBERED {
            self.clear();
        }
        let mut ask = |cgroup| {
            let (file, mut text) =
                (broker.ask(Query::Labels { pid: TaskId::new(pid)?, cgroup }), String::new());
            file.ok()?.take(MAX_NAME_BYTES as u64).read_to_string(&mut text).ok()?;
            Some(if text.is_empty() { 0 } else { tables.string(&text) })
        };
        if let Some(labels) = (cgroup != 0).then(|| ask(cgroup)).flatten() {
            return *self.by_cgroup.entry(cgroup).or_insert(labels);
        }
        // The cgroup that the process is in now says nothing of others in the sampled one.
        *self.by_process.entry((pid, cgroup)).or_insert(ask(0).unwrap_or(0))
    }

    pub fn clear(&mut self) {
        self.by_cgroup.clear();
        self.by_process.clear();
    }
}
