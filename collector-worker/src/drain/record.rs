//! Parses the kernel's perf records. [`Source`] describes the layout of each kind of sample.

use perf_event_data::endian::Native;
use perf_event_data::parse::Parser;
use perf_event_data::{self as perf, SampleFlags, SampleRegsAbi};
use perf_event_open_sys::bindings::{
    PERF_RECORD_LOST, PERF_RECORD_MISC_COMM_EXEC, PERF_RECORD_SAMPLE, PERF_RECORD_THROTTLE,
    PERF_RECORD_UNTHROTTLE, perf_event_attr, perf_event_header,
};
use safeprof_policy::pmu::Counter;
use safeprof_protocol::broker::MAX_PATH_BYTES;
use safeprof_protocol::worker::Source;
use safeprof_recording::records::Measure;

use crate::event::{
    Cause, Change, Faults, FileId, Record, Region, Request, Sample, SampleHead, Task, TaskName,
    UserState,
};
use crate::unwind::{Registers, Word};

pub const HEADER_BYTES: usize = size_of::<perf_event_header>();

/// The record size in a `perf_event_header` read as one word. Both architectures are little-endian.
pub fn size(header: u64) -> usize {
    (header >> 48) as usize
}

/// The offset of a record's timestamp: after the id and the task in a sample, and otherwise at the
/// end. A clock's loss or throttle record ends with a small number instead, and so sorts early.
pub fn time_offset(header: u64) -> Option<usize> {
    if header as u32 == PERF_RECORD_SAMPLE { Some(24) } else { size(header).checked_sub(8) }
}

/// Parses any record. Returns `None` if it is too short for its fields.
pub fn parse(bytes: &[u8], source_of: impl Fn(u64) -> Source) -> Option<Record<'_>> {
    let mut fields = Fields(bytes);
    match fields.u64()? as u32 {
        PERF_RECORD_SAMPLE => fields.u64().and_then(|id| sample(fields, source_of(id))),
        // The clocks of the method `cpu` write these without the task and the time at the end.
        PERF_RECORD_LOST => fields.u64().and_then(|_id| fields.u64()).map(Record::Lost),
        PERF_RECORD_THROTTLE => Some(Record::Throttle),
        PERF_RECORD_UNTHROTTLE => Some(Record::Irrelevant),
        _ => parse_sideband(bytes),
    }
}

/// Parses a record of a mapping, a name, a fork or an exit.
pub fn parse_sideband(bytes: &[u8]) -> Option<Record<'static>> {
    let header: perf_event_header = parser(bytes).parse().ok()?;
    let change = match parser(bytes).parse().ok()? {
        perf::Record::Mmap2(mapping) if mapping.prot.cast_signed() & libc::PROT_EXEC != 0 => {
            let task = Task { pid: mapping.pid, tid: mapping.tid };
            Change::Map { task, region: region(&mapping)? }
        }
        perf::Record::Comm(perf::Comm { pid, tid, comm }) => {
            let (task, name) = (Task { pid, tid }, TaskName::new(&comm));
            match u32::from(header.misc) & PERF_RECORD_MISC_COMM_EXEC {
                0 => Change::Rename { task, name },
                _ => Change::Exec { task, name },
            }
        }
        perf::Record::Fork(perf::Fork { pid, ppid, tid, ptid, .. }) => {
            Change::Fork { parent: Task { pid: ppid, tid: ptid }, child: Task { pid, tid } }
        }
        perf::Record::Exit(perf::Exit { pid, tid, .. }) => Change::Exit { task: Task { pid, tid } },
        _ => return Some(Record::Irrelevant),
    };
    Some(Record::Change(change))
}

/// A parser for sideband records, which end with the task and the time (`sample_id_all`).
fn parser(bytes: &[u8]) -> Parser<&[u8], Native> {
    let mut attributes = perf_event_attr::default();
    attributes.sample_type = (SampleFlags::TID | SampleFlags::TIME).bits();
    attributes.set_sample_id_all(1);
    Parser::new(bytes, attributes.into())
}

/// Parses a sample by hand. `perf_event_data` expects registers in the sample of a kernel thread,
/// which has none, and does not report whether the stack copy filled its buffer.
fn sample(mut fields: Fields<'_>, source: Source) -> Option<Record<'_>> {
    let (task, time_ns) = (fields.task()?, fields.u64()?);
    let (address, count) = match source {
        Source::Request { is_done, device_at, sector_at } => {
            let raw = fields.u32().and_then(|size| fields.bytes(size.into()))?;
            let at = |offset: u16| raw.get(offset.into()..).map(Fields);
            let (device, mut place) = (at(device_at)?.u32()?, at(sector_at)?);
            let (sector, sectors) = (place.u64()?, place.u32()?);
            let sector = (sectors > 0).then_some(sector);
            return Some(Record::Request(Request { time_ns, device, sector, is_done }));
        }
        Source::FaultSize => (fields.u64()?, fields.u64()?),
        Source::Counter(_) => (0, fields.u64()?),
        Source::Cpu | Source::Switch | Source::FaultStack => (0, 0),
    };
    let addresses = fields.u64()?;
    let callchain = fields.bytes(addresses.checked_mul(8)?)?;
    let user = match SampleRegsAbi::new(fields.u64()?) {
        SampleRegsAbi::NONE => UserState::Absent,
        SampleRegsAbi::ABI_32 => {
            UserState::Present(Registers::from_sample(|| fields.u64())?, Word::Bits32)
        }
        _ => UserState::Present(Registers::from_sample(|| fields.u64())?, Word::Bits64),
    };
    let reserved_bytes = fields.u64()?;
    let reserved = fields.bytes(reserved_bytes)?;
    let copied_bytes = if reserved.is_empty() { 0 } else { fields.u64()? };
    let stack = Fields(reserved).bytes(copied_bytes)?;
    let cause = match source {
        Source::Cpu | Source::Request { .. } => Cause::Cpu,
        Source::Switch => Cause::Switch,
        Source::FaultStack => Cause::FaultStack,
        Source::FaultSize => {
            let size = fields.u64().filter(|&size| size > 0);
            let page_bytes = size.unwrap_or(rustix::param::page_size() as u64);
            Cause::Faults(Faults { address, page_bytes, count })
        }
        Source::Counter(counter) => Cause::Counter { measure: measure(counter)?, count },
    };
    let cgroup = fields.u64().filter(|_| source == Source::Cpu).unwrap_or(0);
    let stack_is_cut = copied_bytes == reserved_bytes;
    let head = SampleHead { task, time_ns, user, stack_is_cut, cause, cgroup };
    Some(Record::Sample(Sample { head, callchain, stack }))
}

fn measure(counter: Counter) -> Option<Measure> {
    Some(match counter {
        Counter::Cycles => Measure::Cycles,
        Counter::Instructions => Measure::Instructions,
        Counter::CacheMisses => Measure::CacheMisses,
        Counter::BranchMisses => Measure::BranchMisses,
        _ => return None,
    })
}

fn region(mapping: &perf::Mmap2) -> Option<Region> {
    Some(Region {
        start: mapping.addr,
        end: mapping.addr.checked_add(mapping.len)?,
        file_offset: mapping.pgoff,
        file: FileId { major: mapping.maj()?, minor: mapping.min()?, inode: mapping.ino()? },
        generation: mapping.ino_generation(),
        path: (mapping.filename.len() <= MAX_PATH_BYTES).then(|| mapping.filename.to_vec())?,
    })
}

/// A cursor over the unread fields of a sample.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    fn task(&mut self) -> Option<Task> {
        Some(Task { pid: self.u32()?, tid: self.u32()? })
    }
}
