//! Per-process I/O counters from `/proc/PID/io`. Root also sees the processes outside the target.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek};

use safeprof_procfs::{self as procfs, Fields, Process};
use safeprof_protocol::TaskId;
use safeprof_recording::records;

use super::disks::Disks;
use crate::host::clock;
use crate::host::privilege;

const KEYS: [&str; 4] = ["rchar", "wchar", "read_bytes", "write_bytes"];

type Bytes = [u64; KEYS.len()];

/// The last I/O counters of each process.
pub struct ProcessIo {
    began_tick: u64,
    known: BTreeMap<TaskId, Known>,
    command: Option<CommandIo>,
}

/// The launched command and its `io` file, which only root can open once the command has exited.
pub struct CommandIo(TaskId, File);

impl CommandIo {
    pub fn open(command: TaskId) -> Option<Self> {
        Some(Self(command, open(command)?))
    }
}

/// One process's last I/O counters, and the disk that it writes to.
struct Known {
    process: Process,
    is_target: bool,
    bytes: Bytes,
    /// The counts of exited children, which were recorded already. The kernel adds them to the
    /// parent that reaps them, so they are subtracted again. Index 0 is from this round, and index
    /// 1 from the last; those expire if the parent never reaped.
    inherited: [Bytes; 2],
    device: u32,
}

impl ProcessIo {
    pub fn new(began_tick: u64, command: Option<CommandIo>) -> Self {
        Self { began_tick, known: BTreeMap::new(), command }
    }

    pub fn read(&mut self, members: &[Process], disks: &Disks) -> Vec<records::Traffic> {
        let command = self.command.as_ref().map(|command| command.0);
        let members: BTreeSet<_> =
            members.iter().map(|process| process.id).chain(command).collect();
        let others = privilege::exceeds_a_user().then(procfs::processes).unwrap_or_default();
        let ids: BTreeSet<_> = self.known.keys().chain(&members).copied().chain(others).collect();
        // Parents are mostly read first, so a child that is still there is not in their counts yet.
        let now: BTreeMap<_, _> = ids
            .into_iter()
            .filter_map(|id| Some((id, (Process::read(id)?, self.counts(id)))))
            .collect();
        let has_ended = |id: &TaskId, known: &mut Known| {
            !now.get(id).is_some_and(|(it, _)| it.is(&known.process))
        };
        let ended: BTreeMap<_, _> = self.known.extract_if(.., has_ended).collect();
        for child in ended.values() {
            let line = std::iter::successors(Some(child), |it| ended.get(&it.process.parent?));
            let reaper = line.take(ended.len()).last().and_then(|topmost| topmost.process.parent);
            if let Some(reaper) = reaper.and_then(|id| self.known.get_mut(&id)) {
                for recorded in [child.bytes, child.inherited[1]] {
                    reaper.inherited[0]
                        .iter_mut()
                        .zip(recorded)
                        .for_each(|(sum, more)| *sum += more);
                }
            }
        }

        let mut changes = Vec::new();
        for (id, (process, bytes)) in now {
            let Some(bytes) = bytes.filter(|_| id.get() != std::process::id()) else { continue };
            let is_new = process.start_time >= self.began_tick;
            let has_target_parent = process.parent.is_some_and(|parent| members.contains(&parent));
            let known = self.known.entry(id).or_insert_with(|| Known {
                process: process.clone(),
                is_target: is_new && has_target_parent,
                bytes: if is_new { Bytes::default() } else { bytes },
                inherited: Default::default(),
                device: 0,
            });
            (known.process, known.is_target) = (process, known.is_target || members.contains(&id));
            let delta @ [read_bytes, written_bytes, disk_read_bytes, disk_written_bytes] =
                known.advance(bytes);
            if disk_written_bytes > 0 {
                known.device = disks.written_by(id).unwrap_or(known.device);
            }
            if disk_written_bytes > 0 || known.is_target && delta != Bytes::default() {
                changes.push(records::Traffic {
                    time_ns: clock::now_ns(),
                    pid: id.get(),
                    name: known.process.name.clone(),
                    is_target: known.is_target,
                    read_bytes,
                    written_bytes,
                    disk_read_bytes,
                    disk_written_bytes,
                    device: known.device,
                });
            }
        }
        changes
    }

    fn counts(&self, process: TaskId) -> Option<Bytes> {
        match &self.command {
            Some(CommandIo(command, file)) if *command == process => read_counts(file),
            _ => read_counts(&open(process)?),
        }
    }
}

impl Known {
    /// Returns the process's I/O since the last round, including that of children that were never
    /// seen.
    fn advance(&mut self, now: Bytes) -> Bytes {
        let (before, [recent, older]) = (std::mem::replace(&mut self.bytes, now), self.inherited);
        let rise: Bytes =
            std::array::from_fn(|at| now[at].saturating_sub(before[at]).saturating_sub(older[at]));
        self.inherited =
            [Bytes::default(), std::array::from_fn(|at| recent[at].saturating_sub(rise[at]))];
        std::array::from_fn(|at| rise[at].saturating_sub(recent[at]))
    }
}

fn open(process: TaskId) -> Option<File> {
    File::open(format!("/proc/{process}/io")).ok()
}

fn read_counts(mut file: &File) -> Option<Bytes> {
    let mut text = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut text)).ok()?;
    let io = Fields::parse(&text);
    Some(KEYS.map(|key| io.number(key).unwrap_or(0)))
}
