//! `report`, `view`, `diff` and `bundle`, on recordings that are written here and so have known answers.

mod bundle;
mod consumers;
mod diff;
mod exports;
mod filters;
mod page;
#[allow(dead_code, reason = "it is shared with the tests of the report crate")]
#[path = "../../../report/tests/reports/recorder.rs"]
pub mod recorder;
mod view;

use std::path::Path;
use std::process::Command;

use safeprof_recording::records::Activity::{Sampling, Shed};
use safeprof_recording::records::{Measure, Module};

use self::recorder::{MS, Recorder};
pub use self::view::Viewer;
use crate::harness::Scene;

const HOSTILE: &str =
    "</script><!--<img src=x onerror=alert(1)>]]>\"'&amp;\u{1b}[2J\n\u{202e}\u{ffff}";

/// 4 s, of which the second is sampled at a tenth of the rate and the third is a gap.
///
/// | Second | Process | Thread | CPU time |
/// |---|---|---|---|
/// | 0 | app, 103 | app | `parse` 0.6 s, `hash` under `lookup` 0.4 s |
/// | 1, 2 | app, 103 | worker-1, 777 | `walk`, which recurses, 1.5 s, `lookup` 0.5 s |
/// | 3 | gzip, 104 | gzip | `zip::deflate(int)` 1 s, in libz |
fn example() -> Recorder {
    let mut recorder = Recorder::new();
    recorder.second(Sampling, 1000).samples(600, "app/main@9/parse@15");
    recorder.samples(400, "app/main@10/lookup@20+hash@31").event(Measure::Lock, 250 * MS);
    recorder.event(Measure::Faulted, 8192).second(Sampling, 100);
    for (count, path) in
        [(75, "app/main@11/walk@40/walk@42"), (25, "app/main@11/walk@41/lookup@22")]
    {
        recorder.samples(count, path).batch.strings.push("worker-1".into());
        let thread = recorder.batch.threads.last_mut().unwrap();
        (thread.tid, thread.thread_name) = (777, recorder.batch.strings.len() as u32);
    }
    recorder.second(Shed, 0).second(Sampling, 1000).samples(1000, "gzip/main/zip::deflate(int)");
    recorder.batch.modules.push(Module {
        path: "/usr/lib/libz.so.1".into(),
        build_id: vec![1, 2],
        modified_ns: 0,
    });
    recorder.batch.frames.last_mut().unwrap().module = 2;
    recorder.analyses(&["cpu", "wait", "memory"]);
    recorder
}

/// The example, in which every name is [`HOSTILE`] and then what it was.
fn hostile_example() -> Recorder {
    let mut recorder = example();
    recorder.batch.strings.iter_mut().for_each(|text| text.insert_str(0, HOSTILE));
    recorder.batch.modules[0].path += &HOSTILE.replace('/', "");
    recorder.chunk.start.as_mut().unwrap().target = format!("</title>{HOSTILE}");
    recorder
}

fn scene_with(recorder: &Recorder) -> Scene {
    let scene = Scene::with(&[]);
    save(&scene, "safeprof.data", recorder);
    scene
}

fn save(scene: &Scene, name: &str, recorder: &Recorder) {
    scene.write(name, recorder::file(&recorder.chunks()));
}

/// Runs a file of `report/page/tests` on what a scene holds.
pub fn run_in(browser: &str, scene: &Scene, file: &str) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("report/page/tests").join(file);
    let outcome = Command::new("node")
        .env("SAFEPROF_BROWSER", browser)
        .arg(file)
        .current_dir(scene.path(""))
        .output();
    let outcome = outcome.expect("this test needs Node: tests/run");
    let [stdout, stderr] = [&outcome.stdout, &outcome.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(outcome.status.success() && stdout.contains("pass "), "{stdout}{stderr}");
}
