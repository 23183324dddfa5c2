//! Tracks the target's processes and threads, with their names and mappings, from sideband records.
//! What the records miss is read from `/proc`.

mod address_space;
mod moved_code;
mod proc_files;
mod short_lived;

use rustc_hash::FxHashMap;
use safeprof_protocol::TaskId;
use safeprof_protocol::broker::{MAX_LIVING, Sighting, Unavailable};

pub use self::address_space::AddressSpace;
pub use self::proc_files::own_thread_id;
use self::short_lived::ShortLived;
use crate::broker::Broker;
use crate::event::{Change, Task, TaskName};
use crate::heartbeat;
use crate::modules::Modules;

/// The minimum time between two reads of a process's mappings. Records are lost when the worker is
/// behind, so recovering from that must not take all its time.
const REREAD_INTERVAL_NS: u64 = 1_000_000_000;
/// The shorter minimum that applies when code may have been moved.
const MOVE_INTERVAL_NS: u64 = 50_000_000;
/// The age from which a process is reported to the front end as living.
const LIVING_AGE_NS: u64 = 150_000_000;
/// The number of table entries that a process counts as, apart from its threads and mappings.
const PROCESS_WEIGHT: usize = 4;
/// The minimum number of events between two checks of the tables' size.
const EVENTS_PER_TRIM: u32 = 1024;

/// The name, threads and mappings of one process.
#[derive(Default)]
pub struct Process {
    pub space: AddressSpace,
    pub name: Option<TaskName>,
    /// The names of the threads seen so far. The process is dropped when the last of them exits.
    threads: FxHashMap<u32, Option<TaskName>>,
    /// The epoch in which `space` was last known to be complete.
    complete_in: Option<u64>,
    next_read_ns: u64,
    /// The process is no longer in `/proc`, although no exit record has arrived.
    gone: bool,
    /// An `exec` was missed, and the runtimes have not been notified yet.
    pub has_new_program: bool,
    was_sampled: bool,
    first_seen_ns: u64,
    last_seen_ns: u64,
}

impl Process {
    pub fn thread_name(&self, tid: u32) -> Option<TaskName> {
        self.threads.get(&tid).copied().flatten()
    }

    /// Marks the mappings as stale, so that a later sample rereads them.
    pub fn mark_stale(&mut self) {
        self.complete_in = None;
    }

    fn weight(&self) -> usize {
        PROCESS_WEIGHT + self.threads.len() + self.space.weight()
    }

    fn needs_reread(&self, epoch: u64, time_ns: u64) -> bool {
        self.complete_in != Some(epoch) && time_ns >= self.next_read_ns
    }

    /// Reads a task's missing mappings and name from `/proc`. Returns whether the task was gone.
    fn complete(
        &mut self,
        task: Task,
        (epoch, time_ns): (u64, u64),
        modules: &mut Modules,
        broker: &mut Broker,
    ) -> bool {
        if self.needs_reread(epoch, time_ns) {
            self.reread(task.pid, epoch, modules, broker);
        }
        if self.thread_name(task.tid).is_some() {
            return self.gone;
        }
        let read = if self.gone { Err(Unavailable::Gone) } else { proc_files::name(broker, task) };
        if read != Err(Unavailable::TimedOut) {
            self.threads.insert(task.tid, Some(read.ok().or(self.name).unwrap_or_default()));
        }
        read == Err(Unavailable::Gone)
    }

    /// Rereads the mappings. They are added on top of the old ones, which queued samples may still
    /// need.
    fn reread(&mut self, pid: u32, epoch: u64, modules: &mut Modules, broker: &mut Broker) {
        self.next_read_ns = self.last_seen_ns.saturating_add(REREAD_INTERVAL_NS);
        match proc_files::regions(broker, pid, modules.limits) {
            Ok(regions) => {
                let map = |region| modules.map(pid, region, heartbeat::now_ns(), broker);
                let mappings: Vec<_> = regions.iter().map(map).collect();
                self.has_new_program |= self.space.has_nothing_of(&mappings);
                mappings.into_iter().for_each(|mapping| self.space.insert(mapping));
                self.gone = false;
            }
            Err(Unavailable::TimedOut | Unavailable::NoDescriptors) => return,
            Err(why) => self.gone = why == Unavailable::Gone,
        }
        self.complete_in = Some(epoch);
        if self.gone {
            return;
        }
        self.name = proc_files::name(broker, Task { pid, tid: pid }).ok().or(self.name);
        // Thread renames may have been missed too.
        for (&tid, name) in &mut self.threads {
            *name = self.name.filter(|_| tid == pid);
        }
    }
}

