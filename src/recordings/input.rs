//! Opens and reads a recording, on its own or inside a bundle, or a range of time in a store.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use safeprof_protocol::{Code, Diagnostic};
use safeprof_recording::{Builder, Module, Profile, ReadError, Symbolizer};

use super::{archive, perf_data};
use crate::broker::PATH_ONLY;
use crate::console::{self, Progress};
use crate::store::{Folder, Found, Query, Receiver, describe_range, read_merged};
use crate::symbols::Symbols;

/// The first bytes of files that are mistaken for recordings, each with its explanation.
const OTHER_KINDS: [(&[u8], &str); 6] = [
    (perf_data::MAGICS[0], "it comes from perf record, and must be saved to a file first"),
    (b"\x7fELF", "it is a program, a library or a core dump"),
    (b"<!doctype html", "it is a web page, such as a finished report"),
    (b"<svg", "it is a picture, such as a finished flame graph"),
    (b"{", "it is JSON, such as a finished report"),
    (b"Profile of ", "it is a finished report"),
];
const HEAD_BYTES: u64 = 16;

/// An open recording, bundle or store.
pub struct Input {
    pub path: PathBuf,
    /// For a store, its directory.
    pub file: File,
    pub store: Option<Folder>,
    /// Whether `file` has been made from `perf.data`, and what that has run into.
    pub is_converted: bool,
    pub flaws: Vec<Diagnostic>,
}

/// A profile, with the warnings on what it lacks.
pub struct Contents {
    pub profile: Profile,
    pub flaws: Vec<Diagnostic>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self, Diagnostic> {
        let open = || {
            let file = open_unless_device(path)?;
            let directory = file.metadata()?.is_dir().then(|| file.try_clone()).transpose()?;
            let store = directory.map(|it| Folder::new(path, it));
            Ok(Self { path: path.into(), file, store, is_converted: false, flaws: Vec::new() })
        };
        let input = open().map_err(|error| unreadable(path, error))?;
        input.store.iter().try_for_each(Folder::check_marker)?;
        Ok(input)
    }

    pub fn read(
        &self,
        query: Query,
        progress: &Progress,
        symbols: Option<&mut Symbols>,
    ) -> Result<Contents, Diagnostic> {
        let symbols = symbols.filter(|symbols| symbols.can_name());
        let mut name =
            symbols.map(|symbols| |module: &Module, at: &[u64]| symbols.name(module, at));
        let symbolizer = name.as_mut().map(|name| name as Symbolizer);
        let contents = match self.store.is_none() && query.range_ns == Query::ALL_TIME {
            true => self.read_whole(progress, symbolizer),
            false => self.read_range(&query, progress, symbolizer),
        };
        progress.hide();
        contents.map(|it| Contents { flaws: [self.flaws.clone(), it.flaws].concat(), ..it })
    }

    /// Whether a collection still writes to the file, which it keeps locked.
    pub fn is_being_written(&self) -> bool {
        let probe = self.file.try_lock_shared().map(|()| self.file.unlock());
        matches!(probe, Err(TryLockError::WouldBlock))
    }

    /// Passes on the chunks of a store or a recording, as those of one recording of the query's range.
    pub fn merge(
        &self,
        query: &Query,
        progress: &Progress,
        receive: Receiver,
    ) -> Result<Found, Diagnostic> {
        if let Some(store) = &self.store {
            return query.run(store, progress, receive);
        }
        let merged = read_merged(self.bytes(progress)?, query.range_ns.clone());
        let (chunks, damaged_bytes) = merged.map_err(|error| self.unreadable(error))?;
        let intervals = || chunks.iter().flat_map(|chunk| &chunk.intervals);
        let Some((first, last)) = intervals().next().zip(intervals().next_back()) else {
            let range = describe_range(&query.range_ns);
            return Err(Diagnostic::new(
                Code::RangeEmpty,
                format!("{} has no data {range}", self.path.display()),
            )
            .cause("it was recorded at another time")
            .fix("leave --since and --until out; --from and --to count from a recording's start"));
        };
        let range_ns = first.start_ns..last.end_ns();
        receive(chunks).map_err(|error| self.unreadable(error))?;
        Ok(Found { range_ns, damaged_bytes, flaws: Vec::from_iter(self.damage(damaged_bytes)) })
    }

    /// Visits a recording, or each readable segment of a store that reaches into the range.
    pub fn for_each_part(
        &self,
        range_ns: Option<Range<u64>>,
        progress: &Progress,
        visit: &mut dyn FnMut(&Profile) -> Result<(), Diagnostic>,
    ) -> Result<(), Diagnostic> {
        let query = Query::of(range_ns);
        let Some(store) = &self.store else {
            let Contents { profile, flaws } = self.read(query, progress, None)?;
            flaws.iter().for_each(console::diagnose);
            return visit(&profile);
        };
        let all = store.segments().map_err(|error| self.unreadable(error.into()))?;
        let names: Vec<_> = all.iter().filter(|it| it.overlaps(&query.range_ns)).collect();
        for &&name in &names {
            progress.stage(name.to_string());
            let read = || {
                let (chunks, lost) =
                    read_merged(store.open_segment(name)?, query.range_ns.clone())?;
                self.damage(lost).iter().for_each(console::diagnose);
                Profile::from_chunks(chunks)
            };
            match read() {
                Ok(profile) => visit(&profile)?,
                Err(error) => console::diagnose(
                    &Diagnostic::new(Code::RecordingDamaged, format!("{name} is left out"))
                        .cause(error),
                ),
            }
        }
        if names.is_empty() { Err(query.explain_no_data(store, &all)) } else { Ok(()) }
    }

