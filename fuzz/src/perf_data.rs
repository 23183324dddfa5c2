//! A file of `perf record`: an event's attributes, and then its records.
//!
//! The header around them is sound. The crate that parses it trusts its sizes, which only the memory
//! limit of the worker holds.

use safeprof_protocol::broker::{PerfFile, Query};
use safeprof_protocol::worker::SAMPLED_REGISTERS;

use crate::worker::{self, BASE, LIBRARY, PID, exec, mapping, record, samples_over, words};

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const HEADER_BYTES: u64 = 104;
const ATTRIBUTES_BYTES: usize = 128;

pub fn read(bytes: &[u8]) -> String {
    let Some((attributes, records)) = bytes.split_at_checked(ATTRIBUTES_BYTES) else {
        return String::new();
    };
    let (entry_bytes, data_bytes) = (ATTRIBUTES_BYTES as u64 + 16, records.len() as u64);
    let sections = [HEADER_BYTES, entry_bytes, HEADER_BYTES + entry_bytes, data_bytes];
    let header = [&[MAGIC, HEADER_BYTES, entry_bytes][..], &sections, &[0; 6]].concat();
    let size = (ATTRIBUTES_BYTES as u32).to_ne_bytes();
    let file =
        [&words(&header), &attributes[..4], &size, &attributes[8..], &[0; 16], records].concat();
    worker::convert(|query| match query {
        Query::ForPerf(PerfFile::Data) => Some(&file[..]),
        Query::ForPerf(PerfFile::Program { attempt: 0, .. }) => Some(&LIBRARY[..]),
        _ => None,
    })
}

/// `cpu-clock` at a fixed period, with the fields of [`worker::sample`], plain and compressed.
pub fn seeds() -> Vec<Vec<u8>> {
    let (fields, sample_id_all) = (1 | 2 | 4 | 32 | 1 << 12 | 1 << 13, 1 << 18);
    let mut attributes =
        words(&[1, 0, 1_000_000, fields, 0, sample_id_all, 0, 0, 0, 0, SAMPLED_REGISTERS, 64]);
    attributes.resize(ATTRIBUTES_BYTES, 0);
    let (lost, end_of_round) = (record(2, &words(&[0, 5, PID, 4])), record(68, &[]));
    let plain =
        [exec(), mapping(BASE, "/library"), samples_over(0x600), lost, end_of_round].concat();
    let compressed = record(81, &zstd::encode_all(&plain[..], 1).unwrap());
    [plain, compressed].map(|records| [attributes.clone(), records].concat()).into()
}
