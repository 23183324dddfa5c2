use safeprof_recording::records::Activity::Sampling;
use safeprof_recording::records::Module;
use serde_json::Value;

use super::recorder::{MS, Recorder};
use super::save;
use crate::harness::{Report, Scene, assert_near};

/// A stretch of a server's life, in which each function takes so many milliseconds a second.
fn server(seconds: usize, duty_pct: usize, functions: &[(&str, usize)]) -> Recorder {
    let mut recorder = Recorder::new();
    recorder.chunk.end.as_mut().unwrap().exit_status = None;
    for _ in 0..seconds {
        recorder.second(Sampling, 10 * duty_pct as u64);
        let busy_ms: usize = functions.iter().map(|(_, ms)| ms).sum();
        recorder.chunk.intervals.last_mut().unwrap().target_cpu_ns = busy_ms as u64 * MS;
        for (name, ms) in functions {
            recorder.samples(ms * duty_pct / 100, &format!("app/main/serve/serve/{name}"));
        }
    }
    recorder
}

fn scene_of(old: &Recorder, new: &Recorder) -> Scene {
    let scene = Scene::with(&[]);
    save(&scene, "old", old);
    save(&scene, "new", new);
    scene
}

fn function<'a>(diff: &'a Report, name: &str) -> &'a Value {
    diff.list("functions").iter().find(|it| it["name"] == name).unwrap()
}

#[test]
fn changes_are_found_across_rates_and_durations_and_noise_is_marked() {
    let old = server(3, 100, &[("steady", 300), ("grew", 100), ("gone", 100), ("wobbly", 50)]);
    let new = server(20, 10, &[("steady", 300), ("grew", 250), ("added", 50), ("wobbly", 60)]);
    let scene = scene_of(&old, &new);
    let diff = scene.json("safeprof diff old new --json");
    assert_eq!(
        (&diff.0["basis"], &diff.0["functions"][0]["name"]),
        (&"second".into(), &"grew".into())
    );
    let expected = [
        ("grew", "slower", 0.15),
        ("added", "slower", 0.05),
        ("gone", "faster", -0.1),
        ("wobbly", "noise", 0.01),
        ("steady", "noise", 0.0),
    ];
    for (name, verdict, change) in expected {
        let own = &function(&diff, name)["self"];
        assert_eq!(own["verdict"], verdict, "{name}");
        assert_near(name, own["change"].as_f64().unwrap(), change, 1e-9);
    }
    assert_near(
        "recursion",
        function(&diff, "serve")["total"]["new"].as_f64().unwrap(),
        0.66,
        1e-9,
    );

    let text = scene.run("safeprof diff old new").exited(0).stdout;
    let svg = scene.run("safeprof diff old new -o x.svg && cat x.svg").exited(0).stdout;
    for (name, verdict, fill) in [
        ("grew", "slower", "hsl(4,"),
        ("gone", "faster", "hsl(214,"),
        ("wobbly", "within noise", "#e2e5e9"),
    ] {
        assert!(text.contains(&format!("{verdict}  {name}\n")), "{text}");
        let is_its_frame =
            |line: &str| line.contains(&format!("<title>{name} (")) && line.contains(fill);
        assert!(svg.lines().any(is_its_frame), "{svg}");
    }
}

#[test]
fn a_function_with_a_namesake_in_a_library_is_matched_in_a_renamed_program() {
    let [old, new] = ["/opt/app", "/opt/app2"].map(|program| {
        let mut recorder = server(1, 100, &[("init", 600)]);
        recorder.samples(400, "app/init");
        let batch = &mut recorder.batch;
        batch.modules[0].path = program.into();
        batch.modules.push(Module {
            path: "/lib/libz.so".into(),
            build_id: Vec::new(),
            modified_ns: 0,
        });
        batch.frames.last_mut().unwrap().module = 2;
        recorder
    });
    let output = scene_of(&old, &new).run("safeprof diff old new --format json").exited(0);
    let diff = Report(serde_json::from_str(&output.stdout).unwrap());
    let names = diff.list("functions").iter().map(|it| it["label"].as_str().unwrap());
    let mut names: Vec<_> = names.filter(|name| name.starts_with("init")).collect();
    names.sort_unstable();
    assert_eq!(names, ["init", "init (libz.so)"], "{diff}");
}

#[test]
fn whole_runs_of_the_same_work_are_compared_in_total() {
    let [mut old, mut new] = [2, 4].map(|seconds| server(seconds, 100, &[("work", 1000)]));
    for (recorder, command) in [(&mut old, "./old big.csv"), (&mut new, "./new big.csv")] {
        recorder.chunk.end.as_mut().unwrap().exit_status = Some(0);
        recorder.chunk.start.as_mut().unwrap().target = command.into();
    }
    let scene = scene_of(&old, &new);
    let cases = [
        ("", "total", 100.0),
        ("--by SECOND", "second", 0.0),
        ("--by share", "share", 0.0),
        ("--to 3s", "second", 0.0),
    ];
    for (options, basis, change_pct) in cases {
        let diff = scene.json(&format!("safeprof diff old new --json {options}"));
        assert_eq!(
            (&diff.0["basis"], diff.number("/whole/change_pct")),
            (&basis.into(), change_pct)
        );
    }

    new.chunk.start.as_mut().unwrap().target = "./new bigger.csv".into();
    save(&scene, "new", &new);
    assert_eq!(scene.json("safeprof diff old new --json").0["basis"], "second");
}

