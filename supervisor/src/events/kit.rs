//! The instruments that a collection's analyses need, of those that this host has.

use std::fs;
use std::path::Path;

use safeprof_policy::Grant;
use safeprof_policy::cost::Counts;
use safeprof_policy::limits::{FAULT_SIZES_HZ, MAX_FREQUENCY_HZ, MAX_STACK_BYTES_PER_SECOND};
use safeprof_policy::pmu::Pmu;
use safeprof_policy::schedule::share_out;
use safeprof_protocol::fault::Fault;
use safeprof_protocol::worker::Source;

use super::attributes::{Instrument, Opener, Role, Sampling, Subject};
use crate::kernel;

const PMUS: &str = "/sys/bus/event_source/devices";
/// Beside CPU time, each other sampler runs at the rate divided by this.
const SLOWER_BESIDE_CPU: u32 = 4;
/// In a new task the kernel starts with a period of 1, and needs this many samples to find the rate.
const SAMPLES_TO_SETTLE: f64 = 8.0;

#[derive(Clone, Default)]
pub struct Kit {
    pub entries: Vec<Entry>,
    /// The rate on one CPU of each instrument that takes stacks.
    pub each_hz: u32,
}

#[derive(Clone)]
pub struct Entry {
    pub instrument: Instrument,
    /// For a hardware counter, its PMU and that one's CPUs.
    pub pmu: Option<(String, Vec<usize>)>,
}

impl Kit {
    pub fn of(instruments: &[Instrument]) -> Self {
        let entries = instruments.iter().map(|&instrument| Entry { instrument, pmu: None });
        Self { entries: entries.collect(), each_hz: 1 }
    }

    /// Lowers the rate where all samplers together would pass the hard limit.
    pub fn choose(opener: Opener, grant: &Grant, sampling: &mut Sampling) -> Result<Self, Fault> {
        let mut instruments = Vec::new();
        if grant.switch_stacks && sampling.kernel_stacks {
            instruments.push(Instrument::Switches);
        }
        if grant.analyses.memory {
            let hz = FAULT_SIZES_HZ.min(kernel::max_sample_rate() / 2).max(1);
            let sizes =
                |are_major, has_page_size| Instrument::FaultSizes { hz, are_major, has_page_size };
            let has_sizes = opens(opener, *sampling, opener.cpus, &[sizes(false, true)]);
            let stacks = Instrument::FaultStacks { hz: 1 };
            instruments.extend([stacks, sizes(false, has_sizes), sizes(true, has_sizes)]);
        }
        let mut kit = Self::of(&instruments);
        if grant.analyses.microarch {
            kit.entries.extend(counters(opener, *sampling)?);
        }

        let samplers = kit.samplers(opener.cpus);
        kit.each_hz = if sampling.samples_cpu {
            let highest = MAX_FREQUENCY_HZ * SLOWER_BESIDE_CPU / (SLOWER_BESIDE_CPU + samplers);
            sampling.frequency_hz = sampling.frequency_hz.min(highest);
            (sampling.frequency_hz / SLOWER_BESIDE_CPU).max(1)
        } else {
            (sampling.frequency_hz / samplers.max(2)).max(1)
        };
        for entry in &mut kit.entries {
            if let Instrument::FaultStacks { hz } | Instrument::Sampled { hz, .. } =
                &mut entry.instrument
            {
                *hz = kit.each_hz;
            }
        }
        Ok(kit)
    }

    /// Makes all samplers together keep to a rate, and gives whether that changed any.
    pub fn slow_to(&mut self, sampling: &mut Sampling, most_hz: u32) -> bool {
        let switch_rate = self.has_switch_stacks().then_some(&mut self.each_hz);
        let rates = self.entries.iter_mut().filter_map(|entry| match &mut entry.instrument {
            Instrument::FaultStacks { hz }
            | Instrument::FaultSizes { hz, .. }
            | Instrument::Sampled { hz, .. } => Some(hz),
            _ => None,
        });
        let cpu_rate = sampling.samples_cpu.then_some(&mut sampling.frequency_hz);
        share_out(rates.chain(cpu_rate).chain(switch_rate).collect(), most_hz)
    }

    /// For a supervisor that may not get to run. Stacks at switches have no rate, and are left out.
    pub fn slow_to_ungoverned(&mut self, sampling: &mut Sampling, safe_hz: u32) -> bool {
        let entries = self.entries.len();
        self.entries.retain(|entry| entry.source() != Some(Source::Switch));
        self.slow_to(sampling, safe_hz) || self.entries.len() < entries
    }

    pub fn add(&mut self, instrument: Instrument) {
        self.entries.push(Entry { instrument, pmu: None });
    }

    pub fn has_switch_stacks(&self) -> bool {
        self.entries.iter().any(|entry| entry.instrument == Instrument::Switches)
    }

    pub fn probes(&self) -> usize {
        self.entries.iter().filter(|entry| matches!(entry.instrument, Instrument::Probe(_))).count()
    }

    /// The most stacks in a second on one CPU.
    pub fn rate_hz(&self, sampling: Sampling, cpus: &[usize]) -> u32 {
        sampling.frequency_hz * u32::from(sampling.samples_cpu) + self.each_hz * self.samplers(cpus)
    }

