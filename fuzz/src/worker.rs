//! Runs the worker's pipeline on made-up records, with a front end that serves made-up files.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use safeprof_policy::pmu::Counter;
use safeprof_protocol::broker::{Answer, FromWorker, Query, Unavailable};
use safeprof_protocol::worker::{Setup, Source};
use safeprof_protocol::{Channel, socket_pair};
use safeprof_recording::Profile;
use safeprof_recording::framing::file_header;

/// Where every file is mapped. It is low, so that it also lies within a made-up memory.
pub const BASE: u64 = 0x100;
pub const STACK: u64 = 0x1000;
/// Later than now, so that no sample is too old for Python's frames.
pub const TIME_NS: u64 = 1 << 60;
pub const PID: u64 = 7 << 32 | 7;

const SOURCES: [Source; 7] = [
    Source::Cpu,
    Source::Switch,
    Source::FaultStack,
    Source::FaultSize,
    Source::Counter(Counter::Cycles),
    Source::Request { is_done: false, device_at: 0, sector_at: 8 },
    Source::Request { is_done: true, device_at: 0, sector_at: 8 },
];
static SETUP: LazyLock<Setup> = LazyLock::new(|| Setup {
    segments: None,
    budget: "100%".parse().unwrap(),
    waits_for_sideband: false,
    preloads_kernel_symbols: false,
    generation: 0,
    ring_bytes: 64 << 10,
    stack_copy_bytes: 1024,
    cpus: 1,
    kernel_symbols: false,
    memory_limit: 128 << 20,
    file_limit: 256 << 20,
    parked: None,
    verbose: false,
});

pub static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| library("true"));

/// `library.c`, as small as it links, after a shell command has had its way with `a.out`.
pub fn library(afterwards: &str) -> Vec<u8> {
    library_of(include_str!("library.c"), afterwards)
}

pub fn library_of(source: &str, afterwards: &str) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("library.c"), source).unwrap();
    let script = format!(
        "cc -O2 -g -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro library.c; {afterwards}"
    );
    let status = Command::new("sh").args(["-ec", &script]).current_dir(&directory).status();
    assert!(status.unwrap().success(), "{script}");
    fs::read(directory.path().join("a.out")).unwrap()
}

/// Gives the recording's stacks, which must read back whole whatever went in.
pub fn run<'a>(records: &[u8], file_for: impl Fn(&Query) -> Option<&'a [u8]> + Send) -> String {
    recorded(file_for, |ends| safeprof_worker::replay(records, &SOURCES, *SETUP, ends))
}

/// The same for the `perf.data` that `file_for` gives.
pub fn convert<'a>(file_for: impl Fn(&Query) -> Option<&'a [u8]> + Send) -> String {
    recorded(file_for, |ends| safeprof_worker::replay_perf_data(SETUP.memory_limit, ends))
}

/// `work` gets the recording and the worker's end of the channel.
fn recorded<'a>(
    file_for: impl Fn(&Query) -> Option<&'a [u8]> + Send,
    work: impl FnOnce((File, OwnedFd)) -> std::io::Result<()>,
) -> String {
    let (ours, theirs) = socket_pair().unwrap();
    let mut recording = file_with(&file_header());
    recording.seek(std::io::SeekFrom::End(0)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || serve(&Channel::new(theirs), file_for));
        work((recording.try_clone().unwrap(), ours)).unwrap();
    });
    recording.rewind().unwrap();
    let profile = Profile::read(recording).unwrap();
    assert_eq!(profile.damaged_bytes, 0);
    let names = profile.samples.iter().flat_map(|sample| profile.walk(sample.stack).take(8));
    names.map(|it| profile.name(profile.stacks[it].location.function)).collect::<Vec<_>>().join(";")
}

fn serve<'a>(channel: &Channel<Answer, FromWorker>, file_for: impl Fn(&Query) -> Option<&'a [u8]>) {
    while let Ok(received) = channel.receive(Duration::MAX) {
        if let FromWorker::Ask { id, query } = received.message {
            let file = file_for(&query).map(file_with);
            let outcome = file.as_ref().map(drop).ok_or(Unavailable::Gone);
            let descriptors: Vec<_> = file.iter().map(File::as_fd).collect();
            channel.send_with(&Answer { id, outcome }, &descriptors).unwrap();
        }
    }
}

fn file_with(bytes: &[u8]) -> File {
    let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    file.rewind().unwrap();
    file
}

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

pub fn record(kind: u64, body: &[u8]) -> Vec<u8> {
    [&words(&[kind | (8 + body.len() as u64) << 48]), body].concat()
}

pub fn exec() -> Vec<u8> {
    record(3 | 1 << 45, &words(&[PID, u64::from_ne_bytes(*b"target\0\0"), PID, 1]))
}

pub fn mapping(start: u64, path: &str) -> Vec<u8> {
    let inode = if path == "//anon" { 0 } else { start };
    let mut body = words(&[PID, start, 0x10_0000, 0, 0, inode, 1, 5]);
    body.extend(path.bytes().chain([0; 8]).take(path.len() / 8 * 8 + 8));
    record(10, &[body, words(&[PID, 2])].concat())
}

/// `extra` is what the source puts before the callchain.
pub fn sample(source: u64, extra: &[u64], pc: u64, stack: &[u64]) -> Vec<u8> {
    let fp = STACK + 16;
    let registers = match cfg!(target_arch = "x86_64") {
        true => [&[pc; 6][..], &[fp, STACK, pc], &[0; 8]].concat(),
        false => [&[0; 29][..], &[fp, pc, STACK, pc]].concat(),
    };
    sample_with([source, PID, TIME_NS], extra, &registers, stack)
}

pub fn sample_with(head: [u64; 3], extra: &[u64], registers: &[u64], stack: &[u64]) -> Vec<u8> {
    let size = 8 * stack.len() as u64;
    let body = [&head, extra, &[0, 2], registers, &[size], stack, &[size]];
    record(9, &words(&body.concat()))
}

/// Samples all over the first `length` bytes of what is mapped, each under callers nearby.
pub fn samples_over(length: u64) -> Vec<u8> {
    let pcs = (BASE..BASE + length).step_by((length as usize / 150) | 1);
    pcs.flat_map(|pc| sample(0, &[], pc, &[pc + 9, pc + 30, STACK + 32, pc + 51, 0, 0])).collect()
}
