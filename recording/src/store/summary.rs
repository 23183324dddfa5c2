//! The summary of a segment, from which the overview of a store is drawn.

use std::collections::BTreeMap;
use std::io::Read;

use crate::records::{Share, Summary};
use crate::{Chunks, Profile, ReadError};

/// Reads the summary in front of a sealed segment, or computes it from any other recording.
pub fn summary_of(segment: impl Read) -> Result<Summary, ReadError> {
    let mut chunks = Chunks::open(segment)?;
    let first = chunks.next().transpose()?.unwrap_or_default();
    if let Some(summary) = first.summary {
        return Ok(summary);
    }
    let rest: Vec<_> = chunks.collect::<Result<_, _>>()?;
    Ok(summarize(&Profile::from_chunks(std::iter::once(first).chain(rest))?))
}

pub(super) fn summarize(profile: &Profile) -> Summary {
    let mut cpu_ns = BTreeMap::<_, f64>::new();
    for sample in &profile.samples {
        *cpu_ns.entry(profile.threads[sample.thread].labels).or_default() += sample.weight;
    }
    let share =
        |(id, cpu_ns)| Share { labels: profile.labels[id].to_string(), cpu_ns: cpu_ns as u64 };
    let totals = profile.totals();
    let began_ns = profile.intervals.first().map_or(0, |first| first.start_ns);
    Summary {
        unix_time_ns: profile.start.as_ref().map_or(0, |start| start.to_unix_ns(began_ns)),
        length_ns: totals.elapsed_ns,
        sampling_ns: totals.sampling_ns,
        target_cpu_ns: totals.target_cpu_ns,
        kernel_cost_ns: totals.kernel_cost_ns,
        own_cost_ns: totals.own_cost_ns,
        others_cost_ns: totals.others_cost_ns,
        shares: cpu_ns.into_iter().map(share).collect(),
    }
}