/// The bounded table of the target's processes, as of the last processed event.
pub struct Tasks {
    processes: FxHashMap<u32, Process>,
    /// Incremented whenever sideband records are lost, which makes every process's mappings stale.
    epoch: u64,
    /// False for processes that are long gone, whose pids may be those of others by now.
    pub reads_proc: bool,
    parked: Option<u32>,
    short_lived: ShortLived,
    max_entries: usize,
    events_since_trim: u32,
    living: Vec<Sighting>,
    /// The number of new processes.
    pub forks: u64,
    living_is_outdated: bool,
}

impl Tasks {
    pub fn new(parked: Option<TaskId>, max_entries: usize) -> Self {
        Self {
            processes: FxHashMap::default(),
            epoch: 0,
            reads_proc: true,
            parked: parked.map(TaskId::get),
            short_lived: ShortLived::default(),
            max_entries,
            events_since_trim: 0,
            living: Vec::new(),
            forks: 0,
            living_is_outdated: false,
        }
    }

    /// Whether this is the launched command before its `exec`, when it still runs safeprof's code.
    pub fn is_parked(&self, pid: u32) -> bool {
        self.parked == Some(pid)
    }

    pub fn note_missed_changes(&mut self) {
        self.epoch += 1;
        self.parked = None;
    }

    pub fn apply(
        &mut self,
        time_ns: u64,
        change: &Change,
        modules: &mut Modules,
        broker: &mut Broker,
    ) {
        match *change {
            Change::Map { task, .. } if self.is_parked(task.pid) => {}
            Change::Map { task, ref region } => {
                let process = self.see(task, time_ns);
                let mapping = modules.map(task.pid, region, time_ns, broker);
                let may_be_moved = process.space.replaces_a_file(&mapping)
                    && (region.is_anonymous() || region.path.ends_with(b" (deleted)"));
                process.space.insert(mapping);
                // This may be the file's own code, moved to other memory. Only the process's other
                // mappings can show that, so reread them.
                if may_be_moved {
                    process.mark_stale();
                    let early_ns = REREAD_INTERVAL_NS - MOVE_INTERVAL_NS;
                    process.next_read_ns = process.next_read_ns.saturating_sub(early_ns);
                }
            }
            Change::Rename { task, name } => {
                let process = self.see(task, time_ns);
                process.threads.insert(task.tid, Some(name));
                if task.tid == task.pid {
                    process.name = Some(name);
                }
            }
            Change::Exec { task, name } => {
                self.parked.take_if(|pid| *pid == task.pid);
                self.begin(task, time_ns, Some(name), AddressSpace::default(), Some(self.epoch));
            }
            Change::Fork { parent, child } => {
                self.forks += u64::from(child.pid != parent.pid);
                self.fork(parent, child, time_ns);
            }
            Change::Exit { task } => self.exit(task),
            Change::Unrecorded { pid } => {
                self.processes.get_mut(&pid).into_iter().for_each(Process::mark_stale)
            }
            Change::Invalidated { pid } => {
                self.living_is_outdated |= self.processes.remove(&pid).is_some()
            }
        }
    }

    /// Returns the process of a sampled task, after reading what is missing from `/proc`.
    pub fn sampled(
        &mut self,
        task: Task,
        time_ns: u64,
        modules: &mut Modules,
        broker: &mut Broker,
    ) -> &mut Process {
        let was_sampled = |it: &Process| it.was_sampled && it.threads.contains_key(&task.tid);
        let is_first = !self.processes.get(&task.pid).is_some_and(was_sampled);
        self.see(task, time_ns);
        let (epoch, short_lived) = (self.epoch, &mut self.short_lived);
        let process = self.processes.entry(task.pid).or_default();
        process.was_sampled = true;
        let lacks_facts =
            process.needs_reread(epoch, time_ns) || process.thread_name(task.tid).is_none();
        if lacks_facts && self.reads_proc {
            if is_first && short_lived.skips_query() {
                process.next_read_ns = process.next_read_ns.max(time_ns.saturating_add(1));
            } else {
                let was_gone = process.complete(task, (epoch, time_ns), modules, broker);
                if is_first {
                    short_lived.note_answer(was_gone);
                }
            }
        }
        process
    }

