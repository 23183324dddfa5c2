//! Support for interpreters that keep their frames on a stack of their own, as Ruby and PHP do.
//!
//! The frames are read just after the sample, checked against its registers, and put in place of
//! the interpreter's C frames. [`Interpreter`] has what differs between the languages.

mod check;
mod functions;
mod process;
mod splice;

use std::ops::Range;

use rustc_hash::FxHashMap;
use safeprof_protocol::runtime::{self, Obstacle};

use self::process::Process;
use super::memory::Memory;
use super::program::{Findings, Program};
use super::readers::Readers;
use super::{Code, Frame, Runtime, Tag, Walk, has_whole_copy};
use crate::broker::Broker;
use crate::elf::Elf;
use crate::event::Sample;
use crate::limits::Limits;
use crate::modules::{Mapping, ModuleId};
use crate::output::Tables;
use crate::unwind::{Registers, Step};
use crate::walk_context::WalkContext;

pub const MAX_FRAMES: usize = 2048;
pub const MAX_NAME_BYTES: usize = 1024;

/// The reader of one process. All that it reads is hostile, and may be changing.
pub trait Interpreter: Sized {
    const RUNTIME: runtime::Runtime;
    /// The register in which its compiled code has the frame's address, on x86-64.
    const FRAME_REGISTER: u8;

    /// The file as a program of this runtime, if it is one.
    fn find(file: &Elf, findings: &mut Findings) -> Option<Program>;

    /// The role of one of that file's functions.
    fn role(function: &str) -> Role;

    fn open(memory: Memory, program: &Program) -> Result<Self, Obstacle>;

    fn memory(&mut self) -> &mut Memory;

    /// The frames of the sample's thread, innermost first. `registers` are those of the
    /// interpreter's C frames.
    fn frames(&mut self, sample: &Sample, registers: &[Registers]) -> Option<Vec<LateFrame>>;

    fn function(&mut self, object: u64) -> Option<Function>;

    /// The text of [`Function::file`].
    fn file(&mut self, file: u64) -> Option<String>;

    /// The line of a pointer into a function's bytecode.
    fn line(&mut self, object: u64, pointer: u64) -> Option<u32>;

    /// The step out of a frame in generated code, unless that is not its compiler's. `is_own` tells
    /// an address in the interpreter.
    fn leave_compiled(frame: &Frame, is_own: &dyn Fn(u64) -> bool) -> Option<Step>;
}

/// The classification of a native frame, which decides whether interpreted frames replace it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// It is kept: it is outside the interpreter, or is worth seeing, like the garbage collector.
    Foreign,
    /// Any other function of the interpreter, which is hidden where interpreted code has called it.
    Internal,
    Unnamed,
    /// It runs bytecode, and has the frame and the instruction in its registers.
    Evaluator,
    /// C calls it to run interpreted code, and the frame that it is called for has a flag.
    Entry,
    EntryAndEvaluator,
    /// Code from the JIT compiler, which has only the frame in its registers.
    Compiled,
}

/// An interpreted frame, as it was read after the sample.
pub struct LateFrame {
    pub address: u64,
    pub runs: Runs,
    /// Whether C has called it.
    pub is_entry: bool,
}

pub enum Runs {
    /// A function's object, and the pointer into its bytecode that was last stored.
    Bytecode {
        object: u64,
        pointer: u64,
    },
    /// A function in C, with the name that the language gives it if that is known.
    Builtin {
        start: u64,
        name: Option<String>,
    },
    Nothing,
}

/// What tells a function from a later one at the same addresses.
#[derive(PartialEq)]
pub struct Function {
    pub code: Range<u64>,
    pub name: String,
    pub first_line: u32,
    /// The address of the file's name, and its hash if that is stored.
    pub file: (u64, u64),
}

