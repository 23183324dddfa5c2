//! Opening events on the target, which is the same the first time and after a gap.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use safeprof_policy::Scope;
use safeprof_policy::lease::Setting;
use safeprof_policy::limits::MAX_ATTACHED_THREADS;
use safeprof_protocol::TaskId;
use safeprof_protocol::control::{Command, MAX_THREADS_PER_MESSAGE, Notice};
use safeprof_protocol::fault::{During, Fault, Step};

use super::Collection;
use super::births::Moment;
use crate::audit::Event;
use crate::clock;
use crate::events::{Attachment, Opener, Subject};
use crate::front_end::Woken;

const FIRST_ATTACH_PATIENCE: Duration = Duration::from_secs(10);

pub enum Events {
    Closed,
    /// The front end owes a list of threads. Sampling is off.
    Listing {
        attachment: Attachment,
        listed: BTreeSet<TaskId>,
        first_open: Option<Moment>,
    },
    /// The same, but the list is no longer wanted.
    Abandoned,
    Open(Attachment),
}

impl Events {
    pub fn close(&mut self) {
        *self = match self {
            Self::Listing { .. } | Self::Abandoned => Self::Abandoned,
            Self::Closed | Self::Open(_) => Self::Closed,
        };
    }

    pub fn is_open(&self) -> bool {
        matches!(self, Self::Open(_))
    }
}

