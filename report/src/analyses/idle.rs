//! Tells the waits of threads that have nothing to do from the waits that delay work.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use safeprof_recording::records::Measure;
use safeprof_recording::{Event, Id, Profile, Thread};

use crate::span::Span;

/// Calls in which a thread waits for something to do, without leading underscores.
const AWAITING_WORK: &[&str] = &[
    "accept",
    "accept4",
    "epoll_pwait",
    "epoll_pwait2",
    "epoll_wait",
    "io_getevents",
    "pause",
    "poll",
    "ppoll",
    "pselect",
    "pselect6",
    "pthread_clockjoin_ex",
    "pthread_cond_clockwait",
    "pthread_cond_timedwait",
    "pthread_cond_wait",
    "pthread_cond_wait_common",
    "pthread_join",
    "rt_sigsuspend",
    "rt_sigtimedwait",
    "runtime.futexsleep",
    "select",
    "wait4",
    "waitid",
];
/// The same in Rust, whose names are recognized by their ends.
const AWAITING_WORK_IN_RUST: [&str; 3] = ["::park", "Condvar::wait", "Condvar::wait_timeout"];
/// Calls in which a thread waits for a lock, whatever they call for that. The last is PostgreSQL's.
const CONTENDING: [&str; 5] =
    ["pthread_mutex_lock", "pthread_rwlock_", "lock_contended", "flock", "WaitOnLock"];
/// A thread that spends this much of the run in one wait has no work that it could delay.
const IDLE_SHARE: f64 = 0.95;

/// What the functions of a stack say about its wait. The later variant wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    Unknown,
    AwaitsWork,
    Contends,
}

/// The classification of a profile's waits. It rests on the whole profile, whatever the filters.
pub struct Idleness {
    /// Each stack's purpose, and a hash of its functions, which equal stacks with two ids share.
    by_stack: Vec<(Purpose, u64)>,
    /// The share of the run that each thread spent in each stack, by its hash.
    shares: FxHashMap<(Id<Thread>, u64), f64>,
}

impl Idleness {
    pub fn of(profile: &Profile) -> Self {
        let by_function: Vec<_> =
            profile.functions.iter().map(|(id, _)| purpose(profile.name(id))).collect();
        let mut by_stack = Vec::new();
        for (_, stack) in profile.stacks.iter() {
            let (outer, hash) =
                stack.caller.map_or((Purpose::Unknown, 0), |caller| by_stack[caller.index()]);
            let function = stack.location.function.index();
            by_stack
                .push((outer.max(by_function[function]), FxBuildHasher.hash_one((hash, function))));
        }
        let (mut shares, length_ns) = (FxHashMap::default(), Span::of(profile).length_ns as f64);
        for Event { sample, .. } in profile.events.iter().filter(|it| it.measure.state().is_some())
        {
            let (_, hash) = by_stack[sample.stack.index()];
            *shares.entry((sample.thread, hash)).or_default() += sample.weight / length_ns;
        }
        Self { by_stack, shares }
    }

    pub fn is_idle(&self, Event { measure, sample }: &Event) -> bool {
        let (purpose, hash) = self.by_stack[sample.stack.index()];
        let share = self.shares.get(&(sample.thread, hash)).copied().unwrap_or(0.0);
        matches!(measure, Measure::Sleeping | Measure::Lock)
            && match purpose {
                Purpose::Unknown => share >= IDLE_SHARE,
                Purpose::AwaitsWork => true,
                Purpose::Contends => false,
            }
    }
}

/// A system call appears as `[poll]`, and glibc has aliases such as `__GI___poll`.
fn purpose(name: &str) -> Purpose {
    let name = name.trim_matches(['[', ']', '_']).trim_start_matches("GI_").trim_start_matches('_');
    if CONTENDING.iter().any(|it| name.starts_with(it) || name.ends_with(it)) {
        Purpose::Contends
    } else if AWAITING_WORK.contains(&name)
        || AWAITING_WORK_IN_RUST.iter().any(|it| name.ends_with(it))
    {
        Purpose::AwaitsWork
    } else {
        Purpose::Unknown
    }
}
