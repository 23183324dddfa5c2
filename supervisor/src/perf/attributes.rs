//! Builds every `perf_event_attr` that the supervisor can open. No field comes from outside
//! unchecked.

use std::fs::File;
use std::io;

use perf_event::events::{Hardware, Software, Tracepoint};
use perf_event::{Builder, Clock, Counter, SampleFlag};
use safeprof_policy::lease::Setting;
use safeprof_policy::pmu::Code;
use safeprof_policy::rates::Rates;
use safeprof_policy::{Event, Level};
use safeprof_protocol::TaskId;
use safeprof_protocol::worker::{FAULT_STACK_BYTES, SAMPLED_REGISTERS};

use crate::host::Host;
use crate::kernel;
use crate::privilege::{self, Privilege};
use crate::watchdog::Watched;

/// The configuration of the sampling events: what is sampled, and how often at the full rate.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// Whether CPU time is sampled at all.
    pub samples_cpu: bool,
    pub wakes_worker: bool,
    pub event: Event,
    pub kernel_stacks: bool,
    /// Whether each CPU sample has the id of its task's cgroup.
    pub tells_cgroups: bool,
    pub rates: Rates,
    /// The most that the event can count in a second. The period is derived from it, so the
    /// frequency is never exceeded.
    pub top_counts_per_second: f64,
    /// The event's measured count per second.
    pub counts_per_second: f64,
}

impl Sampling {
    /// The `sample_period`, in the event's own unit.
    pub fn period(&self) -> u64 {
        (self.top_counts_per_second / f64::from(self.rates.cpu_hz)).ceil() as u64
    }
}

/// An event that only some analyses need.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AnalysisEvent {
    /// Samples a stack each time that a task is switched out.
    Switches,
    /// Samples stacks at page faults, in frequency mode.
    FaultStacks,
    /// Samples a stack at every page fault, for calibration.
    EveryFault,
    /// Samples page faults after they are handled, when the page size is known.
    FaultSizes { are_major: bool, has_page_size: bool },
    /// Samples a hardware counter.
    Sampled(Code),
    /// Counts a member of the top-down group.
    TopDown { code: Code, leads: bool },
    /// Counts a uprobe, by its tracefs id. Only a tracefs probe can be inherited: an event of the
    /// `uprobe` PMU rereads its path in each task that forks, and so makes the fork fail.
    Probe { id: u64, stays_with_task: bool },
    /// Records every hit of a tracepoint, by its tracefs id.
    Trace(u64),
}

/// The purpose of a perf event, which determines its attributes.
#[derive(Clone, Copy)]
pub enum Role {
    /// A dummy event that owns a ring buffer and records nothing, so its descriptor is safe to hand
    /// to the worker.
    Ring {
        wake_at_bytes: u32,
    },
    /// Takes the CPU samples, and is disabled and enabled to stay within the budget.
    Sampler(Sampling),
    /// A sampler for a whole CPU. It must get its BPF filter before it is enabled.
    FilteredClock(Sampling),
    /// Writes mmap, comm and fork records, which a disabled sampler would not.
    Tracker,
    /// Writes switch, fork and mmap records for the supervisor to count, so that it need not trust
    /// the worker.
    Meter {
        of_switches: bool,
    },
    /// A dummy event whose `time_enabled` is the CPU time of its tasks.
    Clock,
    AnalysisEvent(AnalysisEvent, Sampling),
}

/// What an event monitors: the `pid` argument of `perf_event_open`, and whether it is inherited.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// The calling thread and the tasks that it creates.
    Supervisor,
    /// A thread and the tasks that it creates.
    Thread(TaskId),
    /// A thread, without inheritance.
    ThreadAlone(TaskId),
    Cgroup(&'a File),
    System,
}

/// The context for calling `perf_event_open`. Events are opened disabled, except members of a
/// group.
#[derive(Clone, Copy)]
pub struct Opener<'a> {
    pub privilege: &'a Privilege,
    pub host: &'a Host<'a>,
    pub cpus: &'a [usize],
}

