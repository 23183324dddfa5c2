//! The statistics and problems that the workers report. They are shown and recorded, but never
//! control a perf event.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::io;

use rustix::process::Signal;
use safeprof_procfs::Process;
use safeprof_protocol::broker::{Problem, Progress, Sighting, Unavailable};
use safeprof_protocol::{Diagnostic, TaskId};
use safeprof_recording::records::{Loss, LossCause};

use super::explanations::runtimes;
use super::sink::Sink;
use crate::host::privilege::{self, TO_SIGNAL};
use crate::host::{clock, signal};
use crate::target::sighted;

/// Files that a diagnostic names. The rest are counted.
const MAX_NAMED_FILES: usize = 3;
const MAX_COUNTED_FILES: usize = 100_000;

/// The reports of all workers of a collection: the current one, and any that it replaced.
#[derive(Default)]
pub struct Workers {
    all: Vec<Worker>,
    /// The target's processes, as the latest worker saw them.
    pub living: Vec<Sighting>,
    pub have_seen_several_processes: bool,
    pub without_symbols: Files,
    pub without_sources: Files,
}

/// One worker process, with its latest sample counts.
struct Worker {
    process: Option<Process>,
    progress: Progress,
    gone: bool,
}

/// The files that lack symbols or source lines: their number, and the first few with the reason.
#[derive(Default)]
pub struct Files {
    /// Hashes of the paths, since a replacement worker reports the same files again.
    seen: HashSet<u64>,
    pub first: Vec<(String, Unavailable)>,
}

impl Workers {
    /// Adds a worker, and returns its index.
    pub fn add(&mut self, id: TaskId) -> usize {
        self.all.push(Worker {
            process: Process::read(id),
            progress: Progress::default(),
            gone: false,
        });
        self.all.len() - 1
    }

    pub fn note_progress(&mut self, worker: usize, progress: Progress) {
        if let Some(worker) = self.all.get_mut(worker) {
            worker.progress = progress;
        }
    }

    /// Marks a worker as gone, and returns a loss record for the samples that it had not written.
    pub fn note_gone(&mut self, worker: usize) -> Option<Loss> {
        let Worker { progress, gone, .. } = self.all.get_mut(worker)?;
        let count = std::mem::take(&mut progress.pending);
        (progress.lost, *gone) = (progress.lost.saturating_add(count), true);
        let cause = LossCause::WorkerEnded.into();
        (count > 0).then(|| Loss { time_ns: clock::now_ns(), cause, count })
    }

    /// Takes a sorted list, and returns the new processes in it. The broker has checked that they are
    /// the target's.
    pub fn note_living(&mut self, living: Vec<Sighting>) -> Vec<Process> {
        let before = std::mem::replace(&mut self.living, living);
        self.have_seen_several_processes |= self.living.len() > 1;
        let is_new = |it: &&Sighting| before.binary_search(it).is_err();
        self.living.iter().filter(is_new).filter_map(sighted).collect()
    }

    /// Handles a problem, and returns a diagnostic if it must end the collection.
    pub fn note_problem(&mut self, problem: Problem, sink: &mut Sink) -> Option<Diagnostic> {
        match problem {
            Problem::FileFull if sink.recorder.is_for_store() => sink.raise(&sink.recorder.full()),
            Problem::FileFull => return Some(sink.recorder.full()),
            Problem::WriteFailed { errno } => {
                return Some(sink.recorder.failure(&io::Error::from_raw_os_error(errno)));
            }
            Problem::NoSymbols { path, why } => self.without_symbols.add(&path, why),
            Problem::NoSources { path, why } => self.without_sources.add(&path, why),
            Problem::PerfData(_) => {}
            Problem::Runtime { pid, runtime, obstacle } => {
                sink.raise_all(runtimes::explain(pid, runtime, obstacle));
            }
        }
        None
    }

    /// The number of CPU samples, including those that are lost or not yet written.
    pub fn samples_taken(&self) -> u64 {
        let progress = self.progress();
        progress.samples().saturating_add(progress.pending).saturating_add(progress.lost)
    }

    pub fn all_are_gone(&self) -> bool {
        self.all.iter().all(|worker| worker.gone)
    }

    /// Kills any worker that a dead supervisor has left behind.
    pub fn kill_the_rest(&self) {
        for process in
            self.all.iter().filter(|worker| !worker.gone).flat_map(|worker| &worker.process)
        {
            let _ = privilege::with(TO_SIGNAL, || signal::send(process, Signal::KILL));
        }
    }

    pub fn progress(&self) -> Progress {
        self.all.iter().fold(Progress::default(), |sum, worker| sum.plus(&worker.progress))
    }

    /// Forgets the files without symbols or lines, for a new segment.
    pub fn forget_files(&mut self) {
        (self.without_symbols, self.without_sources) = Default::default();
    }
}

impl Files {
    fn add(&mut self, path: &[u8], why: Unavailable) {
        let hash = self.seen.hasher().hash_one(path);
        let is_new = self.count() < MAX_COUNTED_FILES && self.seen.insert(hash);
        if is_new && self.count() <= MAX_NAMED_FILES {
            self.first.push((String::from_utf8_lossy(path).into_owned(), why));
        }
    }

    pub fn count(&self) -> usize {
        self.seen.len()
    }
}
