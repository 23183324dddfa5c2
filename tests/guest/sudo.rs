//! Under sudo, the recording is the invoker's, and the front end is not root.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use rustix::thread::CapabilitySet as Set;

use crate::calls::{counted, counts_children_exactly};
use crate::harness::{Process, Running, share_pct, wait_until};
use crate::support::{AGENT, BIN, COLLECT, GUARDIAN, Guest, Level, SUPERVISOR, User, WORK, WORKER};

#[test]
#[ignore = "runs in a guest: tests/run"]
fn the_invoker_owns_the_recording_and_can_report_on_it() {
    let guest = Guest::fresh();
    let outcome = guest.run(User::Member, &format!("sudo {COLLECT} -- /guest/bin/identity"));
    assert_eq!(outcome.exited(0).stdout, "0 0\n");

    let file = fs::metadata(guest.path("safeprof.data")).unwrap();
    let member = User::Member.id();
    assert_eq!((file.uid(), file.gid(), file.mode() & 0o7777), (member, member, 0o600));
    let report = guest.json(User::Member, "safeprof report --format json", 0);
    report.assert_finished_with("identity_work");
    assert_eq!(report.0["collection"]["level"], "root");
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn the_recording_cannot_go_where_the_invoker_may_not_write() {
    let guest = Guest::fresh();
    guest.run(User::Root, "mkdir roots && echo kept >roots/file").exited(0);
    let outcome = guest.run(User::Member, &format!("sudo {COLLECT} -o roots/file -- true"));
    outcome.exited(125).said("output-unusable");
    guest.run(User::Member, "ln -s roots/file safeprof.data").exited(0);
    guest.run(User::Root, &format!("{COLLECT} -- true")).exited(125).said("output-unusable");
    assert_eq!(guest.run(User::Root, "cat roots/*").stdout, "kept\n");
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn root_can_launch_the_command_as_a_user() {
    let guest = Guest::fresh();
    let line = format!("{COLLECT} --user outsider -- sh -c 'id -G; exec identity'");
    assert_eq!(guest.run(User::Root, &line).exited(0).stdout, "2002\n2002 2002\n");
    guest.report().assert_finished_with("identity_work");

    guest.remove("safeprof.data");
    let user = guest.user_at(Level::Manage);
    assert_eq!(guest.run(user, &line).exited(125).said("needs-root").stdout, "");
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn no_thread_is_root_and_each_has_only_the_capabilities_of_its_job() {
    let guest = Guest::fresh();
    let options = "--analysis cpu,wait --count-calls libc:fork";
    let (running, front_end) = start(&guest, options);
    let witness = front_end.child("signal-witness");
    let mut found = Vec::new();
    let threads = |pid| fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    for thread in threads(front_end.pid).chain(threads(witness.pid)) {
        let status = fs::read_to_string(thread.path().join("status")).unwrap();
        let value = |key| status.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim();
        assert_eq!(value("Uid:"), "65531\t2001\t65531\t2001");
        assert_eq!(value("Gid:"), "2001\t2001\t2001\t2001");
        assert!(value("Groups:").split(' ').all(|group| group != "0"));
        found.push(u64::from_str_radix(value("CapPrm:"), 16).unwrap());
    }
    let looks = Set::SYS_PTRACE | Set::DAC_READ_SEARCH;
    let (broker, observer) = (looks | Set::CHECKPOINT_RESTORE, looks | Set::SYS_ADMIN);
    let main = broker | Set::KILL | Set::NET_ADMIN;
    let mut expected =
        [main, broker, observer, Set::KILL, Set::empty(), Set::empty()].map(|it| it.bits());
    expected.sort();
    found.sort();
    assert_eq!(found, expected);
    wait_until("nothing to be in effect", || front_end.status("CapEff") == "0".repeat(16));

    // What the invoker could not do to root, they cannot do to it.
    for attempt in ["kill -0 $p", "prlimit --nofile=9 --pid $p", "cat /proc/$p/environ"] {
        for pid in [front_end.pid, witness.pid] {
            guest.run(User::Member, &format!("p={pid}; ! {attempt}")).exited(0);
        }
    }
    assert_eq!(
        guest.json(User::Member, "safeprof status --json", 0).number("/collections/0/uid"),
        0.0
    );
    front_end.signal(Signal::TERM);
    assert_eq!(running.finish().exited(0).stdout, "143\n");
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn no_thread_is_root_while_a_store_of_roots_is_read() {
    let guest = Guest::fresh();
    let _target = guest.start(User::Outsider, "steady");
    let agent = guest.start_agent(User::Root, &format!("{AGENT} --store {WORK}/store"));
    guest.wait_for_steady_work("store");
    agent.stop();
    let report =
        guest.run(User::Member, &format!("sudo {BIN}/safeprof report store")).exited(0).stdout;
    assert!(report.contains("steady_work"), "{report}");

    let _viewer = guest.start(
        User::Member,
        &format!("sudo sh -c 'echo $$ >pid; exec {BIN}/safeprof view store >url 2>&1'"),
    );
    let text = |name| fs::read_to_string(guest.path(name)).unwrap_or_default();
    wait_until("its address", || text("url").contains("http://"));
    let mut of_files = Vec::new();
    for thread in fs::read_dir(format!("/proc/{}/task", text("pid").trim())).unwrap().flatten() {
        let status = fs::read_to_string(thread.path().join("status")).unwrap_or_default();
        let value = |key| status.lines().find_map(|line| Some(line.strip_prefix(key)?.trim()));
        // A thread that has ended has no status.
        let Some((uids, of_its_files)) = value("Uid:").and_then(|it| it.rsplit_once('\t')) else {
            continue;
        };
        let found = (uids, value("CapPrm:"), value("NoNewPrivs:"));
        assert_eq!(found, ("65531\t2001\t65531", Some(&*"0".repeat(16)), Some("1")));
        of_files.push(of_its_files.to_owned());
    }
    assert_eq!(of_files.iter().filter(|uid| *uid == "0").count(), 1, "{of_files:?}");
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_hung_supervisor_and_its_worker_are_killed() {
    let guest = Guest::fresh();
    let (running, front_end) = start(&guest, "");
    let supervisor = front_end.child(SUPERVISOR);
    let [worker, guardian] = [WORKER, GUARDIAN].map(|name| supervisor.child(name));
    // The guardian would do it otherwise.
    [&guardian, &supervisor, &worker].iter().for_each(|process| process.signal(Signal::STOP));
    supervisor.wait_until_ended();
    worker.wait_until_ended();
    guardian.signal(Signal::CONT);
    guest.write("stop", "");
    running.finish().exited(0).said("supervisor-lost");
    guest.report().assert_finished_with("steady_work");
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn another_users_private_and_deleted_files_are_named_also_with_hidepid() {
    let guest = Guest::fresh();
    let script = format!("mkdir -m 700 own && install -m 700 {BIN}/steady /lib/*/libc.so.6 own");
    guest.run(User::Outsider, &script).exited(0);
    let target = guest.start(User::Outsider, "env LD_LIBRARY_PATH=own own/steady");
    let maps = || fs::read_to_string(format!("/proc/{}/maps", target.process.pid)).unwrap();
    wait_until("its library", || {
        maps().lines().any(|it| it.contains("r-xp") && it.contains("own/libc"))
    });
    guest.remove("own/libc.so.6");
    for hidepid in [2, 0] {
        let mount = format!("mount -o remount,hidepid={hidepid} /proc");
        guest.run(User::Root, &mount).exited(0);
        let line = format!("sudo {COLLECT} -d 2s --pid {}", target.process.pid);
        guest.run(User::Member, &line).exited(0);
        let report = guest.report();
        report.assert_finished_with("steady_work");
        assert!(report.total_s("__libc_start_main") > 0.0, "{report}");
    }
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn waits_other_writers_crashes_calls_and_python_are_seen_as_by_root() {
    let guest = Guest::fresh();
    let collect = |options: &str| {
        let said = guest.run(User::Member, &format!("sudo {COLLECT} {options}")).exited(0).stderr;
        assert!(!said.contains("[target-protected]") && !said.contains("-limited]"), "{said}");
        (guest.report(), said)
    };
    collect(&format!("--analysis wait --user outsider -- {BIN}/naps"));
    let folded = guest.run(User::Root, "safeprof report --format folded").exited(0).stdout;
    assert!(folded.contains("long_nap") && share_pct(&folded, "do_syscall_64") > 60.0, "{folded}");

    let writer = guest.start(User::Root, "dd if=/dev/zero of=/dev/vda bs=512 oflag=direct");
    let (report, _) = collect("--analysis io -- sleep 3");
    report.named("/io/devices", "vda").named("/writers", "dd");
    drop(writer);

    guest.write("go", "");
    let (_, said) = collect(&format!("-- {BIN}/hides segv"));
    assert!(said.contains("died of SIGSEGV; last sampled in") && said.contains("doomed"), "{said}");

    let (report, _) = collect(&format!("--analysis calls --count-calls tock -- {BIN}/calls 20 10"));
    assert_eq!(counted(&report, "tock"), (10.0, counts_children_exactly()));

    let script =
        "import time\ndef spin():\n  while time.process_time() < 4: sum(range(999))\nspin()";
    guest.write("spin.py", script);
    let (report, _) = collect("--user outsider -- /usr/bin/python3 spin.py");
    assert!(report.total_s("spin") > 0.0, "{report}");
}

/// A collection on a command that is root. Its status is printed.
fn start(guest: &Guest, options: &str) -> (Running, Process) {
    let line = format!("sudo sh -c '{COLLECT} {options} -- {BIN}/steady; echo $?'");
    let running = guest.start(User::Member, &line);
    guest.wait_for_report("samples", |report| report.samples() > 0.0);
    let front_end = guest.json(User::Root, "safeprof status --json", 0).number("/collections/0/id");
    (running, Process::open(front_end as u32).unwrap())
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn top_and_the_readers_work_without_staying_root() {
    let guest = Guest::fresh();
    let _target = guest.start(User::Outsider, "steady");
    let top = format!("sudo {BIN}/safeprof top --all --max-overhead 100% -F 199 --window 2s");
    let once = guest.run(User::Member, &format!("{top} --once")).exited(0);
    assert!(once.stdout.contains("steady_work"), "{once:#?}");

    let script = format!(
        "set -e; sudo perf record -q -N -a -F 199 -g -e cpu-clock -- sleep 2
        sudo {BIN}/safeprof report perf.data --format json"
    );
    let report = guest.json(User::Member, &script, 0);
    let is_kernel =
        |it: &serde_json::Value| it["module"] == "[kernel]" && it["name"] != "[unknown]";
    assert!(report.self_pct("steady_work") > 50.0, "{report}");
    assert!(report.list("functions").iter().any(is_kernel), "{report}");
    let listing = format!("sudo {BIN}/safeprof annotate perf.data steady_work --asm --json");
    assert!(!guest.json(User::Member, &listing, 0).list("instructions").is_empty());

    let view =
        guest.start(User::Root, "env SUDO_UID=2001 SUDO_GID=2001 safeprof view perf.data >&2");
    wait_until("the address", || view.stderr().contains("Open "));
    assert_eq!(view.process.status("Uid"), "65531\t2001\t65531\t2001");
}