    /// Whether a process's mappings are marked as stale, and a sample at this time would reread
    /// them.
    pub fn needs_reread(&self, pid: u32, time_ns: u64) -> bool {
        self.processes
            .get(&pid)
            .is_some_and(|it| it.complete_in.is_none() && time_ns >= it.next_read_ns)
    }

    pub fn living_is_outdated(&self) -> bool {
        self.living_is_outdated
    }

    /// The oldest of the processes that have reached `LIVING_AGE_NS`, or `None` if that set is
    /// unchanged.
    pub fn newly_living(&mut self, now_ns: u64) -> Option<Vec<Sighting>> {
        if !std::mem::take(&mut self.living_is_outdated) {
            return None;
        }
        let mut living = Vec::new();
        for (&pid, process) in self.processes.iter().filter(|(_, process)| !process.gone) {
            if now_ns.abs_diff(process.first_seen_ns) < LIVING_AGE_NS {
                self.living_is_outdated = true;
            } else {
                let first_seen_ms = process.first_seen_ns / 1_000_000;
                living.extend(TaskId::new(pid).map(|pid| Sighting { pid, first_seen_ms }));
            }
        }
        living.sort_unstable_by_key(|it| (it.first_seen_ms, it.pid));
        living.truncate(MAX_LIVING);
        living.sort_unstable();
        (living != self.living).then(|| {
            self.living.clone_from(&living);
            living
        })
    }

    fn see(&mut self, task: Task, time_ns: u64) -> &mut Process {
        self.events_since_trim += 1;
        if self.events_since_trim >= EVENTS_PER_TRIM.max(self.processes.len() as u32 / 8) {
            self.trim(time_ns);
        }
        let process = self.processes.entry(task.pid).or_insert_with(|| {
            self.living_is_outdated = true;
            Process { first_seen_ns: time_ns, ..Process::default() }
        });
        process.last_seen_ns = time_ns;
        process.threads.entry(task.tid).or_default();
        process
    }

    /// Starts a new process entry, replacing any with the same pid.
    fn begin(
        &mut self,
        task: Task,
        time_ns: u64,
        name: Option<TaskName>,
        space: AddressSpace,
        complete_in: Option<u64>,
    ) {
        let process = self.see(task, time_ns);
        let threads = FxHashMap::from_iter([(task.tid, name)]);
        *process =
            Process { space, name, threads, complete_in, next_read_ns: 0, gone: false, ..*process };
    }

    fn fork(&mut self, parent: Task, child: Task, time_ns: u64) {
        let process = self.see(parent, time_ns);
        let name = process.thread_name(parent.tid);
        if child.pid == parent.pid {
            process.threads.insert(child.tid, name);
        } else {
            let (space, complete_in) = (process.space.clone(), process.complete_in);
            self.processes.remove(&child.pid);
            self.begin(child, time_ns, name, space, complete_in);
        }
    }

    fn exit(&mut self, task: Task) {
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        process.threads.remove(&task.tid);
        if process.threads.is_empty() {
            self.processes.remove(&task.pid);
            self.living_is_outdated = true;
        }
    }

    /// Evicts dead and idle processes, since exits can be missed. One that is still alive only has
    /// to be read from `/proc` again.
    fn trim(&mut self, time_ns: u64) {
        self.events_since_trim = 0;
        let before = self.processes.len();
        self.processes.retain(|_, process| {
            !process.gone || time_ns.saturating_sub(process.last_seen_ns) < REREAD_INTERVAL_NS
        });
        if self.processes.values().map(Process::weight).sum::<usize>() > self.max_entries {
            let mut by_use: Vec<_> = self.processes.drain().collect();
            by_use.sort_unstable_by_key(|(_, process)| std::cmp::Reverse(process.last_seen_ns));
            let mut room = self.max_entries / 2;
            self.processes.extend(by_use.into_iter().filter(|(_, process)| {
                room.checked_sub(process.weight()).map(|left| room = left).is_some()
            }));
        }
        self.living_is_outdated |= self.processes.len() != before;
    }
}

#[cfg(test)]
mod tests;
