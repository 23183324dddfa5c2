//! Polls the resident set size and the page faults of each process, and records their changes.

use std::collections::BTreeMap;

use safeprof_procfs::{Fields, Process};
use safeprof_protocol::TaskId;
use safeprof_recording::records::Resident;

use crate::host::clock;

/// The last RSS reading of each of the target's processes.
pub struct RssPoller {
    began_tick: u64,
    known: BTreeMap<TaskId, Known>,
}

/// One process's last reading, and its baseline from before the collection.
struct Known {
    /// `VmHWM` when it was first read, if the process is older than the collection, and else 0.
    earlier_peak: u64,
    earlier_faults: u64,
    last: Resident,
    is_outdated: bool,
}

impl RssPoller {
    pub fn new(began_tick: u64) -> Self {
        Self { began_tick, known: BTreeMap::new() }
    }

    /// Counts peaks and faults from this tick on, and has the next reading list every process.
    pub fn start_over(&mut self, tick: u64) {
        self.began_tick = tick;
        self.known.values_mut().for_each(|known| known.is_outdated = true);
    }

    pub fn read(&mut self, processes: &[Process]) -> Vec<Resident> {
        let (mut before, mut changes) = (std::mem::take(&mut self.known), Vec::new());
        for Process { id, start_time, faults, .. } in processes.iter().filter_map(Process::reread) {
            let status = Fields::status(id);
            let [Some(bytes), Some(high_water)] =
                ["VmRSS", "VmHWM"].map(|key| status.number(key).map(|it| it << 10))
            else {
                continue;
            };
            let name = status.text("Name").unwrap_or_default();
            let mut known = before.remove(&id).filter(|it| !it.is_outdated).unwrap_or_else(|| {
                let (earlier_peak, earlier_faults) =
                    if start_time < self.began_tick { (high_water, faults) } else { (0, 0) };
                Known {
                    earlier_peak,
                    earlier_faults,
                    last: Resident::default(),
                    is_outdated: false,
                }
            });
            let faults = faults.saturating_sub(known.earlier_faults);
            let peak_bytes = known.last.peak_bytes.max(if high_water > known.earlier_peak {
                high_water
            } else {
                bytes
            });
            if (bytes, peak_bytes, faults, name)
                != (known.last.bytes, known.last.peak_bytes, known.last.faults, &known.last.name)
            {
                known.last = Resident {
                    time_ns: clock::now_ns(),
                    pid: id.get(),
                    name: name.into(),
                    bytes,
                    peak_bytes,
                    faults,
                };
                changes.push(known.last.clone());
            }
            self.known.insert(id, known);
        }
        let ended = before.into_values().map(|known| Resident {
            time_ns: clock::now_ns(),
            bytes: 0,
            ..known.last
        });
        changes.extend(ended);
        changes
    }
}
