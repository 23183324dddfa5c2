//! The main thread's event loop during a collection. It handles the supervisor's notices and the
//! messages of the other threads.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use safeprof_policy::{Analysis, Method, Request, TargetKind};
use safeprof_procfs::Process;
use safeprof_protocol::control::{Activity, Command, Count, Ending, Granted, Interval, Notice};
use safeprof_protocol::fault::{Fault, WorkerEnd};
use safeprof_protocol::{Code, Diagnostic, Received, Severity, TaskId};
use safeprof_recording::records;

use super::accounting::{Progress, Tally};
use super::calls::{Calls, Found};
use super::cpu_limits::CpuLimits;
use super::crashes::{self, CrashWatch};
use super::explanations::{Facts, SampleCheck, grant};
use super::host_monitor::{HostMonitor, Verdict};
use super::mapping_requests::MappingRequests;
use super::poller::{self, ProcPoller};
use super::real_time::IsolatedCpus;
use super::recorder::{Recorder, start_record};
use super::segments::Rotation;
use super::sink::Sink;
use super::target_updates::TargetUpdates;
use super::workers::Workers;
use super::{Caller, Config, Event, Output, Stop, Summary, config, final_chunk};
use crate::broker::{self, Access, WorkerMessage};
use crate::diagnostics::{faults, host_events, system_call_failed};
use crate::host::kernel::Kernel;
use crate::host::{clock, privilege, program};
use crate::inbox::Inbox;
use crate::launch::{Exit, Launcher, REFUSED, Signalled};
use crate::remote::{ControlSockets, Status};
use crate::supervisor::{Incoming, Supervisor};
use crate::target::Target;

/// Even with the longest control interval, this writes a chunk each second.
const FLUSH_EVERY: Duration = Duration::from_millis(500);
/// A worker without a supervisor needs only to write its last samples.
const WORKER_TIMEOUT: Duration = Duration::from_millis(500);

/// All the state of a running collection.
pub struct Collection<'a> {
    config: &'a Config,
    request: Request,
    target: Arc<Target>,
    phase: Phase,
    command: Launched,
    inbox: Inbox<Message>,
    sink: Sink<'a>,
    workers: Workers,
    target_updates: TargetUpdates,
    mapping_requests: MappingRequests,
    poller: ProcPoller,
    calls: Calls,
    crashes: CrashWatch,
    /// For a store, from the grant on.
    rotation: Option<Rotation>,
    /// `None` until the supervisor has granted the request.
    sampling: Option<Sampling>,
}

/// The phases of a collection, in order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    SettingUp,
    Sampling,
    Finishing,
    Over,
}

/// The launched command, if there is one, and the signals that come for it or for us.
struct Launched {
    launcher: Option<Launcher>,
    failure: Option<Diagnostic>,
    exit: Option<Exit>,
    /// The user suspended the job, so the pause in sampling needs no warning.
    was_suspended: bool,
}

/// The state that exists once the supervisor has granted the request.
struct Sampling {
    granted: Granted,
    tally: Tally,
    /// The counter values of the interval that the supervisor is about to report.
    counts: Vec<Count>,
    flushed_at: Duration,
    host: HostMonitor,
    cpu_limits: CpuLimits,
    sample_check: SampleCheck,
    sockets: Option<ControlSockets>,
    end: records::End,
}

/// A message to the main thread from the signal thread, a broker thread or the probe search.
enum Message {
    Signalled(Signalled),
    Worker(usize, WorkerMessage),
    Found(Vec<Found>),
}

