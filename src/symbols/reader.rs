//! Has a sandboxed worker parse ELF and DWARF for the front end, for `--count-calls`,
//! `annotate` and the naming of code after the fact.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use safeprof_protocol::broker::{DebugPart, Unavailable};
use safeprof_protocol::naming::{Identity, MAX_ADDRESSES_PER_MESSAGE, Question, Reply};
use safeprof_protocol::worker::WorkerCommand;
use safeprof_protocol::{Channel, ChannelError, Diagnostic, socket_pair};

use crate::diagnostics::system_call_failed;
use crate::lone_worker::LoneWorker;

const TIMEOUT: Duration = Duration::from_secs(30);
const MEMORY_BYTES: u64 = 2 << 30;
/// The requests for supplementary debug files that one question may cause.
const MAX_PARTS: usize = 1 << 16;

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

    /// Between questions, whether it has died or has not answered one in time.
    pub fn has_failed(&self) -> bool {
        self.is_answering.get()
    }

    pub fn ask(&self, question: &Question, files: &[&File]) -> Result<(), ChannelError> {
        if self.is_answering.get() {
            return Err(ChannelError::TimedOut);
        }
        self.is_answering.set(!matches!(question, Question::Addresses(_)));
        self.worker.send_with(question, &files.iter().map(AsFd::as_fd).collect::<Vec<_>>())
    }

    pub fn identify(&self, file: &File) -> Result<Identity, ChannelError> {
        self.ask(&Question::Identify, &[file])?;
        match self.reply()? {
            Reply::Identity(identity) => Ok(identity),
            _ => Err(ChannelError::Malformed),
        }
    }

    /// Asks about some addresses, and returns at most `most` replies and the outcome. `find` opens
    /// the supplementary debug files that the worker needs.
    pub fn inquire(
        &self,
        (question, files): (&Question, &[&File]),
        addresses: &[u64],
        most: usize,
        mut find: impl FnMut(&DebugPart, u8) -> Option<File>,
    ) -> Result<(Vec<Reply>, Result<(), Unavailable>), ChannelError> {
        for some in addresses.chunks(MAX_ADDRESSES_PER_MESSAGE) {
            self.ask(&Question::Addresses(some.to_vec()), &[])?;
        }
        self.ask(question, files)?;
        let mut replies = Vec::new();
        for _ in 0..=most + MAX_PARTS {
            match self.reply()? {
                Reply::Needs { part, attempt } => {
                    let found = find(&part, attempt);
                    self.worker
                        .send_with(&Question::Part, found.as_ref().map(File::as_fd).as_slice())?;
                }
                Reply::Done(outcome) => return Ok((replies, outcome)),
                reply => replies.push(reply),
            }
        }
        Err(ChannelError::Malformed)
    }

    pub fn reply(&self) -> Result<Reply, ChannelError> {
        let reply = self.worker.receive(TIMEOUT)?.message;
        self.is_answering.set(!matches!(reply, Reply::Identity(_) | Reply::Done(_)));
        Ok(reply)
    }
}
