//! Talks to the real supervisor in the front end's place.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Stdio};
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Uid;
use safeprof_policy::lease::LeaseRequest;
use safeprof_policy::method::Load;
use safeprof_policy::{Analyses, Analysis, Budget, Event, Method, Request, Segments, TargetKind};
use safeprof_protocol::control::{Command, Notice, Target};
use safeprof_protocol::{Channel, ChannelError, TaskId, socket_pair};

use super::{DEADLINE, wait_for};

/// The highest that an id can be, which no task of a test reaches.
pub const NO_TASK: u32 = 1 << 22;

pub struct FalseFrontEnd {
    pub supervisor: Child,
    channel: Channel<Command, Notice>,
}

impl FalseFrontEnd {
    /// `supervisor` is run as `user`, whose socket it must be given.
    pub fn start(supervisor: &mut process::Command, user: u32) -> Self {
        let as_user = || {
            rustix::thread::set_thread_res_uid(None, Uid::from_raw(user), None).unwrap();
            socket_pair().unwrap()
        };
        let (ours, theirs) = std::thread::scope(|scope| scope.spawn(as_user).join().unwrap());
        if rustix::process::geteuid().is_root() {
            supervisor.uid(user).gid(user);
        }
        let child = supervisor.stdin(theirs).spawn().unwrap();
        supervisor.stdin(Stdio::null());
        let front_end = Self { supervisor: child, channel: Channel::new(ours) };
        front_end.wait_for(|notice| matches!(notice, Notice::Hello { .. }));
        front_end
    }

    pub fn send(&self, command: &Command, descriptors: &[BorrowedFd]) {
        let _ = self.channel.send_with(command, descriptors);
    }

    /// Goes on to where the supervisor asks for threads.
    #[track_caller]
    pub fn collect(&self, request: Request, pid: u32) {
        let (target, recording) = (Target::Processes(vec![id(pid)]), tempfile::tempfile().unwrap());
        self.send(&Command::Collect { request, target, verbose: false }, &[recording.as_fd()]);
        self.wait_for(|notice| matches!(notice, Notice::WantThreads));
    }

    #[track_caller]
    pub fn wait_for(&self, is_wanted: impl Fn(&Notice) -> bool) -> Notice {
        let mut before = Vec::new();
        loop {
            match self.channel.receive(DEADLINE) {
                Ok(received) if is_wanted(&received.message) => return received.message,
                Ok(received) => before.push(received.message),
                Err(error) => panic!("{error}, after {before:#?}"),
            }
        }
    }

    pub fn is_given_mappings_of(&self, task: TaskId) -> bool {
        self.send(&Command::ListMappings(task), &[]);
        let notices = std::iter::repeat_with(|| self.channel.receive(DEADLINE).unwrap());
        notices
            .filter(|it| matches!(it.message, Notice::Mappings(_)))
            .take(1)
            .any(|it| !it.descriptors.is_empty())
    }

    /// Hangs up. Whatever it was told, the supervisor must then end by its own will.
    #[track_caller]
    pub fn finish(mut self) {
        drop(self.channel);
        let status = wait_for("the supervisor to end", || self.supervisor.try_wait().unwrap());
        assert!(matches!(status.code(), Some(0 | 1)), "{status}");
    }

    /// Keeps to the protocol often enough to get deep into it. Gives whether sampling started.
    #[track_caller]
    pub fn give_random_orders(self, seed: u64, pid: u32, file: &File) -> bool {
        eprintln!("seed {seed}");
        let (random, recording) = (&mut Rng::with_seed(seed), tempfile::tempfile().unwrap());
        self.send(&random_first_command(random, pid), &[recording.as_fd()]);
        let (mut has_started, mut has_listed) = (false, false);
        for _ in 0..random.usize(4..24) {
            let heard = match self.channel.receive(Duration::from_secs(1)) {
                Err(ChannelError::Closed) => break,
                heard => heard.ok().map(|received| received.message),
            };
            has_started |= matches!(heard, Some(Notice::Started { .. }));
            let command = match heard {
                _ if random.u8(..6) == 0 => random_command(random, pid),
                Some(Notice::WantThreads) => {
                    has_listed = !has_listed;
                    if has_listed {
                        Command::Threads(vec![id(pid)])
                    } else {
                        Command::NoMoreThreads
                    }
                }
                _ => Command::Ack {
                    back_off: random.bool(),
                    sharers: extreme(random),
                    helpers: Duration::new(u64::MAX >> random.u32(..64), 0),
                },
            };
            let brings_file = matches!(command, Command::AddProbe { .. }) || random.u8(..40) == 0;
            self.send(&command, &[file.as_fd()][..brings_file.into()]);
        }
        self.finish();
        has_started
    }
}