impl<'a> Collection<'a> {
    /// Finds the target, creates the file and sends the request. Under sudo it then drops root.
    pub fn prepare(
        config: &'a Config,
        launcher: Option<Launcher>,
        caller: &'a mut dyn Caller,
    ) -> Result<(Self, Supervisor), Diagnostic> {
        let inbox = Inbox::new().map_err(|error| system_call_failed("make an eventfd", error))?;
        let (post, poller) = (inbox.poster(), ProcPoller::default());
        let last_round = poller.clone();
        if let Some(launcher) = &launcher {
            launcher.watch(move |signalled| match signalled {
                Signalled::CommandIsZombie => last_round.stop(),
                _ => post(Message::Signalled(signalled)),
            })?;
        }

        let target =
            Target::find(&config.target, launcher.as_ref().and_then(|it| it.parked.as_ref()))?;
        let post = inbox.poster();
        let calls = Calls::find(config, &target, move |found| post(Message::Found(found)))?;
        let recorder = match &config.output {
            Output::File(path) => Recorder::create(path, config.max_file_bytes),
            Output::Unnamed(file) => Recorder::unnamed(file, config.max_file_bytes),
            Output::Store { store, .. } => {
                Recorder::for_store(&store.folder.path, config.max_file_bytes)
            }
        }?;
        let supervisor = Supervisor::start(|warning| caller.on(Event::Diagnostic(warning)))?;

        let request = config::request(config, &target, recorder.limit());
        let (order, verbose) = (target.for_supervisor.clone(), config.verbose);
        let cgroup = target.cgroup.iter().map(|(directory, _)| directory.as_fd());
        let descriptors: Vec<_> = [recorder.as_fd()].into_iter().chain(cgroup).collect();
        supervisor.send(&Command::Collect { request, target: order, verbose }, &descriptors);

        let collection = Self {
            config,
            request,
            target_updates: TargetUpdates::new(&target),
            mapping_requests: MappingRequests::default(),
            target: Arc::new(target),
            phase: Phase::SettingUp,
            command: Launched { launcher, failure: None, exit: None, was_suspended: false },
            inbox,
            sink: Sink::new(recorder, caller),
            workers: Workers::default(),
            poller,
            calls,
            crashes: CrashWatch::start(&Kernel::running()),
            rotation: None,
            sampling: None,
        };
        // An agent must be able to start the next supervisor.
        if request.segments.is_none() {
            privilege::drop_root(poller::needs(config.analyses))
                .map_err(|error| system_call_failed("give up root's rights", error))?;
        }
        Ok((collection, supervisor))
    }

    pub fn run(mut self, mut supervisor: Supervisor) -> Result<Exit, Diagnostic> {
        while self.phase != Phase::Over {
            let before = self.phase;
            if before <= Phase::Sampling {
                self.calls.send(&supervisor, before == Phase::Sampling, &mut self.sink);
            }
            self.mapping_requests.send(&supervisor, before <= Phase::Sampling);
            let others = [Some(self.inbox.as_fd()), self.crashes.descriptor()];
            match supervisor.listen(&others.into_iter().flatten().collect::<Vec<_>>()) {
                Incoming::Notice(received) => self.on_notice(received, &mut supervisor)?,
                Incoming::Nothing => {
                    self.crashes.report_from_connector(&self.target, &self.workers, &mut self.sink);
                }
                Incoming::Lost(loss) if before == Phase::SettingUp => {
                    return Err(loss.startup_error());
                }
                Incoming::Lost(loss) => {
                    let message = "the supervisor is gone, so sampling ends";
                    self.sink
                        .raise(&Diagnostic::new(Code::SupervisorLost, message).cause(loss.cause()));
                    self.phase = Phase::Over;
                }
            }
            if let Some(message) = self.inbox.take() {
                self.on_message(message);
            }
            if self.sink.caller.wants_end() {
                self.finish();
            }
            match (before, self.phase) {
                (Phase::SettingUp, Phase::Over) => {
                    return Ok(self.command.exit.unwrap_or(Exit::with(REFUSED)));
                }
                (Phase::SettingUp | Phase::Sampling, Phase::Finishing) => {
                    self.poller.stop();
                    supervisor.finish();
                }
                _ => {}
            }
        }
        drop(supervisor);
        Ok(self.end())
    }

