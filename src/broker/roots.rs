//! Chooses the root directories in which the broker resolves a worker's paths.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::member::Member;
use super::root::{HeldRoot, Root};
use crate::host::privilege;
use crate::target::Target;

/// An open root keeps its file system from being unmounted, so only a few are held.
const MAX_ROOTS: usize = 8;
const MAX_SCANNED: usize = 64;
const TIME_BETWEEN_SCANS: Duration = Duration::from_secs(1);

/// The root directories of the target's processes, and our own where that may be searched.
pub struct Roots {
    /// The roots of the processes last asked about, latest first. A process has often exited by the
    /// time of the query, and its root is probably one of these.
    theirs: Vec<HeldRoot>,
    has_seen_one: bool,
    /// Our own root. `None` for a container target, even though the container runtime briefly runs
    /// in the container's cgroup with this root.
    ours: Option<Root>,
    /// Whether our root may be searched: the target shares it or our mount namespace, or we can
    /// open no more there than the user can.
    may_search_ours: bool,
    scanned_at: Option<Instant>,
}

impl Roots {
    pub fn of(target: &Target) -> Self {
        let is_system = target.process_tree.is_none() && target.cgroup.is_none();
        let ours = Root::at("/").ok().filter(|_| !target.is_container);
        let is_open = is_system || target.is_launched() || !privilege::exceeds_a_user();
        Self {
            theirs: Vec::new(),
            has_seen_one: false,
            may_search_ours: is_open && ours.is_some(),
            ours,
            scanned_at: None,
        }
    }

    /// Adds the root of the process that a query is about. If that fails, it scans the target's
    /// other processes. Call it before each search.
    pub fn update(&mut self, target: &Target, process: Option<&Member>) {
        let is_due = self.scanned_at.is_none_or(|at| at.elapsed() > TIME_BETWEEN_SCANS);
        if !process.is_some_and(|it| self.add(it)) && !self.may_search_ours && is_due {
            let others = target.members(&[]).into_iter().take(MAX_SCANNED);
            for other in others.filter_map(|it| Member::of(target, it.id)) {
                self.add(&other);
            }
            self.scanned_at = Some(Instant::now());
        }
    }

    /// Returns false if the process has exited, or if it has the host's root in a container target.
    fn add(&mut self, process: &Member) -> bool {
        let Some(held) = HeldRoot::of(process) else { return false };
        let root = &held.root;
        let is_our_directory = || Root::at("/").map_or(true, |ours| ours.is_same_directory(root));
        if self.ours.is_none() && is_our_directory() {
            return false;
        }
        // The maps of a process in a chroot show paths from our root.
        self.may_search_ours |= self.ours.as_ref().is_some_and(|ours| {
            !self.may_search_ours && (ours.is_same_directory(root) || has_our_mounts(process))
        });
        // A container's first process outlives the others, so the earlier holder stays if it can.
        let known = self.theirs.extract_if(.., |known| known.root.is(root)).next();
        self.theirs.truncate(MAX_ROOTS - 1);
        self.theirs.insert(0, known.filter(HeldRoot::is_in_use).unwrap_or(held));
        self.has_seen_one = true;
        true
    }

    pub fn sweep(&mut self) {
        self.theirs.retain_mut(HeldRoot::survives_sweep);
    }

    pub fn all(&self) -> impl Iterator<Item = &Root> {
        let is_new = |ours: &&Root| !self.theirs.iter().any(|known| known.root.is(ours));
        self.theirs
            .iter()
            .map(|held| &held.root)
            .chain(self.ours.iter().filter(|_| self.may_search_ours).filter(is_new))
    }

    pub fn include_ours(&self) -> bool {
        self.may_search_ours
    }

    /// Our own root, as long as no process of the target has lived long enough to show its root.
    pub fn fallback(&self) -> Option<&Root> {
        self.ours.as_ref().filter(|_| !self.has_seen_one && !self.may_search_ours)
    }
}

fn has_our_mounts(process: &Member) -> bool {
    let namespace = |link: &Path| link.metadata().ok().map(|it| (it.dev(), it.ino()));
    namespace(&process.path("ns/mnt"))
        .is_some_and(|its| Some(its) == namespace(Path::new("/proc/self/ns/mnt")))
}
