//! The broker's files for JIT compilers: perf maps and jitdumps.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use safeprof_procfs::{Fields, Process};
use safeprof_protocol::TaskId;
use safeprof_protocol::broker::Unavailable;

use super::files::{as_path, open_regular};
use super::member::Member;
use super::root::HeldRoot;
use super::unavailable;
use crate::host::clock;

/// Each entry holds a root open, which keeps its file system from being unmounted.
const MAX_REMEMBERED: usize = 16;
const CLOCK_SLACK: Duration = Duration::from_secs(1);
const JITDUMP_MAGIC: u32 = u32::from_be_bytes(*b"JiTD");

/// The processes whose perf map or jitdump was asked for, latest first. They are remembered because
/// a JVM may write its map only as it exits.
#[derive(Default)]
pub struct JitProcesses(VecDeque<JitProcess>);

/// What is needed to find and verify a process's perf map or jitdump, even after it has exited.
struct JitProcess {
    held: HeldRoot,
    /// Its pid in its own pid namespace, which is the one in the perf map's name.
    inner_pid: u32,
    uid: u32,
    started: SystemTime,
}

impl JitProcesses {
    /// `member` is `None` if the process has exited, or does not belong to the target.
    pub fn perf_map(
        &mut self,
        process: TaskId,
        member: Option<&Member>,
    ) -> Result<File, Unavailable> {
        let jit = self.find(process, member)?;
        jit.open(Path::new(&format!("/tmp/perf-{}.map", jit.inner_pid)))
    }

    pub fn jitdump(
        &mut self,
        process: TaskId,
        member: Option<&Member>,
        path: &[u8],
    ) -> Result<File, Unavailable> {
        let (file, mut magic) = (self.find(process, member)?.open(as_path(path))?, [0; 4]);
        file.read_exact_at(&mut magic, 0).map_err(unavailable)?;
        (u32::from_ne_bytes(magic) == JITDUMP_MAGIC).then_some(file).ok_or(Unavailable::Malformed)
    }

    pub fn sweep(&mut self) {
        self.0.retain_mut(|jit| jit.held.survives_sweep());
    }

    fn find(
        &mut self,
        process: TaskId,
        member: Option<&Member>,
    ) -> Result<&JitProcess, Unavailable> {
        if let Some(jit) = member.and_then(JitProcess::of) {
            self.0.retain(|known| known.held.process.id != process);
            self.0.truncate(MAX_REMEMBERED - 1);
            self.0.push_front(jit);
        }
        self.0.iter().find(|known| known.held.process.id == process).ok_or(Unavailable::Gone)
    }
}

impl JitProcess {
    /// The root is opened last, through the member's handle, which proves that the pid was not
    /// reused during the other reads.
    fn of(member: &Member) -> Option<Self> {
        let id = member.id();
        let process = Process::read(id)?;
        let age = Duration::from_millis(10 * clock::tick_now().saturating_sub(process.start_time));
        Some(Self {
            inner_pid: Fields::status(id).namespace_pid().unwrap_or(id.get()),
            uid: Fields::status(id).uid()?,
            started: SystemTime::now().checked_sub(age + CLOCK_SLACK)?,
            held: HeldRoot::of(member)?,
        })
    }

    /// Opens a file only if the process's user owns it and it was modified after the process
    /// started. Anyone can write to `/tmp`, and an earlier process with this pid may have left a
    /// file there.
    fn open(&self, path: &Path) -> Result<File, Unavailable> {
        let file = open_regular(&self.held.root.resolve(path).map_err(unavailable)?)?;
        let status = file.metadata().map_err(unavailable)?;
        let is_its_own =
            status.uid() == self.uid && status.modified().is_ok_and(|it| it >= self.started);
        is_its_own.then_some(file).ok_or(Unavailable::Replaced)
    }
}
