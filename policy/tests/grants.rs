//! Property tests that no request is ever granted more than the policy allows.

#![cfg(test)]

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use safeprof_policy::admin::{Account, AccountFiles, Key, Policy, Rights, UNLIMITED};
use safeprof_policy::lease::{LeaseRequest, Setting};
use safeprof_policy::method::Load;
use safeprof_policy::{
    Analyses, Analysis, Budget, Event, Host, Level, Method, Request, TargetKind, decide, limits,
};

const UID: u32 = 7;
const GIDS: [u32; 2] = [20, 21];
/// The top level, the caller's two groups, the caller, and another user.
const HEADINGS: [&str; 5] = ["", "[groups.20]", "[groups.21]", "[users.7]", "[users.8]"];

/// A random policy: for each heading, the value of each key, if it sets one.
#[derive(Debug)]
struct RandomPolicy(Vec<Vec<Option<u64>>>);

impl RandomPolicy {
    /// Resolves the policy by way of its text, so that the parser is tested too.
    fn rights(&self) -> Rights {
        let mut text = String::new();
        for (heading, values) in HEADINGS.iter().zip(&self.0) {
            text += &format!("{heading}\n");
            for (key, value) in Key::ALL.iter().zip(values) {
                text.extend(value.map(|value| format!("{key} = '{}'\n", key.show(value))));
            }
        }
        let account = Account { uid: UID, gids: GIDS.into() };
        Policy::parse(text.as_bytes()).unwrap().rights_of(&account, &AccountFiles::default())
    }

    /// The value that applies according to the manual.
    fn allows(&self, key: Key) -> u64 {
        let [top, first, second, own] = [0, 1, 2, 3].map(|heading| self.0[heading][key as usize]);
        let is_for_all = matches!(key, Key::KernelStacks | Key::CpuSampling);
        let default = if key.is_ceiling() { UNLIMITED } else { is_for_all.into() };
        own.or(first.max(second)).or(top).unwrap_or(default)
    }
}

fn policy() -> impl Strategy<Value = RandomPolicy> {
    let value = |key| match key {
        Key::MaxOverhead => (1..=1000u64).prop_map(|tenths| tenths * 1000).boxed(),
        Key::MaxFrequency => (1..5000u64).boxed(),
        Key::MaxDuration => (1..100_000u64).prop_map(|seconds| seconds * 1000).boxed(),
        Key::MaxMemory => (32..1000u64).prop_map(|megabytes| megabytes << 20).boxed(),
        Key::MaxCollections => (0..9u64).boxed(),
        _ => (0..2u64).boxed(),
    };
    let section = Key::ALL.map(|key| prop::option::weighted(0.3, value(key))).to_vec();
    prop::collection::vec(section, HEADINGS.len()).prop_map(RandomPolicy)
}

fn time() -> impl Strategy<Value = Duration> {
    prop_oneof![any::<Duration>(), (0..200_000u64).prop_map(Duration::from_secs)]
}

prop_compose! {
    fn request()(
        target in select(&[TargetKind::Processes, TargetKind::NewCgroup, TargetKind::Cgroup, TargetKind::System]),
        method in select(&[None, Some(Method::Cpu)]),
        ppm in limits::BUDGET_PPM,
        frequency_hz in 1..10_000u32,
        stack_copy_bytes in 0..100_000u32,
        (kernel_stacks, real_time, file_bytes) in any::<(bool, bool, u64)>(),
        (calls, disk_requests) in any::<(bool, bool)>(),
        worker_memory_bytes in prop_oneof![any::<u64>(), 0..1u64 << 30],
        delay in time(),
        duration in prop::option::of(time()),
    ) -> Request {
        let (event, budget) = (Event::CpuClock, Budget::try_from(ppm).unwrap());
        let (analyses, switch_stacks) = (Analyses::default().with(Analysis::Calls, calls), true);
        Request { segments: None,
            eager_worker: false, analyses, switch_stacks, disk_requests, target, event, budget, frequency_hz, stack_copy_bytes, kernel_stacks, real_time,
            method, load: Load::default(), spares_bystanders: false, starts_quickly: true, allows_bursts: true, file_bytes, worker_memory_bytes, delay, duration,
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1024,
        rng_seed: RngSeed::Fixed(997),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_collection_gets_what_it_asks_up_to_the_policy_and_the_hard_limits(
        policy in policy(),
        request in request(),
        level in select(&[Level::None, Level::Observe, Level::Manage]),
        max_sample_rate in 2..20_000u32,
    ) {
        let verdict = decide(request, Host { level, max_sample_rate, kernel: [6, 1, 0], has_tickless_cpus: false }, &policy.rights());
        let has_scope = match request.target {
            TargetKind::Processes => true,
            TargetKind::NewCgroup => policy.allows(Key::CgroupScope) == 1 && level == Level::Manage,
            TargetKind::Cgroup | TargetKind::System => policy.allows(Key::CgroupScope) == 1 && level > Level::None,
        };
        let has = |key| policy.allows(key) == 1 && level == Level::Manage;
        let has_probes = !request.analyses.has(Analysis::Calls) || has(Key::Probes) && request.target == TargetKind::Processes;
        let has_cpu = policy.allows(Key::CpuSampling) == 1 && level > Level::None;
        let has_method = has_cpu || request.method.is_none();
        prop_assert_eq!(verdict.is_ok(), has_scope && has_probes && has_method && policy.allows(Key::MaxCollections) > 0);
        let Ok(grant) = verdict else { return Ok(()) };
        prop_assert!(has_cpu || grant.method == Some(request.target.non_bpf_method()));
        prop_assert_eq!(grant.disk_requests, request.disk_requests && request.analyses.has(Analysis::Io) && has(Key::DeviceIo));
        prop_assert_eq!(grant.switch_stacks, request.switch_stacks && request.analyses.samples_off_cpu());
        for key in Key::ALL {
            prop_assert!(grant.amount(key) <= request.amount(key).min(Some(policy.allows(key))));
        }
        let ppm = u64::from(request.budget.ppm()).min(policy.allows(Key::MaxOverhead));
        prop_assert_eq!(u64::from(grant.budget.ppm()), ppm);
        prop_assert!(grant.frequency_hz <= max_sample_rate.min(limits::MAX_FREQUENCY_HZ));
        prop_assert!(grant.frequency_hz > 0 && grant.stack_copy_bytes <= limits::MAX_STACK_COPY_BYTES);
        prop_assert!(grant.file_bytes <= request.file_bytes.min(*limits::FILE_BYTES.end()));
        prop_assert!(grant.delay.max(grant.duration.unwrap_or_default()) <= limits::MAX_TIME);
    }

    #[test]
    fn a_lease_needs_its_own_grant_and_one_for_each_setting(
        policy in policy(),
        paranoid: Option<i32>,
        nmi_watchdog_off: bool,
        duration in time(),
        level in select(&[Level::Observe, Level::Manage]),
    ) {
        let request = LeaseRequest { paranoid, nmi_watchdog_off, duration };
        let Ok(grant) = request.decide(level, &policy.rights()) else { return Ok(()) };
        prop_assert!(policy.allows(Key::Lease) == 1 && level == Level::Manage);
        prop_assert!(grant.duration <= Duration::from_millis(policy.allows(Key::MaxDuration)));
        for (setting, value) in grant.settings() {
            let key = match setting {
                Setting::Paranoid => Key::ChangeParanoid,
                Setting::NmiWatchdog => Key::ChangeNmiWatchdog,
            };
            prop_assert!(policy.allows(key) == 1 && value >= -1);
        }
    }
}
