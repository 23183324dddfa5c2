//! Rereads a recording for `safeprof view` when it grows, or when a new collection replaces it.

use std::io::Seek;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Instant;

use safeprof_protocol::Diagnostic;
use safeprof_report::Filter;

use super::pages::Pages;
use crate::console::{self, Progress};
use crate::recordings::Input;
use crate::store::Query;

/// After a read, the next waits this many times as long, since this may be a production host.
const BACKOFF_FACTOR: u32 = 19;

/// The page's data for one version of the recording.
#[derive(Default)]
pub struct Snapshot {
    /// An HTTP entity tag.
    pub version: String,
    pub data: String,
}

/// A recording that is being viewed, with its latest snapshot.
pub struct Follower {
    pages: Pages,
    filter: Filter,
    /// As of the snapshot.
    pub is_being_written: bool,
    snapshot: Arc<Snapshot>,
    /// The version at the last attempt, so that a file that cannot be read is reported once.
    version_tried: String,
    next_read: Instant,
}

impl Follower {
    pub fn start(pages: Pages, filter: Filter, progress: &Progress) -> Result<Self, Diagnostic> {
        let (snapshot, version_tried) = Default::default();
        let mut follower = Self {
            pages,
            filter,
            snapshot,
            version_tried,
            next_read: Instant::now(),
            is_being_written: true,
        };
        follower.look(progress)?;
        Ok(follower)
    }

    /// Returns the latest data. The file is read only on request, so an unused page costs nothing.
    pub fn latest(&mut self) -> Arc<Snapshot> {
        if Instant::now() >= self.next_read {
            // Without its capabilities, root may not be able to open the file again.
            let Input { path, is_converted, .. } = &self.pages.input;
            let is_filled = path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
            if let Some(Ok(input)) = (is_filled && !is_converted).then(|| Input::open(path)) {
                self.pages.input = input;
            }
            let _ = self.look(&Progress::hidden()).inspect_err(console::diagnose);
        }
        Arc::clone(&self.snapshot)
    }

    /// The lock is tried first, so that a collection which ends in between is not taken for dead.
    fn look(&mut self, progress: &Progress) -> Result<(), Diagnostic> {
        self.is_being_written = self.pages.input.is_being_written();
        self.catch_up(progress)
    }

    fn catch_up(&mut self, progress: &Progress) -> Result<(), Diagnostic> {
        let input = &self.pages.input;
        let file = input.file.metadata().map_err(|error| input.unreadable(error.into()))?;
        let version =
            format!("\"{}-{}-{}.{}\"", file.ino(), file.len(), file.mtime(), file.mtime_nsec());
        if version == self.version_tried {
            return Ok(());
        }
        self.version_tried.clone_from(&version);
        let began = Instant::now();
        let data = self.read(progress);
        self.next_read = Instant::now() + began.elapsed() * BACKOFF_FACTOR;
        self.snapshot = Arc::new(Snapshot { version, data: data? });
        Ok(())
    }

    fn read(&mut self, progress: &Progress) -> Result<String, Diagnostic> {
        // A pipe cannot be rewound, and is read once.
        let _ = self.pages.input.file.rewind();
        self.pages.data(Query::of(self.pages.options.period.range_ns()?), &self.filter, progress)
    }
}
