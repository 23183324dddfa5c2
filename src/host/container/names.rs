//! The names of containers and pods, from the files that their runtimes keep. Asking a runtime
//! would take its socket, which is as good as root.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use safeprof_recording::Labels;
use serde_json::Value;

/// Our own root, and the host's in case we run in a container with the host's pids.
const ROOTS: [&str; 2] = ["/", "/proc/1/root"];
const MAX_JSON_BYTES: u64 = 8 << 20;
const MAX_ENTRIES: usize = 1 << 16;
const SHORT_ID_DIGITS: usize = 12;

/// The name of the container with this id, or its short id if no runtime tells it.
pub fn of_container(id: &str) -> String {
    let name = in_kubernetes(id).or_else(|| in_docker(id)).or_else(|| in_podman(id));
    name.unwrap_or_else(|| id.chars().take(SHORT_ID_DIGITS).collect())
}

/// The labels of the pod with this uid. The kubelet keeps its logs in `NAMESPACE_POD_UID`.
pub fn of_pod(uid: &str) -> Labels {
    let mut labels = Labels::default();
    // A cgroup's name has underscores for the dashes.
    let directory = entry_ending_in("var/log/pods", &format!("_{}", uid.replace('_', "-")));
    if let Some((namespace, pod)) = directory.as_ref().and_then(|it| it.split_once('_')) {
        labels.set(Labels::NAMESPACE, namespace);
        labels.set(Labels::POD, pod);
    }
    labels
}

/// The kubelet links each container's log as `POD_NAMESPACE_CONTAINER-ID.log`.
fn in_kubernetes(id: &str) -> Option<String> {
    let link = entry_ending_in("var/log/containers", &format!("-{id}.log"))?;
    link.splitn(3, '_').nth(2).map(Into::into)
}

fn in_docker(id: &str) -> Option<String> {
    let config = json(&format!("var/lib/docker/containers/{id}/config.v2.json"))?;
    Some(config.get("Name")?.as_str()?.trim_start_matches('/').into())
}

fn in_podman(id: &str) -> Option<String> {
    let all = json("var/lib/containers/storage/overlay-containers/containers.json")?;
    let container = all.as_array()?.iter().find(|it| it.get("id").is_some_and(|its| its == id))?;
    container.pointer("/names/0")?.as_str().map(Into::into)
}

/// Finds an entry of a directory by the end of its name, and returns the rest of the name.
fn entry_ending_in(directory: &str, end: &str) -> Option<String> {
    let entries = places(directory).find_map(|path| fs::read_dir(path).ok())?;
    let mut names =
        entries.take(MAX_ENTRIES).filter_map(|it| it.ok()?.file_name().into_string().ok());
    names.find_map(|name| name.strip_suffix(end).map(Into::into))
}

fn json(path: &str) -> Option<Value> {
    let file = places(path).find_map(|path| File::open(path).ok())?;
    serde_json::from_reader(BufReader::new(file.take(MAX_JSON_BYTES))).ok()
}

fn places(path: &str) -> impl Iterator<Item = PathBuf> {
    ROOTS.into_iter().map(move |root| Path::new(root).join(path))
}
