//! Files of the real `perf record`, from Debian's stable and testing releases.

use crate::annotate::{built, row};
use crate::harness::{Scene, assert_near, share_pct};
use crate::runtimes::conda;

const RECORD: &str = "record -q -N -F 999 --user-callchains -e cpu-clock:u";

fn perfs() -> [String; 2] {
    ["perf".into(), conda("perf", "perf")]
}

/// A function's share in `perf report`.
fn share_in_perf(scene: &Scene, perf: &str, function: &str) -> f64 {
    let line =
        format!("{perf} report -i perf.data --stdio --no-children --no-inline -g none -s sym");
    let table = scene.run(&line).exited(0).stdout;
    let row = table.lines().find(|row| row.split_whitespace().any(|word| word == function));
    row.unwrap_or_else(|| panic!("{table}")).split('%').next().unwrap().trim().parse().unwrap()
}

#[test]
#[ignore = "needs two versions of perf: tests/run"]
fn shares_are_those_of_perf_report_and_stacks_are_whole() {
    let scene = Scene::with(&[]);
    let flags = ["-O0", "-fno-omit-frame-pointer", "-Wl,--build-id"];
    let program = scene.build("split.c", "split-with-frame-pointers", &flags);
    let kinds = [
        "-g -o perf.data",
        "-g -z -o perf.data",
        "--call-graph dwarf -o perf.data",
        "--call-graph dwarf -z -o perf.data",
        "--call-graph dwarf -o - >perf.data",
    ];
    for perf in perfs() {
        for kind in kinds {
            let twice = format!("sh -c '{program} 0.15 & {program} 0.15; wait'");
            scene.run(&format!("rm -f perf.data; {perf} {RECORD} {kind} -- {twice}")).exited(0);
            let report = scene.json("safeprof report perf.data --format json");
            let folded = scene.run("safeprof report perf.data --format folded").exited(0).stdout;
            for function in ["sixty", "thirty", "ten"] {
                let (what, theirs) =
                    (format!("{perf} {kind}: {function}"), share_in_perf(&scene, &perf, function));
                assert_near(&what, report.self_pct(function), theirs, 0.02);
                assert_near(&what, share_pct(&folded, &format!("main;{function}")), theirs, 2.0);
            }
            assert_eq!(
                report.has_diagnostic("perf-data-limited"),
                kind.starts_with("-g"),
                "{report}"
            );
        }
    }
}

#[test]
#[ignore = "needs two versions of perf: tests/run"]
fn deferred_call_chains_are_joined_to_their_samples() {
    let (scene, [_, perf]) = (Scene::with(&[]), perfs());
    let flags = ["-O0", "-fno-omit-frame-pointer", "-Wl,--build-id"];
    let program = scene.build("split.c", "split-with-frame-pointers", &flags);
    // On an older kernel, perf falls back to chains that are not deferred.
    scene.run(&format!("{perf} {RECORD} --call-graph fp,defer -- {program} 0.3")).exited(0);
    let folded = scene.run("safeprof report perf.data --format folded").exited(0).stdout;
    assert_near(
        "sixty",
        share_pct(&folded, "main;sixty"),
        share_in_perf(&scene, &perf, "sixty"),
        2.0,
    );
}

#[test]
#[ignore = "needs two versions of perf: tests/run"]
fn every_command_reads_it_and_none_takes_a_rebuilt_program_for_the_old_one() {
    for (perf, flags) in perfs().into_iter().zip(["-z", ""]) {
        let scene = built();
        scene
            .run(&format!("{perf} {RECORD} --call-graph dwarf {flags} ./app 0.3; mv perf.data x"))
            .exited(0);
        assert!(row(&scene.json("safeprof annotate x work --json"), "The hot line").is_some());
        let bundled =
            scene.json("safeprof bundle x -o b.tar.gz >&2; safeprof report b.tar.gz --format json");
        assert_eq!(bundled.samples(), scene.json("safeprof report x --format json").samples());
        for command in ["report x", "report x --format html", "top x", "diff x x --format svg"] {
            let outcome = scene.run(&format!("safeprof {command}")).exited(0);
            assert!(outcome.stdout.contains("stir"), "{command}: {outcome:#?}");
        }
        assert!(scene.run("safeprof report x | head -1").stdout.contains("app"));

        scene.run("cc -O1 -g -Dwork=other src/lines.c -o app").exited(0);
        let report = scene.json("safeprof report x --format json");
        assert!(
            report.has_diagnostic("symbols-missing") && report.function("other").is_none(),
            "{report}"
        );
    }
}

#[test]
#[ignore = "needs perf: tests/run"]
fn what_cannot_be_read_in_full_is_explained() {
    let scene = Scene::with(&["split.c"]);
    let cases = [
        ("-e page-faults:u", "", 1, "page-faults"),
        ("-e cpu-clock:u", "truncate -s 1000 perf.data", 1, "cut short"),
        ("-e cpu-clock:u", "", 0, "no callers"),
        ("-e cpu-clock:u --per-thread", "", 0, "estimates"),
        ("-e cpu-clock:u,cpu-clock/freq=99,name=again/u", "", 0, "samples of again are left out"),
    ];
    for (flags, then, status, words) in cases {
        scene.run(&format!("perf record -q -N {flags} split 0.1; {then}")).exited(0);
        let outcome = scene.run("safeprof report perf.data").exited(status);
        assert!(
            (outcome.stdout.clone() + &outcome.stderr).contains(words),
            "{flags}: {outcome:#?}"
        );
    }
}

#[test]
#[ignore = "needs perf: tests/run"]
fn damage_anywhere_ends_in_a_report_or_a_diagnostic() {
    let scene = Scene::with(&["split.c"]);
    scene.run(&format!("perf {RECORD} --call-graph dwarf,64 split 0.02")).exited(0);
    let whole = scene.read("perf.data");
    let places = (8..400).step_by(16).chain((400..whole.len() - 8).step_by(whole.len() / 25));
    for at in places {
        let mut damaged = whole.clone();
        damaged[at..at + 8].fill(0xf7);
        scene.write("damaged", damaged);
        let outcome = scene.run("safeprof report damaged");
        let is_explained = outcome.stderr.contains("error[perf-data-unusable]");
        outcome.exited(is_explained.into());
    }
}
