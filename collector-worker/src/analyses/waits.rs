//! Remembers each thread's recent stacks, for off-CPU samples that have no stack of their own.

use rustc_hash::FxHashMap;
use safeprof_protocol::off_cpu::Wait;

use crate::limits::Limits;
use crate::output::ThreadStack;

/// The most recent stacks of one thread: of any sample, while blocked, and at a context switch.
#[derive(Default)]
struct LastStacks {
    latest: Option<ThreadStack>,
    blocked: Option<ThreadStack>,
    /// The stack of the last sampled context switch, and the number of switches sampled since the
    /// thread was last found blocked.
    switches: Option<(ThreadStack, u64)>,
}

/// The recent stacks of a bounded number of threads.
pub struct Waits {
    by_thread: FxHashMap<u32, LastStacks>,
    max_threads: usize,
}

impl Waits {
    pub fn new(limits: Limits) -> Self {
        Self { by_thread: FxHashMap::default(), max_threads: limits.task_entries / 4 }
    }

    pub fn note_sample(&mut self, tid: u32, thread_stack: ThreadStack) {
        if let Some(seen) = self.by_thread.get_mut(&tid) {
            seen.latest = Some(thread_stack);
        }
    }

    pub fn note_switch(&mut self, tid: u32, thread_stack: ThreadStack) {
        let seen = self.of(tid);
        seen.switches = Some((thread_stack, seen.switches.map_or(1, |(_, count)| count + 1)));
        seen.latest = Some(thread_stack);
    }

    /// The stack of a thread's last context switch, provided that all of its `switches` were
    /// sampled.
    pub fn take_switch(&mut self, tid: u32, switches: u64) -> Option<ThreadStack> {
        self.of(tid)
            .switches
            .take()
            .filter(|&(_, count)| count >= switches)
            .map(|(thread_stack, _)| thread_stack)
    }

    pub fn note_blocked(&mut self, tid: u32, thread_stack: ThreadStack) {
        let seen = self.of(tid);
        (seen.latest, seen.blocked) = (Some(thread_stack), Some(thread_stack));
    }

    /// The stack to reuse for a wait that has none. A runnable thread waits where it was preempted
    /// or woken, which is near its latest stack. Other waits get the stack at which it last
    /// blocked.
    pub fn as_before(&mut self, tid: u32, wait: Wait) -> Option<ThreadStack> {
        let seen = self.of(tid);
        if wait == Wait::Cpu { seen.latest } else { seen.blocked }
    }

    fn of(&mut self, tid: u32) -> &mut LastStacks {
        if self.by_thread.len() > self.max_threads {
            self.by_thread.clear();
        }
        self.by_thread.entry(tid).or_default()
    }
}
