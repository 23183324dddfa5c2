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

/// Explains why a runtime's frames are missing. `None` for a JVM that writes its map at exit, and
/// for Go, whose stacks are then marked as cut.
pub fn explain(pid: TaskId, runtime: Runtime, obstacle: Obstacle) -> Option<Diagnostic> {
    let native_only = |language| {
        let is_python = runtime == Runtime::Python;
        let code = if is_python { Code::PythonUnreadable } else { Code::RuntimeUnreadable };
        let rest = if runtime.can_write_map() { ", unless a perf map names them" } else { "" };
        let message =
            format!("{} has native stacks, without {language}'s frames{rest}", name_of(pid));
        Diagnostic::new(code, message)
    };
    match obstacle {
        Obstacle::NoMap => without_map(pid, runtime),
        Obstacle::MemoryUnreadable(why) => {
            Some(native_only(support(runtime)?.0).cause(unreadable(why)))
        }
        Obstacle::UnknownVersion(version) => {
            let (language, versions) = support(runtime)?;
            let cause = format!("it {}, and safeprof reads {versions}", which(runtime, version));
            let fix = match runtime {
                Runtime::Python => {
                    "run it with one of those; from 3.12 on, python -X perf also gives names"
                }
                _ => "run it with one of those",
            };
            Some(native_only(language).cause(cause).fix(fix))
        }
    }
}

/// The language of a runtime, and the versions that are read.
fn support(runtime: Runtime) -> Option<(&'static str, &'static str)> {
    Some(match runtime {
        Runtime::Python => ("Python", "CPython 3.8 to 3.14"),
        Runtime::Java => ("Java", "HotSpot 11, 17, 21 and 25 on x86-64"),
        Runtime::Node => ("JavaScript", "Node 22, 24 and 26 on x86-64"),
        Runtime::Ruby => ("Ruby", "Ruby 3.1 to 4.0"),
        Runtime::Php => ("PHP", "PHP 8.1, 8.2, 8.4 and 8.5 without thread safety"),
        Runtime::Go | Runtime::DotNet => return None,
    })
}

fn which(runtime: Runtime, version: Option<(u8, u8)>) -> String {
    match (runtime, version) {
        (Runtime::Python, None) => "is Python 2, or does not tell its version".into(),
        (Runtime::Python, Some((3, minor @ 8..=14))) => {
            format!("is a pre-release or an unusual build of 3.{minor}")
        }
        (Runtime::Java, None) => "is version 8 or older, or does not tell its version".into(),
        (Runtime::Java, Some((major, _))) => format!("is version {major}"),
        (Runtime::Node, Some((major, minor))) => format!("has V8 {major}.{minor}"),
        (Runtime::Php, Some((8, minor @ (1 | 2 | 4 | 5)))) => {
            format!("is a thread-safe build of 8.{minor}")
        }
        (_, Some((major, minor))) => format!("is version {major}.{minor}"),
        (_, None) => "does not tell its version".into(),
    }
}

fn unreadable(why: Unavailable) -> String {
    let scope: u32 = procfs::read_value("/proc/sys/kernel/yama/ptrace_scope").unwrap_or(0);
    match why {
        Unavailable::Denied if scope > 0 => {
            format!("kernel.yama.ptrace_scope is {scope}, which keeps you from reading its memory")
        }
        why => format!("its memory cannot be opened: {why}"),
    }
}

fn without_map(pid: TaskId, runtime: Runtime) -> Option<Diagnostic> {
    let fix = match runtime {
        Runtime::Java => return java_without_map(pid),
        Runtime::Node => "start it as: node --perf-basic-prof --interpreted-frames-native-stack",
        Runtime::DotNet => "start it with DOTNET_PerfMapEnabled=1 in its environment",
        _ => return Some(unnamed(pid)),
    };
    Some(unnamed(pid).fix(fix))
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
