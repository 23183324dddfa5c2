//! Merges exits from the process connector and from pidfds into one list of crashes.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use safeprof_policy::Budget;
use safeprof_procfs::Process;
use safeprof_procfs::host::LoadAverage;
use safeprof_protocol::TaskId;
use safeprof_recording::limits::MAX_CRASHES;
use safeprof_recording::records::Crash;

use super::connector::{Connector, ExitEvent, Stage};
use crate::diagnostics::signal_name;
use crate::host::clock;
use crate::host::kernel::Kernel;
use crate::sys;

/// The signals that ask a program to end. Dying of one is not a crash.
const TERMINATION_SIGNALS: [i32; 6] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGPIPE, libc::SIGALRM];
const MAX_PIDFDS: usize = 256;
const MAX_REMEMBERED: usize = 4096;
const MAX_DEATHS_AT_ONCE: usize = 256;
/// The seconds that the kernel spends on connector messages for each new task on the host, while
/// anyone is subscribed.
const COST_OF_A_TASK: f64 = 1.5e-6;
/// The share of the budget for the connector. The controller leaves more than this unspent.
const LISTENING_SHARE: f64 = 0.1;

/// The crash detector, with its two sources and the names of the processes that it watches.
pub struct CrashWatch {
    connector: Option<Connector>,
    /// The connector works on this host, even if it is closed at the moment to keep the budget.
    has_connector: bool,
    pidfds: Option<BTreeMap<TaskId, OwnedFd>>,
    /// The names of the target's processes, latest last. An entry outlives its process.
    names: VecDeque<(TaskId, String)>,
    /// The processes that are dumping core, each with its faulting thread and its name.
    dying: BTreeMap<TaskId, (TaskId, String)>,
    reported: Vec<TaskId>,
    last_host_pid: Option<u32>,
    has_stopped: bool,
    /// The host's `oom_kill` count at the last poll, and at the poll before.
    oom_kills: [Option<u64>; 2],
}

impl CrashWatch {
    pub fn start(kernel: &Kernel) -> Self {
        let connector = Connector::subscribe().ok();
        Self {
            has_connector: connector.is_some(),
            connector,
            pidfds: kernel.has_exit_status_in_pidfds().then(BTreeMap::new),
            names: VecDeque::new(),
            dying: BTreeMap::new(),
            reported: Vec::new(),
            last_host_pid: last_host_pid(),
            has_stopped: false,
            oom_kills: [oom_kills(); 2],
        }
    }

    /// Stops watching. No later exit is reported as a crash.
    pub fn stop(&mut self) {
        (self.connector, self.pidfds, self.has_stopped) = (None, None, true);
    }

