//! Has a sandboxed worker convert `perf.data` to a recording in memory, and opens the files that it
//! needs for that. The file is untrusted, so it can lead only to programs, debug files and perf maps
//! that the user may read anyway.

use std::fs::{File, Metadata};
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use safeprof_protocol::broker::{
    Answer, FromWorker, PerfDataFlaw, PerfFile, Problem, Query, Unavailable,
};
use safeprof_protocol::worker::WorkerCommand;
use safeprof_protocol::{Channel, ChannelError, Code, Diagnostic, socket_pair};
use safeprof_recording::Module;
use safeprof_recording::framing::file_header;
use safeprof_report::number;

use super::Input;
use crate::broker::{DebugFileQuery, SYSTEM_DIRECTORY, as_path, open_plain, open_program};
use crate::console::Progress;
use crate::diagnostics::system_call_failed;
use crate::host::kernel::Kernel;
use crate::host::{invoker, memory_file};
use crate::lone_worker::LoneWorker;
use crate::symbols::{Artifact, Symbols, VDSO, own_vdso, perf_cache};
use crate::sys;

/// The magic numbers from little-endian and big-endian machines.
pub const MAGICS: [&[u8]; 2] = [b"PERFILE2", b"2ELIFREP"];
const MEMORY_BYTES: u64 = 4 << 30;
/// Longer than the worker takes for source lines, during which it says nothing.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(180);
const MAX_PROBLEMS: usize = 1024;
const MAX_NAMED_FILES: usize = 3;

/// A worker that waits for its file.
pub struct Converter {
    process: LoneWorker,
    worker: Channel<Answer, FromWorker>,
    recording: File,
    /// The kernel shows addresses to whoever had the right when this was opened.
    kallsyms: Option<File>,
}

pub fn is_perf_data(file: &File) -> bool {
    let mut head = [0; 8];
    file.read_exact_at(&mut head, 0).is_ok() && MAGICS.contains(&&head[..])
}

impl Converter {
    /// Call this before capabilities are dropped.
    pub fn start() -> Result<Self, Diagnostic> {
        let make = || -> io::Result<_> {
            let mut recording = memory_file::holding(&file_header())?;
            recording.seek(io::SeekFrom::End(0))?;
            Ok((recording, socket_pair()?))
        };
        let (recording, (ours, theirs)) =
            make().map_err(|error| system_call_failed("make a socket", error))?;
        let order = WorkerCommand::Convert { memory_limit: MEMORY_BYTES };
        let process =
            LoneWorker::start(&order, &[recording.as_fd(), theirs.as_fd()], MEMORY_BYTES)?;
        Ok(Self {
            process,
            worker: Channel::new(ours),
            recording,
            kallsyms: File::open("/proc/kallsyms").ok(),
        })
    }

    /// Puts the recording in the place of the input's file.
    pub fn run(
        mut self,
        input: &mut Input,
        symbols: &mut Symbols,
        progress: &Progress,
    ) -> Result<(), Diagnostic> {
        let name = input.path.display().to_string();
        let unusable = || Diagnostic::new(Code::PerfDataUnusable, format!("cannot read {name}"));
        let status = input.file.metadata().map_err(|error| unusable().cause(error))?;
        let mut problems = Vec::new();
        progress.stage(format!("Converting {name}"));
        loop {
            match self.worker.receive(SILENCE_TIMEOUT).map(|received| received.message) {
                Ok(FromWorker::Ask { id, query }) => {
                    let file = self.open(&query, (&input.file, &status), symbols);
                    let outcome = file.as_ref().map(drop).map_err(|why| *why);
                    let _ = self.worker.send_with(
                        &Answer { id, outcome },
                        &Vec::from_iter(file.iter().map(AsFd::as_fd)),
                    );
                }
                Ok(FromWorker::Progress(counts)) => {
                    progress.describe(format!(
                        "Converting {name}: {} samples",
                        number(counts.written + counts.pending)
                    ));
                }
                Ok(FromWorker::Problem(problem)) if problems.len() < MAX_PROBLEMS => {
                    problems.push(problem)
                }
                Ok(_) => {}
                Err(ChannelError::Closed) => break,
                Err(error) => return Err(unusable().cause(error)),
            }
        }
        progress.hide();
        self.process.succeed_within(SILENCE_TIMEOUT).map_err(|error| {
            unusable().cause(format!(
                "it is damaged, or needs more than {} GiB of memory: {error}",
                MEMORY_BYTES >> 30
            ))
        })?;
        let flaws = problems.iter().filter_map(|problem| explain(problem, &name, unusable()));
        input.flaws = flaws.chain(missing_files(&problems).map(Ok)).collect::<Result<_, _>>()?;
        self.recording.rewind().map_err(|error| unusable().cause(error))?;
        (input.file, input.is_converted) = (self.recording, true);
        Ok(())
    }

