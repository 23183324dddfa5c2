//! The schema of audit log records. `docs/formats.md` describes it. Later versions only add to it.

use std::time::Duration;

use safeprof_policy::Request;
use safeprof_policy::lease::LeaseRequest;
use serde::Serialize;
use serde_json::{Value, json};

use crate::control::{Ending, HostEvent, Interval};
use crate::{TaskId, printable};

pub const AUDIT_DIRECTORY: &str = "/var/log/safeprof";
pub const AUDIT_FILE: &str = "audit.jsonl";
pub const SCHEMA: u32 = 1;
const MAX_TEXT_CHARACTERS: usize = 400;

/// One line of the audit log.
#[derive(Serialize)]
pub struct Record<'a> {
    pub time: String,
    #[serde(flatten)]
    pub event: &'a Event,
    #[serde(flatten)]
    pub context: &'a Context,
}

/// The fields that are the same in every record of one supervisor run.
#[derive(Serialize)]
pub struct Context {
    pub collection: String,
    pub uid: u32,
    pub login_uid: Option<u32>,
    pub level: String,
    pub action: &'static str,
    pub target: Value,
    /// The supervisor's pid.
    pub pid: u32,
    pub schema: u32,
}

/// What an audit record reports, serialized as the `event` field and its details.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event {
    Request { asked: Value },
    Refusal { reason: String },
    Start { grant: Value },
    Method { method: String },
    Attach { process: Process },
    Change { what: String },
    Restore { what: String },
    Recovery,
    Watchdog { what: String },
    End { outcome: &'static str, reason: Option<String>, cost: Value, omitted: u32 },
}

/// A target process, as the audit log identifies it.
#[derive(Serialize)]
pub struct Process {
    pub pid: TaskId,
    pub name: Option<String>,
    pub uid: Option<u32>,
}

/// Escapes text for terminals and parsers, and truncates it to fit syslog.
pub fn bounded(text: &str) -> String {
    printable(text).chars().take(MAX_TEXT_CHARACTERS).collect()
}

impl Event {
    pub fn of_host(event: &HostEvent) -> Option<Self> {
        Some(match event {
            HostEvent::Changed { setting, from, to } => {
                let what = format!("{setting} from {from} to {to}");
                if to < from { Self::Change { what } } else { Self::Restore { what } }
            }
            HostEvent::Step { step, is_undone: false } => Self::Change { what: bounded(step) },
            HostEvent::Step { step, .. } => Self::Restore { what: bounded(step) },
            HostEvent::Edited { setting, value } => {
                Self::Restore { what: format!("{setting} stays at {value}, as someone has set it") }
            }
            HostEvent::Recovered => Self::Recovery,
            HostEvent::Unavailable { .. } => return None,
        })
    }
}

pub fn outcome(ending: Ending) -> &'static str {
    match ending {
        Ending::Asked => "finished",
        Ending::DurationOver => "duration-over",
        Ending::Signalled => "signalled",
        Ending::Failed => "failed",
    }
}

pub fn collection(request: &Request) -> Value {
    json!({
        "scope": request.target.scope(),
        "method": request.method.map_or("auto".into(), |method| method.to_string()),
        "analyses": request.analyses.names(),
        "disk_requests": request.disk_requests,
        "max_overhead_pct": f64::from(request.budget.ppm()) / 1e4,
        "frequency_hz": request.frequency_hz,
        "kernel_stacks": request.kernel_stacks,
        "memory_bytes": request.worker_memory_bytes,
        "duration_s": request.duration.map(|duration| duration.as_secs_f64()),
        "agent": request.segments.is_some(),
    })
}

pub fn lease(request: &LeaseRequest) -> Value {
    json!({
        "paranoid": request.paranoid,
        "nmi_watchdog_off": request.nmi_watchdog_off,
        "duration_s": request.duration.as_secs_f64(),
    })
}

/// The times and costs of a collection, summed over its control intervals.
#[derive(Clone, Copy, Default)]
pub struct Cost([Duration; 5]);

impl Cost {
    pub fn plus(mut self, it: &Interval) -> Self {
        let parts =
            [it.length_ns, it.target_cpu_ns, it.kernel_cost_ns, it.others_cost_ns, it.own_cost_ns];
        self.0.iter_mut().zip(parts).for_each(|(sum, ns)| *sum += Duration::from_nanos(ns));
        self
    }

    /// The overhead is the smallest budget that the whole run would have met, as in the report.
    pub fn to_json(self) -> Value {
        let [elapsed, target, kernel, others, own] = self.0.map(|sum| sum.as_micros() as f64 / 1e6);
        let overhead = (kernel / target).max((kernel + others + own) / target.max(elapsed));
        if elapsed == 0.0 {
            return Value::Null;
        }
        json!({
            "elapsed_s": elapsed,
            "target_cpu_s": target,
            "kernel_s": kernel,
            "others_s": others,
            "own_s": own,
            "overhead_pct": (overhead * 1e5).round() / 1e3,
        })
    }
}
