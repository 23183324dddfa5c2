//! Drops root's privileges in the front end during a collection. Ids and capabilities are per
//! thread, so each thread drops its own, and keeps only the capabilities that its job needs.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::sync_channel;

use landlock::{
    ABI, Access, AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
};
use nix::unistd::{geteuid, setfsuid};
use rustix::thread::{
    CapabilitySet as Set, CapabilitySets, capabilities, set_capabilities, set_keep_capabilities,
};

use crate::host::invoker;

/// A reason to keep a capability. [`Need::weakest_capability`] maps each to one.
#[derive(Clone, Copy)]
pub enum Need {
    /// Reading another user's maps, root directory, system calls, memory and I/O counters.
    Inspect,
    /// Reading programs and `/proc` files that the invoker may not read.
    Read,
    /// Opening deleted files through `/proc/PID/map_files`.
    MapFiles,
    /// Reading `/proc/PID/stack`.
    KernelStacks,
    /// Signalling the command, a hung supervisor or a leftover worker.
    Signal,
    /// Subscribing to the process connector, before Linux 6.6.
    ProcConnector,
    /// Starting a worker with an unused uid and gid, when root's agent seals a segment, or
    /// taking the file system uid of a store's owner.
    SetUid,
    SetGid,
}

pub const TO_INSPECT: &[Need] = &[Need::Inspect, Need::Read];
pub const TO_OPEN_FILES: &[Need] = &[Need::Inspect, Need::Read, Need::MapFiles];
pub const TO_SAMPLE_OFF_CPU: &[Need] = &[Need::Inspect, Need::Read, Need::KernelStacks];
pub const TO_SIGNAL: &[Need] = &[Need::Signal];
pub const TO_USE_PROC_CONNECTOR: &[Need] = &[Need::ProcConnector];
pub const TO_RUN_A_WORKER: &[Need] = &[Need::SetUid, Need::SetGid, Need::Signal];
/// The main thread starts a broker thread for each new worker, so it must keep what those inherit.
const OF_MAIN_THREAD: &[&[Need]] = &[TO_OPEN_FILES, TO_SIGNAL, TO_USE_PROC_CONNECTOR];

impl Need {
    /// The weakest permitted capability that meets this need. A container or an old kernel may
    /// offer only a stronger one.
    fn weakest_capability(self, permitted: Set) -> Option<Set> {
        let choices: &[Set] = match self {
            Self::Inspect => &[Set::SYS_PTRACE],
            Self::Read => &[Set::DAC_READ_SEARCH, Set::DAC_OVERRIDE],
            Self::MapFiles => &[Set::CHECKPOINT_RESTORE, Set::SYS_ADMIN],
            Self::KernelStacks => &[Set::SYS_ADMIN],
            Self::Signal => &[Set::KILL],
            Self::ProcConnector => &[Set::NET_ADMIN],
            Self::SetUid => &[Set::SETUID],
            Self::SetGid => &[Set::SETGID],
        };
        choices.iter().copied().find(|&choice| permitted.contains(choice))
    }
}

fn capabilities_for(needs: &[Need], permitted: Set) -> Set {
    needs.iter().filter_map(|need| need.weakest_capability(permitted)).collect()
}

/// Under sudo, drops the main thread's root ids and its effective capabilities. `for_now` stays
/// permitted for a thread that is about to be started, and the next call drops it.
pub fn drop_root(for_now: &[Need]) -> io::Result<()> {
    if invoker::ids().is_none() {
        return Ok(());
    }
    leave_root()?;
    let kept = [&OF_MAIN_THREAD.concat(), for_now].concat();
    keep(&kept, &[])?;
    // With `hidepid`, even a process's name and parent take a capability.
    if File::open("/proc/1/stat").is_err() {
        keep(&kept, &[Need::Inspect])?;
    }
    Ok(())
}

/// Drops this thread's root ids under sudo, and all its capabilities but those for `needs`.
pub fn confine(needs: &[Need]) -> io::Result<()> {
    leave_root()?;
    keep(needs, needs)
}

/// Starts a thread that is confined before it does anything.
pub fn spawn(needs: &'static [Need], job: impl FnOnce() + Send + 'static) -> io::Result<()> {
    spawn_after(|| confine(needs), job)
}

