//! Copies a program or library out of a process's memory, for when its file cannot be opened.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use safeprof_procfs::maps::{self, Mapping};
use safeprof_protocol::broker::Unavailable;

use super::member::Member;
use super::unavailable;
use crate::host::privilege::{self, Need};
use crate::target::Target;

/// The limit on all copies for one worker, since they do not count against its memory limit.
pub const MAX_COPIED_BYTES: u64 = 256 << 20;
const PIECE_BYTES: u64 = 1 << 20;

/// Makes the copy that `Query::LoadedFile` describes. `room` is what is left of
/// [`MAX_COPIED_BYTES`].
pub fn copy(
    target: &Target,
    process: &Member,
    inode: u64,
    room: &mut u64,
) -> Result<File, Unavailable> {
    // Whoever can open `map_files` has no need of capabilities here.
    let open = || File::open(process.path("mem"));
    let memory =
        if privilege::has(Need::MapFiles) { privilege::without(open).flatten() } else { open() };
    let memory = super::memory::if_exposable(target, process, memory)?;
    let maps = fs::read(process.path("maps")).map_err(unavailable)?;
    copy_parts(&memory, &parts(&maps, inode), room)
}

/// Copies our own vDSO, which is the same in every 64-bit process.
pub fn our_vdso(room: &mut u64) -> Result<File, Unavailable> {
    let memory = File::open("/proc/self/mem").map_err(unavailable)?;
    let maps = fs::read("/proc/self/maps").map_err(unavailable)?;
    copy_parts(&memory, &parts(&maps, 0), room)
}

/// The read-only mappings of a file. They may hold relocated pointers.
fn parts(maps: &[u8], inode: u64) -> Vec<Mapping<'_>> {
    let is_wanted = |it: &Mapping| {
        it.inode == inode
            && (inode != 0 || it.path == b"[vdso]")
            && matches!(it.permissions, "r--p" | "r-xp")
    };
    maps::parse(maps).filter(is_wanted).collect()
}

fn copy_parts(memory: &File, parts: &[Mapping], room: &mut u64) -> Result<File, Unavailable> {
    let first = parts.iter().find(|part| part.file_offset == 0).ok_or(Unavailable::Gone)?;
    let mut header = [0; 18];
    memory.read_exact_at(&mut header, first.addresses.start).map_err(unavailable)?;
    if !super::files::is_program(header) {
        return Err(Unavailable::NotElf);
    }
    let bytes = parts.iter().map(|part| part.addresses.end - part.addresses.start).sum();
    *room = room.checked_sub(bytes).ok_or(Unavailable::TooLarge)?;
    let copy = memfd_create("loaded", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING);
    let mut copy = File::from(copy.map_err(unavailable)?);
    let mut piece = Vec::new();
    for Mapping { addresses, file_offset, .. } in parts {
        for address in addresses.clone().step_by(PIECE_BYTES as usize) {
            piece.resize(PIECE_BYTES.min(addresses.end - address) as usize, 0);
            // A mapping may reach past the end of its file, where there is nothing to read.
            let length = memory.read_at(&mut piece, address).unwrap_or(0);
            let at = file_offset.saturating_add(address - addresses.start);
            copy.write_all_at(&piece[..length], at).map_err(unavailable)?;
        }
    }
    rustix::fs::seek(&copy, rustix::fs::SeekFrom::End(0)).map_err(unavailable)?;
    copy.write_all(&first.addresses.start.to_ne_bytes()).map_err(unavailable)?;
    // Without seals, the worker could grow the memfd and so get around its memory limit.
    let seals = SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK;
    fcntl_add_seals(&copy, seals).map_err(unavailable)?;
    Ok(copy)
}
