//! The exports, opened by the programs that they are for.

use std::process::Command;

use super::{example, hostile_example, run_in, save, scene_with};

#[test]
#[ignore = "needs Go: tests/run consumers"]
fn pprof_shows_the_true_times_lines_and_threads() {
    let scene = scene_with(&example());
    save(&scene, "hostile", &hostile_example());
    scene.run("safeprof report -o x.pprof && safeprof report hostile -o hostile.pprof").exited(0);
    let pprof = |arguments: &str| {
        let mut go = Command::new("go");
        go.args(["tool", "pprof"]).args(arguments.split(' ')).current_dir(scene.path(""));
        let outcome = go.output().expect("this test needs Go");
        assert!(outcome.status.success() && outcome.stderr.is_empty(), "{outcome:?}");
        String::from_utf8(outcome.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let cases = [
        ("-top -unit=ms x.pprof", "1500ms 37.50% 37.50% 2000ms 50.00% walk"),
        ("-top -unit=ms -lines x.pprof", "600ms 15.00% parse /src/app.c:15"),
        ("-top -unit=ms -tagfocus=thread=worker-1 x.pprof", "2000ms, 50.00% of 4000ms total"),
        ("-top -sample_index=samples x.pprof", "100% of 2100 total"),
        ("-top hostile.pprof", r"\u{1b}[2J\n\u{202e}"),
    ];
    for (arguments, expected) in cases {
        let shown = pprof(arguments);
        assert!(shown.contains(expected), "{shown}");
    }
}

#[test]
#[ignore = "needs Node and Chromium: tests/run consumers"]
fn speedscope_shows_the_folded_stacks() {
    let scene = scene_with(&example());
    scene.run("safeprof report -o x.folded").exited(0);
    run_in("chromium", &scene, "speedscope.js");
}

#[test]
#[ignore = "needs Node: tests/run consumers"]
fn the_firefox_profiler_shows_the_true_times() {
    let scene = scene_with(&example());
    scene.run("safeprof report --thread worker-1 -o x.firefox.json").exited(0);
    let profiler = |arguments: &str| {
        let program =
            concat!(env!("CARGO_MANIFEST_DIR"), "/report/page/node_modules/.bin/profiler-cli");
        let mut command = Command::new(program);
        command.env("PROFILER_CLI_SESSION_DIR", scene.path("sessions")).current_dir(scene.path(""));
        command.args(arguments.split(' ')).output().expect("this test needs profiler-cli")
    };
    // The first starts a daemon, which must be stopped whatever it says.
    let [loaded, listed, _] =
        ["load x.firefox.json", "thread functions --json", "stop"].map(profiler);
    assert!(loaded.status.success(), "{loaded:?}");
    let listed: serde_json::Value = serde_json::from_slice(&listed.stdout).unwrap();
    let hottest =
        ["name", "selfSamples", "totalSamples"].map(|key| listed["functions"][0][key].to_string());
    assert_eq!(
        (hottest.join(" "), &listed["weightType"]),
        (r#""walk" 1500 2000"#.into(), &"tracing-ms".into())
    );
}
