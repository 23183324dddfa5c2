//! Tests of reading intact, truncated, damaged and hostile recordings.

#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use safeprof_recording::framing::{CHUNK_MARKER, Encoder, file_header};
use safeprof_recording::limits::{MAX_NAME_BYTES, MAX_RECORDS_PER_CHUNK, MAX_STACK_DEPTH};
use safeprof_recording::records::*;
use safeprof_recording::{Profile, ReadError};

const MS: u64 = 1_000_000;

fn encode(chunk: &Chunk) -> Vec<u8> {
    Encoder::new().unwrap().encode(chunk).unwrap()
}

fn file(chunks: &[Chunk]) -> Vec<u8> {
    file_header().into_iter().chain(chunks.iter().flat_map(encode)).collect()
}

fn read(bytes: &[u8]) -> Profile {
    Profile::read(bytes).unwrap()
}

fn chunk(batch: Batch) -> Chunk {
    Chunk { batch: Some(batch), ..Chunk::default() }
}

/// Defines `id` in every table, and has one sample in `function`, called from the stack before.
fn call(id: u32, function: &str) -> Batch {
    Batch {
        first_string: id,
        strings: vec![function.to_owned()],
        first_module: id,
        modules: vec![Module { path: "/bin/app".to_owned(), build_id: Vec::new(), modified_ns: 0 }],
        first_frame: id,
        frames: vec![Frame { module: id, name: id, ..Frame::default() }],
        first_stack: id,
        stack_caller_distances: vec![u32::from(id > 1)],
        stack_frames: vec![id],
        sample_time_steps_us: vec![0],
        sample_threads: vec![0],
        sample_stacks: vec![id],
        ..Batch::default()
    }
}

/// Each sample's stack, outermost first.
fn stacks(profile: &Profile) -> Vec<String> {
    let text = |stack| {
        let name = |stack| profile.name(profile.stacks[stack].location.function);
        let mut names: Vec<_> = profile.walk(stack).map(name).collect();
        names.reverse();
        names.join(";")
    };
    profile.samples.iter().map(|sample| text(sample.stack)).collect()
}

fn finished() -> Vec<Chunk> {
    let end = Chunk { end: Some(End::default()), ..Chunk::default() };
    vec![chunk(call(1, "a")), chunk(call(2, "b")), chunk(call(3, "c")), end]
}

#[test]
fn other_files_are_named_for_what_they_are() {
    let error = |bytes: &[u8]| Profile::read(bytes).unwrap_err();
    assert!(matches!(error(b""), ReadError::Empty));
    assert!(matches!(error(b"PERFILE2h\0\0\0\0\0\0\0"), ReadError::NotARecording));
    assert!(matches!(error(b"#!/bin/sh\necho hello\n"), ReadError::NotARecording));
    assert!(matches!(error(b"SAFX"), ReadError::NotARecording));
    assert!(matches!(error(b"SAFEPROF\0\0\0\0"), ReadError::NotARecording));
    assert!(matches!(error(b"SAFEPROF\x07\0\0\0"), ReadError::NewerVersion(7)));
}

#[test]
fn a_file_cut_at_any_byte_keeps_its_whole_chunks() {
    let chunks = finished();
    let bytes = file(&chunks);
    let ends = [1, 2, 3].map(|count| file(&chunks[..count]).len());
    for length in 1..=bytes.len() {
        let profile = read(&bytes[..length]);
        let whole = ends.iter().filter(|&&end| end <= length).count();
        assert_eq!(stacks(&profile), ["a", "a;b", "a;b;c"][..whole], "cut at {length}");
        assert_eq!((profile.complete, profile.damaged_bytes), (length == bytes.len(), 0));
    }
}

#[test]
fn a_chunk_torn_or_corrupt_at_any_byte_costs_only_itself() {
    let chunks = finished();
    let (before, victim) = (file(&chunks[..1]), encode(&chunks[1]));
    let after = [encode(&chunks[2]), encode(&chunks[3])].concat();
    for at in 0..victim.len() {
        let mut corrupt = victim.clone();
        corrupt[at] ^= 0x41;
        for damaged in [&victim[..at], &corrupt] {
            let profile = read(&[&before, damaged, &after].concat());
            assert_eq!(stacks(&profile), ["a", "[unknown];c"], "damage at {at}");
            assert_eq!((profile.complete, profile.damaged_bytes), (true, damaged.len() as u64));
        }
    }
}

/// Checking each of these claims in full would take hours.
#[test]
fn false_markers_are_passed_in_linear_time() {
    let claim = (4_u32 << 20).to_le_bytes();
    let garbage = [CHUNK_MARKER, claim, claim, [0; 4]].concat().repeat(1 << 19);
    let profile = read(&[&file_header(), &garbage[..], &encode(&chunk(call(1, "a")))].concat());
    assert_eq!(stacks(&profile), ["a"]);
    assert_eq!(profile.damaged_bytes, garbage.len() as u64);
}

#[test]
fn a_chunk_with_too_many_records_is_skipped() {
    let intervals = vec![Interval::default(); MAX_RECORDS_PER_CHUNK + 1];
    let profile = read(&file(&[Chunk { intervals, ..Chunk::default() }, chunk(call(1, "a"))]));
    assert_eq!((profile.intervals.len(), profile.samples.len()), (0, 1));
    assert!(profile.damaged_bytes > 0);
}

#[test]
fn each_worker_has_ids_of_its_own() {
    let second = |batch| Batch { generation: 1, ..batch };
    let batches = [call(1, "a"), second(call(1, "x")), call(2, "b"), second(call(2, "b"))];
    let profile = read(&file(&batches.map(chunk)));
    assert_eq!(stacks(&profile), ["a", "x", "a;b", "x;b"]);
    assert_eq!(profile.functions.iter().filter(|&(id, _)| profile.name(id) == "b").count(), 1);
}

