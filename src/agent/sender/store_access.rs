//! The sender's only way to the store. A thread of the agent opens segments for it and saves its
//! queue, so that a sender that has been taken over cannot change or delete a segment.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use safeprof_protocol::{Channel, Received};
use safeprof_recording::store::SegmentName;
use serde::{Deserialize, Serialize};

use crate::host::{memory_file, privilege};
use crate::store::Folder;

const QUEUE_FILE: &str = "unsent.json";
const MAX_QUEUE_BYTES: u64 = 32 << 20;

/// What the sender may ask for. The answer to each but the last carries a file.
#[derive(Serialize, Deserialize)]
enum Query {
    /// The names of the segments, one on each line.
    Segments,
    Segment(String),
    Queue,
    /// Carries a file in memory, with the queue's new contents.
    SaveQueue,
}

type Answer = Result<(), String>;

/// Starts the agent's thread, which ends when the sender does.
pub fn serve(socket: OwnedFd, store: Arc<Folder>) -> io::Result<()> {
    let sender = Channel::<Answer, Query>::new(socket);
    privilege::spawn(&[], move || {
        while let Ok(Received { message, mut descriptors }) = sender.receive(Duration::MAX) {
            let _ = match answer(&store, message, descriptors.pop()) {
                Ok(file) => sender.send_with(&Ok(()), file.as_ref().map(File::as_fd).as_slice()),
                Err(error) => sender.send(&Err(error.to_string())),
            };
        }
    })
}

fn answer(store: &Folder, query: Query, given: Option<OwnedFd>) -> io::Result<Option<File>> {
    let invalid = io::ErrorKind::InvalidInput;
    match query {
        Query::Segments => {
            let lines: String = store.segments()?.iter().map(|name| format!("{name}\n")).collect();
            memory_file::holding(lines.as_bytes()).map(Some)
        }
        Query::Segment(name) => {
            store.open_segment(SegmentName::parse(&name).ok_or(invalid)?).map(Some)
        }
        Query::Queue => store.open(QUEUE_FILE).map(Some),
        Query::SaveQueue => {
            let queue = File::from(given.ok_or(invalid)?);
            // Only a file in memory has seals, and reading one cannot block.
            rustix::fs::fcntl_get_seals(&queue)?;
            let copy = |mut out: &File| io::copy(&mut queue.take(MAX_QUEUE_BYTES), &mut out);
            store.replace(QUEUE_FILE, |out| copy(out).map(drop)).map(|()| None)
        }
    }
}

/// The sender's end.
pub struct StoreAccess(Channel<Query, Answer>);

impl StoreAccess {
    pub fn new(socket: OwnedFd) -> Self {
        Self(Channel::new(socket))
    }

    /// The segments, oldest first.
    pub fn segments(&self) -> io::Result<Vec<SegmentName>> {
        let lines = BufReader::new(self.open(&Query::Segments)?).lines().map_while(Result::ok);
        Ok(lines.filter_map(|name| SegmentName::parse(&name)).collect())
    }

    pub fn open_segment(&self, name: SegmentName) -> io::Result<File> {
        self.open(&Query::Segment(name.to_string()))
    }

    pub fn open_queue(&self) -> io::Result<impl Read + use<>> {
        Ok(self.open(&Query::Queue)?.take(MAX_QUEUE_BYTES))
    }

    pub fn save_queue(&self, contents: &[u8]) -> io::Result<()> {
        self.ask(&Query::SaveQueue, Some(memory_file::holding(contents)?)).map(drop)
    }

    fn open(&self, query: &Query) -> io::Result<File> {
        Ok(self.ask(query, None)?.pop().ok_or(io::ErrorKind::InvalidData)?.into())
    }

    fn ask(&self, query: &Query, file: Option<File>) -> io::Result<Vec<OwnedFd>> {
        let sent = self.0.send_with(query, file.as_ref().map(File::as_fd).as_slice());
        let answer = sent.and_then(|()| self.0.receive(Duration::MAX)).map_err(io::Error::other)?;
        answer.message.map(|()| answer.descriptors).map_err(io::Error::other)
    }
}
