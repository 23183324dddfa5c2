//! The worker's sandbox, which it enters in two steps. [`restrict`] drops capabilities, sets
//! resource limits and applies Landlock while there is one thread; later threads inherit all that.
//! The seccomp filter is installed once all threads run, so that it need not allow `clone`.

mod filter;
mod libc_setup;
mod rules;

use std::io;
use std::sync::OnceLock;

use caps::CapSet;
use landlock::{
    ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};

/// Enough for a ring on each of the kernel's maximum of 8,192 CPUs, and for the open modules.
const MAX_DESCRIPTORS: u64 = 16_384;

static DESCRIPTOR_LIMIT: OnceLock<u64> = OnceLock::new();

/// A failure to enter the sandbox.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("dropping capabilities failed: {0}")]
    DropCapabilities(#[from] caps::errors::CapsError),
    #[error("capabilities are left in the {0:?} set")]
    CapabilitiesLeft(CapSet),
    #[error("it must not run as root")]
    Root,
    #[error("prctl({0}) failed: {1}")]
    Prctl(&'static str, Errno),
    #[error("setting the limit {0:?} failed: {1}")]
    Limit(Resource, Errno),
    #[error("setting up the C library failed: {0}")]
    Libc(io::Error),
    #[error("Landlock failed: {0}")]
    Landlock(#[from] RulesetError),
    #[error("the seccomp filter failed: {0}")]
    Seccomp(#[from] seccompiler::Error),
}

/// Proof that the first step is done. The seccomp filter is still to be installed.
#[must_use = "system calls are not filtered yet"]
pub struct Restricted {
    landlock: bool,
}

/// Proof that the sandbox is complete. `landlock` says whether the kernel enforces Landlock.
pub struct Confined {
    pub landlock: bool,
}

/// The first step of the sandbox. Call it while the process has one thread.
pub fn restrict() -> Result<Restricted, Error> {
    let prctl = |name, outcome: Result<(), Errno>| outcome.map_err(|why| Error::Prctl(name, why));
    prctl("PR_SET_DUMPABLE", process::set_dumpable_behavior(DumpableBehavior::NotDumpable))?;
    prctl("PR_SET_NO_NEW_PRIVS", rustix::thread::set_no_new_privs(true))?;
    prctl("PR_SET_NAME", rustix::thread::set_name(c"safeprof-worker"))?;
    drop_capabilities()?;
    refuse_root()?;
    set_limits()?;
    // The keys of hash maps come from `getrandom` at their first use, which the filter forbids.
    let _ = std::hash::RandomState::new();
    libc_setup::apply().map_err(Error::Libc)?;
    Ok(Restricted { landlock: deny_all_with_landlock()? })
}

impl Restricted {
    pub fn filter_system_calls(self) -> Result<Confined, Error> {
        seccompiler::apply_filter_all_threads(&filter::compile()?)?;
        Ok(Confined { landlock: self.landlock })
    }
}

/// The worker's `RLIMIT_NOFILE`. It is cached, since the filter forbids `getrlimit`.
pub fn descriptor_limit() -> u64 {
    *DESCRIPTOR_LIMIT.get_or_init(|| {
        let hard = process::getrlimit(Resource::Nofile).maximum;
        hard.unwrap_or(u64::MAX).min(MAX_DESCRIPTORS)
    })
}

/// Clears all capabilities. The kernel clears the ambient set along with these three.
fn drop_capabilities() -> Result<(), Error> {
    for set in [CapSet::Effective, CapSet::Inheritable, CapSet::Permitted] {
        caps::clear(None, set)?;
        if !caps::read(None, set)?.is_empty() {
            return Err(Error::CapabilitiesLeft(set));
        }
    }
    Ok(())
}

/// Fails under uid 0, which owns the system's files even without capabilities. After an exec the
/// saved uid equals the effective one, so only two need checking.
fn refuse_root() -> Result<(), Error> {
    if !process::getuid().is_root() && !process::geteuid().is_root() {
        return Ok(());
    }
    let uid_map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    if root_is_another_user_outside(&uid_map) { Ok(()) } else { Err(Error::Root) }
}

fn root_is_another_user_outside(uid_map: &str) -> bool {
    uid_map.lines().any(|line| {
        let mut ids = line.split_whitespace().map(str::parse::<u32>);
        matches!((ids.next(), ids.next()), (Some(Ok(0)), Some(Ok(1..))))
    })
}

fn set_limits() -> Result<(), Error> {
    let limits = [
        // A core file would hold copies of the target's stacks.
        (Resource::Core, 0),
        (Resource::Msgqueue, 0),
        (Resource::Nice, 0),
        (Resource::Rtprio, 0),
        (Resource::Nofile, descriptor_limit()),
    ];
    limits.into_iter().try_for_each(|(resource, limit)| {
        process::setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })
            .map_err(|errno| Error::Limit(resource, errno))
    })
}

/// Denies all that Landlock can restrict, by a ruleset without rules. Returns whether the kernel
/// enforces any of it.
fn deny_all_with_landlock() -> Result<bool, RulesetError> {
    let newest = ABI::V10;
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(newest))?
        .handle_access(AccessNet::from_all(newest))?
        .scope(Scope::from_all(newest))?
        .create()?
        .restrict_self()?;
    Ok(status.ruleset != RulesetStatus::NotEnforced)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_is_accepted_only_where_it_maps_to_another_user() {
        assert!(root_is_another_user_outside("   0   1000   1\n   1   100000   65536\n"));
        assert!(!root_is_another_user_outside("   0   0   4294967295\n"));
        assert!(!root_is_another_user_outside("   1   100000   65536\n   0   0   1\n"));
        assert!(!root_is_another_user_outside(""));
    }
}
