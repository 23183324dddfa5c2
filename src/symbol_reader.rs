//! Has a sandboxed worker parse ELF and DWARF for the front end, for `--count-calls` and
//! `report --debug-dir`.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use safeprof_protocol::naming::{Question, Reply};
use safeprof_protocol::worker::WorkerCommand;
use safeprof_protocol::{Channel, ChannelError, Diagnostic, socket_pair};

use crate::diagnostics::system_call_failed;
use crate::lone_worker::LoneWorker;

const TIMEOUT: Duration = Duration::from_secs(30);
const MEMORY_BYTES: u64 = 2 << 30;

/// A sandboxed worker process that answers questions about symbols.
pub struct SymbolReader {
    _process: LoneWorker,
    worker: Channel<Question, Reply>,
    /// Replies are outstanding. A new question is refused, since it would get those of another
    /// file.
    is_answering: Cell<bool>,
}

impl SymbolReader {
    /// Call this before capabilities are dropped, since root's worker is switched to an unused uid.
    pub fn start() -> Result<Self, Diagnostic> {
        let (ours, theirs) =
            socket_pair().map_err(|error| system_call_failed("make a socket", error))?;
        let order = WorkerCommand::Name { memory_limit: MEMORY_BYTES };
        let _process = LoneWorker::start(&order, &[theirs.as_fd()], MEMORY_BYTES)?;
        Ok(Self { _process, worker: Channel::new(ours), is_answering: false.into() })
    }

    pub fn ask(&self, question: &Question, file: Option<&File>) -> Result<(), ChannelError> {
        if self.is_answering.get() {
            return Err(ChannelError::TimedOut);
        }
        self.is_answering.set(!matches!(question, Question::Addresses(_)));
        self.worker.send_with(question, file.map(File::as_fd).as_slice())
    }

    /// Answers [`Reply::Needs`].
    pub fn give(&self, part: Option<&File>) -> Result<(), ChannelError> {
        self.worker.send_with(&Question::Part, part.map(File::as_fd).as_slice())
    }

    pub fn reply(&self) -> Result<Reply, ChannelError> {
        let reply = self.worker.receive(TIMEOUT)?.message;
        self.is_answering.set(!matches!(reply, Reply::Identity { .. } | Reply::Done(_)));
        Ok(reply)
    }
}
