//! The supervisor's interface to the loaded BPF programs and their maps.
//!
//! Nothing is pinned and no descriptor leaves this process, so all of it dies with the supervisor.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use safeprof_policy::limits::MAX_FOLLOWED_PROCESSES;
use safeprof_policy::method::Obstacle;
use safeprof_protocol::TaskId;

use super::FilterTarget;
use super::layout::Layout;
use super::maps::{COUNT_WORDS, Count, MEMBER_WORDS, Maps, Member};
use super::programs::{LISTED_WORDS, Programs, Sampled};
use crate::privilege::{self, Privilege};
use crate::sys::bpf::Program;
use crate::watchdog::Watched;

/// The kernel's `PROC_PID_INIT_INO`.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

/// A copy of one entry of the members map.
#[derive(Clone, Copy)]
pub struct Entry([u64; MEMBER_WORDS]);

/// The values that uniquely identify a process and the program that it is running.
#[derive(Clone, Copy, PartialEq)]
pub struct Identity {
    pub pid: TaskId,
    start_time: u64,
    exec_id: u64,
}

/// A snapshot of the programs' cumulative counters, indexed by CPU.
#[derive(Clone, Default)]
pub struct Counts(Vec<u64>);

/// The loaded BPF programs and maps.
pub struct Filter<'a> {
    privilege: &'a Privilege,
    programs: Programs,
    maps: Maps,
    /// Buffers for reading the members map. Only the pages in use are ever touched.
    pids: Vec<u32>,
    entries: Vec<[u64; MEMBER_WORDS]>,
}

impl<'a> Filter<'a> {
    pub fn load(
        privilege: &'a Privilege,
        filter_target: FilterTarget,
        sampled: Sampled,
        cpus: &[usize],
    ) -> Result<Self, Obstacle> {
        if !privilege.may_use_bpf() {
            return Err(Obstacle::NoCapability);
        }
        if !fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() == INITIAL_PID_NAMESPACE) {
            return Err(Obstacle::PidNamespace);
        }
        let kernel = crate::kernel::btf().as_ref().and_then(Layout::find).ok_or(Obstacle::NoBtf)?;
        let load = || {
            let maps =
                Maps::create(filter_target, cpus.iter().max().map_or(1, |highest| highest + 1))?;
            Ok((Programs::load(&kernel, &maps, filter_target, sampled)?, maps))
        };
        let (programs, maps) = privilege.with(privilege::TO_USE_BPF, load).map_err(|error| {
            match error.raw_os_error() {
                Some(libc::EBADF) => Obstacle::CgroupV1,
                errno => Obstacle::BpfRefused(errno.unwrap_or(libc::EINVAL)),
            }
        })?;
        let room = MAX_FOLLOWED_PROCESSES as usize;
        Ok(Self {
            privilege,
            programs,
            maps,
            pids: vec![0; room],
            entries: vec![[0; MEMBER_WORDS]; room],
        })
    }

    /// The program that must be attached to a clock before it is enabled.
    pub fn for_clocks(&self) -> &Program {
        &self.programs.filter
    }

    /// Attaches the fork, exec and free programs. They stay attached while the links are kept.
    pub fn attach_task_programs(&self) -> io::Result<Vec<Watched<OwnedFd>>> {
        self.with_bpf(|| {
            self.programs.task_programs.iter().map(|it| it.attach().map(Watched::new)).collect()
        })
    }

    /// How often the kernel has skipped the fork, exec or free program.
    pub fn missed_runs(&self) -> io::Result<u64> {
        self.with_bpf(|| self.programs.task_programs.iter().map(Program::missed_runs).sum())
    }

    pub fn counts(&self) -> io::Result<Counts> {
        self.with_bpf(|| self.maps.counts.get(0)).map(Counts)
    }

    pub fn members(&mut self) -> io::Result<BTreeMap<TaskId, Entry>> {
        let Self { privilege, maps, pids, entries, .. } = self;
        let found =
            privilege.with(privilege::TO_USE_BPF, || maps.members.read_all(pids, entries))?;
        let members = pids.iter().zip(entries).take(found);
        Ok(members.filter_map(|(&pid, entry)| Some((TaskId::new(pid)?, Entry(*entry)))).collect())
    }

    /// Adds a member. Fails with `E2BIG` if the map is full.
    pub fn admit(&self, process: Identity, now_ns: u64, runtime_ns: u64) -> io::Result<()> {
        let mut entry = [0; MEMBER_WORDS];
        entry[Member::StartTime as usize] = process.start_time;
        entry[Member::ExecId as usize] = process.exec_id;
        entry[Member::Since as usize] = now_ns;
        entry[Member::FirstRuntime as usize] = runtime_ns;
        self.with_bpf(|| self.maps.members.set(process.pid.get(), &entry))
    }

    pub fn remove(&self, pids: impl IntoIterator<Item = TaskId>) -> io::Result<()> {
        let pids: Vec<_> = pids.into_iter().map(TaskId::get).collect();
        if pids.is_empty() { Ok(()) } else { self.with_bpf(|| self.maps.members.remove(&pids)) }
    }

    /// Runs the task iterator, and returns the process identity of each wanted thread.
    pub fn identify(
        &self,
        is_wanted: impl Fn(TaskId) -> bool,
    ) -> io::Result<BTreeMap<TaskId, Identity>> {
        let mut list =
            BufReader::new(File::from(self.with_bpf(|| self.programs.list.iterate(None))?));
        let (mut found, mut words) = (BTreeMap::new(), [[0; 8]; LISTED_WORDS]);
        loop {
            match list.read_exact(words.as_flattened_mut()) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(found),
                outcome => outcome?,
            }
            let [tid, pid, start_time, exec_id] = words.map(u64::from_ne_bytes);
            if let (Some(tid), Some(pid)) = (TaskId::new(tid as u32), TaskId::new(pid as u32))
                && is_wanted(tid)
            {
                found.insert(tid, Identity { pid, start_time, exec_id });
            }
        }
    }

    fn with_bpf<T>(&self, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.privilege.with(privilege::TO_USE_BPF, call)
    }
}

impl Entry {
    pub fn get(&self, word: Member) -> u64 {
        self.0[word as usize]
    }

    pub fn is_closed(&self) -> bool {
        self.get(Member::IsClosed) != 0
    }

    pub fn is_of(&self, process: Identity) -> bool {
        !self.is_closed()
            && self.get(Member::StartTime) == process.start_time
            && self.get(Member::ExecId) == process.exec_id
    }

    #[cfg(test)]
    pub fn with(words: &[(Member, u64)]) -> Self {
        let mut entry = [0; MEMBER_WORDS];
        words.iter().for_each(|&(word, value)| entry[word as usize] = value);
        Self(entry)
    }
}

impl Counts {
    pub fn since(&self, before: &Self, cpu: usize, count: Count) -> u64 {
        let of =
            |counts: &Self| counts.0.get(cpu * COUNT_WORDS + count as usize).copied().unwrap_or(0);
        of(self).saturating_sub(of(before))
    }
}
