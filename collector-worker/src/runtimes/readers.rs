//! Opens the memory of a runtime's processes, and keeps a reader for each.

use safeprof_protocol::TaskId;
use safeprof_protocol::broker::{Problem, Query, Unavailable};
use safeprof_protocol::runtime::{Obstacle, Runtime};

use super::memory::Memory;
use super::per_process::PerProcess;
use super::program::Program;
use crate::event::SampleHead;
use crate::limits::Limits;
use crate::walk_context::WalkContext;

/// The time between two searches of a process for the runtime.
const SEARCH_INTERVAL_NS: u64 = 250_000_000;

enum State<T> {
    Open(T),
    /// It has the runtime, but cannot be read.
    Unreadable,
    /// It did not have the runtime, and is not searched again before this time.
    Absent(u64),
}

/// The readers of one runtime's processes.
pub struct Readers<T> {
    runtime: Runtime,
    processes: PerProcess<State<T>>,
    /// The time of the last sample for which a reader was used.
    pub last_read_ns: u64,
}

impl<T> Readers<T> {
    pub fn new(runtime: Runtime, limits: Limits) -> Self {
        Self { runtime, processes: PerProcess::new(limits), last_read_ns: 0 }
    }

    /// Opens the sample's process if it is new and one of its files defines `variable`.
    pub fn search(
        &mut self,
        head: &SampleHead,
        variable: &str,
        context: &mut WalkContext,
        start: impl FnOnce(Memory, &Program) -> Result<T, Obstacle>,
    ) {
        let is_due =
            |it: &mut _| matches!(*it, State::Absent(until_ns) if head.time_ns >= until_ns);
        if self.processes.of_sample(head).is_none_or(is_due) {
            match Program::in_process(self.runtime, variable, head, context) {
                Some(program) => self.open(head, &program, context, start),
                None => {
                    self.set(head, State::Absent(head.time_ns.saturating_add(SEARCH_INTERVAL_NS)))
                }
            }
        }
    }

    /// Opens the sample's process if it is new. A lasting failure is reported to the front end.
    pub fn open(
        &mut self,
        head: &SampleHead,
        program: &Program,
        WalkContext { broker, .. }: &mut WalkContext,
        start: impl FnOnce(Memory, &Program) -> Result<T, Obstacle>,
    ) {
        let is_new = self.processes.of_sample(head).is_none_or(|it| matches!(it, State::Absent(_)));
        let Some(pid) = TaskId::new(head.task.pid).filter(|_| is_new) else { return };
        let (runtime, signature) = (self.runtime, program.signature());
        let outcome = match broker.ask(Query::Memory { pid, runtime, signature }) {
            // A temporary failure, so try again at the next sample.
            Err(Unavailable::TimedOut | Unavailable::NoDescriptors) => return,
            Err(Unavailable::Gone) => Err(None),
            Err(why) => Err(Some(Obstacle::MemoryUnreadable(why))),
            Ok(file) => {
                let mut memory = Memory::new(file);
                // A process that has just ended has no version either.
                start(memory.share(), program)
                    .map_err(|obstacle| memory.array::<1>(signature, 0).map(|_| obstacle))
            }
        };
        if let Err(Some(obstacle)) = outcome {
            broker.report_problem(Problem::Runtime { pid, runtime, obstacle });
        }
        self.set(head, outcome.map_or(State::Unreadable, State::Open));
    }

    pub fn of_sample(&mut self, head: &SampleHead) -> Option<&mut T> {
        let State::Open(reader) = self.processes.of_sample(head)? else { return None };
        self.last_read_ns = head.time_ns;
        Some(reader)
    }

    pub fn forget(&mut self, pid: u32) {
        self.processes.remove(pid);
    }

    fn set(&mut self, head: &SampleHead, state: State<T>) {
        self.processes.remove(head.task.pid);
        self.processes.insert(head.task.pid, state);
    }
}
