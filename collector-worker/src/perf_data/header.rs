//! What the header of `perf.data` says: the events, the build ids, the host and perf's command line.

use std::ops::Range;
use std::time::Duration;

use linux_perf_data::linux_perf_event_reader::{
    AttrFlags, BranchSampleFormat, HardwareEventId, PerfEventType, SampleFormat, SamplingPolicy,
    SoftwareCounterType,
};
use linux_perf_data::{AttributeDescription, DsoKey, Endianness, PerfFile};
use rustc_hash::FxHashMap;
use safeprof_protocol::broker::PerfDataFlaw;
use safeprof_protocol::quoted;
use safeprof_recording::records::Start;

use crate::event::TaskName;

/// perf's name for the kernel's own code.
pub const KERNEL: &[u8] = b"[kernel.kallsyms]";
/// `perf.data` does not say how fast the CPU ran. With one length for all files, a comparison of two
/// is a comparison of their cycles.
const CYCLE_NS: f64 = 1.0 / 3.0;
const MAX_TEXT_CHARACTERS: usize = 1000;
const MAX_BUILD_ID_BYTES: usize = 64;

/// The facts that hold for the whole file.
pub struct Header {
    /// For each event whose samples are used, the period of those that have none of their own.
    pub events: Vec<Option<u64>>,
    /// The names of the events whose samples are left out.
    pub other_events: Option<String>,
    /// Whether periods are nanoseconds, and not cycles.
    pub counts_time: bool,
    pub has_call_graph: bool,
    pub has_times: bool,
    pub build_ids: FxHashMap<Vec<u8>, Vec<u8>>,
    pub start: Start,
    command_line: Vec<String>,
    /// With `--pid` or `-a`, a command only sets the length of the recording.
    samples_a_command: bool,
}

/// What an event counts, if that is a measure of CPU time.
#[derive(Clone, Copy, PartialEq)]
enum Unit {
    CpuClock,
    TaskClock,
    Cycles,
}

impl Header {
    pub fn of(file: &PerfFile) -> Result<Self, PerfDataFlaw> {
        let architecture = file.arch().ok().flatten().unwrap_or(std::env::consts::ARCH);
        if architecture != std::env::consts::ARCH || file.endian() != Endianness::NATIVE {
            return Err(PerfDataFlaw::OtherArchitecture { name: shortened(architecture) });
        }
        let all = file.event_attributes();
        let names = |is_wanted: &dyn Fn(&AttributeDescription) -> bool| {
            let some = all.iter().filter(|it| is_wanted(it) && !is_dummy(it));
            let names: Vec<_> = some.map(|it| it.name.as_deref().unwrap_or("unnamed")).collect();
            shortened(&names.join(", "))
        };
        let Some((first, unit)) = all.iter().find_map(|it| Some((it, unit_of(it)?))) else {
            return Err(PerfDataFlaw::NoTimeEvent { names: names(&|_| true) });
        };
        // The parser takes the values of a group for those of a single event.
        if first.attr.sample_format.contains(SampleFormat::READ) {
            let why = "its samples hold counter values, as the modifier :S asks for".into();
            return Err(PerfDataFlaw::Unreadable { why });
        }
        let alike: Vec<_> = all.iter().filter(|it| unit_of(it) == Some(unit)).collect();
        let is_used = |it: &AttributeDescription| {
            let at = alike.iter().position(|other| std::ptr::eq(*other, it));
            at.is_some_and(|at| !alike.iter().take(at).any(|earlier| overlap(earlier, it)))
        };
        let period = |it: &AttributeDescription| match it.attr.sampling_policy {
            SamplingPolicy::Period(period) => period.get(),
            _ => 1,
        };
        let build_ids = file.build_ids().unwrap_or_default().into_iter().map(|(key, it)| {
            (if key == DsoKey::Kernel { KERNEL.to_vec() } else { it.path }, it.build_id)
        });
        let start = Start {
            safeprof_version: env!("CARGO_PKG_VERSION").into(),
            kernel: shortened(file.os_release().ok().flatten().unwrap_or_default()),
            architecture: architecture.into(),
            cpus: file.nr_cpus().ok().flatten().map_or(0, |cpus| cpus.nr_cpus_online),
            frequency_hz: match first.attr.sampling_policy {
                SamplingPolicy::Frequency(hz) => hz.try_into().unwrap_or(0),
                _ => 0,
            },
            stack_copy_bytes: first.attr.sample_stack_user,
            event: if unit == Unit::Cycles { "cycles" } else { "cpu-clock" }.into(),
            ns_per_period: if unit == Unit::Cycles { CYCLE_NS } else { 1.0 },
            method: Start::PERF.into(),
            ..Start::default()
        };
        let command_line = file.cmdline().ok().flatten().unwrap_or_default();
        Ok(Self {
            events: all.iter().map(|it| is_used(it).then(|| period(it))).collect(),
            other_events: Some(names(&|it| !is_used(it))).filter(|names| !names.is_empty()),
            counts_time: unit != Unit::Cycles,
            has_call_graph: first.attr.sample_format.contains(SampleFormat::CALLCHAIN)
                && !first.attr.branch_sample_format.contains(BranchSampleFormat::CALL_STACK),
            has_times: first.attr.sample_format.contains(SampleFormat::TIME),
            build_ids: build_ids.filter(|(_, id)| id.len() <= MAX_BUILD_ID_BYTES).collect(),
            start,
            samples_a_command: first.attr.flags.contains(AttrFlags::ENABLE_ON_EXEC),
            command_line: command_line.into_iter().map(Into::into).collect(),
        })
    }

