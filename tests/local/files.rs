//! The recording as a file, and `report` on files of every kind.

use std::os::unix::fs::MetadataExt;

use crate::harness::Scene;
use crate::steady;

#[test]
fn the_recording_is_private_and_the_one_before_is_kept() {
    let scene = Scene::with(&[]);
    scene.run("umask 0; safeprof collect -- true").exited(0);
    let [file, directory] = ["safeprof.data", ""].map(|name| scene.path(name).metadata().unwrap());
    assert_eq!((file.mode() & 0o7777, file.uid()), (0o600, directory.uid()));

    let first = scene.read("safeprof.data");
    scene.run("safeprof collect -- true").exited(0);
    assert_eq!(scene.read("safeprof.data.old"), first);
    assert_eq!(scene.run("ls -A").stdout, "safeprof.data\nsafeprof.data.old\n");
}

#[test]
fn both_commands_write_where_they_are_told() {
    let scene = Scene::with(&["ends.c"]);
    scene.run("safeprof collect -o 'my run' -- ends 0").exited(0);
    let outcome = scene.run("safeprof report 'my run' --format folded -o stacks").exited(0);
    assert_eq!(outcome.stdout, "");
    assert!(String::from_utf8(scene.read("stacks")).unwrap().contains(";main;last_work "));
    assert_eq!(scene.run("ls -A").stdout, "my run\nstacks\n");
}

#[test]
fn an_unusable_output_is_refused_before_the_command_starts() {
    let scene = Scene::with(&[]);
    scene.run("mkdir directory; mkdir -m 555 locked; mkfifo fifo").exited(0);
    for output in ["missing/file", "locked/file", "directory", "fifo"] {
        let outcome = scene.run(&format!("safeprof collect -o {output} -- touch started"));
        outcome.exited(125).said("output-unusable");
    }
    assert_eq!(scene.run("ls -AF").stdout, "directory/\nfifo|\nlocked/\n");
}

#[test]
fn a_file_that_is_no_recording_is_named_for_what_it_is() {
    let scene = Scene::with(&[]);
    scene.run("safeprof report").exited(1).said("recording-unreadable");
    let files = [
        ("", "not-a-recording", "empty"),
        ("some notes of mine\n", "not-a-recording", "safeprof.data"),
        ("PERFILE2h\0\0\0\0\0\0\0", "perf-data-unusable", "cut short"),
        ("SAFEPROF\x4d\0\0\0", "recording-too-new", "77"),
    ];
    for (contents, code, detail) in files {
        scene.write("safeprof.data", contents);
        let outcome = scene.run("safeprof report").exited(1).said(code);
        assert!(outcome.stderr.contains(detail) && outcome.stdout.is_empty(), "{outcome:#?}");
    }
}

#[test]
fn a_cut_or_damaged_recording_gives_its_whole_chunks() {
    let scene = Scene::with(&["steady.c"]);
    let running = steady::start(&scene, "-- steady");
    let growing = scene.report();
    assert!(!growing.is_complete());
    steady::wait_for_new_samples(&scene);
    steady::stop(&scene, running);
    let (mut whole, all) = (scene.read("safeprof.data"), scene.report().samples());

    let mut samples = 0.0;
    for length in (1..whole.len()).step_by(whole.len() / 50).chain([whole.len() - 1]) {
        scene.write("safeprof.data", &whole[..length]);
        let report = scene.report();
        assert!(!report.is_complete() && report.has_diagnostic("recording-incomplete"));
        assert!(report.samples() >= samples, "samples vanished at byte {length}");
        samples = report.samples();
        assert!(samples < 50.0 || report.self_s("steady_work") > 0.0, "{report}");
    }
    assert_eq!(samples, all);

    // The first chunk holds the settings, and no samples.
    whole[30] ^= 1;
    scene.write("safeprof.data", &whole);
    let report = scene.report();
    assert!(report.has_diagnostic("recording-damaged"), "{report}");
    assert_eq!(report.samples(), all);
}

#[test]
fn a_reader_that_leaves_is_no_error_but_a_failed_write_is() {
    let scene = Scene::with(&["ends.c"]);
    scene.run("safeprof collect -- ends 0").exited(0);
    let outcome = scene.run("set -o pipefail; safeprof report | head -1").exited(0);
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("Profile of ends …\n", ""));
    for format in ["text", "json", "folded"] {
        let report = format!("safeprof report --format {format}");
        let gone = scene.run(&format!("exec 3> >(true); wait $!; {report} >&3")).exited(0);
        assert_eq!(gone.stderr, "");
        scene.run(&format!("{report} >/dev/full")).exited(1).said("write-failed");
        assert!(matches!(scene.run(&format!("{report} >&-")).status, Some(0 | 1)));
    }
}
