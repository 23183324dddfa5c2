//! PHP's command line and FPM.

use std::process::Command;

use rustix::process::Signal;

use super::every::Subject;
use super::{assert_called_only_by, assert_mostly, scene_with, versions};
use crate::harness::Scene;

fn phps() -> Vec<String> {
    [vec!["/usr/bin/php".into()], versions("php", "SAFEPROF_PHPS", "")].concat()
}

pub fn subjects() -> (Scene, Vec<Subject>) {
    let subject = |php| Subject {
        command: format!("{php} nested.php"),
        source: "nested.php",
        prefix: "",
        native: "foreign;md5",
    };
    (scene_with("nested.php"), phps().into_iter().map(subject).collect())
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn a_function_that_has_moved_on_is_not_blamed_for_anothers_c_code() {
    let scene = scene_with("nested.php");
    for php in phps() {
        // On one CPU the worker can read only after the interpreter has had its turn.
        scene
            .run(&format!(
                "taskset -c 0 safeprof collect --max-overhead 50% -- {php} nested.php alternate"
            ))
            .exited(0);
        assert_called_only_by(&scene, "foreign", "md5");
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn the_workers_of_fpm_are_read_with_opcache_and_with_its_jit() {
    let scene = scene_with("nested.php");
    let pool = "[global]\nerror_log = ${PWD}/log\n[pool]\nlisten = ${PWD}/socket\npm = static\npm.max_children = 2\n";
    scene.write("fpm.conf", pool);
    for flags in ["", "-d opcache.jit=tracing -d opcache.jit_buffer_size=16M"] {
        let flags = format!("-d opcache.enable=1 -d opcache.file_update_protection=0 {flags}");
        let server = scene.start(&format!(
            "safeprof collect --max-overhead 50% -- /usr/sbin/php-fpm[0-9]* -F -y fpm.conf {flags}"
        ));
        scene.wait_for_file("socket");
        let request =
            "SCRIPT_FILENAME=$PWD/nested.php REQUEST_METHOD=GET cgi-fcgi -bind -connect socket";
        scene.run(&format!("for count in $(seq 15); do {request}; done")).exited(0);
        server.process.signal(Signal::TERM);
        server.finish().exited(0);
        assert_mostly(&scene, "cpu", "{main};middle;sixty;burn", 40.0);
    }
}

#[test]
#[ignore = "needs tests/install-runtimes"]
fn the_table_of_layouts_is_what_the_headers_say() {
    let worker = concat!(env!("CARGO_MANIFEST_DIR"), "/collector-worker");
    let table = std::fs::read_to_string(format!("{worker}/src/runtimes/php/builds.rs")).unwrap();
    let script = format!("{worker}/layouts/php $(php-config --include-dir)");
    let derived =
        String::from_utf8(Command::new("sh").args(["-c", &script]).output().unwrap().stdout)
            .unwrap();
    let build = &derived[derived.find("version:").unwrap()..derived.rfind('}').unwrap()];
    let words = |text: &str| text.split_whitespace().collect::<String>();
    assert!(words(&table).contains(&words(build)), "{build}");
}
