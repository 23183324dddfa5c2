//! The target of a collection: a command, running processes, a cgroup or the system.

mod origin;
mod process_tree;

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::AtFlags;
use rustix::io::Errno;
use safeprof_policy::TargetKind;
use safeprof_procfs::{self as procfs, Fields, Process};
use safeprof_protocol::broker::Sighting;
use safeprof_protocol::control::{self, MAX_NAMED_PROCESSES};
use safeprof_protocol::{Code, Diagnostic, TaskId};
use safeprof_recording::without_arguments;

use self::process_tree::ProcessTree;
pub use self::process_tree::sighted;
use crate::host::privilege::{self, TO_INSPECT};
use crate::host::{cgroups, container, invoker};
use crate::launch::Parked;
use crate::shell;

/// A target as the user names it.
#[derive(Clone, PartialEq)]
pub enum Selector {
    Command { words: Vec<OsString>, in_new_cgroup: bool },
    Processes(Vec<TaskId>),
    Cgroup(PathBuf),
    Container(String),
    Unit(String),
    System,
}

/// A target that has been resolved to processes or a cgroup on this host.
pub struct Target {
    pub kind: TargetKind,
    pub for_supervisor: control::Target,
    pub description: String,
    /// The launched command, or the processes of `--pid`.
    pub top_processes: Vec<Process>,
    /// `None` for a cgroup or the system.
    pub process_tree: Option<Arc<ProcessTree>>,
    pub cgroup: Option<(File, PathBuf)>,
    pub is_container: bool,
}

impl Target {
    /// `parked` is the command, if the selector has one.
    pub fn find(selector: &Selector, parked: Option<&Parked>) -> Result<Self, Diagnostic> {
        match selector {
            Selector::Command { words, in_new_cgroup } => {
                let parked = parked.ok_or_else(|| {
                    Diagnostic::new(Code::CommandNotFound, "no command was given")
                })?;
                let command = shell::described(words);
                let order = control::Target::Parked {
                    pid: parked.id(),
                    command: without_arguments(&command),
                };
                let kind =
                    if *in_new_cgroup { TargetKind::NewCgroup } else { TargetKind::Processes };
                let top_processes = Process::read(parked.id()).into_iter().collect();
                Ok(Self::new(kind, order, &command).with_process_tree(top_processes, parked.user()))
            }
            Selector::Processes(pids) if pids.len() > MAX_NAMED_PROCESSES => {
                let message = format!("--pid takes at most {MAX_NAMED_PROCESSES} processes");
                Err(Diagnostic::new(Code::TooManyDescriptors, message)
                    .fix("name their parent, or use --cgroup"))
            }
            Selector::Processes(pids) => {
                let top_processes: Vec<_> =
                    pids.iter().map(|&id| running_process(id)).collect::<Result<_, _>>()?;
                let names =
                    top_processes.iter().map(Process::to_string).collect::<Vec<_>>().join(", ");
                let order = control::Target::Processes(
                    top_processes.iter().map(|process| process.id).collect(),
                );
                Ok(Self::new(TargetKind::Processes, order, &names)
                    .with_process_tree(top_processes, None))
            }
            Selector::Cgroup(path) => Self::in_cgroup(path, &format!("cgroup {}", path.display())),
            Selector::Container(name) => {
                let path = container::cgroup_of(name)?;
                Ok(Self {
                    is_container: true,
                    ..Self::in_cgroup(&path, &format!("container {name}"))?
                })
            }
            Selector::Unit(name) => {
                Self::in_cgroup(&cgroups::of_unit(name)?, &format!("unit {name}"))
            }
            Selector::System => {
                Ok(Self::new(TargetKind::System, control::Target::System, "the whole system"))
            }
        }
    }

    fn new(kind: TargetKind, for_supervisor: control::Target, description: &str) -> Self {
        let description = description.chars().take(shell::MAX_DESCRIPTION_CHARACTERS).collect();
        Self {
            kind,
            for_supervisor,
            description,
            top_processes: Vec::new(),
            process_tree: None,
            cgroup: None,
            is_container: false,
        }
    }

    fn with_process_tree(self, top_processes: Vec<Process>, user: Option<u32>) -> Self {
        Self {
            process_tree: Some(Arc::new(ProcessTree::of(top_processes.clone(), user))),
            top_processes,
            ..self
        }
    }

