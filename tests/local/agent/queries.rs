//! Questions to a store that is written here, and so has known answers.

use std::ops::Range;

use safeprof_recording::records::Activity::Sampling;
use safeprof_recording::store::{SegmentName, seal};

use super::{STORE, report};
use crate::harness::{Scene, assert_near};
use crate::reports::recorder::{self, Recorder};
use crate::reports::{Viewer, run_in};

const MINUTE_NS: u64 = 60_000_000_000;
/// 2026-03-01T03:00:00Z.
const THREE_AM_NS: u64 = 1_772_334_000_000_000_000;

/// A minute in which `db` spends 0.4 CPUs in `query`, and in a spike 0.5 more in `vacuum`. The
/// container `web` spends 0.1 in `render`. Each minute has a boot and ids of its own.
pub fn minute(unix_time_ns: u64, has_spike: bool) -> Vec<u8> {
    let mut recorder = Recorder::new();
    let start = recorder.chunk.start.as_mut().unwrap();
    (start.unix_time_ns, start.labels) = (unix_time_ns, "host=db1\n".into());
    (start.target, start.scope) = ("the whole system".into(), "system".into());
    for _ in 0..60 {
        recorder.second(Sampling, 1000);
        let work = [(500, "pg/main/vacuum"), (400, "pg/main/query"), (100, "nginx/main/render")];
        for (count, path) in work.into_iter().skip((!has_spike).into()) {
            let labels = if path.starts_with("pg") { "unit=db.service" } else { "container=web" };
            recorder.samples(count, path).batch.strings.push(labels.into());
            recorder.batch.threads.last_mut().unwrap().labels = recorder.batch.strings.len() as u32;
        }
        recorder.chunk.intervals.last_mut().unwrap().target_cpu_ns /= if has_spike { 1 } else { 2 };
    }
    let [samples, rest] = recorder.chunks();
    seal(&recorder::file(&[rest, samples])[..]).unwrap()
}

pub fn save(scene: &Scene, start_ns: u64, segment: Vec<u8>) {
    scene.run(&format!("mkdir -p {STORE}")).exited(0);
    let name = SegmentName::after(0, start_ns..start_ns + MINUTE_NS).sealed();
    scene.write(&format!("{STORE}/{name}"), segment);
}

/// From 02:50 to 03:05 with a spike at 03:00, and from 03:20 to 03:22.
fn scene_with_store() -> Scene {
    let scene = Scene::with(&[]);
    let minutes: [Range<i64>; 2] = [-10..5, 20..22];
    for offset in minutes.into_iter().flatten() {
        let start_ns = THREE_AM_NS.saturating_add_signed(offset * MINUTE_NS as i64);
        save(&scene, start_ns, minute(start_ns, offset == 0));
    }
    scene
}

fn at(time: &str) -> String {
    format!("2026-03-01T{time}Z")
}

#[test]
fn a_range_and_labels_select_exactly_their_samples() {
    let scene = scene_with_store();
    let range = format!("{STORE} --since {} --until {}", at("03:00:30"), at("03:02:00"));
    let part = report(&scene, &range);
    assert_eq!(["vacuum", "query", "render"].map(|it| part.self_s(it)), [15.0, 36.0, 9.0]);
    assert_eq!((part.number("/elapsed_s"), part.number("/cpu/target_s")), (90.0, 60.0));
    assert_eq!(part.named("/services", "db").number("/cpu_s"), 51.0);

    for (conditions, expected_s) in [("unit=db", 51.0), ("container=WEB --where host=db*", 9.0)] {
        let narrowed = report(&scene, &format!("{range} --where {conditions}"));
        assert_eq!(narrowed.number("/filter/sampled_s"), expected_s);
    }
    let unmatched = scene.run(&format!("safeprof report {range} --where unit=dp")).exited(1);
    assert!(unmatched.said("filter-unmatched").stderr.contains("unit=db.service"));

    let local = format!(
        "TZ=EST5 safeprof report {STORE} --since '2026-02-28 22:00' --until '2026-02-28 22:01'"
    );
    let text = scene.run(&local).exited(0).stdout;
    assert!(
        text.contains("from 2026-02-28 22:00:00 to 22:01:00 EST")
            && text.contains("50.0%  30.00 s"),
        "{text}"
    );
    assert!(report(&scene, STORE).has_diagnostic("range-has-gaps"));
}

