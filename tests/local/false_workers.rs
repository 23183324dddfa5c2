//! A worker that has been taken over is replaced, whatever it claims.

use rustix::process::Signal;

use crate::harness::Scene;
use crate::steady;

/// Runs `collect` with `false_worker.c` in this manner until that is replaced, and gives what was said.
#[track_caller]
fn until_replaced(manner: &str, workload: &str, options: &str) -> String {
    let scene = Scene::with(&[&format!("{workload}.c")]);
    let worker = scene.build("false_worker.c", manner, &[&format!("-DMANNER={manner}")]);
    let install = format!(
        "mkdir own && cp ../bin/safeprof ../bin/safeprof-supervisor own && cp {worker} own/safeprof-worker"
    );
    scene.run(&install).exited(0);
    let running = scene.start(&format!("own/safeprof collect {options} -- {workload}"));
    steady::wait_for_diagnostic(&running, "worker-replaced");
    running.process.child("safeprof-superv").signal(Signal::KILL);
    scene.write("calm", "");
    let said = steady::stop(&scene, running).stderr;
    assert!(scene.report().is_complete());
    said
}

#[test]
fn one_that_spins() {
    let said = until_replaced("SPINS", "steady", "");
    assert!(said.contains("[sampling-paused]") && said.contains("got nothing done"), "{said}");
}

#[test]
fn one_that_reads_no_order() {
    let said = until_replaced("DEAF", "steady", "--max-overhead 100%");
    assert!(said.contains("stopped answering"), "{said}");
}

#[test]
fn one_that_keeps_its_rings() {
    let said = until_replaced("HOARDS", "ping_pong", "");
    assert!(said.contains("broke the protocol"), "{said}");
}
