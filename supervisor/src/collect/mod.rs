//! A collection from start to end: set-up, the control loop, and finishing the recording.

mod commands;
mod control;
mod files;
mod finish;
mod listing;
mod mappings;
mod revocation;
mod start;

use std::fs::File;
use std::time::Duration;

use nix::unistd::Pid;
use safeprof_policy::Grant;
use safeprof_policy::admin::Rights;
use safeprof_procfs::host::online_cpus;
use safeprof_protocol::control::{Ending, Notice};
use safeprof_protocol::fault::{During, Fault, Step};

use self::commands::Requests;
pub use self::files::Files;
use self::listing::Listing;
use self::mappings::Mappings;
use self::revocation::Revocation;
pub use self::start::Job;
use crate::front_end::FrontEnd;
use crate::host::Host;
use crate::perf::Opener;
use crate::sampling::Sampler;
use crate::worker::WorkerManager;
use crate::{clock, watchdog};

/// A running collection.
struct Collection<'a> {
    // Fields are dropped in this order, and sampling must be the first thing to end.
    sampler: Sampler<'a>,
    workers: WorkerManager<'a>,
    listing: Listing,
    mappings: Mappings,
    requests: Requests,
    front_end: &'a mut FrontEnd,
    host: &'a Host<'a>,
    grant: Grant,
    revocation: Revocation,
    _slot: Option<File>,
}

pub fn run<'a>(
    host: &'a Host<'a>,
    front_end: &mut FrontEnd,
    job: Job,
    rights: Rights,
) -> Result<Notice, Fault> {
    let cpus = online_cpus().during(Step::ReadHost)?;
    let opener = Opener { privilege: host.privilege, host, cpus: &cpus };
    let collection = start::start(opener, front_end, job, rights);
    if watchdog::take_fired() {
        return Err(Fault::Blocked);
    }
    let mut collection = collection?;
    let startup_cost = collection.own_cpu_time();

    watchdog::end_set_up();
    host.set_in_control_loop(true);
    let ending = collection.run_control_loop();
    let Collection { sampler, workers, front_end, .. } = &mut collection;
    sampler.end(workers.worker(), || {
        host.heartbeat();
        front_end.notify(&Notice::Alive);
    });
    host.set_in_control_loop(false);
    let ending = ending.unwrap_or_else(|fault| {
        front_end.warn(fault);
        Ending::Failed
    });

    // Finish the recording even if this fails. The final restore tries again.
    host.release_settings().during(Step::RestoreHost).unwrap_or_else(|fault| front_end.warn(fault));
    let cost_while_sampling = collection.own_cpu_time();
    if let Err(fault) = collection.finish() {
        collection.front_end.warn(fault);
    }
    let finish_cost = collection.own_cpu_time().saturating_sub(cost_while_sampling);
    Ok(Notice::Finished {
        ending,
        startup_cost_ns: clock::nanoseconds(startup_cost),
        finish_cost_ns: clock::nanoseconds(finish_cost),
    })
}

impl Collection<'_> {
    /// The CPU time of the supervisor, the front end with its helpers, and the workers.
    fn own_cpu_time(&self) -> Duration {
        let processes = [Pid::this(), self.front_end.pid()];
        processes.into_iter().filter_map(clock::cpu_time).sum::<Duration>()
            + self.workers.cpu_time()
            + self.requests.helpers
    }
}
