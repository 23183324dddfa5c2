//! CPython as it is installed.

use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;

use super::{assert_marked_line, assert_mostly, conda, scene_with, versions};
use crate::accuracy::folded_pct;
use crate::analyses::folded;
use crate::harness::{assert_near, share_pct, wait_until};

const DEBIAN_PYTHON: &str = "/usr/bin/python3";

/// By default, one for each way in which frames are laid out.
pub fn pythons() -> Vec<String> {
    [vec![DEBIAN_PYTHON.into()], versions("python3", "SAFEPROF_PYTHONS", "3.10 3.14t")].concat()
}

/// Before 3.11, a function's name lacks its class and the functions around it.
fn named_by(python: &str, frames: &str) -> String {
    let is_old = ["3.8/", "3.9/", "3.10/"].iter().any(|version| python.contains(version));
    let name = |frame| if is_old { str::rsplit(frame, '.').next().unwrap() } else { frame };
    frames.split(';').map(name).collect::<Vec<_>>().join(";")
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn python_threads_show_nested_functions_with_their_lines_and_shares() {
    let scene = scene_with("nested.py");
    for python in pythons() {
        let report = scene.profile(&format!("--max-overhead 30% -- {python} nested.py split"));
        for (function, share) in [("sixty", 60.0), ("thirty", 30.0), ("tén", 10.0)] {
            let frames =
                named_by(&python, &format!("Thread.run;Worker.outer;middle;{function};burn"));
            assert_near(&format!("{python}: {frames}"), folded_pct(&scene, &frames), share, 5.0);
        }
        assert_marked_line(&scene, &report, "middle", "nested.py");
        assert!(report.number("/samples/python") > 0.9 * report.samples(), "{report}");
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn c_code_appears_under_the_python_function_that_called_it() {
    let scene = scene_with("nested.py");
    let library = scene.build("plugin.c", "for-python.so", &["-shared", "-fPIC", "-DWORK=in_c"]);
    for python in pythons() {
        scene.profile(&format!("-- {python} nested.py extension {library}"));
        let stacks = folded(&scene, "cpu");
        let through_c = named_by(&python, "<module>;extension;extension.<locals>.through_c");
        let under_python = stacks.lines().filter(|stack| {
            let below = stack.split_once(&through_c);
            below.is_some_and(|(above, below)| {
                above.contains("Py_BytesMain") && below.contains("ffi_call;")
            })
        });
        assert!(under_python.count() > 0, "{stacks}");
        assert!(share_pct(&stacks, &through_c) > 80.0, "{stacks}");
        assert!(share_pct(&stacks, "in_c") > 80.0, "{stacks}");
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn a_python_function_that_has_moved_on_is_not_blamed_for_anothers_c_code() {
    let scene = scene_with("nested.py");
    let library = scene.build("plugin.c", "for-python.so", &["-shared", "-fPIC", "-DWORK=in_c"]);
    for python in pythons() {
        // On one CPU the worker can read only after the interpreter has had its turn.
        let collect = format!(
            "taskset -c 0 safeprof collect --max-overhead 50% -- {python} nested.py alternate {library}"
        );
        scene.run(&collect).exited(0);
        let stacks = folded(&scene, "cpu");
        let in_c = || stacks.lines().filter(|stack| stack.contains(";in_c"));
        assert!(
            in_c().all(|it| !it.contains(";pure;") || it.contains("[read late]")),
            "{python}:\n{stacks}"
        );
        assert!(in_c().any(|it| it.contains("foreign;")), "{python}:\n{stacks}");
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn python_frames_come_back_after_the_front_end_was_stopped() {
    let scene = scene_with("nested.py");
    // It is stopped before Python starts, and so cannot open its memory for the worker.
    let python = format!("kill -STOP $PPID; exec {DEBIAN_PYTHON} nested.py steady");
    let running = scene.start(&format!("safeprof collect --max-overhead 50% -- sh -c '{python}'"));
    wait_until("the stop", || running.process.status("State").starts_with('T'));
    std::thread::sleep(Duration::from_millis(2500));
    running.process.signal(Signal::CONT);
    scene.wait_for_report("Python's frames", |report| report.total_s("steady") > 0.3);
    scene.write("stop", "");
    running.finish().exited(0).said("sampling-paused");
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn python_frames_that_are_read_too_late_are_left_out_and_reported() {
    let scene = scene_with("nested.py");
    let collect =
        format!("safeprof collect --max-overhead 50% -- {DEBIAN_PYTHON} nested.py steady");
    let running = scene.start(&collect);
    scene.wait_for_report("Python's frames", |report| report.total_s("steady") > 0.0);
    let supervisor = running.process.child("safeprof-superv");
    let worker = supervisor.child("safeprof-worker");
    for _ in 0..30 {
        worker.signal(Signal::STOP);
        std::thread::sleep(Duration::from_millis(60));
        worker.signal(Signal::CONT);
        std::thread::sleep(Duration::from_millis(10));
    }
    scene.write("stop", "");
    running.finish().exited(0).said("python-dropped");
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn waits_and_growth_are_put_down_to_python_functions() {
    let scene = scene_with("nested.py");
    for python in pythons() {
        scene.profile(&format!("--analysis wait -- {python} nested.py nap"));
        assert_mostly(&scene, "wait", "<module>;nap", 70.0);
        scene.profile(&format!("--max-overhead 50% --analysis memory -- {python} nested.py grow"));
        assert_mostly(&scene, "memory", "grow;hoard", 60.0);
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn python_is_attached_to_in_a_pid_namespace_and_runs_on() {
    let scene = scene_with("nested.py");
    for python in pythons() {
        let container =
            scene.start(&format!("unshare --map-root-user --pid --fork {python} nested.py steady"));
        let interpreter = container.process.child("python3");
        let pid = interpreter.pid;
        let report = scene.profile(&format!("--delay 300ms -d 1500ms --pid {pid}"));
        // Yama may keep a sibling's memory from us.
        if scene.run(&format!(": </proc/{pid}/mem")).status == Some(0) {
            assert_mostly(&scene, "cpu", "steady;middle", 70.0);
        } else {
            assert!(report.has_diagnostic("python-unreadable"), "{report}");
        }
        scene.write("stop", "");
        container.finish().exited(0);
        scene.run("rm stop").exited(0);
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn a_python_that_cannot_be_read_has_native_stacks_and_a_reason() {
    let scene = scene_with("nested.py");
    let old = conda("python3.7", "python3");
    let report = scene.profile(&format!("-- {old} -c 'for _ in range(10**7): pass'"));
    assert!(report.has_diagnostic("python-unreadable"), "{report}");
    assert!(report.to_string().contains("version 3.7"), "{report}");
    assert_mostly(&scene, "cpu", "_PyEval_EvalFrameDefault", 80.0);
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn a_program_of_any_name_that_embeds_python_is_found() {
    let scene = scene_with("nested.py");
    scene.write("server.c", include_str!("../../workloads/embedder.c"));
    let config = format!("{DEBIAN_PYTHON}-config");
    let archive = format!("$({config} --configdir)/libpython3.*[0-9].a -lexpat -lz -lm");
    for linking in [format!("$({config} --embed --ldflags)"), format!("-static -s {archive}")] {
        scene.run(&format!("cc $({config} --includes) server.c -o server {linking}")).exited(0);
        scene.profile("--max-overhead 30% -- ./server nested.py deep");
        assert_mostly(&scene, "cpu", "descend;middle;sixty;burn", 45.0);
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn a_child_that_python_was_not_told_of_has_whole_stacks() {
    let scene = scene_with("nested.py");
    for python in pythons() {
        scene.profile(&format!("--max-overhead 50% -- {python} nested.py fork"));
        assert_mostly(&scene, "cpu", "middle;sixty;burn", 40.0);
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn frames_beyond_the_stack_copy_are_read_from_the_process() {
    let scene = scene_with("nested.py");
    for python in pythons() {
        scene.profile(&format!("--max-overhead 50% -- {python} nested.py deep"));
        let frames = format!("<module>;deep;{}middle", "descend;".repeat(201));
        assert_mostly(&scene, "cpu", &frames, 80.0);
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn generated_code_does_not_get_the_name_of_what_was_there_before() {
    let scene = scene_with("nested.py");
    for python in pythons() {
        scene.profile(&format!("--max-overhead 30% -- {python} nested.py generate"));
        for name in ["made_a", "made_b", "made_c", "made_d", "made_e"] {
            assert_near(&format!("{python}: {name}"), folded_pct(&scene, name), 20.0, 12.0);
        }
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn the_table_of_layouts_is_what_the_headers_say() {
    let worker = concat!(env!("CARGO_MANIFEST_DIR"), "/collector-worker");
    let table = std::fs::read_to_string(format!("{worker}/src/runtimes/python/builds.rs")).unwrap();
    for python in pythons() {
        let derived = Command::new(format!("{worker}/layouts/python")).arg(&python).output();
        let derived = String::from_utf8(derived.unwrap().stdout).unwrap();
        let build = &derived[derived.find("minor").unwrap()..derived.rfind("],").unwrap()];
        let words = |text: &str| text.split_whitespace().collect::<String>();
        assert!(words(&table).contains(&words(build)), "{python}: {build}");
    }
}
