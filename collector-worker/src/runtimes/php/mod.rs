//! Reads the frames of PHP, from the chain that starts in `executor_globals`.

mod builds;

use safeprof_protocol::runtime::{Obstacle, Runtime};

use self::builds::BUILDS;
use super::Frame;
use super::interpreter::{
    Function, Interpreter, LateFrame, MAX_FRAMES, MAX_NAME_BYTES, Role, Runs,
};
use super::memory::Memory;
use super::program::{Findings, Program};
use crate::elf::Elf;
use crate::event::Sample;
use crate::unwind::{Ending, Registers, Step};

/// The only place with the version that a stripped PHP has, before 8.3.
const BEFORE_VERSION: &[u8] = b"X-Powered-By: PHP/";
const MAX_INSTRUCTIONS: u64 = 1 << 22;

/// The offsets in PHP's structs, and a few constants.
pub struct Layout {
    version: (u8, u8),
    current_frame: u64,
    /// `zend_execute_data`.
    frame_instruction: u64,
    frame_function: u64,
    frame_flags: u64,
    frame_previous: u64,
    entry_flag: u64,
    /// `zend_function`, which starts with its type.
    builtin_type: u64,
    name: u64,
    class: u64,
    handler: u64,
    instructions: u64,
    instruction_count: u64,
    file: u64,
    first_line: u64,
    instruction_bytes: u64,
    instruction_line: u64,
    class_name: u64,
    string_hash: u64,
    string_text: u64,
}

pub struct Php {
    memory: Memory,
    layout: &'static Layout,
    globals: u64,
}

impl Interpreter for Php {
    const RUNTIME: Runtime = Runtime::Php;
    const FRAME_REGISTER: u8 = 14;

    fn find(file: &Elf, findings: &mut Findings) -> Option<Program> {
        findings.variable(file, "zend_pass_function")?;
        let version = findings.constant(file, BEFORE_VERSION);
        let version = version.and_then(|it| it.checked_add(BEFORE_VERSION.len() as u64));
        Some(findings.program(file, Self::RUNTIME)?.with_version_at(version))
    }

    fn role(function: &str) -> Role {
        match function {
            "execute_ex" => Role::EntryAndEvaluator,
            "zend_gc_collect_cycles" | "compile_file" => Role::Foreign,
            _ => Role::Internal,
        }
    }

    /// A thread-safe build has no `executor_globals`.
    fn open(mut memory: Memory, program: &Program) -> Result<Self, Obstacle> {
        let version = program.version(&mut memory);
        let layout = BUILDS.iter().find(|it| Some(it.version) == version);
        let known = layout.zip(program.address("executor_globals"));
        let (layout, globals) = known.ok_or(Obstacle::UnknownVersion(version))?;
        Ok(Self { memory, layout, globals })
    }

    fn memory(&mut self) -> &mut Memory {
        &mut self.memory
    }

    /// Only the first thread runs PHP.
    fn frames(&mut self, sample: &Sample, _: &[Registers]) -> Option<Vec<LateFrame>> {
        let (layout, task, mut frames) = (self.layout, sample.head.task, Vec::new());
        let mut address = self.memory.word(self.globals, layout.current_frame)?;
        while address != 0 && task.tid == task.pid {
            (frames.len() < MAX_FRAMES).then_some(())?;
            let is_entry =
                self.memory.number(address, layout.frame_flags, 4)? & layout.entry_flag != 0;
            frames.push(LateFrame { address, runs: self.runs(address)?, is_entry });
            address = self.memory.word(address, layout.frame_previous)?;
        }
        Some(frames)
    }

    fn function(&mut self, object: u64) -> Option<Function> {
        let Self { memory, layout, .. } = self;
        let start = memory.word(object, layout.instructions)?;
        let count = memory
            .number(object, layout.instruction_count, 4)
            .filter(|&it| it <= MAX_INSTRUCTIONS)?;
        let file = memory.word(object, layout.file)?;
        Some(Function {
            code: start..start.checked_add(count * layout.instruction_bytes)?,
            first_line: memory.number(object, layout.first_line, 4)? as u32,
            file: (file, memory.word(file, layout.string_hash)?),
            name: self.name(object)?,
        })
    }

    fn file(&mut self, file: u64) -> Option<String> {
        self.string(file)
    }

    fn line(&mut self, _: u64, pointer: u64) -> Option<u32> {
        self.memory.array(pointer, self.layout.instruction_line).map(u32::from_ne_bytes)
    }

    /// The JIT compilers of opcache and of regular expressions keep no frame pointer.
    fn leave_compiled(_: &Frame, _: &dyn Fn(u64) -> bool) -> Option<Step> {
        Some(Step::End(Ending::Failed))
    }
}

impl Php {
    fn runs(&mut self, frame: u64) -> Option<Runs> {
        let object = self.memory.word(frame, self.layout.frame_function)?;
        Some(if object == 0 {
            Runs::Nothing
        } else if self.memory.number(object, 0, 1)? == self.layout.builtin_type {
            let start = self.memory.word(object, self.layout.handler)?;
            Runs::Builtin { start, name: self.name(object) }
        } else {
            let pointer = self.memory.word(frame, self.layout.frame_instruction)?;
            Runs::Bytecode { object, pointer }
        })
    }

    /// Such as `App\Parser::next`. The code of a file, outside any function, is `{main}`.
    fn name(&mut self, object: u64) -> Option<String> {
        let [name, class] =
            [self.layout.name, self.layout.class].map(|it| self.memory.word(object, it));
        if name? == 0 {
            return Some("{main}".into());
        }
        let name = self.string(name?)?;
        // From 8.4, a closure's name repeats its function, file and line.
        let name = if name.contains("{closure") { "{closure}" } else { &name };
        if class? == 0 {
            return Some(name.into());
        }
        let class = self.memory.word(class?, self.layout.class_name)?;
        Some(format!("{}::{name}", self.string(class)?))
    }

    fn string(&mut self, object: u64) -> Option<String> {
        let text =
            self.memory.c_string(object.checked_add(self.layout.string_text)?, MAX_NAME_BYTES);
        text.filter(|text| !text.is_empty())
    }
}
