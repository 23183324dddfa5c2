//! The file that a command's first word stands for.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::Mode;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access, getegid, geteuid};

pub fn find(name: &OsStr) -> Option<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return Path::new(name).exists().then(|| name.into());
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// What it is about a program that makes the kernel drop its task events at `exec`.
pub fn protection(name: &OsStr) -> Option<&'static str> {
    let path = find(name)?;
    let file = path.metadata().ok()?;
    let mode = Mode::from_bits_truncate(file.mode());
    let gains_rights = !statvfs(&path).ok()?.flags().contains(FsFlags::ST_NOSUID)
        && nix::sys::prctl::get_no_new_privs() == Ok(false);
    let has_capabilities =
        || rustix::fs::getxattr(&path, "security.capability", &mut [0; 32]).is_ok();
    if gains_rights && mode.contains(Mode::S_ISUID) && file.uid() != geteuid().as_raw() {
        Some("it is setuid")
    } else if gains_rights && mode.contains(Mode::S_ISGID) && file.gid() != getegid().as_raw() {
        Some("it is setgid")
    } else if gains_rights && !geteuid().is_root() && has_capabilities() {
        Some("it has file capabilities")
    } else {
        access(&path, AccessFlags::R_OK).err().map(|_| "you may run it but not read it")
    }
}
