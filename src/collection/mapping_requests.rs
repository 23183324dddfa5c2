//! Carries the brokers' requests for the mappings of other users' processes to the supervisor, and
//! its answers back.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::mpsc::SyncSender;

use safeprof_protocol::control::Command;
use safeprof_protocol::fault::OsError;
use safeprof_protocol::{Code, Diagnostic, TaskId};

use super::sink::Sink;
use crate::supervisor::Supervisor;

/// The open requests, oldest first. The supervisor answers them in order, one at a time.
#[derive(Default)]
pub struct MappingRequests {
    open: VecDeque<(TaskId, SyncSender<OwnedFd>)>,
    first_is_sent: bool,
    sampling_has_ended: bool,
}

impl MappingRequests {
    pub fn add(&mut self, pid: TaskId, reply: SyncSender<OwnedFd>) {
        self.open.push_back((pid, reply));
    }

    /// A supervisor that is finishing answers no more, so the brokers must not wait for it.
    pub fn send(&mut self, supervisor: &Supervisor, it_answers: bool) {
        if !it_answers || self.sampling_has_ended {
            self.open.clear();
        } else if let Some(&(pid, _)) = self.open.front().filter(|_| !self.first_is_sent) {
            supervisor.send(&Command::ListMappings(pid), &[]);
            self.first_is_sent = true;
        }
    }

    pub fn answer(&mut self, list: Result<Option<OwnedFd>, OsError>, sink: &mut Sink) {
        self.first_is_sent = false;
        let Some((_, reply)) = self.open.pop_front() else { return };
        match list {
            Ok(list) => list.into_iter().for_each(|list| drop(reply.try_send(list))),
            Err(OsError(libc::ECANCELED)) => self.sampling_has_ended = true,
            Err(error) => sink.raise_once(&unlisted(error)),
        }
    }
}

fn unlisted(error: OsError) -> Diagnostic {
    let cause = match error.0 {
        libc::EOPNOTSUPP => "BPF on Linux 6.1.8 or later".into(),
        libc::EPERM => "cap_bpf and the grant cpu_sampling".into(),
        _ => format!("BPF, which failed: {error}"),
    };
    let message = "other users' processes that were running already have no function names";
    Diagnostic::new(Code::SymbolsMissing, message)
        .cause(format!("reading their mappings takes CAP_SYS_PTRACE, or {cause}"))
        .fix("run it with sudo, or as the service safeprof-agent")
}