/// Starts a thread that has no capability, and opens files as the owner of `directory`. That may be
/// root, so Landlock lets it open only what is there, and only for reading.
pub fn spawn_reader_of(directory: File, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let confine = move || {
        confine(&[Need::SetUid])?;
        setfsuid(directory.metadata()?.uid().into());
        keep(&[], &[])?;
        allow_only_reading(&directory).map_err(io::Error::other)
    };
    spawn_after(confine, job)
}

fn allow_only_reading(directory: &File) -> Result<(), RulesetError> {
    let reading = PathBeneath::new(directory, AccessFs::ReadFile | AccessFs::ReadDir);
    let rules = Ruleset::default().handle_access(AccessFs::from_all(ABI::V5))?.create()?;
    rules.add_rule(reading)?.restrict_self().map(drop)
}

fn spawn_after(
    confine: impl FnOnce() -> io::Result<()> + Send + 'static,
    job: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    let (sender, outcome) = sync_channel(1);
    std::thread::Builder::new().spawn(move || {
        let confined = confine();
        let may_go_on = confined.is_ok();
        if sender.send(confined).is_ok() && may_go_on {
            job();
        }
    })?;
    outcome.recv().map_err(io::Error::other)?
}

/// Runs `call` with the capabilities for `needs` raised, as far as this thread still has them.
pub fn with<T>(needs: &[Need], call: impl FnOnce() -> T) -> T {
    let Ok(before) = capabilities(None) else { return call() };
    let effective = before.effective | capabilities_for(needs, before.permitted);
    if effective == before.effective
        || set_capabilities(None, CapabilitySets { effective, ..before }).is_err()
    {
        return call();
    }
    let outcome = call();
    // Aborting is safer than going on with a capability that should have been lowered.
    if set_capabilities(None, before).is_err() {
        std::process::abort();
    }
    outcome
}

/// Whether this thread has a capability that meets `need`.
pub fn has(need: Need) -> bool {
    capabilities(None).is_ok_and(|sets| need.weakest_capability(sets.permitted).is_some())
}

/// Whether we can open more than an ordinary user, as root and the agent's service can.
pub fn exceeds_a_user() -> bool {
    invoker::started_as().is_root() || has(Need::Inspect) || has(Need::Read)
}

/// Runs `call` with an empty effective set.
pub fn without<T>(call: impl FnOnce() -> T) -> io::Result<T> {
    let before = capabilities(None)?;
    set_capabilities(None, CapabilitySets { effective: Set::empty(), ..before })?;
    let outcome = call();
    set_capabilities(None, before)?;
    Ok(outcome)
}

/// Changes the ids. The permitted capabilities survive that, so that `keep` can choose from them.
fn leave_root() -> io::Result<()> {
    if invoker::ids().is_none() || !geteuid().is_root() {
        return Ok(());
    }
    set_keep_capabilities(true)?;
    invoker::take_their_ids()?;
    set_keep_capabilities(false)?;
    Ok(nix::sys::prctl::set_dumpable(false)?)
}

fn keep(permitted: &[Need], effective: &[Need]) -> io::Result<()> {
    let before = capabilities(None)?;
    let permitted = capabilities_for(permitted, before.permitted);
    // Clearing the inheritable set also clears the ambient set.
    let inheritable = Set::empty();
    let after = CapabilitySets {
        effective: capabilities_for(effective, permitted),
        permitted,
        inheritable,
    };
    if after != before {
        set_capabilities(None, after)?;
    }
    if capabilities(None)? == after { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stronger_capability_is_kept_only_for_want_of_the_weaker() {
        let weak = Set::SYS_PTRACE | Set::DAC_READ_SEARCH | Set::CHECKPOINT_RESTORE;
        let strong = Set::DAC_OVERRIDE | Set::SYS_ADMIN;
        assert_eq!(capabilities_for(TO_OPEN_FILES, Set::all()), weak);
        assert_eq!(capabilities_for(TO_OPEN_FILES, Set::all() - weak), strong);
        assert_eq!(capabilities_for(TO_OPEN_FILES, Set::KILL), Set::empty());
    }
}
