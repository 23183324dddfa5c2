//! The user who invoked `sudo`, with whose rights files are accessed. Each change of ids here
//! affects only the calling thread.

use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;

use nix::unistd::{Gid, Uid, getegid, geteuid, getuid, setfsgid, setfsuid};
use rustix::process::{self, getgroups};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use safeprof_procfs::Fields;
use safeprof_protocol::TaskId;

use crate::host::accounts;

/// The real and saved uid of a front end that has dropped root. No account has it. If these were
/// the invoker's, they could change its rlimits, or have it forward signals to a command run as
/// root.
const FORMER_ROOT: u32 = 65531;

/// Our effective uid at the start.
pub fn started_as() -> Uid {
    if getuid().as_raw() == FORMER_ROOT { Uid::from_raw(0) } else { geteuid() }
}

/// The real uid with which another front end was started.
pub fn starter_of(front_end: TaskId) -> Option<u32> {
    Fields::status(front_end).uid().map(|uid| if uid == FORMER_ROOT { 0 } else { uid })
}

/// The invoker's uid and gid, if we were started by `sudo`.
pub fn ids() -> Option<(Uid, Gid)> {
    let id = |name| std::env::var(name).ok()?.parse::<u32>().ok().filter(|&id| id != u32::MAX);
    let ids = (Uid::from_raw(id("SUDO_UID")?), Gid::from_raw(id("SUDO_GID")?));
    (started_as().is_root() && !ids.0.is_root()).then_some(ids)
}

/// The invoker's uid, or without `sudo` our effective uid.
pub fn uid() -> Uid {
    ids().map_or_else(geteuid, |(uid, _)| uid)
}

/// The directory that a variable names, or else this one in the home directory. Under sudo the
/// environment is root's, so the invoker's home is looked up instead.
pub fn directory(variable: &str, in_home: &str) -> Option<PathBuf> {
    let named = |name| {
        std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute() && ids().is_none())
    };
    let of_account = || accounts::find(&uid().to_string()).ok().map(|user| user.dir);
    named(variable).or_else(|| Some(named("HOME").or_else(of_account)?.join(in_home)))
}

/// Runs `act` with the invoker's file system ids and groups, so that a path under their control
/// cannot make root access another file.
pub fn with_their_rights<T>(act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    if ids().is_none() || !geteuid().is_root() {
        return act();
    }
    let our_groups = getgroups()?;
    let outcome = take_their_rights().and_then(|()| act());
    setfsuid(geteuid());
    setfsgid(getegid());
    set_thread_groups(&our_groups)?;
    outcome
}

/// Switches to the invoker's file system ids and groups, and does not switch back.
fn take_their_rights() -> io::Result<()> {
    let Some((uid, gid)) = ids().filter(|_| geteuid().is_root()) else { return Ok(()) };
    set_thread_groups(groups_of(uid))?;
    setfsgid(gid);
    setfsuid(uid);
    // `setfsuid` reports no failure, only the previous id, so a second call checks the first.
    if setfsuid(uid) == uid { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// Takes the invoker's gids and effective uid for good. No uid of root's remains to go back to.
pub fn take_their_ids() -> io::Result<()> {
    let Some((uid, gid)) = ids() else { return Ok(()) };
    set_thread_groups(groups_of(uid))?;
    let gid = process::Gid::from_raw(gid.as_raw());
    set_thread_res_gid(gid, gid, gid)?;
    let [theirs, unused] = [uid.as_raw(), FORMER_ROOT].map(process::Uid::from_raw);
    Ok(set_thread_res_uid(unused, theirs, unused)?)
}

fn groups_of(invoker: Uid) -> &'static [process::Gid] {
    static GROUPS: OnceLock<Vec<process::Gid>> = OnceLock::new();
    GROUPS.get_or_init(|| {
        let groups = accounts::find(&invoker.to_string()).and_then(|it| accounts::groups_of(&it));
        let groups = groups.into_iter().flatten().map(Gid::as_raw).filter(|&id| id != u32::MAX);
        groups.map(process::Gid::from_raw).collect()
    })
}
