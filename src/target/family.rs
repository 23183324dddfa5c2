//! Which processes belong to the target.

use std::collections::{BTreeMap, BTreeSet};

use safeprof_policy::limits::MAX_ATTACHED_THREADS;
use safeprof_protocol::TaskId;

use crate::host::procfs::{self, Process};

/// Some processes, and all that descend from them.
pub struct Family {
    /// Those that existed when the collection began.
    founders: BTreeMap<TaskId, Process>,
    owners: BTreeSet<u32>,
    /// In clock ticks.
    began: u64,
}

impl Family {
    pub fn of(heads: Vec<Process>) -> Self {
        let us = Process::us();
        let founders = with_descendants(heads);
        let owners = founders.keys().filter_map(|&id| procfs::status_number(id, "Uid")).collect();
        Self { founders, owners, began: us.map_or(0, |us| us.start_time) }
    }

    pub fn owners(&self) -> impl Iterator<Item = u32> {
        self.owners.iter().copied()
    }

    /// Whether to believe the worker that a process is the target's.
    ///
    /// A daemon has left its parent, so all that can be checked is that it is new and that the
    /// target could have started it.
    pub fn may_include(&self, id: TaskId) -> bool {
        let Some(process) = Process::read(id) else { return false };
        let is_plausible = process.start_time >= self.began
            && procfs::status_number(id, "Uid")
                .is_some_and(|uid| self.owners.contains(&uid) || self.owners.contains(&0));
        is_plausible || self.descends(id)
    }

    /// Whether a process is a founder, even one that has just ended, or a descendant of one.
    pub fn descends(&self, id: TaskId) -> bool {
        let Some(process) = Process::read(id) else { return self.founders.contains_key(&id) };
        let is_founder =
            |process: Process| self.founders.get(&process.id).is_some_and(|f| f.is(&process));
        process.lineage().any(is_founder)
    }

    /// The members that run now. `reported` are those that the worker has seen.
    pub fn living(&self, reported: &[TaskId]) -> Vec<Process> {
        let reported =
            reported.iter().copied().filter(|&id| self.may_include(id)).filter_map(Process::read);
        let known = self.founders.values().filter_map(Process::again).chain(reported);
        with_descendants(known.collect()).into_values().collect()
    }
}

/// Leaves out safeprof itself, which may have been started from within the target.
fn with_descendants(mut unvisited: Vec<Process>) -> BTreeMap<TaskId, Process> {
    let mut found = BTreeMap::new();
    let mut everyone: Option<Vec<Process>> = None;
    while let Some(process) = unvisited.pop()
        && found.len() <= MAX_ATTACHED_THREADS
    {
        if process.has_ended()
            || process.id.get() == std::process::id()
            || found.contains_key(&process.id)
        {
            continue;
        }
        if let Some(children) = procfs::children(process.id) {
            unvisited.extend(children.into_iter().filter_map(Process::read));
        } else {
            let read_all = || procfs::processes().into_iter().filter_map(Process::read).collect();
            let everyone = everyone.get_or_insert_with(read_all).iter();
            unvisited.extend(everyone.filter(|other| other.parent == Some(process.id)).cloned());
        }
        found.insert(process.id, process);
    }
    found
}