    fn open(
        &mut self,
        query: &Query,
        (data, status): (&File, &Metadata),
        symbols: &mut Symbols,
    ) -> Result<File, Unavailable> {
        let mut directories = symbols.finder.directories.clone();
        directories.push(SYSTEM_DIRECTORY.into());
        match query {
            Query::ForPerf(PerfFile::Data) => data.try_clone().ok(),
            Query::ForPerf(PerfFile::Program { path, build_id, inode, release, attempt: 0 })
                if build_id.is_empty() =>
            {
                return by_inode(path, (*inode, release), status);
            }
            Query::ForPerf(PerfFile::Program { path, build_id, attempt, .. })
                if !build_id.is_empty() =>
            {
                by_build_id(path, build_id, (*attempt).into(), symbols)
            }
            Query::ForPerf(PerfFile::KernelSymbols { release, build_id }) => {
                let running = self.kallsyms.take().filter(|_| is_running_kernel(release, build_id));
                running.or_else(|| open_plain(&perf_cache(build_id, "kallsyms")?))
            }
            Query::DebugFile { path, build_id, link, attempt, .. } => {
                directories.extend(
                    as_path(path)
                        .parent()
                        .into_iter()
                        .flat_map(|it| [it.into(), it.join(".debug")]),
                );
                let wanted = DebugFileQuery { module: path, build_id, link };
                let cached = perf_cache(build_id, "debug").and_then(|path| open_program(&path));
                symbols.note_help();
                wanted.find(&[], &directories).into_iter().chain(cached).nth((*attempt).into())
            }
            Query::DebugPart { path, part, attempt, .. } => {
                directories.extend(as_path(path).parent().map(Into::into));
                crate::broker::find_part(path, part, &[], &directories)
                    .into_iter()
                    .nth((*attempt).into())
            }
            Query::PerfMap { pid } => perf_map(Path::new(&format!("/tmp/perf-{pid}.map")), status),
            _ => return Err(Unavailable::Denied),
        }
        .ok_or(Unavailable::Gone)
    }
}

/// The candidates for a program whose build id the worker checks.
fn by_build_id(
    path: &[u8],
    build_id: &[u8],
    attempt: usize,
    symbols: &mut Symbols,
) -> Option<File> {
    let own = if path == VDSO { own_vdso() } else { open_program(as_path(path)) };
    let cached =
        ["elf", "vdso"].into_iter().filter_map(|name| open_program(&perf_cache(build_id, name)?));
    let given =
        DebugFileQuery { module: path, build_id, link: &[] }.find(&[], &symbols.finder.directories);
    let local: Vec<_> = own.into_iter().chain(cached).chain(given).collect();
    let module = Module { path: String::from_utf8_lossy(path).into(), build_id: build_id.into() };
    match attempt == local.len() {
        true => symbols.download(&module, Artifact::Executable),
        false => local.into_iter().nth(attempt),
    }
}

/// Without a build id, a file must have the recorded inode and be older than the recording.
fn by_inode(
    path: &[u8],
    ((inode, generation), release): ((u64, u64), &str),
    data: &Metadata,
) -> Result<File, Unavailable> {
    if path == VDSO {
        return own_vdso().filter(|_| is_running_kernel(release, &[])).ok_or(Unavailable::Replaced);
    }
    let file = open_program(as_path(path)).ok_or(Unavailable::Gone)?;
    let is_same =
        |it: Metadata| [0, it.ino()].contains(&inode) && it.modified().ok() <= data.modified().ok();
    let is_reused =
        generation != 0 && sys::inode_generation(file.as_fd()).is_some_and(|it| it != generation);
    (!is_reused && file.metadata().is_ok_and(is_same)).then_some(file).ok_or(Unavailable::Replaced)
}

fn is_running_kernel(release: &str, build_id: &[u8]) -> bool {
    let has_id = |notes: Vec<u8>| notes.windows(build_id.len()).any(|it| it == build_id);
    Kernel::running().release == release
        && (build_id.is_empty() || std::fs::read("/sys/kernel/notes").ok().is_none_or(has_id))
}

