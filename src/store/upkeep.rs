//! The store's thread. It syncs the open segments, seals the closed ones, and deletes the oldest.
//! All of these can wait for the disk, which the collection must not.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use safeprof_policy::units::format_size;
use safeprof_protocol::{Code, Diagnostic};
use safeprof_recording::store::SegmentName;

use super::retention_clock::RetentionClock;
use super::{Folder, sealer};
use crate::host::clock;
use crate::host::disk::Space;

/// A power cut loses what was written in this time, and the second that is still in the worker.
const SYNC_EVERY: Duration = Duration::from_secs(3);
const MAX_SEGMENT_BYTES: u64 = 64 << 20;
/// Rewriting a segment up to this size would cost more than it saves.
const SMALL_BYTES: u64 = 8 << 10;
/// Room is kept for two open segments and for the sealed copy of one.
const SEGMENTS_IN_RESERVE: u64 = 3;

/// How much a store may hold and use.
#[derive(Clone, Copy, PartialEq)]
pub struct Limits {
    pub age: Duration,
    pub bytes: u64,
    /// The limit on the worker that seals a segment.
    pub memory_bytes: u64,
}

impl Limits {
    /// The size at which an open segment takes no more samples.
    pub fn segment_bytes(&self) -> u64 {
        (self.bytes / 8).min(MAX_SEGMENT_BYTES)
    }
}

/// A message to the store's thread.
pub(super) enum Order {
    Opened(SegmentName, File),
    Seal(SegmentName),
    Limit(Limits),
    /// Asks for an answer once the earlier orders are carried out.
    Answer(Sender<()>),
}

/// A message from the store's thread.
pub enum News {
    Sealed(SegmentName),
    /// What the store holds, whenever that has changed. `oldest` is a serial number.
    Holds {
        segments: u64,
        bytes: u64,
        oldest: u64,
    },
    Trouble(Diagnostic),
}

/// The state of the store's thread.
pub(super) struct Upkeep {
    folder: Arc<Folder>,
    limits: Limits,
    news: Sender<News>,
    /// The sealed segments, with their sizes.
    sealed: BTreeMap<SegmentName, u64>,
    sealed_bytes: u64,
    /// The open segments. Those without a file were left by an earlier agent.
    open: BTreeMap<SegmentName, Option<File>>,
    /// Sealed segments whose end may not be on the disk yet.
    unsynced: Vec<File>,
    /// The size at which the store stays while its disk is short of space.
    held_at: Option<u64>,
    has_new_names: bool,
    clock: RetentionClock,
}

impl Upkeep {
    pub fn new(folder: Arc<Folder>, limits: Limits, news: Sender<News>) -> io::Result<Self> {
        let (mut sealed, mut open) = (BTreeMap::new(), BTreeMap::new());
        for name in folder.names()?.iter().filter_map(|name| SegmentName::parse(name)) {
            match name.is_open {
                true => drop(open.insert(name, None)),
                false => drop(sealed.insert(name, folder.bytes_of(name))),
            }
        }
        let sealed_bytes = sealed.values().sum();
        let (unsynced, held_at, has_new_names) = (Vec::new(), None, true);
        Ok(Self {
            folder,
            limits,
            news,
            sealed,
            sealed_bytes,
            open,
            unsynced,
            held_at,
            has_new_names,
            clock: RetentionClock::new(clock::unix_now_ns(), clock::now_ns()),
        })
    }

