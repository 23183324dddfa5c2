//! The sentences with which a report opens, for real programs.

use crate::harness::{Report, Scene};

/// Checks the finding of a kind, and that its command works.
#[track_caller]
fn assert_found(scene: &Scene, report: &Report, kind: &str, words: &str) {
    let finding = report.list("findings").iter().find(|it| it["kind"] == kind);
    let finding = finding.unwrap_or_else(|| panic!("no {kind} in {report}"));
    assert!(finding["text"].as_str().unwrap().contains(words), "{finding}");
    scene.run(finding["command"].as_str().unwrap()).exited(0);
}

#[test]
fn a_dominant_function_is_named_with_a_command_that_shows_more() {
    let scene = Scene::with(&["split.c"]);
    scene.run("safeprof collect --max-overhead 50% -o 'my run' -- split 1").exited(0);
    let report = scene.json("safeprof report 'my run' --format json");
    assert_found(&scene, &report, "function", "sixty in split takes ");
    // The tests themselves may run under a limit.
    let count =
        |it: &Report| it.list("findings").iter().filter(|it| it["kind"] != "throttled").count();
    assert_eq!([&report, &scene.profile("-- split 0.02")].map(count), [1, 0], "{report}");
}

#[test]
fn a_lock_that_a_thread_waits_for_is_named() {
    let scene = Scene::with(&["naps.c"]);
    let report = scene.profile("--analysis wait -- naps");
    assert_found(&scene, &report, "wait", "locked_out waits for a lock for ");
}