/// Anyone can write to `/tmp`, and a later process with the same pid may have done so.
fn perf_map(path: &Path, data: &Metadata) -> Option<File> {
    let is_its_own = |map: Metadata| {
        [0, data.uid(), invoker::uid().as_raw()].contains(&map.uid())
            && map.created().ok() <= data.modified().ok()
    };
    open_plain(path).filter(|file| !path.is_symlink() && file.metadata().is_ok_and(is_its_own))
}

/// A fatal problem is an error, which is built on `unusable`.
fn explain(
    problem: &Problem,
    name: &str,
    unusable: Diagnostic,
) -> Option<Result<Diagnostic, Diagnostic>> {
    let limited =
        |message: &str, cause: &str| Diagnostic::new(Code::PerfDataLimited, message).cause(cause);
    let flaw = match problem {
        Problem::PerfData(flaw) => flaw,
        Problem::FileFull | Problem::WriteFailed { .. } => {
            return Some(Err(unusable
                .cause("it has more samples than fit in memory")
                .fix("record for a shorter time")));
        }
        _ => return None,
    };
    Some(match flaw {
        PerfDataFlaw::Unreadable { why } => Err(unusable.cause(format!("it is cut short, damaged or of an unusual kind: {why}"))),
        PerfDataFlaw::Unfinished => Err(unusable.cause("perf record is still running, or was killed before it had finished the file")),
        PerfDataFlaw::OtherArchitecture { name } => Err(unusable
            .cause(format!("it was recorded on {name}"))
            .fix("read it on a machine of that architecture; safeprof report -o FILE.html there opens anywhere")),
        PerfDataFlaw::NoTimeEvent { names } => Err(unusable
            .cause(format!("it has samples of {names}, and none of cycles, cpu-clock or task-clock"))
            .fix("read it with perf report")),
        PerfDataFlaw::Damaged { why } => Ok(Diagnostic::new(Code::RecordingDamaged, format!("a part of {name} is left out")).cause(why)),
        PerfDataFlaw::OtherEvents { names } => {
            Ok(limited(&format!("the samples of {names} are left out"), "only one event that measures CPU time is read")
                .fix("see them with perf report"))
        }
        PerfDataFlaw::NoCallGraph => Ok(limited(
            "the samples have no callers, so each function's total is only its own time",
            "perf has recorded no call graph, or one of the kind lbr",
        )),
        PerfDataFlaw::NoTimes => Ok(limited(
            "the elapsed time and the times of the samples are estimates",
            "perf has recorded no times, as it does with --per-thread",
        )
        .fix("record it again with: perf record --timestamp")),
        PerfDataFlaw::Cycles => Ok(limited(
            "the shares are those of cycles, and the times assume 3 GHz",
            "perf has not recorded how fast the CPU ran",
        )
        .fix("for times, record with perf record -e cpu-clock")),
        PerfDataFlaw::Idle => Ok(limited(
            "the samples of idle CPUs are left out, so the shares are larger than in perf report",
            "they are not CPU time",
        )
        .fix("see them with perf report")),
        PerfDataFlaw::SeveralFiles { path } => Ok(limited(
            &format!("the names in {path} may be those of another build"),
            "several files have had this path, in containers or one after another, and perf has noted one build id",
        )
        .fix("record it again with: perf record --buildid-mmap")),
        PerfDataFlaw::FramePointers => Ok(limited(
            "callers may be missing from these stacks without a mark",
            "perf has followed frame pointers, which skips the caller of a function that keeps none",
        )),
        PerfDataFlaw::NoKernelSymbols => Ok(limited(
            "the kernel's functions have no names",
            "this host runs another kernel, or hides its addresses from you",
        )
        .fix("run the report with sudo, on the host that has recorded it")),
    })
}

fn missing_files(problems: &[Problem]) -> Option<Diagnostic> {
    let files = problems.iter().filter_map(|problem| match problem {
        Problem::NoSymbols { path, why } if path != VDSO => {
            Some(format!("{}: {why}", String::from_utf8_lossy(path)))
        }
        _ => None,
    });
    let files: Vec<_> = files.collect();
    let message = match files.len().checked_sub(1)? {
        0 => "the samples in a file have no names".into(),
        _ => format!("the samples in {} files have no names", files.len()),
    };
    let cause = files[..files.len().min(MAX_NAMED_FILES)].join("; ");
    let fix = "name a directory with the recorded builds with --debug-dir DIR, add --debuginfod, or unpack a perf archive into ~/.debug";
    Some(Diagnostic::new(Code::SymbolsMissing, message).cause(cause).fix(fix))
}
