//! The channel to the supervisor, and the worker's fatal errors.

use std::io;

use safeprof_protocol::worker::{Report, WorkerCommand};
use safeprof_protocol::{Channel, ChannelError};

use crate::sandbox;

pub type Supervisor = Channel<Report, WorkerCommand>;

/// An error that ends the worker.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("cannot confine the worker: {0}")]
    Sandbox(#[from] sandbox::Error),
    #[error("cannot start the worker: {0}")]
    Start(io::Error),
    #[error("cannot talk to the supervisor: {0}")]
    Supervisor(#[from] ChannelError),
    #[error("the supervisor sent an unexpected message, or one without its file descriptor")]
    UnexpectedOrder,
    #[error("cannot map a perf ring buffer: {0}")]
    MapRing(io::Error),
    #[error("cannot poll the perf ring buffers: {0}")]
    Poll(rustix::io::Errno),
    #[error("the processing thread failed")]
    Processing,
    #[error("cannot seal the segment: {0}")]
    Seal(safeprof_recording::ReadError),
}
