//! Who may do what, as `/proc` shows it.

use std::fs;
use std::os::fd::AsFd;
use std::time::Duration;

use safeprof_protocol::broker::{Answer, FromWorker};
use safeprof_protocol::worker::{Report, WorkerCommand};
use safeprof_protocol::{Channel, socket_pair};

use crate::harness::{Process, Scene};
use crate::steady;

/// A hard limit, or `None` for no limit.
fn hard_limit(process: &Process, name: &str) -> Option<u64> {
    let limits = fs::read_to_string(format!("/proc/{}/limits", process.pid)).unwrap();
    let values = limits.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    values.split_whitespace().nth(1).unwrap().parse().ok()
}

#[test]
fn every_thread_of_the_worker_is_confined() {
    let scene = Scene::with(&["steady.c"]);
    let running = steady::start(&scene, "--max-memory 96M --max-size 8M -- steady");
    let supervisor = running.process.child("safeprof-superv");
    let worker = supervisor.child("safeprof-worker");

    let none = "0000000000000000";
    let expected = [("NoNewPrivs", "1"), ("Seccomp", "2"), ("CapPrm", none), ("CapAmb", none)];
    for thread in fs::read_dir(format!("/proc/{}/task", worker.pid)).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        for (key, value) in expected {
            assert!(status.contains(&format!("\n{key}:\t{value}\n")), "{key} in:\n{status}");
        }
    }
    assert!(worker.status("Uid").split('\t').all(|uid| uid != "0"));
    assert_eq!(hard_limit(&worker, "Max core file size"), Some(0));
    assert_eq!(hard_limit(&worker, "Max data size"), Some(96 << 20));
    assert!(hard_limit(&worker, "Max file size").is_some_and(|bytes| bytes <= 8 << 20));
    steady::stop(&scene, running);
}

#[test]
fn nothing_of_safeprof_is_in_the_command() {
    let scene = Scene::with(&["steady.c"]);
    let running = steady::start(&scene, "-- steady");
    let command = running.process.child("steady");
    assert_eq!((&*command.status("TracerPid"), &*command.status("Threads")), ("0", "1"));
    assert_eq!(command.status("SigCgt"), "0000000000000000");
    let maps = fs::read_to_string(format!("/proc/{}/maps", command.pid)).unwrap();
    assert!(!maps.contains("/bin/safeprof") && !maps.contains("perf_event"), "{maps}");
    steady::stop(&scene, running);
}

#[test]
fn no_process_outlives_the_collection() {
    let scene = Scene::with(&["steady.c"]);
    let running = steady::start(&scene, "-- steady");
    let supervisor = running.process.child("safeprof-superv");
    let helpers =
        [supervisor.child("safeprof-worker"), running.process.child("signal-witness"), supervisor];
    steady::stop(&scene, running);
    helpers.iter().for_each(Process::wait_until_ended);
}

#[test]
fn a_busy_worker_without_a_supervisor_ends_when_its_orders_do() {
    let scene = Scene::with(&[]);
    let ((orders, theirs), (broker, for_files)) = (socket_pair().unwrap(), socket_pair().unwrap());
    let mut child = scene.command("safeprof-worker").stdin(theirs).spawn().unwrap();
    let (worker, orders) =
        (Process::open(child.id()).unwrap(), Channel::<WorkerCommand, Report>::new(orders));
    orders.receive(Duration::from_secs(60)).unwrap();
    // It waits for the file to convert, which never comes.
    let (order, recording) =
        (WorkerCommand::Convert { memory_limit: 1 << 30 }, tempfile::tempfile().unwrap());
    orders.send_with(&order, &[recording.as_fd(), for_files.as_fd()]).unwrap();
    let broker = Channel::<Answer, FromWorker>::new(broker);
    broker.receive(Duration::from_secs(60)).unwrap();
    drop(orders);
    worker.wait_until_ended();
    assert_eq!(child.wait().unwrap().code(), Some(1));
}