impl Opener<'_> {
    /// Opens an event. With no `cpu`, it follows its tasks to every CPU, and can have no ring
    /// buffer.
    pub fn open(
        &self,
        role: Role,
        subject: Subject,
        cpu: impl Into<Option<usize>>,
    ) -> io::Result<Watched<Counter>> {
        self.open_in(None, role, subject, cpu.into())
    }

    /// Opens the dummy event that owns a ring buffer. It has no overhead, so the watchdog leaves it
    /// open.
    pub fn open_ring(
        &self,
        wake_at_bytes: u32,
        subject: Subject,
        cpu: usize,
    ) -> io::Result<Counter> {
        self.build(None, Role::Ring { wake_at_bytes }, subject, Some(cpu))
    }

    /// Opens an event, in the group of `leader` if there is one. It then counts whenever the leader
    /// does.
    pub fn open_in(
        &self,
        leader: Option<&mut Counter>,
        role: Role,
        subject: Subject,
        cpu: Option<usize>,
    ) -> io::Result<Watched<Counter>> {
        self.build(leader, role, subject, cpu).map(Watched::new)
    }

    fn build(
        &self,
        mut leader: Option<&mut Counter>,
        role: Role,
        subject: Subject,
        cpu: Option<usize>,
    ) -> io::Result<Counter> {
        let mut event = Builder::new(Software::DUMMY);
        // A redirected event must use the same clock as the owner of its ring buffer.
        event.clockid(Clock::MONOTONIC).exclude_callchain_kernel(true);
        if let Some(cpu) = cpu {
            event.one_cpu(cpu);
        }
        match subject {
            Subject::Supervisor => event.inherit(!matches!(role, Role::Ring { .. })),
            Subject::Thread(thread) => event.observe_pid(thread.as_raw()).inherit(true),
            Subject::ThreadAlone(thread) => event.observe_pid(thread.as_raw()),
            Subject::Cgroup(directory) => event.observe_cgroup(directory),
            Subject::System => event.any_pid(),
        };
        match role {
            Role::Ring { wake_at_bytes } => event.wakeup_watermark(wake_at_bytes as usize),
            Role::Sampler(sampling) => sampler(&mut event, sampling),
            // The filter must see ticks in the kernel too, to count them. With `sample_id_all`, a
            // throttle record would reveal whichever task was running.
            Role::FilteredClock(sampling) => {
                sampler(&mut event, sampling).include_kernel().sample_id_all(false)
            }
            Role::Tracker => with_sample_id(&mut event)
                .mmap(true)
                .mmap2(true)
                .comm(true)
                .comm_exec(true)
                .task(true),
            Role::Meter { of_switches } => event.mmap(true).task(true).context_switch(of_switches),
            Role::Clock => &mut event,
            Role::AnalysisEvent(which, sampling) => analysis_event(&mut event, which, sampling),
        }
        .enabled(leader.is_some());
        self.host.heartbeat();
        let mut open = || {
            self.privilege.with(privilege::TO_OPEN_EVENTS, || match &mut leader {
                Some(leader) => event.build_with_group(&mut **leader),
                None => event.build(),
            })
        };
        match open() {
            Err(error)
                if error.raw_os_error() == Some(libc::EACCES) && self.lower_paranoid(subject) =>
            {
                open()
            }
            outcome => outcome,
        }
    }

    /// Lowers `perf_event_paranoid` for root without `CAP_SYS_ADMIN`, and returns whether it did.
    /// Code that opens events must release the sysctl before any wait.
    fn lower_paranoid(&self, subject: Subject) -> bool {
        let is_wide = matches!(subject, Subject::Cgroup(_) | Subject::System);
        let needed = if is_wide && !self.privilege.may_observe_all() { 0 } else { 2 };
        self.privilege.level() == Level::Root
            && kernel::read_number(kernel::path_of(Setting::Paranoid))
                .is_ok_and(|now: i32| now > needed)
            && self.host.may_write(Setting::Paranoid).is_ok()
            && self.host.hold(Setting::Paranoid, needed).is_ok()
    }
}

fn with_sample_id<'b, 'a>(event: &'b mut Builder<'a>) -> &'b mut Builder<'a> {
    event.sample(SampleFlag::TID | SampleFlag::TIME).sample_id_all(true)
}

