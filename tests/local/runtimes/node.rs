//! Node, started without flags unless a test is about one of its modes.

use super::every::Subject;
use super::{assert_called_only_by, assert_mostly, conda, scene_with, versions};
use crate::accuracy::folded_pct;
use crate::harness::Scene;

fn nodes() -> Vec<String> {
    versions("node", "SAFEPROF_NODES", "24")
}

pub fn subjects() -> (Scene, Vec<Subject>) {
    let subject = |node| Subject {
        command: format!("{node} nested.js"),
        source: "nested.js",
        prefix: "",
        native: "deflate",
    };
    (scene_with("nested.js"), nodes().into_iter().map(subject).collect())
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn every_tier_is_unwound_from_any_instruction() {
    let scene = scene_with("nested.js");
    for node in nodes() {
        for tier in [
            "--max-optimized-bytecode-size=0 --no-maglev --no-sparkplug",
            "--max-lazy --no-opt --no-maglev",
            "--no-turbofan",
            "",
        ] {
            scene.profile(&format!("--max-overhead 50% -- {node} {tier} nested.js calls"));
            let (whole, any) =
                (folded_pct(&scene, "calls;fibonacci"), folded_pct(&scene, "fibonacci"));
            assert!(any > 70.0 && whole > 0.97 * any, "{node} {tier}: {whole} of {any}");
            assert!(folded_pct(&scene, "[unwinding failed]") < 3.0, "{node} {tier}");
        }
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn inlined_functions_have_their_names_and_lines() {
    let scene = scene_with("nested.js");
    for node in nodes() {
        let report =
            scene.profile(&format!("--max-overhead 50% --delay 800ms -- {node} nested.js mix"));
        assert_mostly(&scene, "cpu", "mix;stir;scramble", 50.0);
        assert_eq!(report.named("/functions", "scramble").0["inlined"], true, "{report}");
        let source = String::from_utf8(scene.read("nested.js")).unwrap();
        let line = 1 + source.lines().position(|it| it.contains("The hot line")).unwrap();
        assert_eq!(report.named("/functions", "scramble").0["line"], line, "{report}");
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn code_that_was_freed_or_moved_does_not_lend_its_name_to_the_next() {
    let scene = scene_with("nested.js");
    for node in nodes() {
        let flags = "--expose-gc --stress-compaction --no-compilation-cache";
        scene.profile(&format!("--max-overhead 50% -- {node} {flags} nested.js generate"));
        assert_called_only_by(&scene, "generate;runB;runMade", "madeB");
        assert_called_only_by(&scene, "generate;runC;runMade", "madeC");
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn another_version_is_said_and_is_named_by_a_perf_map_or_a_jitdump_file_also_in_a_container() {
    let (scene, node) = (scene_with("nested.js"), conda("node18", "node"));
    let with = format!("{node} --interpreted-frames-native-stack --no-turbo-inlining");
    // The map goes to the container's own /tmp, under the pid that it has there.
    let container = "unshare --map-root-user --mount --pid --fork \
                     sh -c 'mount -t tmpfs none /tmp && cd / && exec \"$@\"' sh";
    let quietly = "--no-logfile-per-isolate --logfile=/dev/null";
    for command in [
        format!("{container} {with} --perf-basic-prof {quietly} -e \"$(cat nested.js)\" script"),
        format!("{with} --perf-prof nested.js"),
    ] {
        let report = scene.profile(&format!("--max-overhead 50% -- {command} split 2"));
        assert_mostly(&scene, "cpu", "middle;sixty;burn", 35.0);
        assert_mostly(&scene, "cpu", "node::Start", 70.0);
        assert!(!report.has_diagnostic("jit-unnamed"), "{report}");
    }
    assert_eq!(scene.report().named("/functions", "burn").0["line"], 18);
    let unnamed = scene
        .run(&format!("safeprof collect --max-overhead 50% -- {node} nested.js split 1"))
        .exited(0);
    let unnamed = unnamed.said("runtime-unreadable").said("jit-unnamed");
    for text in ["it has V8 10.2", "node --perf-basic-prof"] {
        assert!(unnamed.stderr.contains(text), "{}", unnamed.stderr);
    }
}
