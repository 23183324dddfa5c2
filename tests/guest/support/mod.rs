//! What the guest tests share: users, settings, cgroups, and proof that nothing is left behind.

mod agent;
pub mod cgroup;
mod cluster;
mod collection;
mod container;
mod docker;
mod eavesdropper;
mod guest;
mod lease;
mod reset;
pub mod setting;
mod state;
mod user;

use rustix::process::Signal;

use crate::harness::Process;

pub use agent::{AGENT, Agent, STORE};
pub use cluster::Cluster;
pub use collection::Collection;
pub use container::{Container, ROOTFS, make_rootfs};
pub use docker::Docker;
pub use eavesdropper::Eavesdropper;
pub use guest::Guest;
pub use lease::Lease;
pub use state::{HostState, bpf_objects, processes, within_the_promised_time};
pub use user::{AS_MEMBER, Level, User, WITHOUT_SYS_ADMIN};

pub const BIN: &str = "/guest/bin";
pub const WORK: &str = "/guest/work";
pub const POLICY: &str = "/etc/safeprof/policy.toml";
pub const INSTALLED: &str = "/usr/local/libexec/safeprof";

/// Emulation makes samples so expensive that the usual budget would leave few of them.
pub const COLLECT: &str = "/guest/bin/safeprof collect --max-overhead 100% --frequency 199";

pub const SUPERVISOR: &str = "safeprof-superv";
pub const WORKER: &str = "safeprof-worker";
pub const GUARDIAN: &str = "safeprof-guard";

/// Kills processes so that none of them can react to the death of another.
pub fn kill_together(processes: &[&Process]) {
    for signal in [Signal::STOP, Signal::KILL] {
        processes.iter().for_each(|process| process.signal(signal));
    }
    processes.iter().for_each(|process| process.wait_until_ended());
}
