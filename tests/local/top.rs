//! `safeprof top` on a pseudo-terminal, and without one.

use rustix::process::Signal;

use crate::harness::{STOPPED_AS_TOLD, Scene, started_in, wait_until};
use crate::pty::Shell;

const END_OF_SCREEN: &str = "\x1b[?1049l";

#[track_caller]
fn wait_to_see(shell: &mut Shell, parts: &[&str]) {
    wait_until(&format!("{parts:?} on the screen"), || {
        let screen = shell.screen();
        screen.alternate_screen() && parts.iter().all(|part| screen.contents().contains(part))
    });
}

#[track_caller]
fn wait_until_restored(shell: &mut Shell, settings: &str) {
    wait_until("the terminal as it was", || {
        let screen = shell.screen();
        !screen.alternate_screen() && !screen.hide_cursor() && shell.settings() == settings
    });
}

#[test]
fn keys_lead_to_callers_processes_and_a_search() {
    let scene = Scene::with(&["steady.c"]);
    let target = scene.start("steady");
    let mut shell = Shell::start(&scene);
    let settings = shell.settings();
    shell.type_keys(&format!("safeprof top --pid {}\n", target.process.pid));
    wait_to_see(&mut shell, &["(live)", "% of 5% allowed", "self ↓", "steady_work", "_start"]);
    shell.type_keys("\r");
    wait_to_see(&mut shell, &["is called by", "main"]);
    shell.type_keys("p");
    wait_to_see(&mut shell, &[&format!("{}  steady", target.process.pid)]);
    shell.type_keys("ps/*WO?K\r");
    wait_to_see(&mut shell, &["total ↓", "Only names with *WO?K", "steady_work"]);
    assert!(!shell.screen().contents().contains("_start"));
    shell.type_keys("q");
    assert_eq!(shell.status(), 0);
    wait_until_restored(&mut shell, &settings);
    assert!(!target.process.has_ended() && !scene.path("safeprof.data").exists());
}

#[test]
fn the_terminal_is_restored_however_it_ends() {
    for subject in ["--pid $(cat pid)", "safeprof.data"] {
        let scene = Scene::with(&["steady.c"]);
        let (target, _collection) =
            (scene.start("steady"), scene.start("safeprof collect -- steady"));
        scene.write("pid", target.process.pid.to_string());
        scene.wait_for_report("samples", |report| report.samples() > 0.0);
        let mut shell = Shell::start(&scene);
        let settings = shell.settings();
        for ending in ["Ctrl-C", "Ctrl-Z", "SIGTERM", "SIGKILL", "SIGKILL to the job"] {
            shell.type_keys(&format!("safeprof top {subject}\n"));
            wait_to_see(&mut shell, &["(live)", "steady_work"]);
            let top = shell.process.child("safeprof");
            match ending {
                "Ctrl-C" => shell.type_keys("\x03"),
                "Ctrl-Z" => {
                    shell.type_keys("\x1a");
                    wait_until_restored(&mut shell, &settings);
                    shell.expect_prompt();
                    shell.type_keys("fg\n");
                    wait_to_see(&mut shell, &["steady_work"]);
                    shell.type_keys("q");
                }
                "SIGTERM" => top.signal(Signal::TERM),
                "SIGKILL" => top.signal(Signal::KILL),
                _ => drop(scene.run(&format!("kill -KILL -- -{}", top.pid)).exited(0)),
            }
            top.wait_until_ended();
            wait_until_restored(&mut shell, &settings);
            shell.expect_prompt();
        }
        assert!(!target.process.has_ended());
    }
}

#[test]
fn nothing_is_left_after_a_hang_up() {
    let scene = Scene::with(&["steady.c"]);
    let mut shell = Shell::start(&scene);
    shell.type_keys("safeprof top -- steady\n");
    wait_to_see(&mut shell, &["steady_work"]);
    shell.hang_up();
    wait_until("the end of all", || started_in(&scene.path("")).iter().all(|it| it.has_ended()));
}