    fn on_notice(
        &mut self,
        received: Received<Notice>,
        supervisor: &mut Supervisor,
    ) -> Result<(), Diagnostic> {
        match received.message {
            Notice::Granted(granted) => self.on_grant(*granted, supervisor),
            Notice::WorkerStarted { pid } => self.start_broker(pid, received.descriptors),
            Notice::WantThreads => {
                self.target_updates.list_threads(supervisor, &self.target, &self.workers)
            }
            Notice::Mappings(outcome) => {
                let list = outcome.map(|()| received.descriptors.into_iter().next());
                self.mapping_requests.answer(list, &mut self.sink);
            }
            Notice::Started { time_ns } => self.on_start(time_ns)?,
            Notice::Counts(counts) => {
                if let Some(sampling) = &mut self.sampling {
                    sampling.counts = counts;
                }
            }
            Notice::Interval(interval) => self.on_interval(&interval, supervisor),
            Notice::Warning(Fault::FrontEndSilent)
                if std::mem::take(&mut self.command.was_suspended) => {}
            Notice::Warning(fault) => {
                self.sink.raise(&with_log(faults::warning(&fault), &fault, supervisor));
            }
            Notice::Refused(fault) if self.phase == Phase::SettingUp => {
                return Err(with_log(faults::refusal(&fault), &fault, supervisor));
            }
            Notice::Refused(fault) => {
                self.sink.raise(&faults::warning(&fault));
                self.phase = Phase::Over;
            }
            Notice::Finished { startup_cost_ns, finish_cost_ns, ending } => {
                if ending == Ending::DurationOver {
                    self.sink.emit(Event::Stopping(Stop::TimeIsUp));
                }
                if let Some(Sampling { end, .. }) = &mut self.sampling {
                    (end.startup_cost_ns, end.finish_cost_ns) = (startup_cost_ns, finish_cost_ns);
                }
                self.phase = Phase::Over;
            }
            Notice::Host(event) => self.sink.raise_all(host_events::diagnostic(&event)),
            Notice::Alive => self.serve_control_sockets(),
            Notice::Hello { .. } | Notice::Leased { .. } | Notice::Probed(_) => {}
        }
        Ok(())
    }

    fn on_message(&mut self, message: Message) {
        match message {
            Message::Signalled(Signalled::CommandEnded(exit)) => self.on_exit(exit),
            // A second signal ends the collection without waiting for source lines.
            Message::Signalled(Signalled::End) if self.phase == Phase::Finishing => {
                self.phase = Phase::Over;
            }
            Message::Signalled(Signalled::End) => self.finish(),
            Message::Signalled(Signalled::CommandIsZombie) => {}
            Message::Signalled(Signalled::Stopping) => self.command.was_suspended = true,
            Message::Found(found) => self.calls.unsent.extend(found),
            Message::Worker(worker, WorkerMessage::Progress(progress)) => {
                self.workers.note_progress(worker, progress);
            }
            Message::Worker(_, WorkerMessage::LiveProcesses(living)) => {
                self.poller.shared().reported.clone_from(&living);
                let new = self.workers.note_living(living);
                self.follow(&new);
            }
            Message::Worker(_, WorkerMessage::Problem(problem)) => {
                if let Some(reason) = self.workers.note_problem(problem, &mut self.sink) {
                    self.finish_because(&reason);
                }
            }
            Message::Worker(_, WorkerMessage::SegmentsDone { before }) => {
                self.rotation.iter_mut().for_each(|rotation| rotation.note_worker_done(before));
            }
            Message::Worker(_, WorkerMessage::NeedsMappings(pid, reply)) => {
                if self.phase <= Phase::Sampling {
                    self.mapping_requests.add(pid, reply);
                }
            }
            Message::Worker(worker, WorkerMessage::Gone) => {
                self.sink.recorder.unwritten.losses.extend(self.workers.note_gone(worker));
            }
        }
    }

    fn on_grant(&mut self, granted: Granted, supervisor: &Supervisor) {
        self.target_updates.isolated_cpus = IsolatedCpus::new(granted.method);
        self.target_updates.send_cpus(supervisor, &self.target, &self.workers, &granted);
        let program = self.config.command().first().map(|it| it.to_string_lossy().into_owned());
        if let (Output::Store { store, labels, .. }, Some(grid)) =
            (&self.config.output, self.request.segments)
        {
            let start =
                start_record(clock::now_ns(), &self.target, &granted, self.crashes.source());
            let start = records::Start { labels: labels.to_string(), ..start };
            self.rotation = Some(Rotation::new(grid, Arc::clone(store), start));
        }
        self.sampling = Some(Sampling {
            granted,
            tally: Tally::default(),
            counts: Vec::new(),
            flushed_at: Duration::ZERO,
            host: HostMonitor::new(),
            cpu_limits: CpuLimits::of(&self.target),
            sample_check: SampleCheck::new(program.unwrap_or(self.target.description.clone())),
            sockets: None,
            end: records::End::default(),
        });
    }

