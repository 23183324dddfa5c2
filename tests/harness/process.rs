//! Processes that a test started, as `/proc` shows them.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use nix::time::ClockId;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::{wait_for, wait_until};

/// Held by a pidfd, so that a signal cannot reach another process. Dropping it kills the process.
pub struct Process {
    pub pid: u32,
    handle: OwnedFd,
}

impl Process {
    pub fn open(pid: u32) -> Option<Self> {
        let handle = pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()?;
        Some(Self { pid, handle })
    }

    /// Waits for a living child with this name.
    #[track_caller]
    pub fn child(&self, name: &str) -> Self {
        wait_for(&format!("a child named {name}"), || {
            let is = |pid, key, value: &str| status(pid, key).as_deref() == Some(value);
            let mut children = pids().filter(|&pid| is(pid, "PPid", &self.pid.to_string()));
            Self::open(children.find(|&pid| is(pid, "Name", name) && !is_zombie(pid))?)
        })
    }

    /// Does nothing to a process that has ended.
    pub fn signal(&self, signal: Signal) {
        let _ = pidfd_send_signal(&self.handle, signal);
    }

    pub fn has_ended(&self) -> bool {
        let mut ended = [PollFd::new(&self.handle, PollFlags::IN)];
        poll(&mut ended, Some(&Timespec::default())) == Ok(1)
    }

    #[track_caller]
    pub fn wait_until_ended(&self) {
        wait_until(&format!("process {} to end", self.pid), || self.has_ended());
    }

    #[track_caller]
    pub fn cpu_time(&self) -> Duration {
        let clock = ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(self.pid as i32));
        clock.and_then(ClockId::now).expect("the process has ended").into()
    }

    /// A value in `/proc/PID/status`.
    #[track_caller]
    pub fn status(&self, key: &str) -> String {
        status(self.pid, key).unwrap_or_else(|| panic!("process {} has no {key}", self.pid))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// The processes that work in, or were run from, a test's private directory.
pub fn started_in(directory: &Path) -> Vec<Process> {
    let is_inside = |pid: &u32| {
        let target = |link| fs::read_link(format!("/proc/{pid}/{link}"));
        ["cwd", "exe"].into_iter().flat_map(target).any(|path| path.starts_with(directory))
    };
    pids().filter(is_inside).filter_map(Process::open).collect()
}

fn pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn is_zombie(pid: u32) -> bool {
    status(pid, "State").is_none_or(|state| state.starts_with('Z'))
}

fn status(pid: u32, key: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}
