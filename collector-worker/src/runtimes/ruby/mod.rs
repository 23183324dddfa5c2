//! Reads the frames of Ruby, from the stack of the execution context that the sample points to.

mod builds;
mod contexts;
mod lines;

use rustc_hash::FxHashSet;
use safeprof_protocol::runtime::{Obstacle, Runtime};

use self::builds::BUILDS;
use self::contexts::Contexts;
use super::Frame;
use super::interpreter::{
    Function, Interpreter, LateFrame, MAX_FRAMES, MAX_NAME_BYTES, Role, Runs,
};
use super::memory::Memory;
use super::program::{Findings, Program};
use crate::elf::Elf;
use crate::event::Sample;
use crate::unwind::{Registers, Rule, Step};

/// The flags of a frame, which are the first word of its environment.
const KIND_BITS: u64 = 0x7fff_0001;
const C_FUNCTION: u64 = 0x5555_0001;
const C_BLOCK: u64 = 0x6666_0001;
const DUMMY: u64 = 0x7999_0001;
const FINISHES: u64 = 0x20;
/// The method entry is two words before the flags.
const METHOD_BELOW_FLAGS: u64 = 16;
/// The flags of an object. One bit says that a string's text is elsewhere, and that an array's is not.
const TYPE_BITS: u64 = 0x1f;
const STRING: u64 = 5;
const ARRAY: u64 = 7;
const PLACE_FLAG: u64 = 1 << 13;
const MAX_INSTRUCTION_WORDS: u64 = 1 << 24;
const MAX_METHODS: usize = 4096;
/// YJIT's entry pushes `r13`, `r12` and `rbx`. It may push more around a call.
const PUSHED_BY_YJIT: [u8; 3] = [13, 12, 3];
const MAX_PUSHED_WORDS: i32 = 16;

/// The offsets in Ruby's structs, and the sizes of two.
pub struct Layout {
    version: (u8, u8),
    /// `rb_execution_context_t`.
    frames: u64,
    frames_words: u64,
    current_frame: u64,
    stack_start: u64,
    stack_bytes: u64,
    /// `rb_control_frame_t`.
    frame_bytes: u64,
    frame_instruction: u64,
    frame_sequence: u64,
    frame_environment: u64,
    /// An instruction sequence has the rest in its body.
    body: u64,
    instruction_words: u64,
    instructions: u64,
    path: u64,
    label: u64,
    first_line: u64,
    lines: u64,
    line_count: u64,
    line_index: u64,
    line_bytes: u64,
    /// From a method entry to the C function.
    definition: u64,
    c_function: u64,
    string_pointer: u64,
    string_text: u64,
    array_pointer: u64,
    array_elements: u64,
}

pub struct Ruby {
    memory: Memory,
    layout: &'static Layout,
    contexts: Contexts,
    /// The entries of the C methods that have been reported.
    methods: FxHashSet<u64>,
}

impl Interpreter for Ruby {
    const RUNTIME: Runtime = Runtime::Ruby;
    const FRAME_REGISTER: u8 = 13;

    fn find(file: &Elf, findings: &mut Findings) -> Option<Program> {
        let version = findings.variable(file, "ruby_version")?;
        Some(findings.program(file, Self::RUNTIME)?.with_version_at(Some(version)))
    }

    fn role(function: &str) -> Role {
        match function {
            "vm_exec_core" => Role::Evaluator,
            "rb_vm_exec" | "vm_exec" => Role::Entry,
            "garbage_collect" | "gc_start" | "gc_continue" | "rb_yjit_compile_iseq" => {
                Role::Foreign
            }
            _ => Role::Internal,
        }
    }

    fn open(mut memory: Memory, program: &Program) -> Result<Self, Obstacle> {
        let version = program.version(&mut memory);
        let layout = BUILDS.iter().find(|it| Some(it.version) == version);
        let layout = layout.ok_or(Obstacle::UnknownVersion(version))?;
        Ok(Self { memory, layout, contexts: Contexts::default(), methods: FxHashSet::default() })
    }

    fn memory(&mut self) -> &mut Memory {
        &mut self.memory
    }

