//! Chooses the sampling event, `cycles` or `cpu-clock`, by testing what works for this caller on
//! this host.

use std::io;
use std::time::{Duration, Instant};

use safeprof_policy::cost::UnitCosts;
use safeprof_policy::kernel_bugs::Bug;
use safeprof_policy::method::Obstacle;
use safeprof_policy::rates::Rates;
use safeprof_policy::{Denial, Event, Grant};
use safeprof_protocol::fault::Fault;

use super::attributes::{Opener, Role, Sampling, Subject};
use super::calibrate;
use super::event_set::EventSet;
use super::probes::Probes;
use crate::kernel;

/// A counter that runs slower than this is not counting cycles.
const MIN_CYCLES_PER_SECOND: f64 = 1e8;

/// Returns the requested event if it works, or else `cpu-clock`, with its calibrated costs.
pub fn choose_source(
    opener: Opener,
    grant: &Grant,
    (event_set, clock): (&EventSet, Sampling),
    mut probes: Option<&mut Probes>,
) -> Result<(Sampling, UnitCosts), Fault> {
    let mut costs = |sampling| {
        calibrate::unit_costs(opener, (event_set, sampling), grant, probes.as_deref_mut())
    };
    if grant.event == Event::Cycles
        && let Ok(cycles) = cycles(opener, clock)
        && let Ok(costs) = costs(cycles)
    {
        return Ok((cycles, costs));
    }
    if !grant.may_use_clock {
        let method = grant.method.unwrap_or(grant.target.non_bpf_method());
        return Err(Denial::Method(method, Obstacle::KernelBug(Bug::LiveTimer)).into());
    }
    costs(clock).map(|costs| (clock, costs))
}

/// The configuration for `cpu-clock` at the lowest rates, with kernel stacks if they are wanted and
/// the kernel allows them.
pub fn clock(opener: Opener, kernel_stacks: bool) -> Sampling {
    let clock = Sampling {
        samples_cpu: true,
        wakes_worker: false,
        event: Event::CpuClock,
        kernel_stacks,
        tells_cgroups: false,
        rates: Rates::LOWEST,
        top_counts_per_second: 1e9,
        counts_per_second: 1e9,
    };
    let cpu = opener.cpus.first().copied().unwrap_or_default();
    let kernel_stacks =
        kernel_stacks && opener.open(Role::Sampler(clock), Subject::Supervisor, cpu).is_ok();
    Sampling { kernel_stacks, ..clock }
}

/// Tests the cycle counter, and measures its speed. Fails unless every CPU has it, which rules out
/// hybrid CPUs.
pub fn cycles(opener: Opener, clock: Sampling) -> io::Result<Sampling> {
    let slow = Role::Sampler(Sampling { event: Event::Cycles, rates: Rates::LOWEST, ..clock });
    let open = |&cpu| opener.open(slow, Subject::Supervisor, cpu);
    let mut counters = opener.cpus.iter().map(open).collect::<io::Result<Vec<_>>>()?;
    counters.iter_mut().try_for_each(|counter| counter.enable())?;

    let mut totals = || {
        let began = Instant::now();
        while began.elapsed() < Duration::from_millis(1) {}
        counters.iter_mut().try_fold((0.0, 0.0), |(cycles, seconds), counter| {
            let reading = counter.read_full()?;
            let running = reading.time_running().unwrap_or_default().as_secs_f64();
            io::Result::Ok((cycles + reading.count() as f64, seconds + running))
        })
    };
    // The first millisecond lets the CPU leave its idle frequency.
    let (before, after) = (totals()?, totals()?);
    let speed = (after.0 - before.0) / (after.1 - before.1);
    if !(speed.is_finite() && speed > MIN_CYCLES_PER_SECOND) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let top = kernel::top_cycles_per_second(opener.cpus).unwrap_or(speed * 1.05).max(speed);
    Ok(Sampling {
        event: Event::Cycles,
        top_counts_per_second: top,
        counts_per_second: speed,
        ..clock
    })
}