#[test]
fn chance_alone_seldom_marks_a_function() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut draw = |duty_pct: usize| {
        let mut counts = [0; 100];
        (0..10 * duty_pct).for_each(|_| counts[(random.f64().powi(3) * 100.0) as usize] += 1);
        let mut recorder = server(1, duty_pct, &[]);
        for (function, count) in counts.into_iter().enumerate() {
            recorder.samples(count, &format!("app/f{function}"));
        }
        recorder
    };
    let scene = Scene::with(&[]);
    let is_marked = |_: &usize| {
        save(&scene, "old", &draw(100));
        save(&scene, "new", &draw(10));
        scene.json("safeprof diff old new --json").0["functions"][0]["self"]["verdict"] != "noise"
    };
    assert!((0..40).filter(is_marked).count() <= 2);
}

#[test]
fn both_recordings_need_the_analysis_and_neither_is_overwritten() {
    let mut waits = server(1, 100, &[]);
    waits.analyses(&["wait"]);
    let scene = scene_of(&server(1, 100, &[("work", 10)]), &waits);
    scene.run("safeprof diff old new").exited(1).said("analysis-missing");
    scene.run("safeprof diff old new -o new").exited(1).said("output-unusable");
}

#[test]
fn the_gate_fails_only_for_growth_beyond_its_limit_and_beyond_noise() {
    let status = |seconds, new: &[(&str, usize)], flags: &str| {
        let scene =
            scene_of(&server(seconds, 100, &[("a", 400), ("b", 100)]), &server(seconds, 100, new));
        let outcome = scene.run(&format!("safeprof diff old new {flags}"));
        (outcome.status.unwrap(), outcome.stdout)
    };
    let grown = [("a", 400), ("b", 200)];
    assert_eq!(status(10, &grown, "").0, 0);
    assert_eq!(status(10, &grown, "--fail-above 25").0, 0);
    assert_eq!(status(10, &[("a", 400), ("renamed", 100)], "--fail-above 10").0, 0);
    assert_eq!(status(10, &[("a", 100)], "--fail-above 0").0, 0);
    assert_eq!(status(10, &grown, "--fail-above lots").0, 2);
    let (found, output) = status(1, &[("a", 400), ("b", 180)], "--fail-above 10");
    assert!(found == 0 && output.contains("noise would hide"), "{found}: {output}");
    for (seconds, flags, expected, text) in [
        (10, "10%", 3, "failed: the whole changed by +20.0%, and the limit is 10%"),
        (10, "10 --by share", 3, "failed: the share of b changed by +13.3 points"),
        (10, "10 --json", 3, "\"failed\": true"),
        (1, "25", 0, "passed: the whole changed by +20.0%"),
    ] {
        let (found, output) = status(seconds, &grown, &format!("--fail-above {flags}"));
        assert!(found == expected && output.contains(text), "{found}: {output}");
    }
}

#[test]
fn the_gate_says_when_a_slower_machine_would_explain_its_failure() {
    let old = server(10, 100, &[("a", 400), ("b", 100)]);
    for (a, b, is_uniform) in [(480, 120, true), (400, 200, false)] {
        let scene = scene_of(&old, &server(10, 100, &[("a", a), ("b", b)]));
        let output = scene.run("safeprof diff old new --fail-above 10").exited(3).stdout;
        assert_eq!(output.contains("or the machine was slower"), is_uniform, "{output}");
    }
}

#[test]
fn the_gate_sees_growth_in_time_without_samples() {
    let [old, mut new] = [(); 2].map(|()| server(10, 100, &[("a", 500)]));
    new.chunk.intervals.iter_mut().for_each(|it| it.target_cpu_ns += 100 * MS);
    let output = scene_of(&old, &new).run("safeprof diff old new --fail-above 10").exited(3).stdout;
    assert!(output.contains("not sampled   0 → 100 ms of that"), "{output}");
}

#[test]
fn markdown_has_the_gate_and_keeps_names_as_text() {
    let new = server(10, 100, &[("a", 400), ("<b>|`x", 200)]);
    let scene = scene_of(&server(10, 100, &[("a", 400)]), &new);
    for _ in 0..2 {
        scene.run("safeprof diff old new --fail-above 10 -o comment.md").exited(3);
    }
    let comment = String::from_utf8(scene.read("comment.md")).unwrap();
    for text in ["### CPU time", "- **gate:** failed", "| slower | `` <b>\\|`x `` |"] {
        assert!(comment.contains(text), "{comment}");
    }
}
