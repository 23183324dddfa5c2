//! Kill or freeze any of safeprof's processes: the command runs on, and the recording is readable.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::{Process, STOPPED_AS_TOLD, Scene, wait_until};
use crate::steady;

const SUPERVISOR: &str = "safeprof-superv";
const WORKER: &str = "safeprof-worker";

#[test]
fn a_killed_front_end_leaves_the_command_running_and_the_file_readable() {
    let scene = Scene::with(&["steady.c"]);
    scene.write("status", "");
    let running = steady::start(&scene, "-- sh -c 'steady; echo $? >status'");
    let supervisor = running.process.child(SUPERVISOR);
    let helpers = [supervisor.child(WORKER), running.process.child("signal-witness"), supervisor];
    running.process.signal(Signal::KILL);
    helpers.iter().for_each(Process::wait_until_ended);

    let report = steady::wait_for_samples(&scene);
    assert!(!report.is_complete() && report.has_diagnostic("recording-incomplete"), "{report}");
    assert_eq!(scene.read("status"), b"");
    scene.write("stop", "");
    let expected = format!("{STOPPED_AS_TOLD}\n");
    wait_until("the command to end as told", || scene.read("status") == expected.as_bytes());
}

#[test]
fn killing_all_of_safeprof_at_once_leaves_the_file_readable() {
    let scene = Scene::with(&["steady.c"]);
    let running = steady::start(&scene, "-- steady");
    let (command, supervisor) =
        (running.process.child("steady"), running.process.child(SUPERVISOR));
    let all = [&supervisor.child(WORKER), &supervisor, &running.process];
    for signal in [Signal::STOP, Signal::KILL] {
        all.iter().for_each(|process| process.signal(signal));
    }
    all.iter().for_each(|process| process.wait_until_ended());
    assert!(!steady::wait_for_samples(&scene).is_complete());
    assert!(command.status("State").starts_with('R'));
}

#[test]
fn sampling_pauses_while_the_front_end_is_frozen() {
    let scene = Scene::with(&["steady.c"]);
    let running = steady::start(&scene, "-- steady");
    let command = running.process.child("steady");
    running.process.signal(Signal::STOP);
    sleep(Duration::from_secs(3));
    let frozen = scene.report().samples();
    sleep(Duration::from_millis(1200));
    assert_eq!(scene.report().samples(), frozen);
    assert!(command.status("State").starts_with('R'));

    running.process.signal(Signal::CONT);
    steady::wait_for_new_samples(&scene);
    steady::stop(&scene, running).said("sampling-paused");
    let report = scene.report();
    report.assert_finished_with("steady_work");
    assert!(!report.has_diagnostic("supervisor-lost"), "{report}");
}

#[track_caller]
fn check_lost_supervisor(signal: Signal) {
    let scene = Scene::with(&["steady.c"]);
    let running = steady::start(&scene, "-- steady");
    let supervisor = running.process.child(SUPERVISOR);
    let worker = supervisor.child(WORKER);
    supervisor.signal(signal);
    steady::wait_for_diagnostic(&running, "supervisor-lost");
    supervisor.wait_until_ended();
    worker.wait_until_ended();
    steady::stop(&scene, running).said("supervisor-lost");
    let report = scene.report();
    report.assert_finished_with("steady_work");
    assert!(report.has_diagnostic("supervisor-lost"), "{report}");
}

#[test]
fn a_killed_supervisor_ends_sampling_only() {
    check_lost_supervisor(Signal::KILL);
}

#[test]
fn a_frozen_supervisor_is_killed() {
    check_lost_supervisor(Signal::STOP);
}

#[test]
fn a_killed_worker_is_replaced_and_the_recording_goes_on() {
    let scene = Scene::with(&["steady.c"]);
    let running = steady::start(&scene, "-- steady");
    let supervisor = running.process.child(SUPERVISOR);
    supervisor.child(WORKER).signal(Signal::KILL);
    steady::wait_for_diagnostic(&running, "worker-replaced");
    steady::wait_for_new_samples(&scene);
    steady::stop(&scene, running).said("worker-replaced");
    let report = scene.report();
    assert!(report.is_complete() && report.self_pct("steady_work") > 90.0, "{report}");
}

#[test]
fn a_worker_is_replaced_only_three_times() {
    let scene = Scene::with(&["steady.c"]);
    let running = steady::start(&scene, "-- steady");
    let supervisor = running.process.child(SUPERVISOR);
    for _ in 0..4 {
        assert!(!running.stderr().contains("worker-failed"));
        let worker = supervisor.child(WORKER);
        worker.signal(Signal::KILL);
        worker.wait_until_ended();
    }
    steady::wait_for_diagnostic(&running, "worker-failed");
    steady::stop(&scene, running).said("worker-failed");
    scene.report().assert_finished_with("steady_work");
}

/// The command loads a library once the rings are full, so only its maps can tell of that.
#[track_caller]
fn check_frozen_worker(thaw: impl FnOnce(&Process)) -> Scene {
    let scene = Scene::with(&["steady.c"]);
    let plugin = scene.build("plugin.c", "late.so", &["-shared", "-fPIC", "-DWORK=late_work"]);
    let running = steady::start(&scene, &format!("--max-overhead 50% -- steady {plugin}"));
    let supervisor = running.process.child(SUPERVISOR);
    let worker = supervisor.child(WORKER);
    worker.signal(Signal::STOP);
    let target = running.process.child("steady");
    let enough = target.cpu_time() + Duration::from_millis(700);
    wait_until("the rings to fill", || target.cpu_time() > enough);
    scene.write("load", "");
    wait_until("the library to be loaded", || scene.path("loaded").exists());
    thaw(&worker);

    scene.wait_for_report("samples in the library", |report| report.self_s("late_work") > 0.1);
    steady::stop(&scene, running).said("samples-lost");
    let report = scene.report();
    assert!(report.is_complete() && report.number("/samples/lost") > 0.0, "{report}");
    scene
}

#[test]
fn a_short_freeze_of_the_worker_is_counted_as_loss_and_maps_are_read_again() {
    check_frozen_worker(|worker| worker.signal(Signal::CONT));
}

#[test]
fn a_worker_that_stays_frozen_is_replaced_and_maps_are_read_again() {
    let scene = check_frozen_worker(Process::wait_until_ended);
    assert!(scene.report().has_diagnostic("worker-replaced"));
}