    /// `launched` is the name of the command that perf has run, if any. perf's clock is not tied to
    /// Unix time, so the last sample is taken to be from when the file was `written`.
    pub fn into_start(
        self,
        launched: Option<TaskName>,
        range_ns: Range<u64>,
        written: Duration,
    ) -> Start {
        let name = launched.map(|name| String::from_utf8_lossy(name.as_bytes()).into_owned());
        let command =
            name.filter(|_| self.samples_a_command).map(|it| command_in(&self.command_line, &it));
        let began = written.saturating_sub(Duration::from_nanos(range_ns.end - range_ns.start));
        Start {
            time_ns: range_ns.start,
            unix_time_s: began.as_secs(),
            unix_time_ns: began.as_nanos().try_into().unwrap_or(0),
            is_launched: command.is_some(),
            scope: if command.is_some() { "task" } else { "system" }.into(),
            target: command.map_or("what perf has sampled".into(), |it| shortened(&it)),
            ..self.start
        }
    }
}

/// The command at the end of perf's command line, which not every perf records in full.
fn command_in(words: &[String], name: &str) -> String {
    let is_program = |word: &String| word.rsplit('/').next().is_some_and(|it| it.starts_with(name));
    let after_dashes = words.iter().position(|word| word == "--").map(|at| at + 1);
    let at = after_dashes.or_else(|| Some(2 + words.get(2..)?.iter().position(is_program)?));
    at.and_then(|at| words.get(at..)).map_or_else(|| name.into(), quoted)
}

fn unit_of(event: &AttributeDescription) -> Option<Unit> {
    // A PMU's own event for cycles has a number that only its name explains.
    let name = event.name.as_deref().unwrap_or_default();
    let is_cycles =
        name.split(['/', ':']).any(|it| ["cycles", "cpu-cycles", "cpu_cycles"].contains(&it));
    match event.attr.type_ {
        _ if matches!(event.attr.sampling_policy, SamplingPolicy::NoSampling) => None,
        PerfEventType::Software(SoftwareCounterType::CpuClock) => Some(Unit::CpuClock),
        PerfEventType::Software(SoftwareCounterType::TaskClock) => Some(Unit::TaskClock),
        PerfEventType::Hardware(HardwareEventId::CpuCycles | HardwareEventId::RefCpuCycles, _) => {
            Some(Unit::Cycles)
        }
        _ => is_cycles.then_some(Unit::Cycles),
    }
}

/// Whether two events sample the same time. A hybrid CPU has a PMU for each kind of core.
fn overlap(a: &AttributeDescription, b: &AttributeDescription) -> bool {
    let [pmu_a, pmu_b] = [a, b].map(|it| Some(it.name.as_deref()?.split_once('/')?.0));
    let both_sides = AttrFlags::EXCLUDE_USER | AttrFlags::EXCLUDE_KERNEL;
    pmu_a.zip(pmu_b).is_none_or(|(a, b)| a == b)
        && !(a.attr.flags | b.attr.flags).contains(both_sides)
}

/// perf adds such an event to track mappings. It has no samples.
fn is_dummy(event: &AttributeDescription) -> bool {
    matches!(event.attr.type_, PerfEventType::Software(SoftwareCounterType::Dummy))
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_TEXT_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_is_found_by_the_name_of_its_process() {
        for (line, name, expected) in [
            ("perf record -g -o app.data -- ./app -p 1", "app", "./app -p 1"),
            (
                "perf record -g /bin/a_very_long_program x",
                "a_very_long_pro",
                "/bin/a_very_long_program x",
            ),
            ("perf", "app", "app"),
        ] {
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            assert_eq!(command_in(&words, name), expected);
        }
    }
}
