//! A worker that has been taken over gets nothing of processes outside the target.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, chown};
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, Signal, pidfd_getfd, pidfd_open};
use safeprof_procfs::maps;
use safeprof_protocol::Channel;
use safeprof_protocol::broker::{Answer, FromWorker, Query};
use safeprof_protocol::runtime::Runtime;

use crate::harness::false_front_end::{NO_TASK, id};
use crate::harness::{Process, wait_for, wait_until};
use crate::support::cgroup::Service;
use crate::support::{
    AS_MEMBER, BIN, COLLECT, Collection, Container, Guest, SUPERVISOR, User, WORKER,
};

/// What sudo does, without its process in between.
const AS_IF_BY_SUDO: &str = "env SUDO_UID=2001 SUDO_GID=2001";
const SIGNATURE: &str = "Fatal Python error: ";

/// Speaks to the front end on the socket of a worker that it has killed.
struct FalseWorker(Channel<FromWorker, Answer>);

impl FalseWorker {
    fn in_place_of(worker: &Process) -> Self {
        let handle = pidfd_open(Pid::from_raw(worker.pid as i32).unwrap(), PidfdFlags::empty());
        let handle = handle.unwrap();
        let copy = |number| pidfd_getfd(&handle, number, PidfdGetfdFlags::empty()).ok();
        let sockets = (3..64).filter_map(copy).filter(|it| rustix::net::getsockname(it).is_ok());
        let sockets: Vec<_> = sockets.map(|socket| Self(Channel::new(socket))).collect();
        worker.signal(Signal::KILL);
        worker.wait_until_ended();
        sockets.into_iter().find(|it| it.ask(Query::Vdso) == Some(true)).unwrap()
    }

    fn ask(&self, query: Query) -> Option<bool> {
        self.0.send(&FromWorker::Ask { id: 0, query }).ok()?;
        // An answer to the real worker may still be on its way.
        let mut answers = std::iter::from_fn(|| self.0.receive(Duration::from_secs(10)).ok());
        answers.find(|it| it.message.id == 0).map(|it| it.message.outcome.is_ok())
    }

    /// Its maps, name and status, which must go together.
    #[track_caller]
    fn sees(&self, process: u32) -> bool {
        let (pid, tid) = (id(process), id(process));
        let queries = [Query::Maps { pid }, Query::Name { pid, tid }, Query::Status { pid, tid }];
        let answers = queries.map(|query| self.ask(query).unwrap());
        assert_eq!(answers, [answers[0]; 3]);
        answers[0]
    }

    /// Whether it gets a process's memory for Python's signature in the program's constants, and
    /// for one in its writable memory.
    fn reads(&self, pid: u32) -> [bool; 2] {
        let (runtime, memory) = (Runtime::Python, File::open(format!("/proc/{pid}/mem")).unwrap());
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap();
        let find_in = |mapping: maps::Mapping| {
            let mut bytes = vec![0; mapping.addresses.clone().count()];
            memory.read_exact_at(&mut bytes, mapping.addresses.start).ok()?;
            let at =
                String::from_iter(bytes.iter().map(|&it| char::from(it & 0x7f))).find(SIGNATURE);
            Some(mapping.addresses.start + at? as u64)
        };
        ["r--p", "rw-p"].map(|permissions| {
            let found =
                maps::parse(&maps).filter(|it| it.permissions == permissions).find_map(find_in);
            let query = |signature| Query::Memory { pid: id(pid), runtime, signature };
            found.is_some_and(|signature| self.ask(query(signature)).unwrap())
        })
    }

    fn gets_mapped(&self, process: u32, file: &Path) -> bool {
        let (path, inode) = (file.as_os_str().as_bytes().to_vec(), file.metadata().unwrap().ino());
        self.ask(Query::MappedFile { pid: id(process), path, inode }).unwrap()
    }

