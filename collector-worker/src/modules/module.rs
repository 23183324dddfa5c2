//! The state of one mapped file, and the requests to the front end for it and its debug files.

use std::fs::File;
use std::time::Duration;

use safeprof_protocol::TaskId;
use safeprof_protocol::broker::{DebugPart, Problem, Query, Unavailable};

use super::Recorded;
use super::image::Image;
use crate::broker::Broker;
use crate::elf::{self, Contents, Elf, Stamp};
use crate::heartbeat;
use crate::limits::Limits;

/// The cap on a record's age. An older record is assumed to have the clock of another time
/// namespace.
const MAX_LAG: Duration = Duration::from_secs(5);
const MAX_DEBUG_FILE_ATTEMPTS: u8 = 8;

/// How far a module has been loaded.
pub enum State {
    /// Not opened yet, or closed to make room for others.
    Closed,
    /// Open but not parsed. It is held in case the file is deleted before a sample needs it.
    Open(File),
    Loaded(Box<Image>),
    Failed {
        why: Unavailable,
        retry_at_ns: u64,
    },
}

impl State {
    pub const REWRITTEN: Self = Self::Failed { why: Unavailable::Replaced, retry_at_ns: u64::MAX };
}

/// An executable or a library that the target has mapped.
pub struct Module {
    pub path: Vec<u8>,
    /// 0 for the vDSO and for anonymous memory.
    pub inode: u64,
    pub generation: Option<u64>,
    pub state: State,
    /// The process that last mapped or ran it, through which the front end can find the file.
    pub pid: u32,
    pub last_used_ns: u64,
    /// The reason why it was last evicted, which is the error to report if it cannot be reopened.
    pub closed_for: Option<Unavailable>,
    pub usage: Usage,
    /// The outcome of an earlier segment's search for DWARF, if that gave no lines.
    pub without_sources: Option<Result<(), Unavailable>>,
    /// Set for a file that `perf.data` names. It is opened only once it is sampled.
    pub recorded: Option<Recorded>,
    stamp: Option<Stamp>,
    has_reported_problem: bool,
}

/// A module's use in the recording: its id, its hit count and its frames.
#[derive(Default)]
pub struct Usage {
    /// The module's id in the recording, or 0.
    pub recorded_as: u32,
    /// How often it was on a stack.
    pub hits: u64,
    pub frames: Vec<SourceFrame>,
    /// Some frames are missing from `frames`, because the limit that all modules share was reached.
    pub has_unlisted_frames: bool,
}

/// A recorded frame whose source lines are looked up after sampling has ended.
#[derive(Clone, Copy)]
pub struct SourceFrame {
    pub address: u64,
    pub id: u32,
    pub is_named: bool,
}

impl Module {
    pub fn new(path: Vec<u8>, inode: u64, generation: Option<u64>, state: State) -> Self {
        let (pid, last_used_ns, closed_for, usage) = (0, 0, None, Usage::default());
        Self {
            path,
            inode,
            generation,
            state,
            pid,
            last_used_ns,
            closed_for,
            usage,
            without_sources: None,
            recorded: None,
            stamp: None,
            has_reported_problem: false,
        }
    }

    pub fn image(&mut self) -> Option<&mut Image> {
        if let State::Loaded(image) = &mut self.state { Some(image) } else { None }
    }

    /// Returns its use in the segment that ends. The next one has its problems reported anew.
    pub fn start_over(&mut self) -> Usage {
        self.has_reported_problem = false;
        std::mem::take(&mut self.usage)
    }