    /// Runs until the writer is dropped.
    pub fn run(mut self, orders: &Receiver<Order>) {
        self.open.keys().copied().collect::<Vec<_>>().into_iter().for_each(|it| self.seal(it));
        let mut sync_due = Instant::now();
        loop {
            self.prune();
            if Instant::now() >= sync_due {
                self.sync();
                sync_due = Instant::now() + SYNC_EVERY;
            }
            match orders.recv_timeout(sync_due.saturating_duration_since(Instant::now())) {
                Ok(Order::Opened(name, file)) => {
                    self.open.insert(name, Some(file));
                    self.has_new_names = true;
                }
                Ok(Order::Seal(name)) => self.seal(name),
                Ok(Order::Limit(limits)) => self.limits = limits,
                Ok(Order::Answer(done)) => {
                    self.sync();
                    let _ = done.send(());
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn sync(&mut self) {
        let unsynced = std::mem::take(&mut self.unsynced);
        let mut outcome =
            unsynced.iter().chain(self.open.values().flatten()).try_for_each(File::sync_data);
        if std::mem::take(&mut self.has_new_names) {
            outcome = outcome.and(self.folder.sync());
        }
        self.note("sync", outcome);
    }

    /// A segment that is small or cannot be rewritten, as when it is damaged, is only renamed.
    fn seal(&mut self, open: SegmentName) {
        let (folder, sealed) = (&self.folder, open.sealed());
        let (from, to) = (open.to_string(), sealed.to_string());
        let rewrite = || {
            folder.open(&from).and_then(|it| {
                folder.replace(&to, |out| sealer::seal(&it, out, self.limits.memory_bytes))
            })
        };
        let is_rewritten = folder.bytes_of(open) > SMALL_BYTES
            && rewrite()
                .inspect_err(|error| tracing::debug!(%error, from, "kept as it is"))
                .is_ok();
        let file = self.open.remove(&open).flatten();
        let outcome = if is_rewritten {
            // The open segment must not vanish before the sealed one is durable.
            folder.sync().and_then(|()| folder.remove(&from))
        } else {
            self.unsynced.extend(file);
            folder.rename(&from, &to)
        };
        let bytes = self.folder.bytes_of(sealed);
        self.sealed_bytes += bytes;
        self.sealed_bytes -= self.sealed.insert(sealed, bytes).unwrap_or(0);
        self.note("seal a segment in", outcome);
        let _ = self.news.send(News::Sealed(sealed));
    }

    fn prune(&mut self) {
        let open_bytes: u64 = self.open.keys().map(|&name| self.folder.bytes_of(name)).sum();
        let reserve = (SEGMENTS_IN_RESERVE * self.limits.segment_bytes()).max(open_bytes);
        let most = self.limits.bytes.saturating_sub(reserve).min(self.size_that_the_disk_allows());
        let now_ns = self.clock.now_ns(clock::unix_now_ns(), clock::now_ns());
        let too_old_ns = now_ns.saturating_sub(self.limits.age.as_nanos() as u64);
        // Those that a wrong clock has dated in the future must not hold up the rest.
        while let Some((&oldest, &bytes)) = match self.sealed_bytes > most && self.sealed.len() > 1
        {
            true => self.sealed.first_key_value(),
            false => (self.sealed.iter().find(|(name, _)| name.range_ns().start <= now_ns))
                .filter(|(name, _)| name.range_ns().end < too_old_ns),
        } {
            let outcome = self.folder.remove(&oldest.to_string());
            self.note("delete a segment in", outcome);
            self.sealed.remove(&oldest);
            self.sealed_bytes -= bytes;
        }
        let _ = self.news.send(News::Holds {
            segments: (self.sealed.len() + self.open.len()) as u64,
            bytes: self.sealed_bytes + open_bytes,
            oldest: self.sealed.keys().chain(self.open.keys()).next().map_or(0, |it| it.serial),
        });
    }

    /// On a disk that is short of space, each new segment replaces old ones. The store does not
    /// shrink, since its history may show who is filling the disk.
    fn size_that_the_disk_allows(&mut self) -> u64 {
        match Space::of(&*self.folder).filter(Space::is_short) {
            None => self.held_at = None,
            Some(space) if self.held_at.is_none() => {
                self.held_at = Some(self.sealed_bytes);
                let (free, path) = (format_size(space.free), self.folder.path.display());
                let message =
                    format!("only {free} is free on the disk, so {path} grows no further");
                let _ = self.news.send(News::Trouble(Diagnostic::new(Code::StoreHeld, message)));
            }
            Some(_) => {}
        }
        self.held_at.unwrap_or(u64::MAX)
    }

    fn note(&self, action: &str, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            let message = format!("cannot {action} {}", self.folder.path.display());
            let failed = Diagnostic::new(Code::WriteFailed, message).cause(error);
            let _ = self.news.send(News::Trouble(failed));
        }
    }
}
