//! The running totals of a collection: how long it has sampled, and what that has cost.

use std::time::Duration;

use safeprof_policy::{Analysis, Budget, Event, Method};
use safeprof_protocol::broker;
use safeprof_protocol::control::{Activity, Granted, Interval};
use safeprof_recording::{Totals, records};

/// A snapshot of a collection's progress, for the status line, `safeprof status` and the summary.
#[derive(Clone, Copy)]
pub struct Progress {
    /// `recording`, `waiting`, `paused` or `finishing`.
    pub state: &'static str,
    pub elapsed: Duration,
    /// CPU samples, or without the `cpu` analysis the events of the other analyses.
    pub samples: u64,
    pub samples_cpu: bool,
    pub cost: Duration,
    pub overhead_pct: f64,
    pub budget: Budget,
    pub size_bytes: u64,
    pub lost: u64,
    pub totals: Totals,
}

/// The sums over the control intervals that the supervisor has reported so far.
#[derive(Default)]
pub struct Tally {
    pub totals: Totals,
    /// The activity in the last interval.
    activity: Option<Activity>,
    /// The totals without the time of `--delay`.
    pub active: Totals,
    /// The samples to expect from the target's CPU time, at the rate and duty cycle that were used.
    pub samples_due: f64,
    /// The samples to expect at the full rate, had the budget not lowered it.
    pub samples_at_full_rate: f64,
    /// The part of the kernel cost that comes from forks, context switches and mappings.
    pub sideband_and_switch_cost_ns: u64,
    /// The length of the intervals in which the method `cpu` lacked sideband records.
    pub without_sideband_ns: u64,
    /// The smallest stack copy used. High-rate bursts copy less than was granted.
    pub least_stack_copy_bytes: Option<u32>,
}

impl Tally {
    /// Adds an interval, and returns it as a record for the recording.
    pub fn add(&mut self, interval: &Interval, granted: &Granted) -> records::Interval {
        let Interval {
            start_ns,
            length_ns,
            sampling_ns,
            period_ns,
            target_cpu_ns,
            kernel_cost_ns,
            others_cost_ns,
            own_cost_ns,
            ..
        } = *interval;
        let activity = as_record(interval.activity);
        let record = records::Interval {
            start_ns,
            length_ns,
            activity,
            sampling_ns,
            period_ns,
            target_cpu_ns,
            kernel_cost_ns,
            others_cost_ns,
            own_cost_ns,
            analysis_events: interval.analysis_events.map(|it| records::Timing {
                activity: as_record(it.activity),
                sampling_ns: it.sampling_ns,
            }),
        };
        self.totals.add(&record);
        self.activity = Some(interval.activity);
        if interval.activity != Activity::Delayed {
            self.active.add(&record);
            self.sideband_and_switch_cost_ns += interval.sideband_and_switch_cost_ns;
            self.without_sideband_ns += length_ns * u64::from(interval.lacked_sideband);
            let least = self.least_stack_copy_bytes.get_or_insert(interval.stack_copy_bytes);
            *least = interval.stack_copy_bytes.min(*least);
            // Cycle samples come less often than the maximum rate, and the budget is not the cause.
            let full_period_ns = match (granted.method, granted.event) {
                (Method::Task, Event::Cycles) if period_ns > 0 => period_ns as f64,
                _ => 1e9 / f64::from(granted.request.frequency_hz),
            };
            self.samples_at_full_rate += target_cpu_ns as f64 / full_period_ns;
        }
        if period_ns > 0 && length_ns > 0 {
            self.samples_due +=
                target_cpu_ns as f64 / period_ns as f64 * sampling_ns as f64 / length_ns as f64;
        }
        record
    }

    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.totals.elapsed_ns)
    }

    pub fn progress(
        &self,
        granted: &Granted,
        workers: broker::Progress,
        size_bytes: u64,
    ) -> Progress {
        let samples_cpu = granted.request.analyses.has(Analysis::Cpu);
        Progress {
            state: match self.activity {
                None | Some(Activity::Sampling | Activity::Shed) => "recording",
                Some(Activity::Delayed) => "waiting",
                Some(Activity::Paused) => "paused",
            },
            elapsed: self.elapsed(),
            samples: if samples_cpu { workers.samples() } else { workers.events },
            samples_cpu,
            cost: Duration::from_nanos(self.totals.cost_ns()),
            overhead_pct: self.totals.overhead_pct(),
            budget: granted.request.budget,
            size_bytes,
            lost: workers.lost,
            totals: self.totals,
        }
    }
}

fn as_record(activity: Activity) -> i32 {
    (match activity {
        Activity::Sampling => records::Activity::Sampling,
        Activity::Shed => records::Activity::Shed,
        Activity::Delayed => records::Activity::Delayed,
        Activity::Paused => records::Activity::Paused,
    }) as i32
}
