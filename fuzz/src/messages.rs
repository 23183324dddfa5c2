//! What the supervisor hears from the front end and the worker, and what it then grants.

use std::time::Duration;

use safeprof_policy::admin::{Account, AccountFiles, Key, Policy};
use safeprof_policy::lease::LeaseRequest;
use safeprof_policy::method::Load;
use safeprof_policy::{
    Analyses, Analysis, Event, Host, Level, Request, TargetKind, decide, limits,
};
use safeprof_protocol::TaskId;
use safeprof_protocol::broker::FromWorker;
use safeprof_protocol::control::{Command, Target};
use safeprof_protocol::off_cpu::OffCpuSample;
use safeprof_protocol::worker::Report;

const POLICY: &[u8] =
    b"max_overhead = '5%'\nmax_duration = '1h'\nlease = true\nchange_paranoid = true";

pub fn read(bytes: &[u8]) -> String {
    let _ = postcard::from_bytes::<Report>(bytes);
    let _ = postcard::from_bytes::<FromWorker>(bytes);
    let _ = postcard::from_bytes::<OffCpuSample>(bytes);
    let policy = Policy::parse(POLICY).unwrap();
    let rights = policy.rights_of(&Account { uid: 1000, gids: vec![] }, &AccountFiles::default());
    match postcard::from_bytes(bytes) {
        Ok(Command::Collect { request, .. }) => {
            let host = Host {
                level: Level::Manage,
                max_sample_rate: 100_000,
                kernel: [6, 1, 0],
                has_tickless_cpus: false,
            };
            let outcome = decide(request, host, &rights).inspect(|grant| {
                assert!(u64::from(grant.budget.ppm()) <= rights[Key::MaxOverhead].value);
                assert!(grant.duration.is_some_and(|it| it <= Duration::from_secs(3600)));
                assert!((1..=limits::MAX_FREQUENCY_HZ).contains(&grant.frequency_hz));
                assert!(grant.stack_copy_bytes <= limits::MAX_STACK_COPY_BYTES);
                assert!(
                    grant.target == TargetKind::Processes
                        && !grant.analyses.has(Analysis::Calls)
                        && !grant.disk_requests
                );
            });
            format!("{outcome:?}")
        }
        Ok(Command::Lease { request, .. }) => {
            let outcome = request.decide(Level::Manage, &rights).map(drop);
            assert!(outcome.is_err() || !request.nmi_watchdog_off);
            format!("{outcome:?}")
        }
        Ok(Command::Threads(threads)) => {
            assert!(threads.iter().all(|thread| thread.as_raw() > 0));
            format!("Ok({threads:?})")
        }
        _ => String::new(),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (duration, threads) = (Duration::from_secs(30), vec![TaskId::new(7).unwrap()]);
    let request = Request {
        segments: None,
        target: TargetKind::Processes,
        method: None,
        load: Load::default(),
        spares_bystanders: false,
        starts_quickly: true,
        allows_bursts: false,
        analyses: Analyses::from_iter([Analysis::Cpu]),
        event: Event::Cycles,
        budget: "5%".parse().unwrap(),
        frequency_hz: 997,
        stack_copy_bytes: 8192,
        kernel_stacks: true,
        switch_stacks: false,
        disk_requests: false,
        eager_worker: false,
        real_time: false,
        file_bytes: 1 << 20,
        worker_memory_bytes: 1 << 28,
        delay: Duration::ZERO,
        duration: Some(duration),
    };
    let lease = LeaseRequest { paranoid: Some(1), nmi_watchdog_off: false, duration };
    [
        Command::Collect { request, target: Target::Processes(threads.clone()), verbose: false },
        Command::Lease { request: lease, command: "perf stat".into() },
        Command::Threads(threads),
    ]
    .map(|command| postcard::to_allocvec(&command).unwrap())
    .into()
}
