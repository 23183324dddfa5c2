//! The file broker, which opens files for the sandboxed worker and passes it the descriptors.
//!
//! A hostile binary may have compromised the worker, so it gets only ELF programs, libraries and
//! debug files; the maps, names, status and JIT symbol files of the target's processes; and the
//! memory of those whose runtime it reads. An agent's worker also gets its segments, and the labels
//! of the target's cgroups. An open can block, so each worker has its own thread.

mod debug_files;
mod files;
mod jit;
mod labels;
mod listed_maps;
mod loaded;
mod member;
mod memory;
mod root;
mod roots;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use safeprof_procfs::Process;
use safeprof_protocol::broker::{
    Answer, FromWorker, MAX_LIVING, Problem, Progress, Query, Sighting, Unavailable,
};
use safeprof_protocol::{Channel, ChannelError, TaskId};

pub use self::debug_files::{DebugFileQuery, SYSTEM_DIRECTORY, find_part, hexadecimal};
pub use self::files::{as_path, mapped, open_plain, open_program};
use self::jit::JitProcesses;
use self::labels::Cgroups;
pub use self::loaded::our_vdso;
pub use self::member::Member;
pub use self::root::PATH_ONLY;
pub use self::roots::Roots;
use crate::collection::SegmentFiles;
use crate::host::privilege::{self, TO_OPEN_FILES};
use crate::target::{Target, sighted};

/// How often the roots of processes that have ended are let go.
const TIME_BETWEEN_SWEEPS: Duration = Duration::from_secs(30);
/// Less than the time that the worker waits for an answer.
const SUPERVISOR_TIMEOUT: Duration = Duration::from_millis(800);
const COPY_ROOM_LASTS: Duration = Duration::from_secs(3600);

/// What a worker's broker passes on to the main thread.
pub enum WorkerMessage {
    Progress(Progress),
    LiveProcesses(Vec<Sighting>),
    Problem(Problem),
    SegmentsDone {
        before: u64,
    },
    /// We may not read this process's maps. The supervisor's list, if any, is to be sent back.
    NeedsMappings(TaskId, SyncSender<OwnedFd>),
    Gone,
}

/// What a worker may ask for: the target's files, and those in the debug directories.
#[derive(Clone)]
pub struct Access {
    pub target: Arc<Target>,
    pub debug_directories: Vec<PathBuf>,
    /// Receives each mapped program and library that the worker is given, for `--count-calls`.
    pub listener: Option<SyncSender<File>>,
    pub segments: Option<Arc<SegmentFiles>>,
}

/// What the broker remembers between one worker's queries.
struct Memory {
    roots: Roots,
    jit_processes: JitProcesses,
    cgroups: Cgroups,
    /// The bytes that may still be copied from the target's memory, and when that is renewed.
    copy_room: u64,
    room_due: Instant,
}

pub fn start(
    socket: OwnedFd,
    access: Access,
    notify: impl Fn(WorkerMessage) + Send + 'static,
) -> io::Result<()> {
    let serve = move || {
        let worker = Channel::<Answer, FromWorker>::new(socket);
        let (jit_processes, cgroups, mut living): (_, _, Vec<_>) = Default::default();
        let (roots, room_due) = (Roots::of(&access.target), Instant::now());
        let mut memory = Memory { roots, jit_processes, cgroups, copy_room: 0, room_due };
        let mut sweep_due = Instant::now() + TIME_BETWEEN_SWEEPS;
        loop {
            if Instant::now() >= sweep_due {
                sweep_due = Instant::now() + TIME_BETWEEN_SWEEPS;
                memory.roots.sweep();
                memory.jit_processes.sweep();
            }
            let received = match worker.receive(TIME_BETWEEN_SWEEPS) {
                Ok(received) => received,
                Err(ChannelError::TimedOut) => continue,
                Err(_) => break,
            };
            match received.message {
                FromWorker::Ask { id, query } => {
                    let file = answer(&query, &access, &mut memory, &notify);
                    let descriptors: Vec<_> = file.iter().map(AsFd::as_fd).collect();
                    let outcome = file.as_ref().map(drop).map_err(|why| *why);
                    let _ = worker.send_with(&Answer { id, outcome }, &descriptors);
                    if let (Query::MappedFile { .. }, Some(listener), Ok(file)) =
                        (query, &access.listener, file)
                    {
                        let _ = listener.try_send(file);
                    }
                }
                FromWorker::Progress(progress) => notify(WorkerMessage::Progress(progress)),
                FromWorker::LiveProcesses(mut processes) => {
                    processes.truncate(MAX_LIVING);
                    processes.sort();
                    // A worker that has missed exits can list thousands of zombies.
                    let runs = |it: &Sighting| sighted(it).is_some_and(|it| !it.has_ended());
                    processes.retain(|it| {
                        living.binary_search(it).is_ok()
                            || runs(it) && access.target.may_include(it.pid)
                    });
                    living.clone_from(&processes);
                    notify(WorkerMessage::LiveProcesses(processes));
                }
                FromWorker::SegmentsDone { before } => {
                    notify(WorkerMessage::SegmentsDone { before })
                }
                FromWorker::Problem(problem) if is_outside_target(&problem, &access.target) => {}
                FromWorker::Problem(problem) => notify(WorkerMessage::Problem(problem)),
            }
        }
        notify(WorkerMessage::Gone);
    };
    privilege::spawn(TO_OPEN_FILES, serve)
}

