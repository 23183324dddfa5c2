//! The agent, which runs one collection for as long as it can, and then the next.
//!
//! ```text
//! safeprof agent            this module
//!  ├─ supervisor ─ worker   as for `collect`; the events stay open across segments
//!  ├─ a lone worker         seals each finished segment: see `store`
//!  └─ sender                pushes sealed segments, and serves the metrics
//! ```
//!
//! A new collection is needed after a restart of the target, a change of the settings or the
//! policy, and a failure. Each is authorized and audited like any other.

mod config_file;
mod figures;
mod log;
pub mod sender;
mod service_manager;
mod services;
mod settings;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use safeprof_procfs::Process;
use safeprof_protocol::{Code, Diagnostic, Severity, printable};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::log::Log;
use self::service_manager::ServiceManager;
use self::services::Services;
use self::settings::{Sampling, Settings};
use crate::collection::{self, Caller, Event, Stop};
use crate::diagnostics::system_call_failed;
use crate::host::clock;
use crate::target::Selector;
use crate::{cli, console};

/// The pause before a new collection doubles with each one in a row that was shorter than
/// `LONG_RUN`, since starting has a cost.
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(30);
const LONG_RUN: Duration = Duration::from_secs(20);
/// A refusal with one of these codes ends the agent, even after it has worked.
const FINAL_REFUSALS: [Code; 7] = [
    Code::PolicyDenied,
    Code::PolicyInvalid,
    Code::NeedsRoot,
    Code::TargetForbidden,
    Code::MethodUnavailable,
    Code::KernelBug,
    Code::InstallationBroken,
];

/// The state of a running agent.
struct Agent<'a> {
    flags: &'a cli::Agent,
    services: Services,
    /// The settings to go back to if a collection cannot start with the present ones.
    fallback: Option<Settings>,
    /// The settings with which a collection has started, and for `--pid` its processes.
    proven: Option<(Sampling, Vec<Process>)>,
    must_restart: bool,
    stop: Option<Stop>,
    is_terminated: Arc<AtomicBool>,
    must_reload: Arc<AtomicBool>,
    manager: ServiceManager,
    log: Log,
}

/// Whether starting the agent again would only meet the same refusal.
pub fn is_final(refusal: &Diagnostic) -> bool {
    FINAL_REFUSALS.contains(&refusal.code)
        || [Code::SettingsInvalid, Code::AgentStopped].contains(&refusal.code)
}

/// Runs until a signal, `safeprof stop` or the end of the processes of `--pid`. An error is a
/// refusal that waiting does not cure.
pub fn run(flags: &cli::Agent) -> Result<(), Diagnostic> {
    let (is_terminated, must_reload) = (Arc::default(), Arc::default());
    for (signal, flag) in
        [(SIGTERM, &is_terminated), (SIGINT, &is_terminated), (SIGHUP, &must_reload)]
    {
        signal_hook::flag::register(signal, Arc::clone(flag))
            .map_err(|error| system_call_failed("watch for signals", error))?;
    }
    let mut agent = Agent {
        flags,
        services: Services::start(Settings::load(flags)?)?,
        fallback: None,
        proven: None,
        must_restart: false,
        stop: None,
        is_terminated,
        must_reload,
        manager: ServiceManager::new(),
        log: Log::default(),
    };
    let outcome = agent.collect_for_ever();
    agent.manager.stopping();
    agent.services.finish(&mut agent.log);
    outcome
}

