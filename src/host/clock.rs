//! The clocks that events, recordings and `/proc` use.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;

/// `CLOCK_MONOTONIC`, as events and recordings have it.
pub fn now() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().map(Duration::from).unwrap_or_default()
}

pub fn now_ns() -> u64 {
    now().as_nanos() as u64
}

pub fn unix_now_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

/// The Unix time of a recent moment on the monotonic clock.
pub fn unix_ns_at(time_ns: u64) -> u64 {
    unix_now_ns().saturating_add(time_ns).saturating_sub(now_ns())
}

/// The time since boot in clock ticks, the unit of a process's start time in `/proc`.
pub fn tick_now() -> u64 {
    ClockId::CLOCK_BOOTTIME.now().map_or(0, |now| Duration::from(now).as_millis() as u64 / 10)
}

/// The clock tick at the time of an earlier perf event. A suspend since then makes it too late.
/// `None` in a time namespace, whose offset such times lack.
pub fn tick_at(time: Duration) -> Option<u64> {
    static HAS_OFFSET: LazyLock<bool> = LazyLock::new(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        offsets.contains(|it| ('1'..='9').contains(&it))
    });
    let ticks_ago = now().saturating_sub(time).as_millis() as u64 / 10;
    (!*HAS_OFFSET).then(|| tick_now().saturating_sub(ticks_ago))
}

/// The CPU time of the children that have been reaped.
pub fn cpu_time_of_ended_children() -> Duration {
    cpu_time_of(UsageWho::RUSAGE_CHILDREN)
}

pub fn cpu_time_with_children() -> Duration {
    cpu_time_of(UsageWho::RUSAGE_SELF) + cpu_time_of_ended_children()
}

fn cpu_time_of(who: UsageWho) -> Duration {
    let microseconds =
        getrusage(who).map(|it| (it.user_time() + it.system_time()).num_microseconds());
    Duration::from_micros(microseconds.unwrap_or(0).unsigned_abs())
}

/// The CPU time of the calling thread.
pub fn thread_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}