    pub fn base_name(&self) -> &[u8] {
        self.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    pub fn descriptors(&self) -> usize {
        match &self.state {
            State::Open(_) => 1,
            State::Loaded(image) => image.descriptors(),
            State::Closed | State::Failed { .. } => 0,
        }
    }

    /// Whether the open file has changed since it was mapped.
    pub fn was_rewritten(&self) -> bool {
        let file = match &self.state {
            State::Open(file) => Some(file),
            State::Loaded(image) => image.file.file(),
            State::Closed => None,
            State::Failed { why, .. } => {
                return *why == Unavailable::Replaced && self.stamp.is_some();
            }
        };
        file.zip(self.stamp).is_some_and(|(file, stamp)| Stamp::of(file) != Ok(stamp))
    }

    /// Whether the file was modified after `time_ns`. A modification time in the future comes from
    /// another clock, and is ignored.
    pub fn was_written_since(&self, time_ns: u64) -> bool {
        let elapsed =
            Duration::from_nanos(heartbeat::now_ns().saturating_sub(time_ns)).min(MAX_LAG);
        self.stamp.and_then(|stamp| stamp.age()).is_some_and(|age| age < elapsed)
    }

    /// Unloads the module if its file was rewritten. Names are read on demand, and would be wrong.
    pub fn drop_if_rewritten(&mut self, broker: &mut Broker) {
        if self.was_rewritten() {
            self.report_problem(Unavailable::Replaced, broker);
            self.state = State::REWRITTEN;
        }
    }

    /// Takes the open file, or else asks the front end for it. The module is left closed.
    pub fn take_file(&mut self, broker: &mut Broker) -> elf::Result<File> {
        let state = std::mem::replace(&mut self.state, State::Closed);
        if let Some(recorded) = &self.recorded {
            return recorded.open(&self.path, broker);
        }
        let file = match state {
            State::Open(file) => file,
            _ if self.path == super::VDSO => return broker.ask(Query::Vdso),
            _ if self.inode == 0 => return Err(Unavailable::Gone),
            _ => {
                let pid = TaskId::new(self.pid).ok_or(Unavailable::Gone)?;
                broker.ask(Query::MappedFile { pid, path: self.path.clone(), inode: self.inode })?
            }
        };
        let stamp = Stamp::of(&file)?;
        if *self.stamp.get_or_insert(stamp) == stamp {
            Ok(file)
        } else {
            Err(Unavailable::Replaced)
        }
    }

    /// Like `take_file`, but falls back to a copy of what the process has loaded of the file.
    pub fn take_contents(&mut self, broker: &mut Broker) -> elf::Result<Contents> {
        use Unavailable::{Denied, Gone, Replaced};
        // A file that was rewritten in place has changed in the process's memory too, so a copy
        // would not help.
        let was_never_had = self.stamp.is_none();
        match self.take_file(broker) {
            Err(why) if matches!(why, Gone | Denied) || why == Replaced && was_never_had => {
                let pid = TaskId::new(self.pid).ok_or(why)?;
                let copy = broker.ask(Query::LoadedFile { pid, inode: self.inode }).or(Err(why))?;
                self.stamp = None;
                Ok(Contents::Loaded(copy))
            }
            outcome => outcome.map(Contents::File),
        }
    }

    /// Finds the separate debug file of `stripped`, verified by build id or else by checksum.
    pub fn debug_file(&self, stripped: &Elf, limits: Limits, broker: &mut Broker) -> Option<Elf> {
        let pid = TaskId::new(self.pid)?;
        let (build_id, link) = (stripped.build_id(), stripped.debug_link().unwrap_or_default());
        if build_id.is_none() && link.name.is_empty() {
            return None;
        }
        let ask = |attempt| {
            let (path, link) = (self.path.clone(), link.name.clone());
            let build_id = build_id.clone().unwrap_or_default();
            broker.ask(Query::DebugFile { pid, path, build_id, link, attempt }).ok()
        };
        (0..MAX_DEBUG_FILE_ATTEMPTS)
            .map_while(ask)
            .filter_map(|file| Elf::parse(Contents::File(file), limits).ok())
            .filter(Elf::has_names)
            .find(|candidate| match build_id {
                Some(_) => candidate.build_id() == build_id,
                None => candidate.checksum() == Some(link.checksum),
            })
    }

    pub fn debug_part(&self, part: DebugPart, attempt: u8, broker: &mut Broker) -> Option<File> {
        let (pid, path) = (TaskId::new(self.pid)?, self.path.clone());
        broker.ask(Query::DebugPart { pid, path, part, attempt }).ok()
    }

    /// Reports to the front end, once, that samples in this module have no symbols.
    pub fn report_problem(&mut self, why: Unavailable, broker: &mut Broker) {
        if !std::mem::replace(&mut self.has_reported_problem, true) {
            broker.report_problem(Problem::NoSymbols { path: self.path.clone(), why });
        }
    }
}
