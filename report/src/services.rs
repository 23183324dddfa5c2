//! Computes the CPU time of each service, in a recording from an agent.

use std::collections::BTreeMap;

use safeprof_recording::{Labels, Profile, Sample};

/// The CPU time of the threads that have one set of labels.
pub struct ServiceTime<'a> {
    pub labels: &'a Labels,
    pub cpu_ns: f64,
}

/// Every set of labels with samples, largest first. Empty unless the recording has labels.
pub fn busiest<'a>(profile: &'a Profile, samples: &[Sample]) -> Vec<ServiceTime<'a>> {
    let mut sums = BTreeMap::<_, f64>::new();
    for sample in samples.iter().filter(|_| profile.has_labels()) {
        *sums.entry(profile.threads[sample.thread].labels).or_default() += sample.weight;
    }
    let service = |(id, cpu_ns)| ServiceTime { labels: &profile.labels[id], cpu_ns };
    let mut services: Vec<_> = sums.into_iter().map(service).collect();
    services.sort_by(|a, b| b.cpu_ns.total_cmp(&a.cpu_ns));
    services
}
