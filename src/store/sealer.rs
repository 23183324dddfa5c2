//! Has a segment sealed by a sandboxed worker, since the front end must not parse one.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use safeprof_protocol::worker::WorkerCommand;

use crate::host::invoker;
use crate::host::privilege::{Need, TO_RUN_A_WORKER};
use crate::lone_worker::LoneWorker;

const TIMEOUT: Duration = Duration::from_secs(60);

/// What the thread that calls [`seal`] needs. Under sudo it has the invoker's ids, and needs nothing.
pub fn needs() -> &'static [Need] {
    if invoker::ids().is_none() && invoker::started_as().is_root() { TO_RUN_A_WORKER } else { &[] }
}

pub fn seal(open: &File, sealed: &File, memory_bytes: u64) -> io::Result<()> {
    let worker =
        LoneWorker::start(&WorkerCommand::Seal, &[open.as_fd(), sealed.as_fd()], memory_bytes);
    worker.map_err(|failure| io::Error::other(failure.message))?.succeed_within(TIMEOUT)
}
