//! Diagnostics on the target's interpreters and JIT compilers.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use safeprof_procfs as procfs;
use safeprof_protocol::broker::{Progress, Unavailable};
use safeprof_protocol::runtime::{Obstacle, Runtime};
use safeprof_protocol::{Code, Diagnostic, TaskId};

use crate::diagnostics::name_of;
use crate::host::privilege::{self, TO_INSPECT};
use crate::target::Target;

const NOTABLE_SHARE: f64 = 0.1;
const FEW_SAMPLES: u64 = 20;

/// Guesses from the program's name whether its stacks are read from memory, as Python's are. The
/// worker finds that out anyway, but about a tenth of a second later.
pub fn is_read_from_memory(command: &[OsString], target: &Target) -> bool {
    let running = || fs::read_link(format!("/proc/{}/exe", target.top_processes.first()?.id)).ok();
    let program = command.first().map(PathBuf::from).or_else(running);
    program
        .as_deref()
        .and_then(Path::file_name)
        .and_then(|name| Runtime::of_file(name.as_encoded_bytes()))
        .is_some_and(Runtime::is_read_from_memory)
}

/// Explains why a runtime's frames are missing. `None` for a JVM that writes its map at exit.
pub fn explain(pid: TaskId, runtime: Runtime, obstacle: Obstacle) -> Option<Diagnostic> {
    match (runtime, obstacle) {
        (Runtime::Python, Obstacle::MemoryUnreadable(why)) => Some(unreadable_python(pid, why)),
        (Runtime::Python, Obstacle::UnknownVersion(version)) => Some(unknown_python(pid, version)),
        (Runtime::Node, _) => Some(
            unnamed(pid)
                .fix("start it as: node --perf-basic-prof --interpreted-frames-native-stack"),
        ),
        (Runtime::Java, _) => java_without_map(pid),
        (Runtime::Python, Obstacle::NoMap) | (Runtime::Go, _) => Some(unnamed(pid)),
    }
}

fn unreadable_python(pid: TaskId, why: Unavailable) -> Diagnostic {
    let scope: u32 = procfs::read_value("/proc/sys/kernel/yama/ptrace_scope").unwrap_or(0);
    native_only(pid).cause(match why {
        Unavailable::Denied if scope > 0 => {
            format!("kernel.yama.ptrace_scope is {scope}, which keeps you from reading its memory")
        }
        why => format!("its memory cannot be opened: {why}"),
    })
}

fn unknown_python(pid: TaskId, version: Option<(u8, u8)>) -> Diagnostic {
    let which = match version {
        None => "Python 2, or does not tell its version".into(),
        Some((3, minor @ 8..=14)) => format!("a pre-release or an unusual build of 3.{minor}"),
        Some((major, minor)) => format!("version {major}.{minor}"),
    };
    native_only(pid)
        .cause(format!("it is {which}, and safeprof reads CPython 3.8 to 3.14"))
        .fix("run it with one of those; from 3.12 on, python -X perf also gives names")
}

fn native_only(pid: TaskId) -> Diagnostic {
    Diagnostic::new(
        Code::PythonUnreadable,
        format!("{} has native stacks, without Python's frames", name_of(pid)),
    )
}

fn unnamed(pid: TaskId) -> Diagnostic {
    let message = format!("the JIT-compiled code of {} has no names", name_of(pid));
    Diagnostic::new(Code::JitUnnamed, message)
}

fn java_without_map(pid: TaskId) -> Option<Diagnostic> {
    let has_flag = |file| {
        let words = privilege::with(TO_INSPECT, || fs::read(format!("/proc/{pid}/{file}")));
        String::from_utf8_lossy(&words.unwrap_or_default()).contains("+DumpPerfMapAtExit")
    };
    if has_flag("cmdline") || has_flag("environ") {
        return None;
    }
    Some(unnamed(pid).fix_lines(vec![
        "start it as: java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit".into(),
        format!("or, before this collection ends: jcmd {pid} Compiler.perfmap"),
    ]))
}

pub fn dropped_frames(
    Progress { interpreted, interpreted_dropped, interpreted_late, .. }: Progress,
) -> Option<Diagnostic> {
    let flawed = interpreted_dropped.saturating_add(interpreted_late);
    let share = flawed as f64 / interpreted as f64;
    (flawed > FEW_SAMPLES && share > NOTABLE_SHARE).then(|| {
        Diagnostic::new(
            Code::PythonDropped,
            format!(
                "{:.0}% of the samples in Python lack some of its frames, or have them from a moment later",
                100.0 * share
            ),
        )
    })
}
