//! The set-up of a collection: every step from an untrusted request to open events.

use std::time::Duration;

use safeprof_policy::admin::Rights;
use safeprof_policy::{Grant, Level, Method, Request, TargetKind};
use safeprof_protocol::TaskId;
use safeprof_protocol::audit::{self, Event};
use safeprof_protocol::control::{
    FILE_RESERVE_BYTES, Granted, MAX_NAMED_PROCESSES, Notice, Target,
};
use safeprof_protocol::fault::{During, Fault, Step};
use safeprof_protocol::worker::Setup;

use super::commands::Requests;
use super::listing::Listing;
use super::mappings::Mappings;
use super::revocation::Revocation;
use super::{Collection, Files};
use crate::cgroups::{self, WorkerCgroup};
use crate::front_end::FrontEnd;
use crate::perf::{self, Opener};
use crate::sampling::{Sampler, State};
use crate::worker::{Limits, WorkerProcess};
use crate::{clock, granting, kernel, watchdog};

const FIRST_ATTACH_TIMEOUT: Duration = Duration::from_secs(10);

/// A request for a collection, as it came from the front end. None of it is trusted.
pub struct Job {
    pub request: Request,
    pub target: Target,
    pub files: Files,
    pub verbose: bool,
}

/// Sets up a collection. It returns with events open on the target and sampling disabled.
pub(super) fn start<'a>(
    opener: Opener<'a>,
    front_end: &'a mut FrontEnd,
    Job { request, target, files, verbose }: Job,
    rights: Rights,
) -> Result<Collection<'a>, Fault> {
    let Opener { privilege, host, .. } = opener;

    // 1. The policy and the hard limits turn the request into a grant, or refuse it.
    let machine = kernel::describe(privilege.level()).during(Step::ReadHost)?;
    let grant = safeprof_policy::decide(request, machine, &rights)?;

    // 2. The target must be of the kind that was granted, and the caller must have ptrace access.
    let Files { recording, mut cgroup } = files;
    for &process in named_processes(&target, grant.target, cgroup.is_some())? {
        if privilege.level() != Level::Root && perf::is_forbidden(process) {
            return Err(Fault::Forbidden(process));
        }
    }

    // 3. The collection takes a slot, and is audited. Nothing has been opened or changed before.
    let slot = granting::take_slot(host, &rights)?;
    granting::audit_grant(host, front_end, audit::collection(&grant))?;
    watchdog::start().during(Step::Startup)?;

    // 4. The worker starts without privilege, and enters its sandbox while we go on.
    let limits = Limits {
        memory_bytes: grant.worker_memory_bytes,
        file_bytes: grant.file_bytes.saturating_sub(FILE_RESERVE_BYTES),
    };
    let worker_cgroup = WorkerCgroup::make(privilege, host, limits.memory_bytes);
    let process = WorkerProcess::start(privilege, host, limits, worker_cgroup)?;

    // 5. A command that is to have a cgroup of its own is moved into one.
    let parked = if let Target::Parked { pid, .. } = target { Some(pid) } else { None };
    let enclosed = parked.filter(|_| grant.target == TargetKind::NewCgroup);
    if let Some(command) = enclosed {
        cgroup =
            Some(cgroups::move_to_new_cgroup(privilege, host, command).during(Step::MakeCgroup)?);
    }

    // 6. Calibration chooses the method and the rates, and the rings are mapped.
    let (sampler, granted) = Sampler::prepare(opener, (grant, rights), cgroup)?;
    if grant.method.is_none() {
        host.audit.write(&Event::Method { method: granted.method.to_string() });
        host.audit.check()?;
    }
    front_end.notify(&Notice::Granted(Box::new(granted)));

    // 7. The worker gets the recording and the rings, once it reports that it is sandboxed.
    let setup = worker_setup(&grant, &granted, limits, parked, verbose);
    let off_cpu = grant.analyses.samples_off_cpu();
    let mut workers = process.set_up(setup, recording, off_cpu, sampler.rings(), front_end)?;
    if setup.preloads_kernel_symbols {
        workers.worker().wait_until_ready();
    }

    // 8. The events are opened. Access to each listed thread is checked again as it is attached.
    let mut collection = Collection {
        sampler,
        workers,
        listing: Listing::new(&target),
        mappings: Mappings::new(grant.target, &granted.rights),
        requests: Requests { ending: None, back_off: false, sharers: 1, helpers: Duration::ZERO },
        front_end,
        host,
        grant,
        revocation: Revocation::new(machine),
        _slot: slot,
    };
    collection.sampler.trace_disks()?;
    collection.sampler.open(collection.workers.worker())?;
    if let Some(command) = enclosed {
        collection.sampler.admit_command(command)?;
    }
    collection.attach(clock::now() + FIRST_ATTACH_TIMEOUT)?;
    if collection.listing.is_pending() && collection.requests.ending.is_none() {
        Err(Fault::AttachTooSlow)
    } else if collection.sampler.is_any(State::Closed) || collection.listing.is_pending() {
        Err(Fault::TargetGone)
    } else {
        Ok(collection)
    }
}

/// The processes that the request names. Fails if the target is not of the granted kind.
fn named_processes(
    target: &Target,
    kind: TargetKind,
    has_cgroup: bool,
) -> Result<&[TaskId], Fault> {
    match (target, kind, has_cgroup) {
        (Target::Parked { pid, .. }, TargetKind::Processes | TargetKind::NewCgroup, false) => {
            Ok(std::slice::from_ref(pid))
        }
        (Target::Processes(pids), TargetKind::Processes, false)
            if pids.len() <= MAX_NAMED_PROCESSES =>
        {
            Ok(pids)
        }
        (Target::Cgroup, TargetKind::Cgroup, true) => Ok(&[]),
        (Target::System, TargetKind::System, false) => Ok(&[]),
        _ => Err(Fault::OutOfOrder),
    }
}

fn worker_setup(
    grant: &Grant,
    granted: &Granted,
    limits: Limits,
    parked: Option<TaskId>,
    verbose: bool,
) -> Setup {
    Setup {
        generation: 0,
        budget: grant.budget,
        cpus: granted.cpus,
        ring_bytes: granted.ring_bytes,
        stack_copy_bytes: granted.stack_copy_bytes,
        waits_for_sideband: granted.method == Method::Cpu,
        kernel_symbols: granted.kernel_stacks,
        // Loading kernel symbols while sampling would use many seconds' worth of a small budget.
        preloads_kernel_symbols: granted.method == Method::Cpu,
        memory_limit: limits.memory_bytes,
        file_limit: limits.file_bytes,
        segments: grant.segments,
        parked,
        verbose,
    }
}
