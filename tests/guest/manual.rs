//! Each safeprof command that the manual shows is run as it stands there.

use std::fs;
use std::path::Path;

use crate::harness::wait_until;
use crate::postgres::SERVER;
use crate::support::setting::PARANOID;
use crate::support::{BIN, Container, Guest, User};

/// For what a reader would fill in, and for times that are too long.
const STAND_INS: [(&str, &str); 23] = [
    ("cargo install --locked --path . && ", ""),
    ("sudo safeprof", "sudo /guest/bin/safeprof"),
    ("safeprof view", "test 124 = $(timeout 3 safeprof view >&2; echo $?)"),
    ("top --pid", "top --once --window 1s --pid"),
    ("annotate FUNCTION", "annotate old.data identity_work"),
    ("COMMAND", "/guest/bin/identity"),
    ("CMD", "identity"),
    ("./app", "true"),
    ("30s", "2s"),
    (" 3m", " 2s"),
    ("3000000", "300000"),
    ("--pid 4121", "--pid $steady"),
    ("--pid PID", "--pid $steady"),
    ("[FILE]", "/etc/safeprof/policy.toml"),
    ("[--user NAME]", "--user postgres"),
    ("--container NAME", "--container web"),
    ("--container recorder", "--container web -d 2s"),
    ("myext.so:parse_*", "libc:acc*"),
    ("my_extension", "identity"),
    ("parse --from 10s", "identity_work --from 1ms"),
    ("/var/lib/postgresql/15/main", "data"),
    ("-D data", "-D data -C port"),
    (" DIR", " /guest/bin"),
];

/// The contents of the manual's code blocks in this language.
fn blocks(language: &str) -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages =
        pages.chain([root.join("README.md")]).filter(|page| page.extension().unwrap() == "md");
    let text: String = pages.map(|page| fs::read_to_string(page).unwrap()).collect();
    let opening = format!("```{language}\n");
    text.split(&opening).skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn every_command_works() {
    let guest = Guest::fresh();
    PARANOID.set(2);
    guest.write("job.py", "print(sum(range(100000)))");
    guest.run(User::Postgres, &format!("tar xf {BIN}/cluster.tar")).exited(0);
    let _server = guest.start(User::Postgres, SERVER);
    let _container = guest.start(User::Root, &Container::with(&[]).line(&guest, &["sleep", "900"]));
    let steady = guest.start(User::Member, "steady");
    wait_until("the container", || guest.run(User::Root, "runc list").stdout.contains("running"));
    guest.profile(User::Member, "-- identity");
    guest.run(User::Member, "cp safeprof.data old.data && cp safeprof.data new.data").exited(0);
    // The guest has no syslog.
    guest.set_policy(&blocks("toml").concat().replace("require_audit = true", ""));

    let mut count = 0;
    for block in blocks("sh") {
        guest.run(User::Member, "cp --remove-destination old.data safeprof.data").exited(0);
        for line in block.lines().filter(|line| line.contains("safeprof ")) {
            let line =
                STAND_INS.iter().fold(line.to_owned(), |line, (from, to)| line.replace(from, to));
            eprintln!("$ {line}");
            let script = format!("steady={} USER=member; echo y | {line}", steady.process.pid);
            guest.run(User::Member, &script).exited(0);
            count += 1;
        }
    }
    assert!(count > 30, "only {count} commands were found");
}
