//! Recognizes a runtime by the contents of a program or a library, whatever the file is called.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use safeprof_protocol::broker::Unavailable;
use safeprof_protocol::runtime::Runtime;

use super::memory::Memory;
use crate::elf::{self, Elf, each_variable};
use crate::event::SampleHead;
use crate::modules::ModuleId;
use crate::walk_context::WalkContext;

/// How the names of the variables begin that lead to a runtime's state or describe its types.
const PREFIXES: [&str; 9] = [
    "_PyRuntime",
    "PyCode_Type",
    "Py_Version",
    "gHotSpotVM",
    "v8dbg_",
    "_ZN2v88internal7Version",
    "ruby_version",
    "executor_globals",
    "zend_pass_function",
];
const MAX_VARIABLES: usize = 4096;
const MAX_VERSION_BYTES: usize = 16;

type Variables = FxHashMap<String, u64>;

/// What the runtimes have searched a file for. It stays with the file, since an agent starts the
/// runtimes anew for each segment.
#[derive(Default)]
pub struct Findings {
    variables: Option<Rc<Variables>>,
    constants: FxHashMap<Vec<u8>, Option<u64>>,
}

/// The file that has a runtime's code, as it is loaded at some address.
#[derive(Clone)]
pub struct Program {
    variables: Rc<Variables>,
    signature: u64,
    version: Option<u64>,
    bias: u64,
}

impl Findings {
    /// The ELF virtual address of a variable whose name has one of the [`PREFIXES`].
    pub fn variable(&mut self, file: &Elf, name: &str) -> Option<u64> {
        self.variables(file)?.get(name).copied()
    }

    pub fn constant(&mut self, file: &Elf, text: &[u8]) -> Option<u64> {
        if !self.constants.contains_key(text) {
            self.constants.insert(text.into(), lasting(file.find_constant(text))?.flatten());
        }
        *self.constants.get(text)?
    }

    /// The file as a program of this runtime, if it has the signature.
    pub fn program(&mut self, file: &Elf, runtime: Runtime) -> Option<Program> {
        let signature = self.constant(file, &runtime.signature()?)?;
        Some(Program {
            variables: self.variables(file)?.clone(),
            signature,
            version: None,
            bias: 0,
        })
    }

    fn variables(&mut self, file: &Elf) -> Option<&Rc<Variables>> {
        if self.variables.is_none() {
            let mut found = Variables::default();
            let keep = |name: &[u8], address| {
                let is_wanted = PREFIXES.iter().any(|it| name.starts_with(it.as_bytes()));
                if is_wanted && found.len() < MAX_VARIABLES {
                    found.insert(String::from_utf8_lossy(name).into(), address);
                }
            };
            lasting(each_variable(file, keep))?;
            self.variables = Some(Rc::new(found));
        }
        self.variables.as_ref()
    }
}

/// What is worth keeping of an outcome. Memory may have been short for a moment.
fn lasting<T>(outcome: elf::Result<T>) -> Option<Option<T>> {
    (!matches!(outcome, Err(Unavailable::TooLarge))).then(|| outcome.ok())
}

impl Program {
    /// Finds the file that defines `variable` among those that samples have been in. Generated code
    /// may hide its runtime from all stacks, so a file with the runtime's usual name is tried too.
    pub fn in_process(
        runtime: Runtime,
        variable: &str,
        head: &SampleHead,
        WalkContext { process, modules, broker, .. }: &mut WalkContext,
    ) -> Option<Self> {
        // V8 maps a small part of its file a second time, which would give a wrong bias.
        let mut files =
            Vec::from_iter(process.space.mappings().filter(|it| it.module != ModuleId::ANONYMOUS));
        files.sort_unstable_by_key(|it| Reverse(it.end.saturating_sub(it.start)));
        files.into_iter().find_map(|mapping| {
            if Runtime::of_file(modules.get(mapping.module)?.base_name()) == Some(runtime) {
                modules.sampled(mapping.module, head.task.pid, head.time_ns, broker);
            }
            let image = modules.get(mapping.module)?.image()?;
            image.findings.variable(&image.file, variable)?;
            let bias =
                image.file.bias(mapping.start, mapping.start.wrapping_add(mapping.to_offset))?;
            Some(image.findings.program(&image.file, runtime)?.loaded_with(bias))
        })
    }

    /// Notes the ELF virtual address of a text such as `8.2.1`.
    pub fn with_version_at(self, version: Option<u64>) -> Self {
        Self { version, ..self }
    }

    /// The major and the minor version in that text.
    pub fn version(&self, memory: &mut Memory) -> Option<(u8, u8)> {
        let text = memory.c_string(self.moved(self.version?), MAX_VERSION_BYTES)?;
        let mut numbers = text.split('.').map(|it| it.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    }

    pub fn loaded_with(&self, bias: u64) -> Self {
        Self { bias, ..self.clone() }
    }

    pub fn address(&self, variable: &str) -> Option<u64> {
        self.variables.get(variable).map(|&address| self.moved(address))
    }

    /// The whole name of a variable whose name starts like this.
    pub fn variable_starting(&self, start: &str) -> Option<String> {
        self.variables.keys().filter(|name| name.starts_with(start)).min().cloned()
    }

    pub fn signature(&self) -> u64 {
        self.moved(self.signature)
    }

    /// Converts an ELF virtual address to the address in the process.
    pub fn moved(&self, address: u64) -> u64 {
        address.wrapping_add(self.bias)
    }
}