/// The support for one language, with the state of each process that has been sampled.
struct Interpreters<I> {
    programs: FxHashMap<ModuleId, Program>,
    processes: Readers<Process<I>>,
    /// The interpreter's frames in the current walk, and its module and bias.
    visited: Vec<Visited>,
    found: Option<(ModuleId, u64)>,
    limits: Limits,
}

#[derive(Clone, Copy)]
struct Visited {
    depth: usize,
    role: Role,
    id: u32,
    registers: Option<Registers>,
}

impl Role {
    /// Every role that a file's code can have, indexed by its discriminant, which is the tag.
    const TAGGED: [Self; 6] = [
        Self::Foreign,
        Self::Internal,
        Self::Unnamed,
        Self::Evaluator,
        Self::Entry,
        Self::EntryAndEvaluator,
    ];

    fn is_entry(self) -> bool {
        matches!(self, Self::Entry | Self::EntryAndEvaluator)
    }

    fn runs_code(self) -> bool {
        matches!(self, Self::Evaluator | Self::EntryAndEvaluator | Self::Compiled)
    }
}

pub fn start<I: Interpreter + 'static>(limits: Limits) -> Box<dyn Runtime> {
    let (programs, visited, found) = Default::default();
    let processes = Readers::new(I::RUNTIME, limits);
    Box::new(Interpreters::<I> { programs, processes, visited, found, limits })
}

impl<I: Interpreter> Runtime for Interpreters<I> {
    fn claim(&mut self, code: &mut Code) -> Option<Tag> {
        let image = code.module.image()?;
        self.programs.insert(code.module_id, I::find(&image.file, &mut image.findings)?);
        Some(code.function.map_or(Role::Unnamed, I::role) as Tag)
    }

    fn visit(&mut self, frame: &Frame, frames: &mut Vec<u32>, _: &mut WalkContext) -> Step {
        // An outermost frame's address may have been adjusted, which would give a wrong bias.
        if frame.step != Step::Outermost {
            self.found.get_or_insert((frame.module, frame.bias()));
        }
        let role = Role::TAGGED.get(usize::from(frame.tag)).copied();
        self.note(frame, role.unwrap_or(Role::Foreign), frames);
        frame.step
    }

    fn visit_generated(
        &mut self,
        frame: &Frame,
        frames: &mut Vec<u32>,
        context: &mut WalkContext,
    ) -> Option<Step> {
        let (space, programs) = (&context.process.space, &self.programs);
        let is_own = |mapping: &Mapping| programs.contains_key(&mapping.module);
        (!programs.is_empty() && space.mappings().any(is_own)).then_some(())?;
        let step = I::leave_compiled(frame, &|address| space.find(address).is_some_and(is_own))?;
        self.note(frame, Role::Compiled, frames);
        Some(step)
    }

    fn rewrite(&mut self, walk: Walk, context: &mut WalkContext) {
        let head = &walk.sample.head;
        if let Some((module, bias)) = self.found.take()
            && let Some(program) = self.programs.get(&module).map(|it| it.loaded_with(bias))
        {
            let open = |memory, program: &_| I::open(memory, program).map(Process::new);
            self.processes.open(head, &program, context, open);
        }
        if !self.visited.is_empty()
            && has_whole_copy(walk.sample)
            && let Some(process) = self.processes.of_sample(head)
        {
            process.add_frames(walk, &self.visited, self.limits, context.tables);
        }
        self.visited.clear();
    }

    fn forget(&mut self, pid: u32, _: &mut Broker, _: &mut Tables) {
        self.processes.forget(pid);
    }

    fn last_read_ns(&self) -> u64 {
        self.processes.last_read_ns
    }
}

impl<I> Interpreters<I> {
    fn note(&mut self, frame: &Frame, role: Role, frames: &mut Vec<u32>) {
        let (depth, id, registers) = (frame.depth, frame.id, frame.registers.copied());
        self.visited.push(Visited { depth, role, id, registers });
        frames.push(id);
    }
}
