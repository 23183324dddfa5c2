//! A file of `perf record`, as it writes one to a file and to a pipe.

use safeprof_protocol::broker::{PerfFile, Query};
use safeprof_protocol::worker::SAMPLED_REGISTERS;

use crate::worker::{self, BASE, LIBRARY, PID, exec, mapping, record, samples_over, words};

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const HEADER_BYTES: u64 = 104;
const ATTRIBUTES_BYTES: u64 = 128;

pub fn read(file: &[u8]) -> String {
    worker::convert(|query| match query {
        Query::ForPerf(PerfFile::Data) => Some(file),
        Query::ForPerf(PerfFile::Program { attempt: 0, .. }) => Some(&LIBRARY[..]),
        _ => None,
    })
}

pub fn seeds() -> Vec<Vec<u8>> {
    let lost = record(2, &words(&[0, 5, PID, 4]));
    let data =
        [exec(), mapping(BASE, "/library"), samples_over(0x600), lost, record(68, &[])].concat();
    let compressed = record(81, &zstd::encode_all(&data[..], 1).unwrap());
    let pipe = [words(&[MAGIC, 16]), record(64, &attributes()), data.clone()].concat();
    vec![file_of(&data), file_of(&compressed), pipe]
}

/// `cpu-clock` at a fixed period, with the fields of [`worker::sample`].
fn attributes() -> Vec<u8> {
    let (fields, sample_id_all) = (1 | 2 | 4 | 32 | 1 << 12 | 1 << 13, 1 << 18);
    words(&[
        1 | ATTRIBUTES_BYTES << 32,
        0,
        1_000_000,
        fields,
        0,
        sample_id_all,
        0,
        0,
        0,
        0,
        SAMPLED_REGISTERS,
        64,
        0,
        0,
        0,
        0,
    ])
}

fn file_of(data: &[u8]) -> Vec<u8> {
    let halves = |halves: &[u32]| halves.iter().flat_map(|it| it.to_ne_bytes()).collect::<Vec<_>>();
    let text = |text: &str| [halves(&[text.len() as u32 + 1]), text.into(), vec![0]].concat();
    let build_id = record(0, &[&halves(&[u32::MAX])[..], &[7; 24], b"/other\0\0"].concat());
    let event =
        [halves(&[1, ATTRIBUTES_BYTES as u32]), attributes(), halves(&[0]), text("cpu-clock")];
    // Each with its bit in the header.
    let features = [
        (2, build_id),
        (4, text("6.12.0")),
        (7, halves(&[2, 2])),
        (11, [halves(&[2]), text("perf"), text("target")].concat()),
        (12, event.concat()),
    ];
    let (entry_bytes, data_bytes) = (ATTRIBUTES_BYTES + 16, data.len() as u64);
    let (data_at, bits) =
        (HEADER_BYTES + entry_bytes, features.iter().map(|(bit, _)| 1 << bit).sum());
    let header = [
        MAGIC,
        HEADER_BYTES,
        entry_bytes,
        HEADER_BYTES,
        entry_bytes,
        data_at,
        data_bytes,
        0,
        0,
        bits,
        0,
        0,
        0,
    ];
    let mut file = [&words(&header), &attributes(), &words(&[0, 0]), data].concat();
    let mut at = (file.len() + 16 * features.len()) as u64;
    for (_, bytes) in &features {
        file.extend(words(&[at, bytes.len() as u64]));
        at += bytes.len() as u64;
    }
    file.extend(features.into_iter().flat_map(|(_, bytes)| bytes));
    file
}
