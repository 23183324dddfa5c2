//! Gives the worker the labels of the cgroups in which the target runs, and of no others.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use safeprof_policy::TargetKind;
use safeprof_procfs as procfs;
use safeprof_protocol::TaskId;
use safeprof_protocol::broker::Unavailable;
use walkdir::os::unix::DirEntryExt;

use super::unavailable;
use crate::host::{cgroups, labels, memory_file};
use crate::target::Target;

const MAX_CGROUPS: usize = 1 << 16;
/// After a search of the cgroup tree, the next waits this many times as long as it took.
const SEARCH_BACKOFF: u32 = 1000;

/// The paths of the target's cgroups, by their ids.
#[derive(Default)]
pub struct Cgroups {
    paths: HashMap<u64, PathBuf>,
    next_search: Option<Instant>,
}

impl Cgroups {
    /// Answers `Query::Labels`.
    pub fn labels(&mut self, target: &Target, pid: TaskId, id: u64) -> Result<File, Unavailable> {
        let present = || path_of(pid).filter(|_| target.may_include(pid));
        let path = match id {
            0 => present(),
            _ => self.paths.get(&id).cloned().or_else(|| self.find(target, present(), id)),
        };
        let text = labels::of_cgroup(&path.ok_or(Unavailable::Gone)?).to_string();
        memory_file::holding(text.as_bytes()).map_err(unavailable)
    }

    /// `present` is where the sampled process is now. If it has moved or ended, a target that is a
    /// cgroup or the system has its tree searched.
    fn find(&mut self, target: &Target, present: Option<PathBuf>, id: u64) -> Option<PathBuf> {
        if self.paths.len() >= MAX_CGROUPS {
            self.paths.clear();
        }
        let hierarchy = cgroups::hierarchy()?;
        let has_id =
            |path: &PathBuf| fs::metadata(hierarchy.join(path)).is_ok_and(|it| it.ino() == id);
        if let Some(path) = present.filter(has_id) {
            return Some(self.paths.entry(id).or_insert(path).clone());
        }
        // In a container with the host's pids, our own tree shows only that container.
        let hosts = Path::new("/proc/1/root").join(hierarchy.strip_prefix("/").ok()?);
        self.search(match &target.cgroup {
            Some((_, path)) => path,
            None if target.kind != TargetKind::System => return None,
            None if hosts.exists() => &hosts,
            None => &hierarchy,
        });
        self.paths.get(&id).cloned()
    }

    fn search(&mut self, top: &Path) {
        let began = Instant::now();
        if self.next_search.is_none_or(|due| due <= began) {
            let all = cgroups::tree(top).take(MAX_CGROUPS);
            self.paths.extend(all.map(|it| (it.ino(), it.into_path())));
            self.next_search = Some(began + began.elapsed() * SEARCH_BACKOFF);
        }
    }
}

/// A process's cgroup in the hierarchy that systemd keeps its units in.
fn path_of(process: TaskId) -> Option<PathBuf> {
    let all = procfs::cgroups(process).ok()?;
    let mut wanted = ["", "name=systemd", "perf_event"].into_iter();
    let cgroup = wanted.find_map(|name| all.iter().find(|it| it.controllers == name))?;
    Some(cgroup.path.clone().into())
}
