//! CPython support. Python frames are read from the process's memory, and replace the interpreter's
//! C frames.

mod builds;
mod chain;
mod code;
mod evidence;
mod frame_objects;
mod heap;
mod layout;
mod lines;
mod merge;
mod process;
mod slots;
mod symbols;
mod threads;

use rustc_hash::FxHashMap;
use safeprof_protocol::broker::Progress;
use safeprof_protocol::runtime;

use self::merge::{Native, Role};
use self::process::{Outcome, Python};
use self::symbols::PythonSymbols;
use super::readers::Readers;
use super::{Code, Frame, Runtime, Tag, Walk, has_whole_copy};
use crate::broker::Broker;
use crate::event::Cause;
use crate::limits::Limits;
use crate::modules::ModuleId;
use crate::output::Tables;
use crate::unwind::{Registers, Step};
use crate::walk_context::WalkContext;

const MAX_FRAMES: usize = 2048;

/// The CPython support, with the state of each Python process that has been sampled.
struct Pythons {
    modules: FxHashMap<ModuleId, PythonSymbols>,
    processes: Readers<Python>,
    visited: Visited,
    /// Only the counts of interpreted samples are used.
    progress: Progress,
    limits: Limits,
}

/// The interpreter frames that the current walk has visited, each with its depth.
#[derive(Default)]
struct Visited {
    /// With its bias.
    interpreter: Option<(ModuleId, u64)>,
    roles: Vec<(usize, Role)>,
    evaluators: Vec<(usize, Registers)>,
}

pub fn start(limits: Limits) -> Box<dyn Runtime> {
    Box::new(Pythons {
        modules: FxHashMap::default(),
        processes: Readers::new(runtime::Runtime::Python, limits),
        visited: Visited::default(),
        progress: Progress::default(),
        limits,
    })
}

impl Runtime for Pythons {
    fn claim(&mut self, code: &mut Code) -> Option<Tag> {
        let image = code.module.image()?;
        let symbols = PythonSymbols::find(&image.file, &mut image.findings)?;
        self.modules.insert(code.module_id, symbols);
        Some(Role::in_python(code.function) as Tag)
    }

    fn visit(&mut self, frame: &Frame, frames: &mut Vec<u32>, _: &mut WalkContext) -> Step {
        let role = Role::ALL.get(usize::from(frame.tag)).copied().unwrap_or(Role::Foreign);
        let Visited { interpreter, roles, evaluators } = &mut self.visited;
        roles.push((frame.depth, role));
        if role.may_be_evaluator() {
            evaluators.extend(frame.registers.map(|registers| (frame.depth, *registers)));
        }
        // An outermost frame's address may have been adjusted to the start of its function, which
        // would give a wrong bias.
        if interpreter.is_none() && frame.step != Step::Outermost {
            *interpreter = Some((frame.module, frame.bias()));
        }
        frames.push(frame.id);
        frame.step
    }

    fn rewrite(&mut self, walk: Walk, context: &mut WalkContext) {
        let is_of_cpu_time = walk.sample.head.cause == Cause::Cpu;
        if let Some(outcome) = self.add_frames(walk, context).filter(|_| is_of_cpu_time) {
            self.progress.interpreted += 1;
            self.progress.interpreted_dropped += u64::from(outcome == Outcome::Dropped);
            self.progress.interpreted_late += u64::from(outcome == Outcome::Late);
        }
        self.visited.interpreter = None;
        self.visited.roles.clear();
        self.visited.evaluators.clear();
    }

    fn forget(&mut self, pid: u32, _: &mut Broker, _: &mut Tables) {
        self.processes.forget(pid);
    }

    fn last_read_ns(&self) -> u64 {
        self.processes.last_read_ns
    }

    fn add_counts(&self, progress: &mut Progress) {
        progress.interpreted += self.progress.interpreted;
        progress.interpreted_dropped += self.progress.interpreted_dropped;
        progress.interpreted_late += self.progress.interpreted_late;
    }
}

impl Pythons {
    /// Adds Python frames to a walk. `None` if the thread was not running Python.
    fn add_frames(&mut self, walk: Walk, context: &mut WalkContext) -> Option<Outcome> {
        let Walk { sample, frames, natives, is_whole } = walk;
        has_whole_copy(sample).then_some(())?;
        if let Some((module, bias)) = self.visited.interpreter {
            let (symbols, limits) = (self.modules.get(&module)?, self.limits);
            let program = symbols.program.loaded_with(bias);
            self.processes.open(&sample.head, &program, context, |memory, program| {
                Python::open(memory, program, symbols, limits)
            });
        }
        let python = self.processes.of_sample(&sample.head)?;

        let foreign =
            |it: &super::Native| Native { sp: it.sp, role: Role::Foreign, frames: it.frames };
        let mut natives: Vec<_> = natives.iter().map(foreign).collect();
        for &(depth, role) in &self.visited.roles {
            if let Some(native) = natives.get_mut(depth) {
                native.role = role;
            }
        }
        let (evaluators, stack) = (&self.visited.evaluators, sample.stack);
        let walk = merge::Walk { frames, natives: &natives, evaluators, stack, is_whole };
        python.add_frames(&sample.head, walk, context)
    }
}
