//! The sender: the agent's only process with a network. It is not root, has no capability and can
//! write to no file, and whatever a server does to it cannot hold up the collection.
//!
//! This file is the agent's side. `process` is the sender's own, with a thread for the `queue` of
//! segments and one for the `metrics`.

mod metrics;
pub mod process;
mod pusher;
mod queue;
mod store_access;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::Pid;
use safeprof_policy::Budget;
use safeprof_protocol::{Channel, Code, Diagnostic, socket_pair};
use serde::{Deserialize, Serialize};
use shared_child::SharedChild;

use super::figures::Figures;
use super::settings::Settings;
use crate::diagnostics::system_call_failed;
use crate::host::invoker;
use crate::host::orphans::spawn_registered;
use crate::push::{Client, Destination};
use crate::store::Writer;

/// The hidden subcommand that runs a sender.
pub const SUBCOMMAND: &str = "agent-sender";
/// How long an agent that ends gives its sender to push the last segments.
const LAST_PUSH_TIME: Duration = Duration::from_secs(3);

/// A message from the agent to its sender, whose standard input is the socket.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Comes first, and carries the socket for `store_access`.
    Start(Start),
    Sealed(String),
    /// The serial number of the store's oldest segment.
    Oldest(u64),
    Figures(Figures),
    /// Push what is left, without pauses, and exit.
    Finish,
}

/// The sender's settings.
#[derive(Serialize, Deserialize)]
pub struct Start {
    push: Option<Destination>,
    metrics: Option<SocketAddr>,
    budget: Budget,
    segment: Duration,
    is_quiet: bool,
}

/// A running sender, which is killed when this is dropped.
pub struct Sender {
    child: SharedChild,
    orders: Channel<Order, ()>,
    /// The last `Order::Oldest`.
    pub oldest: u64,
}

impl Sender {
    /// Fails for settings with which a sender could not start. `held` is the port that ours has.
    pub fn check(settings: &Settings, held: Option<SocketAddr>) -> Result<(), Diagnostic> {
        settings.push.clone().map(Client::new).transpose()?;
        let wanted = settings.metrics.filter(|it| held.is_none_or(|held| held.port() != it.port()));
        wanted.map_or(Ok(()), |it| {
            TcpListener::bind(it).map(drop).map_err(|error| port_unavailable(it, error))
        })
    }

    /// Returns `None` if the settings need no sender.
    pub fn start(settings: &Settings, store: &Writer) -> Result<Option<Self>, Diagnostic> {
        if settings.push.is_none() && settings.metrics.is_none() {
            return Ok(None);
        }
        Self::check(settings, None)?;
        let Settings { push, metrics, sampling, .. } = settings.clone();
        let (budget, segment, is_quiet) =
            (sampling.budget, sampling.segment, crate::console::is_quiet());
        let start = || -> io::Result<_> {
            let (ours, theirs) = socket_pair()?;
            let mut command = Command::new("/proc/self/exe");
            // In a process group of its own, Ctrl-C leaves it time for the last segments.
            command
                .arg0("safeprof")
                .arg(SUBCOMMAND)
                .stdin(theirs)
                .stdout(Stdio::null())
                .process_group(0);
            if let Some((uid, gid)) = invoker::ids() {
                command.uid(uid.as_raw()).gid(gid.as_raw());
            }
            let child = SharedChild::new(spawn_registered(&mut command)?)?;
            let sender = Self { child, orders: Channel::new(ours), oldest: 0 };
            let start = Order::Start(Start { push, metrics, budget, segment, is_quiet });
            let (ours, theirs) = socket_pair()?;
            store_access::serve(ours, Arc::clone(&store.folder))?;
            sender.orders.send_with(&start, &[theirs.as_fd()]).map_err(io::Error::other)?;
            Ok(sender)
        };
        start().map(Some).map_err(|error| system_call_failed("start the sender", error))
    }

    /// Returns whether the sender has taken the order.
    pub fn tell(&self, order: &Order) -> bool {
        self.orders.send(order).is_ok()
    }

    pub fn cpu_time(&self) -> Duration {
        let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(self.child.id().cast_signed()));
        clock.and_then(ClockId::now).map(Duration::from).unwrap_or_default()
    }

    pub fn finish(self) {
        if self.tell(&Order::Finish) {
            let _ = self.child.wait_timeout(LAST_PUSH_TIME);
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn port_unavailable(address: SocketAddr, error: io::Error) -> Diagnostic {
    Diagnostic::new(Code::PortUnavailable, format!("cannot listen on {address}"))
        .cause(error)
        .fix("choose another address or port for --metrics")
}
