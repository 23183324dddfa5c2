//! Hard limits, which no flag or policy can raise, and some defaults.

use std::ops::RangeInclusive;
use std::time::Duration;

pub const MAX_FREQUENCY_HZ: u32 = 4000;
/// A prime, so that sampling does not fall in step with timers.
pub const DEFAULT_FREQUENCY_HZ: u32 = 997;
/// The defaults on PREEMPT_RT, where each sample adds to some task's latency.
pub const REAL_TIME_FREQUENCY_HZ: u32 = 199;
pub const REAL_TIME_STACK_COPY_BYTES: u32 = 8 << 10;

/// The limit on rate × stack copy size on one CPU. The copy runs in hard-interrupt context.
pub const MAX_STACK_BYTES_PER_SECOND: u32 = 32 << 20;
pub const MAX_STACK_COPY_BYTES: u32 = 32 << 10;

pub const RING_BYTES: RangeInclusive<u32> = 32 << 10..=2 << 20;
/// The limit on all ring buffers together, which are locked in memory.
pub const MAX_RING_BYTES_IN_ALL: u32 = 128 << 20;
/// A ring holds at least this many samples, or the worker could not keep up.
const MIN_SAMPLES_PER_RING: u32 = 16;

pub const BUDGET_PPM: RangeInclusive<u32> = 1_000..=1_000_000;
pub const FILE_BYTES: RangeInclusive<u64> = 64 << 10..=4 << 30;
pub const WORKER_MEMORY_BYTES: RangeInclusive<u64> = 32 << 20..=64 << 30;
/// For `--duration` and `--delay`.
pub const MAX_TIME: Duration = Duration::from_secs(30 * 24 * 3600);

pub const MAX_CPUS: usize = 4096;
/// The limit on threads that exist when events are opened. Later threads inherit the events, and
/// are not limited.
pub const MAX_ATTACHED_THREADS: usize = 32_768;
/// The capacity of the BPF map in which the method `cpu` tracks the target's processes.
pub const MAX_FOLLOWED_PROCESSES: u32 = 8192;
/// The limit on collections that divide one target's budget between them.
pub const MAX_SHARERS: u32 = 32;
/// The rate of samples that record a page fault's size. They need no interrupt and almost no stack.
/// Huge pages are not faulted in faster than this, so nearly each of them is sampled.
pub const FAULT_SIZES_HZ: u32 = 8_000;
pub const MAX_PROBES: usize = 32;
/// A worker is replaced at most this often in a row. One that has lived for `SETTLED_WORKER_AGE`
/// ends the row.
pub const MAX_WORKER_REPLACEMENTS: u32 = 3;
pub const SETTLED_WORKER_AGE: Duration = Duration::from_secs(600);
/// The uid and gid of the worker when root runs safeprof. No account has them, so no daemon can
/// ptrace it.
pub const WORKER_ID: u32 = 65_533;

/// The ring sizes to try for each of `cpus` CPUs, largest first.
pub fn ring_sizes(cpus: usize) -> impl Iterator<Item = u32> {
    let share = u64::from(MAX_RING_BYTES_IN_ALL) / cpus.max(1) as u64;
    std::iter::successors(Some(*RING_BYTES.end()), |bytes| Some(bytes / 2))
        .take_while(|bytes| RING_BYTES.contains(bytes))
        .filter(move |&bytes| u64::from(bytes) <= share)
}

/// How much of the stack each sample copies.
pub fn stack_copy_bytes(frequency_hz: u32, ring_bytes: u32) -> u32 {
    let bytes = MAX_STACK_COPY_BYTES
        .min(MAX_STACK_BYTES_PER_SECOND / frequency_hz.max(1))
        .min(ring_bytes / MIN_SAMPLES_PER_RING);
    bytes - bytes % 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copying_stays_under_its_limit_at_every_rate() {
        for hz in 1..=MAX_FREQUENCY_HZ {
            let bytes = stack_copy_bytes(hz, *RING_BYTES.end());
            assert!(bytes >= 8192 && bytes.is_multiple_of(8), "{bytes} bytes at {hz} Hz");
            assert!(hz * bytes <= MAX_STACK_BYTES_PER_SECOND);
        }
    }

    #[test]
    fn rings_fit_on_every_number_of_cpus() {
        for cpus in 1..=MAX_CPUS {
            let largest = ring_sizes(cpus).next().unwrap();
            assert!(largest as usize * cpus <= MAX_RING_BYTES_IN_ALL as usize);
        }
        assert_eq!(ring_sizes(256).next(), Some(512 << 10));
    }
}
