//! Names JIT-compiled code, for any runtime that writes a perf map or a jitdump file.

mod files;
mod names;
mod process;

use safeprof_protocol::TaskId;

use self::process::Jit;
use super::per_process::PerProcess;
use super::{Frame, Runtime};
use crate::broker::Broker;
use crate::limits::Limits;
use crate::output::Tables;
use crate::unwind::Step;
use crate::walk_context::WalkContext;

/// The JIT support, with the symbols of each process that has been sampled in anonymous memory.
struct Jits {
    processes: PerProcess<Jit>,
    limits: Limits,
}

pub fn start(limits: Limits) -> Box<dyn Runtime> {
    Box::new(Jits { processes: PerProcess::new(limits), limits })
}

impl Runtime for Jits {
    /// Unwinds by frame pointer, which JIT compilers keep for profilers.
    fn visit_generated(
        &mut self,
        frame: &Frame,
        frames: &mut Vec<u32>,
        context: &mut WalkContext,
    ) -> Option<Step> {
        frames.push(self.named(frame, context).unwrap_or(frame.id));
        Some(Step::FramePointer)
    }

    fn forget(&mut self, pid: u32, broker: &mut Broker, tables: &mut Tables) {
        self.processes.remove(pid).into_iter().for_each(|jit| jit.finish(broker, tables));
    }

    fn finish(&mut self, broker: &mut Broker, tables: &mut Tables) {
        self.processes.drain().for_each(|jit| jit.finish(broker, tables));
    }
}

impl Jits {
    fn named(&mut self, frame: &Frame, context: &mut WalkContext) -> Option<u32> {
        let head = &frame.sample.head;
        if !self.processes.contains(head.task.pid) {
            let new = Jit::new(TaskId::new(head.task.pid)?, self.limits);
            let evicted = self.processes.insert(head.task.pid, new);
            evicted.into_iter().for_each(|jit| jit.finish(context.broker, context.tables));
        }
        self.processes.of_sample(head)?.frame(frame.address, head.time_ns, context)
    }
}
