//! Detects that safeprof runs inside a container, and words fixes as options of the container
//! runtime.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use caps::{CapSet, Capability};
use nix::sys::statvfs::{FsFlags, statvfs};
use safeprof_protocol::{Code, Diagnostic, TaskId};

/// The kernel's `PROC_PID_INIT_INO`.
const HOSTS_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
const MARKERS: [&str; 3] = ["/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io"];

/// Whether we run in a container. A marker file alone may be a leftover in a VM image.
pub fn is_inside() -> bool {
    let has_own_pids =
        Path::new("/proc/self/ns/pid").metadata().is_ok_and(|it| it.ino() != HOSTS_PID_NAMESPACE);
    let is_confined =
        || statvfs("/proc/sys").is_ok_and(|it| it.flags().contains(FsFlags::ST_RDONLY));
    has_own_pids || MARKERS.iter().any(|marker| Path::new(marker).exists()) && is_confined()
}

/// The runtime options that a container must be restarted with.
#[derive(Default)]
pub struct Settings {
    pub capabilities: Vec<Capability>,
    /// The seccomp profile must be lifted too. Docker's and containerd's allow `perf_event_open`
    /// with `CAP_PERFMON`, but Podman's and CRI-O's may not.
    pub opens_seccomp: bool,
}

impl Settings {
    pub fn lacks(capability: Capability) -> bool {
        !caps::has_cap(None, CapSet::Bounding, capability).unwrap_or(true)
    }

    pub fn adding(capability: Capability) -> Self {
        Self { capabilities: vec![capability], opens_seccomp: false }
    }

    pub fn lines(&self) -> [String; 3] {
        let name = |capability: &Capability| capability.to_string().replace("CAP_", "");
        let names: Vec<_> = self.capabilities.iter().map(name).collect();
        let flags = format!("--cap-add {}", names.join(" --cap-add "));
        let (podman, cri_o) = match self.opens_seccomp {
            true => (
                " --security-opt seccomp=unconfined",
                "; with CRI-O also seccompProfile: {type: Unconfined}",
            ),
            false => ("", ""),
        };
        let is_new = |name: &String| ["PERFMON", "BPF"].contains(&name.as_str());
        let since = if names.iter().any(is_new) { "  # from Docker 23 on" } else { "" };
        [
            format!("  Docker:     {flags}{since}"),
            format!("  Podman:     {flags}{podman}"),
            format!(
                "  Kubernetes: securityContext: {{capabilities: {{add: [{}]}}}}{cri_o}",
                names.join(", ")
            ),
        ]
    }
}

/// Inside a container, replaces a fix that works only on a host by the runtime's option.
pub fn adapt(diagnostic: &Diagnostic) -> Diagnostic {
    let lines = |lines: &[&str]| lines.iter().map(|&line| line.to_owned()).collect();
    let fix = match diagnostic.code {
        Code::LockedMemory | Code::RingsSmall => lines(&[
            "start the container with more locked memory:",
            "  Docker, Podman: --ulimit memlock=-1",
            "  Kubernetes:     as root, securityContext: {capabilities: {add: [IPC_LOCK]}}",
        ]),
        Code::TooManyDescriptors => lines(&[
            "Docker, Podman: --ulimit nofile=1048576",
            "or on the host: sudo safeprof collect --container ID",
        ]),
        Code::HostUnchangeable => lines(&[
            "this container cannot change cgroups or settings; leave out --scope cgroup",
            "or on the host: sudo safeprof collect --container ID",
        ]),
        _ => Vec::new(),
    };
    match fix.is_empty() || !is_inside() {
        true => diagnostic.clone(),
        false => diagnostic.clone().fix_lines(fix),
    }
}

/// The diagnostic for a pid that does not exist, which in a container may only be out of sight.
pub fn missing_process(id: TaskId) -> Diagnostic {
    let missing = Diagnostic::new(Code::TargetMissing, format!("there is no process {id}"));
    let fix = [
        "a container sees only its own processes; to see another's, start it with:",
        "  Docker, Podman: --pid container:NAME",
        "  Kubernetes:     shareProcessNamespace: true, or kubectl debug --target NAME",
    ];
    if is_inside() { missing.fix_lines(fix.map(String::from).into()) } else { missing }
}
