//! Path resolution inside another process's root directory, without entering its namespaces.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path};

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags, fstat, open, openat, openat2,
    readlinkat, statx,
};
use rustix::io::{Errno, Result};
use safeprof_procfs::Process;

use super::member::Member;

/// An `O_PATH` descriptor refers to a file without opening it, so devices and FIFOs are unaffected.
pub const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// The kernel's `MAXSYMLINKS`.
const MAX_LINKS: usize = 40;

/// An open root directory, such as a container's, that path resolution cannot escape.
pub struct Root {
    directory: OwnedFd,
    /// The device, the inode and, from Linux 5.8, the mount.
    identity: (u64, u64, u64),
}

impl Root {
    pub fn at(path: impl AsRef<Path>) -> Result<Self> {
        let directory = open(path.as_ref(), PATH_ONLY | OFlags::DIRECTORY, Mode::empty())?;
        let status = fstat(&directory)?;
        let mount = statx(&directory, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)
            .map_or(0, |x| x.stx_mnt_id);
        Ok(Self { identity: (status.st_dev, status.st_ino, mount), directory })
    }

    pub fn is(&self, other: &Self) -> bool {
        self.identity == other.identity
    }

    /// Compares the device and the inode, and ignores the mount.
    pub fn is_same_directory(&self, other: &Self) -> bool {
        (self.identity.0, self.identity.1) == (other.identity.0, other.identity.1)
    }

    pub fn resolve(&self, path: &Path) -> Result<OwnedFd> {
        let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        match openat2(&self.directory, path, PATH_ONLY, Mode::empty(), inside) {
            // Older than Linux 5.6, blocked by seccomp, or raced by a rename.
            Err(Errno::NOSYS | Errno::PERM | Errno::AGAIN) => self.walk(path),
            outcome => outcome,
        }
    }

    /// Emulates `RESOLVE_IN_ROOT`. The kernel is never given `..` or a symlink to follow, so no
    /// path leads out of the root.
    fn walk(&self, path: &Path) -> Result<OwnedFd> {
        let mut ahead: Vec<OsString> = steps_backwards(path).collect();
        let (mut behind, mut links) = (Vec::<OwnedFd>::new(), 0);
        while let Some(step) = ahead.pop() {
            if step == "/" {
                behind.clear();
            } else if step == ".." {
                behind.pop();
            } else {
                let directory = behind.last().unwrap_or(&self.directory);
                let entry = openat(directory, &step, PATH_ONLY | OFlags::NOFOLLOW, Mode::empty())?;
                if FileType::from_raw_mode(fstat(&entry)?.st_mode) != FileType::Symlink {
                    behind.push(entry);
                } else if links < MAX_LINKS {
                    links += 1;
                    let target = OsString::from_vec(readlinkat(&entry, "", [])?.into_bytes());
                    ahead.extend(steps_backwards(Path::new(&target)));
                } else {
                    return Err(Errno::LOOP);
                }
            }
        }
        behind.pop().ok_or(Errno::ISDIR)
    }
}

fn steps_backwards(path: &Path) -> impl Iterator<Item = OsString> {
    let steps = path.components().rev().filter(|step| *step != Component::CurDir);
    steps.map(Component::as_os_str).map(OsStr::to_owned)
}

/// A member's root, which is kept for a while after its exit. An open root keeps its file system
/// from being unmounted.
pub struct HeldRoot {
    pub root: Root,
    pub process: Process,
    has_ended: bool,
}

impl HeldRoot {
    pub fn of(member: &Member) -> Option<Self> {
        let process = Process::read(member.id())?;
        Some(Self { root: Root::at(member.path("root")).ok()?, process, has_ended: false })
    }

    pub fn is_in_use(&self) -> bool {
        self.process.reread().is_some_and(|it| !it.has_ended())
    }

    /// False at the second sweep after the exit, which leaves the worker time for its last queries.
    pub fn survives_sweep(&mut self) -> bool {
        let has_ended = !self.is_in_use();
        !std::mem::replace(&mut self.has_ended, has_ended)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    #[test]
    fn links_and_parents_stay_inside_with_and_without_openat2() {
        let outside = tempfile::tempdir().unwrap();
        let inside = outside.path().join("root");
        fs::create_dir_all(inside.join("lib")).unwrap();
        for file in [outside.path().join("secret"), inside.join("lib/real")] {
            fs::write(file, "").unwrap();
        }
        symlink("/lib/real", inside.join("lib/absolute")).unwrap();
        symlink("../../secret", inside.join("lib/up")).unwrap();
        symlink(outside.path().join("secret"), inside.join("out")).unwrap();
        symlink("loop", inside.join("loop")).unwrap();

        let (root, real) =
            (Root::at(&inside).unwrap(), inside.join("lib/real").metadata().unwrap().ino());
        let cases = [
            ("/lib/absolute", Ok(real)),
            ("/../../lib/./real", Ok(real)),
            ("/lib/up", Err(Errno::NOENT)),
            ("/out", Err(Errno::NOENT)),
            ("/loop", Err(Errno::LOOP)),
        ];
        for (path, expected) in cases {
            for resolve in [Root::resolve, Root::walk] {
                let inode = resolve(&root, Path::new(path)).map(|file| fstat(file).unwrap().st_ino);
                assert_eq!(inode, expected, "{path}");
            }
        }
    }
}
