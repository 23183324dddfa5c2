//! As a container's first process, safeprof inherits every orphan, and must reap them.

use std::io;
use std::process::{Child, Command};
use std::sync::{Mutex, PoisonError};

use rustix::process::{Pid, WaitOptions, waitpid};
use safeprof_protocol::TaskId;

use crate::host::procfs;

/// The children that some other code waits for.
static OURS: Mutex<Vec<u32>> = Mutex::new(Vec::new());

pub fn spawn_our_own(command: &mut Command) -> io::Result<Child> {
    let mut ours = OURS.lock().unwrap_or_else(PoisonError::into_inner);
    command.spawn().inspect(|child| ours.push(child.id()))
}

pub fn reap_all_but(others: [Option<nix::unistd::Pid>; 2]) {
    let Some(us) = TaskId::new(std::process::id()).filter(|us| us.get() == 1) else { return };
    let ours = OURS.lock().unwrap_or_else(PoisonError::into_inner);
    for child in procfs::children(us).unwrap_or_else(procfs::processes) {
        let is_other = others.iter().flatten().any(|other| other.as_raw() == child.as_raw());
        if !is_other && !ours.contains(&child.get()) {
            let _ = waitpid(Pid::from_raw(child.as_raw()), WaitOptions::NOHANG);
        }
    }
}
