//! The lines on crashes in the summary at the end of `safeprof collect`.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use safeprof_protocol::printable;
use serde::Deserialize;

use crate::host::program::output_within;
use crate::sys;

const MAX_SHOWN: usize = 5;
const MAX_FRAMES: usize = 6;
/// A larger recording would take more than a few seconds to read.
const MAX_RECORDING_BYTES: u64 = 32 << 20;
const MAX_REPORT_BYTES: u64 = 64 << 20;
const TIMEOUT: Duration = Duration::from_secs(5);

/// The part of the JSON report that is needed here.
#[derive(Deserialize)]
struct Report {
    crashes: Vec<Crash>,
}

/// One crash in the JSON report.
#[derive(Deserialize)]
struct Crash {
    pid: u32,
    process: String,
    signal: String,
    last_stack: Vec<String>,
}

/// Runs `safeprof report` in a child to parse the recording, since this process may have
/// capabilities.
pub fn lines(recording: &Path, memory_bytes: u64) -> Vec<String> {
    let is_small = recording.metadata().is_ok_and(|file| file.len() <= MAX_RECORDING_BYTES);
    let mut report = Command::new("/proc/self/exe");
    report.args(["report", "--format", "json", "--"]).arg(recording).stderr(Stdio::null());
    sys::limit(&mut report, vec![(nix::sys::resource::Resource::RLIMIT_DATA, memory_bytes)]);
    let output = is_small.then(|| output_within(&mut report, TIMEOUT, MAX_REPORT_BYTES)).flatten();
    let Some(Report { crashes }) = output.and_then(|it| serde_json::from_slice(&it).ok()) else {
        return vec!["crash: the report has the last sampled stacks".into()];
    };
    let mut lines: Vec<_> = crashes.iter().take(MAX_SHOWN).map(line).collect();
    if crashes.len() > MAX_SHOWN {
        lines.push(format!("crash: the report has {} more", crashes.len() - MAX_SHOWN));
    }
    lines
}

fn line(Crash { pid, process, signal, last_stack }: &Crash) -> String {
    let frames = last_stack.iter().take(MAX_FRAMES).map(String::as_str);
    let frames: Vec<_> = frames.chain((last_stack.len() > MAX_FRAMES).then_some("…")).collect();
    let place = match frames[..] {
        [] => "it was never sampled".into(),
        _ => format!("last sampled in {}", frames.join(" ← ")),
    };
    printable(&format!("crash: {process} (pid {pid}) died of {signal}; {place}")).into_owned()
}
