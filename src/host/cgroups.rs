//! Folders in the cgroup hierarchy that perf events use.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, fstatfs};
use safeprof_protocol::{Code, Diagnostic, TaskId};

/// Where perf's hierarchy is on v1, hybrid and v2 hosts.
const HIERARCHIES: [&str; 3] =
    ["/sys/fs/cgroup/perf_event", "/sys/fs/cgroup/unified", "/sys/fs/cgroup"];

/// Takes a folder, or a path as `/proc/PID/cgroup` shows it.
pub fn open(path: &Path) -> Result<File, Diagnostic> {
    let relative = path.strip_prefix("/").unwrap_or(path);
    let places = HIERARCHIES.iter().map(|root| Path::new(root).join(relative));
    let cgroup = |place| {
        let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(place).ok()?;
        let kind = fstatfs(&folder).ok()?.filesystem_type();
        [CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC].contains(&kind).then_some(folder)
    };
    std::iter::once(path.to_owned()).chain(places).find_map(cgroup).ok_or_else(|| {
        Diagnostic::new(Code::TargetMissing, format!("there is no cgroup {}", path.display()))
            .cause("no such folder is in a cgroup file system")
            .fix("a process's cgroup is in /proc/PID/cgroup")
    })
}

pub fn hierarchy() -> Option<PathBuf> {
    HIERARCHIES.into_iter().map(PathBuf::from).find(|root| root.join("cgroup.procs").exists())
}

pub fn of_folder(cgroup: &File) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", cgroup.as_raw_fd())).ok()
}

pub fn of(process: TaskId) -> Option<PathBuf> {
    let memberships = std::fs::read(format!("/proc/{process}/cgroup")).ok()?;
    let memberships = String::from_utf8_lossy(&memberships);
    let path_in = |is_wanted: fn(&str) -> bool| {
        let mut lines = memberships.lines().filter_map(|line| line.split_once(":/"));
        lines.find(|(hierarchy, _)| is_wanted(hierarchy)).map(|(_, path)| path)
    };
    let path = path_in(|it| it.contains("perf_event")).or_else(|| path_in(|it| it == "0:"))?;
    Some(hierarchy()?.join(path))
}

pub fn processes_under(cgroup: &Path) -> Vec<TaskId> {
    let (mut folders, mut processes) = (vec![cgroup.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        let list = std::fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        processes.extend(list.lines().filter_map(|id| TaskId::new(id.parse().ok()?)));
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()),
        );
    }
    processes
}
