//! Files in memory, for passing to another process what may be too large for a message.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};

/// The file's position is at its start.
pub fn holding(contents: &[u8]) -> io::Result<File> {
    let file = File::from(memfd_create("safeprof", MemfdFlags::CLOEXEC)?);
    file.write_all_at(contents, 0).map(|()| file)
}
