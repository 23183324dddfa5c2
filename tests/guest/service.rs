//! The packaged unit, and units as targets, under real systemd.

use std::fs;

use crate::harness::{Process, wait_until};
use crate::support::setting::PARANOID;
use crate::support::{AGENT, Agent, BIN, Guest, STORE, User, WORK};
use crate::systemd::guest_with_systemd;

const UNIT: &str = "/run/systemd/system/safeprof-agent.service";
const SETTINGS: &str = "/etc/safeprof/agent.toml";
/// The guest's only unit is its job, and `sysinit.target` would start all of Debian's.
const ALONE: &str = "DefaultDependencies=no";

fn start_steady_as(guest: &Guest, unit: &str) {
    let properties = format!("-p {ALONE} -p User=outsider -p WorkingDirectory={WORK}");
    guest
        .run(User::Root, &format!("systemd-run --unit {unit} {properties} {BIN}/steady"))
        .exited(0);
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn the_packaged_unit_profiles_the_host_without_root() {
    let guest = guest_with_systemd();
    let systemctl = |arguments: &str| {
        let outcome = guest.run(User::Root, &format!("systemctl {arguments} safeprof-agent"));
        eprint!("{}", fs::read_to_string("/run/agent.log").unwrap_or_default());
        outcome
    };
    let show =
        |property| systemctl(&format!("show --value -p {property}")).stdout.trim().to_owned();
    guest.set_policy(include_str!("../../packaging/policy.toml"));
    let settings = format!(
        "{}max-overhead = 100\nsegment = '2s'\n",
        include_str!("../../packaging/agent.toml")
    );
    fs::write(SETTINGS, &settings).unwrap();
    fs::create_dir_all(format!("{UNIT}.d")).unwrap();
    fs::write(UNIT, include_str!("../../packaging/safeprof-agent.service")).unwrap();
    let for_tests = format!(
        "[Unit]\n{ALONE}\n[Service]\nStandardError=truncate:/run/agent.log\nWatchdogSec=15\nRestartSec=0"
    );
    fs::write(format!("{UNIT}.d/test.conf"), for_tests).unwrap();
    let install = format!(
        "useradd --system --user-group safeprof-agent && ln -s {BIN}/safeprof /usr/bin/ && \
         systemctl mask --runtime systemd-tmpfiles-setup.service && systemctl daemon-reload"
    );
    guest.run(User::Root, &install).exited(0);
    start_steady_as(&guest, "db");

    PARANOID.set(2);
    systemctl("start").exited(0);
    assert!(show("StatusText").starts_with("profiling the whole system"));
    let report = guest.wait_for_steady_work("/var/lib/safeprof/store --where unit=db.service");
    assert_eq!(
        (&report.0["collection"]["method"], &report.0["collection"]["level"]),
        (&"cpu".into(), &"observe".into())
    );
    let first = Process::open(show("MainPID").parse().unwrap()).unwrap();
    assert!(!first.status("Uid").starts_with("0\t"));

    fs::write(SETTINGS, format!("{settings}metrics = 9464")).unwrap();
    systemctl("reload").exited(0);
    let metrics = || guest.run(User::Outsider, "curl -s 127.0.0.1:9464/metrics").stdout;
    wait_until("the metrics", || metrics().contains("safeprof_sampling 1"));

    // With Debian's setting, it needs Debian's drop-in.
    PARANOID.set(3);
    fs::write(format!("{UNIT}.d/paranoid.conf"), include_str!("../../packaging/paranoid.conf"))
        .unwrap();
    guest.run(User::Root, "systemctl daemon-reload").exited(0);
    assert_eq!(show("NRestarts"), "0");
    first.signal(rustix::process::Signal::STOP);
    wait_until("the watchdog", || show("NRestarts") == "1" && show("ActiveState") == "active");
    wait_until("the metrics", || metrics().contains("safeprof_sampling 1"));

    guest.set_policy("");
    wait_until("the end", || show("ActiveState") == "failed");
    assert_eq!(show("ExecMainStatus"), "125");
    guest
        .run(User::Root, "systemctl stop db; userdel safeprof-agent; rm /usr/bin/safeprof")
        .exited(0);
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_unit_is_awaited_and_followed_across_restarts() {
    let guest = guest_with_systemd();
    let _stranger = guest.start(User::Member, "hog");
    let agent = Agent(guest.start(User::Root, &format!("{AGENT} --unit web")));
    agent.wait_to_say("[unit-missing]", 1);
    start_steady_as(&guest, "web");
    for round in 0..2 {
        let pid = guest.run(User::Root, "systemctl show --value -p MainPID web").stdout;
        guest.wait_for_steady_work(
            &format!("{STORE} --where unit=web --pid {pid}").replace('\n', ""),
        );
        guest.run(User::Root, ["systemctl restart web", "systemctl stop web"][round]).exited(0);
    }
    agent.stop();
    let report = guest.wait_for_steady_work(STORE);
    assert!(report.list("services").iter().all(|it| it["name"] == "web"), "{report}");
}
