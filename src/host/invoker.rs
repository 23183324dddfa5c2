//! The user behind `sudo`, whose files these are.

use std::io;

use nix::unistd::{Gid, Uid, getegid, geteuid, getgroups, setfsgid, setfsuid, setgroups};

use crate::host::accounts;

/// Their ids, if we are root by their `sudo`.
pub fn ids() -> Option<(Uid, Gid)> {
    let id = |name| std::env::var(name).ok()?.parse::<u32>().ok().filter(|&id| id != u32::MAX);
    let ids = (Uid::from_raw(id("SUDO_UID")?), Gid::from_raw(id("SUDO_GID")?));
    (geteuid().is_root() && !ids.0.is_root()).then_some(ids)
}

/// Theirs, or else our own.
pub fn uid() -> Uid {
    ids().map_or_else(geteuid, |(uid, _)| uid)
}

/// Acts on files with the invoker's rights, so that a path of theirs cannot lead root astray.
pub fn with_their_rights<T>(act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    if ids().is_none() {
        return act();
    }
    let our_groups = getgroups()?;
    let outcome = take_their_rights().and_then(|()| act());
    setfsuid(geteuid());
    setfsgid(getegid());
    setgroups(&our_groups)?;
    outcome
}

/// The same from now on.
pub fn take_their_rights() -> io::Result<()> {
    let Some((uid, gid)) = ids() else { return Ok(()) };
    let groups = accounts::find(&uid.to_string()).and_then(|user| accounts::groups_of(&user));
    setgroups(&groups.unwrap_or_default())?;
    setfsgid(gid);
    setfsuid(uid);
    // The call reports no failure, only the id before it.
    if setfsuid(uid) == uid { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}
