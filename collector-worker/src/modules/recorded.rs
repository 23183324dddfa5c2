//! Finds the very file that perf saw mapped, among those that exist today.

use std::fs::File;

use safeprof_protocol::broker::{PerfFile, Query, Unavailable};

use crate::broker::Broker;
use crate::elf::{self, Contents, Elf};
use crate::limits::Limits;

const MAX_ATTEMPTS: u8 = 8;
/// perf cuts a build id to this length, and older versions pad it with zeros.
const PERF_BUILD_ID_BYTES: usize = 20;

/// What `perf.data` says of a mapped file.
pub struct Recorded {
    /// Empty if perf has recorded none.
    pub build_id: Vec<u8>,
    /// The inode's number and generation, which are 0 if unknown.
    pub inode: (u64, u64),
    /// The kernel's release.
    pub release: String,
    pub limits: Limits,
}

impl Recorded {
    pub fn open(&self, path: &[u8], broker: &mut Broker) -> elf::Result<File> {
        let mut has_seen_another = false;
        for attempt in 0..MAX_ATTEMPTS {
            let (path, build_id) = (path.to_vec(), self.build_id.clone());
            let wanted = PerfFile::Program {
                path,
                build_id,
                inode: self.inode,
                release: self.release.clone(),
                attempt,
            };
            let file = match broker.ask(Query::ForPerf(wanted)) {
                Err(why) if !has_seen_another => return Err(why),
                Err(_) => break,
                Ok(file) => Elf::parse(Contents::File(file), self.limits),
            };
            match file.ok().filter(|file| self.matches(file)).and_then(Elf::into_file) {
                Some(file) => return Ok(file),
                None => has_seen_another = true,
            }
        }
        Err(Unavailable::Replaced)
    }

    fn matches(&self, file: &Elf) -> bool {
        let as_perf_has_it = |mut id: Vec<u8>| {
            id.resize(PERF_BUILD_ID_BYTES, 0);
            id
        };
        let wanted = Some(as_perf_has_it(self.build_id.clone()));
        file.has_code()
            && (self.build_id.is_empty() || file.build_id().map(as_perf_has_it) == wanted)
    }
}
