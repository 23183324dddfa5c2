//! Directories in the cgroup hierarchy that perf events use.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, fstatfs};
use safeprof_procfs::{self as procfs, Process};
use safeprof_protocol::{Code, Diagnostic, TaskId};
use walkdir::{DirEntry, WalkDir};

const V1_HIERARCHY: &str = "/sys/fs/cgroup/perf_event";
/// Where perf's hierarchy is on v1, hybrid and v2 hosts.
const HIERARCHIES: [&str; 3] = [V1_HIERARCHY, "/sys/fs/cgroup/unified", "/sys/fs/cgroup"];

const MAX_DIRECTORIES: usize = 1 << 16;
const MAX_THREADS_TRIED: usize = 4096;

/// Opens a cgroup, given as a directory or as a path from `/proc/PID/cgroup`.
pub fn open(path: &Path) -> Result<File, Diagnostic> {
    let relative = path.strip_prefix("/").unwrap_or(path);
    let places = HIERARCHIES.iter().map(|root| Path::new(root).join(relative));
    let cgroup = |place| {
        let directory =
            File::options().read(true).custom_flags(libc::O_DIRECTORY).open(place).ok()?;
        let kind = fstatfs(&directory).ok()?.filesystem_type();
        // If perf_event is mounted as a v1 hierarchy, the kernel accepts no cgroup of another one.
        let is_perfs = of_directory(&directory)
            .is_some_and(|it| it.starts_with(V1_HIERARCHY) || !Path::new(V1_HIERARCHY).exists());
        (is_perfs && [CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC].contains(&kind)).then_some(directory)
    };
    std::iter::once(path.to_owned()).chain(places).find_map(cgroup).ok_or_else(|| {
        let missing =
            Diagnostic::new(Code::TargetMissing, format!("there is no cgroup {}", path.display()));
        match Path::new(V1_HIERARCHY).exists() {
            true => missing
                .cause(format!("this host has cgroup v1, where only the cgroups in {V1_HIERARCHY} can be profiled"))
                .fix("systemd puts no service there, so name the service's main process with --pid"),
            false => missing
                .cause("no such directory is in a cgroup file system")
                .fix("a process's cgroup is in /proc/PID/cgroup"),
        }
    })
}

/// The cgroup of a system unit that is running. A name without a type is that of a service.
pub fn of_unit(name: &str) -> Result<PathBuf, Diagnostic> {
    let has_type = [".service", ".scope", ".slice"].iter().any(|it| name.ends_with(it));
    let unit = if has_type { name.into() } else { format!("{name}.service") };
    if Path::new(V1_HIERARCHY).exists() {
        return Err(Diagnostic::new(Code::TargetMissing, format!("cannot follow the unit {unit}"))
            .cause("this host has cgroup v1, where perf events know nothing of systemd's units")
            .fix("use --all, and later report --where unit=NAME"));
    }
    // Only slices are searched, since anyone may name the cgroups below a unit of their own.
    let is_wanted = |entry: &DirEntry| entry.file_name() == &*unit;
    let is_slice = |entry: &DirEntry| entry.path().extension().is_some_and(|it| it == "slice");
    let found = hierarchy().and_then(|top| {
        let slices = WalkDir::new(top).min_depth(1).into_iter();
        let slices = slices.filter_entry(|it| is_slice(it) || is_wanted(it));
        slices.flatten().take(MAX_DIRECTORIES).find(is_wanted)
    });
    found.map(DirEntry::into_path).ok_or_else(|| {
        Diagnostic::new(Code::UnitMissing, format!("no unit {unit} is running on this host"))
    })
}

/// Whether the cgroups that perf events know are those that systemd and the runtimes use.
pub fn is_unified() -> bool {
    !Path::new(V1_HIERARCHY).exists() && hierarchy().is_some()
}

pub fn hierarchy() -> Option<PathBuf> {
    HIERARCHIES.into_iter().map(PathBuf::from).find(|root| root.join("cgroup.procs").exists())
}

pub fn of_directory(cgroup: &File) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", cgroup.as_raw_fd())).ok()
}

pub fn of(process: TaskId) -> Option<PathBuf> {
    let all = procfs::cgroups(process).ok()?;
    let of_v1 = all.iter().find(|it| it.controllers.contains("perf_event"));
    let path = &of_v1.or_else(|| all.iter().find(|it| it.controllers.is_empty()))?.path;
    // The kernel shows a cgroup outside our cgroup namespace with `..` in its path.
    let is_outside = path.split('/').any(|step| step == "..");
    Some(hierarchy().filter(|_| !is_outside)?.join(path))
}

/// Whether any thread of a process is in a cgroup, or below it.
pub fn holds(cgroup: &Path, process: TaskId) -> bool {
    let is_inside = |task| of(task).is_some_and(|its| its.starts_with(cgroup));
    is_inside(process)
        || procfs::threads(process).into_iter().take(MAX_THREADS_TRIED).any(is_inside)
        // The directory may be mounted elsewhere than its path in the hierarchy says.
        || Process::read(process).is_some() && processes_under(cgroup).contains(&process)
}

pub fn processes_under(cgroup: &Path) -> Vec<TaskId> {
    let mut processes = Vec::new();
    for directory in tree(cgroup).take(MAX_DIRECTORIES) {
        let list =
            std::fs::read_to_string(directory.path().join("cgroup.procs")).unwrap_or_default();
        processes.extend(list.lines().filter_map(|id| TaskId::new(id.parse().ok()?)));
    }
    processes
}

/// A cgroup and all below it.
pub fn tree(top: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    WalkDir::new(top).into_iter().filter_entry(|entry| entry.file_type().is_dir()).flatten()
}
