//! What holds for each runtime that is read from memory. Their workloads have the same functions.

use rustix::process::Signal;

use super::{assert_marked_line, assert_mostly, java, node, php, ruby, scene_with};
use crate::accuracy::folded_pct;
use crate::analyses::folded;
use crate::harness::{STOPPED_AS_TOLD, Scene, assert_near, share_pct, wait_until};

/// A command that runs a workload, in a scene that has its source.
pub struct Subject {
    pub command: String,
    pub source: &'static str,
    /// What comes before the name of each function, and the C function that `tén` spends its time in.
    pub prefix: &'static str,
    pub native: &'static str,
}

impl Subject {
    fn frames(&self, names: &str) -> String {
        names.split(';').map(|name| format!("{}{name}", self.prefix)).collect::<Vec<_>>().join(";")
    }
}

fn each(check: impl Fn(&Scene, &Subject)) {
    for (scene, subjects) in
        [java::subjects, node::subjects, ruby::subjects, php::subjects].map(|it| it())
    {
        for subject in subjects {
            eprintln!("{}", subject.command);
            check(&scene, &subject);
        }
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn functions_have_their_callers_lines_shares_and_native_callees() {
    each(|scene, subject| {
        let report = scene.profile(&format!("--max-overhead 30% -- {} split 2", subject.command));
        let middle = folded_pct(scene, &subject.frames("middle"));
        assert!(middle > 70.0, "{report}");
        for (frames, share) in
            [("middle;sixty;burn", 60.0), ("middle;thirty;burn", 30.0), ("middle;tén", 10.0)]
        {
            assert_near(
                frames,
                100.0 * folded_pct(scene, &subject.frames(frames)) / middle,
                share,
                7.0,
            );
        }
        let (stacks, caller) = (folded(scene, "cpu"), subject.frames("tén") + ";");
        let below = stacks.lines().filter_map(|stack| Some(stack.split_once(&caller)?.1));
        assert!(
            share_pct(&below.collect::<Vec<_>>().join("\n"), subject.native) > 50.0,
            "{stacks}"
        );
        assert_marked_line(scene, &report, &subject.frames("middle"), subject.source);
        for code in ["jit-unnamed", "runtime-unreadable"] {
            assert!(!report.has_diagnostic(code), "{report}");
        }
    });
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn waits_and_growth_are_put_down_to_its_functions() {
    each(|scene, subject| {
        scene.profile(&format!("--max-overhead 50% --analysis wait -- {} nap", subject.command));
        let (waits, nap) = (folded(scene, "wait"), subject.frames("nap"));
        let naps = waits.lines().filter(|stack| share_pct(stack, &nap) > 0.0);
        let micros: u64 =
            naps.map(|it| it.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
        assert!(micros > 1_000_000, "{waits}");
        scene.profile(&format!("--max-overhead 50% --analysis memory -- {} grow", subject.command));
        assert_mostly(scene, "memory", &subject.frames("hoard"), 40.0);
    });
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn an_agent_reads_it_in_a_container_in_each_segment() {
    let python = |command| Subject { command, source: "nested.py", prefix: "", native: "" };
    let check = |scene: &Scene, subject: &Subject, workload| {
        let container = scene.start(&format!(
            "unshare --map-root-user --mount --pid --fork --mount-proc {} {workload}",
            subject.command
        ));
        let pid = container.process.pid;
        let agent =
            scene.start(&format!("safeprof agent --pid {pid} --max-overhead 50% --segment 1s"));
        let report = "safeprof report --format folded safeprof.store";
        // Yama may keep a sibling's memory from us.
        let may_read = scene.run(&format!(": </proc/{pid}/mem")).status == Some(0);
        wait_until("the second segment", || match may_read {
            true => {
                let last = "$(ls safeprof.store/*.data | sed -n 2p)";
                let stacks = scene.run(&report.replace("safeprof.store", last)).stdout;
                share_pct(&stacks, &subject.frames("middle;sixty;burn")) > 30.0
            }
            false => agent.stderr().contains("-unreadable]"),
        });
        agent.process.signal(Signal::TERM);
        agent.finish().exited(0);
        scene.write("stop", "");
        container.finish().exited(0);
        scene.run("rm -r stop safeprof.store").exited(0);
    };
    each(|scene, subject| check(scene, subject, "split 120"));
    check(&scene_with("nested.py"), &python("/usr/bin/python3 nested.py".into()), "steady");
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn samples_stop_waking_the_worker_once_the_runtime_is_gone() {
    let scene = Scene::with(&["steady.c"]);
    let python = "/usr/bin/python3 -c \"for _ in range(10**7): pass\"";
    let running = scene.start(&format!(
        "safeprof collect --max-overhead 50% -- sh -c '{python}; touch gone; steady'"
    ));
    scene.wait_for_file("gone");
    let supervisor = running.process.child("safeprof-superv");
    let worker = supervisor.child("safeprof-worker");
    let counts = || {
        let wake_ups: f64 = worker.status("voluntary_ctxt_switches").parse().unwrap();
        (wake_ups, scene.report().samples())
    };
    let wake_ups_for_each_sample = || {
        let (wake_ups, samples) = counts();
        scene.wait_for_report("more samples", |report| report.samples() > samples + 1000.0);
        let now = counts();
        (now.0 - wake_ups) / (now.1 - samples)
    };
    assert!(wake_ups_for_each_sample() > 0.3);
    wait_until("a sleeping worker", || wake_ups_for_each_sample() < 0.15);
    scene.write("stop", "");
    running.finish().exited(STOPPED_AS_TOLD);
}

#[test]
fn our_programs_lack_the_signatures_that_open_memory() {
    let scene = scene_with("nested.py");
    let count =
        |text: &str| scene.run(&format!("cat ../bin/safeprof* | grep -acFe '{text}'")).stdout;
    let signatures = [
        "Fatal Python error: ",
        "detected by the Java Runtime Environment",
        "--report-on-fatalerror",
        "-- Control frame information",
        "Maximum execution time of ",
    ];
    assert_eq!(signatures.map(count), ["0\n"; 5]);
    assert_ne!(count("python-unreadable"), "0\n");
}
