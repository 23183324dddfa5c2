//! Resolves an output path, and follows only the symlinks that can be trusted.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rustix::fs::{
    FileType, Mode, OFlags, PROC_SUPER_MAGIC, fstat, fstatfs, open, openat, readlinkat,
};
use rustix::io::Errno;

use crate::broker::PATH_ONLY;
use crate::host::invoker;

/// The kernel's `MAXSYMLINKS`.
const MAX_LINKS: usize = 40;

/// What an output path resolves to.
pub enum Destination {
    /// A regular file, or a name that does not exist yet.
    File { directory: OwnedFd, name: OsString },
    /// A device, a pipe, or an open descriptor such as `/dev/stdout`, held with `O_PATH`.
    Stream(OwnedFd),
}

impl Destination {
    /// Resolves `path`. Another user's symlink could redirect the output to any file that we may
    /// write, so root follows none, and other users none as the last component.
    pub fn find(path: &Path) -> io::Result<Self> {
        if path.as_os_str().as_bytes().ends_with(b"/") {
            return Err(Errno::ISDIR.into());
        }
        let us = invoker::uid().as_raw();
        let (mut directory, mut links) = (open(".", PATH_ONLY, Mode::empty())?, 0);
        let mut ahead: Vec<OsString> = path.iter().rev().map(OsStr::to_owned).collect();
        while let Some(name) = ahead.pop() {
            let is_last = ahead.is_empty();
            // The links in `/proc` lead to open files, which may have no path.
            let is_in_proc = fstatfs(&directory)?.f_type == PROC_SUPER_MAGIC;
            let flags = if is_in_proc { PATH_ONLY } else { PATH_ONLY | OFlags::NOFOLLOW };
            let entry = match openat(&directory, &name, flags, Mode::empty()) {
                Err(Errno::NOENT) if is_last => return Ok(Self::File { directory, name }),
                entry => entry?,
            };
            // The kernel checks a write to a sysctl by the effective uid, which sudo leaves at 0.
            if is_last && fstatfs(&entry)?.f_type == PROC_SUPER_MAGIC {
                return Err(io::Error::other("it is a kernel file in /proc"));
            }
            let status = fstat(&entry)?;
            let is_trusted = [0, us].contains(&status.st_uid);
            match FileType::from_raw_mode(status.st_mode) {
                FileType::Symlink if !is_trusted && (is_last || us == 0) => {
                    return Err(io::Error::other(format!(
                        "{} is another user's link",
                        name.display()
                    )));
                }
                FileType::Symlink if links == MAX_LINKS => return Err(Errno::LOOP.into()),
                FileType::Symlink => {
                    links += 1;
                    let target = OsString::from_vec(readlinkat(&entry, "", [])?.into_bytes());
                    ahead.extend(Path::new(&target).iter().rev().map(OsStr::to_owned));
                }
                FileType::Directory => directory = entry,
                _ if !is_last => return Err(Errno::NOTDIR.into()),
                FileType::RegularFile if !is_in_proc => return Ok(Self::File { directory, name }),
                FileType::Fifo if !is_trusted && !is_in_proc => {
                    return Err(io::Error::other("it is another user's pipe"));
                }
                FileType::BlockDevice => return Err(io::Error::other("it is a block device")),
                _ => return Ok(Self::Stream(entry)),
            }
        }
        Err(Errno::ISDIR.into())
    }
}
