//! Reads the summaries of a store's segments, for the timeline of `safeprof view`.

use std::collections::BTreeMap;
use std::io;

use safeprof_recording::records::Summary;
use safeprof_recording::store::{SegmentName, summary_of};

use super::Folder;

/// The summaries that have been read. That of a sealed segment never changes.
#[derive(Default)]
pub struct Summaries(BTreeMap<SegmentName, Summary>);

impl Summaries {
    /// Returns the summary of each readable segment, oldest first.
    pub fn refresh(&mut self, store: &Folder) -> io::Result<Vec<&Summary>> {
        let mut known = std::mem::take(&mut self.0);
        for name in store.segments()? {
            let read = || summary_of(store.open_segment(name).ok()?).ok();
            let summary = known.remove(&name).filter(|_| !name.is_open).or_else(read);
            self.0.extend(summary.filter(|it| it.length_ns > 0).map(|it| (name, it)));
        }
        Ok(self.0.values().collect())
    }
}
