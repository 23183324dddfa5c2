//! The exports, read by their published formats.

use std::collections::BTreeMap;

use prost::Message;
use serde_json::Value;

use super::{example, hostile_example, scene_with};
use crate::harness::Scene;
use crate::pty::Shell;

/// Microseconds or bytes, by the innermost function.
pub type Leaves = BTreeMap<String, u64>;

/// Of pprof's `profile.proto`.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Pair>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Pair>,
}

/// The first two fields of a `ValueType`, a `Line` or a `Function`.
#[derive(Message)]
struct Pair(#[prost(uint64, tag = "1")] u64, #[prost(uint64, tag = "2")] u64);

fn summed(leaves: impl Iterator<Item = (String, f64)>) -> Leaves {
    let mut sums = BTreeMap::<_, f64>::new();
    leaves.for_each(|(name, weight)| *sums.entry(name).or_default() += weight);
    sums.into_iter().map(|(name, sum)| (name, sum.round() as u64)).collect()
}

pub fn folded(scene: &Scene, options: &str) -> Leaves {
    let lines = scene.run(&format!("safeprof report --format folded {options}")).exited(0).stdout;
    summed(lines.lines().map(|line| {
        let (name, weight) = line.rsplit(';').next().unwrap().rsplit_once(' ').unwrap();
        (name.into(), weight.parse().unwrap())
    }))
}

pub fn pprof(scene: &Scene, options: &str) -> Leaves {
    scene.run(&format!("safeprof report -o x.pb.gz {options} && gzip -df x.pb.gz")).exited(0);
    let profile = Profile::decode(&scene.read("x.pb")[..]).unwrap();
    let text = |number: u64| profile.string_table[number as usize].clone();
    assert_eq!(text(0), "");
    let unit = if text(profile.sample_type[1].1) == "nanoseconds" { 1e3 } else { 1.0 };
    summed(profile.sample.iter().map(|sample| {
        let location = profile.location.iter().find(|it| it.id == sample.location_id[0]).unwrap();
        let function = profile.function.iter().find(|it| it.0 == location.line[0].0).unwrap();
        (text(function.1), sample.value[1] as f64 / unit)
    }))
}

pub fn firefox(scene: &Scene, options: &str) -> Leaves {
    let profile =
        scene.json(&format!("safeprof report -o x.firefox.json {options} && cat x.firefox.json"));
    summed(profile.list("threads").iter().flat_map(|thread| {
        let samples = &thread["samples"];
        let unit = if samples["weightType"] == "tracing-ms" { 1e3 } else { 1.0 };
        let entry = |column: &Value, at: &Value| column[at.as_u64().unwrap() as usize].clone();
        (0..samples["length"].as_u64().unwrap() as usize).map(move |at| {
            let frame = entry(&thread["stackTable"]["frame"], &samples["stack"][at]);
            let function = entry(&thread["frameTable"]["func"], &frame);
            let name =
                entry(&thread["stringArray"], &entry(&thread["funcTable"]["name"], &function));
            (name.as_str().unwrap().into(), samples["weight"][at].as_f64().unwrap() * unit)
        })
    }))
}

#[test]
fn exports_have_the_true_weights_of_each_analysis() {
    let mut recorder = example();
    // At 997 Hz no weight is a whole number of milliseconds.
    recorder.chunk.intervals[3].period_ns = 1_003_009;
    let scene = scene_with(&recorder);
    let cpu = [
        ("parse", 600_000),
        ("hash", 400_000),
        ("walk", 1_500_000),
        ("lookup", 500_000),
        ("zip::deflate(int)", 1_003_009),
    ];
    let cases: [(_, &[_]); 3] = [
        ("", &cpu),
        ("--analysis wait", &[("[lock]", 250_000)]),
        ("--analysis memory", &[("hash", 8192)]),
    ];
    for (options, expected) in cases {
        let expected: Leaves =
            expected.iter().map(|&(name, weight)| (name.into(), weight)).collect();
        for export in [folded, pprof, firefox] {
            assert_eq!(export(&scene, options), expected, "{options}");
        }
    }
}

#[test]
fn the_pictures_frames_are_as_wide_as_their_time() {
    let svg = scene_with(&example()).run("safeprof report -o X.SVG && cat X.SVG").exited(0).stdout;
    let frames = [("app (3.00 s, 75.00%)", "885.00"), ("walk (1.50 s, 37.50%)", "442.50")];
    for (tooltip, width) in frames {
        let frame = svg.lines().find(|line| line.contains(&format!("<title>{tooltip}<")));
        assert!(frame.is_some_and(|it| it.contains(&format!(r#" width="{width}""#))), "{svg}");
    }
}

#[test]
fn names_stay_text_in_every_format() {
    let scene = scene_with(&hostile_example());
    let reports = ["text", "folded", "svg", "html", "firefox", "pprof | gzip -d"];
    let diffs =
        ["text", "svg", "html"].map(|it| format!("diff safeprof.data safeprof.data --format {it}"));
    for command in reports.map(|it| format!("report --format {it}")).iter().chain(&diffs) {
        let output = scene.run(&format!("set -o pipefail; safeprof {command}")).exited(0).stdout;
        assert!(output.contains("parse") && !output.contains("\u{1b}[2J"), "{command}");
        assert!(!output.contains('\u{202e}'), "{command}");
        let is_markup = command.ends_with("svg") || command.ends_with("html");
        assert!(!is_markup || !output.contains("<img") && !output.contains("<!--"), "{command}");
    }
}

#[test]
fn what_is_no_recording_is_named_by_every_command() {
    let scene = scene_with(&example());
    let prepare = "for ending in html svg json pprof; do safeprof report -o x.$ending; done
        gzip -k safeprof.data; cp /bin/true program; touch empty";
    scene.run(prepare).exited(0);
    let files = [
        ("x.html", "web page"),
        ("x.svg", "picture"),
        ("x.json", "JSON"),
        ("x.pprof", "pprof"),
        ("safeprof.data.gz", "must be unpacked"),
        ("program", "a program"),
        ("empty", "is empty"),
    ];
    for (file, kind) in files {
        for command in ["report", "view", "diff safeprof.data"] {
            let outcome = scene.run(&format!("safeprof {command} {file}")).exited(1);
            assert!(outcome.said("not-a-recording").stderr.contains(kind), "{command} {file}");
        }
    }
    scene.run("safeprof bundle program").exited(1).said("not-a-recording");
}

#[test]
fn counted_calls_are_refused_where_only_stacks_fit() {
    let mut recorder = example();
    recorder.analyses(&["cpu", "calls"]);
    let scene = scene_with(&recorder);
    for command in ["report --format svg", "diff safeprof.data safeprof.data"] {
        scene
            .run(&format!("safeprof {command} --analysis calls"))
            .exited(1)
            .said("format-unsuited");
    }
}

#[test]
fn a_terminal_gets_progress_and_no_binary() {
    let scene = scene_with(&example());
    let mut shell = Shell::start(&scene);
    shell.type_keys("safeprof report --format pprof\n");
    shell.expect("error[format-unsuited]");
    shell.expect_prompt();

    // The recording arrives only once progress has been seen.
    shell.type_keys("safeprof report <(until [ -e go ]; do sleep 0.1; done; cat safeprof.data)\n");
    shell.expect("Reading /dev/fd/");
    scene.write("go", "");
    assert!(shell.expect("Profile of ./app").ends_with("\r\x1b[2K"));
}