    fn frames(&mut self, sample: &Sample, registers: &[Registers]) -> Option<Vec<LateFrame>> {
        let all = self.contexts.frames((&mut self.memory, self.layout), sample, registers)?;
        let addresses = all.step_by(self.layout.frame_bytes as usize);
        addresses
            .zip(0..)
            .map(|(it, depth)| self.frame(it).filter(|_| depth < MAX_FRAMES))
            .collect()
    }

    fn function(&mut self, object: u64) -> Option<Function> {
        let Self { memory, layout, .. } = self;
        let body = memory.word(object, layout.body)?;
        let start = memory.word(body, layout.instructions)?;
        let words = memory
            .number(body, layout.instruction_words, 4)
            .filter(|&it| it <= MAX_INSTRUCTION_WORDS)?;
        let label = memory.word(body, layout.label)?;
        Some(Function {
            // A pointer is just past its instruction, so it may be at the very end.
            code: start..start.checked_add(8 * words + 1)?,
            first_line: memory.number(body, layout.first_line, 4)? as u32,
            file: (memory.word(body, layout.path)?, 0),
            name: self.string(label)?,
        })
    }

    /// The path is a string, or an array of it as it was given and as the real path.
    fn file(&mut self, path: u64) -> Option<String> {
        let flags = self.memory.word(path, 0)?;
        if flags & TYPE_BITS != ARRAY {
            return self.string(path);
        }
        let elements = match flags & PLACE_FLAG {
            0 => self.memory.word(path, self.layout.array_pointer)?,
            _ => path.checked_add(self.layout.array_elements)?,
        };
        let paths = [8, 0].map(|it| self.memory.word(elements, it));
        paths.into_iter().find_map(|path| self.string(path?))
    }

    fn line(&mut self, object: u64, pointer: u64) -> Option<u32> {
        let body = self.memory.word(object, self.layout.body)?;
        lines::at((&mut self.memory, self.layout), body, pointer)
    }

    /// YJIT has no unwind tables. All of its code shares the frame of its entry, which the
    /// interpreter has called.
    fn leave_compiled(frame: &Frame, is_own: &dyn Fn(u64) -> bool) -> Option<Step> {
        let sp = frame.registers.filter(|_| cfg!(target_arch = "x86_64"))?.sp();
        let returns = |&words: &i32| {
            frame.stack.read(sp.wrapping_add_signed((8 * words).into())).is_ok_and(is_own)
        };
        let words = (0..MAX_PUSHED_WORDS).find(returns)?;
        Some(Step::Rule(Rule::after_pushes(&PUSHED_BY_YJIT, words)))
    }
}

impl Ruby {
    fn frame(&mut self, address: u64) -> Option<LateFrame> {
        let Self { memory, layout, .. } = self;
        let environment = memory.word(address, layout.frame_environment)?;
        let flags = memory.word(environment, 0)?;
        let runs = match flags & KIND_BITS {
            C_FUNCTION => self.c_function(environment).unwrap_or(Runs::Nothing),
            C_BLOCK | DUMMY => Runs::Nothing,
            _ => Runs::Bytecode {
                object: memory.word(address, layout.frame_sequence)?,
                pointer: memory.word(address, layout.frame_instruction)?,
            },
        };
        Some(LateFrame { address, runs, is_entry: flags & FINISHES != 0 })
    }

    /// Ruby keeps the names of methods in a table that it does not export.
    fn c_function(&mut self, environment: u64) -> Option<Runs> {
        let method = self.memory.word(environment.checked_sub(METHOD_BELOW_FLAGS)?, 0)?;
        if self.methods.len() >= MAX_METHODS {
            self.methods.clear();
        }
        self.methods.insert(method).then_some(())?;
        let definition = self.memory.word(method, self.layout.definition)?;
        let start = self.memory.word(definition, self.layout.c_function)?;
        Some(Runs::Builtin { start, name: None })
    }

    fn string(&mut self, object: u64) -> Option<String> {
        let flags = self.memory.word(object, 0).filter(|flags| flags & TYPE_BITS == STRING)?;
        let text = match flags & PLACE_FLAG {
            0 => object.checked_add(self.layout.string_text)?,
            _ => self.memory.word(object, self.layout.string_pointer)?,
        };
        self.memory.c_string(text, MAX_NAME_BYTES)
    }
}
