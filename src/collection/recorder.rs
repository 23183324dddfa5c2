//! Creates the recording file and writes the front end's part of it: everything but the samples.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit};
use rustix::fs::{MemfdFlags, memfd_create};
use safeprof_policy::units::format_size;
use safeprof_procfs::Fields;
use safeprof_protocol::control::{Count, Counted, FILE_RESERVE_BYTES, Granted};
use safeprof_protocol::{Code, Diagnostic, TaskId};
use safeprof_recording::framing::{Encoder, file_header};
use safeprof_recording::records::{self, Chunk, NamespacePid, Readings};

use crate::host::disk::Space;
use crate::host::kernel::Kernel;
use crate::host::{clock, invoker};
use crate::output::{Destination, Kind, PendingFile};
use crate::target::Target;

/// The recording file, its size limit, and the chunk that is being assembled.
pub struct Recorder {
    path: PathBuf,
    /// The file is renamed only once sampling starts, so that a refused collection replaces
    /// nothing. A store has no such file, nor has `top`.
    pending: Option<PendingFile>,
    is_for_store: bool,
    file: File,
    encoder: Encoder,
    limit: u64,
    /// `ulimit -f` is what set the limit.
    limited_by_process: bool,
    /// What the next chunk will hold.
    pub unwritten: Chunk,
}

impl Recorder {
    pub fn create(path: &Path, max_size: u64) -> Result<Self, Diagnostic> {
        let create = || {
            let (pending, mut file) = match Destination::find(path)? {
                _ if path == Path::new("-") => {
                    return Err(io::Error::other(
                        "a recording cannot go to standard output, which belongs to the command",
                    ));
                }
                Destination::Stream(_) => return Err(io::Error::other("it is not a regular file")),
                Destination::File { directory, name } => {
                    PendingFile::create(directory, name, Kind::Recording, 0o600)?
                }
            };
            file.write_all(&file_header())?;
            Self::new(path, Some(pending), file, max_size)
        };
        invoker::with_their_rights(create).map_err(|error| unusable(path, &error))
    }

    /// A recorder for the segments of a store. Until `move_to`, its file is a placeholder.
    pub fn for_store(path: &Path, max_size: u64) -> Result<Self, Diagnostic> {
        let create =
            || Self::new(path, None, memfd_create("unused", MemfdFlags::CLOEXEC)?.into(), max_size);
        create().map(|it| Self { is_for_store: true, ..it }).map_err(|error| unusable(path, &error))
    }

    pub fn unnamed(file: &File, max_size: u64) -> Result<Self, Diagnostic> {
        let path = Path::new("a temporary file");
        let create = || {
            let mut file = file.try_clone()?;
            file.write_all(&file_header())?;
            Self::new(path, None, file, max_size)
        };
        create().map_err(|error| unusable(path, &error))
    }

    fn new(
        path: &Path,
        pending: Option<PendingFile>,
        file: File,
        max_size: u64,
    ) -> io::Result<Self> {
        let file_size_limit = getrlimit(Resource::RLIMIT_FSIZE).map_or(u64::MAX, |(soft, _)| soft);
        Ok(Self {
            path: path.into(),
            pending,
            is_for_store: false,
            file,
            encoder: Encoder::new()?,
            limit: max_size.min(file_size_limit),
            limited_by_process: file_size_limit < max_size,
            unwritten: Chunk::default(),
        })
    }

    pub fn move_to(&mut self, segment: File) {
        self.file = segment;
    }

    /// Whether it records to a store, where a full file ends no more than its segment.
    pub fn is_for_store(&self) -> bool {
        self.is_for_store
    }

    /// Renames the file to its final name, and keeps the previous recording as `NAME.old`. If that
    /// fails, the recording stays under its temporary name.
    pub fn publish(&mut self) -> Result<(), Diagnostic> {
        let Some(pending) = &mut self.pending else { return Ok(()) };
        let failure = pending.publish().map_err(|error| unusable(&self.path, &error));
        pending.keep().into_iter().for_each(|hidden| self.path.set_file_name(hidden));
        failure
    }

    /// Unlocks the file, so that another collection can use the name while our command still runs.
    pub fn release(&self) {
        let _ = self.file.unlock();
    }

    pub fn readings(&mut self) -> &mut Readings {
        self.unwritten.readings.get_or_insert_default()
    }

    /// Adds counter values to the sums in the current chunk.
    pub fn add_counts(&mut self, counts: Vec<Count>) {
        for Count { of, value, running_ns, cpu_ns } in counts {
            let (pmu, counter, probe) = match of {
                Counted::Hardware { pmu, counter } => (pmu, counter.name().into(), 0),
                Counted::Probe(index) => (String::new(), String::new(), index as u32 + 1),
            };
            let all = &mut self.readings().counts;
            let is_same = |it: &&mut records::Count| {
                (&it.pmu, &it.counter, it.probe) == (&pmu, &counter, probe)
            };
            match all.iter_mut().find(is_same) {
                Some(sum) => {
                    sum.value = sum.value.saturating_add(value);
                    sum.running_ns += running_ns;
                    sum.cpu_ns += cpu_ns;
                }
                None => all.push(records::Count { pmu, counter, probe, value, running_ns, cpu_ns }),
            }
        }
    }

