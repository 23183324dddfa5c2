//! Rereads a recording for `safeprof view` when it grows, or when a new collection replaces it.

use std::io::Seek;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Instant;

use safeprof_protocol::Diagnostic;
use safeprof_report::{Filter, Selection, html};

use crate::cli;
use crate::console::{self, Progress};
use crate::diagnostics::{as_record, system_call_failed};
use crate::recordings::{Contents, Input, filters};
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
    input: Input,
    filter: Filter,
    options: cli::View,
    snapshot: Arc<Snapshot>,
    /// The version at the last attempt, so that a file that cannot be read is reported once.
    version_tried: String,
    next_read: Instant,
}

impl Follower {
    pub fn start(input: Input, filter: Filter, options: cli::View) -> Result<Self, Diagnostic> {
        let (snapshot, version_tried) = Default::default();
        let next_read = Instant::now();
        let mut follower = Self { input, filter, options, snapshot, version_tried, next_read };
        follower.catch_up(&Progress::start())?;
        Ok(follower)
    }

    /// Returns the latest data. The file is read only on request, so an unused page costs nothing.
    pub fn latest(&mut self) -> Arc<Snapshot> {
        if Instant::now() >= self.next_read {
            // Without its capabilities, root may not be able to open the file again.
            let is_filled = self.input.path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
            if let Some(Ok(input)) = is_filled.then(|| Input::open(&self.input.path)) {
                self.input = input;
            }
            let _ = self.catch_up(&Progress::hidden()).inspect_err(console::diagnose);
        }
        Arc::clone(&self.snapshot)
    }

    fn catch_up(&mut self, progress: &Progress) -> Result<(), Diagnostic> {
        let file =
            self.input.file.metadata().map_err(|error| self.input.unreadable(error.into()))?;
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
        let _ = self.input.file.rewind();
        let query = Query::of(self.options.period.range_ns()?);
        let contents = self.input.read(query, progress, None)?;
        progress.stage("Preparing the page");
        page_data(contents, &self.filter, &self.options)
    }
}

pub fn page_data(
    contents: Contents,
    filter: &Filter,
    options: &cli::View,
) -> Result<String, Diagnostic> {
    let Contents { mut profile, mut flaws } = contents;
    if options.show_arguments {
        profile.show_arguments();
    }
    flaws.extend(safeprof_report::stripped_files(&profile));
    profile.diagnostics.extend(flaws.iter().map(as_record));
    filter.narrow_readings(&mut profile);
    let mut selection = Selection::narrowed(&profile, filter);
    // While the recording grows, samples that match the filters may still come.
    if profile.complete {
        filters::check_matched(&profile, &selection, filter)?;
    }
    selection.analysis = filters::analysis(&options.filters, &profile)?;
    html::data(&profile, &selection).map_err(|error| system_call_failed("make the page", error))
}
