//! Runtimes as they are installed. `tests/install-runtimes` provides them, and `tests/run runtimes`
//! runs these tests on every version.

mod dotnet;
mod every;
mod java;
mod node;
mod php;
mod python;
mod ruby;

use std::process::Command;

use crate::accuracy::folded_pct;
use crate::analyses::folded;
use crate::harness::{Report, Scene, assert_near, share_pct};

const WORKLOADS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads");

pub fn conda(environment: &str, program: &str) -> String {
    let directory = std::env::var("SAFEPROF_RUNTIMES").expect("run this test by tests/run");
    format!("{directory}/{environment}/bin/{program}")
}

/// The program in each version that a variable such as `SAFEPROF_NODES` lists, or else in `usual`.
pub fn versions(program: &str, variable: &str, usual: &str) -> Vec<String> {
    let versions = std::env::var(variable).unwrap_or(usual.into());
    let runtime = program.trim_end_matches('3');
    versions.split_whitespace().map(|it| conda(&format!("{runtime}{it}"), program)).collect()
}

/// A scene whose directory has this file of `tests/workloads`, and the header that C programs share.
pub fn scene_with(source: &str) -> Scene {
    let scene = Scene::with(&[]);
    for file in [source, "workload.h"] {
        let name = file.rsplit('/').next().unwrap();
        scene.write(name, std::fs::read(format!("{WORKLOADS}/{file}")).unwrap());
    }
    scene
}

/// Leaves `app` in the scene's directory.
pub fn build_go(scene: &Scene, source: &str, flags: &[&str]) {
    let built = Command::new(conda("go", "go"))
        .envs([
            ("GOCACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/go")),
            ("CGO_ENABLED", "1"),
            ("CC", "cc"),
        ])
        .current_dir(scene.path(""))
        .arg("build")
        .args(flags)
        .args(["-o", "app", source])
        .status();
    assert!(built.unwrap().success());
}

/// Each stack with `callee` either has `caller` too, or says that it is in doubt.
#[track_caller]
pub fn assert_called_only_by(scene: &Scene, caller: &str, callee: &str) {
    let stacks = folded(scene, "cpu");
    let has = |stack: &str, frames: &str| share_pct(stack, frames) > 0.0;
    let is_wrong = |it: &&str| has(it, callee) && !has(it, caller) && !it.contains("[read late]");
    let mut whole = stacks.lines().filter(|it| !it.split(';').nth(1).unwrap().starts_with('['));
    assert_eq!(whole.find(is_wrong), None);
    assert!(stacks.lines().any(|it| has(it, callee) && has(it, caller)), "{callee} is missing");
}

#[track_caller]
pub fn assert_mostly(scene: &Scene, analysis: &str, frames: &str, least_pct: f64) {
    let folded = folded(scene, analysis);
    let weight = |line: &&str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    let heaviest = folded.lines().max_by_key(weight);
    assert!(share_pct(&folded, frames) > least_pct, "{frames} is rare, unlike {heaviest:?}");
}

/// The function's hottest line is the one that its source marks.
#[track_caller]
pub fn assert_marked_line(scene: &Scene, report: &Report, function: &str, source: &str) {
    let text = String::from_utf8(scene.read(source)).unwrap();
    let line = 1 + text.lines().position(|it| it.contains("that tests look for")).unwrap();
    let function = report.named("/functions", function);
    assert!(function.0["file"].as_str().unwrap().ends_with(source), "{function}");
    assert_eq!(function.0["line"], line, "{function}");
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn stripped_go_has_names_lines_callers_and_inlined_functions_from_its_own_table() {
    let scene = scene_with("hot.go");
    for mode in ["-buildmode=pie", "-buildmode=exe"] {
        build_go(&scene, "hot.go", &["-ldflags=-s -w", mode]);
        let report = scene.profile("-- ./app");
        assert_mostly(&scene, "cpu", "main.outer;main.middle;main.hot", 90.0);
        assert_marked_line(&scene, &report, "main.middle", "hot.go");
        assert_eq!(report.named("/functions", "main.middle").0["inlined"], true, "{report}");
        assert!(!report.has_diagnostic("stacks-cut"), "{report}");
    }
    scene.run("safeprof report -o hot.pprof").exited(0);
    build_go(&scene, "hot.go", &["-pgo=hot.pprof"]);
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn musl_has_no_unwind_tables_and_its_code_takes_no_neighbours_name() {
    let scene = scene_with("split.c");
    let compile = "musl-gcc -O2 -D_GNU_SOURCE split.c";
    scene.run(&format!("{compile} -o dynamic && {compile} -static -s -o stripped")).exited(0);
    for program in ["stripped", "dynamic"] {
        scene.profile(&format!("-- ./{program} 1"));
        let stacks = folded(&scene, "cpu");
        assert!(stacks.lines().all(|stack| stack.split(';').count() < 12), "{stacks}");
    }
    assert_near("main;sixty", folded_pct(&scene, "main;sixty"), 60.0, 5.0);
    // The static function that calls main follows this exported one.
    assert_eq!(folded_pct(&scene, "__libc_start_main;main"), 0.0);
}
