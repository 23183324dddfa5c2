//! The audit log: who requested what, and the outcome.

mod sinks;
mod target;

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nix::unistd::getppid;
use safeprof_policy::Level;
use safeprof_protocol::audit::{self, Context, Cost, Event, Record, SCHEMA, bounded};
use safeprof_protocol::control::{Command, HostEvent, Interval, Notice, Sinks};
use safeprof_protocol::fault::{Fault, OsError};
use serde_json::{Value, json};

pub use self::target::{AuditedProcesses, path_of};
use crate::kernel;
use crate::privilege::Privilege;

/// The limit on watchdog records, which a caller can provoke at will. It rises by one with each
/// `TIME_PER_WATCHDOG_RECORD`, and records beyond it are only counted.
const MAX_WATCHDOG_RECORDS: u64 = 200;
const TIME_PER_WATCHDOG_RECORD: Duration = Duration::from_secs(600);
/// Writing to both sinks must take less time than the supervisor's watchdogs allow.
const SYSLOG_TIMEOUT: Duration = Duration::from_millis(100);

/// The writer of one supervisor run's audit records.
pub struct Audit {
    privilege: Privilege,
    context: Context,
    /// Whether the policy forbids a collection that cannot be logged.
    pub is_required: Cell<bool>,
    /// The first failure of each sink.
    sinks: Cell<Sinks>,
    has_started: Cell<bool>,
    began: Instant,
    watchdog_records: Cell<u64>,
    omitted_records: Cell<u32>,
    cost: Cell<Cost>,
}

impl Audit {
    /// Creates the writer, and logs the request.
    pub fn begin(privilege: &Privilege, command: &Command, descriptors: &[OwnedFd]) -> Self {
        let (action, target, asked) = match command {
            Command::Collect { request, target, .. } => (
                "collect",
                target::describe(target, descriptors.get(1)),
                audit::collection(request),
            ),
            Command::Lease { request, command } => {
                ("lease", json!({"command": bounded(command)}), audit::lease(request))
            }
            Command::Probe => ("doctor", Value::Null, Value::Null),
            Command::Restore => ("restore", Value::Null, Value::Null),
            _ => ("unknown", Value::Null, Value::Null),
        };
        let context = Context {
            // It starts with the id that `safeprof status` shows.
            collection: format!("{}-{:08x}", getppid(), fastrand::u32(..)),
            uid: privilege.caller().as_raw(),
            login_uid: kernel::read_number("/proc/self/loginuid").ok().filter(|&id| id != u32::MAX),
            level: privilege.level().to_string(),
            action,
            target,
            pid: std::process::id(),
            schema: SCHEMA,
        };
        let file = (privilege.level() >= Level::Manage).then_some(Ok(()));
        let audit = Self {
            privilege: privilege.clone(),
            context,
            is_required: Cell::default(),
            sinks: Cell::new(Sinks { syslog: Ok(()), file }),
            has_started: Cell::default(),
            began: Instant::now(),
            watchdog_records: Cell::default(),
            omitted_records: Cell::default(),
            cost: Cell::default(),
        };
        audit.write(&Event::Request { asked });
        audit
    }

    /// Logs what was granted. This must come before any event is opened and any host change is
    /// made.
    pub fn start(&self, grant: Value) -> Result<(), Fault> {
        self.check()?;
        self.write(&Event::Start { grant });
        self.check()?;
        self.has_started.set(true);
        Ok(())
    }

    /// Logs the start of a restore, which goes ahead even if that fails.
    pub fn start_restore(&self) {
        self.write(&Event::Start { grant: Value::Null });
    }

    /// Fails if a record could not be written and the collection must end because of that.
    pub fn check(&self) -> Result<(), Fault> {
        let Sinks { syslog, file } = self.sinks.get();
        let Err(error) = file.unwrap_or(syslog) else { return Ok(()) };
        // A caller must not escape auditing by lowering a resource limit or filling the log.
        let is_caused_by_caller = self.privilege.level() == Level::Manage
            && matches!(error.0, libc::EDQUOT | libc::EFBIG | libc::EMFILE | libc::ENOMEM);
        match self.is_required.get() || is_caused_by_caller {
            true => Err(Fault::Unaudited { in_file: file.is_some(), error }),
            false => Ok(()),
        }
    }

    pub fn sinks(&self) -> Sinks {
        self.sinks.get()
    }

    pub fn write(&self, event: &Event) {
        if matches!(event, Event::Watchdog { .. }) {
            let earned = self.began.elapsed().as_secs() / TIME_PER_WATCHDOG_RECORD.as_secs();
            if self.watchdog_records.get() >= MAX_WATCHDOG_RECORDS + earned {
                return self.omitted_records.update(|count| count.saturating_add(1));
            }
            self.watchdog_records.update(|count| count + 1);
        }
        let time = format!("{:.6}", jiff::Timestamp::now());
        let record = Record { time, event, context: &self.context };
        let line = serde_json::to_string(&record).unwrap_or_default();
        let Sinks { syslog, file } = self.sinks.get();
        // Watchdog records are written while events are open, when we must not wait for a disk.
        let must_sync = self.is_required.get() && !matches!(event, Event::Watchdog { .. });
        let is_capped = self.privilege.level() != Level::Root;
        let append =
            || self.privilege.as_user(0.into(), || sinks::file(&line, is_capped, must_sync));
        let timeout = if syslog.is_ok() { SYSLOG_TIMEOUT } else { Duration::from_micros(1) };
        self.sinks.set(Sinks {
            file: file.map(|so_far| so_far.and(append().map_err(OsError::from))),
            syslog: syslog.and(sinks::syslog(&line, timeout).map_err(OsError::from)),
        });
    }

    pub fn watchdog(&self, what: impl ToString) {
        self.write(&Event::Watchdog { what: what.to_string() });
    }

    pub fn host(&self, events: &[HostEvent]) {
        events.iter().filter_map(Event::of_host).for_each(|event| self.write(&event));
    }

    pub fn book(&self, interval: &Interval) {
        self.cost.set(self.cost.get().plus(interval));
    }

    /// Writes the last record, which is a refusal if there was no start.
    pub fn end(&self, last_notice: &Result<Notice, Fault>, front_end_is_gone: bool) {
        let outcome = match last_notice {
            Err(fault) if !self.has_started.get() => {
                return self.write(&Event::Refusal { reason: fault.to_string() });
            }
            Err(_) => "failed",
            Ok(_) if front_end_is_gone => "abandoned",
            Ok(Notice::Finished { ending, .. }) => audit::outcome(*ending),
            Ok(_) => "finished",
        };
        self.write(&Event::End {
            outcome,
            reason: last_notice.as_ref().err().map(Fault::to_string),
            cost: self.cost.get().to_json(),
            omitted: self.omitted_records.get(),
        });
    }
}