    /// Notes the pid that a process has in its container, so that a report can be filtered by it.
    pub fn add_namespace_pid(&mut self, process: TaskId) -> Option<NamespacePid> {
        let inner_pid = Fields::status(process).namespace_pid();
        let pids = inner_pid.map(|inner_pid| NamespacePid { pid: process.get(), inner_pid });
        self.unwritten.namespace_pids.extend(pids);
        pids
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn size(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.len())
    }

    /// Writes the current chunk. An error is the reason why the recording must end.
    pub fn flush(&mut self) -> Result<(), Diagnostic> {
        if !self.append(self.limit.saturating_sub(FILE_RESERVE_BYTES))? && !self.is_for_store() {
            return Err(self.full());
        }
        if let Some(Space { free, .. }) = Space::of(&self.file).filter(Space::is_used_up) {
            let message = format!(
                "only {} is free on the disk of {}",
                format_size(free),
                self.path.display()
            );
            return Err(Diagnostic::new(Code::DiskFull, message));
        }
        Ok(())
    }

    /// Writes the last chunk into the space reserved for it, and drops records until it fits.
    pub fn finish(&mut self, end: records::End) -> Result<(), Diagnostic> {
        self.unwritten.end = Some(end);
        let outcome = self.append_what_fits();
        self.unwritten = Chunk::default();
        outcome
    }

    fn append_what_fits(&mut self) -> Result<(), Diagnostic> {
        while !self.append(self.limit)? {
            let Chunk { namespace_pids, diagnostics, crashes, readings, .. } = &mut self.unwritten;
            if readings.take().is_none()
                && std::mem::take(namespace_pids).is_empty()
                && diagnostics.pop().is_none()
            {
                crashes.pop().ok_or_else(|| self.full())?;
            }
        }
        Ok(())
    }

    /// Returns whether the chunk fitted.
    fn append(&mut self, limit: u64) -> Result<bool, Diagnostic> {
        let bytes = self.encoder.encode(&self.unwritten).map_err(|error| self.failure(&error))?;
        if self.size() + bytes.len() as u64 > limit {
            return Ok(false);
        }
        self.file.write_all(&bytes).map_err(|error| self.failure(&error))?;
        self.unwritten = Chunk::default();
        Ok(true)
    }

    pub fn full(&self) -> Diagnostic {
        if self.is_for_store() {
            let limit = format_size(self.limit);
            let message = format!("a segment has reached {limit}, so its further samples are lost");
            return Diagnostic::new(Code::SizeLimit, message)
                .cause("a segment may take an eighth of --max-size, and at most 64M")
                .fix("raise --max-size, or lower --segment or --frequency");
        }
        let message = format!(
            "{} has reached {}, so sampling ends",
            self.path.display(),
            format_size(self.limit)
        );
        Diagnostic::new(
            if self.limited_by_process { Code::FileSizeLimit } else { Code::SizeLimit },
            message,
        )
    }

    pub fn failure(&self, error: &io::Error) -> Diagnostic {
        let message = format!("cannot write to {}, so sampling ends", self.path.display());
        let code = match error.raw_os_error() {
            Some(libc::ENOSPC | libc::EDQUOT) => Code::DiskFull,
            Some(libc::EFBIG) => return self.full(),
            _ => Code::WriteFailed,
        };
        Diagnostic::new(code, message).cause(error)
    }
}

impl AsFd for Recorder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn unusable(path: &Path, error: &io::Error) -> Diagnostic {
    let unusable =
        Diagnostic::new(Code::OutputUnusable, format!("cannot record to {}", path.display()));
    match invoker::ids() {
        Some((uid, _)) => {
            unusable.cause(format!("{error}; under sudo the file is made as uid {uid}"))
        }
        None => unusable.cause(error),
    }
}

pub fn start_record(
    time_ns: u64,
    target: &Target,
    granted: &Granted,
    crash_source: Option<&str>,
) -> records::Start {
    let unix_time_ns = clock::unix_ns_at(time_ns);
    records::Start {
        time_ns,
        unix_time_s: unix_time_ns / 1_000_000_000,
        unix_time_ns,
        labels: String::new(),
        ns_per_period: 0.0,
        safeprof_version: env!("CARGO_PKG_VERSION").into(),
        target: target.description.clone(),
        kernel: Kernel::running().release,
        architecture: std::env::consts::ARCH.into(),
        cpus: granted.cpus,
        budget_ppm: granted.request.budget.ppm(),
        frequency_hz: granted.request.frequency_hz,
        stack_copy_bytes: granted.stack_copy_bytes,
        event: granted.event.to_string(),
        scope: granted.request.target.scope().into(),
        method: granted.method.to_string(),
        level: granted.level.to_string(),
        kernel_stacks: granted.kernel_stacks,
        sample_cost_ns: (granted.unit_costs.sample * 1e9) as u64,
        analyses: granted.request.analyses.names().into_iter().map(str::to_owned).collect(),
        probe_cost_ns: (granted.unit_costs.probe_hit * 1e9) as u64,
        is_launched: target.is_launched(),
        page_bytes: rustix::param::page_size() as u32,
        crash_source: crash_source.unwrap_or_default().into(),
    }
}