    pub fn source(&self) -> Option<&'static str> {
        let by_pidfd = self.pidfds.is_some().then_some("pidfd");
        self.has_connector.then_some("proc-connector").or(by_pidfd)
    }

    /// The connector's socket, which is readable when a message is waiting.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.connector.as_ref().map(AsFd::as_fd)
    }

    pub fn follow(&mut self, process: &Process) {
        if self.names.len() >= MAX_REMEMBERED {
            self.names.pop_front();
        }
        self.names.push_back((process.id, process.name.clone()));
        if let Some(pidfds) = self.pidfds.as_mut().filter(|pidfds| pidfds.len() < MAX_PIDFDS)
            && let Some(pid) = Pid::from_raw(process.id.as_raw())
        {
            pidfds.extend(pidfd_open(pid, PidfdFlags::empty()).map(|pidfd| (process.id, pidfd)));
        }
    }

    /// Unsubscribes from the connector while the host creates tasks too fast for the budget, and
    /// subscribes again afterwards. Returns whether this call unsubscribed.
    pub fn limit_connector_cost(&mut self, elapsed: Duration, budget: Budget) -> bool {
        let before = std::mem::replace(&mut self.last_host_pid, last_host_pid());
        // If the pids have wrapped around, the number of new tasks is unknown.
        let Some(tasks) =
            self.last_host_pid.zip(before).and_then(|(now, then)| now.checked_sub(then))
        else {
            return false;
        };
        let allowed = LISTENING_SHARE * budget.fraction() * elapsed.as_secs_f64();
        if f64::from(tasks) * COST_OF_A_TASK > allowed {
            return self.connector.take().is_some();
        }
        if self.has_connector && self.connector.is_none() {
            self.connector = Connector::subscribe().ok();
        }
        false
    }

    /// Reads the crashes from the connector. `is_targets` is asked of each process and of its
    /// parent.
    pub fn listen(&mut self, is_targets: impl Fn(TaskId) -> bool) -> Vec<Crash> {
        let messages = std::iter::from_fn(|| self.connector.as_ref()?.next());
        let deaths: Vec<_> = messages.take(MAX_DEATHS_AT_ONCE).flatten().collect();
        let mut crashes = Vec::new();
        for ExitEvent { process, parent, stage } in deaths {
            let is_ours = || {
                self.dying.contains_key(&process)
                    || self.pidfds.as_ref().is_some_and(|pidfds| pidfds.contains_key(&process))
                    || is_targets(process)
                    || parent.is_some_and(&is_targets)
            };
            match stage {
                Stage::Dying(thread) if self.dying.len() < MAX_CRASHES && is_ours() => {
                    self.dying.insert(process, (thread, name_of(process)));
                }
                Stage::Dead { signal } if TERMINATION_SIGNALS.contains(&signal) => {
                    drop(self.dying.remove(&process))
                }
                Stage::Dead { signal } if is_ours() => crashes.extend(self.died(process, signal)),
                _ => {}
            }
        }
        crashes
    }

    /// Returns the crashes among the processes that have a pidfd.
    pub fn poll_pidfds(&mut self) -> Vec<Crash> {
        let mut ended = Vec::new();
        self.pidfds.iter_mut().for_each(|pidfds| {
            pidfds.retain(|&process, pidfd| {
                sys::exit_status(pidfd.as_fd())
                    .map(|status| ended.push((process, status)))
                    .is_none()
            });
        });
        let killed = ended.into_iter().filter(|&(_, status)| libc::WIFSIGNALED(status));
        let crashes = killed
            .filter_map(|(process, status)| self.died(process, libc::WTERMSIG(status)))
            .collect();
        self.oom_kills = [oom_kills(), self.oom_kills[0]];
        crashes
    }

    /// Returns the crash for a death by `signal`, only once however many sources report it.
    pub fn died(&mut self, process: TaskId, signal: i32) -> Option<Crash> {
        let dying = self.dying.remove(&process);
        if TERMINATION_SIGNALS.contains(&signal)
            || self.reported.contains(&process)
            || !self.has_room()
        {
            return None;
        }
        self.reported.push(process);
        let (tid, name) =
            dying.map_or_else(|| (0, name_of(process)), |(id, name)| (id.get(), name));
        let earlier = self.names.iter().rfind(|(id, _)| *id == process);
        Some(Crash {
            time_ns: clock::now_ns(),
            pid: process.get(),
            tid,
            process: name,
            earlier_name: earlier.map(|(_, name)| name.clone()).unwrap_or_default(),
            signal: signal_name(signal),
            out_of_memory: signal == libc::SIGKILL && oom_kills() > self.oom_kills[1],
        })
    }

    pub fn has_seen_any(&self) -> bool {
        !self.reported.is_empty()
    }

    /// Renews the limit on crashes, for a new segment.
    pub fn start_over(&mut self) {
        self.reported.clear();
    }

    fn has_room(&self) -> bool {
        !self.has_stopped && self.reported.len() < MAX_CRASHES
    }
}

fn name_of(process: TaskId) -> String {
    Process::read(process).map(|process| process.name).unwrap_or_default()
}

fn oom_kills() -> Option<u64> {
    let statistics = std::fs::read_to_string("/proc/vmstat").ok()?;
    statistics.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

fn last_host_pid() -> Option<u32> {
    Some(LoadAverage::read()?.last_pid)
}
