//! Starting, reloading and ending an agent.

use rustix::process::Signal;

use super::{Agent, QUICK, STORE, free_port, report, sealed, wait_for_metric, wait_for_segments};
use crate::harness::{Scene, assert_near, wait_until};

#[test]
fn segments_stand_alone_and_leave_no_time_out_between_them() {
    let scene = Scene::with(&["split.c"]);
    let agent = format!("split 5 & sleep 0.05; safeprof agent --pid $! {QUICK} --label rack=4");
    assert!(scene.run(&agent).exited(0).stderr.contains("the target has ended"));
    scene.run("rm ../bin/split || true").exited(0);

    let whole = report(&scene, STORE);
    for (function, share) in [("sixty", 60.0), ("thirty", 30.0), ("ten", 10.0)] {
        assert_near(function, whole.self_pct(function), share, 4.0);
    }
    assert!(
        whole.number("/coverage_pct") > 99.0 && whole.number("/samples/lost") == 0.0,
        "{whole}"
    );
    assert_eq!(whole.0["services"][0]["labels"]["rack"], "4");

    let parts: Vec<_> = sealed(&scene).iter().map(|name| report(&scene, name)).collect();
    assert_eq!(parts.iter().map(|it| it.samples()).sum::<f64>(), whole.samples());
    for part in &parts[1..parts.len() - 2] {
        let hottest = &part.list("functions")[0];
        assert!(
            part.is_complete() && hottest["file"].as_str().unwrap().ends_with("split.c"),
            "{part}"
        );
        assert_eq!(
            (part.number("/elapsed_s"), &part.0["services"][0]["name"]),
            (1.0, &"split".into())
        );
        assert_eq!(part.number("/samples/truncated"), 0.0, "{part}");
    }
}

#[test]
fn waits_and_memory_go_on_across_segments() {
    let scene = Scene::with(&[]);
    let agent =
        format!("sleep 4 & sleep 0.05; safeprof agent --pid $! {QUICK} --analysis wait,memory");
    scene.run(&agent).exited(0);
    let names = sealed(&scene);
    let part = report(&scene, &names[names.len() / 2]);
    assert!(part.0["wait"]["stacks"][0]["frames"].to_string().contains("nanosleep"), "{part}");
    assert!(part.number("/memory/processes/0/last_bytes") > 0.0, "{part}");
    let whole = report(&scene, STORE);
    assert_near("the sleep", whole.number("/wait/sleeping_s"), whole.number("/elapsed_s"), 1.5);
}

#[test]
fn a_reload_applies_good_settings_and_keeps_the_old_ones_otherwise() {
    let (scene, port) = (Scene::with(&["steady.c"]), free_port());
    let base = "\u{feff}max-overhead = \"50%\"\r\nsegment = \"1 s\"\r\n";
    scene.write("agent.toml", format!("{base}label = [\"release=1\"]"));
    let agent = Agent::start(&scene, "--config agent.toml --frequency 499");
    let reload = |text: &str| {
        scene.write("agent.toml", format!("{base}{text}"));
        agent.running.process.signal(Signal::HUP);
    };
    wait_for_segments(&scene, 1);

    let mistakes =
        ["kep = \"1h\"", "store = \"/proc\"", "push = \"https://localhost\"\npush_ca = \"none\""];
    for (mistake, count) in mistakes.into_iter().zip(1..) {
        reload(mistake);
        agent.wait_to_say("so the old settings stay", count);
    }
    reload(&format!("label = [\"release=1\"]\nmetrics = {port}"));
    wait_for_metric(port, "samples_total", |samples| samples > 0.0);
    assert_eq!(wait_for_metric(port, "collections_total", |_| true), 1.0);

    reload(&format!("metrics = {port}\nfrequency = 1\n[label]\nrelease = 2"));
    wait_for_metric(port, "collections_total", |collections| collections == 2.0);
    wait_for_segments(&scene, sealed(&scene).len() + 3);
    agent.stop();
    for release in [1, 2] {
        let report = report(&scene, &format!("{STORE} --where release={release}"));
        assert!(report.number("/filter/samples") > 50.0, "the flag overrides the file: {report}");
    }
}

