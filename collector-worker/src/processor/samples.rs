//! Unwinds each perf sample and off-CPU sample, and passes it to the analysis that it belongs to.

use safeprof_protocol::off_cpu::{Blocked, OffCpuSample, Place, Wait};
use safeprof_protocol::worker::FAULT_STACK_BYTES;
use safeprof_recording::records::{LossCause, Measure};

use super::Processor;
use crate::analyses::FaultSite;
use crate::event::{Cause, Faults, Sample, SampleHead, Task, UserState};
use crate::output::ThreadStack;
use crate::unwind::{Ending, Registers, Word};
use crate::walk_context::WalkContext;

/// The pseudo-frame for waits that were too short for any off-CPU sample to catch.
const UNSEEN: &str = "[too brief to see]";

impl Processor {
    pub(super) fn record(&mut self, sample: &Sample) {
        let SampleHead { task, time_ns, user, cause, .. } = sample.head;
        if !self.takes(task) {
            return;
        }
        let (thread_stack, ending) = self.locate(sample, &[]);
        let sp = if let UserState::Present(registers, _) = user { registers.sp() } else { 0 };
        match cause {
            Cause::Cpu => {
                self.waits.note_sample(task.tid, thread_stack);
                self.output.add_sample(time_ns, thread_stack.thread, thread_stack.stack, ending);
            }
            Cause::Switch => self.waits.note_switch(task.tid, thread_stack),
            Cause::Counter { measure, count } => {
                self.output.add_event(time_ns, thread_stack, measure, (count, 0))
            }
            Cause::Faults(faults) => {
                self.memory.note_faults(
                    task.pid,
                    time_ns,
                    FaultSite { inner: thread_stack, sp },
                    faults,
                );
            }
            Cause::FaultStack => {
                let top = sample.stack.get(..FAULT_STACK_BYTES as usize);
                let cause = Cause::Faults(Faults::default());
                let head = SampleHead { stack_is_cut: top.is_some(), cause, ..sample.head };
                let short = Sample { head, callchain: &[], stack: top.unwrap_or(sample.stack) };
                let (inner, _) = self.locate(&short, &[]);
                self.memory.note_stack(
                    FaultSite { inner, sp },
                    thread_stack.stack,
                    &mut self.output,
                );
            }
        }
    }

    pub(super) fn record_off_cpu(&mut self, off_cpu: &OffCpuSample) {
        let task = Task { pid: off_cpu.pid.get(), tid: off_cpu.tid.get() };
        if !self.takes(task) {
            return;
        }
        let (user, cause) = (UserState::Absent, Cause::Switch);
        let time_ns = off_cpu.time_ns;
        let head = SampleHead { task, time_ns, user, stack_is_cut: true, cause, cgroup: 0 };
        let bare = Sample { head, callchain: &[], stack: &[] };
        let thread_stack = match &off_cpu.place {
            Place::Blocked(blocked) => Some(self.locate_blocked(bare, blocked)),
            Place::SameStack => self.waits.as_before(task.tid, off_cpu.wait),
            Place::NoStack => None,
        };
        let thread_stack = thread_stack.unwrap_or_else(|| self.locate(&bare, &[UNSEEN.into()]).0);
        let measure = match off_cpu.wait {
            Wait::Sleeping => Measure::Sleeping,
            Wait::Disk => Measure::Disk,
            Wait::Lock => Measure::Lock,
            Wait::Cpu => Measure::Runnable,
        };
        self.output.add_event(off_cpu.time_ns, thread_stack, measure, (off_cpu.waited_ns, 0));
    }

    /// Finds the stack of a blocked thread. The perf sample of its context switch is preferred to
    /// the copy from `/proc`, since it has all registers.
    fn locate_blocked<'a>(&mut self, mut sample: Sample<'a>, blocked: &'a Blocked) -> ThreadStack {
        let tid = sample.head.task.tid;
        if let Some(user) = &blocked.user {
            // Threads block in libc, which in a 64-bit process is above 4 GiB, like the stack.
            let word =
                if user.sp.max(user.pc) > u32::MAX.into() { Word::Bits64 } else { Word::Bits32 };
            sample.head.user = UserState::Present(Registers::only(user.pc, user.sp), word);
            sample.stack = &user.bytes;
        }
        let from_switch = self.waits.take_switch(tid, blocked.switches);
        let thread_stack = from_switch.unwrap_or_else(|| self.locate(&sample, &blocked.kernel).0);
        self.waits.note_blocked(tid, thread_stack);
        thread_stack
    }

    /// Whether to record a sample of this task. If the file takes no more, the sample is counted as
    /// lost.
    fn takes(&mut self, task: Task) -> bool {
        if self.tasks.is_parked(task.pid) {
            return false;
        }
        self.output.add_loss(LossCause::NotWritten, (!self.output.takes_samples()).into());
        self.output.takes_samples()
    }

    /// Unwinds a sample. If that fails while the mappings are stale, it rereads them and tries
    /// again.
    fn locate(&mut self, sample: &Sample, inner: &[String]) -> (ThreadStack, Ending) {
        let SampleHead { task, time_ns, .. } = sample.head;
        match self.walk(sample, inner) {
            (_, Ending::Failed) if self.tasks.needs_reread(task.pid, time_ns) => {
                self.walk(sample, inner)
            }
            located => located,
        }
    }

    fn walk(&mut self, sample: &Sample, inner: &[String]) -> (ThreadStack, Ending) {
        let SampleHead { task, time_ns, cgroup, .. } = sample.head;
        let Self { tasks, modules, broker, output, .. } = self;
        let (process, tables) = (tasks.sampled(task, time_ns, modules, broker), &mut output.tables);
        if std::mem::take(&mut process.has_new_program) {
            self.stacks.runtimes.forget(task.pid, broker, tables);
        }
        let thread_name = process.thread_name(task.tid).or(process.name).unwrap_or_default();
        let labels = match self.rotation {
            Some(_) => self.labels.of(task.pid, cgroup, broker, tables),
            None => 0,
        };
        let thread =
            tables.thread(task, [process.name.unwrap_or(thread_name), thread_name], labels);
        let (stack, ending) =
            self.stacks.walk(sample, inner, WalkContext { process, modules, broker, tables });
        if self.stacks.runtimes.each().any(|runtime| runtime.last_read_ns() == time_ns) {
            self.queue.stay_eager();
        }
        (ThreadStack { thread, stack }, ending)
    }
}
