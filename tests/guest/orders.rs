//! The privileged supervisor under a front end that is not safeprof's own.

use std::fs::File;
use std::os::fd::AsFd;
use std::process;

use safeprof_policy::limits::MAX_PROBES;
use safeprof_policy::{Analyses, Analysis, Method, Request};
use safeprof_protocol::control::{Command, Notice};
use safeprof_protocol::fault::{Fault, Step};

use crate::harness::false_front_end::{FalseFrontEnd, id, usual_request};
use crate::harness::wait_until;
use crate::support::setting::PARANOID;
use crate::support::{BIN, Guest, HostState, INSTALLED, Level, User};

fn start(user: User) -> FalseFrontEnd {
    let directory = if matches!(user, User::Root) { BIN } else { INSTALLED };
    let mut command = process::Command::new(format!("{directory}/safeprof-supervisor"));
    FalseFrontEnd::start(&mut command, user.id())
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn no_order_of_commands_crashes_it_or_leaves_the_host_changed() {
    let guest = Guest::fresh();
    guest.user_at(Level::Manage);
    guest.set_policy("probes = true\nlease = true\nchange_paranoid = true\ndevice_io = true");
    let (target, file) = (guest.start(User::Member, "poller"), File::open("/bin/true").unwrap());
    wait_until("the target", || target.process.status("Name") == "poller");
    let before = HostState::now();
    let starts = |&seed: &u64| {
        let user = if seed % 2 == 0 { User::Root } else { User::Member };
        let has_started = start(user).give_random_orders(seed, target.process.pid, &file);
        before.assert_restored();
        has_started
    };
    assert!((100..160).filter(starts).count() >= 15);
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_list_of_threads_opens_nothing_on_another_users_and_nothing_twice() {
    let guest = Guest::fresh();
    PARANOID.set(2);
    let [own, others] = [User::Member, User::Outsider].map(|user| guest.start(user, "sleep 120"));
    wait_until("the targets", || {
        [&own, &others].iter().all(|it| it.process.status("Name") == "sleep")
    });
    let [own, others] = [&own, &others].map(|it| id(it.process.pid));
    for level in [Level::Observe, Level::Manage] {
        let front_end = start(guest.user_at(level));
        front_end.collect(Request { method: Some(Method::Task), ..usual_request() }, own.get());
        let events_after = |threads| {
            front_end.send(&Command::Threads(threads), &[]);
            front_end.wait_for(|notice| matches!(notice, Notice::WantThreads));
            let list = format!("readlink /proc/{}/fd/*", front_end.supervisor.id());
            guest.run(User::Root, &list).stdout.matches("[perf_event]").count()
        };
        let [before, with_own] = [vec![], vec![own]].map(events_after);
        assert!(before < with_own);
        assert_eq!(events_after(vec![own, others]), with_own);
        assert!(!front_end.is_given_mappings_of(others));
        front_end.finish();
    }
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_thread_that_is_privileged_only_between_two_checks_stays_out() {
    let guest = Guest::fresh();
    PARANOID.set(2);
    let user = guest.user_at(Level::Observe);
    guest.run(User::Root, "install -m 4755 /usr/bin/setpriv suid; mkfifo -m 666 go").exited(0);
    for (program, is_sampled) in [("sleep", true), ("./suid --reuid=member sleep", false)] {
        let target = guest.start(user, &format!("sh -c ': <go; exec {program} 120'"));
        wait_until("the target", || target.process.status("Name") == "sh");
        let (front_end, pid) = (start(user), target.process.pid);
        front_end.collect(Request { method: Some(Method::Task), ..usual_request() }, pid);
        let supervisor = front_end.supervisor.id();
        let events = || {
            let list = guest.run(User::Root, &format!("readlink /proc/{supervisor}/fd/*")).stdout;
            list.matches("[perf_event]").count()
        };
        // The first event on a thread belongs to the first check. The second is held up.
        let delay = "perf_event_open:delay_enter=4s:when=2";
        let tracer = guest.start(User::Root, &format!("strace -e inject={delay} -p {supervisor}"));
        wait_until("the tracer", || tracer.stderr().contains("attached"));
        let before = events();
        front_end.send(&Command::Threads(vec![id(pid)]), &[]);
        wait_until("the first check", || events() > before);
        guest.write("go", "");
        wait_until("the last exec", || target.process.status("Name") == "sleep");
        assert_eq!(events(), before + 1, "the delay was too short");

        front_end.wait_for(|notice| matches!(notice, Notice::WantThreads));
        assert_eq!(events() > before, is_sampled, "{program}");
        front_end.finish();
    }
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn a_probe_needs_a_readable_file_and_room() {
    let guest = Guest::fresh();
    guest.run(User::Root, "cp /bin/true program").exited(0);
    let target = guest.start(User::Root, "sleep 120");
    wait_until("the target", || target.process.status("Name") == "sleep");
    let before = HostState::now();
    let analyses = Analyses::from_iter([Analysis::Calls]);
    let probe = |file: File, count| {
        let front_end = start(User::Root);
        front_end.collect(Request { analyses, ..usual_request() }, target.process.pid);
        for _ in 0..count {
            front_end.send(&Command::AddProbe { offset: 0 }, &[file.as_fd()]);
        }
        front_end.send(&Command::NoMoreThreads, &[]);
        let refusal = front_end.wait_for(|notice| matches!(notice, Notice::Refused(_)));
        front_end.finish();
        before.assert_restored();
        refusal
    };
    let open = |readable: bool| {
        File::options().read(readable).write(!readable).open(guest.path("program")).unwrap()
    };
    assert!(matches!(probe(open(true), MAX_PROBES), Notice::Refused(Fault::TargetGone)));
    assert!(matches!(probe(open(true), MAX_PROBES + 1), Notice::Refused(Fault::OutOfOrder)));
    assert!(matches!(
        probe(open(false), 1),
        Notice::Refused(Fault::System { step: Step::SetProbe, .. })
    ));
}
