//! `--debuginfod`, against elfutils' server on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::annotate::{built, row, status};
use crate::harness::{Running, Scene, wait_for, wait_until};
use crate::pty::Shell;

/// Leaves a recording of a stripped program, whose file, debug file and dwz file are only under `served`.
fn recorded() -> Scene {
    let scene = built();
    let script = "set -e; mkdir served; objcopy --only-keep-debug app served/app.debug; strip app
        cp served/app.debug twin; dwz -m served/shared -M /absent served/app.debug twin
        safeprof collect -- ./app 0.5; mv app served";
    scene.run(script).exited(0);
    scene
}

fn serve(scene: &Scene) -> (Running, u16) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let server = scene.start(&format!("debuginfod -d :memory: -c 1 -p {port} -F served"));
    let metrics = || {
        let (mut connection, mut answer) =
            (TcpStream::connect(("127.0.0.1", port))?, String::new());
        connection.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        connection.read_to_string(&mut answer).map(|_| answer)
    };
    let signs = [r#"scanned_files_total{source="file"} 3"#, r#"thread_busy{role="scan"} 0"#];
    wait_until("its scan", || metrics().is_ok_and(|all| signs.iter().all(|it| all.contains(it))));
    (server, port)
}

fn with(port: u16, arguments: &str) -> String {
    format!("DEBUGINFOD_URLS=http://127.0.0.1:{port} safeprof {arguments}")
}

#[test]
#[ignore = "needs debuginfod: tests/run"]
fn names_lines_code_and_source_come_from_a_server_and_stay_in_the_usual_cache() {
    let scene = recorded();
    let (server, port) = serve(&scene);
    let names_work = |flags: &str| {
        scene.json(&with(port, &format!("report --format json {flags}"))).function("work").is_some()
    };
    assert!(!names_work("") && !scene.path(".cache").exists());
    let limited =
        scene.run(&format!("DEBUGINFOD_MAXSIZE=1k {}", with(port, "report --debuginfod")));
    assert!(limited.exited(0).stdout.contains("the limit of DEBUGINFOD_MAXSIZE"));
    assert!(names_work("--debuginfod"));

    let listing = scene.json(&with(port, "annotate work --asm --json --debuginfod"));
    assert_eq!(status(&listing), "verified");
    assert!(row(&listing, "The hot line").is_some() && !listing.list("instructions").is_empty());
    let compared =
        scene.run(&with(port, "diff safeprof.data safeprof.data --debuginfod --format svg"));
    assert!(compared.exited(0).stdout.contains("work"));

    drop(server);
    assert_eq!(scene.run("find .cache -name debuginfo | wc -l").stdout, "2\n");
    assert!(names_work("--debuginfod"));
    let theirs =
        format!("DEBUGINFOD_URLS=http://127.0.0.1:{port} debuginfod-find debuginfo served/app");
    scene.run(&format!("cmp served/app.debug $({theirs})")).exited(0);
}

#[test]
#[ignore = "needs dwz: tests/run"]
fn a_silent_lying_or_redirecting_server_costs_only_names() {
    let scene = recorded();
    scene.run("safeprof report --debuginfod").exited(1).said("debuginfod-unusable");
    let elsewhere = TcpListener::bind("127.0.0.1:0").unwrap();
    let redirect =
        format!("302 Found\r\nLocation: http://{}/\r\n\r\n", elsewhere.local_addr().unwrap());
    let answers = [
        ("200 OK\r\nContent-Length: 100\r\n\r\nnever the rest".into(), "DEBUGINFOD_MAXTIME"),
        ("200 OK\r\nContent-Length: 12\r\n\r\nnot an ELF..".into(), "another build"),
        (redirect, "redirects"),
    ];
    for (answer, cause) in answers {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for mut connection in listener.incoming().flatten() {
                let _ = connection.read(&mut [0; 4096]);
                let _ = write!(
                    connection,
                    "HTTP/1.1 {}",
                    answer.replacen("\r\n", "\r\nConnection: close\r\n", 1)
                );
                let _ = connection.read(&mut [0]);
            }
        });
        let seconds = if cause == "DEBUGINFOD_MAXTIME" { 2 } else { 50 };
        let outcome = scene
            .run(&format!("DEBUGINFOD_MAXTIME={seconds} {}", with(port, "report --debuginfod")));
        let outcome = outcome.exited(0);
        assert!(
            ["[debuginfod-incomplete]", cause, "app+0x"]
                .iter()
                .all(|it| outcome.stdout.contains(it)),
            "{outcome:#?}"
        );
    }
    assert_eq!(scene.run("find .cache -type f").stdout, "");
    elsewhere.set_nonblocking(true).unwrap();
    assert!(elsewhere.accept().is_err());
}

#[test]
#[ignore = "needs dwz: tests/run"]
fn a_terminal_shows_a_download_and_ctrl_c_leaves_nothing_of_it() {
    let (scene, listener) = (recorded(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut shell = Shell::start(&scene);
    shell.type_keys(&with(listener.local_addr().unwrap().port(), "report --debuginfod\n"));
    listener.set_nonblocking(true).unwrap();
    let (mut connection, _) = wait_for("the request", || listener.accept().ok());
    write!(connection, "HTTP/1.1 200 OK\r\nContent-Length: 2000\r\n\r\n{:1000}", "").unwrap();
    wait_until("the progress", || {
        let screen = shell.screen().contents();
        screen.contains("Fetching the debug file of ") && screen.contains("█")
    });
    shell.type_keys("\x03");
    assert_eq!(shell.status(), 130);
    assert_eq!(scene.run("find .cache -type f").stdout, "");
}
