//! Property tests on hostile chunks, which have valid checksums and arbitrary contents.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use safeprof_policy::Analysis;
use safeprof_recording::records::*;
use safeprof_report::diff::{self, Diff};
use safeprof_report::redact::{Pseudonyms, Redactor};
use safeprof_report::{Format, Selection, render};

use crate::recorder::{read, report};

/// Ids that are mostly small, so that references often resolve.
fn id() -> impl Strategy<Value = u32> {
    prop_oneof![8 => 0..4_u32, 1 => u32::MAX - 2..=u32::MAX]
}

fn amount() -> impl Strategy<Value = u64> {
    prop_oneof![0..3_u64, 0..2_000_000_000_u64, Just(u64::MAX)]
}

fn text() -> impl Strategy<Value = String> {
    "[a1 ;/<&\"\n\r\u{1b}\u{9b}\u{202e}é]{0,4}"
}

prop_compose! {
    fn batch()(
        firsts in prop::array::uniform6(id()),
        strings in vec(text(), 0..5),
        modules in vec(text(), 0..3),
        frames in vec((-1..5, id(), amount(), id(), amount()), 0..5),
        stacks in vec((id(), id()), 0..6),
        threads in vec(prop::array::uniform4(id()), 0..3),
        columns in (vec(any::<i64>(), 0..9), vec(id(), 0..9), vec(id(), 0..9)),
        sources in vec((id(), vec(prop::array::uniform3(id()), 0..3)), 0..3),
        events in vec((amount(), id(), id(), -1..11, amount()), 0..9),
    ) -> Batch {
        let event = |(time_us, thread, stack, measure, amount)| Event { time_us, thread, stack, measure, amount, faults: amount };
        let [generation, first_string, first_module, first_frame, first_stack, first_thread] = firsts;
        let (stack_caller_distances, stack_frames) = stacks.into_iter().unzip();
        let (sample_time_steps_us, sample_threads, sample_stacks) = columns;
        let module = |path| Module { path, build_id: Vec::new(), modified_ns: 0 };
        let qualifier = |signature: u32, file| (signature > 1).then_some(Qualifier { signature, file, is_clone: signature == 2 });
        let frame = |(kind, module, address, name, function_offset)| {
            Frame { kind, module, address, name, function_offset, qualifier: qualifier(module, name) }
        };
        let thread = |[pid, tid, process_name, thread_name]: [u32; 4]| {
            Thread { pid, tid, process_name, thread_name, labels: thread_name }
        };
        let line = |[function, file, line]: [u32; 3]| Line { function, file, line, start_line: line, qualifier: qualifier(line, file) };
        let source = |(frame, lines): (u32, Vec<_>)| {
            Source { frame, lines: lines.into_iter().map(line).collect() }
        };
        Batch {
            generation, first_string, first_module, first_frame, first_stack, first_thread,
            strings, stack_caller_distances, stack_frames,
            sample_time_steps_us, sample_threads, sample_stacks,
            modules: modules.into_iter().map(module).collect(),
            frames: frames.into_iter().map(frame).collect(),
            threads: threads.into_iter().map(thread).collect(),
            events: events.into_iter().map(event).collect(),
            sources: sources.into_iter().map(source).collect(),
        }
    }
}

prop_compose! {
    fn interval()(activity in -1..5, amounts in prop::array::uniform7(amount())) -> Interval {
        let [start_ns, length_ns, sampling_ns, period_ns, target_cpu_ns, kernel_cost_ns, own_cost_ns] =
            amounts;
        Interval { others_cost_ns: own_cost_ns, analysis_events: None,
            start_ns, length_ns, activity, sampling_ns, period_ns,
            target_cpu_ns, kernel_cost_ns, own_cost_ns,
        }
    }
}

prop_compose! {
    fn readings()(
        [time_ns, a, b, c, d] in prop::array::uniform5(amount()),
        [pid, device, id] in prop::array::uniform3(id()),
        name in text(),
        counter in select(&["cpu-cycles", "instructions", "topdown-retiring", "topdown-total-slots"]),
        flag: bool,
    ) -> Readings {
        let name = || name.clone();
        let (read_bytes, written_bytes) = (a, b);
        Readings {
            residents: vec![Resident { time_ns, pid, name: name(), bytes: a, peak_bytes: b, faults: c }],
            traffic: vec![Traffic {
                time_ns, pid, name: name(), is_target: flag, read_bytes, written_bytes,
                disk_read_bytes: c, disk_written_bytes: d, device,
            }],
            disks: vec![Disk {
                time_ns, length_ns: c, device, name: name(), requests: d, read_bytes, written_bytes,
                busy_ns: a, request_ns: b,
            }],
            latencies: vec![Latencies { time_ns, device, buckets: vec![id; 40] }],
            counts: vec![Count { pmu: name(), counter: counter.into(), probe: id, value: a, running_ns: b, cpu_ns: c }],
            probes: vec![Probe { id, module: name(), function: name(), address: d, is_late: flag }],
            throttling: vec![Throttling {
                time_ns, cgroup: name(), limit_millicpus: id, periods: a, throttled_periods: b, throttled_ns: c,
            }],
        }
    }
}

