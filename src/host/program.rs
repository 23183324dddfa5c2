//! Other programs: looks a command up in `PATH`, detects setuid and similar, and runs helpers.

use std::ffi::OsStr;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::stat::Mode;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access, getegid, geteuid};
use rustix::fs::{OFlags, fcntl_setfl};
use shared_child::SharedChild;

use crate::host::invoker;
use crate::host::orphans::spawn_registered;
use crate::host::privilege::{self, TO_INSPECT};

pub fn find(name: &OsStr) -> Option<PathBuf> {
    privilege::with(TO_INSPECT, || search(name))
}

fn search(name: &OsStr) -> Option<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return Path::new(name).exists().then(|| name.into());
    }
    let directories = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    std::env::split_paths(&directories)
        .map(|directory| directory.join(name))
        .find(|path| path.is_file())
}

/// Returns why the kernel will drop task events when this program is executed, if it will.
pub fn protection(name: &OsStr) -> Option<&'static str> {
    privilege::with(TO_INSPECT, || protection_of(search(name)?))
}

fn protection_of(path: PathBuf) -> Option<&'static str> {
    // The command has the ids that we were started with.
    let uid = invoker::started_as();
    let has_left_root = uid != geteuid();
    let gid = if has_left_root { 0 } else { getegid().as_raw() };
    let file = path.metadata().ok()?;
    let mode = Mode::from_bits_truncate(file.mode());
    let gains_rights = !statvfs(&path).ok()?.flags().contains(FsFlags::ST_NOSUID)
        && nix::sys::prctl::get_no_new_privs() == Ok(false);
    let has_capabilities =
        || rustix::fs::getxattr(&path, "security.capability", &mut [0; 32]).is_ok();
    if gains_rights && mode.contains(Mode::S_ISUID) && file.uid() != uid.as_raw() {
        Some("it is setuid")
    } else if gains_rights && mode.contains(Mode::S_ISGID) && file.gid() != gid {
        Some("it is setgid")
    } else if gains_rights && !uid.is_root() && has_capabilities() {
        Some("it has file capabilities")
    } else if has_left_root {
        None
    } else {
        access(&path, AccessFlags::R_OK).err().map(|_| "you may run it but not read it")
    }
}

/// Runs a helper, and returns what it has printed within the limits on time and size. It gets
/// neither our ambient capabilities nor our credentials.
pub fn output_within(command: &mut Command, timeout: Duration, max_bytes: u64) -> Option<Vec<u8>> {
    crate::sys::withhold_ambient_capabilities(command)
        .env_remove(crate::push::CREDENTIALS_VARIABLE);
    let child = spawn_registered(command.stdin(Stdio::null()).stdout(Stdio::piped())).ok()?;
    let (child, deadline) = (SharedChild::new(child).ok()?, Instant::now() + timeout);
    let mut output = Vec::new();
    if let Some(pipe) = child.take_stdout().filter(|it| fcntl_setfl(it, OFlags::NONBLOCK).is_ok()) {
        let mut pipe = pipe.take(max_bytes);
        while pipe.read_to_end(&mut output).is_err()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            let readable = PollFd::new(pipe.get_ref().as_fd(), PollFlags::POLLIN);
            let _ = ppoll(&mut [readable], Some(left.into()), None);
        }
    }
    // A helper that has answered is given time to exit by itself, since it may hold locks.
    if !matches!(child.wait_deadline(deadline), Ok(Some(_))) {
        let _ = child.kill().and_then(|()| child.wait_timeout(timeout));
    }
    Some(output)
}
