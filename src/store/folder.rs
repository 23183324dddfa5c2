//! A store's directory. Files are reached through its descriptor, and no link is followed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};

use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, renameat, statat, unlinkat};
use safeprof_protocol::{Code, Diagnostic};
use safeprof_recording::store::{MARKER_FILE, MARKER_TEXT, SegmentName, VERSION};

use crate::host::privilege;

/// Entries of the directory beyond this number are ignored.
const MAX_ENTRIES: usize = 1 << 21;
const MAX_MARKER_BYTES: u64 = 64;

type Job = Box<dyn FnOnce() + Send>;

/// An open store.
pub struct Folder {
    pub path: PathBuf,
    directory: Arc<File>,
    /// The thread that reads with the rights of the store's owner, if root has started one.
    as_owner: OnceLock<Sender<Job>>,
}

impl Folder {
    pub fn new(path: &Path, directory: File) -> Self {
        Self { path: path.into(), directory: directory.into(), as_owner: OnceLock::new() }
    }

    /// Fails unless the directory is a store that this version can read.
    pub fn check_marker(&self) -> Result<(), Diagnostic> {
        let failed = |code| Diagnostic::new(code, format!("cannot read {}", self.path.display()));
        let mut text = Vec::new();
        let read =
            self.open(MARKER_FILE).and_then(|it| it.take(MAX_MARKER_BYTES).read_to_end(&mut text));
        let text = String::from_utf8_lossy(&text);
        match (read, text.strip_prefix(MARKER_TEXT).and_then(|it| it.trim().parse::<u32>().ok())) {
            (_, Some(version)) if version > VERSION => {
                Err(failed(Code::RecordingTooNew).cause(format!(
                    "the store has version {version}, and this safeprof reads version {VERSION}"
                )))
            }
            (Ok(_), _) => Ok(()),
            // Segments that were copied elsewhere are as good as a store.
            (Err(_), _) if self.segments().is_ok_and(|all| !all.is_empty()) => Ok(()),
            (Err(error), _) if error.kind() == io::ErrorKind::NotFound => {
                Err(failed(Code::NotARecording)
                    .cause("it is a directory, but not the store of an agent")
                    .fix("name a recording, or the directory that safeprof agent --store names"))
            }
            (Err(error), _) => Err(failed(Code::RecordingUnreadable).cause(error)),
        }
    }

    /// Lets root go on reading another user's store after it has dropped its capabilities. A
    /// thread takes that user's file system ids, and has no capability either.
    pub fn keep_access(&self) -> io::Result<()> {
        if !nix::unistd::geteuid().is_root() {
            return Ok(());
        }
        let (directory, (jobs, queue)) = (self.directory.try_clone()?, channel::<Job>());
        privilege::spawn_reader_of(directory, || queue.into_iter().for_each(|job| job()))?;
        self.as_owner.get_or_init(|| jobs);
        Ok(())
    }

    /// Whether `path` leads to this directory. It does not once that has been deleted.
    pub fn is_at(&self, path: &Path) -> bool {
        let identity = |it: std::fs::Metadata| (it.dev(), it.ino());
        let named = path.metadata().map(identity);
        self.directory.metadata().is_ok_and(|ours| named.is_ok_and(|it| it == identity(ours)))
    }

    /// The names of all entries, other than `.` and `..`.
    pub fn names(&self) -> io::Result<Vec<String>> {
        self.read(|directory| {
            let entries = Dir::read_from(directory)?.take(MAX_ENTRIES);
            let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            names.filter(|name| !matches!(name.as_deref(), Ok("." | ".."))).collect()
        })
    }

    /// The segments, oldest first. One that is being sealed is listed once.
    pub fn segments(&self) -> io::Result<Vec<SegmentName>> {
        let mut by_serial = BTreeMap::new();
        for name in self.names()?.iter().filter_map(|name| SegmentName::parse(name)) {
            by_serial.entry(name.sealed()).or_insert(name).is_open &= name.is_open;
        }
        Ok(by_serial.into_values().collect())
    }

    /// Opens a regular file for reading.
    pub fn open(&self, name: &str) -> io::Result<File> {
        let name = name.to_owned();
        let file = self.read(move |directory| open_in(directory, &name, OFlags::RDONLY, 0))?;
        match file.metadata()?.is_file() {
            true => Ok(file),
            false => Err(io::Error::other("it is not a regular file")),
        }
    }

    /// Opens a segment, even if it has been sealed since it was listed.
    pub fn open_segment(&self, name: SegmentName) -> io::Result<File> {
        match self.open(&name.to_string()) {
            Err(_) if name.is_open => self.open(&name.sealed().to_string()),
            opened => opened,
        }
    }

    /// Creates a file for appending. Only a directory that is closed to others shares its files
    /// with its group.
    pub fn create(&self, name: &str) -> io::Result<File> {
        let is_for_group = self.directory.metadata()?.mode() & 0o047 == 0o040;
        let flags = OFlags::RDWR | OFlags::APPEND | OFlags::CREATE | OFlags::EXCL;
        open_in(&self.directory, name, flags, if is_for_group { 0o640 } else { 0o600 })
    }

    /// Replaces a file with what `write` writes. After a power cut it has the old contents or the new.
    pub fn replace(
        &self,
        name: &str,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        let temporary = format!("{name}.tmp");
        self.remove(&temporary)?;
        let file = self.create(&temporary)?;
        let replace = || {
            write(&file)?;
            file.sync_data()?;
            self.rename(&temporary, name)
        };
        replace().inspect_err(|_| drop(self.remove(&temporary)))
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(renameat(&self.directory, from, &self.directory, to)?)
    }

    /// Removes a file, if it exists.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        match unlinkat(&self.directory, name, AtFlags::empty()) {
            Err(rustix::io::Errno::NOENT) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    /// The disk space that a file takes, or 0 if it is gone.
    pub fn bytes_of(&self, name: SegmentName) -> u64 {
        self.read(move |directory| {
            Ok(statat(directory, name.to_string(), AtFlags::SYMLINK_NOFOLLOW)?)
        })
        .map_or(0, |it| (it.st_size as u64).max(512 * it.st_blocks as u64))
    }

    /// Makes the creation and the renaming of files durable.
    pub fn sync(&self) -> io::Result<()> {
        self.directory.sync_all()
    }

    fn read<T: Send + 'static>(
        &self,
        job: impl FnOnce(&File) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let Some(thread) = self.as_owner.get() else { return job(&self.directory) };
        let (directory, (answer, answered)) = (Arc::clone(&self.directory), channel());
        let _ = thread.send(Box::new(move || drop(answer.send(job(&directory)))));
        answered.recv().map_err(io::Error::other)?
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }
}

fn open_in(directory: &File, name: &str, flags: OFlags, mode: u32) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(openat(directory, name, flags, Mode::from_raw_mode(mode))?.into())
}
