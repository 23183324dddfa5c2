//! Tests of the size limit, write errors and stack interning.

use std::fs;
use std::path::Path;

use proptest::prelude::*;

use super::*;
use crate::fixtures::{FrontEnd, limits, seeded};

/// Adds samples that compress badly, and returns the totals.
fn record(front_end: &mut FrontEnd, path: &Path, file_limit: u64) -> Progress {
    let file = File::options().append(true).create(true).open(path).unwrap();
    let mut output = Output::new(Some(file), Tables::new(0, limits()), file_limit).unwrap();
    for index in 0..50_000_u32 {
        if !output.takes_samples() {
            output.add_loss(LossCause::NotWritten, 1);
            continue;
        }
        let stack = output.tables.stack([index.wrapping_mul(index) % 999_983].into_iter());
        output.add_sample(index.into(), 1, stack, Ending::Complete);
        if output.batch_is_large() {
            output.flush(&mut front_end.broker);
        }
    }
    output.flush(&mut front_end.broker);
    output.progress(0)
}

#[test]
fn samples_stop_just_short_of_the_limit_and_the_rest_are_counted() {
    let mut front_end = FrontEnd::new();
    let path = front_end.path("recording");
    let Progress { pending, written, lost, .. } = record(&mut front_end, &path, 32_000);
    assert_eq!((pending, written + lost), (0, 50_000));
    assert!((29_000..30_200).contains(&fs::metadata(path).unwrap().len()));
    assert!(matches!(front_end.finish().problems[..], [Problem::FileFull]));
}

#[test]
fn a_failed_write_is_reported_once() {
    let mut front_end = FrontEnd::new();
    let Progress { written, lost, .. } = record(&mut front_end, Path::new("/dev/full"), u64::MAX);
    assert_eq!((written, lost), (0, 50_000));
    let problems = front_end.finish().problems;
    assert!(matches!(problems[..], [Problem::WriteFailed { errno: libc::ENOSPC }]));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn stacks_read_back_although_the_table_forgets(
        stacks in prop::collection::vec(prop::collection::vec(1..4u32, 1..6), 1..60),
    ) {
        let mut forgetful = limits();
        forgetful.interned_stacks = 20;
        let mut tables = Tables::new(0, forgetful);
        let mut entries = Vec::new();
        for stack in stacks {
            let mut id = tables.stack(stack.iter().copied());
            let batch = tables.take_batch();
            prop_assert_eq!(batch.first_stack as usize, entries.len() + 1);
            entries.extend(batch.stack_frames.into_iter().zip(batch.stack_caller_distances));
            let mut read_back = Vec::new();
            while id != 0 {
                let (frame, distance) = entries[id as usize - 1];
                read_back.insert(0, frame);
                id = if distance == 0 { 0 } else { id - distance };
            }
            prop_assert_eq!(read_back, stack);
        }
    }
}