#[test]
fn a_range_without_data_says_why_and_what_there_is() {
    let scene = scene_with_store();
    let cases = [
        (format!("--until {}", at("01:00:00")), "has deleted that time"),
        (
            format!("--since {} --until {}", at("03:10:00"), at("03:11:00")),
            "no agent was recording from 2026-03-01 03:05:00 to 03:20:00",
        ),
        ("--since 1h".into(), "no agent has recorded since 2026-03-01 03:22:00"),
        ("--since 2999-01-01".into(), "in the future"),
    ];
    for (range, cause) in cases {
        for command in ["report", "view", "bundle"] {
            let said = scene
                .run(&format!("TZ=UTC safeprof {command} {STORE} {range}"))
                .exited(1)
                .said("range-empty")
                .stderr;
            assert!(
                said.contains(cause) && said.contains("from 2026-03-01 02:50:00 to 03:05:00 UTC"),
                "{said}"
            );
        }
    }
    scene
        .run(&format!("safeprof report {STORE} --since 1h --until 2h"))
        .exited(1)
        .said("range-empty");
    scene.run("safeprof report ../bin").exited(1).said("not-a-recording");
    scene.write(&format!("{STORE}/safeprof-store"), "safeprof-store 2\n");
    scene.run(&format!("safeprof report {STORE}")).exited(1).said("recording-too-new");
}

#[test]
fn a_range_that_is_too_large_is_thinned_and_keeps_its_totals() {
    let scene = scene_with_store();
    // Blocks beyond a file's end count for its size, and are not read.
    let enlarge = format!("for file in {STORE}/*.data; do fallocate -n -l 6M $file || exit; done");
    scene.write("enlarge", enlarge);
    scene.run("sh enlarge").exited(0);
    let thinned = report(&scene, &format!("{STORE} --until {}", at("03:00:00")));
    assert!(thinned.has_diagnostic("range-thinned"), "{thinned}");
    assert_eq!((thinned.number("/elapsed_s"), thinned.number("/cpu/target_s")), (600.0, 300.0));
    assert_near("query", thinned.self_s("query"), 240.0, 0.1);
}

#[test]
fn two_ranges_are_compared() {
    let scene = scene_with_store();
    let (old, new) =
        ([at("02:50:00"), at("03:00:00")].join(".."), [at("03:00:00"), at("03:01:00")].join(".."));
    let diff = scene
        .json(&format!("safeprof diff {STORE} --old {old} --new {new} --where unit=db --json"));
    assert_eq!(diff.0["basis"], "second");
    assert_near("the spike", diff.named("/functions", "vacuum").number("/self/change"), 0.5, 0.001);
    assert_eq!(diff.named("/functions", "query").0["self"]["verdict"], "noise");
    scene.run(&format!("safeprof diff {STORE} --old {old}")).exited(2);
}

#[test]
fn a_bundle_has_only_the_range_and_the_labels_that_were_asked_for() {
    let scene = scene_with_store();
    let range = format!("--since {} --until {}", at("02:59:00"), at("03:01:00"));
    scene.run(&format!("safeprof bundle {STORE} {range} --where unit=db -o b.tar.gz")).exited(0);
    let bundled = report(&scene, "b.tar.gz");
    assert_eq!((bundled.number("/cpu/sampled_s"), bundled.list("services").len()), (78.0, 1));
    // Whole words are compared, since the digits of a pseudonym can spell `db1`.
    let text = bundled.to_string();
    let mut words = text.split(|it: char| !it.is_alphanumeric());
    assert!(words.all(|word| !["db", "db1", "vacuum"].contains(&word)), "{bundled}");
}

#[test]
fn the_first_store_gives_all_of_its_first_report() {
    let scene = Scene::with(&[]);
    let formats = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats");
    scene.run(&format!("mkdir {STORE}")).exited(0);
    for file in std::fs::read_dir(format!("{formats}/store-1")).unwrap().flatten() {
        scene.write(
            &format!("{STORE}/{}", file.file_name().display()),
            std::fs::read(file.path()).unwrap(),
        );
    }
    let first = std::fs::read(format!("{formats}/store-report-1.json")).unwrap();
    let report = scene.json(&format!("TZ=UTC safeprof report --format json {STORE}"));
    crate::formats::keeps(&report.0, &serde_json::from_slice(&first).unwrap(), "");
}

#[test]
#[ignore = "needs Node and Chromium: tests/run"]
fn the_page_leads_from_the_timeline_to_the_spike() {
    let scene = scene_with_store();
    let viewer = Viewer::start(&scene, &format!("env TZ=UTC safeprof view {STORE}"));
    scene.write("url", &viewer.url);
    run_in("chromium", &scene, "store.js");
}

#[test]
fn top_shows_the_last_minute_of_a_store() {
    let table = scene_with_store().run(&format!("safeprof top {STORE}")).exited(0).stdout;
    assert!(table.contains("60.0 s: 0.50 CPUs busy") && table.contains("80.0%  query"), "{table}");
}
