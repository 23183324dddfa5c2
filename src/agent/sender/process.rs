//! The sender's main thread. It confines the process, starts the other threads, and passes the
//! agent's orders on to them.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use landlock::{
    ABI, AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
};
use nix::sys::signal::{SigSet, Signal};
use safeprof_protocol::{Channel, Diagnostic, Received};

use super::pusher::Pusher;
use super::{Order, metrics, port_unavailable};
use crate::console;
use crate::diagnostics::system_call_failed;
use crate::push::Client;
use crate::recordings::drop_capabilities;
use crate::store::Folder;

/// Runs until the agent has gone, or has ordered the end.
pub fn run() -> Result<(), Diagnostic> {
    let failed = |error| system_call_failed("start the sender", error);
    drop_capabilities([])?;
    let _ = rustix::thread::set_name(c"safeprof-sender");
    // A service manager may signal all of the agent's processes, but only the agent knows when the
    // last segment is sealed. Standard error may be a terminal that we are not in the foreground of.
    let _ = SigSet::from_iter([Signal::SIGHUP, Signal::SIGTERM, Signal::SIGTTOU]).thread_block();
    let agent =
        Channel::<(), Order>::new(io::stdin().as_fd().try_clone_to_owned().map_err(failed)?);
    let Ok(Received { message: Order::Start(start), mut descriptors }) =
        agent.receive(Duration::MAX)
    else {
        return Err(failed(io::Error::other("only safeprof agent can start it")));
    };
    console::set_verbosity(start.is_quiet, false);
    let directory = descriptors.pop().ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?;
    let store = Folder::new(Path::new("the store"), File::from(directory));
    write_only_to(&store).map_err(|error| failed(io::Error::other(error)))?;

    let shown = Arc::new(Mutex::new(metrics::Values::default()));
    if let Some(address) = start.metrics {
        metrics::serve(address, Arc::clone(&shown))
            .map_err(|error| port_unavailable(address, error))?;
    }
    let (forward, orders) = channel();
    let client = start.push.clone().map(Client::new).transpose()?;
    let pusher = client.map(|client| Pusher::new(client, store, &start, Arc::clone(&shown)));
    let pusher = pusher.map(|it| std::thread::Builder::new().spawn(move || it.run(&orders)));
    let pusher = pusher.transpose().map_err(failed)?;

    while let Ok(Received { message: order, .. }) = agent.receive(Duration::MAX) {
        match order {
            Order::Figures(figures) => {
                shown.lock().unwrap_or_else(PoisonError::into_inner).agent = figures
            }
            Order::Finish => {
                drop(forward);
                pusher.into_iter().for_each(|thread| drop(thread.join()));
                break;
            }
            order => drop(forward.send(order)),
        }
    }
    Ok(())
}

/// Forbids writing to any file outside the store, where the kernel has Landlock. An agent of
/// root's would otherwise leave the sender the system's files, which uid 0 owns.
fn write_only_to(store: &Folder) -> Result<(), RulesetError> {
    let writing = AccessFs::from_write(ABI::V3);
    let ruleset = Ruleset::default().handle_access(writing | AccessFs::Execute)?.create()?;
    ruleset.add_rule(PathBeneath::new(store, writing))?.restrict_self().map(drop)
}
