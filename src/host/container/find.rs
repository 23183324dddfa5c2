//! Finds a container's cgroup from its name or id.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use safeprof_protocol::{Code, Diagnostic, TaskId};
use serde_json::Value;

use super::names;
use crate::host::program::output_within;
use crate::host::{cgroups, labels};

/// How to ask each runtime, and where its JSON has the id and the pid.
const RUNTIMES: [(&str, &str, &str); 5] = [
    ("docker container inspect", "/0/Id", "/0/State/Pid"),
    ("podman container inspect", "/0/Id", "/0/State/Pid"),
    ("nerdctl container inspect", "/0/Id", "/0/State/Pid"),
    ("crictl inspect", "/status/id", "/info/pid"),
    ("runc state", "/id", "/pid"),
];
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 4 << 20;
const MAX_NAME_BYTES: usize = 256;
const MIN_ID_DIGITS: usize = 4;
const MAX_CGROUPS: usize = 100_000;

pub fn cgroup_of(typed: &str) -> Result<PathBuf, Diagnostic> {
    // Kubernetes shows an id as `containerd://ID`, and Docker a name as `/NAME`.
    let name = typed.trim().rsplit('/').next().unwrap_or_default();
    let missing = |message| Diagnostic::new(Code::ContainerMissing, message);
    if name.len() > MAX_NAME_BYTES || !name.starts_with(char::is_alphanumeric) {
        return Err(missing(
            "a container's name must start with a letter or a digit, and be at most 256 bytes long"
                .into(),
        ));
    }
    if let Some(cgroup) = RUNTIMES.iter().find_map(|runtime| ask(runtime, name)) {
        return Ok(cgroup);
    }
    match &search(name)[..] {
        [] => Err(missing(format!("no container {name} is running on this host"))),
        [only] => Ok(only.clone()),
        several => {
            let lines = several.iter().take(5).map(|path| format!("--cgroup {}", path.display()));
            let ambiguous = missing(format!("{} containers match {name}", several.len()));
            Err(ambiguous
                .cause("they have the same name, or their ids start alike")
                .fix_lines(lines.collect()))
        }
    }
}

fn ask((command, id_at, pid_at): &(&str, &str, &str), name: &str) -> Option<PathBuf> {
    let answer: Value = serde_json::from_slice(&output_of(command, name)?).ok()?;
    let pid = TaskId::new(answer.pointer(pid_at)?.as_u64()?.try_into().ok()?)?;
    let (id, own) = (answer.pointer(id_at)?.as_str()?, cgroups::of(pid)?);
    // An init process such as systemd moves itself into a child cgroup.
    let has_id = |directory: &&Path| {
        directory.file_name().is_some_and(|it| is_named(&it.to_string_lossy(), id))
    };
    // A daemon on another host or in a virtual machine returns a pid that is unrelated here, so the
    // cgroup must have the container's id. runc has no daemon, and its cgroups may have any name.
    let is_local = command.starts_with("runc");
    own.ancestors().find(has_id).or(is_local.then_some(&own)).map(PathBuf::from)
}

fn output_of(command: &str, name: &str) -> Option<Vec<u8>> {
    let mut words = command.split(' ');
    let mut command = Command::new(words.next()?);
    command.args(words).arg(name).stderr(Stdio::null());
    output_within(&mut command, RUNTIME_TIMEOUT, MAX_ANSWER_BYTES)
}

/// Searches the cgroup tree, for when no runtime answers, as when we may not use its socket.
fn search(name: &str) -> Vec<PathBuf> {
    let Some(top) = cgroups::hierarchy() else { return Vec::new() };
    let mut found = Vec::<PathBuf>::new();
    for cgroup in cgroups::tree(&top).take(MAX_CGROUPS) {
        let is_inside_one = found.last().is_some_and(|last| cgroup.path().starts_with(last));
        let directory = cgroup.file_name().to_string_lossy();
        let has_name = || match named_by(&directory) {
            Some(Named::ById(id)) => names::of_container(id) == name,
            _ => false,
        };
        if !is_inside_one && (is_named(&directory, name) || has_name()) {
            found.push(cgroup.into_path());
        }
    }
    // A user can give any name to a cgroup of their own, and must not hide the system's that way.
    if !found.iter().all(|path| labels::is_a_users(path)) {
        found.retain(|path| !labels::is_a_users(path));
    }
    found
}

/// A container, as the name of its cgroup identifies it.
#[derive(Debug, PartialEq)]
pub enum Named<'a> {
    ById(&'a str),
    ByName(&'a str),
}

/// Runtimes name a cgroup `ID`, `PREFIX-ID.scope`, `lxc.payload.NAME` or `machine-NAME.scope`.
pub fn named_by(cgroup: &str) -> Option<Named<'_>> {
    let stem = cgroup.trim_end_matches(".scope");
    let id = stem.rsplit(['-', ':']).next()?;
    // Podman's monitor, conmon, runs in a sibling cgroup with the same id.
    if id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return (!stem.contains("conmon")).then_some(Named::ById(id));
    }
    let machine = cgroup.strip_suffix(".scope").and_then(|it| it.strip_prefix("machine-"));
    cgroup.strip_prefix("lxc.payload.").or(machine).map(Named::ByName)
}

fn is_named(cgroup: &str, name: &str) -> bool {
    match named_by(cgroup) {
        Some(Named::ById(id)) => {
            name.len() >= MIN_ID_DIGITS && id.starts_with(&name.to_lowercase())
        }
        other => other == Some(Named::ByName(name)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtimes_cgroups_are_known_by_a_part_of_the_id() {
        let id = "3f9a".repeat(16);
        for shape in
            ["ID", "docker-ID.scope", "libpod-ID", "cri-containerd-ID.scope", "a.slice:crio:ID"]
        {
            let cgroup = shape.replace("ID", &id);
            assert!(is_named(&cgroup, "3F9A3f") && is_named(&cgroup, &id), "{shape}");
            assert!(!is_named(&cgroup, "3f9") && !is_named(&cgroup, "f9a3"), "{shape}");
        }
        assert!(!is_named(&format!("libpod-conmon-{id}.scope"), &id));
        assert!(is_named("lxc.payload.db", "db") && !is_named("db", "db"));
    }
}
