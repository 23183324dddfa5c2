//! HotSpot, started without flags unless a test is about one of its modes.

use super::every::Subject;
use super::{assert_called_only_by, assert_mostly, conda, scene_with, versions};
use crate::accuracy::folded_pct;
use crate::harness::Scene;

fn javas() -> Vec<String> {
    [vec!["/usr/lib/jvm/default-java/bin/java".into()], versions("java", "SAFEPROF_JAVAS", "25")]
        .concat()
}

fn scene() -> Scene {
    let scene = scene_with("Nested.java");
    scene.run("javac --release 11 -encoding UTF-8 Nested.java").exited(0);
    scene
}

pub fn subjects() -> (Scene, Vec<Subject>) {
    let subject = |java| Subject {
        command: format!("{java} Nested"),
        source: "Nested.java",
        prefix: "Nested.",
        native: "Java_java_util_zip_Deflater_deflateBytesBytes;deflate",
    };
    (scene(), javas().into_iter().map(subject).collect())
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn every_tier_is_unwound_from_any_instruction() {
    let scene = scene();
    for java in javas() {
        for tier in ["-Xint", "-XX:TieredStopAtLevel=1", "-XX:-TieredCompilation"] {
            scene.profile(&format!("--max-overhead 50% -- {java} {tier} Nested calls"));
            let whole = folded_pct(&scene, "call_stub;Nested.main;Nested.fibonacci");
            let any = folded_pct(&scene, "Nested.fibonacci");
            assert!(any > 70.0 && whole > 0.97 * any, "{java} {tier}: {whole} of {any}");
            assert!(folded_pct(&scene, "[unwinding failed]") < 3.0, "{java} {tier}");
        }
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn inlined_methods_and_the_jvms_own_threads_have_their_names() {
    let scene = scene();
    for java in javas() {
        let flags = "-XX:+UseG1GC -XX:-TieredCompilation -XX:CompileThreshold=10";
        scene.profile(&format!("--max-overhead 50% -- {java} {flags} Nested generate"));
        for thread in ["C2 CompilerThre", "GC Thread#0"] {
            let report = scene.json(&format!("safeprof report --format json --thread '{thread}'"));
            assert!(report.total_s("Thread::call_run") > 0.0, "{thread}: {report}");
        }
        let only_middle = "-Xcomp -XX:TieredStopAtLevel=1 '-XX:CompileCommand=compileonly,Nested::*' \
                           '-XX:CompileCommand=inline,Nested::*' '-XX:CompileCommand=dontinline,Nested::middle'";
        let report =
            scene.profile(&format!("--max-overhead 50% -- {java} {only_middle} Nested split 1"));
        assert_mostly(&scene, "cpu", "Nested.outer;Nested.middle;Nested.sixty;Nested.burn", 35.0);
        assert_eq!(report.named("/functions", "Nested.sixty").0["inlined"], true, "{report}");
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn a_stack_goes_through_jni_both_ways() {
    let scene = scene();
    let include = "-I/usr/lib/jvm/default-java/include";
    let library =
        scene.build("jni.c", "jni.so", &["-shared", "-fPIC", include, &format!("{include}/linux")]);
    for java in javas() {
        scene.profile(&format!("--max-overhead 50% -- {java} Nested native $(realpath {library})"));
        assert_mostly(
            &scene,
            "cpu",
            "Nested.main;Nested.throughC;Java_Nested_throughC;call_back",
            70.0,
        );
        assert_mostly(&scene, "cpu", "call_stub;Nested.calledBack;Nested.burn", 70.0);
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn an_unloaded_class_does_not_lend_its_name_to_the_next() {
    let scene = scene();
    for java in javas() {
        scene.profile(&format!("--max-overhead 50% -- {java} Nested generate"));
        assert_called_only_by(&scene, "Nested.runB", "Nested$MadeB.applyAsLong");
        assert_called_only_by(&scene, "Nested.runC", "Nested$MadeC.applyAsLong");
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn another_version_is_said_and_is_named_by_the_map_that_it_writes_with_the_flags_that_are_given() {
    let (scene, java) = (scene(), conda("java22", "java"));
    let unnamed = scene
        .run(&format!("safeprof collect --max-overhead 50% -- {java} Nested split 1"))
        .exited(0);
    let unnamed = unnamed.said("runtime-unreadable").said("jit-unnamed");
    assert!(unnamed.stderr.contains("it is version 22"), "{}", unnamed.stderr);
    let flags = unnamed.stderr.split_once("start it as: java").unwrap().1.lines().next().unwrap();
    // Interpreted and inlined methods are not in the map.
    let compiled = "-Xcomp '-XX:CompileCommand=compileonly,Nested::*' -XX:-Inline";
    let report =
        scene.profile(&format!("--max-overhead 50% -- {java} {flags} {compiled} Nested split 2"));
    let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", report.list("processes")[0]["pid"]));
    assert_mostly(&scene, "cpu", "Nested.middle;Nested.sixty;Nested.burn", 35.0);
    assert_mostly(&scene, "cpu", "JavaMain", 70.0);
    assert!(!report.has_diagnostic("jit-unnamed"), "{report}");
}
