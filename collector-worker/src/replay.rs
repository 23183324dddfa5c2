//! The fuzzers' entry points, which turn perf records into a recording without rings or a sandbox.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use safeprof_protocol::worker::{Setup, Source};

use crate::drain::record;
use crate::kernel::Kernel;
use crate::limits::Limits;
use crate::processor::{Processor, ProcessorInputs};
use crate::queue::{End, Producer, Queue};

/// Processes `records` as if they came from a ring. A sample's event id is an index into `sources`.
pub fn replay(
    mut records: &[u8],
    sources: &[Source],
    setup: Setup,
    (recording, broker): (File, OwnedFd),
) -> io::Result<()> {
    let limits = Limits::new(setup.memory_limit, 256, 1);
    let queue = Arc::new(Queue::new(limits.queue_bytes));
    let mut producer = Producer::new(Arc::clone(&queue));
    let word = |bytes: &[u8]| bytes.first_chunk().copied().map(u64::from_ne_bytes);
    while let Some(header) = word(records)
        && let Some(bytes) = records.split_off(..record::size(header).max(record::HEADER_BYTES))
    {
        let time_ns = record::time_offset(header).and_then(|at| word(bytes.get(at..)?));
        let source_of = |id| *sources.get(id as usize).unwrap_or(&Source::Cpu);
        producer.push_record(time_ns.unwrap_or(0), record::parse(bytes, source_of));
    }
    producer.end(End::Finish);
    let inputs = ProcessorInputs {
        setup,
        limits,
        recording,
        broker,
        kernel: Kernel::new(None, limits),
        queue,
    };
    Processor::new(inputs)?.run();
    Ok(())
}

/// Converts the `perf.data` that the broker serves, outside the sandbox.
pub fn replay_perf_data(memory_limit: u64, (recording, broker): (File, OwnedFd)) -> io::Result<()> {
    crate::perf_data::convert(recording, broker, Limits::new(memory_limit, 256, 0))
}
