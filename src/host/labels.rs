//! Tells the unit, container and pod of a cgroup from its path.

use std::path::Path;

use safeprof_recording::Labels;

use super::container::{self, Named, names};

/// What a cgroup's path says of it.
#[derive(Debug, Default, PartialEq)]
struct Place<'a> {
    /// The uid of the user whose own service manager the cgroup is under.
    user: Option<&'a str>,
    unit: Option<&'a str>,
    container: Option<Named<'a>>,
    pod_uid: Option<&'a str>,
}

/// A user can give any name to a cgroup of their own, so such names start with `user-UID/`.
pub fn of_cgroup(path: &Path) -> Labels {
    let path = path.to_string_lossy();
    let Place { user, unit, container, pod_uid } = place(&path);
    let mut labels = pod_uid.filter(|_| user.is_none()).map(names::of_pod).unwrap_or_default();
    let (label, name) = match (container, unit) {
        (Some(Named::ById(id)), _) => (Labels::CONTAINER, names::of_container(id)),
        (Some(Named::ByName(name)), _) => (Labels::CONTAINER, name.into()),
        (None, Some(unit)) => (Labels::UNIT, unit.into()),
        (None, None) => return labels,
    };
    labels.set(label, &user.map(|uid| format!("user-{uid}/{name}")).unwrap_or(name));
    labels
}

/// Whether the cgroup is under a user's own service manager.
pub fn is_a_users(path: &Path) -> bool {
    place(&path.to_string_lossy()).user.is_some()
}

/// Units inside a container or a service are ignored, except those of a user's own manager.
fn place(path: &str) -> Place<'_> {
    let mut place = Place::default();
    for step in path.split('/') {
        let manager = step.strip_prefix("user@").and_then(|it| it.strip_suffix(".service"));
        place.user = place.user.or(manager);
        place.pod_uid = pod_uid(step).or(place.pod_uid);
        place.container = container::named_by(step);
        if place.container.is_some() {
            break;
        }
        let may_nest = place.unit.is_none_or(|unit| unit.starts_with("user@"));
        if may_nest && (step.ends_with(".service") || step.ends_with(".scope")) {
            place.unit = Some(step);
        }
    }
    place
}

/// The kubelet names a pod's cgroup `podUID`, or `kubepods-CLASS-podUID.slice`.
fn pod_uid(step: &str) -> Option<&str> {
    let (_, uid) = step.split(".slice").next()?.rsplit_once("pod")?;
    let is_uid = uid.bytes().all(|it| it.is_ascii_hexdigit() || b"-_".contains(&it));
    (is_uid && uid.len() >= 32).then_some(uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layouts_of_systemd_and_the_runtimes_are_understood() {
        let (id, uid) = ("3f9a".repeat(16), "0b1c2d3e_aaaa_bbbb_cccc_0123456789ab");
        let of_unit = |unit| Place { unit: Some(unit), ..Place::default() };
        let in_container = Place { container: Some(Named::ById(&id)), ..Place::default() };
        let in_pod =
            Place { pod_uid: Some(uid), container: Some(Named::ById(&id)), ..Place::default() };
        for (path, expected) in [
            ("/", &Place::default()),
            (
                "/system.slice/system-pg.slice/pg@15.service/inner.service",
                &of_unit("pg@15.service"),
            ),
            (
                "/user.slice/user@1000.service/app.slice/sync.service",
                &Place { user: Some("1000"), ..of_unit("sync.service") },
            ),
            ("/system.slice/docker-ID.scope/system.slice/cron.service", &in_container),
            ("/../../docker/ID", &in_container),
            ("/kubepods/burstable/podUID/ID", &in_pod),
            ("/kubepods.slice/kubepods-podUID.slice/cri-containerd-ID.scope", &in_pod),
        ] {
            assert_eq!(&place(&path.replace("UID", uid).replace("ID", &id)), expected, "{path}");
        }
        let forged = of_cgroup(Path::new("/user.slice/user@7.service/lxc.payload.web"));
        assert_eq!(forged.to_string(), "container=user-7/web\n");
    }
}