    fn in_cgroup(path: &Path, description: &str) -> Result<Self, Diagnostic> {
        let directory = cgroups::open(path)?;
        let path = cgroups::of_directory(&directory).unwrap_or_else(|| path.into());
        let target = Self::new(TargetKind::Cgroup, control::Target::Cgroup, description);
        Ok(Self { cgroup: Some((directory, path)), ..target })
    }

    /// Whether `/proc` shows a process to be the target's.
    pub fn includes(&self, id: TaskId) -> bool {
        match (&self.process_tree, &self.cgroup) {
            (Some(process_tree), _) => process_tree.descends(id),
            (_, Some((_, path))) => cgroups::of(id).is_some_and(|its| its.starts_with(path)),
            (None, None) => true,
        }
    }

    /// The running processes of a command or `--pid`, and none for other targets. `reported` are
    /// the processes that the worker has seen.
    pub fn living(&self, reported: &[Sighting]) -> Vec<Process> {
        self.process_tree
            .as_ref()
            .map(|process_tree| process_tree.living(reported))
            .unwrap_or_default()
    }

    /// Like [`Self::living`], for any kind of target.
    pub fn members(&self, reported: &[Sighting]) -> Vec<Process> {
        let ids = match (&self.process_tree, &self.cgroup) {
            (Some(process_tree), _) => return process_tree.living(reported),
            (_, Some((_, path))) => cgroups::processes_under(path),
            (None, None) => procfs::processes(),
        };
        let others = ids.into_iter().filter(|id| id.get() != std::process::id());
        others.filter_map(Process::read).filter(|process| !process.is_kernel_thread).collect()
    }

    /// The description without the command's arguments, which may hold secrets.
    pub fn without_arguments(&self) -> String {
        if self.is_launched() {
            without_arguments(&self.description)
        } else {
            self.description.clone()
        }
    }

    pub fn is_launched(&self) -> bool {
        self.command().is_some()
    }

    /// The process of the launched command.
    pub fn command(&self) -> Option<TaskId> {
        match self.for_supervisor {
            control::Target::Parked { pid, .. } => Some(pid),
            _ => None,
        }
    }

    /// Whether to accept the worker's claim that a process belongs to the target.
    pub fn may_include(&self, id: TaskId) -> bool {
        match (&self.process_tree, &self.cgroup) {
            (Some(process_tree), _) => process_tree.may_include(id),
            (_, Some((_, path))) => cgroups::holds(path, id),
            (None, None) => true,
        }
    }

    /// Whether a process's memory may be given to the worker, which the target may have
    /// compromised. In a process tree that is not root's, only memory that one of its users could
    /// read anyway may.
    pub fn may_expose_memory_of(&self, id: TaskId) -> bool {
        let Some(process_tree) = &self.process_tree else { return self.includes(id) };
        // The `/proc` files of a process that is not dumpable belong to root.
        let owner = std::fs::metadata(format!("/proc/{id}/status")).ok().map(|it| it.uid());
        match process_tree.owners().any(|uid| uid != 0 && Some(uid) == owner) {
            true => process_tree.may_include(id),
            false => process_tree.owners().any(|uid| uid == 0) && process_tree.descends(id),
        }
    }

    /// Whether the target's cgroup has been removed, even if another has taken its name.
    pub fn cgroup_is_gone(&self) -> bool {
        self.cgroup.as_ref().is_some_and(|(directory, _)| {
            let procs = rustix::fs::statat(directory, "cgroup.procs", AtFlags::empty());
            procs.is_err_and(|errno| errno == Errno::NOENT)
        })
    }

    pub fn attached_processes_have_ended(&self) -> bool {
        matches!(self.for_supervisor, control::Target::Processes(_))
            && self.top_processes.iter().all(|process| process.reread().is_none())
    }
}

/// Finds the process of a pid or tid. Permission is left to the supervisor, which audits a refusal.
fn running_process(id: TaskId) -> Result<Process, Diagnostic> {
    let of_thread = Fields::status(id).task("Tgid");
    let process = of_thread.and_then(Process::read).filter(|process| !process.has_ended());
    process.ok_or_else(|| container::missing_process(id))
}

/// Whether the kernel keeps this unprivileged user from inspecting a process, as with a setuid one.
pub fn is_protected(process: &Process) -> bool {
    !invoker::started_as().is_root() && is_unreadable(process)
}

/// Whether we are denied the process's `/proc` links. In a container, root may be too.
pub fn is_unreadable(process: &Process) -> bool {
    let link =
        privilege::with(TO_INSPECT, || std::fs::read_link(format!("/proc/{}/exe", process.id)));
    link.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}
