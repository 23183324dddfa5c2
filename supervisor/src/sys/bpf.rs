//! Wrappers for the `bpf` system call. Each function lays out one command's `bpf_attr`, as in
//! `linux/bpf.h`.
//!
//! The layouts are written as 64-bit words. Both architectures are little-endian, so `pair` puts
//! two 32-bit fields into one.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use safeprof_protocol::TaskId;

const MAP_CREATE: u32 = 0;
const MAP_LOOKUP_ELEM: u32 = 1;
const MAP_UPDATE_ELEM: u32 = 2;
const PROG_LOAD: u32 = 5;
const OBJ_GET_INFO_BY_FD: u32 = 15;
const RAW_TRACEPOINT_OPEN: u32 = 17;
const MAP_LOOKUP_BATCH: u32 = 24;
const MAP_DELETE_BATCH: u32 = 27;
const LINK_CREATE: u32 = 28;
const ITER_CREATE: u32 = 33;

const PROG_TYPE_PERF_EVENT: u32 = 7;
const PROG_TYPE_TRACING: u32 = 26;
const TRACE_RAW_TP: u32 = 23;
const TRACE_ITER: u32 = 28;

/// The kernel lets only GPL-compatible programs read its structures.
const LICENCE: &CStr = c"Dual MIT/GPL";

/// A `bpf_map_type`.
#[derive(Clone, Copy)]
pub enum MapKind {
    /// Preallocated when it is created.
    Hash = 1,
    Array = 2,
    CgroupArray = 8,
}

/// A program's attach point. The numbers are ids in the kernel's BTF.
#[derive(Clone, Copy)]
pub enum Hook {
    PerfEvent,
    Tracepoint(u32),
    Iterator(u32),
}

/// A BPF map with 32-bit keys. It stores the size of its values, on which the safety of each call
/// rests.
pub struct Map {
    descriptor: OwnedFd,
    value_bytes: usize,
}

impl AsRawFd for Map {
    fn as_raw_fd(&self) -> i32 {
        self.descriptor.as_raw_fd()
    }
}

impl Map {
    pub fn create(kind: MapKind, name: &str, value_bytes: u32, entries: u32) -> io::Result<Self> {
        let [start, middle, end] = [0..4, 4..12, 12..16].map(|part| name_part(name, part));
        let sizes = [pair(kind as u32, size_of::<u32>() as u32), pair(value_bytes, entries)];
        let mut attr = [sizes[0], sizes[1], 0, start << 32, middle, end];
        // SAFETY: there is no pointer in `attr`, and the command returns a new descriptor.
        let descriptor = unsafe { open(MAP_CREATE, &mut attr) }?;
        Ok(Self { descriptor, value_bytes: value_bytes as usize })
    }

    pub fn get(&self, key: u32) -> io::Result<Vec<u64>> {
        let mut value = vec![0u64; self.value_words()];
        let mut attr = [self.as_raw_fd() as u64, address(&key), value.as_mut_ptr() as u64];
        // SAFETY: the kernel reads a key and writes one value, for which there is room.
        unsafe { call(MAP_LOOKUP_ELEM, &mut attr) }?;
        Ok(value)
    }

    pub fn set(&self, key: u32, value: &[u64]) -> io::Result<()> {
        if value.len() != self.value_words() {
            return Err(Errno::EINVAL.into());
        }
        let mut attr = [self.as_raw_fd() as u64, address(&key), value.as_ptr() as u64];
        // SAFETY: the kernel reads a key and one value, whose size has just been checked.
        unsafe { call(MAP_UPDATE_ELEM, &mut attr) }.map(drop)
    }

    /// Copies out a hash map that has at most `keys.len()` entries, and returns their number.
    pub fn read_all<const WORDS: usize>(
        &self,
        keys: &mut [u32],
        values: &mut [[u64; WORDS]],
    ) -> io::Result<usize> {
        if WORDS * size_of::<u64>() != self.value_bytes {
            return Err(Errno::EINVAL.into());
        }
        let (room, mut position) = (keys.len().min(values.len()) as u32, 0u64);
        let buffers =
            [&raw mut position as u64, keys.as_mut_ptr() as u64, values.as_mut_ptr() as u64];
        let mut attr = [0, buffers[0], buffers[1], buffers[2], pair(room, self.as_raw_fd() as u32)];
        // SAFETY: the kernel writes a position, and at most `room` keys and values of the map's
        // size.
        match unsafe { call(MAP_LOOKUP_BATCH, &mut attr) } {
            // `ENOENT` marks the end of the map.
            Err(error) if error.raw_os_error() != Some(libc::ENOENT) => Err(error),
            _ => Ok(attr[4] as u32 as usize),
        }
    }

