//! Each scope sees what it should, and no more.

use rustix::process::Signal;

use crate::harness::wait_until;
use crate::support::cgroup::{Service, enable_controllers};
use crate::support::setting::PARANOID;
use crate::support::{COLLECT, Collection, Guest, HostState, Level, User};

#[test]
#[ignore = "runs in a guest: tests/run"]
fn per_cpu_events_keep_to_a_budget_that_the_full_rate_would_exceed() {
    let guest = Guest::fresh();
    let service = Service::create();
    let _inside = guest.start(User::Root, &format!("{} steady", service.enter()));
    for method in ["cgroup", "auto"] {
        let target = format!("--method {method} --cgroup {}", Service::NAME);
        let collect = format!("safeprof collect --max-overhead 15% -F 4000 -d 8s {target}");
        guest.run(User::Root, &collect).exited(0);
        let report = guest.report();
        report.assert_finished_with("steady_work");
        assert!(report.has_diagnostic("sampling-thinned"), "{report}");
        let cost_s = report.samples() * report.number("/overhead/sample_us") / 1e6;
        assert!(cost_s <= 0.15 * report.number("/cpu/target_s"), "{report}");
    }
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn scope_cgroup_sees_the_command_alone() {
    let guest = Guest::fresh();
    let _bystander = guest.start(User::Outsider, "guarded");
    let before = HostState::now();
    let line =
        format!("{COLLECT} --scope cgroup -- sh -c 'cat /proc/self/cgroup; identity; exit 42'");
    let outcome = guest.run(User::Root, &line).exited(42);
    assert!(outcome.stdout.contains("/safeprof-"), "{outcome:#?}");

    let report = guest.report();
    report.assert_finished_with("identity_work");
    assert_eq!(report.0["collection"]["scope"], "cgroup");
    assert!(report.function("secret_work").is_none(), "{report}");
    before.assert_restored_but_for_processes();
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_named_cgroup_is_profiled_for_the_duration_and_left_as_it_is() {
    let guest = Guest::fresh();
    let service = Service::create();
    let inside = guest.start(User::Root, &format!("{} steady", service.enter()));
    let _bystander = guest.start(User::Outsider, "guarded");
    let before = HostState::now();
    for path in [Service::NAME, Service::directory("perf_event").to_str().unwrap()] {
        let report = guest.profile(User::Root, &format!("--cgroup {path} --duration 1s"));
        report.assert_finished_with("steady_work");
        assert!(report.function("secret_work").is_none(), "{report}");
        before.assert_restored_but_for_processes();
    }
    assert!(!inside.process.has_ended());
    guest.run(User::Root, &format!("{COLLECT} --cgroup test-absent --duration 1s")).exited(125);
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn all_sees_every_user_until_it_is_told_to_end() {
    let guest = Guest::fresh();
    let before = HostState::now();
    let targets = [guest.start(User::Member, "steady"), guest.start(User::Outsider, "guarded")];
    for signal in [Signal::INT, Signal::TERM] {
        let collection = Collection::start(&guest, User::Root, &format!("{COLLECT} --all"));
        guest.wait_for_report("samples of both users", |report| {
            report.self_s("steady_work") > 0.0 && report.self_s("secret_work") > 0.0
        });
        collection.front_end.process.signal(signal);
        collection.front_end.finish().exited(0);
        assert!(guest.report().is_complete());
    }
    assert!(targets.iter().all(|target| !target.process.has_ended()));
    drop(targets);
    before.assert_restored();
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn with_no_policy_the_wide_scopes_are_for_root() {
    let guest = Guest::fresh();
    Service::create();
    let user = guest.user_at(Level::Manage);
    let before = HostState::now();
    guest.run(user, &format!("{COLLECT} --duration 1s --all")).exited(125).said("needs-root");
    for scope in [&format!("--cgroup {}", Service::NAME), "--scope cgroup -- true"] {
        guest
            .run(user, &format!("{COLLECT} --duration 1s {scope}"))
            .exited(125)
            .said("policy-denied");
    }
    before.assert_restored();
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn the_grant_names_the_functions_of_processes_that_other_users_had_running() {
    let guest = Guest::fresh();
    let (user, service) = (guest.user_at(Level::Observe), Service::create());
    PARANOID.set(2);
    guest.set_policy("cgroup_scope = true");
    // With these libraries, the list of mappings takes several reads.
    let libraries = "LD_PRELOAD='libm.so.6 libz.so.1 libstdc++.so.6 libcap.so.2'";
    let target = guest.start(User::Root, &format!("{} env {libraries} steady", service.enter()));
    wait_until("the target", || target.process.status("Name") == "steady");
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    for target in ["--all".into(), format!("--cgroup {}", Service::NAME)] {
        guest.remove("safeprof.data");
        let outcome = guest.run(user, &format!("{COLLECT} -d 2s {target}")).exited(0);
        if !release.starts_with("5.") {
            let stacks = guest.run(user, "safeprof report --format folded").stdout;
            assert!(stacks.contains("_start;") && stacks.contains("main;steady_work"), "{stacks}");
        } else {
            outcome.said("symbols-missing");
        }
    }
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_cpu_limit_that_holds_the_target_back_is_a_finding() {
    let guest = Guest::fresh();
    enable_controllers();
    let service = Service::create();
    service.set_limit("cpu", 30_000);
    let inside = guest.start(User::Root, &format!("{} steady", service.enter()));
    wait_until("its start", || inside.process.status("Name") == "steady");
    let report = guest.profile(User::Root, &format!("--pid {} -d 3s", inside.process.pid));
    let finding = &report.list("findings")[0];
    let words = format!("{} is throttled by its limit of 0.3 CPUs", Service::NAME);
    assert!(finding["text"].as_str().unwrap().contains(&words), "{report}");
    guest.run(User::Root, finding["command"].as_str().unwrap()).exited(0);
}
