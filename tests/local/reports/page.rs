//! Makes the pages that `page.js` and `place.js` in `report/page/tests` look at.

use safeprof_recording::records::*;

use super::recorder::{MS, Recorder};
use super::view::{Viewer, start_growing};
use super::{HOSTILE, example, hostile_example, run_in, save};
use crate::annotate::built;

#[test]
#[ignore = "needs Node and Chromium: tests/run"]
fn the_page_works_in_chromium() {
    use_the_pages_in("chromium");
}

#[test]
#[ignore = "needs Node and Firefox: tests/run"]
fn the_page_works_in_firefox() {
    use_the_pages_in("firefox-esr");
}

/// One thread that waits for a lock, and 2,000 that wait for work.
fn crowd() -> Recorder {
    let mut recorder = Recorder::new();
    recorder.analyses(&["cpu", "wait"]);
    recorder.second(Activity::Sampling, 1000).samples(10, "app/main/commit/pthread_mutex_lock");
    recorder.event(Measure::Lock, 300 * MS);
    for tid in 1000..3000 {
        recorder.samples(0, "app/serve/pthread_cond_wait").event(Measure::Lock, 900 * MS);
        recorder.batch.threads.last_mut().unwrap().tid = tid;
    }
    recorder
}

/// The example, with a crash, counters and call counts.
fn with_every_analysis() -> Recorder {
    let mut recorder = example();
    let name = || "app".to_owned();
    let count = |counter: &str, value| Count {
        pmu: "cpu".into(),
        counter: counter.into(),
        probe: 0,
        value,
        running_ns: MS,
        cpu_ns: MS,
    };
    *recorder.analyses(&["cpu", "wait", "io", "memory", "microarch", "calls"]) = Readings {
        residents: vec![Resident {
            time_ns: 0,
            pid: 103,
            name: name(),
            bytes: 3 << 20,
            peak_bytes: 3 << 20,
            faults: 0,
        }],
        traffic: vec![Traffic {
            name: name(),
            is_target: true,
            disk_written_bytes: 5 << 20,
            ..Traffic::default()
        }],
        disks: vec![Disk {
            time_ns: 1000 * MS,
            length_ns: 1000 * MS,
            name: "vda".into(),
            busy_ns: 1000 * MS,
            ..Disk::default()
        }],
        latencies: vec![Latencies { time_ns: 0, device: 0, buckets: vec![0, 7] }],
        counts: vec![
            count("cpu-cycles", 300),
            count("instructions", 750),
            Count { probe: 1, value: 4321, ..Count::default() },
        ],
        probes: vec![Probe {
            id: 1,
            module: name(),
            function: "parse".into(),
            address: 99,
            is_late: false,
        }],
        throttling: Vec::new(),
    };
    recorder.chunk.crashes.push(Crash {
        time_ns: 3500 * MS,
        pid: 104,
        signal: "SIGSEGV".into(),
        ..Crash::default()
    });
    let [severity, code, message] = ["warning", "samples-lost", HOSTILE].map(String::from);
    recorder.chunk.diagnostics.push(Diagnostic {
        severity,
        code,
        message,
        ..Diagnostic::default()
    });
    recorder
}

fn use_the_pages_in(browser: &str) {
    let (scene, mut slower) = (built(), example());
    slower.second(Activity::Sampling, 1000).samples(1000, "app/main@9/parse@15");
    let recordings = [
        ("safeprof.data", with_every_analysis()),
        ("hostile", hostile_example()),
        ("crowd", crowd()),
        ("slower.data", slower),
    ];
    recordings.iter().for_each(|(name, recorder)| save(&scene, name, recorder));
    let script = "set -e; safeprof report -o example.html; printf SAFEPROF >cut; safeprof report cut -o empty.html
        safeprof report crowd -o crowd.html; safeprof diff safeprof.data slower.data --by share -o shares.html
        safeprof collect -o real -- ./app 0.3; safeprof report real --source --asm -o listing.html
        for ending in html svg; do
            safeprof report hostile -o hostile.$ending; safeprof diff hostile safeprof.data -o diff.$ending
        done";
    scene.run(script).exited(0);
    run_in(browser, &scene, "page.js");

    let _viewers = ["growing", "dying"].map(|name| {
        scene.write("rest", start_growing(&scene, name));
        let viewer = Viewer::start(&scene, &format!("safeprof view {name}"));
        scene.write(&format!("{name}.url"), &viewer.url);
        viewer
    });
    run_in(browser, &scene, "place.js");
}
