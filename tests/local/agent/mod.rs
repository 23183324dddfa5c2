//! The agent, its store and its sender, on the test's own processes.

mod push;
mod queries;
mod running;
mod store;

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;

use crate::harness::{Outcome, Report, Running, Scene, wait_for, wait_until};

/// Tests run side by side, and need not wait for the budget.
const QUICK: &str = "--max-overhead 50% --frequency 499 --segment 1s";
const STORE: &str = "safeprof.store";

/// An agent that profiles `steady`.
struct Agent {
    running: Running,
    target: Running,
}

impl Agent {
    /// Returns once sampling has begun.
    fn start(scene: &Scene, flags: &str) -> Self {
        let target = scene.start("steady");
        let name = || target.process.status("Name");
        wait_until("the target", || name() == "steady");
        let line = format!("safeprof agent --pid {} {flags}", target.process.pid);
        let agent = Self { running: scene.start(&line), target };
        agent.wait_to_say("safeprof: profiling", 1);
        agent
    }

    #[track_caller]
    fn wait_to_say(&self, text: &str, times: usize) {
        wait_until(text, || self.running.stderr().matches(text).count() >= times);
    }

    #[track_caller]
    fn stop(self) -> Outcome {
        self.running.process.signal(Signal::TERM);
        let outcome = self.running.finish().exited(0);
        assert!(!self.target.process.has_ended());
        outcome
    }
}

/// The sealed segments of the default store, oldest first.
fn sealed(scene: &Scene) -> Vec<String> {
    let entries = fs::read_dir(scene.path(STORE)).into_iter().flatten().flatten();
    let names = entries.map(|entry| format!("{STORE}/{}", entry.file_name().to_string_lossy()));
    let mut names: Vec<_> = names.filter(|name| name.ends_with(".data")).collect();
    names.sort();
    names
}

#[track_caller]
fn wait_for_segments(scene: &Scene, count: usize) {
    wait_until("sealed segments", || sealed(scene).len() >= count);
}

#[track_caller]
fn report(scene: &Scene, arguments: &str) -> Report {
    scene.json(&format!("safeprof report --format json {arguments}"))
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Waits until a metric meets a condition, and returns it.
#[track_caller]
fn wait_for_metric(port: u16, name: &str, condition: impl Fn(f64) -> bool) -> f64 {
    wait_for(name, || {
        let (mut connection, mut text) =
            (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
        connection
            .write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
            .ok()?;
        connection.read_to_string(&mut text).ok()?;
        let value =
            text.lines().find_map(|line| line.strip_prefix(&format!("safeprof_{name} ")))?;
        value.parse().ok().filter(|&value| condition(value))
    })
}
