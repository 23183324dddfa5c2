//! Ruby, with and without YJIT.

use super::every::Subject;
use super::{assert_called_only_by, scene_with, versions};
use crate::accuracy::folded_pct;
use crate::harness::{Scene, assert_near};

/// Each interpreter, and those that have YJIT once more with it.
fn rubies(scene: &Scene) -> Vec<String> {
    let plain = [vec!["/usr/bin/ruby".into()], versions("ruby", "SAFEPROF_RUBIES", "3.4")].concat();
    let has_yjit =
        |ruby: &&String| scene.run(&format!("{ruby} --yjit -v")).stdout.contains("+YJIT");
    let compiled = plain
        .iter()
        .skip(1)
        .filter(has_yjit)
        .map(|it| format!("{it} --yjit --yjit-call-threshold=1"));
    [compiled.collect(), plain].concat()
}

pub fn subjects() -> (Scene, Vec<Subject>) {
    let scene = scene_with("nested.rb");
    let subject = |ruby| Subject {
        command: format!("{ruby} nested.rb"),
        source: "nested.rb",
        prefix: "",
        native: "deflate",
    };
    let subjects = rubies(&scene).into_iter().map(subject).collect();
    (scene, subjects)
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn a_method_that_has_moved_on_is_not_blamed_for_anothers_c_code() {
    let scene = scene_with("nested.rb");
    for ruby in rubies(&scene) {
        // On one CPU the worker can read only after the interpreter has had its turn.
        scene
            .run(&format!(
                "taskset -c 0 safeprof collect --max-overhead 50% -- {ruby} nested.rb alternate"
            ))
            .exited(0);
        assert_called_only_by(&scene, "foreign", "deflate");
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn generated_code_does_not_get_the_name_of_what_was_there_before() {
    let scene = scene_with("nested.rb");
    for ruby in rubies(&scene) {
        scene.profile(&format!("--max-overhead 30% -- {ruby} nested.rb generate"));
        for name in ["made_a", "made_b", "made_c", "made_d", "made_e"] {
            assert_near(&format!("{ruby}: {name}"), folded_pct(&scene, name), 20.0, 12.0);
        }
    }
}
