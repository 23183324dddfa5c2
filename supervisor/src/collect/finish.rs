//! The end of a collection: waits while the worker writes the remaining samples and adds source
//! lines.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use safeprof_protocol::control::{Command, Notice};
use safeprof_protocol::fault::{Fault, OsError, WorkerEnd};
use safeprof_protocol::worker::WorkerCommand;

use super::Collection;
use crate::clock;
use crate::front_end::Wakeup;
use crate::worker::Health;

const TICK: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout once the front end is gone: enough to write the samples, but not the source lines.
const SHORT_TIMEOUT: Duration = Duration::from_millis(500);

impl Collection<'_> {
    pub(super) fn finish(&mut self) -> Result<(), Fault> {
        if self.workers.is_exhausted() {
            return Ok(());
        }
        let mut deadline = clock::now() + TIMEOUT;
        // A failure here is caught by the health check below.
        let _ = self.workers.worker().order(&WorkerCommand::Finish, &[]);
        while clock::now() < deadline {
            self.host.heartbeat();
            let worker = self.workers.worker();
            await_exit(&worker);
            match worker.check(TICK, false) {
                Health::Finished => {
                    // To kill it now would look like a crash to a collection on the whole system.
                    await_exit(&worker);
                    return Ok(());
                }
                Health::Healthy | Health::Stalled => self.front_end.notify(&Notice::Alive),
                Health::Lost(why) => {
                    // The rings may still hold samples.
                    self.workers.replace(why, self.sampler.rings(), self.front_end)?;
                    let _ = self.workers.worker().order(&WorkerCommand::Finish, &[]);
                }
            }
            // Discard late replies to notices that were sent before the end.
            if let (Wakeup::Command(Command::ListMappings(_)), _) =
                self.front_end.wait(Duration::ZERO, &[])?
            {
                self.front_end.notify(&Notice::Mappings(Err(OsError(libc::ECANCELED))));
            }
            if self.front_end.is_gone() {
                deadline = deadline.min(clock::now() + SHORT_TIMEOUT);
            }
        }
        Err(Fault::WorkerLost { why: WorkerEnd::Stuck, replaced: false })
    }
}

/// Waits one tick. With no poll events requested, only the worker's exit (`POLLHUP`) ends it early.
fn await_exit(worker: &impl AsFd) {
    let _ = ppoll(&mut [PollFd::new(worker.as_fd(), PollFlags::empty())], Some(TICK.into()), None);
}
