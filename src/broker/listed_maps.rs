//! Stands in for the `/proc/PID/maps` of another user's process, with a list from the kernel that
//! the supervisor opens for a user with the grant `cgroup_scope`.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use safeprof_protocol::mappings::{HEAD_WORDS, RECORD_WORDS, VM_EXEC, Word};

/// The kernel's default limit for a process.
const MAX_MAPPINGS: usize = 65_530;
/// `VM_READ` and `VM_DONTEXPAND`. Among code without a file, only the vDSO has both.
const VDSO_FLAGS: u64 = 0x1 | 0x4_0000;
const MINOR_BITS: u32 = 20;

type Record = [[u8; 8]; RECORD_WORDS];

/// Reads the list into a sealed file, in the format of `/proc/PID/maps`.
pub fn read(list: OwnedFd) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut maps = BufWriter::new(File::from(memfd_create("maps", flags)?));
    let (mut list, mut record) = (BufReader::new(File::from(list)), [[0; 8]; RECORD_WORDS]);
    let mut listed_until = 0;
    for _ in 0..MAX_MAPPINGS {
        match list.read_exact(record.as_flattened_mut()) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
            outcome => outcome?,
        }
        // A list that takes several reads never ends: the kernel repeats its last part.
        let end = u64::from_ne_bytes(record[Word::End as usize]);
        if end <= std::mem::replace(&mut listed_until, end) {
            break;
        }
        write_line(&mut maps, &record)?;
    }
    let mut maps = maps.into_inner()?;
    fcntl_add_seals(&maps, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
    maps.rewind()?;
    Ok(maps)
}

fn write_line(maps: &mut impl Write, record: &Record) -> io::Result<()> {
    let word = |word: Word| u64::from_ne_bytes(record[word as usize]);
    let path = match word(Word::PathLength) as usize {
        0 if word(Word::Flags) & VDSO_FLAGS == VDSO_FLAGS => b"[vdso]",
        0 => &[][..],
        // This is the name that perf's own records have for such a path.
        length => record[HEAD_WORDS..].as_flattened().get(..length - 1).unwrap_or(b"//toolong"),
    };
    let (start, end, inode) = (word(Word::Start), word(Word::End), word(Word::Inode));
    let offset = word(Word::Page).wrapping_mul(rustix::param::page_size() as u64);
    let (major, minor) = (word(Word::Device) >> MINOR_BITS, word(Word::Device) % (1 << MINOR_BITS));
    let mode = if word(Word::Flags) & VM_EXEC == 0 { "r--p" } else { "r-xp" };
    write!(maps, "{start:x}-{end:x} {mode} {offset:x} {major:x}:{minor:x} {inode} ")?;
    maps.write_all(&path.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\\012"[..]))?;
    writeln!(maps)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(flags: u64, path_length: i64, path: &[u8]) -> String {
        let head = [0x1000, 0x3000, flags, 0, 0xfe << 20 | 0x101, 42, path_length as u64];
        let (mut record, mut maps) = ([[0; 8]; RECORD_WORDS], Vec::new());
        record[..HEAD_WORDS].copy_from_slice(&head.map(u64::to_ne_bytes));
        record[HEAD_WORDS..].as_flattened_mut()[..path.len()].copy_from_slice(path);
        write_line(&mut maps, &record).unwrap();
        String::from_utf8(maps).unwrap()
    }

    #[test]
    fn a_record_becomes_one_line_whatever_its_path() {
        let start = "1000-3000 r-xp 0 fe:101 42";
        assert_eq!(line(5, 5, b"/a\nb\0rest"), format!("{start} /a\\012b\n"));
        assert_eq!(line(5, -36, b"rest"), format!("{start} //toolong\n"));
        assert_eq!(line(0x4_0075, 0, b""), format!("{start} [vdso]\n"));
        assert_eq!(line(0x75, 0, b""), format!("{start} \n"));
    }

    #[test]
    fn the_list_ends_where_the_kernel_repeats_itself() {
        let mut list = tempfile::tempfile().unwrap();
        for end in [1u64, 2, 3, 2, 3, 2, 3] {
            let mut record = [[0; 8]; RECORD_WORDS];
            record[Word::End as usize] = end.to_ne_bytes();
            list.write_all(record.as_flattened()).unwrap();
        }
        list.rewind().unwrap();
        assert_eq!(io::read_to_string(read(list.into()).unwrap()).unwrap().lines().count(), 3);
    }
}
