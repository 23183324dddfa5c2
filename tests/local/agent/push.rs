//! Pushing to `tests/receiver.py`, which decodes with Google's and OpenTelemetry's code.

use serde_json::Value;

use super::queries::{minute, save};
use super::{Agent, QUICK, STORE, free_port, report, wait_for_metric, wait_for_segments};
use crate::harness::{Report, Running, Scene, assert_near, wait_until};
use crate::reports::recorder::{self, Recorder};

/// A running receiver.
struct Receiver {
    port: u16,
    _running: Running,
}

impl Receiver {
    fn start(scene: &Scene, arguments: &str) -> Self {
        let runtimes =
            std::env::var("SAFEPROF_RUNTIMES").expect("tests/run sets SAFEPROF_RUNTIMES");
        scene.write("receiver.py", include_str!("../../receiver.py"));
        scene.run("rm -f port; : >requests.jsonl").exited(0);
        let _running = scene
            .start(&format!("{runtimes}/receiver/bin/python3 receiver.py {arguments} 2>/dev/null"));
        scene.wait_for_file("port");
        Self { port: String::from_utf8(scene.read("port")).unwrap().parse().unwrap(), _running }
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

fn requests(scene: &Scene) -> Vec<Value> {
    let log = String::from_utf8(scene.read("requests.jsonl")).unwrap();
    log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// The sum of a number in the profiles that were taken.
fn taken(scene: &Scene, pointer: &str) -> f64 {
    requests(scene).iter().filter_map(|it| it["taken"].pointer(pointer)?.as_f64()).sum()
}

fn minutes_ago(minutes: u64) -> u64 {
    (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() - 60 * minutes) * 1_000_000_000
}

#[test]
#[ignore = "needs the receiver: tests/run"]
fn both_protocols_carry_the_true_times_and_labels_over_tls() {
    let scene = Scene::with(&[]);
    save(&scene, minutes_ago(5), minute(minutes_ago(5), true));
    scene.write("token", "user:opensesame\r\n");
    let certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:false -keyout key -out ca.pem; cat key ca.pem >both";
    scene.run(certify).exited(0);
    for (format, labels) in [
        ("pyroscope", ["service_name", "host", "rack"]),
        ("otlp", ["service.name", "host.name", "rack"]),
    ] {
        let receiver = Receiver::start(&scene, "--tls both");
        let push = format!(
            "safeprof push {STORE} --to https://localhost:{} --push-format {format} --label rack=4",
            receiver.port
        );
        let push = format!("{push} --push-credentials token --push-tenant team");
        scene.run(&push).exited(1).said("push-delayed");
        assert!(requests(&scene).is_empty(), "the certificate was not trusted");

        scene.run(&format!("{push} --push-ca ca.pem")).exited(0);
        let seconds =
            ["vacuum", "query", "render"].map(|it| taken(&scene, &format!("/self_ns/{it}")) / 1e9);
        assert_eq!((seconds, taken(&scene, "/samples")), ([30.0, 24.0, 6.0], 60_000.0));
        let [first, _] = &requests(&scene)[..] else {
            panic!("there is not one request for each service")
        };
        assert_eq!(labels.map(|name| &first["taken"]["labels"][name]), ["db", "db1", "4"]);
        assert_eq!(first["headers"]["authorization"], "Basic dXNlcjpvcGVuc2VzYW1l");
        assert_eq!(first["headers"]["x-scope-orgid"], "team");
    }
}

#[test]
#[ignore = "needs the receiver: tests/run"]
fn a_large_recording_is_split_and_its_command_line_stays_here() {
    let (scene, mut recorder) = (Scene::with(&[]), Recorder::new());
    let start = recorder.chunk.start.as_mut().unwrap();
    (start.unix_time_ns, start.target) = (minutes_ago(1), "./app --password=opensesame".into());
    recorder.second(safeprof_recording::records::Activity::Sampling, 1000);
    (0..20_000).for_each(|number| _ = recorder.samples(1, &format!("app/{number:0200}")));
    scene.write("safeprof.data", recorder::file(&recorder.chunks()));
    for format in ["pyroscope", "otlp"] {
        let receiver = Receiver::start(&scene, "");
        scene
            .run(&format!("safeprof push --to {} --push-format {format}", receiver.url()))
            .exited(0);
        assert_eq!(taken(&scene, "/samples"), 20_000.0);
        let all = Value::from(requests(&scene)).to_string();
        assert!(!all.contains("opensesame") && !all.contains("./app") && !all.contains("\"pid\""));
    }
}

#[test]
#[ignore = "needs the receiver: tests/run"]
fn credentials_follow_no_redirect_and_reach_no_log_and_refusals_are_counted() {
    let scene = Scene::with(&[]);
    save(&scene, minutes_ago(90), minute(minutes_ago(90), false));
    for (mishap, format, code, sent) in [
        ("307", "pyroscope", "push-delayed", 1),
        ("401", "otlp", "push-delayed", 1),
        ("page", "pyroscope", "push-delayed", 1),
        ("500", "otlp", "push-refused", 2),
        ("partial", "otlp", "push-refused", 2),
        ("", "pyroscope", "push-refused", 2),
    ] {
        let receiver = Receiver::start(&scene, mishap);
        let push = format!(
            "SAFEPROF_PUSH_CREDENTIALS=opensesame safeprof push {STORE} --to {} --push-format {format}",
            receiver.url()
        );
        let said = scene.run(&push).exited(1).said(code).stderr;
        assert!(!said.contains("opensesame") && requests(&scene).len() == sent, "{said}");
        assert_eq!(
            said.contains("took 0 samples, and refused 30000") && said.contains("too old"),
            mishap.is_empty(),
            "{said}"
        );
    }
}

#[test]
#[ignore = "needs the receiver: tests/run"]
fn every_sample_arrives_once_through_outages_bad_answers_and_a_restart() {
    let (scene, port, metrics) = (Scene::with(&["steady.c"]), free_port(), free_port());
    let flags = format!("{QUICK} --push http://127.0.0.1:{port} --metrics {metrics}");
    let agent = Agent::start(&scene, &flags);
    wait_for_metric(metrics, "push_backlog_segments", |backlog| backlog >= 2.0);
    agent.stop().said("push-delayed");

    let _receiver = Receiver::start(&scene, &format!("--port {port} 429 500 nonsense slow 503"));
    let agent = Agent::start(&scene, &flags);
    wait_until("the mishaps", || requests(&scene).len() > 6);
    wait_for_metric(metrics, "push_backlog_segments", |backlog| backlog == 0.0);
    assert_eq!(wait_for_metric(metrics, "push_failures_total", |_| true), 4.0);
    assert!(!agent.stop().stderr.contains('\u{1b}'));

    let (stored, all) = (report(&scene, STORE), requests(&scene));
    assert_eq!(taken(&scene, "/samples"), stored.samples());
    assert_near(
        "the time",
        taken(&scene, "/self_ns/steady_work") / 1e9,
        stored.self_s("steady_work"),
        0.01,
    );
    // The slow answer alone would take a quarter of the time.
    assert!(stored.number("/coverage_pct") > 95.0, "the server held up the collection: {stored}");
    let [first, second] = [0, 1].map(|index| Report(all[index].clone()).number("/at_s"));
    assert!(second - first >= 2.0, "Retry-After was ignored");
}

#[test]
#[ignore = "needs the receiver: tests/run"]
fn what_the_store_deletes_unsent_is_counted_and_nothing_is_sent_unasked() {
    let (scene, metrics) = (Scene::with(&["steady.c"]), free_port());
    let agent = Agent::start(&scene, QUICK);
    wait_for_segments(&scene, 1);
    let sockets = scene.run(&format!("pgrep -P {} safeprof-sender", agent.running.process.pid));
    assert_eq!(sockets.stdout, "");
    agent.stop();

    let flags =
        format!("{QUICK} --keep 2s --push http://127.0.0.1:{} --metrics {metrics}", free_port());
    let agent = Agent::start(&scene, &flags);
    wait_for_metric(metrics, "push_dropped_segments_total", |dropped| dropped >= 2.0);
    agent.stop().said("push-refused");
}
