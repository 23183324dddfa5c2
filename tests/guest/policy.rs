//! The admin's policy decides who may do what.

use rustix::process::Signal;

use crate::harness::wait_until;
use crate::support::cgroup::Service;
use crate::support::setting::{PARANOID, SHOW_PARANOID};
use crate::support::{
    COLLECT, Collection, Guest, HostState, Level, POLICY, User, WITHOUT_SYS_ADMIN,
};

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_request_above_a_ceiling_is_lowered_with_a_notice() {
    let guest = Guest::fresh();
    let user = guest.user_at(Level::Manage);
    guest.set_policy(
        "\u{feff}max_overhead = \"5 %\"\r\nmax_memory = \"64mb\"\r\n[groups.member]\r\nmax_overhead = 50\r\n\
         [users.member]\r\nmax_frequency = 99\r\nmax_duration = \"1s\"\r\nkernel_stacks = false\r\n",
    );
    let target = guest.start(user, "steady");
    let outcome = guest.run(user, &format!("{COLLECT} --pid {}", target.process.pid));
    let said = outcome.exited(0).said("policy-lowered").stderr;
    for line in [2, 4, 6, 7, 8] {
        assert!(said.contains(&format!("(line {line} of {POLICY})")), "{said}");
    }
    let report = guest.report();
    report.assert_finished_with("steady_work");
    assert_eq!(report.number("/overhead/budget_pct"), 50.0);
    assert_eq!(report.number("/collection/frequency_hz"), 99.0);
    assert_eq!(report.0["collection"]["kernel_stacks"], false);
    assert_eq!(guest.profile(User::Root, "-- true").number("/overhead/budget_pct"), 5.0);

    for (asker, options) in [(user, ""), (User::Root, "--user member")] {
        let shown = guest.run(asker, &format!("safeprof policy show {options}")).exited(0).stdout;
        let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(shown.contains("max_overhead 50% line 4, group member"), "{shown}");
        assert!(shown.contains("lease false default"), "{shown}");
    }
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_lease_needs_each_grant_and_the_refusal_names_the_rule() {
    let guest = Guest::fresh();
    let (user, before) = (guest.user_at(Level::Manage), HostState::now());
    let lease =
        |user, options| guest.run(user, &format!("safeprof lease {options} -- {SHOW_PARANOID}"));
    guest.set_policy("lease = true\nchange_nmi_watchdog = false\n[users.member]\nchange_paranoid = true\nmax_duration = '1m'");
    let granted = lease(user, "--paranoid 1").exited(0).said("policy-lowered");
    assert!(granted.stdout == "1\n" && granted.stderr.contains("or for 1m"), "{granted:#?}");
    for (user, options, rule) in [
        (user, "--nmi-watchdog off", "change_nmi_watchdog = false (line 2 "),
        (User::Root, "--nmi-watchdog off", "change_nmi_watchdog = false (line 2 "),
        (User::Outsider, "--paranoid 1", "takes level manage"),
    ] {
        let refused = lease(user, options).exited(125);
        assert!(refused.stdout.is_empty() && refused.stderr.contains(rule), "{refused:#?}");
    }

    guest.set_policy("change_paranoid = false");
    guest.run(User::Root, &format!("{WITHOUT_SYS_ADMIN} {COLLECT} -- true")).exited(125);
    before.assert_restored();
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn the_cgroup_grant_opens_cgroups_and_the_system_to_its_holder_alone() {
    let guest = Guest::fresh();
    let (user, service) = (guest.user_at(Level::Manage), Service::create());
    guest.set_policy("[groups.2001]\ncgroup_scope = true");
    let before = HostState::now();
    let launched = guest.profile(user, "--scope cgroup -- identity");
    launched.assert_finished_with("identity_work");
    assert_eq!(launched.0["collection"]["scope"], "cgroup");
    before.assert_restored();

    let _inside = guest.start(User::Root, &format!("{} steady", service.enter()));
    assert!(guest.profile(user, &format!("--cgroup {} -d 1s", Service::NAME)).samples() > 0.0);
    assert!(guest.profile(user, "--all -d 1s").samples() > 0.0);
    guest.set_policy("[users.outsider]\ncgroup_scope = true");
    guest.run(user, &format!("{COLLECT} --all")).exited(125).said("needs-root");
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_user_has_only_so_many_collections_at_once() {
    let guest = Guest::fresh();
    let user = guest.user_at(Level::Manage);
    guest.set_policy("max_collections = 1\n[users.outsider]\nmax_collections = 0");
    let another = |user, file| guest.run(user, &format!("{COLLECT} -o {file} -- true"));
    let first = Collection::start(&guest, user, &format!("{COLLECT} -- steady"));
    another(user, "second").exited(125).said("policy-denied");
    another(User::Outsider, "outsiders").exited(125).said("policy-denied");
    assert!(guest.json(user, "safeprof doctor --json", 1).has_diagnostic("policy-denied"));
    another(User::Root, "roots").exited(0);

    first.supervisor.signal(Signal::KILL);
    first.supervisor.wait_until_ended();
    another(user, "second").exited(0);
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_policy_that_is_broken_or_not_roots_denies_all_privileged_use() {
    let guest = Guest::fresh();
    let user = guest.user_at(Level::Manage);
    PARANOID.set(2);
    for damage in [
        format!("echo 'max_overhed = 1' >>{POLICY}"),
        format!("chown member {POLICY}"),
        format!("chmod g+w {POLICY}"),
        format!("rm {POLICY}; chmod o+w /etc/safeprof"),
        format!("mv {POLICY} /etc/safeprof/real; ln -s real {POLICY}"),
    ] {
        guest.run(User::Root, "rm -rf /etc/safeprof").exited(0);
        guest.set_policy("lease = true\n");
        guest.run(User::Root, &damage).exited(0);
        for user in [user, User::Root] {
            let refused = guest.run(user, &format!("{COLLECT} -- echo ran")).exited(125);
            assert_eq!(refused.said("policy-invalid").stdout, "", "{damage}");
        }
        guest.run(User::Root, "safeprof policy check").exited(1).said("policy-invalid");
    }
    guest.run(User::Root, "safeprof lease -- true").exited(125).said("policy-invalid");
    assert!(guest.json(user, "safeprof doctor --json", 1).has_diagnostic("policy-invalid"));
    guest.run(User::Root, "safeprof restore").exited(0);
    guest.run(User::Outsider, &format!("{COLLECT} -- true")).exited(0).said("policy-invalid");
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn roots_collection_on_a_cgroup_shares_a_budget_with_a_users_inside_it() {
    let guest = Guest::fresh();
    PARANOID.set(2);
    let inside = format!("{} {}", Service::create().enter(), crate::support::AS_MEMBER);
    let users = Collection::start(&guest, User::Root, &format!("{inside} {COLLECT} -- steady"));
    let roots = guest.start(User::Root, &format!("{COLLECT} -o roots --cgroup {}", Service::NAME));
    users.wait_for_diagnostic("budget-shared");
    wait_until("root's notice", || roots.stderr().contains("[budget-shared]"));
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn three_collections_together_take_no_more_from_the_target_than_one_may() {
    let guest = Guest::fresh();
    PARANOID.set(2);
    let target = guest.start(User::Member, "steady");
    let names = ["a", "b", "c"];
    let options = format!("--max-overhead 30% --delay 2s -d 5s --pid {}", target.process.pid);
    let collect =
        |name| guest.start(User::Member, &format!("safeprof collect -o {name} {options}"));
    for collection in names.map(collect) {
        collection.finish().exited(0).said("budget-shared");
    }
    let report = |name| guest.json(User::Root, &format!("safeprof report {name} --format json"), 0);
    let reports = names.map(report);
    reports.iter().for_each(|report| report.assert_finished_with("steady_work"));
    let shares = reports.map(|it| it.number("/overhead/kernel_s") / it.number("/cpu/target_s"));
    assert!(shares.iter().all(|&share| share <= 0.1), "{shares:?}");
}
