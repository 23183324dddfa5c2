//! The agent's hold on its store: the lock, and the creation and closing of segments.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use safeprof_policy::units::format_size;
use safeprof_protocol::{Code, Diagnostic};
use safeprof_recording::store::{MARKER_FILE, MARKER_TEXT, SegmentName, VERSION};

use super::upkeep::{Order, Upkeep};
use super::{Folder, Limits, News, sealer};
use crate::host::disk::Space;
use crate::host::{invoker, privilege};

/// How long the end of an agent waits for its last segments to be sealed. The next agent seals
/// what is left.
const FINISH_TIMEOUT: Duration = Duration::from_secs(10);

/// A locked store, with the thread that looks after it.
pub struct Writer {
    pub folder: Arc<Folder>,
    last_serial: Mutex<u64>,
    orders: Sender<Order>,
    news: Mutex<Receiver<News>>,
    _lock: File,
}

impl Writer {
    /// Opens a store, or creates one in a new or empty directory.
    pub fn open(path: &Path, limits: Limits) -> Result<Self, Diagnostic> {
        let unusable = |error| {
            Diagnostic::new(
                Code::StoreUnusable,
                format!("cannot use {} as a store", path.display()),
            )
            .cause(error)
        };
        let (folder, lock) = invoker::with_their_rights(|| claim(path)).map_err(unusable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                let message = format!("another agent is writing to {}", path.display());
                return Err(Diagnostic::new(Code::StoreBusy, message));
            }
            locked => locked.map_err(|error| unusable(error.into()))?,
        }
        folder.check_marker()?;

        let folder = Arc::new(folder);
        let last_serial = folder.segments().map_err(unusable)?.last().map_or(0, |it| it.serial);
        let ((orders, ordered), (tell, news)) = (channel(), channel());
        let upkeep = Upkeep::new(Arc::clone(&folder), limits, tell).map_err(unusable)?;
        privilege::spawn(sealer::needs(), move || upkeep.run(&ordered)).map_err(unusable)?;
        Ok(Self { folder, last_serial: last_serial.into(), orders, news: news.into(), _lock: lock })
    }

    /// Creates an open segment for a range of Unix time.
    pub fn create(&self, range_ns: Range<u64>) -> io::Result<(SegmentName, File)> {
        let mut last_serial = self.last_serial.lock().unwrap_or_else(PoisonError::into_inner);
        let name = SegmentName::after(*last_serial, range_ns);
        *last_serial = name.serial;
        let file = invoker::with_their_rights(|| self.folder.create(&name.to_string()))?;
        let _ = self.orders.send(Order::Opened(name, file.try_clone()?));
        Ok((name, file))
    }

    /// Has a segment sealed, to which nothing more is written.
    pub fn close(&self, name: SegmentName) {
        let _ = self.orders.send(Order::Seal(name));
    }

    pub fn set_limits(&self, limits: Limits) {
        let _ = self.orders.send(Order::Limit(limits));
    }

    pub fn take_news(&self) -> Vec<News> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner).try_iter().collect()
    }

    /// Fails while the disk has too little room to begin a collection.
    pub fn check_room(&self) -> Result<(), Diagnostic> {
        let Some(space) = Space::of(&*self.folder).filter(|it| !it.allows_a_start()) else {
            return Ok(());
        };
        let (free, path) = (format_size(space.free), self.folder.path.display());
        Err(Diagnostic::new(Code::DiskFull, format!("only {free} is free on the disk of {path}")))
    }

    /// Waits until the closed segments are sealed.
    pub fn settle(&self) {
        let (done, is_done) = channel();
        let _ = self.orders.send(Order::Answer(done));
        let _ = is_done.recv_timeout(FINISH_TIMEOUT);
    }
}

/// Opens the directory and its marker, which is created if the directory is empty.
fn claim(path: &Path) -> io::Result<(Folder, File)> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let directory = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)?;
    let status = directory.metadata()?;
    if status.uid() != invoker::uid().as_raw() {
        let (theirs, ours) = (status.uid(), invoker::uid());
        return Err(io::Error::other(format!(
            "it belongs to uid {theirs}, and this agent writes as uid {ours}"
        )));
    }
    let folder = Folder::new(path, directory);
    let names = folder.names()?;
    if !names.iter().any(|name| name == MARKER_FILE) {
        let is_foreign =
            |name: &&String| *name != "lost+found" && SegmentName::parse(name).is_none();
        if let Some(other) = names.iter().find(is_foreign) {
            return Err(io::Error::other(format!("it is not a store, and holds {other}")));
        }
        match folder.create(MARKER_FILE) {
            // Another agent is starting too, and the lock decides.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => writeln!(created?, "{MARKER_TEXT}{VERSION}")?,
        }
    }
    let lock = folder.open(MARKER_FILE)?;
    Ok((folder, lock))
}
