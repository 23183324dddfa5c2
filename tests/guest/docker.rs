//! Docker's own daemon, filter and flags.

use crate::support::setting::PARANOID;
use crate::support::{AGENT, BIN, COLLECT, Docker, Guest, STORE, User};

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_container_is_found_by_its_name_and_followed_across_restarts() {
    let guest = Guest::fresh();
    let docker = Docker::start(&guest);
    docker.run("--detach --name db", &format!("{BIN}/steady")).exited(0);
    guest.profile(User::Root, "-d 2s --container db").assert_finished_with("steady_work");

    let agent = guest.start_agent(User::Root, &format!("{AGENT} --container db"));
    docker.command("rm -f db").exited(0);
    docker.run("--detach --name db", &format!("{BIN}/steady")).exited(0);
    for _ in 0..2 {
        let pid = docker.command("inspect -f '{{.State.Pid}}' db").stdout;
        guest.wait_for_steady_work(&format!("{STORE} --where container=db --pid {}", pid.trim()));
        docker.command("restart -t 0 db").exited(0);
    }
    agent.stop();

    let agent = guest.start_agent(User::Root, &format!("{AGENT} --store whole"));
    guest.wait_for_steady_work("whole --where service=db");
    agent.stop();
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn the_flags_that_the_first_diagnostic_gives_for_docker_work() {
    let guest = Guest::fresh();
    let docker = Docker::start(&guest);
    let collect = |flags| docker.run(flags, &format!("{COLLECT} {BIN}/identity"));
    let said = collect("").exited(125).said("perf-seccomp").stderr;
    let advised: Vec<_> = said
        .lines()
        .filter_map(|line| line.trim().strip_prefix("Docker:")?.split('#').next())
        .collect();
    for (flags, paranoid) in [(advised[0], 2), (advised[1], 3)] {
        PARANOID.set(paranoid);
        guest.remove("safeprof.data");
        collect(flags).exited(0);
        guest.report().assert_finished_with("identity_work");
    }
}
