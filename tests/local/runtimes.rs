//! Node, Java, Go and musl as they are installed. `tests/install-runtimes` provides them.

use std::process::Command;

use crate::accuracy::folded_pct;
use crate::analyses::folded;
use crate::harness::{Report, Scene, assert_near, share_pct};

const WORKLOADS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads");
const NODE_WITH: &str = "node --interpreted-frames-native-stack --no-turbo-inlining";

pub fn conda(environment: &str, program: &str) -> String {
    let directory = std::env::var("SAFEPROF_RUNTIMES").expect("run this test by tests/run");
    format!("{directory}/{environment}/bin/{program}")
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
fn node_is_named_by_a_perf_map_or_a_jitdump_file_also_in_a_container() {
    let scene = scene_with("hot.js");
    // The map goes to the container's own /tmp, under the pid that it has there.
    let container = "unshare --map-root-user --mount --pid --fork \
                     sh -c 'mount -t tmpfs none /tmp && exec \"$@\"' sh";
    for command in [
        format!(
            "{container} {NODE_WITH} --perf-basic-prof --no-logfile-per-isolate \
                 --logfile=/dev/null -e \"$(cat hot.js)\""
        ),
        format!("{NODE_WITH} --perf-prof hot.js"),
    ] {
        let report = scene.profile(&format!("-- {command}"));
        assert_mostly(&scene, "cpu", "outer;middle;hot", 70.0);
        assert_mostly(&scene, "cpu", "node::Start", 70.0);
        assert!(!report.has_diagnostic("jit-unnamed"), "{report}");
    }
    assert_eq!(scene.report().named("/functions", "hot").0["line"], 4);
    let unnamed = scene.run("safeprof collect -- node hot.js").exited(0).said("jit-unnamed");
    assert!(unnamed.stderr.contains("node --perf-basic-prof"), "{}", unnamed.stderr);
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn java_is_named_by_the_map_that_it_writes_at_exit_with_the_flags_that_safeprof_gives() {
    let scene = scene_with("Hot.java");
    scene.run("javac Hot.java").exited(0);
    let unnamed = scene.run("safeprof collect -- java Hot").exited(0).said("jit-unnamed");
    let advice = unnamed.stderr.split_once("start it as: ").unwrap().1.lines().next().unwrap();
    // Interpreted and inlined methods are not in the map.
    let compiled = "-Xcomp '-XX:CompileCommand=compileonly,Hot::*' -XX:-Inline";
    let report = scene.profile(&format!("-- {advice} {compiled} Hot"));
    let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", report.list("processes")[0]["pid"]));
    assert_mostly(&scene, "cpu", "Hot.outer;Hot.middle;Hot.hot", 70.0);
    assert_mostly(&scene, "cpu", "JavaMain", 70.0);
    assert!(!report.has_diagnostic("jit-unnamed"), "{report}");
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn stripped_go_has_names_lines_and_callers_from_its_own_table() {
    let scene = scene_with("hot.go");
    build_go(&scene, "hot.go", &["-ldflags=-s -w"]);
    let report = scene.profile("-- ./app");
    assert_mostly(&scene, "cpu", "main.outer;main.middle;main.hot", 90.0);
    assert_marked_line(&scene, &report, "main.middle", "hot.go");
    assert!(!report.has_diagnostic("stacks-cut"), "{report}");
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