    /// `sockets` are the worker's: one for its queries, and perhaps one for off-CPU samples.
    fn start_broker(&mut self, worker: TaskId, sockets: Vec<OwnedFd>) {
        let mut sockets = sockets.into_iter();
        let Some(socket) = sockets.next() else { return };
        self.poller.shared().socket = sockets.next();
        let (number, post) = (self.workers.add(worker), self.inbox.poster());
        let access = Access {
            target: Arc::clone(&self.target),
            debug_directories: self.config.debug_directories.clone(),
            listener: self.calls.listener.clone(),
            segments: self.rotation.as_ref().map(|rotation| Arc::clone(&rotation.files)),
        };
        let notify = move |message| post(Message::Worker(number, message));
        if let Err(error) = broker::start(socket, access, notify) {
            self.workers.note_gone(number);
            self.sink
                .raise(&system_call_failed("start a thread to open the target's files", error));
        }
    }

    /// The events are open, so this releases the command and renames the file to its final name.
    fn on_start(&mut self, time_ns: u64) -> Result<(), Diagnostic> {
        let sampling = self.sampling.as_mut().ok_or_else(|| faults::refusal(&Fault::OutOfOrder))?;
        let (granted, sink) = (sampling.granted, &mut self.sink);
        match &mut self.rotation {
            Some(rotation) => rotation.enter(time_ns, sink)?,
            None => {
                sink.recorder.unwritten.start =
                    Some(start_record(time_ns, &self.target, &granted, self.crashes.source()));
            }
        }
        self.phase = Phase::Sampling;
        sink.emit(Event::SamplingStarted(&self.target.without_arguments()));
        sink.raise_all(grant::notes(&self.request, &granted, &self.target));
        sink.raise_all(self.target_updates.isolated_cpus.note());
        if granted.request.analyses.has(Analysis::Calls) {
            sink.raise(&self.calls.note(granted.unit_costs.probe_hit));
        }
        if let Some(command) = self.target.command() {
            self.poller.await_command(command, granted.request.analyses);
        }
        let parked = self.command.launcher.as_mut().and_then(|launcher| launcher.parked.take());
        self.command.failure = parked.and_then(|it| it.release().err());
        if self.command.failure.is_some() {
            self.poller.mark_ended();
            // A mistyped command must not replace the previous recording.
            return Ok(());
        }
        let published = sink.recorder.publish().and_then(|()| sink.recorder.flush());

        let warning = |what, error| system_call_failed(what, error).severity(Severity::Warning);
        let start = Duration::from_nanos(time_ns);
        if let Err(error) = self.poller.start(&self.target, granted.request, start) {
            sink.raise(&warning("start a thread to read /proc", error));
        }
        match ControlSockets::open() {
            Ok(sockets) => sampling.sockets = Some(sockets),
            Err(error) => sink.raise(&warning("listen for safeprof stop", error)),
        }
        if let Some(name) = self.config.command().first()
            && granted.request.target == TargetKind::Processes
            && let Some(why) = program::protection(name)
        {
            let message = format!("{} runs without being profiled: {why}", name.display());
            sink.raise(&Diagnostic::new(Code::TargetProtected, message));
        }
        self.follow(&self.target.living(&[]));
        if let Err(failure) = published {
            self.finish_because(&failure);
        }
        Ok(())
    }

