//! With systemd as the owner of the cgroup tree.

use std::path::Path;

use crate::support::setting::PARANOID;
use crate::support::{AS_MEMBER, COLLECT, Collection, Guest, HostState, Level, User, cgroup};

const IN_DELEGATED_SCOPE: &str = "systemd-run --quiet --scope -p Delegate=yes -p User=member";

pub fn guest_with_systemd() -> Guest {
    let guest = Guest::fresh();
    assert!(Path::new("/run/systemd/private").exists(), "this test needs `boot -s`");
    guest
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_delegated_scope_limits_the_worker_of_a_user() {
    let guest = guest_with_systemd();
    PARANOID.set(2);
    let line = format!("{IN_DELEGATED_SCOPE} {AS_MEMBER} {COLLECT} --max-memory 96M -- steady");
    let collection = Collection::start(&guest, User::Root, &line);
    cgroup::assert_confined(&collection.worker, 96 << 20);
    assert!(cgroup::of(&collection.worker, "memory").to_string_lossy().contains(".scope/"));
    collection.stop();
    guest.report().assert_finished_with("steady_work");
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_delegated_scope_limits_the_worker_of_root() {
    let guest = guest_with_systemd();
    let line = format!("systemd-run --quiet --scope -p Delegate=yes {COLLECT} --max-memory 96M");
    let collection = Collection::start(&guest, User::Root, &format!("{line} -- steady"));
    cgroup::assert_confined(&collection.worker, 96 << 20);
    collection.stop();
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_delegated_scope_is_left_as_it_was() {
    let guest = guest_with_systemd();
    PARANOID.set(2);
    // Seen from inside, since systemd removes an empty scope with whatever is left in it.
    let script = format!(
        "scope=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)
         look() {{ find $scope -type d; cat $scope/cgroup.subtree_control /proc/$$/cgroup; }}
         look >before && {COLLECT} -- identity && look >after && diff before after"
    );
    guest.write("script", &script);
    guest.run(User::Root, &format!("{IN_DELEGATED_SCOPE} {AS_MEMBER} sh script")).exited(0);
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn root_leaves_systemds_tree_as_it_was() {
    let guest = guest_with_systemd();
    let before = HostState::now();
    guest.profile(User::Root, "--scope cgroup -- identity").assert_finished_with("identity_work");
    before.assert_restored();
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn outside_a_delegated_scope_the_worker_gets_no_cgroup() {
    let guest = guest_with_systemd();
    let before = HostState::now();
    let collection = Collection::start(&guest, User::Root, &format!("{COLLECT} -- steady"));
    assert_eq!(HostState::now().cgroups, before.cgroups);
    collection.stop();
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn journald_has_the_records_of_every_level_and_knows_who_sent_them() {
    let guest = guest_with_systemd();
    PARANOID.set(2);
    let units = "systemd-journald.service systemd-journald.socket systemd-journald-dev-log.socket";
    guest.run(User::Root, &format!("systemctl start {units}")).exited(0);
    for user in [guest.user_at(Level::Manage), User::Outsider] {
        guest.run(user, &format!("{COLLECT} -o {} -- true", user.id())).exited(0);
    }
    let forgery = r#"{"time":"2026-01-01T00:00:00Z","event":"end","collection":"1-1","uid":2001}"#;
    guest.run(User::Outsider, &format!("logger -t safeprof '{forgery}'")).exited(0);

    let shown =
        guest.run(User::Root, "journalctl --sync; safeprof audit --journal").exited(0).stdout;
    let ends: Vec<_> = shown.lines().filter(|line| line.contains(" end ")).collect();
    let [privileged, unprivileged, forged] = ends[..] else { panic!("{shown}") };
    assert!(privileged.contains("member") && !privileged.contains('['), "{shown}");
    assert!(
        unprivileged.ends_with("[the user's own word]") && forged.ends_with("[forged by outsider]")
    );
    guest.run(User::Root, &format!("systemctl stop {units}")).exited(0);
}