#[test]
fn late_sources_expand_frames_into_inlined_functions() {
    let line = |function, line| Line { function, file: 4, line, ..Default::default() };
    let sources = Batch {
        first_string: 3,
        strings: vec!["helper".to_owned(), "a.c".to_owned()],
        sources: vec![Source { frame: 1, lines: vec![line(0, 10), line(3, 20)] }],
        ..Batch::default()
    };
    let profile = read(&file(&[call(1, "a"), call(2, "b"), sources].map(chunk)));
    assert_eq!(stacks(&profile), ["a;helper", "a;helper;b"]);
    let leaf = profile.stacks[profile.samples[0].stack].location;
    assert_eq!((leaf.inlined, &*profile.strings[leaf.file.unwrap()], leaf.line), (true, "a.c", 20));
}

#[test]
fn frames_without_a_name_say_what_they_are() {
    let nameless = Frame { module: 1, address: 0x1234, function_offset: 0x34, ..Frame::default() };
    let cases = [
        (nameless, "app+0x1200", false),
        (Frame { module: 9, ..nameless }, "[unknown]", false),
        (Frame { name: 9, ..nameless }, "[unknown]", false),
        (Frame { kind: FrameKind::TooDeep as i32, ..nameless }, "[stack too deep]", true),
        (Frame { kind: FrameKind::UnwindFailed as i32, ..nameless }, "[unwinding failed]", true),
    ];
    for (frame, name, cut) in cases {
        let outer = Batch { frames: vec![frame], ..call(1, "") };
        let profile = read(&file(&[outer, call(2, "b")].map(chunk)));
        assert_eq!(stacks(&profile)[1], format!("{name};b"));
        assert_eq!(profile.stacks[profile.samples[1].stack].cut, cut);
    }
}

#[test]
fn stacks_and_names_are_cut_at_their_limits() {
    let depth = MAX_STACK_DEPTH + 2;
    let batch = Batch {
        stack_caller_distances: (0..depth).map(|index| index.min(1)).collect(),
        stack_frames: vec![1; depth as usize],
        sample_stacks: vec![depth],
        ..call(1, &"€".repeat(MAX_NAME_BYTES))
    };
    let name = "€".repeat(MAX_NAME_BYTES / "€".len());
    assert_eq!(stacks(&read(&file(&[chunk(batch)]))), [format!("[stack too deep];{name};{name}")]);
}

/// Intervals are 100 ms each from time 0, with a period of 1 ms and this many ms of sampling.
fn check_weights(intervals: &[(Activity, u64)], samples_ms: &[(i64, f64)]) {
    let intervals = (0..).zip(intervals).map(|(index, &(activity, sampling_ms))| Interval {
        start_ns: index * 100 * MS,
        length_ns: 100 * MS,
        activity: activity as i32,
        sampling_ns: sampling_ms * MS,
        period_ns: MS,
        ..Interval::default()
    });
    let mut intervals: Vec<_> = intervals.collect();
    intervals.reverse();
    let start = Some(Start { frequency_hz: 250, ..Start::default() });
    let front_end = Chunk { start, intervals, ..Chunk::default() };
    for &(time_ms, weight_ms) in samples_ms {
        let sample = chunk(Batch { sample_time_steps_us: vec![time_ms * 1000], ..call(1, "a") });
        let profile = read(&file(&[sample, front_end.clone()]));
        assert_eq!(profile.samples[0].weight, weight_ms * MS as f64, "at {time_ms} ms");
    }
}

#[test]
fn a_sample_stands_for_the_time_in_which_sampling_was_off() {
    use Activity::*;
    check_weights(&[(Sampling, 100), (Sampling, 10)], &[(50, 1.0), (150, 10.0)]);
    check_weights(&[(Sampling, 50), (Shed, 0), (Shed, 0), (Sampling, 50)], &[(9, 6.0), (350, 2.0)]);
    check_weights(&[(Delayed, 0), (Sampling, 100), (Paused, 0), (Shed, 0)], &[(150, 1.0)]);
}

#[test]
fn a_few_samples_do_not_stand_alone_for_a_gap() {
    use Activity::*;
    let intervals = [(Sampling, 100), (Sampling, 2), (Shed, 0), (Shed, 0), (Sampling, 6)];
    check_weights(&intervals, &[(50, 1.0), (150, 50.0), (450, 50.0)]);
    let full_pool = [(Sampling, 5), (Sampling, 5), (Sampling, 5), (Sampling, 5), (Sampling, 2)];
    check_weights(&full_pool, &[(50, 20.0), (450, 50.0)]);
}

#[test]
fn a_sample_outside_the_intervals_takes_the_nearest_weight() {
    use Activity::*;
    let intervals = [(Delayed, 0), (Sampling, 100), (Sampling, 0), (Sampling, 20)];
    check_weights(&intervals, &[(99, 1.0), (201, 1.0), (299, 5.0), (1400, 5.0)]);
    check_weights(&[(Paused, 0)], &[(50, 4.0)]);
}

fn config() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn noise_between_chunks_is_counted_and_passed(
        pieces in prop::collection::vec(prop_oneof![Just(CHUNK_MARKER), Just([0; 4]), any::<[u8; 4]>()], 0..20),
        before in 0..4_usize,
    ) {
        let mut chunks: Vec<_> = finished().iter().map(encode).collect();
        chunks.insert(before, pieces.concat());
        let profile = read(&[file_header(), chunks.concat()].concat());
        prop_assert_eq!(stacks(&profile), ["a", "a;b", "a;b;c"]);
        prop_assert_eq!((profile.complete, profile.damaged_bytes), (true, 4 * pieces.len() as u64));
    }
}
