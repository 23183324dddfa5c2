//! What is released: the Debian package, the RPM, and the static programs. `tests/run packages` builds them.

use std::fs;

use crate::support::setting::PARANOID;
use crate::support::{BIN, Container, Guest, ROOTFS, User, WORK};

const COLLECT: &str = "collect --max-overhead 100% --frequency 199";

/// What is in each directory that the package or safeprof could write to, and the accounts.
fn traces(guest: &Guest) -> String {
    let script = "cat /etc/group /etc/passwd; cd /; ls -A etc/logrotate.d run usr/bin usr/libexec usr/local usr/share/doc \
        usr/share/man/man1 usr/share/bash-completion/completions lib/systemd/system var/lib var/log; \
        ls -d etc/safeprof* usr/share/fish usr/share/zsh/*/_safeprof";
    guest.run(User::Root, script).stdout
}

fn assert_agent_is_ready_but_off(guest: &Guest) {
    let grant = "/usr/bin/safeprof policy show --user safeprof-agent | grep 'cgroup_scope .*true'";
    guest.run(User::Root, &format!("{grant} && test -f /etc/safeprof/agent.toml")).exited(0);
    let state = guest.run(User::Root, "systemctl --root=/ is-enabled safeprof-agent").stdout;
    assert_eq!(state, "disabled\n");
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn the_deb_installs_profiles_for_its_group_upgrades_and_purges_without_a_trace() {
    let guest = Guest::fresh();
    // These belong to the machine behind the guest, or would take minutes.
    let forget = "cd /var/lib; rm -f dpkg/lock* dpkg/triggers/Lock dpkg/statoverride man-db/auto-update /etc/dpkg/dpkg.cfg.d/*";
    guest.run(User::Root, &format!("{forget}; touch /var/log/dpkg.log; sudo true")).exited(0);
    let before = traces(&guest);
    let install =
        || guest.run(User::Member, &format!("sudo dpkg --install {BIN}/safeprof.deb")).exited(0);
    let logged_in =
        |name| format!("setpriv --reuid={name} --regid={name} --init-groups /usr/bin/safeprof");
    let level = |name| {
        guest.json(User::Root, &format!("{} doctor --json; true", logged_in(name)), 0).0["level"]
            .clone()
    };

    PARANOID.set(3);
    assert!(
        install().stdout.contains("setup --level manage, which makes the group root-equivalent")
    );
    PARANOID.set(2);
    assert_eq!(level("member"), "none");
    guest.run(User::Root, "gpasswd --add member safeprof").exited(0);
    assert_eq!(level("member"), "observe");
    guest.run(User::Root, "/usr/bin/safeprof setup --level manage --yes").exited(0);
    guest.run(User::Root, &format!("{} {COLLECT} -- identity", logged_in("member"))).exited(0);
    guest.report().assert_finished_with("identity_work");
    assert_eq!([level("member"), level("outsider")], ["manage", "none"]);
    let uses =
        "/usr/bin/safeprof policy check; /usr/bin/safeprof audit --user member | grep -c ' end '
        zgrep -c overhead /usr/share/man/man1/safeprof-collect.1.gz
        bash -c '. /usr/share/bash-completion/completions/safeprof; complete -p safeprof'";
    guest.run(User::Root, &format!("set -e; {uses}")).exited(0);
    assert!(fs::exists("/etc/logrotate.d/safeprof").unwrap());
    assert_agent_is_ready_but_off(&guest);

    install();
    assert_eq!(level("member"), "manage");

    guest.run(User::Root, "dpkg --purge safeprof").exited(0);
    assert_eq!(traces(&guest), before);
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn the_rpm_installs_profiles_for_its_group_upgrades_and_is_erased() {
    let guest = Guest::fresh();
    PARANOID.set(2);
    // The guest's own packages are Debian's, of which rpm knows nothing.
    let rpm = |arguments: &str| {
        guest.run(User::Root, &format!("rpm --dbpath {WORK}/rpm --nodeps {arguments}")).exited(0)
    };
    let member = "setpriv --reuid=member --regid=member --init-groups /usr/bin/safeprof";
    let level = || guest.json(User::Root, &format!("{member} doctor --json"), 0).0["level"].clone();
    rpm(&format!("--install {BIN}/safeprof.rpm"));
    assert_agent_is_ready_but_off(&guest);
    guest.run(User::Root, "gpasswd --add member safeprof").exited(0);
    assert_eq!(level(), "observe");
    guest.run(User::Root, &format!("{member} {COLLECT} -- identity")).exited(0);
    guest.report().assert_finished_with("identity_work");

    guest.run(User::Root, "/usr/bin/safeprof setup --level manage --yes").exited(0);
    rpm(&format!("--reinstall {BIN}/safeprof.rpm"));
    assert_eq!(level(), "manage");

    rpm("--erase safeprof");
    assert!(!fs::exists("/usr/libexec/safeprof").unwrap());
    let accounts = "userdel safeprof-agent; groupdel safeprof; rm -r /var/lib/safeprof";
    guest.run(User::Root, accounts).exited(0);
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn the_static_programs_work_in_a_container_that_holds_nothing_else() {
    let guest = Guest::fresh();
    PARANOID.set(2);
    let unpack = format!(
        "mkdir {ROOTFS} && tar -C {ROOTFS} -xf {BIN}/static.tar.gz && cp {BIN}/static-identity {ROOTFS}"
    );
    guest.run(User::Root, &unpack).exited(0);
    let container = Container { directories: vec![WORK], ..Container::with(&["PERFMON"]) };
    let run = |arguments: &str| {
        let command: Vec<_> = ["/safeprof"].into_iter().chain(arguments.split(' ')).collect();
        guest.run(User::Root, &container.line(&guest, &command)).exited(0).stdout
    };
    run(&format!("{COLLECT} -- /static-identity"));
    assert!(run("report --format folded").contains("main;identity_work"));
    assert!(run("audit").contains("finished") && run("doctor").contains("You can profile"));
}
