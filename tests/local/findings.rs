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
    scene.run("safeprof collect -o 'my run' -- split 1").exited(0);
    let report = scene.json("safeprof report 'my run' --format json");
    assert_found(&scene, &report, "function", "sixty in split takes ");
    assert_eq!(report.list("findings").len(), 1, "{report}");
    assert!(scene.profile("-- split 0.02").list("findings").is_empty());
}

#[test]
fn a_lock_that_a_thread_waits_for_is_named() {
    let scene = Scene::with(&["naps.c"]);
    let report = scene.profile("--analysis wait -- naps");
    assert_found(&scene, &report, "wait", "locked_out waits for a lock for ");
}