    /// Handles one control interval. The time spent here counts against the budget.
    fn on_interval(&mut self, interval: &Interval, supervisor: &mut Supervisor) {
        let Some(sampling) = &mut self.sampling else { return };
        let granted = sampling.granted;
        let record = sampling.tally.add(interval, &granted);
        let rotated = match &mut self.rotation {
            Some(rotation) => {
                rotation.add((interval, record), &granted, &mut self.workers, &mut self.sink)
            }
            None => {
                self.sink.recorder.unwritten.intervals.push(record);
                Ok(false)
            }
        };
        let counts = std::mem::take(&mut sampling.counts);
        if interval.activity != Activity::Delayed {
            self.sink.recorder.add_counts(counts);
        }
        let mut back_off = false;
        if self.phase == Phase::Finishing {
            // A supervisor that was busy may not have taken the first request.
            supervisor.finish();
        } else if self.command.failure.is_none() {
            let facts = Facts { granted: &granted, tally: &sampling.tally, workers: &self.workers };
            sampling.sample_check.after_interval(interval, &self.target, facts, &mut self.sink);
            sampling.host.throttled |= interval.throttled;
            back_off = self.flush_if_due();
        }
        match rotated {
            Ok(true) => self.crashes.start_over(),
            Ok(false) => {}
            Err(reason) => self.finish_because(&reason),
        }
        let sharers = self.target_updates.count_sharers(&granted, &mut self.sink);
        let helpers = self.sink.caller.helpers_time();
        supervisor.send(&Command::Ack { back_off, sharers, helpers }, &[]);
        self.target_updates.check_depth(supervisor, interval, &self.workers, &granted);
        self.target_updates.send_cpus(supervisor, &self.target, &self.workers, &granted);
        self.serve_control_sockets();
    }

    /// Writes a chunk, and checks on the target and the host. Returns whether to back off.
    fn flush_if_due(&mut self) -> bool {
        let Self { sampling: Some(sampling), target, workers, sink, .. } = self else {
            return false;
        };
        let Sampling { granted, tally, flushed_at, host, cpu_limits, sample_check, .. } = sampling;
        let elapsed = tally.elapsed().saturating_sub(*flushed_at);
        if elapsed < FLUSH_EVERY {
            return false;
        }
        *flushed_at = tally.elapsed();
        self.crashes.report_all(target, workers, sink);
        self.crashes.keep_to_budget(elapsed, granted.request.budget, sink);
        self.poller.move_readings_to(&mut sink.recorder);
        cpu_limits.record(target, &mut sink.recorder);
        let flushed = sink.recorder.flush();
        sample_check.warn_early(Facts { granted, tally, workers }, sink);
        sink.emit(Event::Progress(tally.progress(
            granted,
            workers.progress(),
            sink.recorder.size(),
        )));
        sink.raise_all(host.new_cpu(granted.method == Method::Task));

        let verdict = host.check(elapsed);
        let is_in_distress = verdict != Verdict::Healthy;
        match verdict {
            Verdict::Healthy => {}
            Verdict::BackOff(warning) => sink.raise_all(warning),
            Verdict::End(reason) => {
                sink.raise(&reason);
                self.finish();
            }
        }
        if let Err(reason) = flushed {
            self.finish_because(&reason);
        } else if self.target.attached_processes_have_ended() {
            self.stop(Stop::TargetEnded);
        } else if self.rotation.is_some() && self.target.cgroup_is_gone() {
            self.finish();
        }
        is_in_distress
    }

    fn on_exit(&mut self, exit: Exit) {
        self.command.exit = Some(exit);
        if let (Some(pid), Some(signal)) = (self.target.command(), exit.signal) {
            // The connector goes first, since it also has the faulting thread and the name.
            self.crashes.report_from_connector(&self.target, &self.workers, &mut self.sink);
            if let Some(crash) = self.crashes.died(pid, signal) {
                crashes::report(crash, &mut self.sink);
            }
        }
        self.finish();
    }

    fn follow(&mut self, processes: &[Process]) {
        for process in processes {
            self.crashes.follow(process);
            let pids = self.sink.recorder.add_namespace_pid(process.id);
            if let (Some(rotation), Some(pids)) = (&mut self.rotation, pids) {
                rotation.namespace_pids.insert(pids.pid, pids.inner_pid);
            }
        }
    }

    /// Answers `safeprof status` and `safeprof stop`.
    fn serve_control_sockets(&mut self) {
        let Some(Sampling { sockets: Some(sockets), granted, tally, .. }) = &mut self.sampling
        else {
            return;
        };
        sockets.answer_status_requests(|| {
            let recorder = &self.sink.recorder;
            let progress = tally.progress(granted, self.workers.progress(), recorder.size());
            let state = if self.phase > Phase::Sampling { "finishing" } else { progress.state };
            status(Progress { state, ..progress }, &self.target, recorder)
        });
        if sockets.is_asked_to_stop() {
            self.stop(Stop::Asked);
        }
    }

    fn stop(&mut self, why: Stop) {
        self.sink.emit(Event::Stopping(why));
        self.finish();
    }

