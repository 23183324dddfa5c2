//! Encodes a series as an OTLP profile, in the layout of opentelemetry-proto 1.10.

use indexmap::IndexSet;
use opentelemetry_proto::tonic::collector::profiles::v1development::{
    ExportProfilesServiceRequest, ExportProfilesServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::profiles::v1development::{
    Function, Line, Location, Mapping, Profile, ProfilesDictionary, ResourceProfiles, Sample,
    ScopeProfiles, Stack, ValueType,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use safeprof_protocol::printable;
use safeprof_recording::{self as recording, Labels};
use sha2::{Digest, Sha256};

use super::{MAX_DEPTH, Series};

/// The names that OpenTelemetry's semantic conventions have for our labels.
const CONVENTIONS: [(&str, &str); 6] = [
    (Labels::SERVICE, "service.name"),
    (Labels::HOST, "host.name"),
    (Labels::UNIT, "systemd.unit.name"),
    (Labels::CONTAINER, "container.name"),
    (Labels::POD, "k8s.pod.name"),
    (Labels::NAMESPACE, "k8s.namespace.name"),
];

/// The string table, whose entry 0 is empty.
struct Strings(IndexSet<String>);

impl Strings {
    fn index(&mut self, text: &str) -> i32 {
        self.0.insert_full(printable(text).into()).0 as i32
    }
}

/// Returns the body, and its size.
pub fn encode(series: Series) -> (Vec<u8>, usize) {
    let (mut strings, mut locations) = (Strings([String::new()].into()), IndexSet::new());
    // A profile has one period, but our samples differ in weight. So each stack gets its time in
    // mean periods, and passes what is left over on to the next.
    let period = series.sums.iter().map(|sum| sum.cpu_ns).sum::<f64>() / series.samples() as f64;
    let (mut left_over, mut samples, mut stacks) = (0.0, Vec::new(), IndexSet::new());
    for sum in series.sums {
        let periods: f64 = left_over + sum.cpu_ns / period;
        left_over = periods - periods.round();
        if periods.round() > 0.0 {
            let walk = series.profile.walk(sum.stack).take(MAX_DEPTH);
            let indices =
                walk.map(|it| index_in(&mut locations, series.profile.stacks[it].location));
            let stack_index = index_in(&mut stacks, indices.collect::<Vec<_>>());
            samples.push(Sample {
                stack_index,
                values: vec![periods.round() as i64],
                ..Sample::default()
            });
        }
    }
    let [sample_type, period_type] =
        [("samples", "count"), ("cpu", "nanoseconds")].map(|(kind, unit)| {
            Some(ValueType {
                type_strindex: strings.index(kind),
                unit_strindex: strings.index(unit),
            })
        });
    let identity = format!("{}{}", series.labels, series.unix_time_ns);
    let profile = Profile {
        sample_type,
        samples,
        time_unix_nano: series.unix_time_ns,
        duration_nano: series.length_ns,
        period_type,
        period: period.round() as i64,
        profile_id: Sha256::digest(identity)[..16].to_vec(),
        ..Profile::default()
    };
    let dictionary = ProfilesDictionary {
        stack_table: table(stacks.into_iter().map(|location_indices| Stack { location_indices })),
        ..dictionary(series.profile, &locations, strings)
    };
    let (name, version) = ("safeprof".into(), env!("CARGO_PKG_VERSION").into());
    let scope = Some(InstrumentationScope { name, version, ..InstrumentationScope::default() });
    let resource_profiles = vec![ResourceProfiles {
        resource: Some(resource(series.labels)),
        scope_profiles: vec![ScopeProfiles {
            scope,
            profiles: vec![profile],
            ..ScopeProfiles::default()
        }],
        ..ResourceProfiles::default()
    }];
    let body = ExportProfilesServiceRequest { resource_profiles, dictionary: Some(dictionary) }
        .encode_to_vec();
    let size = body.len();
    (body, size)
}

pub fn refusal_in(answer: &[u8]) -> Option<String> {
    let partial = ExportProfilesServiceResponse::decode(answer).ok()?.partial_success?;
    (partial.rejected_profiles > 0).then_some(partial.error_message)
}

/// All tables but that of the stacks.
fn dictionary(
    profile: &recording::Profile,
    locations: &IndexSet<recording::Location>,
    mut strings: Strings,
) -> ProfilesDictionary {
    let (mut functions, mut modules) = (IndexSet::new(), IndexSet::new());
    let location_table = table(locations.iter().map(|it| {
        let function_index = index_in(&mut functions, (it.function, it.file, it.start_line));
        Location {
            mapping_index: profile.functions[it.function]
                .module
                .map_or(0, |it| index_in(&mut modules, it)),
            lines: vec![Line { function_index, line: it.line.into(), column: 0 }],
            ..Location::default()
        }
    }));
    let function_table =
        table(functions.into_iter().map(|(function, file, start_line)| Function {
            name_strindex: strings.index(profile.label(function)),
            filename_strindex: file.map_or(0, |file| strings.index(&profile.strings[file])),
            start_line: start_line.into(),
            ..Function::default()
        }));
    let mapping_table = table(modules.into_iter().map(|module| Mapping {
        filename_strindex: strings.index(&profile.modules[module].path),
        ..Mapping::default()
    }));
    ProfilesDictionary {
        mapping_table,
        location_table,
        function_table,
        link_table: table([]),
        attribute_table: table([]),
        string_table: strings.0.into_iter().collect(),
        stack_table: Vec::new(),
    }
}

fn resource(labels: &Labels) -> Resource {
    let attribute = |(name, value): (&str, &str)| KeyValue {
        key: CONVENTIONS.iter().find(|it| it.0 == name).map_or(name, |it| it.1).into(),
        value: Some(AnyValue { value: Some(Value::StringValue(value.into())) }),
        ..KeyValue::default()
    };
    Resource { attributes: labels.iter().map(attribute).collect(), ..Resource::default() }
}

/// A table of the dictionary, whose entry 0 must be the zero value.
fn table<T: Default>(entries: impl IntoIterator<Item = T>) -> Vec<T> {
    std::iter::once(T::default()).chain(entries).collect()
}

/// The index that an entry has once its set has become a `table`.
fn index_in<T: Eq + std::hash::Hash>(set: &mut IndexSet<T>, entry: T) -> i32 {
    set.insert_full(entry).0 as i32 + 1
}
