//! Decides whose memory the worker may read. A compromised worker must get only that of runtimes
//! whose stacks are read from it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use safeprof_policy::TargetKind;
use safeprof_procfs::maps::{self, Mapping};
use safeprof_protocol::broker::Unavailable;
use safeprof_protocol::runtime::Runtime;

use super::member::Member;
use super::unavailable;
use crate::target::Target;

/// Go's signature is short enough to occur by chance, and so counts only where its linker puts it.
const FIRST_PAGE_BYTES: u64 = 4096;

/// Opens `/proc/PID/mem` if the runtime's signature is at `address`. The worker has searched for it,
/// so that no file is parsed outside the sandbox.
pub fn open(
    target: &Target,
    process: &Member,
    runtime: Runtime,
    address: u64,
) -> Result<File, Unavailable> {
    // The signature is read through the descriptor, so an exec cannot lend another program's.
    let memory = if_exposable(target, process, File::open(process.path("mem")))?;
    // Host daemons are often in Go, and their secrets outweigh the callers of C code.
    let is_spared = runtime == Runtime::Go && target.kind == TargetKind::System;
    let signature = runtime.signature().filter(|_| !is_spared).ok_or(Unavailable::Gone)?;
    let maps = fs::read(process.path("maps")).map_err(unavailable)?;
    let mut found = vec![0; signature.len()];
    let is_runtime = offset_in_program(&maps, address, signature.len() as u64)
        .is_some_and(|offset| runtime != Runtime::Go || offset < FIRST_PAGE_BYTES)
        && memory.read_exact_at(&mut found, address).is_ok()
        && found == signature;
    is_runtime.then_some(memory).ok_or(Unavailable::Gone)
}

/// Passes a process's `mem` on if the target may expose it. The descriptor is bound to the address
/// space at the time of the open, so the check comes after it.
pub fn if_exposable(
    target: &Target,
    process: &Member,
    opened: io::Result<File>,
) -> Result<File, Unavailable> {
    let memory = opened.map_err(unavailable)?;
    target.may_expose_memory_of(process.id()).then_some(memory).ok_or(Unavailable::Denied)
}

/// The file offset of a range, if it lies in a read-only mapping of a file from which the process
/// also runs code. Any process may have a signature in its data, as when it reads a log.
fn offset_in_program(maps: &[u8], address: u64, length: u64) -> Option<u64> {
    let holds =
        |it: &Mapping| it.addresses.contains(&address) && it.addresses.end - address >= length;
    let is_constant = |it: &Mapping| it.inode != 0 && matches!(it.permissions, "r--p" | "r-xp");
    let constant = maps::parse(maps).find(holds).filter(is_constant)?;
    let file = (constant.device, constant.inode);
    maps::parse(maps).find(|it| (it.device, it.inode) == file && it.permissions == "r-xp")?;
    constant.file_offset.checked_add(address - constant.addresses.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_constants_of_a_program_count() {
        let maps = b"1000-2000 r--p 0 08:01 7 /program\n2000-3000 r-xp 1000 08:01 7 /program\n\
            3000-4000 rw-p 2000 08:01 7 /program\n5000-6000 r--p 0 08:01 8 /log\n\
            6000-7000 r--p 0 08:02 7 /other-disk\n7000-8000 r-xp 0 00:00 0 \n";
        let addresses = [0x1000, 0x2ff8, 0x2ff9, 0x3000, 0x4000, 0x5000, 0x6000, 0x7000, u64::MAX];
        let counted = addresses.into_iter().filter_map(|it| offset_in_program(maps, it, 8));
        assert_eq!(counted.collect::<Vec<_>>(), [0, 0x1ff8]);
    }
}
