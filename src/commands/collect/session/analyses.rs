//! The session's part in the analyses other than CPU time.

use std::time::Duration;

use safeprof_protocol::control::{Count, Counted, Granted};
use safeprof_protocol::{Code, Severity};
use safeprof_recording::records;

use super::{Phase, Session};
use crate::diagnostics::system_call_failed;
use crate::supervisor::Supervisor;

impl Session<'_> {
    pub(super) fn start_observing(&mut self, granted: &Granted, start_ns: u64) {
        let start = Duration::from_nanos(start_ns);
        if let Err(error) = self.observer.start(&self.target, granted.request, start) {
            self.raise(
                &system_call_failed("start a thread to read /proc", error)
                    .severity(Severity::Warning),
            );
        }
    }

    pub(super) fn take_readings(&mut self) {
        let readings = std::mem::take(&mut self.observer.shared().readings);
        if readings.records() > 0 {
            self.recorder.readings().append(readings);
        }
    }

    pub(super) fn send_probes(&mut self, supervisor: &Supervisor) {
        if self.calls.unsent.is_empty() || self.phase > Phase::Sampling {
            return;
        }
        let (probes, all_fit) = self.calls.send(supervisor, self.phase == Phase::Sampling);
        self.recorder.readings().probes.extend(probes);
        if !all_fit && !self.raised.contains(&Code::ProbesRefused) {
            self.raise(&self.calls.overflow());
        }
    }

    /// Those of one chunk are added up.
    pub(super) fn record_counts(&mut self, counts: Vec<Count>) {
        for Count { of, value, running_ns, cpu_ns } in counts {
            let (pmu, counter, probe) = match of {
                Counted::Hardware { pmu, counter } => (pmu, counter.name().into(), 0),
                Counted::Probe(index) => (String::new(), String::new(), index as u32 + 1),
            };
            let all = &mut self.recorder.readings().counts;
            match all
                .iter_mut()
                .find(|it| (&it.pmu, &it.counter, it.probe) == (&pmu, &counter, probe))
            {
                Some(sum) => {
                    sum.value = sum.value.saturating_add(value);
                    sum.running_ns += running_ns;
                    sum.cpu_ns += cpu_ns;
                }
                None => all.push(records::Count { pmu, counter, probe, value, running_ns, cpu_ns }),
            }
        }
    }
}
