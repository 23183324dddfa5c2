//! Frames that no ELF file has: Python's, and those of code that is compiled while it runs.

mod jit;
mod python;

use rustc_hash::FxHashMap;
use safeprof_protocol::TaskId;
use safeprof_protocol::broker::Progress;

use self::jit::Jit;
use self::python::Python;
pub use self::python::{Interpreter, Native, Role, Walk};
use crate::broker::Broker;
use crate::event::{Cause, SampleHead};
use crate::limits::Limits;
use crate::output::Tables;
use crate::surroundings::Surroundings;

pub struct Runtimes {
    /// By pid, each with the time of its last use. `None` for one that cannot be read.
    pythons: FxHashMap<u32, (u64, Option<Python>)>,
    jits: FxHashMap<u32, (u64, Jit)>,
    python_samples: u64,
    python_dropped: u64,
    reads_python: bool,
    limits: Limits,
}

impl Runtimes {
    pub fn new(limits: Limits) -> Self {
        let (pythons, jits, python_samples, python_dropped, reads_python) = Default::default();
        Self { pythons, jits, python_samples, python_dropped, reads_python, limits }
    }

    pub fn reads_python(&self) -> bool {
        self.reads_python
    }

    pub fn add_to(&self, progress: Progress) -> Progress {
        Progress { python: self.python_samples, python_dropped: self.python_dropped, ..progress }
    }

    pub fn add_python_frames(
        &mut self,
        seen: Option<Interpreter>,
        head: &SampleHead,
        walk: Walk,
        around: &mut Surroundings,
    ) {
        let pid = head.task.pid;
        if let Some(interpreter) = seen.filter(|_| !self.pythons.contains_key(&pid)) {
            least_used(&self.pythons, self.limits).map(|pid| self.pythons.remove(&pid));
            let python = TaskId::new(pid)
                .and_then(|pid| Python::open(pid, interpreter, self.limits, around.broker));
            self.reads_python |= python.is_some();
            self.pythons.insert(pid, (0, python));
        }
        let Some((used_ns, python)) = self.pythons.get_mut(&pid) else { return };
        *used_ns = head.time_ns;
        let is_whole = python.as_mut().and_then(|python| python.add_frames(head, walk, around));
        if let (Some(is_whole), Cause::Cpu) = (is_whole, head.cause) {
            self.python_samples += 1;
            self.python_dropped += u64::from(!is_whole);
        }
    }

    /// For an address in anonymous memory, if the process has a JIT compiler.
    pub fn compiled_frame(
        &mut self,
        head: &SampleHead,
        address: u64,
        around: &mut Surroundings,
    ) -> Option<u32> {
        let pid = TaskId::new(head.task.pid)?;
        if !self.jits.contains_key(&pid.get())
            && let Some(other) = least_used(&self.jits, self.limits)
        {
            self.forget(other, around.broker, around.tables);
        }
        let (used_ns, jit) =
            self.jits.entry(pid.get()).or_insert_with(|| (0, Jit::new(pid, self.limits)));
        *used_ns = head.time_ns;
        jit.frame(address, head.time_ns, around)
    }

    pub fn forget(&mut self, pid: u32, broker: &mut Broker, tables: &mut Tables) {
        self.pythons.remove(&pid);
        self.jits.remove(&pid).into_iter().for_each(|(_, jit)| jit.finish(broker, tables));
    }

    pub fn finish(&mut self, broker: &mut Broker, tables: &mut Tables) {
        self.jits.drain().for_each(|(_, (_, jit))| jit.finish(broker, tables));
    }
}

/// The one to make way, if there is no room for another.
fn least_used<T>(all: &FxHashMap<u32, (u64, T)>, limits: Limits) -> Option<u32> {
    let oldest = || all.iter().min_by_key(|(_, (used_ns, _))| used_ns).map(|(&pid, _)| pid);
    (all.len() >= limits.runtimes).then(oldest).flatten()
}
