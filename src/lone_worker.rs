//! Starts a sandboxed worker that has no supervisor, and parses files for the front end.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::resource::Resource::{RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE};
use safeprof_policy::limits::WORKER_ID;
use safeprof_protocol::worker::{Report, WorkerCommand};
use safeprof_protocol::{Channel, ChannelError, Code, Diagnostic, socket_pair};
use shared_child::SharedChild;

use crate::host::installation::{WORKER, beside_us};
use crate::host::orphans::spawn_registered;
use crate::sys;

const MAX_CPU_SECONDS: u64 = 3600;
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// A worker that has got its one order.
pub struct LoneWorker {
    child: SharedChild,
    orders: Channel<WorkerCommand, Report>,
}

impl LoneWorker {
    /// Root's worker is switched to an unused uid, which takes capabilities.
    pub fn start(
        order: &WorkerCommand,
        files: &[BorrowedFd],
        memory_bytes: u64,
    ) -> Result<Self, Diagnostic> {
        let program = beside_us(WORKER)?;
        let start = || -> io::Result<_> {
            let (program, (ours, theirs)) = (File::open(&program)?, socket_pair()?);
            // By descriptor, since that uid may not be able to reach the path.
            let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
            command.env_clear().stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null());
            if nix::unistd::geteuid().is_root() {
                command.uid(WORKER_ID).gid(WORKER_ID);
            }
            let limits = vec![
                (RLIMIT_DATA, memory_bytes),
                (RLIMIT_FSIZE, memory_bytes),
                (RLIMIT_CPU, MAX_CPU_SECONDS),
            ];
            let child = spawn_registered(sys::limit(command.process_group(0), limits))?;
            drop(command);
            let worker = Self { child: SharedChild::new(child)?, orders: Channel::new(ours) };
            worker.orders.receive(START_TIMEOUT).map_err(io::Error::other)?;
            worker.orders.send_with(order, files).map_err(io::Error::other)?;
            Ok(worker)
        };
        start().map_err(|error| {
            Diagnostic::new(
                Code::InstallationBroken,
                format!("cannot use {}: {error}", program.display()),
            )
        })
    }

    /// Waits for it to exit, and fails unless it did so with status 0.
    pub fn succeed_within(self, timeout: Duration) -> io::Result<()> {
        let has_closed = matches!(self.orders.receive(timeout), Err(ChannelError::Closed));
        match has_closed.then(|| self.child.wait_timeout(timeout)).transpose()?.flatten() {
            Some(status) if status.success() => Ok(()),
            Some(status) => Err(io::Error::other(format!("the worker ended with {status}"))),
            None => Err(io::ErrorKind::TimedOut.into()),
        }
    }
}

impl Drop for LoneWorker {
    /// After root has dropped its capabilities the kill fails, and the worker exits when its socket
    /// closes.
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