    fn read_whole(
        &self,
        progress: &Progress,
        symbolizer: Option<Symbolizer>,
    ) -> Result<Contents, Diagnostic> {
        let bytes = self.bytes(progress)?;
        let profile = match symbolizer {
            Some(symbolizer) => Profile::read_with(bytes, symbolizer),
            None => Profile::read(bytes),
        };
        let profile = profile.map_err(|error| self.unreadable(error))?;
        let message = format!("{} is incomplete: it has no end mark", self.path.display());
        let unfinished =
            (!profile.complete).then(|| Diagnostic::new(Code::RecordingIncomplete, message));
        let flaws = unfinished.into_iter().chain(self.damage(profile.damaged_bytes)).collect();
        Ok(Contents { profile, flaws })
    }

    fn read_range(
        &self,
        query: &Query,
        progress: &Progress,
        symbolizer: Option<Symbolizer>,
    ) -> Result<Contents, Diagnostic> {
        let mut builder = Builder::new().map_err(|error| self.unreadable(error))?;
        let add = &mut |chunks: Vec<_>| chunks.into_iter().try_for_each(|chunk| builder.add(chunk));
        let Found { range_ns, damaged_bytes, flaws } = self.merge(query, progress, add)?;
        let named = symbolizer.map(|symbolizer| builder.add_late_lines(symbolizer)).transpose();
        let mut profile =
            named.and_then(|_| builder.finish()).map_err(|error| self.unreadable(error))?;
        profile.damaged_bytes = damaged_bytes;
        for description in
            profile.start.iter_mut().map(|it| &mut it.target).chain(&mut profile.command)
        {
            *description = format!("{description} {}", describe_range(&range_ns));
        }
        Ok(Contents { profile, flaws })
    }

    /// Returns a reader for the recording, from the file's current position.
    pub fn bytes<'a>(&'a self, progress: &'a Progress) -> Result<Box<dyn Read + 'a>, Diagnostic> {
        progress.stage(format!("Reading {}", self.path.display()));
        let size = self.file.metadata().map_or(0, |metadata| metadata.len());
        let (mut rest, mut head) = (progress.watch(&self.file, size), Vec::new());
        let read = rest.by_ref().take(HEAD_BYTES).read_to_end(&mut head);
        read.map_err(|error| self.unreadable(error.into()))?;

        let other = |kind: &str| self.unreadable(ReadError::NotARecording).cause(kind);
        if let Some((_, kind)) = OTHER_KINDS.iter().find(|(start, _)| head.starts_with(start)) {
            return Err(other(kind));
        }
        let is_packed = head.starts_with(&archive::MAGIC);
        let bytes = io::Cursor::new(head).chain(rest);
        Ok(if is_packed {
            Box::new(archive::recording_in(bytes).map_err(other)?)
        } else {
            Box::new(bytes)
        })
    }

    pub fn damage(&self, damaged_bytes: u64) -> Option<Diagnostic> {
        let message = format!("{damaged_bytes} bytes of {} were skipped", self.path.display());
        (damaged_bytes > 0).then(|| Diagnostic::new(Code::RecordingDamaged, message))
    }

    pub fn unreadable(&self, error: ReadError) -> Diagnostic {
        unreadable(&self.path, error)
    }
}

/// Opening a device can set it off, and root may have been led to one by a link.
fn open_unless_device(path: &Path) -> io::Result<File> {
    let name = File::from(rustix::fs::open(path, PATH_ONLY, Mode::empty())?);
    let kind = name.metadata()?.file_type();
    if kind.is_char_device() || kind.is_block_device() {
        return Err(io::Error::other("it is a device"));
    }
    // The link may change meanwhile, but a chroot has no other way.
    let descriptors = Path::new("/proc/self/fd");
    File::open(if descriptors.exists() {
        descriptors.join(name.as_raw_fd().to_string())
    } else {
        path.into()
    })
}

fn unreadable(path: &Path, error: ReadError) -> Diagnostic {
    let diagnostic =
        |code| Diagnostic::new(code, format!("cannot read {}", path.display())).cause(&error);
    match error {
        ReadError::Empty | ReadError::NotARecording => diagnostic(Code::NotARecording),
        ReadError::NewerVersion(_) => diagnostic(Code::RecordingTooNew),
        ReadError::TooLarge | ReadError::Damaged | ReadError::Io(_) => {
            diagnostic(Code::RecordingUnreadable)
        }
    }
}