    pub fn remove(&self, keys: &[u32]) -> io::Result<()> {
        let mut attr =
            [0, 0, keys.as_ptr() as u64, 0, pair(keys.len() as u32, self.as_raw_fd() as u32)];
        // SAFETY: the kernel reads as many keys as there are, and writes only to `attr`.
        unsafe { call(MAP_DELETE_BATCH, &mut attr) }.map(drop)
    }

    fn value_words(&self) -> usize {
        self.value_bytes.div_ceil(size_of::<u64>())
    }
}

/// A loaded BPF program.
pub struct Program(OwnedFd);

impl Program {
    pub fn load(hook: Hook, name: &str, instructions: &[u64]) -> io::Result<Self> {
        let (kind, attach_kind, btf_id) = match hook {
            Hook::PerfEvent => (PROG_TYPE_PERF_EVENT, 0, 0),
            Hook::Tracepoint(id) => (PROG_TYPE_TRACING, TRACE_RAW_TP, id),
            Hook::Iterator(id) => (PROG_TYPE_TRACING, TRACE_ITER, id),
        };
        let mut attr = [0; 14];
        attr[0] = pair(kind, instructions.len() as u32);
        attr[1] = instructions.as_ptr() as u64;
        attr[2] = LICENCE.as_ptr() as u64;
        attr[6] = name_part(name, 0..8);
        attr[7] = name_part(name, 8..16);
        attr[8] = pair(0, attach_kind);
        attr[13] = pair(0, btf_id);
        // SAFETY: the kernel only reads the instructions and the licence, and the command returns a
        // new descriptor.
        unsafe { open(PROG_LOAD, &mut attr) }.map(Self)
    }

    pub fn as_raw(&self) -> i32 {
        self.0.as_raw_fd()
    }

    /// Attaches the program to its tracepoint, for as long as the returned link is open.
    pub fn attach(&self) -> io::Result<OwnedFd> {
        // SAFETY: the one pointer in `attr` is null, and the command returns a new descriptor.
        unsafe { open(RAW_TRACEPOINT_OPEN, &mut [0, self.as_raw() as u64]) }
    }

    /// Creates an iterator. Reading the descriptor runs the program, and returns its output.
    /// It visits `task`, or else every task.
    pub fn iterate(&self, task: Option<TaskId>) -> io::Result<OwnedFd> {
        // `bpf_iter_link_info` starts with the tid.
        let tid = task.map(TaskId::get);
        let (info, info_bytes) = tid.as_ref().map_or((0, 0), |it| (address(it), size_of_val(it)));
        let mut attr = [self.as_raw() as u64, TRACE_ITER.into(), info, info_bytes as u64];
        // SAFETY: the kernel only reads the tid, and each command returns a new descriptor.
        unsafe {
            let link = open(LINK_CREATE, &mut attr)?;
            open(ITER_CREATE, &mut [link.as_raw_fd() as u64])
        }
    }

    /// How often the kernel has skipped the program, because it was already running on that CPU.
    pub fn missed_runs(&self) -> io::Result<u64> {
        // `bpf_prog_info`, up to `recursion_misses`.
        let mut info = [0u64; 27];
        let mut attr =
            [pair(self.as_raw() as u32, size_of_val(&info) as u32), info.as_mut_ptr() as u64];
        // SAFETY: the kernel writes no more than the size given, and every pointer in `info` is
        // null.
        unsafe { call(OBJ_GET_INFO_BY_FD, &mut attr) }?;
        Ok(info[26])
    }
}

fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn address(key: &u32) -> u64 {
    std::ptr::from_ref(key) as u64
}

/// Packs a range of a zero-padded name's bytes into a word.
fn name_part(name: &str, part: std::ops::Range<usize>) -> u64 {
    let bytes = name.bytes().take(part.end).skip(part.start).enumerate();
    bytes.map(|(place, byte)| u64::from(byte) << (8 * place)).sum()
}

/// # Safety
///
/// Each pointer in `attr` must be valid for all that `command` reads or writes through it.
unsafe fn call(command: u32, attr: &mut [u64]) -> io::Result<i32> {
    // SAFETY: the kernel treats the fields beyond `attr` as zero, and the caller guarantees the
    // pointers.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, attr.as_mut_ptr(), size_of_val(attr)) };
    Ok(Errno::result(result)? as i32)
}

/// # Safety
///
/// As for [`call`], and `command` must return a new descriptor.
unsafe fn open(command: u32, attr: &mut [u64]) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    unsafe { call(command, attr).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}