fn sampler<'b, 'a>(event: &'b mut Builder<'a>, sampling: Sampling) -> &'b mut Builder<'a> {
    match sampling.event {
        // Some PMUs refuse `exclude_idle`, and an idle CPU counts no cycles anyway.
        Event::CpuClock => event.event(Software::CPU_CLOCK).exclude_idle(true),
        Event::Cycles => event.event(Hardware::CPU_CYCLES),
    };
    let cgroup = if sampling.tells_cgroups { SampleFlag::CGROUP } else { SampleFlag::empty() };
    with_stacks(event, sampling).sample(cgroup).sample_period(sampling.period())
}

fn analysis_event<'b, 'a>(
    event: &'b mut Builder<'a>,
    analysis_event: AnalysisEvent,
    sampling: Sampling,
) -> &'b mut Builder<'a> {
    let Rates { stacks_hz, fault_sizes_hz, .. } = sampling.rates;
    // The kernel part of a page fault's stack is much the same each time, so it is left out.
    let of_fault = |event| with_stacks(event, sampling).exclude_callchain_kernel(true);
    match analysis_event {
        AnalysisEvent::Switches => {
            with_stacks(event.event(Software::CONTEXT_SWITCHES), sampling).sample_period(1)
        }
        AnalysisEvent::FaultStacks => {
            of_fault(event.event(Software::PAGE_FAULTS)).sample_frequency(stacks_hz.into())
        }
        AnalysisEvent::EveryFault => of_fault(event.event(Software::PAGE_FAULTS)).sample_period(1),
        AnalysisEvent::FaultSizes { are_major, has_page_size } => {
            let which =
                if are_major { Software::PAGE_FAULTS_MAJ } else { Software::PAGE_FAULTS_MIN };
            let size = if has_page_size { SampleFlag::DATA_PAGE_SIZE } else { SampleFlag::empty() };
            of_fault(event.event(which))
                .exclude_callchain_user(true)
                .wakeup_events(0)
                .sample(SampleFlag::ADDR | SampleFlag::PERIOD | size)
                .sample_stack_user(FAULT_STACK_BYTES)
                .sample_frequency(fault_sizes_hz.into())
        }
        AnalysisEvent::Sampled(code) => with_stacks(hardware(event, code), sampling)
            .sample(SampleFlag::PERIOD)
            .sample_frequency(stacks_hz.into()),
        AnalysisEvent::TopDown { code, .. } => {
            hardware(event, code).exclude_kernel(!sampling.kernel_stacks)
        }
        AnalysisEvent::Probe { id, stays_with_task } => {
            // The kernel never swaps the events of tasks that have inherited one with these flags.
            if stays_with_task {
                event.sample(SampleFlag::READ | SampleFlag::TID);
            }
            event.event(Tracepoint::with_id(id)).include_kernel()
        }
        AnalysisEvent::Trace(id) => with_sample_id(event.event(Tracepoint::with_id(id)))
            .include_kernel()
            .sample(SampleFlag::IDENTIFIER | SampleFlag::RAW)
            .sample_period(1),
    }
}

fn hardware<'b, 'a>(event: &'b mut Builder<'a>, code: Code) -> &'b mut Builder<'a> {
    let attributes = event.attrs_mut();
    attributes.type_ = code.pmu_type;
    [attributes.config, attributes.config1, attributes.config2] = code.config;
    event
}

fn with_stacks<'b, 'a>(event: &'b mut Builder<'a>, sampling: Sampling) -> &'b mut Builder<'a> {
    if sampling.kernel_stacks {
        event.include_kernel().exclude_callchain_kernel(false);
    }
    with_sample_id(event)
        .sample(SampleFlag::IDENTIFIER | SampleFlag::CALLCHAIN)
        .sample(SampleFlag::REGS_USER | SampleFlag::STACK_USER)
        .wakeup_events(sampling.wakes_worker.into())
        .sample_regs_user(SAMPLED_REGISTERS)
        .sample_stack_user(sampling.rates.stack_copy_bytes)
}
