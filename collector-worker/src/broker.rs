//! The client of the front end's file broker. The sandboxed worker cannot open files, so it asks
//! the front end for descriptors. Progress and problems are reported over the same socket.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use safeprof_protocol::broker::{Answer, FromWorker, Problem, Query, Unavailable};
use safeprof_protocol::{Channel, ChannelError};

use crate::heartbeat;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// After a timeout, queries fail at once for this long, unless the late answer arrives.
const BACKOFF: Duration = Duration::from_secs(5);
/// The limit on messages that wait for space in the socket. Further problems are only logged.
const MAX_UNSENT: usize = 256;

/// The connection to the front end. Every wait has a timeout, since the front end may be stopped or
/// dead at any time.
pub struct Broker {
    channel: Channel<FromWorker, Answer>,
    timeout: Duration,
    last_id: u64,
    backoff_until: Option<Instant>,
    unsent: VecDeque<FromWorker>,
}

impl Broker {
    pub fn new(socket: OwnedFd) -> Self {
        let channel = Channel::new(socket);
        Self {
            channel,
            timeout: ANSWER_TIMEOUT,
            last_id: 0,
            backoff_until: None,
            unsent: VecDeque::new(),
        }
    }

    /// A connection for work that has no rings to drain, and whose files may have to be downloaded.
    pub fn patient(socket: OwnedFd) -> Self {
        Self { timeout: Duration::MAX, ..Self::new(socket) }
    }

    /// Asks the front end to open a file, and waits for the descriptor.
    pub fn ask(&mut self, query: Query) -> Result<File, Unavailable> {
        if self.is_backing_off() {
            return Err(Unavailable::TimedOut);
        }
        match heartbeat::with_grace_period(2 * ANSWER_TIMEOUT, || self.exchange(query)) {
            Ok(outcome) => outcome,
            Err(ChannelError::TimedOut) => {
                self.backoff_until = Some(Instant::now() + BACKOFF);
                Err(Unavailable::TimedOut)
            }
            Err(ChannelError::DescriptorsDropped) => Err(Unavailable::NoDescriptors),
            Err(_) => Err(Unavailable::Failed),
        }
    }

    /// Sends a message without blocking. A status update that is still queued is replaced by a
    /// newer one of its kind.
    pub fn notify(&mut self, entry: FromWorker) {
        self.unsent.retain(|earlier| {
            !matches!(
                (earlier, &entry),
                (FromWorker::Progress(_), FromWorker::Progress(_))
                    | (FromWorker::LiveProcesses(_), FromWorker::LiveProcesses(_))
            )
        });
        self.unsent.push_back(entry);
        self.send_unsent();
    }

    pub fn report_problem(&mut self, problem: Problem) {
        let is_about_recording = matches!(problem, Problem::FileFull | Problem::WriteFailed { .. });
        if is_about_recording || self.unsent.len() < MAX_UNSENT {
            self.notify(FromWorker::Problem(problem));
        } else {
            tracing::warn!(?problem, "the front end is not listening");
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn send_unsent(&mut self) {
        while self.has_unsent() && self.has_room() {
            let _ = self.unsent.pop_front().map(|entry| self.channel.send(&entry));
        }
    }

    /// Sends the queued messages, and gives up at the first one that fails or times out.
    pub fn finish(mut self) {
        while let Some(entry) = self.unsent.pop_front() {
            if heartbeat::with_grace_period(2 * ANSWER_TIMEOUT, || self.channel.send(&entry))
                .is_err()
            {
                return;
            }
        }
    }

    fn exchange(&mut self, query: Query) -> Result<Result<File, Unavailable>, ChannelError> {
        self.last_id += 1;
        self.channel.send(&FromWorker::Ask { id: self.last_id, query })?;
        let began = Instant::now();
        loop {
            let mut received =
                self.channel.receive(self.timeout.saturating_sub(began.elapsed()))?;
            if received.message.id == self.last_id {
                let file = received.descriptors.pop().map(File::from).ok_or(Unavailable::Failed);
                return Ok(received.message.outcome.and(file));
            }
        }
    }

    fn is_backing_off(&mut self) -> bool {
        let has_answered = || !matches!(self.channel.try_receive(), Ok(None));
        self.backoff_until.take_if(|until| Instant::now() >= *until || has_answered());
        self.backoff_until.is_some()
    }

    fn has_room(&self) -> bool {
        let socket = &mut [PollFd::new(&self.channel, PollFlags::OUT)];
        poll(socket, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use safeprof_protocol::broker::Progress;
    use safeprof_protocol::socket_pair;

    use super::*;

    fn pair() -> (Broker, Channel<Answer, FromWorker>) {
        let (ours, theirs) = socket_pair().unwrap();
        (Broker::new(ours), Channel::new(theirs))
    }

    #[test]
    fn a_late_answer_ends_the_silence_and_is_not_taken_for_the_next() {
        let (mut broker, front_end) = pair();
        assert_eq!(broker.ask(Query::Vdso).err(), Some(Unavailable::TimedOut));
        assert_eq!(broker.ask(Query::Vdso).err(), Some(Unavailable::TimedOut));
        assert_eq!(broker.last_id, 1, "a silent front end is not asked again");

        let file = tempfile::tempfile().unwrap();
        front_end.send_with(&Answer { id: 1, outcome: Ok(()) }, &[file.as_fd()]).unwrap();
        front_end.send(&Answer { id: 2, outcome: Err(Unavailable::Denied) }).unwrap();
        assert_eq!(broker.ask(Query::Vdso).err(), Some(Unavailable::Denied));
    }

    #[test]
    fn a_stopped_front_end_gets_the_latest_news_when_it_wakes() {
        let (mut broker, front_end) = pair();
        for written in 1..=10_000 {
            broker.notify(FromWorker::Progress(Progress { written, ..Progress::default() }));
        }
        assert_eq!(broker.unsent.len(), 1);
        while front_end.try_receive().unwrap().is_some() {}
        broker.send_unsent();
        let entry = front_end.try_receive().unwrap().unwrap().message;
        assert!(matches!(entry, FromWorker::Progress(Progress { written: 10_000, .. })));
    }
}
