//! The sender's main thread. It confines the process, starts the other threads, and passes the
//! agent's orders on to them.

use std::io;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use landlock::{ABI, AccessFs, Ruleset, RulesetAttr};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{geteuid, setgroups, setresgid, setresuid};
use safeprof_protocol::{Channel, Diagnostic, Received};

use super::pusher::Pusher;
use super::store_access::StoreAccess;
use super::{Order, metrics, port_unavailable};
use crate::console;
use crate::diagnostics::system_call_failed;
use crate::push::Client;
use crate::recordings::drop_capabilities;

/// The uid and gid of root's sender. No account has them, and neither does the worker.
const SENDER_ID: u32 = 65530;

/// Runs until the agent has gone, or has ordered the end.
pub fn run() -> Result<(), Diagnostic> {
    let failed = |error| system_call_failed("start the sender", error);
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
    let store = descriptors.pop().ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?;
    let store = StoreAccess::new(store);
    // The credentials and a low port may take rights that are about to go.
    let client = start.push.clone().map(Client::new).transpose()?;
    let listen = |at| TcpListener::bind(at).map_err(|error| port_unavailable(at, error));
    let listener = start.metrics.map(listen).transpose()?;
    leave_root().map_err(failed)?;
    drop_capabilities([])?;
    forbid_writing().map_err(|error| failed(io::Error::other(error)))?;

    let shown = Arc::new(Mutex::new(metrics::Values::default()));
    listener.map(|it| metrics::serve(it, Arc::clone(&shown))).transpose().map_err(failed)?;
    let (forward, orders) = channel();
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

/// Even without capabilities, uid 0 owns the system's files and may use its daemons' sockets.
fn leave_root() -> io::Result<()> {
    if geteuid().is_root() {
        setgroups(&[])?;
        setresgid(SENDER_ID.into(), SENDER_ID.into(), SENDER_ID.into())?;
        setresuid(SENDER_ID.into(), SENDER_ID.into(), SENDER_ID.into())?;
    }
    Ok(())
}

/// Forbids writing to any file and running any program, where the kernel has Landlock.
fn forbid_writing() -> Result<(), landlock::RulesetError> {
    let forbidden = AccessFs::from_write(ABI::V3) | AccessFs::Execute;
    Ruleset::default().handle_access(forbidden)?.create()?.restrict_self().map(drop)
}
