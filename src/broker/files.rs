//! Opens the ELF file behind a mapping, even if the file was deleted or the process has exited.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, fstat, fstatfs, open};
use safeprof_protocol::broker::Unavailable;

use super::member::Member;
use super::root::{PATH_ONLY, Root};
use super::roots::Roots;
use super::unavailable;
use crate::host::privilege;

const MAX_LINKS_TRIED: usize = 4096;
/// Pseudo file systems whose files report a non-zero size: proc, sysfs, debugfs, configfs, efivarfs
/// and pstore.
const KERNEL_FILE_SYSTEMS: [u32; 6] =
    [0x9fa0, 0x6265_6572, 0x6462_6720, 0x6265_6570, 0xde5e_81e4, 0x6165_676c];

/// Opens a mapped file. It tries the target's roots, then the process's links in `/proc`, and last,
/// if the file is world-readable, our own root without capabilities.
pub fn mapped(
    roots: &Roots,
    process: Option<&Member>,
    path: &[u8],
    inode: u64,
) -> Result<File, Unavailable> {
    let path = as_path(path);
    let open_in = |root: &Root| open_elf(&root.resolve(path).map_err(unavailable)?, Some(inode));
    let mut first_failure = None;
    for root in roots.all() {
        match open_in(root) {
            Ok(file) => return Ok(file),
            Err(why) => first_failure = first_failure.or(Some(why)),
        }
    }
    let held =
        |link: PathBuf| open_elf(&open(link, PATH_ONLY, Mode::empty()).ok()?, Some(inode)).ok();
    let held = process.into_iter().flat_map(|process| links_to(process, path)).find_map(held);
    let public = || {
        let root = roots.fallback()?;
        let is_public =
            |file: &File| file.metadata().is_ok_and(|it| it.mode() & libc::S_IROTH != 0);
        privilege::without(|| open_in(root)).ok()?.ok().filter(is_public)
    };
    held.or_else(public).ok_or(first_failure.unwrap_or(Unavailable::Gone))
}

/// The links in `/proc/PID` that may lead to a file that was deleted or never had a path.
fn links_to(process: &Member, path: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = |directory| fs::read_dir(process.path(directory)).into_iter().flatten().flatten();
    let links = ["fd", "map_files"]
        .into_iter()
        .flat_map(entries)
        .take(MAX_LINKS_TRIED)
        .map(|entry| entry.path());
    let name = path.file_name().unwrap_or_default().as_bytes();
    let has_name = |link: &PathBuf| {
        fs::read_link(link)
            .is_ok_and(|to| to.file_name().is_some_and(|to| to.as_bytes().starts_with(name)))
    };
    std::iter::once(process.path("exe")).chain(links.filter(has_name))
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn open_program(path: &Path) -> Option<File> {
    open_elf(&open(path, PATH_ONLY, Mode::empty()).ok()?, None).ok()
}

/// Opens a file of any contents, as [`open_regular`] does.
pub fn open_plain(path: &Path) -> Option<File> {
    open_regular(&open(path, PATH_ONLY, Mode::empty()).ok()?).ok()
}

/// Opens the `O_PATH` descriptor `name` for reading, if it is an executable or a shared library.
/// Core files are refused, since they hold secrets.
///
/// Only inodes are compared: on overlayfs and btrfs, a mapping and `stat` show different devices.
pub fn open_elf(name: &OwnedFd, inode: Option<u64>) -> Result<File, Unavailable> {
    open_if(name, inode, is_program)
}

/// Also accepts `ET_REL` and `ET_NONE`, which are the ELF types of `.dwo` and `.dwp` files.
pub fn open_debug_part(name: &OwnedFd) -> Result<File, Unavailable> {
    open_if(name, None, |header| matches!(elf_type(header), Some(libc::ET_NONE..=libc::ET_DYN)))
}

pub fn is_program(header: [u8; 18]) -> bool {
    matches!(elf_type(header), Some(libc::ET_EXEC | libc::ET_DYN))
}

fn elf_type([magic @ .., low, high]: [u8; 18]) -> Option<u16> {
    magic.starts_with(b"\x7fELF").then_some(u16::from_le_bytes([low, high]))
}

fn open_if(
    name: &OwnedFd,
    inode: Option<u64>,
    fits: fn([u8; 18]) -> bool,
) -> Result<File, Unavailable> {
    if inode.is_some_and(|inode| fstat(name).is_ok_and(|status| inode != status.st_ino)) {
        return Err(Unavailable::Replaced);
    }
    let (file, mut header) = (open_regular(name)?, [0; 18]);
    file.read_exact_at(&mut header, 0).map_err(|_| Unavailable::NotElf)?;
    fits(header).then_some(file).ok_or(Unavailable::NotElf)
}

/// Opens only non-empty regular files outside the kernel's pseudo file systems, where a read can
/// block, consume data, or act on a device.
pub fn open_regular(name: &OwnedFd) -> Result<File, Unavailable> {
    let status = fstat(name).map_err(unavailable)?;
    let file_system = fstatfs(name).map_err(unavailable)?.f_type as u32;
    if FileType::from_raw_mode(status.st_mode) != FileType::RegularFile
        || KERNEL_FILE_SYSTEMS.contains(&file_system)
        || status.st_size == 0
    {
        return Err(Unavailable::NotElf);
    }
    let again = format!("/proc/self/fd/{}", name.as_raw_fd());
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(again).map_err(unavailable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_mapped_program_is_handed_out() {
        let directory = tempfile::tempdir().unwrap();
        let [text, core, fifo] = ["text", "core", "fifo"].map(|name| directory.path().join(name));
        fs::write(&text, "a secret that is longer than an ELF header").unwrap();
        fs::write(&core, b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x04\0").unwrap();
        nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let ask = |path: &Path, inode_error: u64| {
            let inode = path.metadata().unwrap().ino() + inode_error;
            open_elf(&Root::at("/").unwrap().resolve(path).unwrap(), Some(inode)).err()
        };
        let program = std::env::current_exe().unwrap();
        assert_eq!((ask(&program, 0), ask(&program, 1)), (None, Some(Unavailable::Replaced)));
        for path in [&text, &core, &fifo, directory.path(), Path::new("/dev/zero")] {
            assert_eq!(ask(path, 0), Some(Unavailable::NotElf), "{path:?}");
        }
    }
}