#[test]
fn settings_that_cannot_start_a_collection_are_taken_back() {
    let scene = Scene::with(&["steady.c"]);
    let target = scene.start("steady");
    scene.write("agent.toml", format!("pid = {}", target.process.pid));
    let agent =
        Agent { running: scene.start(&format!("safeprof agent -c agent.toml {QUICK}")), target };
    agent.wait_to_say("safeprof: profiling", 1);
    scene.write("agent.toml", "all = true");
    agent.running.process.signal(Signal::HUP);
    agent.wait_to_say("safeprof: profiling", 2);
    agent.stop().said("needs-root");
}

#[test]
fn it_outlives_its_supervisor_its_workers_and_its_sender() {
    let (scene, port) = (Scene::with(&["steady.c"]), free_port());
    let agent = Agent::start(&scene, &format!("{QUICK} --metrics {port}"));
    let sender = agent.running.process.child("safeprof-sender");
    assert_eq!(
        (sender.status("CapPrm"), sender.status("NoNewPrivs")),
        ("0".repeat(16), "1".into())
    );
    drop(sender);
    let supervisor = agent.running.process.child("safeprof-superv");
    drop(supervisor.child("safeprof-worker"));
    agent.wait_to_say("[worker-replaced]", 1);
    drop(supervisor);
    agent.wait_to_say("safeprof: profiling", 2);
    wait_for_metric(port, "collections_total", |collections| collections == 2.0);
    let before = wait_for_metric(port, "samples_total", |_| true);
    wait_for_metric(port, "samples_total", |samples| samples > before + 200.0);
    agent.stop().said("sender-lost").said("supervisor-lost");
    let report = report(&scene, STORE);
    assert!(
        report.self_pct("steady_work") > 90.0 && report.function("[unknown]").is_none(),
        "{report}"
    );
}

#[test]
fn status_lists_it_and_stop_ends_it_for_good() {
    let scene = Scene::with(&["steady.c"]);
    let agent = Agent::start(&scene, QUICK);
    let id = agent.running.process.pid;
    wait_until("its status", || scene.run("safeprof status").stdout.contains(&id.to_string()));
    scene.run(&format!("safeprof stop {id}")).exited(0);
    agent.running.finish().exited(0);
}

#[test]
fn mistakes_are_refused_at_once_and_no_secret_is_shown() {
    let scene = Scene::with(&[]);
    scene.write("token", "opensesame");
    scene.write("utf16.toml", b"\xff\xfek\0");
    let busy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let cases = [
        ("", "needs-root"),
        ("--pid 4194000", "target-missing"),
        ("--cgroup /no/such", "target-missing"),
        ("--pid $$ --store .", "store-unusable"),
        ("--pid $$ --config none.toml", "settings-invalid"),
        ("--pid $$ --config utf16.toml", "settings-invalid"),
        ("--pid $$ --config /dev/zero", "settings-invalid"),
        ("--pid $$ --analysis calls", "settings-invalid"),
        ("--pid $$ --push localhost:4040", "settings-invalid"),
        ("--pid $$ --push https://me:opensesame@localhost", "settings-invalid"),
        ("--pid $$ --push http://host.invalid --push-credentials token", "settings-invalid"),
        (&format!("--pid $$ --metrics {}", busy.local_addr().unwrap()), "port-unavailable"),
    ];
    for (flags, code) in cases {
        let status = if ["needs-root", "settings-invalid"].contains(&code) { 125 } else { 1 };
        let outcome =
            scene.run(&format!("safeprof agent {flags}; exit $?")).exited(status).said(code);
        assert!(!outcome.stderr.contains("opensesame"), "{outcome:?}");
    }
    for flags in
        ["--segment 0", "--keep 9999d", "--label 4=x", "--metrics nowhere", "--all --unit x"]
    {
        scene.run(&format!("safeprof agent {flags}")).exited(2);
    }
}
