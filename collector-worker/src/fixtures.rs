//! Shared test fixtures, chiefly a fake front end that serves local files.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};
use safeprof_protocol::broker::{Answer, FromWorker, Problem, Query, Unavailable};
use safeprof_protocol::worker::Setup;
use safeprof_protocol::{Channel, socket_pair};
use tempfile::TempDir;

use crate::broker::Broker;
use crate::event::{Cause, FileId, Region, Sample, SampleHead, Task, UserState};
use crate::limits::Limits;

pub fn seeded() -> Config {
    Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn limits() -> Limits {
    Limits::new(512 << 20, 1024, 1)
}

pub fn setup() -> Setup {
    Setup {
        segments: None,
        waits_for_sideband: false,
        preloads_kernel_symbols: false,
        budget: "100%".parse().unwrap(),
        generation: 0,
        ring_bytes: 64 << 10,
        stack_copy_bytes: 1024,
        cpus: 1,
        kernel_symbols: false,
        memory_limit: 512 << 20,
        file_limit: 256 << 20,
        parked: None,
        verbose: false,
    }
}

pub fn sample(time_ns: u64, stack: &[u8]) -> Sample<'_> {
    let task = Task { pid: 1, tid: 1 };
    let head = SampleHead {
        cgroup: 0,
        task,
        time_ns,
        user: UserState::Absent,
        stack_is_cut: false,
        cause: Cause::Cpu,
    };
    Sample { head, callchain: &[], stack }
}

pub fn region(path: &Path) -> Region {
    let file = FileId { inode: fs::metadata(path).unwrap().ino(), ..FileId::default() };
    let path = path.as_os_str().as_bytes().to_vec();
    Region { start: 0x1000, end: 0x10_0000, file_offset: 0, file, generation: Some(1), path }
}

/// A fake front end. It serves mapped files by their path, and `PID.maps`, `TID.comm` and debug
/// files from a temporary directory.
pub struct FrontEnd {
    pub broker: Broker,
    pub directory: TempDir,
    server: JoinHandle<MessageLog>,
}

/// The queries and problems that the fake front end has received.
#[derive(Default)]
pub struct MessageLog {
    pub queries: Vec<Query>,
    pub problems: Vec<Problem>,
}

impl FrontEnd {
    pub fn new() -> Self {
        let (ours, theirs) = socket_pair().unwrap();
        let directory = TempDir::new().unwrap();
        let root = directory.path().to_owned();
        let server = thread::spawn(move || serve(&Channel::new(theirs), &root));
        Self { broker: Broker::new(ours), directory, server }
    }

    /// A further connection, whose queries and problems are not kept.
    pub fn new_socket(&self) -> OwnedFd {
        let (ours, theirs) = socket_pair().unwrap();
        let root = self.directory.path().to_owned();
        thread::spawn(move || serve(&Channel::new(theirs), &root));
        ours
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Runs a shell command in the directory. A tool that is missing fails the test by name.
    pub fn run(&self, command: &str) {
        let mut shell = Command::new("sh");
        let output = shell.args(["-ec", command]).current_dir(&self.directory).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "`{command}` failed: {}\n{errors}", output.status);
    }

    pub fn finish(self) -> MessageLog {
        self.broker.finish();
        self.server.join().unwrap()
    }
}

fn serve(channel: &Channel<Answer, FromWorker>, root: &Path) -> MessageLog {
    let mut log = MessageLog::default();
    while let Ok(received) = channel.receive(Duration::MAX) {
        match received.message {
            FromWorker::Ask { id, query } => {
                let file = locate(&query).and_then(|path| File::open(root.join(path)).ok());
                let outcome = file.as_ref().map(drop).ok_or(Unavailable::Gone);
                let descriptors: Vec<_> = file.iter().map(File::as_fd).collect();
                channel.send_with(&Answer { id, outcome }, &descriptors).unwrap();
                log.queries.push(query);
            }
            FromWorker::Problem(problem) => log.problems.push(problem),
            FromWorker::Progress(_)
            | FromWorker::LiveProcesses(_)
            | FromWorker::SegmentsDone { .. } => {}
        }
    }
    log
}

fn locate(query: &Query) -> Option<PathBuf> {
    match query {
        Query::MappedFile { path, .. } => Some(OsStr::from_bytes(path).into()),
        Query::DebugFile { link, attempt: 0, .. } => Some(OsStr::from_bytes(link).into()),
        Query::Maps { pid } => Some(format!("{pid}.maps").into()),
        Query::Name { tid, .. } => Some(format!("{tid}.comm").into()),
        Query::PerfMap { pid } => Some(format!("perf-{pid}.map").into()),
        Query::JitDump { path, .. } => Some(OsStr::from_bytes(path).into()),
        _ => None,
    }
}
