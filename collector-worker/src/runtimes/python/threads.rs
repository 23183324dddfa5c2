//! Finds the `PyThreadState` of a sampled thread, from 3.11 on.

use rustc_hash::FxHashMap;

use super::chain::innermost;
use super::heap::Heap;
use super::layout::Field;
use crate::broker::Broker;
use crate::event::SampleHead;
use crate::tasks;

const MAX_INTERPRETERS: usize = 64;
const MAX_THREADS: usize = 4096;
/// The minimum time between two searches for a thread that has no Python thread state.
const SEARCH_INTERVAL_NS: u64 = 20_000_000;

/// The threads of one process that have been sampled.
pub struct Threads {
    /// The address of `_PyRuntime`.
    runtime: u64,
    by_tid: FxHashMap<u32, Thread>,
}

struct Thread {
    /// The thread's id in its own pid namespace, which differs in a container.
    own_id: u64,
    state: Option<u64>,
    id_in_state: u64,
    next_search_ns: u64,
}

impl Threads {
    pub fn new(runtime: u64) -> Self {
        Self { runtime, by_tid: FxHashMap::default() }
    }

    pub fn state(
        &mut self,
        heap: &mut Heap,
        head: &SampleHead,
        broker: &mut Broker,
    ) -> Option<u64> {
        let SampleHead { task, time_ns, .. } = *head;
        if self.by_tid.len() >= MAX_THREADS {
            self.by_tid.clear();
        }
        let thread = self.by_tid.entry(task.tid).or_insert_with(|| {
            let own_id = tasks::own_thread_id(broker, task).unwrap_or(task.tid).into();
            Thread { own_id, state: None, id_in_state: 0, next_search_ns: 0 }
        });
        thread.state = thread.state.filter(|&state| runs(heap, state, thread.id_in_state));
        if thread.state.is_none() && time_ns >= thread.next_search_ns {
            thread.state = search(heap, self.runtime, thread.own_id, task.tid == task.pid);
            thread.id_in_state =
                thread.state.and_then(|it| heap.word(it, Field::ThreadNativeId)).unwrap_or(0);
            thread.next_search_ns = time_ns.saturating_add(SEARCH_INTERVAL_NS);
        }
        thread.state
    }
}

/// Whether `state` belongs to this thread and has frames. A thread can have one per interpreter.
fn runs(heap: &mut Heap, state: u64, own_id: u64) -> bool {
    heap.word(state, Field::ThreadNativeId) == Some(own_id)
        && innermost(heap, state).is_some_and(|(frame, _)| frame != 0)
}

fn search(heap: &mut Heap, runtime: u64, own_id: u64, is_first_thread: bool) -> Option<u64> {
    let (mut interpreter, mut states) =
        (heap.word(runtime, Field::RuntimeInterpreters)?, Vec::new());
    for _ in 0..MAX_INTERPRETERS {
        let Some(mut state) = heap.word(interpreter, Field::InterpreterThreads) else { break };
        while state != 0 && states.len() < MAX_THREADS {
            if runs(heap, state, own_id) {
                return Some(state);
            }
            states.push(state);
            state = heap.word(state, Field::ThreadNext)?;
        }
        interpreter = heap.word(interpreter, Field::InterpreterNext)?;
    }
    // uWSGI, and early releases of 3.11, keep the parent's id after a fork. The oldest state is last.
    states.pop().filter(|_| is_first_thread)
}
