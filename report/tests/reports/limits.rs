//! Tests of crash reports, and of small recordings that would make huge reports without limits.

use safeprof_recording::Tail;
use safeprof_recording::records::{Activity, Crash, Thread};
use safeprof_report::{Format, Selection, render};

use crate::recorder::{MS, Recorder, file, read, report};

fn one_deep_stack() -> Recorder {
    let mut recorder = Recorder::new();
    recorder.second(Activity::Sampling, 1000).samples(1, &format!("app{}/leaf", "/f".repeat(8000)));
    recorder
}

fn crash_at(time_ns: u64) -> Crash {
    Crash { time_ns, pid: 103, signal: "SIGSEGV".into(), ..Crash::default() }
}

#[test]
fn a_crash_lists_its_innermost_frames_and_counts_the_rest() {
    let mut recorder = one_deep_stack();
    recorder.chunk.crashes.push(crash_at(500 * MS));
    let stack = recorder.json()["crashes"][0]["last_stack"].as_array().unwrap().clone();
    assert_eq!((stack.len(), stack[0].as_str()), (128, Some("leaf")));
    assert!(recorder.report(Format::Text).contains("7,977 more callers"));
}

#[test]
fn a_crash_shows_the_programs_own_frames_from_before_it_began_to_exit() {
    let mut recorder = Recorder::new();
    recorder.second(Activity::Sampling, 1000);
    recorder.samples(1, "app/main/parse/kernel:page_fault");
    recorder.samples(1, "app/kernel:do_exit/kernel:unmap");
    recorder.chunk.crashes.push(crash_at(900 * MS));
    assert_eq!(recorder.json()["crashes"][0]["last_stack"], serde_json::json!(["parse", "main"]));
}

#[test]
fn without_a_start_a_crash_is_timed_from_the_first_interval() {
    let mut recorder = Recorder::new();
    recorder.second(Activity::Sampling, 1000).chunk.intervals[0].start_ns = 9000 * MS;
    (recorder.chunk.start, recorder.chunk.crashes) = (None, vec![crash_at(9500 * MS)]);
    assert_eq!(recorder.json()["crashes"][0]["time_s"], 0.5);
}

#[test]
fn threads_cannot_multiply_a_stack_without_limit() {
    let mut recorder = one_deep_stack();
    let batch = &mut recorder.batch;
    for tid in 2..100_000 {
        batch.threads.push(Thread { tid, ..batch.threads[0] });
        batch.sample_time_steps_us.push(0);
        batch.sample_threads.push(tid);
        batch.sample_stacks.push(batch.sample_stacks[0]);
    }
    let profile = read(&recorder.chunks());
    let outcome = render(&profile, &Selection::all(&profile), Format::Firefox, &mut Vec::new());
    assert!(outcome.unwrap_err().to_string().contains("narrow it with --pid or --thread"));
}

#[test]
fn a_tail_has_the_last_seconds_wherever_the_file_was_cut_while_it_grew() {
    let mut recorder = Recorder::new();
    for name in ["early", "early", "late", "late"] {
        recorder.second(Activity::Sampling, 1000).samples(1000, &format!("app/main/{name}"));
    }
    let [samples, rest] = recorder.chunks();
    let bytes = file(&[rest, samples]);
    for cut in file(&[]).len()..bytes.len() {
        let mut tail = Tail::new(2_000_000_000);
        tail.read(&bytes[..cut]).unwrap();
        tail.read(&bytes[tail.offset() as usize..]).unwrap();
        let folded = report(&tail.profile().unwrap(), Format::Folded);
        assert_eq!(folded, "app;main;late 2000000\n", "cut at {cut}");
    }
}