#[test]
fn a_command_has_its_output_and_its_status_after_the_screen() {
    let scene = Scene::with(&["steady.c", "split.c"]);
    let mut shell = Shell::start(&scene);
    // It has more functions and processes than the terminal has rows.
    scene.write(
        "job",
        "for i in $(seq 9); do split 0.1; done; steady; s=$?; echo $((6 * 7))th; exit $s",
    );
    shell.type_keys("safeprof top --window 1m -- sh job\n");
    wait_to_see(&mut shell, &["steady_work"]);
    scene.write("stop", "");
    shell.expect(END_OF_SCREEN);
    shell.expect("42th");
    assert_eq!(shell.status(), STOPPED_AS_TOLD);
    let screen = shell.screen();
    let rows = screen.contents();
    let table = rows.lines().skip_while(|row| !row.contains("ended with status 7"));
    let length = table.take_while(|row| !row.is_empty()).count();
    assert!(!screen.alternate_screen() && (8..16).contains(&length), "{rows}");
}

#[test]
fn a_command_writes_to_a_terminal_loses_nothing_and_waits_for_no_input() {
    let scene = Scene::with(&["steady.c"]);
    let mut shell = Shell::start(&scene);
    scene.write("job", "steady; cat; cat <&2; stty size <&2; test -t 1 && seq 30000 >/dev/stderr");
    shell.type_keys("safeprof top -- sh job\n");
    wait_to_see(&mut shell, &["steady_work"]);
    scene.write("stop", "");
    shell.expect("24 100\r\n");
    let output = shell.expect("(ended with status 0)");
    assert!(output.lines().filter_map(|line| line.parse::<u32>().ok()).eq(1..=30_000), "{output}");
}

#[test]
fn a_pager_gets_keys_once_the_screen_has_closed() {
    let scene = Scene::with(&["steady.c"]);
    let mut shell = Shell::start(&scene);
    let settings = shell.settings();
    // As less does, it opens the terminal of standard error anew.
    scene.write("job", "steady & exec </dev/stderr; stty -icanon; exit $(head -c 1)");
    shell.type_keys("safeprof top -- sh job\n");
    wait_to_see(&mut shell, &["steady_work"]);
    shell.type_keys("q");
    shell.expect("the command runs on");
    shell.type_keys("5\n");
    assert_eq!(shell.status(), 5);
    wait_until_restored(&mut shell, &settings);
}

#[test]
fn a_pager_on_the_real_terminal_does_not_bring_the_screens_settings_back() {
    let scene = Scene::with(&["steady.c"]);
    let mut shell = Shell::start(&scene);
    let settings = shell.settings();
    let wait = |file| format!("until [ -e {file} ]; do sleep 0.05; done");
    let pager = format!(
        "exec </dev/tty; found=$(stty -g); stty -iexten; touch open; {}; stty $found",
        wait("close")
    );
    scene.write("job", format!("steady & {}; {pager}; kill $!", wait("page")));
    shell.type_keys("safeprof top -- sh job\n");
    wait_to_see(&mut shell, &["steady_work"]);
    scene.write("page", "");
    wait_until("the pager", || scene.path("open").exists());
    shell.type_keys("q");
    shell.expect("the command runs on");
    scene.write("close", "");
    assert_eq!(shell.status(), 0);
    wait_until_restored(&mut shell, &settings);
}

#[test]
fn without_a_terminal_it_prints_plain_tables() {
    let scene = Scene::with(&["steady.c", "split.c"]);
    let target = scene.start("steady");
    let once = scene
        .run(&format!("safeprof top --once --window 1s -p {}", target.process.pid))
        .exited(0)
        .stdout;
    assert!(once.matches("steady_work").count() == 1 && !once.contains('\x1b'), "{once}");

    let finished =
        scene.run("safeprof collect --max-overhead 50% -- split 1; safeprof top").exited(0).stdout;
    let order = ["sixty", "thirty", "ten "].map(|it| finished.find(it).unwrap());
    assert!(order.is_sorted() && finished.contains("(ended with status 0)"), "{finished}");

    scene.run("safeprof top safeprof.data --max-overhead 2%").exited(2);
    scene.run("head -c 12 safeprof.data >empty; safeprof top empty --window 5s").exited(1);
    let of_device = scene.run("ln -s /dev/zero link; safeprof top link").exited(1).stderr;
    assert!(of_device.contains("it is a device"), "{of_device}");
    scene.run("safeprof top absent").exited(1).said("recording-unreadable");
}
