//! Translates the records of `perf.data` to the worker's own events.

use std::borrow::Cow;
use std::ops::Range;

use linux_perf_data::linux_perf_event_reader::{
    CpuMode, EventRecord, Mmap2FileId, RawEventRecord, RecordType, SampleRecord,
};
use safeprof_protocol::broker::MAX_PATH_BYTES;
use safeprof_protocol::worker::SAMPLED_REGISTERS;

use crate::event::{Cause, ChainMarker, Change, Sample, SampleHead, Task, TaskName, UserState};
use crate::unwind::{Registers, Word};

/// With `--call-graph fp,defer`, a sample's chain has this marker and a cookie in place of the user
/// addresses, which follow in a record of their own.
const DEFERRED_MARKER: u64 = (-640_i64).cast_unsigned();
const DEFERRED_CHAIN: RecordType = RecordType(22);

/// An executable mapping, of a process or of the kernel.
pub struct Mapped {
    pub task: Task,
    pub addresses: Range<u64>,
    pub file_offset: u64,
    pub path: Vec<u8>,
    pub build_id: Option<Vec<u8>>,
    /// These two are 0 if perf has not recorded them.
    pub inode: u64,
    pub generation: u64,
    pub is_kernel: bool,
}

/// A sample, with the bytes that a [`Sample`] borrows.
pub struct Taken<'a> {
    head: SampleHead,
    callchain: Vec<u8>,
    stack: Cow<'a, [u8]>,
    pub period: u64,
    /// Names the deferred chain that it waits for.
    pub cookie: Option<u64>,
}

/// The cookie and the addresses of a deferred chain.
pub fn deferred_chain(record: &RawEventRecord) -> Option<(u64, Vec<u8>)> {
    let bytes = (record.record_type == DEFERRED_CHAIN).then(|| record.data.as_slice())?;
    let [cookie, count, rest @ ..] = bytes.as_chunks().0 else { return None };
    let addresses = rest.get(..u64::from_ne_bytes(*count).try_into().ok()?)?;
    Some((u64::from_ne_bytes(*cookie), addresses.concat()))
}

/// Exits are left out, so that samples on the way out of the kernel still find their process.
pub fn change(record: &EventRecord) -> Option<Change> {
    match record {
        EventRecord::Comm(it) => {
            let (task, name) = (task(it.pid, it.tid), TaskName::new(&it.name.as_slice()));
            Some(if it.is_execve {
                Change::Exec { task, name }
            } else {
                Change::Rename { task, name }
            })
        }
        EventRecord::Fork(it) => {
            Some(Change::Fork { parent: task(it.ppid, it.ptid), child: task(it.pid, it.tid) })
        }
        _ => None,
    }
}

impl Mapped {
    pub fn of(record: &EventRecord) -> Option<Self> {
        let (task, (start, length, file_offset), path, mode, id) = match record {
            EventRecord::Mmap(it) if it.is_executable => (
                task(it.pid, it.tid),
                (it.address, it.length, it.page_offset),
                it.path,
                it.cpu_mode,
                None,
            ),
            // perf makes up the kernel's mapping, without its protection.
            EventRecord::Mmap2(it)
                if it.protection.cast_signed() & libc::PROT_EXEC != 0
                    || it.cpu_mode == CpuMode::Kernel =>
            {
                (
                    task(it.pid, it.tid),
                    (it.address, it.length, it.page_offset),
                    it.path,
                    it.cpu_mode,
                    Some(&it.file_id),
                )
            }
            _ => return None,
        };
        let (build_id, inode, generation) = match id {
            Some(Mmap2FileId::BuildId(id)) => (Some(id.clone()).filter(|id| !id.is_empty()), 0, 0),
            Some(Mmap2FileId::InodeAndVersion(file)) => (None, file.inode, file.inode_generation),
            None => (None, 0, 0),
        };
        (path.len() <= MAX_PATH_BYTES).then(|| Self {
            task,
            addresses: start..start.saturating_add(length),
            file_offset,
            path: path.as_slice().into_owned(),
            build_id,
            inode,
            generation,
            is_kernel: mode == CpuMode::Kernel,
        })
    }
}

impl<'a> Taken<'a> {
    /// `time_ns` and `period` hold for a record that has none of its own.
    pub fn of(
        record: &SampleRecord<'a>,
        (time_ns, period): (u64, u64),
        has_call_graph: bool,
    ) -> Self {
        let mut chain: Vec<_> = record
            .callchain
            .iter()
            .flat_map(|it| (0..it.len()).filter_map(|at| it.get(at)))
            .collect();
        let is_in_user = matches!(record.cpu_mode, CpuMode::User | CpuMode::GuestUser);
        let own = if is_in_user { ChainMarker::User } else { ChainMarker::Kernel } as u64;
        if !chain.contains(&own) {
            chain.extend(record.ip.into_iter().flat_map(|ip| [own, ip]));
        }
        let copy = record.user_stack.and_then(|(reserved, copied)| {
            Some((
                reserved.get(0..reserved.len().min(copied as usize))?,
                copied as usize >= reserved.len(),
            ))
        });
        let registers = record.user_regs.as_ref().filter(|_| copy.is_some()).and_then(|values| {
            let mut numbers = (0..u64::BITS.into()).filter(|bit| SAMPLED_REGISTERS >> bit & 1 != 0);
            Registers::from_sample(|| {
                Some(values.get(numbers.next()?).unwrap_or(Registers::UNKNOWN))
            })
        });
        let user = match registers {
            // The parser does not pass the ABI on. A 64-bit process has its stack above 4 GiB.
            Some(it) if it.sp().max(it.pc()) <= u32::MAX.into() => {
                UserState::Present(it, Word::Bits32)
            }
            Some(it) => UserState::Present(it, Word::Bits64),
            None if !chain.contains(&(ChainMarker::User as u64)) => UserState::Absent,
            None if has_call_graph => UserState::Chain,
            None => UserState::Address,
        };
        let head = SampleHead {
            task: task(record.pid.unwrap_or(0), record.tid.unwrap_or(0)),
            time_ns: record.timestamp.unwrap_or(time_ns),
            user,
            stack_is_cut: copy.is_some_and(|(_, is_cut)| is_cut),
            cause: Cause::Cpu,
            cgroup: 0,
        };
        Self {
            head,
            cookie: chain.iter().skip_while(|&&entry| entry != DEFERRED_MARKER).nth(1).copied(),
            callchain: chain.into_iter().flat_map(u64::to_ne_bytes).collect(),
            stack: copy.map(|(bytes, _)| bytes.as_slice()).unwrap_or_default(),
            period: record.period.unwrap_or(period),
        }
    }

    pub fn into_owned(self) -> Taken<'static> {
        Taken { stack: Cow::Owned(self.stack.into_owned()), ..self }
    }

    pub fn add_deferred(&mut self, addresses: &[u8]) {
        let marker = (ChainMarker::User as u64).to_ne_bytes();
        self.callchain = [&marker, addresses, &self.callchain].concat();
        self.head.user = UserState::Chain;
    }

    pub fn sample(&self) -> Sample<'_> {
        Sample { head: self.head, callchain: &self.callchain, stack: &self.stack }
    }
}

fn task(pid: i32, tid: i32) -> Task {
    Task { pid: pid.cast_unsigned(), tid: tid.cast_unsigned() }
}
