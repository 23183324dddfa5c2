//! The data for the timeline of a whole store, with a row for each service.

use std::collections::BTreeMap;

use safeprof_recording::Labels;
use safeprof_recording::records::Summary;
use serde::Serialize;

use crate::{Condition, rounded};

const MAX_COLUMNS: usize = 1008;
const MAX_SERVICES: usize = 40;

/// It must match `Overview` in `report/page/src/data.d.ts`.
#[derive(Serialize)]
pub struct Overview {
    /// Unix times.
    from_s: u64,
    to_s: u64,
    /// For each column, the share of its time in which an agent was recording.
    recorded: Vec<f64>,
    /// All services together, and then those with the highest peaks.
    lanes: Vec<Lane>,
}

/// The load of a service, in busy CPUs.
#[derive(Serialize)]
struct Lane {
    service: String,
    cpu_s: f64,
    /// For each column, the mean over its recorded time, and the load in its busiest segment. The
    /// second keeps a spike of a minute visible in a week.
    mean: Vec<f64>,
    peak: Vec<f64>,
}

/// The CPU seconds of a service in each column, and its highest load there.
type Sums = BTreeMap<usize, (f64, f64)>;

impl Overview {
    pub fn new(summaries: &[&Summary], conditions: &[Condition]) -> Self {
        let times = || summaries.iter().map(|it| seconds_of(it));
        let from_s = times().map(|it| it.0).reduce(f64::min).unwrap_or(0.0).floor();
        let to_s = times().map(|it| it.1).fold(from_s + 1.0, f64::max).ceil();
        let count = MAX_COLUMNS.min((to_s - from_s) as usize).max(1);
        let width_s = (to_s - from_s) / count as f64;
        let longest_s = times().map(|(start, end)| end - start).fold(0.0, f64::max);

        let (mut recorded_s, mut all) = (vec![0.0; count], Sums::new());
        let (mut by_service, mut services) = (BTreeMap::<_, Sums>::new(), BTreeMap::new());
        for summary in summaries {
            let mut loads = BTreeMap::<_, f64>::new();
            for share in &summary.shares {
                let service: &Option<String> = services.entry(&share.labels).or_insert_with(|| {
                    let labels = Labels::parse(&share.labels);
                    Condition::all_hold(conditions, &labels).then(|| labels.service().into())
                });
                if let Some(service) = service {
                    *loads.entry(service.clone()).or_default() +=
                        share.cpu_ns as f64 / summary.length_ns as f64;
                }
            }
            let (start_s, end_s) = seconds_of(summary);
            // A few samples in a fraction of a segment are no peak.
            let is_long = end_s - start_s >= longest_s.min(10.0) / 4.0;
            let column_at = |time_s: f64| (((time_s - from_s) / width_s) as usize).min(count - 1);
            #[allow(clippy::needless_range_loop, reason = "it indexes several lists")]
            for column in column_at(start_s)..=column_at(end_s) {
                let left_s = from_s + column as f64 * width_s;
                let overlap_s = (end_s.min(left_s + width_s) - start_s.max(left_s)).max(0.0);
                recorded_s[column] += overlap_s;
                let add = |sums: &mut Sums, load: f64| {
                    let (cpu_s, peak) = sums.entry(column).or_default();
                    *cpu_s += load * overlap_s;
                    *peak = if is_long { peak.max(load) } else { *peak };
                };
                add(&mut all, loads.values().sum());
                for (service, &load) in &loads {
                    add(by_service.entry(service.clone()).or_default(), load);
                }
            }
        }

        let highest = |sums: &Sums| sums.values().map(|it| it.1).fold(0.0, f64::max);
        let mut by_service: Vec<_> =
            by_service.into_iter().map(|it| (highest(&it.1), it)).collect();
        by_service.sort_by(|a, b| b.0.total_cmp(&a.0));
        let shown = by_service.into_iter().take(MAX_SERVICES).map(|it| it.1);
        let lanes = std::iter::once((String::new(), all)).chain(shown);
        Self {
            from_s: from_s as u64,
            to_s: to_s as u64,
            lanes: lanes.map(|(service, sums)| Lane::new(service, &sums, &recorded_s)).collect(),
            recorded: recorded_s.iter().map(|time_s| rounded(time_s / width_s)).collect(),
        }
    }
}

impl Lane {
    fn new(service: String, sums: &Sums, recorded_s: &[f64]) -> Self {
        let column = |(column, &recorded_s): (usize, &f64)| {
            let (cpu_s, peak) = sums.get(&column).copied().unwrap_or_default();
            let mean = crate::ratio(cpu_s, recorded_s).unwrap_or(0.0);
            (rounded(mean), rounded(peak))
        };
        let (mean, peak) = recorded_s.iter().enumerate().map(column).unzip();
        Self { service, cpu_s: rounded(sums.values().map(|it| it.0).sum()), mean, peak }
    }
}

/// The start and the end of a segment, in seconds of Unix time.
fn seconds_of(summary: &Summary) -> (f64, f64) {
    let start_s = summary.unix_time_ns as f64 / 1e9;
    (start_s, start_s + summary.length_ns as f64 / 1e9)
}
