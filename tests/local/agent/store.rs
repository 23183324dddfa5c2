//! The store's limits, and what survives a crash.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use super::{Agent, QUICK, STORE, report, sealed, wait_for_segments};
use crate::harness::{Scene, wait_until};

#[test]
fn a_killed_agent_loses_only_its_last_seconds_and_the_next_seals_what_is_left() {
    let scene = Scene::with(&["steady.c"]);
    let agent = Agent::start(&scene, "--max-overhead 50% --frequency 499 --segment 1h");
    scene
        .run(&format!("safeprof agent --pid {}", agent.target.process.pid))
        .exited(1)
        .said("store-busy");
    let count =
        || scene.run(&format!("safeprof report {STORE} --format folded")).stdout.lines().count();
    wait_until("samples in the open segment", || count() > 0);
    wait_until("a segment worth sealing", || report(&scene, STORE).number("/elapsed_s") > 4.0);
    let supervisor = agent.running.process.child("safeprof-superv");
    let worker = supervisor.child("safeprof-worker");
    [&worker, &supervisor, &agent.running.process].iter().for_each(|it| it.signal(Signal::KILL));
    agent.running.process.wait_until_ended();
    let left = report(&scene, STORE);
    assert!(left.self_s("steady_work") > 0.0 && left.number("/damaged_bytes") == 0.0, "{left}");

    let until = scene.run("date -u +%FT%T.%NZ").stdout;
    Agent::start(&scene, QUICK).stop();
    assert!(!scene.run(&format!("ls {STORE}")).stdout.contains(".open"));
    assert_eq!(report(&scene, &format!("{STORE} --until {until}")).samples(), left.samples());
}

#[test]
fn a_damaged_segment_costs_only_itself() {
    let scene = Scene::with(&["steady.c"]);
    let agent = Agent::start(&scene, QUICK);
    wait_for_segments(&scene, 5);
    agent.stop();
    let names = sealed(&scene);
    let intact: f64 = names[3..].iter().map(|name| report(&scene, name).samples()).sum();
    scene.write(&names[0], "");
    scene.write(&names[1], vec![0; 5000]);
    scene.run(&format!("rm {0}; mkfifo {0}", names[2])).exited(0);

    let outcome = scene.run(&format!("safeprof report {STORE} -o left.json")).exited(0);
    assert!(outcome.said("recording-damaged").stderr.contains("3 segments are damaged"));
    assert_eq!(scene.json("cat left.json").samples(), intact);
    Agent::start(&scene, QUICK).stop();
}

#[test]
fn the_oldest_segments_make_room_and_nothing_else_is_deleted() {
    let scene = Scene::with(&["steady.c"]);
    Agent::start(&scene, QUICK).stop();
    let now_s = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let plant = |age_s: i64, bytes| {
        let time = jiff::Timestamp::from_second(now_s - age_s).unwrap();
        let name = format!(
            "{STORE}/{}-60s-{}.data",
            time.strftime("%Y%m%dT%H%M%SZ"),
            time.as_millisecond()
        );
        scene.write(&name, vec![1; bytes]);
        name
    };
    let planted =
        [plant(9000, 10), plant(3000, 400 << 10), plant(2000, 400 << 10), plant(1000, 10)];
    let exist = || planted.each_ref().map(|name| scene.path(name).exists());
    scene.write(&format!("{STORE}/notes.data"), "mine");

    let agent = Agent::start(&scene, &format!("{QUICK} --keep 2h"));
    wait_until("the old one to go", || exist() == [false, true, true, true]);
    agent.stop();
    let agent = Agent::start(&scene, &format!("{QUICK} --max-size 1M"));
    wait_until("a large one to go", || exist() == [false, false, true, true]);
    agent.stop();

    assert_eq!(scene.read(&format!("{STORE}/notes.data")), b"mine");
    let mode = |name: &str| fs::metadata(scene.path(name)).unwrap().mode() & 0o777;
    assert_eq!((mode(STORE), mode(&format!("{STORE}/safeprof-store"))), (0o700, 0o600));
}
