//! The supervisor under a front end that is not safeprof's own.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::process;

use safeprof_policy::limits::MAX_ATTACHED_THREADS;
use safeprof_protocol::control::{Command, MAX_THREADS_PER_MESSAGE, Notice};
use safeprof_protocol::fault::Fault;

use crate::harness::Scene;
use crate::harness::false_front_end::{FalseFrontEnd, NO_TASK, id, usual_request};

fn start(scene: &Scene) -> FalseFrontEnd {
    FalseFrontEnd::start(
        &mut process::Command::new(scene.bin().join("safeprof-supervisor")),
        scene.uid(),
    )
}

#[test]
fn no_order_of_commands_crashes_it_or_harms_the_target() {
    let scene = Scene::with(&["steady.c"]);
    let (target, file) = (scene.start("steady"), File::open("/bin/true").unwrap());
    let starts = |&seed: &u64| start(&scene).give_random_orders(seed, target.process.pid, &file);
    let started = (0..48).filter(starts).count();
    assert!(started >= 6, "{started}");
    assert!(target.process.status("State").starts_with('R'));
}

#[test]
fn one_thread_too_many_is_refused() {
    let scene = Scene::with(&["steady.c"]);
    let (target, front_end) = (scene.start("steady"), start(&scene));
    front_end.collect(usual_request(), target.process.pid);
    let threads: Vec<_> = (1..NO_TASK).rev().map(id).take(MAX_ATTACHED_THREADS).collect();
    for part in threads.chunks(MAX_THREADS_PER_MESSAGE) {
        front_end.send(&Command::Threads(part.into()), &[]);
        front_end.wait_for(|notice| matches!(notice, Notice::WantThreads));
    }
    front_end.send(&Command::Threads(vec![id(NO_TASK)]), &[]);
    front_end.wait_for(|notice| matches!(notice, Notice::Refused(Fault::TooManyThreads)));
    front_end.finish();
}

#[test]
fn no_mappings_are_listed_for_a_target_of_processes() {
    let scene = Scene::with(&["steady.c"]);
    let (target, front_end) = (scene.start("steady"), start(&scene));
    front_end.collect(usual_request(), target.process.pid);
    assert!(!front_end.is_given_mappings_of(id(1)));
    front_end.finish();
}

#[test]
fn a_descriptor_that_is_not_due_is_refused() {
    let scene = Scene::with(&["steady.c"]);
    let (target, front_end) = (scene.start("steady"), start(&scene));
    front_end.collect(usual_request(), target.process.pid);
    front_end.send(&Command::Finish, &[std::io::stdin().as_fd()]);
    front_end.wait_for(|notice| matches!(notice, Notice::Refused(Fault::OutOfOrder)));
    front_end.finish();
}

#[test]
fn the_callers_timers_and_files_are_not_kept() {
    let scene = Scene::with(&["steady.c", "timed.c"]);
    let mut command = process::Command::new("bash");
    command.args(["-c", "exec ../bin/timed ../bin/safeprof-supervisor >given 2>given 9>given"]);
    command.current_dir(scene.path(""));
    let (target, front_end) =
        (scene.start("steady"), FalseFrontEnd::start(&mut command, scene.uid()));
    front_end.collect(usual_request(), target.process.pid);
    for descriptor in fs::read_dir(format!("/proc/{}/fd", front_end.supervisor.id())).unwrap() {
        assert_ne!(fs::read_link(descriptor.unwrap().path()).ok(), Some(scene.path("given")));
    }
    front_end.send(&Command::Threads(vec![id(target.process.pid)]), &[]);
    front_end.send(&Command::NoMoreThreads, &[]);
    // This comes later than the timer would have.
    front_end.wait_for(|notice| matches!(notice, Notice::Warning(Fault::FrontEndSilent)));
    front_end.finish();
}
