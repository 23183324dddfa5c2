//! Names wherever gdb would find them, and two functions never taken for one.

use crate::accuracy::folded_pct;
use crate::analyses::folded;
use crate::harness::{Report, STOPPED_AS_TOLD, Scene, assert_near};
use crate::runtimes::scene_with;
use crate::stacks::assert_whole;

const INLINED: &str = "geometry::Mesh<double>::smooth;geometry::refine";
const CXX: &str = "c++ -O2 -g -D_GNU_SOURCE shapes.cpp";

#[track_caller]
fn assert_inlined(scene: &Scene, options: &str) {
    let report = scene.profile(&format!("{options} -- ./app"));
    assert!(
        folded_pct(scene, INLINED) > 60.0 && !report.has_diagnostic("sources-missing"),
        "{report}"
    );
}

#[track_caller]
fn assert_parts_missing(scene: &Scene) {
    let report = scene.profile("-- ./app");
    assert!(report.has_diagnostic("sources-missing"), "{report}");
    assert!(report.self_pct("geometry::Mesh<double>::smooth") > 60.0, "{report}");
}

#[test]
fn split_dwarf_is_read_from_its_files_and_missed_aloud() {
    let scene = scene_with("shapes.cpp");
    for version in [5, 4] {
        scene.run(&format!("{CXX} -gdwarf-{version} -gsplit-dwarf -o app")).exited(0);
        assert_inlined(&scene, "");
    }
    scene.run("dwp -e app && mkdir aside && mv *.dwo aside").exited(0);
    assert_inlined(&scene, "");
    scene.run("rm app.dwp").exited(0);
    assert_parts_missing(&scene);
    assert_inlined(&scene, "--debug-dir aside");
}

#[test]
#[ignore = "needs dwz: tests/run"]
fn the_shared_file_of_dwz_is_read_while_collecting_and_afterwards() {
    let scene = scene_with("shapes.cpp");
    for options in ["--dwarf-5 -m $PWD/shared", "-m shared"] {
        scene.run(&format!("{CXX} -o app && cp app twin && dwz {options} app twin")).exited(0);
        assert_inlined(&scene, "");
    }
    scene.run("mkdir debug && mv shared debug").exited(0);
    assert_parts_missing(&scene);
    scene.run("cp app debug/app.debug && strip app && safeprof collect -- ./app").exited(0);
    let stacks = scene.run("safeprof report --format folded --debug-dir debug").exited(0).stdout;
    assert!(stacks.contains(INLINED), "{stacks}");
}

/// Attaches to `displaced` once it has done what `how` says.
fn attached(scene: &Scene, how: &str) -> Report {
    scene.run("rm -f ready stop safeprof.data").exited(0);
    let running = scene.start(&format!("displaced {how}"));
    scene.wait_for_file("ready");
    let report =
        scene.profile(&format!("--max-overhead 50% -d 500ms --pid {}", running.process.pid));
    scene.write("stop", "");
    running.finish().exited(STOPPED_AS_TOLD);
    report
}

fn launched(scene: &Scene, how: &str) -> Report {
    scene.run("rm -f ready stop safeprof.data").exited(0);
    let running = scene.start(&format!("safeprof collect --max-overhead 50% -- displaced {how}"));
    scene.wait_for_report("samples", |report| report.samples() > 200.0);
    scene.write("stop", "");
    running.finish().exited(STOPPED_AS_TOLD);
    scene.report()
}

#[test]
fn text_that_was_moved_to_other_pages_keeps_its_names() {
    let scene = Scene::with(&["displaced.c"]);
    for how in ["anonymous", "memfd"] {
        assert_whole(&scene, &attached(&scene, how), "main;displaced_work");
        assert_whole(&scene, &launched(&scene, how), "main;displaced_work");
    }
}

#[test]
fn a_library_that_was_unlinked_at_once_is_read_from_memory() {
    let scene = Scene::with(&["displaced.c"]);
    let plugin = scene.build(
        "plugin.c",
        "unlinked.so",
        &["-shared", "-fPIC", "-DWORK=work", "-fno-optimize-sibling-calls"],
    );
    scene.run(&format!("cp {plugin} plugin.so")).exited(0);
    assert_whole(&scene, &launched(&scene, "unlinked ./plugin.so"), "main;displaced_work;run");
}

#[test]
fn a_process_whose_first_thread_has_exited_has_whole_stacks() {
    let scene = Scene::with(&["displaced.c"]);
    assert_whole(&scene, &attached(&scene, "leaderless"), "displaced_work");
}

#[test]
fn a_stripped_file_is_named_with_the_way_to_its_symbols() {
    let scene = Scene::with(&[]);
    scene.build("ends.c", "bare-ends", &["-s", "-Wl,--build-id"]);
    assert!(scene.profile("-- bare-ends 0").has_diagnostic("symbols-stripped"));
    let text = scene.run("safeprof report").exited(0).stdout;
    assert!(text.contains("bin/bare-ends (") && text.contains("report --debuginfod"), "{text}");
}

#[track_caller]
fn assert_told_apart(scene: &Scene, labels: [&str; 2]) {
    let report = scene.profile("--max-overhead 50% -- ./app");
    let diff = scene.json("safeprof diff --json safeprof.data safeprof.data");
    let outputs = ["text", "html", "svg", "firefox", "pprof | gzip -d"]
        .map(|format| scene.run(&format!("safeprof report --format {format}")).exited(0).stdout);
    for (label, share) in labels.into_iter().zip([75.0, 25.0]) {
        let row = report.list("functions").iter().find(|it| it["label"] == label);
        let row = row.unwrap_or_else(|| panic!("no {label} in {report}"));
        assert_eq!(row["name"], "work");
        assert_near(
            label,
            100.0 * row["self_s"].as_f64().unwrap() / report.number("/cpu/sampled_s"),
            share,
            6.0,
        );
        assert_near(label, folded_pct(scene, label), share, 6.0);
        assert!(diff.list("functions").iter().any(|it| it["label"] == label), "{diff}");
        assert!(outputs.iter().all(|output| output.contains(label)), "{label}");
    }
}

#[test]
fn static_functions_of_one_name_are_two_rows_however_they_were_compiled() {
    let scene = scene_with("namesake.c");
    for flags in
        ["", "-g", "-g -DINLINING=inline", "-g -DINLINING=inline -gsplit-dwarf", "-g -flto"]
    {
        let cc = format!("cc -O2 {flags}");
        let build = format!(
            "cp namesake.c a.c; cp a.c b.c; {cc} -c -DFIRST a.c && {cc} -c b.c && {cc} a.o b.o -o app"
        );
        scene.run(&build).exited(0);
        assert_told_apart(&scene, ["work (a.c)", "work (b.c)"]);
    }
}

#[test]
fn overloads_are_two_rows() {
    let scene = scene_with("overloads.cpp");
    scene.run("c++ -O2 -g overloads.cpp -o app").exited(0);
    assert_told_apart(&scene, ["work(int)", "work(double)"]);
}

#[test]
#[ignore = "needs OCaml: tests/run"]
fn ocaml_has_its_own_names() {
    let scene = Scene::with(&[]);
    scene.write(
        "o.ml",
        "let rec fib n = if n < 2 then n else fib (n - 1) + fib (n - 2);; print_int (fib 39)",
    );
    scene.run("ocamlopt -o app o.ml").exited(0);
    let report = scene.profile("-- ./app");
    assert!(
        report.self_pct("O.fib") > 90.0 && folded(&scene, "cpu").contains(";main;"),
        "{report}"
    );
}
