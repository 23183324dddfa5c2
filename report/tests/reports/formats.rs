//! Tests of the text, JSON and folded reports.

use safeprof_recording::records::Activity::{Sampling, Shed};
use safeprof_recording::records::{Diagnostic, Loss, LossCause};
use safeprof_report::Format;
use serde_json::json;

use crate::recorder::{Recorder, read, report};

fn example() -> Recorder {
    let mut recorder = Recorder::new();
    recorder
        .second(Sampling, 1000)
        .samples(400, "app/_start/main@9/lookup@20+hash@31")
        .samples(150, "app/_start/main@9/lookup@22")
        .samples(50, "app/_start/main@9/lookup@21")
        .samples(300, "app/_start/main@10/walk@40/walk@40/walk@42")
        .samples(5, "app/_start/main@11/rare")
        .samples(45, "app/.../walk@42")
        .second(Sampling, 100)
        .samples(95, "gzip/main/deflate");
    recorder.chunk.losses.push(Loss { time_ns: 0, cause: LossCause::RingFull as i32, count: 1200 });
    recorder.chunk.diagnostics.push(Diagnostic {
        time_ns: 0,
        severity: "warning".to_owned(),
        code: "samples-lost".to_owned(),
        message: "1,200 samples were lost".to_owned(),
        cause: "the worker fell behind".to_owned(),
        fix: "lower --frequency\nor raise ulimit -l".to_owned(),
    });
    recorder
}

#[test]
fn text_tells_the_whole_story() {
    let text = example().report(Format::Text);
    assert!(text == include_str!("example.txt"), "{text}");
}

#[test]
fn json_counts_recursion_once_and_lists_no_markers() {
    let json = example().json();
    let functions = json["functions"].as_array().unwrap();
    let names: Vec<_> = functions.iter().map(|function| &function["name"]).collect();
    assert_eq!(names, ["deflate", "hash", "walk", "lookup", "rare", "main", "_start"]);
    let walk = json!({
        "name": "walk", "module": "app", "self_s": 0.345, "total_s": 0.345, "calls": null,
        "inlined": false, "file": "/src/app.c", "line": 42, "label": "walk", "self_pct": 17.25,
        "samples": 345, "error_pct": 32.79,
    });
    assert_eq!(functions[2], walk);
    let expected = [
        ("/schema", json!(1)),
        ("/complete", json!(true)),
        ("/coverage_pct", json!(55.0)),
        ("/samples/taken", json!(1045)),
        ("/samples/lost", json!(1200)),
        ("/samples/truncated", json!(45)),
        ("/samples/lowest_rate_hz", json!(100.0)),
        ("/cpu/unsampled_s", json!(0.1)),
        ("/overhead/budget_pct", json!(5.0)),
        ("/overhead/measured_pct", json!(0.825)),
        ("/functions/1/inlined", json!(true)),
        ("/functions/3/line", json!(22)),
        ("/functions/3/total_s", json!(0.6)),
        ("/processes/1/name", json!("gzip")),
        ("/crashes", json!(null)),
        ("/diagnostics/0/code", json!("samples-lost")),
    ];
    for (pointer, value) in expected {
        assert_eq!(json.pointer(pointer), Some(&value), "{pointer}");
    }
}

#[test]
fn folded_lines_are_merged_sorted_and_escaped() {
    let mut recorder = Recorder::new();
    recorder.second(Sampling, 1000);
    for path in ["p/f/g@1", "p/f/g@2", "p/f", "p/f2", "p/[u8; 4]", "p/[u8: 4]", "a;\nb/f", "/f"] {
        recorder.samples(1, path);
    }
    let expected = [
        "[unnamed];f 1000",
        r"a:\nb;f 1000",
        "p;[u8: 4] 2000",
        "p;f 1000",
        "p;f2 1000",
        "p;f;g 2000",
    ];
    assert_eq!(recorder.report(Format::Folded).lines().collect::<Vec<_>>(), expected);
}

#[test]
fn equal_times_stay_equal_when_sampling_thins_out() {
    let (mut thinned, mut shed) = (Recorder::new(), Recorder::new());
    for recorder in [&mut thinned, &mut shed] {
        recorder.second(Sampling, 1000).samples(1000, "p/f");
        recorder.second(Sampling, 1000).samples(1000, "p/f");
    }
    thinned.second(Sampling, 100).samples(100, "p/g").second(Sampling, 100).samples(100, "p/g");
    shed.second(Sampling, 200).samples(200, "p/g").second(Shed, 0);
    for recorder in [thinned, shed] {
        assert_eq!(recorder.report(Format::Folded), "p;f 2000000\np;g 2000000\n");
        let functions = &recorder.json()["functions"];
        assert_eq!([&functions[0]["self_s"], &functions[1]["self_s"]], [2.0, 2.0]);
        assert_eq!(recorder.report(Format::Text).matches("50.0%   2.00 s").count(), 2);
    }
}

#[test]
fn long_names_and_deep_trees_fit_the_terminal() {
    let mut recorder = Recorder::new();
    recorder.second(Sampling, 1000);
    let mut path = "p".to_owned();
    for level in 0..60 {
        path += &format!("/outer{level}@1+{}{level}@4000000000", "long::".repeat(40));
        recorder.samples(15, &format!("{path}/leaf"));
    }
    let chain: String = (0..500).map(|level| format!("/step{level}")).collect();
    recorder.samples(50, &format!("p{chain}")).samples(50, &format!("p{}", "/again".repeat(2000)));
    let text = recorder.report(Format::Text);
    assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
    for part in ["again ×2,000", "→ (488 more)", "→ step499"] {
        assert!(text.contains(part), "no {part} in {text}");
    }
}

#[test]
fn a_recording_without_chunks_is_reported_as_incomplete() {
    let profile = read(&[]);
    assert!(report(&profile, Format::Text).contains("incomplete"));
    assert!(report(&profile, Format::Json).contains(r#""complete": false"#));
    assert_eq!(report(&profile, Format::Folded), "");
}

#[test]
fn a_margin_is_wide_where_a_few_windows_stand_for_long_gaps() {
    let margin = |gap_seconds: usize, samples_in_windows: &[usize]| {
        let mut recorder = Recorder::new();
        for &samples in samples_in_windows {
            recorder.second(Sampling, 1000).samples(samples, "app/main/computing");
            (0..gap_seconds).for_each(|_| _ = recorder.second(Shed, 0));
        }
        recorder.json()["functions"][0]["error_pct"].as_f64().unwrap()
    };
    assert!(margin(0, &[1000, 1000, 0]) < 2.0);
    assert!(margin(20, &[1000, 1000, 0]) > 30.0, "a window without samples is a draw too");
    assert!(margin(20, &[1000, 1000, 1000]) > 30.0, "three windows can agree by chance");
    assert!(margin(3, &[1000; 100]) < 3.0);
}
