//! Turns a profile's CPU samples into the requests that Pyroscope or an OTLP receiver takes.
//!
//! They hold labels, function names and file names. Pids, thread names and command lines stay here.

mod otlp;
mod pyroscope;

use std::collections::BTreeMap;
use std::io;

use safeprof_recording::{Id, Labels, Profile, Stack};
use serde::{Deserialize, Serialize};

use crate::span::Span;

/// Pyroscope keeps 16,000 stacks of a profile, and never admits a request above 2 MB.
const MAX_STACKS: usize = 15_000;
const MAX_PLAIN_BYTES: usize = 1_500_000;
/// Pyroscope cuts stacks at this depth. Of a deeper one, the innermost frames are sent.
const MAX_DEPTH: usize = 1000;

/// The protocol of a server that takes profiles.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Protocol {
    Pyroscope,
    Otlp,
}

/// The body of one request, and the number of samples in it.
pub struct Request {
    pub body: Vec<u8>,
    pub samples: u64,
}

/// The stacks of one set of labels, or as many of them as fit in a request.
#[derive(Clone, Copy)]
struct Series<'a> {
    profile: &'a Profile,
    labels: &'a Labels,
    sums: &'a [Sum],
    unix_time_ns: u64,
    length_ns: u64,
}

/// The samples of one stack.
struct Sum {
    stack: Id<Stack>,
    samples: u64,
    cpu_ns: f64,
}

impl Protocol {
    pub fn path(self) -> &'static str {
        match self {
            Self::Pyroscope => "/push.v1.PusherService/Push",
            Self::Otlp => "/v1development/profiles",
        }
    }

    pub fn headers(self) -> [(&'static str, &'static str); 2] {
        match self {
            Self::Pyroscope => {
                [("content-type", "application/proto"), ("connect-protocol-version", "1")]
            }
            Self::Otlp => [
                ("content-type", "application/x-protobuf"),
                ("otlp-profiles-development-version", "1"),
            ],
        }
    }

    /// The requests for a profile, one or more for each set of labels. They are the same each time,
    /// so a push that was interrupted can go on where it stopped.
    pub fn requests(self, profile: &Profile, more_labels: &Labels) -> io::Result<Vec<Request>> {
        let mut all = BTreeMap::<_, BTreeMap<_, (u64, f64)>>::new();
        for sample in &profile.samples {
            let stacks = all.entry(profile.threads[sample.thread].labels).or_default();
            let (samples, cpu_ns) = stacks.entry(sample.stack).or_default();
            (*samples, *cpu_ns) = (*samples + 1, *cpu_ns + sample.weight);
        }
        let unix_time_ns = profile.start.as_ref().map_or(0, |it| it.to_unix_ns(it.time_ns));
        let (length_ns, mut requests) = (Span::of(profile).length_ns, Vec::new());
        for (labels, stacks) in all {
            let sum = |(stack, (samples, cpu_ns))| Sum { stack, samples, cpu_ns };
            let sums: Vec<_> = stacks.into_iter().map(sum).collect();
            let labels = &profile.labels[labels].clone().with(more_labels);
            self.split(
                Series { profile, labels, sums: &sums, unix_time_ns, length_ns },
                &mut requests,
            )?;
        }
        Ok(requests)
    }

    /// Why a server that answered with success has still refused the profile, if it has.
    pub fn refusal_in(self, answer: &[u8]) -> Option<String> {
        (self == Self::Otlp).then(|| otlp::refusal_in(answer)).flatten()
    }

    /// Halves a series until each part fits.
    fn split(self, series: Series, requests: &mut Vec<Request>) -> io::Result<()> {
        if series.sums.len() <= MAX_STACKS {
            // A server could take two parts with the same labels and time for duplicates.
            let unix_time_ns = series.unix_time_ns.saturating_add(requests.len() as u64);
            let (body, plain_bytes) = match self {
                Self::Pyroscope => pyroscope::encode(Series { unix_time_ns, ..series })?,
                Self::Otlp => otlp::encode(Series { unix_time_ns, ..series }),
            };
            if plain_bytes <= MAX_PLAIN_BYTES || series.sums.len() == 1 {
                requests.push(Request { body, samples: series.samples() });
                return Ok(());
            }
        }
        let (first, second) = series.sums.split_at(series.sums.len() / 2);
        [first, second]
            .into_iter()
            .try_for_each(|sums| self.split(Series { sums, ..series }, requests))
    }
}

impl Series<'_> {
    fn samples(&self) -> u64 {
        self.sums.iter().map(|sum| sum.samples).sum()
    }
}
