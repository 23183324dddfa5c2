//! `safeprof annotate` on real programs, and on sources and binaries that have changed since.

use serde_json::Value;

use crate::harness::{Report, Scene, assert_near};

/// Leaves `./app`, built from `src/lines.c`.
pub fn built() -> Scene {
    let scene = Scene::with(&[]);
    scene.run("mkdir src").exited(0);
    scene.write("lines.c", include_str!("../workloads/lines.c"));
    scene.write("workload.h", include_str!("../workloads/workload.h"));
    let script = "set -e; cp lines.c workload.h src; rm lines.c workload.h
        cc -O2 -g -Wl,--build-id $PWD/src/lines.c -o app";
    scene.run(script).exited(0);
    scene
}

fn recorded() -> Scene {
    let scene = built();
    scene.run("safeprof collect -- ./app 1").exited(0);
    scene
}

/// The row whose source text has these words.
pub fn row<'a>(listing: &'a Report, words: &str) -> Option<&'a Value> {
    listing.list("lines").iter().find(|it| it["text"].as_str().is_some_and(|it| it.contains(words)))
}

pub fn status(listing: &Report) -> &str {
    listing.list("sources")[0]["status"].as_str().unwrap()
}

fn pct(row: &Value, key: &str) -> f64 {
    row[key].as_f64().unwrap()
}

#[test]
fn lines_and_instructions_have_their_shares() {
    let scene = recorded();
    let listing = scene.json("safeprof annotate work --asm --json");
    assert_eq!(status(&listing), "older");
    let [hot, calling, inlined] =
        ["hot", "calling", "inlined"].map(|it| row(&listing, &format!("The {it} line")).unwrap());
    assert_near("the hot line", pct(hot, "self_pct"), 75.0, 8.0);
    assert_near("the inlined line", pct(inlined, "self_pct"), 25.0, 8.0);
    assert_eq!((pct(calling, "self_pct"), &calling["total_pct"]), (0.0, &inlined["total_pct"]));
    assert_eq!((&inlined["depth"], &inlined["function"]), (&1.into(), &"stir".into()));

    let code = listing.list("instructions");
    assert_near("all instructions", code.iter().map(|it| pct(it, "total_pct")).sum(), 100.0, 0.5);
    let of_stir = code.iter().filter(|it| it["inlined"][0] == "stir");
    let of_stir: f64 = of_stir.map(|it| pct(it, "total_pct")).sum();
    assert_near("the inlined instructions", of_stir, pct(inlined, "total_pct"), 0.5);
    let objdump =
        scene.run("objdump -d --no-show-raw-insn --disassemble=work app").exited(0).stdout;
    let theirs = objdump
        .lines()
        .filter_map(|it| u64::from_str_radix(it.split_once(":\t")?.0.trim(), 16).ok());
    assert!(theirs.eq(code.iter().map(|it| it["address"].as_u64().unwrap())), "{objdump}{listing}");

    // The words may come in either order, and around an option.
    let text = scene.run("safeprof annotate work --asm safeprof.data").exited(0).stdout;
    for part in ["↳ stir  lines.c:8", "L1:", " ↑\n", " clock_gettime@plt\n"] {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
    let of_inlined = scene.json("safeprof annotate 'st?r' --asm --json");
    assert_near("its one line", pct(row(&of_inlined, "BURN").unwrap(), "total_pct"), 100.0, 0.5);
    assert_eq!(of_inlined.list("instructions")[0]["within"], "work");
    assert!(
        scene
            .run("safeprof annotate '????' --module app")
            .exited(0)
            .stderr
            .contains("[function-ambiguous]")
    );
    scene.run("safeprof annotate absent").exited(1).said("filter-unmatched");
}

#[test]
fn a_changed_source_or_program_is_not_shown() {
    let scene = recorded();
    scene
        .run("cp -r src same; sed -i '1i // New.\\n\\n\\n\\n\\n\\n' src/lines.c; cp -r src edited")
        .exited(0);
    let outcome = scene.run("safeprof annotate work").exited(0).said("source-unavailable");
    assert!(!outcome.stdout.contains("BURN") && outcome.stdout.contains(" 13"), "{outcome:#?}");
    let annotate = |flags: &str| scene.json(&format!("safeprof annotate work --json {flags}"));
    assert_eq!(status(&annotate("--source-dir edited")), "changed");
    scene.run("safeprof annotate work --source-dir same").exited(0).said("source-unverified");
    let copy = annotate("--source-dir same");
    assert!(status(&copy) == "unverified" && row(&copy, "The hot line").is_some(), "{copy}");

    // Its date is set back, as by an archive.
    scene.run("touch -d 2001-01-01 src/lines.c").exited(0);
    assert_eq!(status(&annotate("")), "changed");

    scene.run("mkdir kept; mv app kept; cc -O1 -g -Wl,--build-id src/lines.c -o app").exited(0);
    let outcome = scene.run("safeprof annotate work --asm").exited(0).said("code-unavailable");
    assert!(!outcome.stdout.contains("Machine code"), "{outcome:#?}");
    assert!(!annotate("--asm --debug-dir kept").list("instructions").is_empty());
}

#[test]
#[ignore = "needs Clang: tests/run"]
fn a_checksum_in_the_debug_information_decides() {
    let scene = built();
    let script = "set -e; clang -O2 -gdwarf-5 src/lines.c -o app; safeprof collect -- ./app 0.2
        mv src same; cp -r same edited; sed -i s/hot/hut/ edited/lines.c";
    scene.run(script).exited(0);
    let annotate =
        |it: &str| scene.json(&format!("safeprof annotate work --json --source-dir {it}"));
    assert_eq!(status(&annotate("same")), "verified");
    assert_eq!(status(&annotate("edited")), "changed");
}

#[test]
fn source_is_on_a_page_only_if_asked_for_and_not_private() {
    let scene = recorded();
    let has_source = |line: &str| {
        scene.run(&format!("({line}) >page.html")).exited(0);
        String::from_utf8(scene.read("page.html")).unwrap().contains("The hot line")
    };
    assert!(!has_source("safeprof report --format html"));
    assert!(has_source("safeprof report --format html --source"));
    scene.run("chmod go= src").exited(0);
    assert!(!has_source("cd /; safeprof report ~/safeprof.data --format html --source"));
    assert!(has_source("cd /; safeprof report ~/safeprof.data --format html --source-dir ~/src"));
}

#[test]
fn a_function_without_lines_has_only_its_instructions() {
    let scene = built();
    scene.run("strip --strip-debug app; safeprof collect -- ./app 0.2").exited(0);
    scene.run("safeprof annotate work").exited(1).said("nothing-to-annotate");
    assert!(
        scene.run("safeprof annotate work --asm").exited(0).stdout.contains("Machine code of work")
    );
}

#[test]
#[ignore = "needs Python: tests/run"]
fn a_script_has_its_lines() {
    let scene = Scene::with(&[]);
    scene.write(
        "job.py",
        "def work():\n    for n in range(15_000_000): n * n  # The hot line.\nwork()\n",
    );
    scene.run("safeprof collect -- python3 $PWD/job.py").exited(0);
    let listing = scene.json("safeprof annotate work --json");
    assert_eq!(status(&listing), "older");
    assert!(pct(row(&listing, "The hot line").unwrap(), "total_pct") > 90.0, "{listing}");
}
