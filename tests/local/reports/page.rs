//! Makes the pages that `report/page/tests/page.js` looks at.

use safeprof_recording::records::*;

use super::recorder::MS;
use super::view::{Viewer, start_growing};
use super::{HOSTILE, example, hostile_example, run_in_chromium, save, scene_with};

#[test]
#[ignore = "needs Node and Chromium: tests/run"]
fn the_page_works_in_chromium() {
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
    let scene = scene_with(&recorder);
    save(&scene, "hostile", &hostile_example());
    let script = "set -e; safeprof report -o example.html; printf SAFEPROF >cut; safeprof report cut -o empty.html
        for ending in html svg; do
            safeprof report hostile -o hostile.$ending; safeprof diff hostile safeprof.data -o diff.$ending
        done";
    scene.run(script).exited(0);

    scene.write("rest", start_growing(&scene, "growing"));
    let viewer = Viewer::start(&scene, "safeprof view growing");
    scene.write("url", &viewer.url);
    run_in_chromium(&scene, "page.js");
}
