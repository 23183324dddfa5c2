//! Waits, I/O and memory without privilege, on workloads with known answers.

use crate::harness::{Report, Scene, assert_near, share_pct};

const MB: f64 = (1 << 20) as f64;

pub fn folded(scene: &Scene, analysis: &str) -> String {
    scene.run(&format!("safeprof report --format folded --analysis {analysis}")).exited(0).stdout
}

fn waited_s(report: &Report, function: &str) -> f64 {
    report.named("/wait/functions", function).number("/total_s")
}

#[test]
fn sleeps_of_one_and_three_seconds_come_out_so_with_and_without_frame_pointers() {
    let scene = Scene::with(&["naps.c"]);
    scene.build("naps.c", "naps-unoptimised", &["-O0", "-fno-omit-frame-pointer"]);
    for program in ["naps", "naps-unoptimised"] {
        let report = scene.profile(&format!("--analysis wait -- {program}"));
        let [short, long] = ["short_nap", "long_nap"].map(|it| waited_s(&report, it));
        assert_near("the short nap's share", 100.0 * short / (short + long), 25.0, 3.0);
        assert_near("the time asleep", report.number("/wait/sleeping_s"), 4.0, 0.4);
        assert_near("the time locked out", report.number("/wait/lock_s"), 4.0, 0.4);
        assert_near(
            "main;long_nap",
            share_pct(&folded(&scene, "wait"), "main;long_nap"),
            37.5,
            4.0,
        );
        assert!(report.has_diagnostic("waits-limited") && !report.has_diagnostic("target-idle"));
    }
    let text = scene.run("safeprof report").exited(0).stdout;
    assert!(
        ["[lock]", "← locked_out", "← long_nap ← main"].iter().all(|it| text.contains(it)),
        "{text}"
    );
    scene.run("safeprof report --analysis memory").exited(1).said("analysis-missing");
}

#[test]
fn a_thread_that_was_blocked_before_the_attach_appears_with_what_it_waits_in() {
    let scene = Scene::with(&["naps.c"]);
    let target = scene.start("naps stuck");
    scene.wait_for_file("stuck");
    let report = scene.profile(&format!(
        "--analysis 'CPU, Wait' --delay 300ms -d 2s --pid {}",
        target.process.pid
    ));
    assert_eq!(report.0["wait"]["threads"].as_array().unwrap().len(), 2, "{report}");
    assert_near("the time locked out", report.number("/wait/lock_s"), 2.0, 0.5);
    assert_near("the time asleep", report.number("/wait/sleeping_s"), 2.0, 0.5);
    // Yama keeps a sibling's memory from us, and then the kernel's function is all there is.
    let has_stacks =
        scene.run(&format!("cat /proc/{}/syscall", target.process.pid)).status == Some(0);
    let expected = if has_stacks { ";locked_out;" } else { "futex" };
    assert!(folded(&scene, "wait").contains(expected), "{report}");
}

#[test]
fn many_brief_waits_weigh_as_much_as_a_long_one_of_the_same_time() {
    let scene = Scene::with(&["flurry.c"]);
    let outcome =
        scene.run("safeprof collect --max-overhead 30% --analysis wait -- flurry").exited(0);
    let (truth, report) = (outcome.stdout.trim().parse().unwrap(), scene.report());
    let long = 100.0 * waited_s(&report, "long_wait") / report.number("/wait/wait_s");
    // About 350 looks leave a standard error of 3 points.
    assert_near("the share of the brief waits", 100.0 - long, truth, 13.0);
}

#[test]
fn threads_that_share_a_cpu_wait_for_it() {
    let scene = Scene::with(&["split.c"]);
    let cpu = nix::sched::sched_getcpu().unwrap();
    let report = scene.profile(&format!(
        "--analysis cpu,wait -- taskset -c {cpu} sh -c 'split 1 & split 1; wait'"
    ));
    assert!(report.number("/wait/runnable_s") > 1.5 && report.self_s("sixty") > 0.0, "{report}");
    assert!(waited_s(&report, "sixty") > 0.5, "{report}");
}

#[test]
fn memory_that_is_kept_is_growth_and_memory_that_is_unmapped_is_not() {
    let scene = Scene::with(&["grows.c"]);
    let huge_pages = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    assert!(
        huge_pages.is_ok_and(|it| !it.contains("[never]")),
        "this test needs transparent huge pages"
    );
    let profile = |arguments: &str| {
        scene.profile(&format!("--max-overhead 100% --analysis memory -- grows {arguments}"))
    };
    // Huge pages that come faster than they are sampled are at times taken for small ones.
    for (pages, error) in [("small", 0.1), ("huge", 0.25)] {
        let report = profile(&format!("{pages} plain"));
        for (name, megabytes) in [("keep_much", 300.0), ("keep_less", 100.0)] {
            let found = report.named("/memory/functions", name).number("/faulted_bytes") / MB;
            // On a loaded host, sampling may pause even at this budget, and then states a margin.
            let stacks = report.0["memory"]["stacks"].as_array().unwrap().iter();
            let margin = stacks.map(|it| it["margin_bytes"].as_f64().unwrap()).fold(0.0, f64::max);
            let what = format!("{report}\n{name} in {pages} pages");
            assert_near(&what, found, megabytes, megabytes * error + margin / MB);
        }
        let report = profile(pages);
        for (name, verdict) in
            [("keep_much", "growth"), ("keep_less", "growth"), ("churn", "churn")]
        {
            assert_eq!(report.named("/memory/functions", name).0["verdict"], verdict, "{report}");
        }
        assert_near("the peak", report.number("/memory/processes/0/peak_bytes") / MB, 400.0, 20.0);
        assert!(share_pct(&folded(&scene, "memory"), "main") > 60.0, "{report}");
    }
}

#[test]
fn a_writer_is_counted_once_although_its_parent_inherits_its_counts() {
    let scene = Scene::with(&[]);
    let script = "timeout 1 sh -c \"head -c 50M /dev/zero >/dev/null; sleep 0.7\"; sleep 1";
    let report = scene.profile(&format!("--analysis io -- sh -c '{script}'"));
    let processes = report.0["io"]["processes"].as_array().unwrap();
    let written: f64 = processes.iter().map(|it| it["written_bytes"].as_f64().unwrap()).sum();
    assert_near("the megabytes written", written / MB, 50.0, 1.0);
    assert!(report.has_diagnostic("io-limited"), "{report}");
}

#[test]
fn what_cannot_run_at_all_is_refused_before_the_command_starts() {
    let scene = Scene::with(&[]);
    let refused = |options| {
        let outcome = scene.run(&format!("safeprof collect {options} -- echo ran")).exited(125);
        assert_eq!(outcome.stdout, "");
        outcome
    };
    refused("--count-calls malloc").said("policy-denied");
    refused("--count-calls 'libc:*'").said("probes-refused");
    refused("--count-calls /bin/sh:no_such_function").said("function-unknown");
    assert!(refused("--analysis calls").stderr.contains("--count-calls"));
}
