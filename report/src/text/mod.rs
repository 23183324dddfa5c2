//! The text report.

mod analyses;
mod call_tree;
mod crashes;
mod overview;
mod tables;

use std::io::{self, Write};

use safeprof_recording::Profile;

use crate::call_tree::{StackWeights, WeightedTree};
use crate::collection::CollectionStats;
use crate::{Analysis, Selection, findings, functions, margins, processes};

const INLINED: &str = " (inlined)";

pub fn write(profile: &Profile, selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    let collection = CollectionStats::new(profile);
    overview::subject(profile, &collection, out)?;
    overview::filter(selection, &collection, out)?;
    overview::findings(&findings::of(profile, selection, &collection), out)?;
    crashes::write(profile, out)?;
    if !selection.samples.is_empty() && selection.shows(profile, Analysis::Cpu) {
        let unsampled = selection.unsampled_ns(&collection);
        let whole = selection.weight() + unsampled;
        let weights = StackWeights::new(&*selection.samples);
        let tree = WeightedTree::new(profile, &weights, |function| function);
        let (hottest, margins) = (
            functions::hottest(profile, &weights, &tree),
            margins::of(profile, &selection.samples, unsampled),
        );
        tables::functions(&hottest, &margins, (unsampled, whole), out)?;
        let services = crate::services::busiest(profile, &selection.samples);
        if !services.is_empty() {
            tables::services(&services, whole, out)?;
        }
        let processes = processes::busiest(profile, &selection.samples);
        if processes.len() > 1 || !profile.namespace_pids.is_empty() {
            tables::processes(&processes, whole, out)?;
        }
        call_tree::write(profile, &tree, whole, out)?;
    }
    analyses::write(profile, selection, out)?;
    overview::cost(profile, &collection, out)?;
    overview::missed(profile, &collection, out)?;
    profile.diagnostics.iter().try_for_each(|diagnostic| overview::diagnostic(diagnostic, out))
}
