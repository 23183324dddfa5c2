//! The changes that the supervisor can make to a host, and how each step is undone.
//!
//! A step is recorded before it is taken, so undoing one that never was must do no harm.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use safeprof_policy::lease::Setting;

use crate::cgroupfs::{self, Controller};
use crate::privilege::Privilege;
use crate::{clock, kernel, tracefs};

/// For a worker to write its last samples.
const WORKER_PATIENCE: Duration = Duration::from_millis(250);
const OWNER_MAY_WRITE: u32 = 0o200;

#[derive(Clone, Debug, PartialEq)]
pub enum Claim {
    /// The setting is to be no higher than this.
    Setting(Setting, i32),
    Step(Step),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// A hierarchy's root has mode 0555, and the supervisor has no `CAP_DAC_OVERRIDE`.
    Unlock(PathBuf),
    /// For the children of a cgroup.
    Enable(Controller, PathBuf),
    /// What is left in it goes back to its parent.
    Make(PathBuf),
    /// What is left in it is killed.
    MakeForWorker(PathBuf),
    /// A group of probes, whose folder tracefs makes with the first of them.
    Probes(PathBuf),
}

impl Step {
    pub fn folder(&self) -> &Path {
        let (Self::Unlock(folder)
        | Self::Enable(_, folder)
        | Self::Make(folder)
        | Self::MakeForWorker(folder)
        | Self::Probes(folder)) = self;
        folder
    }

    pub fn is_in_effect(&self) -> bool {
        match self {
            Self::Unlock(folder) => {
                folder.metadata().is_ok_and(|folder| folder.mode() & OWNER_MAY_WRITE != 0)
            }
            Self::Enable(controller, folder) => controller.is_enabled_below(folder),
            Self::Make(_) | Self::MakeForWorker(_) | Self::Probes(_) => false,
        }
    }

    pub fn take(&self, privilege: &Privilege) -> io::Result<()> {
        match self {
            Self::Unlock(folder) => privilege.as_owner_of(folder, || set_writable(folder, true)),
            Self::Enable(controller, folder) => {
                privilege.as_owner_of(folder, || controller.switch_below(folder, true))
            }
            Self::Make(folder) | Self::MakeForWorker(folder) => {
                privilege.as_owner_of(parent(folder), || fs::create_dir(folder))
            }
            Self::Probes(_) => Ok(()),
        }
    }

    /// A process that is exiting can be neither moved nor left behind, so this may have to wait.
    pub fn undo(&self, privilege: &Privilege, deadline: Duration) -> io::Result<()> {
        match self {
            Self::Probes(group) => tracefs::remove_probes(privilege, group, deadline),
            _ if is_absent(self.folder())? => Ok(()),
            Self::Unlock(folder) => privilege.as_owner_of(folder, || set_writable(folder, false)),
            Self::Enable(controller, folder) => {
                // Someone has come to rely on it, which is like an admin's edit.
                let relies =
                    |child: &PathBuf| !cgroupfs::is_ours(child) && controller.is_used_by(child);
                if cgroupfs::children(folder)?.iter().any(relies) {
                    return Ok(());
                }
                privilege.as_owner_of(folder, || controller.switch_below(folder, false))
            }
            Self::Make(folder) => {
                let move_back = |_: &Path, process| {
                    kernel::write(&parent(folder).join("cgroup.procs"), process)
                };
                let remove = || cgroupfs::remove(folder, Duration::ZERO..deadline, move_back);
                privilege.as_owner_of(parent(folder), remove)
            }
            Self::MakeForWorker(folder) => {
                let kill =
                    |cgroup: &Path, process| cgroupfs::kill_member(privilege, cgroup, process);
                let remove =
                    || cgroupfs::remove(folder, clock::now() + WORKER_PATIENCE..deadline, kill);
                privilege.as_owner_of(parent(folder), remove)
            }
        }
    }
}

/// A path that is too long to look at was too long to make.
fn is_absent(folder: &Path) -> io::Result<bool> {
    match folder.try_exists() {
        Err(error) if error.kind() == ErrorKind::InvalidFilename => Ok(true),
        exists => Ok(!exists?),
    }
}

fn parent(folder: &Path) -> &Path {
    folder.parent().unwrap_or(folder)
}

fn set_writable(folder: &Path, writable: bool) -> io::Result<()> {
    let others = folder.metadata()?.mode() & !OWNER_MAY_WRITE;
    fs::set_permissions(
        folder,
        fs::Permissions::from_mode(if writable { others | OWNER_MAY_WRITE } else { others }),
    )
}
