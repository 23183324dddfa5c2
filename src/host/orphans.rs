//! Reaps orphans when safeprof is pid 1 of a container, and so inherits them all.

use std::io;
use std::process::{Child, Command};
use std::sync::{Mutex, PoisonError};

use rustix::process::{Pid, WaitOptions, waitpid};
use safeprof_procfs as procfs;
use safeprof_protocol::TaskId;

/// The children that we started ourselves. Other code waits for them, so they are not reaped here.
static OURS: Mutex<Vec<u32>> = Mutex::new(Vec::new());

pub fn spawn_registered(command: &mut Command) -> io::Result<Child> {
    let mut ours = OURS.lock().unwrap_or_else(PoisonError::into_inner);
    // An agent starts children for ever.
    ours.retain(|child| std::path::Path::new(&format!("/proc/{child}")).exists());
    command.spawn().inspect(|child| ours.push(child.id()))
}

/// Registers a child that was forked, and not started by [`spawn_registered`].
pub fn register_child(child: u32) {
    OURS.lock().unwrap_or_else(PoisonError::into_inner).push(child);
}

pub fn is_registered(child: TaskId) -> bool {
    OURS.lock().unwrap_or_else(PoisonError::into_inner).contains(&child.get())
}

pub fn reap_all_but(command: Option<nix::unistd::Pid>) {
    let Some(us) = TaskId::new(std::process::id()).filter(|us| us.get() == 1) else { return };
    let ours = OURS.lock().unwrap_or_else(PoisonError::into_inner);
    for child in procfs::children(us).unwrap_or_else(procfs::processes) {
        let is_command = command.is_some_and(|command| command.as_raw() == child.as_raw());
        if !is_command && !ours.contains(&child.get()) {
            let _ = waitpid(Pid::from_raw(child.as_raw()), WaitOptions::NOHANG);
        }
    }
}