prop_compose! {
    fn chunk()(
        readings in option::of(readings()),
        analyses in subsequence(&["cpu", "wait", "io", "memory", "microarch", "calls"], 0..=6),
        batch in option::weighted(0.9, batch()),
        intervals in vec(interval(), 0..4),
        losses in vec((-1..6, amount()), 0..3),
        frequency_hz in option::of(id()),
        words in text(),
    ) -> Chunk {
        let words = || words.clone();
        let start = frequency_hz.map(|frequency_hz| Start {
            analyses: analyses.iter().map(|&name| name.into()).collect(),
            frequency_hz, target: words(), kernel: words(), event: words(), ..Start::default()
        });
        let diagnostics = vec![Diagnostic {
            time_ns: 0, severity: words(), code: words(), message: words(), cause: words(), fix: words(),
        }];
        let losses = losses.into_iter().map(|(cause, count)| Loss { time_ns: 0, cause, count });
        let crashes = frequency_hz.map(|pid| Crash { time_ns: pid.into(), pid, tid: 0, process: words(), earlier_name: words(), signal: words(), out_of_memory: true });
        let (losses, crashes) = (losses.collect(), Vec::from_iter(crashes));
        Chunk { start, intervals, diagnostics, batch, losses, crashes, readings, ..Chunk::default() }
    }
}

fn config() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases: 500, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_chunks_give_well_formed_reports(chunks in vec(chunk(), 0..5)) {
        let profile = read(&chunks);
        let [text, json, folded] =
            [Format::Text, Format::Json, Format::Folded].map(|format| report(&profile, format));

        prop_assert!(profile.samples.iter().all(|s| s.weight.is_finite() && s.weight > 0.0));
        for output in [&text, &folded] {
            prop_assert!(!output.contains(['\r', '\u{1b}', '\u{9b}', '\u{202e}']), "{output:?}");
        }

        let json: serde_json::Value = serde_json::from_str(&json).unwrap();
        prop_assert_eq!(&json["samples"]["taken"], profile.samples.len() + profile.events.len());
        prop_assert!(json["overhead"]["measured_pct"].is_number());

        prop_assert!(folded.lines().is_sorted(), "{folded}");
        for line in folded.lines() {
            let (stack, weight) = line.rsplit_once(' ').unwrap();
            prop_assert!(stack.contains(';') && weight.parse::<u64>().is_ok(), "{line}");
        }
    }

    #[test]
    fn any_chunks_give_exports_and_comparisons(old in vec(chunk(), 0..3), new in vec(chunk(), 0..3)) {
        let pseudonyms = Pseudonyms::new(b"key");
        let mut redactor = Redactor::new(&pseudonyms);
        let new: Vec<_> = new.into_iter().map(|chunk| redactor.chunk(chunk)).collect();
        let (old, new) = (read(&old), read(&new));
        let (before, after) = (Selection::all(&old), Selection::all(&new));
        render(&old, &before, Format::Pprof, &mut std::io::sink()).unwrap();
        let mut outputs = [Format::Svg, Format::Firefox, Format::Json].map(|format| report(&old, format)).to_vec();
        outputs.push(safeprof_report::html::data(&old, &before, &[]).unwrap());
        prop_assert!(!outputs[3].contains('<'));
        let mut comparison = Diff::new([(&old, &before), (&new, &after)], ["old", "new"], Analysis::Cpu, None);
        comparison.fails_above(10.0);
        for format in [diff::Format::Text, diff::Format::Markdown, diff::Format::Svg] {
            let mut out = Vec::new();
            comparison.render(format, &mut out).unwrap();
            outputs.push(String::from_utf8(out).unwrap());
        }
        for output in outputs {
            prop_assert!(!output.contains(['\r', '\u{1b}', '\u{9b}', '\u{202e}']), "{output:?}");
            prop_assert!(!output.contains("NaN"), "{output}");
        }
    }
}