impl Agent<'_> {
    fn collect_for_ever(&mut self) -> Result<(), Diagnostic> {
        let mut backoff = Duration::ZERO;
        loop {
            let (began, cpu_before) = (Instant::now(), clock::cpu_time_with_children());
            let outcome = self.collect();
            let cost = clock::cpu_time_with_children().saturating_sub(cpu_before);
            let pause = match outcome {
                Err(refusal) if self.is_missing_target(&refusal) => {
                    self.wait_because(refusal);
                    let affordable =
                        cost.div_f64(self.services.settings.sampling.budget.fraction());
                    affordable.clamp(MIN_PAUSE, MAX_PAUSE)
                }
                Ok(()) if self.must_restart => Duration::ZERO,
                outcome => {
                    outcome.or_else(|refusal| self.recover_from(refusal))?;
                    backoff = if began.elapsed() > LONG_RUN { Duration::ZERO } else { 2 * backoff };
                    backoff = backoff.clamp(MIN_PAUSE, MAX_PAUSE);
                    backoff
                }
            };
            let until = Instant::now() + pause;
            while !self.wants_end() && Instant::now() < until {
                std::thread::sleep(MIN_PAUSE.min(pause));
            }
            match self.stop {
                Some(Stop::Asked) => return Ok(()),
                Some(Stop::TargetEnded) => {
                    console::say("safeprof: the target has ended");
                    return Ok(());
                }
                Some(Stop::TimeIsUp) => {
                    return Err(Diagnostic::new(
                        Code::AgentStopped,
                        "the policy's time limit is reached",
                    ));
                }
                None => {}
            }
        }
    }

    fn collect(&mut self) -> Result<(), Diagnostic> {
        self.must_restart = false;
        let Some(target) = self.target() else {
            self.stop = Some(Stop::TargetEnded);
            return Ok(());
        };
        self.services.renew_lost_store()?;
        let Services { settings, store, .. } = &self.services;
        store.check_room()?;
        let config = settings.sampling.config(target, store, self.flags.verbosity.verbose);
        self.services.begin_accounting();
        let outcome = collection::run(&config, None, self);
        self.services.meter.end_collection();
        outcome.map(drop)
    }

    /// A pid counts only while it is the process that was first profiled. `None` once all have ended.
    fn target(&self) -> Option<Selector> {
        match (&self.services.settings.sampling.target, &self.proven) {
            (target @ Selector::Processes(_), Some((proven, processes)))
                if proven.target == *target =>
            {
                let living =
                    processes.iter().filter_map(Process::reread).filter(|it| !it.has_ended());
                Some(living.map(|it| it.id).collect::<Vec<_>>())
                    .filter(|it| !it.is_empty())
                    .map(Selector::Processes)
            }
            (target, _) => Some(target.clone()),
        }
    }

    fn is_proven(&self) -> bool {
        self.proven.as_ref().is_some_and(|(proven, _)| *proven == self.services.settings.sampling)
    }

    /// A unit or a container may start after us. Any other target must exist at first.
    fn is_missing_target(&self, refusal: &Diagnostic) -> bool {
        matches!(refusal.code, Code::UnitMissing | Code::ContainerMissing)
            || refusal.code == Code::TargetMissing && self.is_proven()
    }

    fn recover_from(&mut self, refusal: Diagnostic) -> Result<(), Diagnostic> {
        if refusal.code == Code::DiskFull
            || self.is_proven() && !FINAL_REFUSALS.contains(&refusal.code)
        {
            self.wait_because(refusal);
            return Ok(());
        }
        let Some(fallback) = self.fallback.take() else { return Err(refusal) };
        keep_old_settings(refusal);
        self.services.change_to(fallback)
    }

    fn wait_because(&mut self, refusal: Diagnostic) {
        let message = format!("{}, so the agent waits", refusal.message);
        self.manager.ready(&message);
        self.log.diagnose(&Diagnostic { message, ..refusal }.severity(Severity::Warning));
    }

    fn reload(&mut self) {
        self.must_restart |= self.services.has_lost_store();
        let (old, was_proven) = (self.services.settings.clone(), self.is_proven());
        match Settings::load(self.flags).and_then(|new| self.services.change_to(new)) {
            Err(mistake) => keep_old_settings(mistake),
            Ok(()) => console::say("safeprof: the settings are reloaded"),
        }
        if old.sampling != self.services.settings.sampling {
            self.must_restart = true;
            self.fallback = Some(old).filter(|_| was_proven).or(self.fallback.take());
        }
    }
}

impl Caller for Agent<'_> {
    fn on(&mut self, event: Event) {
        match event {
            Event::Diagnostic(diagnostic) => self.log.diagnose(diagnostic),
            Event::Progress(progress) => self.services.meter.add(&progress),
            Event::SamplingStarted(target) if !self.must_restart => {
                let sampling = self.services.settings.sampling.clone();
                let status = format!("profiling {target} into {}", sampling.store.display());
                console::say(format_args!("safeprof: {}", printable(&status)));
                self.manager.ready(&status);
                self.services.meter.begin_collection();
                let processes = match self.target() {
                    Some(Selector::Processes(pids)) => {
                        pids.into_iter().filter_map(Process::read).collect()
                    }
                    _ => Vec::new(),
                };
                (self.proven, self.fallback) = (Some((sampling, processes)), None);
            }
            Event::Stopping(Stop::TargetEnded) if self.must_restart => {}
            Event::Stopping(why) => drop(self.stop.get_or_insert(why)),
            Event::SamplingStarted(_) | Event::SamplingEnded | Event::Recorded(_) => {}
        }
    }

    fn wants_end(&mut self) -> bool {
        self.manager.feed_watchdog();
        self.services.tend(&mut self.log);
        if self.is_terminated.load(Relaxed) {
            self.stop = Some(Stop::Asked);
        } else if self.must_reload.swap(false, Relaxed) {
            self.reload();
        }
        self.stop.is_some() || self.must_restart
    }

    fn helpers_time(&mut self) -> Duration {
        self.services.helpers_time()
    }
}

fn keep_old_settings(mistake: Diagnostic) {
    let message = format!("{}, so the old settings stay", mistake.message);
    console::diagnose(&Diagnostic { message, ..mistake }.severity(Severity::Warning));
}