    fn finish(&mut self) {
        self.phase = match self.phase {
            Phase::SettingUp | Phase::Over => Phase::Over,
            Phase::Sampling | Phase::Finishing => Phase::Finishing,
        };
    }

    fn finish_because(&mut self, reason: &Diagnostic) {
        self.sink.raise_once(reason);
        self.finish();
    }

    /// Finishes the file and waits for the command, once the supervisor is done.
    fn end(mut self) -> Exit {
        self.sink.emit(Event::SamplingEnded);
        self.poller.stop();
        self.wait_until(Some(WORKER_TIMEOUT), |it| it.workers.all_are_gone());
        self.workers.kill_the_rest();
        self.wait_until(Some(WORKER_TIMEOUT), |it| it.workers.all_are_gone());
        match (&self.command.failure, self.sampling.take()) {
            (Some(failure), _) => self.sink.emit(Event::Diagnostic(failure)),
            (None, Some(sampling)) => self.finish_recording(sampling),
            (None, None) => {}
        }
        self.crashes.stop();
        if self.target.is_launched() {
            self.wait_until(None, |it| it.command.exit.is_some());
        }
        self.command.exit.unwrap_or(Exit::with(0))
    }

    fn wait_until(&mut self, timeout: Option<Duration>, is_done: impl Fn(&Self) -> bool) {
        let began = Instant::now();
        while !is_done(self) && timeout.is_none_or(|timeout| began.elapsed() < timeout) {
            self.inbox.wait(timeout.map(|timeout| timeout.saturating_sub(began.elapsed())));
            if let Some(message) = self.inbox.take() {
                self.on_message(message);
            }
        }
    }

    fn finish_recording(&mut self, sampling: Sampling) {
        let Sampling { granted, tally, sample_check, sockets, end, .. } = sampling;
        let Self { target, workers, sink, command: Launched { exit, .. }, .. } = self;
        self.crashes.report_all(target, workers, sink);
        self.poller.move_readings_to(&mut sink.recorder);
        if let Some(mut rotation) = self.rotation.take() {
            return rotation.end_segment(end, &granted, workers, sink);
        }
        final_chunk::explain(
            Facts { granted: &granted, tally: &tally, workers },
            &sample_check,
            sink,
        );
        sink.raise_all(self.calls.shortcomings(workers.progress().forks));
        sink.raise_all(self.crashes.coverage_note(target, workers));
        if exit.is_some() || target.attached_processes_have_ended() {
            sink.raise_all(final_chunk::remaining_descendants(target, workers));
        }
        if let Err(failure) =
            sink.recorder.finish(final_chunk::record(end, workers.progress(), *exit))
        {
            sink.raise_once(&failure);
        }
        sink.recorder.release();
        // Closing the sockets is how `safeprof stop` learns that the recording is finished.
        drop(sockets);

        let path = sink.recorder.path().to_owned();
        sink.emit(Event::Recorded(Summary {
            path: &path,
            progress: tally.progress(&granted, workers.progress(), sink.recorder.size()),
            has_crashes: self.crashes.has_seen_any(),
            command_runs_on: exit.is_none() && target.is_launched(),
        }));
    }
}

fn status(progress: Progress, target: &Target, recorder: &Recorder) -> Status {
    let output = std::path::absolute(recorder.path()).unwrap_or_else(|_| recorder.path().into());
    Status {
        state: progress.state.into(),
        target: target.without_arguments(),
        output: output.to_string_lossy().into(),
        elapsed_s: progress.elapsed.as_millis() as f64 / 1e3,
        samples: progress.samples,
        overhead_pct: (progress.overhead_pct * 1e3).round() / 1e3,
        budget_pct: f64::from(progress.budget.ppm()) / 1e4,
        size_bytes: progress.size_bytes,
    }
}

/// Uses the last logged error as the cause if the worker exited by itself.
fn with_log(diagnostic: Diagnostic, fault: &Fault, supervisor: &Supervisor) -> Diagnostic {
    match (fault, &supervisor.last_logged) {
        (Fault::WorkerLost { why: WorkerEnd::Exit(_), .. }, Some(line)) => diagnostic.cause(line),
        _ => diagnostic,
    }
}
