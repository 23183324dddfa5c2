//! The agent with privilege: on the whole host, under the policy, and on a disk that fills up.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::harness::{wait_for, wait_until};
use crate::support::setting::PARANOID;
use crate::support::{AGENT, Guest, HostState, Level, STORE, User, WORK, WORKER};

const GRANT: &str = "[users.member]\ncgroup_scope = true\n";

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_user_with_the_grant_profiles_the_whole_host_until_it_is_revoked() {
    let guest = Guest::fresh();
    let user = guest.user_at(Level::Manage);
    let _earlier = guest.start(User::Outsider, "steady");
    guest.run(user, AGENT).exited(125).said("needs-root");
    guest.set_policy(GRANT);
    let before = HostState::now();
    let agent = guest.start_agent(user, AGENT);
    let report = guest.wait_for_steady_work(STORE);
    assert_eq!(report.named("/services", "steady").0["labels"]["host"], "guest");

    guest.set_policy(&format!("max_frequency = 50\n{GRANT}"));
    agent.wait_to_say("safeprof: profiling", 2);
    guest.set_policy("");
    let said = agent.0.finish().exited(125).said("needs-root").stderr;
    assert!(!said.contains("target-crashed"), "{said}");
    before.assert_restored();
    let audit = guest.run(User::Root, "safeprof audit --user member").exited(0).stdout;
    assert_eq!([" start ", " end "].map(|it| audit.matches(it).count()), [2, 2], "{audit}");

    guest.set_policy(&format!("max_duration = '2s'\n{GRANT}"));
    guest.run(user, AGENT).exited(125).said("agent-stopped");
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn the_sender_of_root_is_not_root_and_prometheus_reads_its_metrics() {
    let guest = Guest::fresh();
    let _target = guest.start(User::Outsider, "steady");
    let agent =
        guest.start_agent(User::Root, &format!("{AGENT} --metrics 464 --push http://127.0.0.1:9"));
    let sender = agent.0.process.child("safeprof-sender");
    guest.write(
        "prometheus.yml",
        "scrape_configs: [{job_name: agent, scrape_interval: 2s, static_configs: [{targets: ['127.0.0.1:464']}]}]",
    );
    let flags =
        "--config.file prometheus.yml --storage.tsdb.path data --web.listen-address 127.0.0.1:9090";
    let _server = guest.start(User::Outsider, &format!("prometheus {flags} 2>/dev/null"));
    for name in ["samples_total", "overhead_ratio", "store_size_bytes", "push_backlog_segments"] {
        let query = format!("curl -s '127.0.0.1:9090/api/v1/query?query=safeprof_{name}>0'");
        wait_until(name, || guest.run(User::Outsider, &query).stdout.contains("\"value\""));
    }
    assert_eq!(sender.status("Uid").split('\t').collect::<Vec<_>>(), ["65530"; 4]);
    assert_eq!(sender.status("CapPrm"), "0".repeat(16));
    std::mem::forget(sender);
    agent.stop().said("push-delayed");
    assert!(fs::read_to_string(guest.path(STORE).join("unsent.json")).unwrap().contains(".data"));
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn under_sudo_the_store_is_the_invokers() {
    let guest = Guest::fresh();
    let _target = guest.start(User::Outsider, "steady");
    let agent = guest.start_agent(User::Member, &format!("sudo {AGENT} --metrics 9464"));
    guest.wait_for_steady_work(STORE);
    agent.stop();
    for file in fs::read_dir(guest.path(STORE)).unwrap().map(Result::unwrap) {
        let status = file.metadata().unwrap();
        assert_eq!((status.uid(), status.mode() & 0o777), (User::Member.id(), 0o600), "{file:?}");
    }
    guest.run(User::Outsider, &format!("safeprof report {STORE}")).exited(1);
    guest.run(User::Root, AGENT).exited(1).said("store-unusable");
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn it_backs_off_before_the_disk_is_full_and_goes_on_once_there_is_room() {
    let guest = Guest::fresh();
    PARANOID.set(2);
    guest.run(User::Root, "mkdir disk && mount -t tmpfs -o size=50M tmpfs disk").exited(0);
    let target = guest.start(User::Outsider, "steady");
    let line = format!("{AGENT} --pid {} --store {WORK}/disk/store", target.process.pid);
    let agent = guest.start_agent(User::Outsider, &line);
    guest.wait_for_steady_work("disk/store");
    guest.run(User::Root, "fallocate -l 46M disk/other").exited(0);
    agent.wait_to_say("[store-held]", 1);
    guest.run(User::Root, "fallocate -l 50500K disk/other").exited(0);
    agent.wait_to_say("so the agent waits", 1);
    assert!(rustix::fs::statvfs(guest.path("disk")).unwrap().f_bavail > 0);
    guest.run(User::Root, "rm disk/other").exited(0);
    agent.wait_to_say("safeprof: profiling", 2);
    agent.stop().said("disk-full");
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_power_cut_costs_only_the_last_seconds() {
    let guest = Guest::fresh();
    let prepare =
        "mkdir disk copy && mkfs.ext4 -q /dev/vda 16M && mount -o commit=600 /dev/vda disk";
    guest.run(User::Root, prepare).exited(0);
    let _target = guest.start(User::Outsider, "steady");
    let agent =
        guest.start_agent(User::Root, "safeprof agent --max-overhead 100% --store disk/store");
    let written_s = wait_for("12 s of samples", || {
        Some(guest.wait_for_steady_work("disk/store").number("/elapsed_s")).filter(|&it| it > 12.0)
    });
    // A direct read sees only what has reached the device.
    guest.run(User::Root, "dd if=/dev/vda of=image bs=16M count=1 iflag=direct").exited(0);
    agent.stop();
    guest
        .run(User::Root, "umount disk && dd if=image of=/dev/vda bs=16M && mount /dev/vda copy")
        .exited(0);
    let left_s = guest.wait_for_steady_work("copy/store").number("/elapsed_s");
    assert!(left_s > written_s - 5.0, "{left_s} s of {written_s} s are left");
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn it_lets_go_of_the_root_of_a_process_that_has_ended() {
    let guest = Guest::fresh();
    let prepare = "mkdir jail && mount -t tmpfs tmpfs jail && cp /guest/busybox/busybox jail/sh";
    guest.run(User::Root, prepare).exited(0);
    let agent = guest.start_agent(User::Root, AGENT);
    let jailed = guest.start(User::Root, "chroot jail /sh -c 'while :; do :; done'");
    let holds_root = || {
        let links = format!("readlink /proc/{}/fd/*", agent.0.process.pid);
        guest.run(User::Root, &links).stdout.contains("/jail\n")
    };
    wait_until("the root to be opened", holds_root);
    drop(jailed);
    // It takes two sweeps, which is longer than a wait may last.
    std::thread::sleep(std::time::Duration::from_secs(30));
    wait_until("the root to be closed", || !holds_root());
    drop(agent.0.process.child("safeprof-superv").child(WORKER));
    wait_until("the unmounting", || guest.run(User::Root, "umount jail").status == Some(0));
}