    /// As a mapped file and as a debug file, which must go together.
    #[track_caller]
    fn gets(&self, process: u32, file: &Path) -> bool {
        let [path, link] =
            [file.as_os_str(), file.file_name().unwrap()].map(|it| it.as_bytes().to_vec());
        let debug =
            Query::DebugFile { pid: id(process), path, build_id: Vec::new(), link, attempt: 0 };
        let is_given = self.gets_mapped(process, file);
        assert_eq!(self.ask(debug), Some(is_given));
        is_given
    }
}

fn pid_in(guest: &Guest, file: &str) -> u32 {
    wait_for(file, || fs::read_to_string(guest.path(file)).ok()?.strip_suffix('\n')?.parse().ok())
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn of_a_cgroup_only_the_members_are_shown() {
    let guest = Guest::fresh();
    let service = Service::create();
    let member = guest.start(User::Root, &format!("{} {AS_MEMBER} steady", service.enter()));
    wait_until("the service", || member.process.status("Name") == "steady");
    for launcher in ["", AS_IF_BY_SUDO] {
        let line = format!("{launcher} {COLLECT} --cgroup {}", Service::NAME);
        let collection = Collection::start(&guest, User::Root, &line);
        guest.wait_for_report("names", |report| report.self_s("steady_work") > 0.0);
        let worker = FalseWorker::in_place_of(&collection.worker);
        let stranger = guest.start(User::Root, "sleep 120");
        assert!(worker.sees(member.process.pid));
        for pid in [1, stranger.process.pid, collection.supervisor.pid] {
            assert!(!worker.sees(pid), "{pid}");
        }
        for (process, owner, is_given) in [(&member, 2001, true), (&stranger, 0, false)] {
            let (pid, map) =
                (id(process.process.pid), format!("/tmp/perf-{}.map", process.process.pid));
            fs::write(&map, "1000 10 compiled\n").unwrap();
            chown(&map, Some(owner), None).unwrap();
            assert_eq!(worker.ask(Query::PerfMap { pid }), Some(is_given));
            fs::remove_file(map).unwrap();
        }
        // A process that has ended still has its programs named.
        assert!(worker.gets(NO_TASK, &Path::new(BIN).join("naps")));
        drop(worker);
        guest.run(User::Root, "safeprof stop").exited(0);
        collection.front_end.finish().exited(0);
    }
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn memory_is_given_only_for_a_signature_in_a_members_program() {
    let guest = Guest::fresh();
    let service = Service::create();
    guest.write("wait.py", "import time; open('ready', 'w'); time.sleep(120)");
    let python = guest.start(User::Root, &format!("env NOTE='{SIGNATURE}' python3 wait.py"));
    let other =
        guest.start(User::Root, &format!("env NOTE='{SIGNATURE}' {} steady", service.enter()));
    wait_until("Python", || guest.path("ready").exists());
    for (target, is_member) in
        [("--all".into(), true), (format!("--cgroup {}", Service::NAME), false)]
    {
        let collection = Collection::start(&guest, User::Root, &format!("{COLLECT} {target}"));
        let worker = FalseWorker::in_place_of(&collection.worker);
        assert_eq!(worker.reads(python.process.pid), [is_member, false]);
        assert_eq!(worker.reads(other.process.pid), [false; 2]);
        drop(worker);
        guest.run(User::Root, "safeprof stop").exited(0);
        collection.front_end.finish().exited(0);
    }
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn of_a_container_only_its_own_files_are_shown() {
    let guest = Guest::fresh();
    let secret = Path::new("/run/program-of-the-host");
    fs::copy(Path::new(BIN).join("naps"), secret).unwrap();
    let runc = guest.start(User::Root, &Container::with(&[]).line(&guest, &["steady"]));
    let inside = runc.process.child("steady");
    guest.run(User::Root, "mkdir only; ln -s $(command -v runc) only").exited(0);
    for target in [
        format!("--container {}", Container::NAME),
        format!("--cgroup docker/{}", Container::ID),
        format!("--pid {}", inside.pid),
    ] {
        let line = format!("{AS_IF_BY_SUDO} PATH=only {COLLECT} {target}");
        let collection = Collection::start(&guest, User::Root, &line);
        guest.wait_for_report("names", |report| report.self_s("steady_work") > 0.0);
        let worker = FalseWorker::in_place_of(&collection.worker);
        assert!(worker.sees(inside.pid) && !worker.sees(runc.process.pid), "{target}");
        for pid in [NO_TASK, runc.process.pid, 1, inside.pid] {
            assert!(!worker.gets(pid, secret), "{target}, {pid}");
            assert!(worker.gets(pid, &Path::new(BIN).join("naps")), "{target}, {pid}");
        }
        drop(worker);
        guest.run(User::Root, "safeprof stop").exited(0);
        collection.front_end.finish().exited(0);
    }
    fs::remove_file(secret).unwrap();
    guest.write("stop", "");
    runc.finish();
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn of_new_processes_only_descendants_and_daemons_are_shown() {
    let guest = Guest::fresh();
    let service = Service::create();
    let when_told = "until [ -e go ]; do sleep 0.2; done";
    let daemonize =
        |name| format!("(setsid sleep 120 & echo $! >{name}.new); mv {name}.new {name}");
    guest.write("server", &format!("{when_told}; sleep 120 & echo $! >servers-child; wait"));
    guest.write(
        "job",
        &format!("{when_told}; (sleep 120 & echo $! >new); mv new other-session; exec sleep 120"),
    );
    guest.write("target", &format!("({when_told}; {}) & exec steady", daemonize("daemon")));
    guest.write("service", &daemonize("other-cgroup"));
    let older = ["sh server", "sh job"].map(|line| guest.start(User::Root, line));
    wait_until("the older ones to have their sessions", || {
        older.iter().all(|it| it.process.status("NSsid") == it.process.pid.to_string())
    });
    // Start times are in hundredths of a second.
    std::thread::sleep(Duration::from_millis(20));

    for scope in ["task", "cgroup"] {
        let line = format!("{AS_IF_BY_SUDO} {COLLECT} --scope {scope} -- sh target");
        let collection = Collection::start(&guest, User::Root, &line);
        let worker = FalseWorker::in_place_of(&collection.worker);
        guest.write("go", "");
        guest.run(User::Root, &format!("{} sh service", service.enter())).exited(0);
        let front_end = &collection.front_end.process;
        let ours = [front_end.child("steady"), front_end.child("signal-witness")];
        assert!(worker.sees(ours[0].pid) && worker.sees(pid_in(&guest, "daemon")), "{scope}");
        for name in ["servers-child", "other-session", "other-cgroup"] {
            assert!(!worker.sees(pid_in(&guest, name)), "{name}, {scope}");
        }
        for pid in [front_end.pid, ours[1].pid, collection.supervisor.pid] {
            assert!(!worker.sees(pid), "{pid}, {scope}");
        }
        drop(worker);
        collection.stop();
        ["go", "daemon"].into_iter().for_each(|name| guest.remove(name));
    }
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn until_a_member_has_been_seen_only_public_programs_are_shown() {
    let guest = Guest::fresh();
    let _service = Service::create();
    let script =
        format!("install -m 700 {BIN}/naps private; mkdir -m 700 shut; cp {BIN}/naps shut");
    guest.run(User::Root, &script).exited(0);
    let line = format!("{AS_IF_BY_SUDO} {COLLECT} --cgroup {}", Service::NAME);
    let running = guest.start(User::Root, &line);
    guest.wait_for_report("the collection", |_| true);
    let supervisor = running.process.child(SUPERVISOR);
    let worker = FalseWorker::in_place_of(&supervisor.child(WORKER));
    let files = [Path::new(BIN).join("naps"), guest.path("private"), guest.path("shut/naps")];
    assert_eq!(files.map(|file| worker.gets_mapped(NO_TASK, &file)), [true, false, false]);
}