pub fn id(task: u32) -> TaskId {
    TaskId::new(task).unwrap()
}

pub fn usual_request() -> Request {
    Request {
        segments: None,
        target: TargetKind::Processes,
        method: None,
        load: Load::default(),
        spares_bystanders: false,
        starts_quickly: true,
        allows_bursts: false,
        analyses: Analyses::from_iter([Analysis::Cpu]),
        event: Event::CpuClock,
        budget: "100%".parse().unwrap(),
        frequency_hz: 99,
        stack_copy_bytes: 8192,
        kernel_stacks: true,
        switch_stacks: false,
        disk_requests: false,
        eager_worker: false,
        real_time: false,
        file_bytes: 1 << 20,
        worker_memory_bytes: 1 << 28,
        delay: Duration::ZERO,
        duration: None,
    }
}

fn extreme(random: &mut Rng) -> u32 {
    random.choice([0, 1, 99, 997, u32::MAX]).unwrap()
}

fn random_time(random: &mut Rng) -> Duration {
    random.choice([Duration::ZERO, Duration::from_millis(300), Duration::MAX]).unwrap()
}

fn random_first_command(random: &mut Rng, pid: u32) -> Command {
    let mut one_in = |odds: u8| random.u8(..odds) == 0;
    let [cpu, wait, io, memory, microarch, calls] = [1, 3, 3, 3, 20, 6].map(&mut one_in);
    let [switch_stacks, disk_requests, eager_worker, real_time, is_wide, is_odd, is_lease] =
        [2, 2, 4, 4, 6, 8, 8].map(&mut one_in);
    let [demands_cpu, demands_task] = [8, 3].map(&mut one_in);
    let usual = usual_request();
    let request = Request {
        target: if is_wide { TargetKind::System } else { TargetKind::Processes },
        method: if demands_cpu { Some(Method::Cpu) } else { demands_task.then_some(Method::Task) },
        load: Load {
            target_cpu_pct: extreme(random),
            others_cpu_pct: extreme(random),
            switches_hz: extreme(random),
            forks_hz: extreme(random),
        },
        allows_bursts: random.bool(),
        analyses: Analysis::ALL
            .into_iter()
            .zip([cpu && !is_odd, wait, io, memory, microarch, calls])
            .filter_map(|(analysis, is_wanted)| is_wanted.then_some(analysis))
            .collect(),
        budget: Budget::try_from(random.choice([1_000, 50_000, 1_000_000]).unwrap()).unwrap(),
        frequency_hz: extreme(random),
        stack_copy_bytes: extreme(random),
        file_bytes: if is_odd { extreme(random).into() } else { u64::MAX },
        worker_memory_bytes: if is_odd {
            extreme(random).into()
        } else {
            usual.worker_memory_bytes
        },
        delay: random_time(random) * random.u32(..2),
        duration: random.bool().then(|| random_time(random)),
        switch_stacks,
        disk_requests,
        eager_worker,
        real_time,
        segments: random.bool().then(|| {
            Segments::new(Duration::from_nanos(random.u64(..)), (random.u64(..), 0), random.bool())
        }),
        ..usual
    };
    let target = if is_wide { Target::System } else { Target::Processes(vec![id(pid)]) };
    if is_lease {
        let paranoid = random.choice([i32::MIN, -1, 1, i32::MAX]);
        let request =
            LeaseRequest { paranoid, nmi_watchdog_off: is_odd, duration: random_time(random) };
        return Command::Lease { request, command: "\x1b[2J\n".into() };
    }
    Command::Collect { request, target, verbose: false }
}

fn random_command(random: &mut Rng, pid: u32) -> Command {
    match random.u8(..12) {
        0..=2 => {
            let count = random.choice([0, 1, 64, 65]).unwrap();
            Command::Threads(
                (0..count).map(|_| id(random.choice([pid, NO_TASK]).unwrap())).collect(),
            )
        }
        3..=5 => Command::RestartListing,
        6 => Command::NoMoreThreads,
        7 if random.bool() => Command::Affinity(vec![extreme(random) as u16]),
        7 => Command::AddCpu { cpu: extreme(random) as usize },
        // Where the file has no code, since a probe in the middle of an instruction harms the target.
        8 | 9 => Command::AddProbe { offset: random.choice([0, u64::MAX]).unwrap() },
        10 if random.bool() => Command::ListMappings(id(pid)),
        10 => Command::Finish,
        _ => random_first_command(random, pid),
    }
}
