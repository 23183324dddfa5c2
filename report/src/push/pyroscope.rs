//! Encodes a series as a `PushRequest` of Pyroscope's `push.v1`, which wraps a pprof profile.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use safeprof_recording::Labels;

use super::{MAX_DEPTH, Series};
use crate::Analysis;
use crate::exports::pprof::Writer;

/// A request with a single series, since a server may store part of a batch that fails.
#[derive(Message)]
struct PushRequest {
    #[prost(message, optional, tag = "1")]
    series: Option<RawProfileSeries>,
}

/// A set of labels, and its profile.
#[derive(Message)]
struct RawProfileSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, optional, tag = "2")]
    sample: Option<RawSample>,
}

/// A label.
#[derive(Message)]
struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

/// A gzip-compressed pprof profile.
#[derive(Message)]
struct RawSample {
    #[prost(bytes = "vec", tag = "1")]
    raw_profile: Vec<u8>,
}

/// Returns the body, and the size of the profile before compression.
pub fn encode(series: Series) -> io::Result<(Vec<u8>, usize)> {
    let (mut plain, mut writer) = (Vec::new(), Writer::new(series.profile, Analysis::Cpu));
    for sum in series.sums {
        plain.extend(writer.sample((sum.stack, MAX_DEPTH), sum.samples, sum.cpu_ns, None));
    }
    plain.extend(writer.finish(series.unix_time_ns, series.length_ns, None));
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(&plain)?;

    let service = series.labels.get("service_name").unwrap_or(series.labels.service());
    let others =
        series.labels.iter().filter(|it| ![Labels::SERVICE, "service_name"].contains(&it.0));
    let mut labels: Vec<_> =
        others.chain([("__name__", "process_cpu"), ("service_name", service)]).collect();
    labels.sort_unstable();
    let pair = |(name, value): (&str, &str)| LabelPair { name: name.into(), value: value.into() };
    let (labels, raw_profile) = (labels.into_iter().map(pair).collect(), packed.finish()?);
    let series = Some(RawProfileSeries { labels, sample: Some(RawSample { raw_profile }) });
    Ok((PushRequest { series }.encode_to_vec(), plain.len()))
}