fn answer(
    query: &Query,
    access: &Access,
    Memory { roots, jit_processes, cgroups, copy_room, room_due }: &mut Memory,
    notify: &impl Fn(WorkerMessage),
) -> Result<File, Unavailable> {
    if Instant::now() >= *room_due {
        (*copy_room, *room_due) = (loaded::MAX_COPIED_BYTES, Instant::now() + COPY_ROOM_LASTS);
    }
    let segments = access.segments.as_ref().ok_or(Unavailable::Denied);
    let target = &*access.target;
    let member = |pid: &TaskId| Member::of(target, *pid);
    let in_proc = |pid, name: &str| {
        File::open(member(pid).ok_or(Unavailable::Gone)?.path(name)).map_err(unavailable)
    };
    match query {
        Query::MappedFile { pid, path, inode } => {
            let process = member(pid);
            roots.update(target, process.as_ref());
            mapped(roots, process.as_ref(), path, *inode)
        }
        Query::DebugFile { pid, path, build_id, link, attempt } => {
            roots.update(target, member(pid).as_ref());
            let wanted = DebugFileQuery { module: path, build_id, link };
            let mut found =
                wanted.find(&roots.all().collect::<Vec<_>>(), &access.debug_directories);
            if !roots.include_ours() {
                // Our debug packages may fit a container's libraries.
                found.extend(wanted.find(&[], &[debug_files::SYSTEM_DIRECTORY.into()]));
            }
            found.into_iter().nth(usize::from(*attempt)).ok_or(Unavailable::Gone)
        }
        Query::DebugPart { pid, path, part, attempt } => {
            roots.update(target, member(pid).as_ref());
            let mut directories = access.debug_directories.clone();
            directories
                .extend((!roots.include_ours()).then(|| debug_files::SYSTEM_DIRECTORY.into()));
            let found = find_part(path, part, &roots.all().collect::<Vec<_>>(), &directories);
            found.into_iter().nth(usize::from(*attempt)).ok_or(Unavailable::Gone)
        }
        Query::LoadedFile { pid, inode } => {
            loaded::copy(target, &member(pid).ok_or(Unavailable::Gone)?, *inode, copy_room)
        }
        Query::Vdso => loaded::our_vdso(copy_room),
        Query::Maps { pid } => match in_proc(pid, "maps") {
            Err(Unavailable::Denied) if target.process_tree.is_none() => {
                listed_maps(&member(pid).ok_or(Unavailable::Gone)?, notify)
            }
            opened => opened,
        },
        Query::Name { pid, tid } => in_proc(pid, &format!("task/{tid}/comm")),
        Query::Status { pid, tid } => in_proc(pid, &format!("task/{tid}/status")),
        Query::Memory { pid, runtime, signature } => {
            memory::open(target, &member(pid).ok_or(Unavailable::Gone)?, *runtime, *signature)
        }
        Query::PerfMap { pid } => jit_processes.perf_map(*pid, member(pid).as_ref()),
        Query::JitDump { pid, path } => jit_processes.jitdump(*pid, member(pid).as_ref(), path),
        Query::Labels { pid, cgroup } => {
            segments.and_then(|_| cgroups.labels(target, *pid, *cgroup))
        }
        Query::ForPerf(_) => Err(Unavailable::Denied),
        Query::Segment { index } => segments?.open(*index).map_err(unavailable),
    }
}

fn listed_maps(process: &Member, notify: &impl Fn(WorkerMessage)) -> Result<File, Unavailable> {
    let (reply, replies) = mpsc::sync_channel(1);
    notify(WorkerMessage::NeedsMappings(process.id(), reply));
    let list = replies.recv_timeout(SUPERVISOR_TIMEOUT).map_err(|error| match error {
        mpsc::RecvTimeoutError::Timeout => Unavailable::TimedOut,
        mpsc::RecvTimeoutError::Disconnected => Unavailable::Denied,
    })?;
    let maps = listed_maps::read(list).map_err(unavailable)?;
    // The kernel looked the process up by its pid, which another may have taken.
    process.path("stat").exists().then_some(maps).ok_or(Unavailable::Gone)
}

/// Such a problem is dropped, since its diagnostic would reveal the name of an unrelated process.
fn is_outside_target(problem: &Problem, target: &Target) -> bool {
    match *problem {
        Problem::Runtime { pid, .. } => !target.may_include(pid) && Process::read(pid).is_some(),
        Problem::FileFull
        | Problem::WriteFailed { .. }
        | Problem::PerfData(_)
        | Problem::NoSymbols { .. }
        | Problem::NoSources { .. } => false,
    }
}

fn unavailable(error: impl Into<io::Error>) -> Unavailable {
    match error.into().raw_os_error() {
        Some(libc::ENOENT | libc::ENOTDIR | libc::ESRCH) => Unavailable::Gone,
        Some(libc::EACCES | libc::EPERM) => Unavailable::Denied,
        Some(libc::EMFILE | libc::ENFILE) => Unavailable::NoDescriptors,
        _ => Unavailable::Failed,
    }
}