    /// Switches gather on few CPUs, so one may take the share of all, in the room that the other
    /// samplers leave under `ceiling_hz` and the hard limits.
    pub fn switch_stacks_hz(&self, sampling: Sampling, cpus: &[usize], ceiling_hz: u32) -> u32 {
        let copies_hz = MAX_STACK_BYTES_PER_SECOND / sampling.stack_copy_bytes.max(1);
        let most_hz = ceiling_hz.min(MAX_FREQUENCY_HZ).min(copies_hz);
        let room_hz = most_hz.saturating_sub(self.rate_hz(sampling, cpus));
        (self.each_hz + room_hz).min(self.each_hz * cpus.len() as u32)
    }

    fn samplers(&self, cpus: &[usize]) -> u32 {
        let takes_stacks =
            |entry: &&Entry| entry.source().is_some_and(|it| it != Source::FaultSize);
        let on = |&cpu| self.entries.iter().filter(takes_stacks).filter(|it| it.is_on(cpu)).count();
        cpus.iter().map(on).max().unwrap_or(0) as u32
    }
}

impl Entry {
    pub fn is_on(&self, cpu: usize) -> bool {
        self.pmu.as_ref().is_none_or(|(_, cpus)| cpus.contains(&cpu))
    }

    /// `None` for one that only counts.
    pub fn source(&self) -> Option<Source> {
        match self.instrument {
            Instrument::Switches => Some(Source::Switch),
            Instrument::FaultStacks { .. } | Instrument::EveryFault => Some(Source::FaultStack),
            Instrument::FaultSizes { .. } => Some(Source::FaultSize),
            Instrument::Sampled { code, .. } => Some(Source::Counter(code.counter)),
            Instrument::TopDown { .. } | Instrument::Probe(_) | Instrument::Trace(_) => None,
        }
    }

    /// Adds what it has cost to count `events` in `running` seconds of the target's time.
    pub fn book(&self, events: f64, running: f64, counts: &mut Counts) {
        let settling = SAMPLES_TO_SETTLE * counts.forks * counts.sampling_share;
        // A task that has slept is due for a sample, however little it has run.
        let after_sleep = counts.switches * counts.sampling_share;
        let at_rate = |hz: u32| running * f64::from(hz) + settling;
        match self.instrument {
            Instrument::Switches | Instrument::EveryFault => counts.event_samples += events,
            Instrument::FaultStacks { hz } => {
                counts.faults += events;
                counts.event_samples += events.min(at_rate(hz) + after_sleep);
            }
            Instrument::FaultSizes { hz, .. } => {
                counts.faults += events;
                counts.small_samples += events.min(at_rate(hz) + after_sleep);
            }
            Instrument::Sampled { hz, .. } => counts.samples += events.min(at_rate(hz)),
            Instrument::Probe(_) => counts.probe_hits += events,
            Instrument::TopDown { .. } | Instrument::Trace(_) => {}
        }
    }
}

fn counters(opener: Opener, sampling: Sampling) -> Result<Vec<Entry>, Fault> {
    let describe = |name: String| {
        Pmu::describe(&name, |file| fs::read_to_string(Path::new(PMUS).join(&name).join(file)).ok())
    };
    let folders = fs::read_dir(PMUS).into_iter().flatten().flatten();
    let pmus: Vec<_> =
        folders.filter_map(|it| describe(it.file_name().into_string().ok()?)).collect();
    let mut entries = Vec::new();
    for Pmu { name, cpus, sampled, top_down } in &pmus {
        let mut its_cpus = opener.cpus.to_vec();
        its_cpus.retain(|cpu| cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu)));
        let member = |(place, &code)| Instrument::TopDown { code, leads: place == 0 };
        let groups = sampled.iter().map(|&code| vec![Instrument::Sampled { code, hz: 1 }]);
        let groups = groups.chain([top_down.iter().enumerate().map(member).collect()]);
        for instrument in groups.filter(|it| opens(opener, sampling, &its_cpus, it)).flatten() {
            entries.push(Entry { instrument, pmu: Some((name.clone(), its_cpus.clone())) });
        }
    }
    if entries.is_empty() {
        Err(Fault::NoCounters { has_pmu: !pmus.is_empty() })
    } else {
        Ok(entries)
    }
}

fn opens(opener: Opener, sampling: Sampling, cpus: &[usize], group: &[Instrument]) -> bool {
    let Some(&cpu) = cpus.first() else { return false };
    let mut events = Vec::new();
    group.iter().all(|&instrument| {
        let role = Role::Instrument(instrument, sampling);
        let event = opener.open_in(events.first_mut(), role, Subject::Supervisor, Some(cpu));
        event.map(|event| events.push(event)).is_ok()
    })
}

#[cfg(test)]
mod tests {
    use safeprof_policy::Event;

    use super::*;

    #[test]
    fn stacks_at_switches_get_the_room_that_every_limit_leaves() {
        let kit = Kit { each_hz: 100, ..Kit::of(&[Instrument::Switches]) };
        let hz = |cpus, stack_copy_bytes, ceiling_hz| {
            let sampling = Sampling {
                samples_cpu: true,
                wakes_worker: false,
                event: Event::CpuClock,
                kernel_stacks: true,
                stack_copy_bytes,
                frequency_hz: 400,
                top_counts_per_second: 1e9,
                counts_per_second: 1e9,
            };
            kit.switch_stacks_hz(sampling, &Vec::from_iter(0..cpus), ceiling_hz)
        };
        assert_eq!(hz(2, 32 << 10, u32::MAX), 200);
        assert_eq!(hz(64, 32 << 10, u32::MAX), 1024 - 400);
        assert_eq!(hz(64, 0, u32::MAX), 4000 - 400);
        assert_eq!(hz(64, 0, 500), 100);
    }
}
