//! The records in which the kernel lists a process's mappings of files and code, for a caller who
//! may profile the process but not read its `/proc/PID/maps`.

/// The 64-bit words at the start of a record. The path follows them.
#[derive(Clone, Copy)]
pub enum Word {
    Start,
    End,
    /// `vm_flags`.
    Flags,
    /// The offset in the file, in pages.
    Page,
    /// In the kernel's own encoding. This and the rest are 0 for memory without a file.
    Device,
    Inode,
    /// The result of `bpf_d_path`: the path's length with its NUL, or a negative error.
    PathLength,
}

pub const VM_EXEC: u64 = 0x4;
pub const HEAD_WORDS: usize = Word::PathLength as usize + 1;
/// A record fills the stack of a BPF program.
pub const RECORD_WORDS: usize = 64;
pub const PATH_BYTES: usize = (RECORD_WORDS - HEAD_WORDS) * size_of::<u64>();