impl Collection<'_> {
    pub(super) fn attach_for_the_first_time(&mut self) -> Result<(), Fault> {
        self.attach(clock::now() + FIRST_ATTACH_PATIENCE)?;
        match self.events {
            Events::Open(_) => Ok(()),
            Events::Listing { .. } if self.ending.is_none() => Err(Fault::AttachTooSlow),
            _ => Err(Fault::TargetGone),
        }
    }

    /// Returns when events are open, or at the deadline. A later call goes on from there.
    pub(super) fn attach(&mut self, deadline: Duration) -> Result<(), Fault> {
        if matches!(self.events, Events::Closed) {
            if self.grant.scope == Scope::Task {
                match self.reopen_rings() {
                    Ok(()) => self.begin_listing(),
                    // Another profiler has taken the locked memory, so the gap goes on.
                    Err(fault @ Fault::System { step: Step::MapRing, .. }) => {
                        self.front_end.warn(fault)
                    }
                    Err(fault) => return Err(fault),
                }
            } else {
                let mut attachment =
                    Attachment::new(self.grant.scope, self.sampling, self.kit.clone());
                let subject = self.cgroup.as_ref().map_or(Subject::System, Subject::Cgroup);
                let cpus = self.unspared_cpus();
                attachment
                    .add_unchecked(Opener { cpus: &cpus, ..self.opener }, &self.rings, subject)
                    .during(Step::OpenEvent)?;
                self.events = Events::Open(attachment);
                self.name_sources();
                self.after_opening()?;
            }
        }
        while matches!(self.events, Events::Listing { .. } | Events::Abandoned)
            && self.serve_one(deadline)?
        {}
        Ok(())
    }

    /// Answers the front end until the deadline, or until the collection is to end.
    pub(super) fn serve_until(&mut self, deadline: Duration) -> Result<(), Fault> {
        while self.serve_one(deadline)? {}
        Ok(())
    }

    /// Returns also when a meter is filling up. Gives whether there is time for more.
    pub(super) fn serve_one(&mut self, deadline: Duration) -> Result<bool, Fault> {
        if self.ending.is_some() {
            return Ok(false);
        }
        self.opener.host.beat();
        let meters: Vec<_> = self.rings.meters().filter(|_| self.events.is_open()).collect();
        match self.front_end.wait(deadline, &meters)? {
            Woken::Other => {}
            Woken::Deadline => return Ok(false),
            Woken::End(ending) => self.ending = Some(ending),
            Woken::Command(Command::Ack { back_off, sharers }) => {
                (self.back_off, self.sharers) = (self.back_off || back_off, sharers);
            }
            Woken::Command(Command::Cover { cpu }) if self.grant.scope != Scope::Task => {
                self.must_reopen |= self.spared_cpus.contains(&cpu);
                self.spared_cpus.retain(|&spared| spared != cpu);
            }
            Woken::Command(Command::Threads(threads)) => self.add_threads(&threads)?,
            Woken::Command(Command::StartOver) => match self.events {
                Events::Listing { .. } => self.begin_listing(),
                Events::Abandoned => self.front_end.tell(&Notice::WantThreads),
                Events::Closed | Events::Open(_) => return Err(Fault::OutOfOrder),
            },
            Woken::Command(Command::NoMoreThreads) => self.end_listing()?,
            Woken::Count(file, offset) => self.add_probe(&file, offset)?,
            Woken::Command(_) => return Err(Fault::OutOfOrder),
        }
        // A flood of commands must not keep the governor from its next step.
        Ok(clock::now() < deadline)
    }

    fn begin_listing(&mut self) {
        let attachment = Attachment::new(Scope::Task, self.sampling, self.kit.clone());
        self.events = Events::Listing { attachment, listed: BTreeSet::new(), first_open: None };
        self.front_end.tell(&Notice::WantThreads);
    }

    fn add_threads(&mut self, threads: &[TaskId]) -> Result<(), Fault> {
        let (attachment, listed, first_open) = match &mut self.events {
            Events::Listing { attachment, listed, first_open }
                if threads.len() <= MAX_THREADS_PER_MESSAGE =>
            {
                (attachment, listed, first_open.get_or_insert_with(Moment::now))
            }
            Events::Abandoned => {
                self.front_end.tell(&Notice::WantThreads);
                return Ok(());
            }
            _ => return Err(Fault::OutOfOrder),
        };
        if listed.len() + threads.len() > MAX_ATTACHED_THREADS {
            return Err(Fault::TooManyThreads);
        }
        for &thread in threads {
            // A second sampler on one thread would multiply its rate.
            if !listed.insert(thread) {
                continue;
            }
            let is_old = if listed.len() > 1 { first_open.has_seen(thread) } else { Ok(true) };
            if matches!(is_old, Ok(false)) {
                continue;
            }
            if let Some(process) = self.on_record.admit(thread)? {
                self.opener.host.audit.write(&Event::Attach { process });
                self.opener.host.audit.check()?;
            }
            let added =
                is_old.and_then(|_| attachment.add_thread(self.opener, &self.rings, thread));
            let Err(error) = added else { continue };
            match error.raw_os_error() {
                Some(libc::ESRCH) => {}
                Some(libc::EACCES | libc::EPERM) if self.warned_of_protection => {}
                Some(libc::EACCES | libc::EPERM) => {
                    self.warned_of_protection = true;
                    self.front_end.warn(Fault::Protected(thread));
                }
                Some(libc::EMFILE) => {
                    return out_of_descriptors(attachment, self.opener.cpus.len());
                }
                _ => return Err::<(), io::Error>(error).during(Step::OpenEvent),
            }
        }
        self.after_opening()?;
        self.front_end.tell(&Notice::WantThreads);
        Ok(())
    }

    pub(super) fn unspared_cpus(&self) -> Vec<usize> {
        self.opener.cpus.iter().copied().filter(|cpu| !self.spared_cpus.contains(cpu)).collect()
    }

    pub(super) fn after_opening(&mut self) -> Result<(), Fault> {
        self.opener.host.release(Setting::Paranoid).during(Step::RestoreHost)?;
        self.front_end.relay(self.opener.host);
        Ok(())
    }

    fn end_listing(&mut self) -> Result<(), Fault> {
        self.events = match std::mem::replace(&mut self.events, Events::Closed) {
            Events::Listing { mut attachment, .. } if attachment.subjects() > 0 => {
                attachment.start_counting().during(Step::ControlEvent)?;
                self.subjects = attachment.subjects();
                Events::Open(attachment)
            }
            Events::Listing { .. } | Events::Abandoned => Events::Closed,
            Events::Closed | Events::Open(_) => return Err(Fault::OutOfOrder),
        };
        self.name_sources();
        Ok(())
    }
}

fn out_of_descriptors(attachment: &Attachment, cpus: usize) -> Result<(), Fault> {
    let per_thread = attachment.descriptors_per_thread(cpus) as u64;
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).during(Step::ReadHost)?;
    Err(Fault::OutOfDescriptors { per_thread, limit })
}
