//! Recognizes CPython by the contents of a program or a library.

use safeprof_protocol::runtime::Runtime;

use crate::elf::Elf;
use crate::runtimes::program::{Findings, Program};

/// The start of `sys.implementation.cache_tag`, which the minor version follows.
pub const TAG_PREFIX: &[u8] = b"cpython-3";

/// The ELF virtual addresses that lead to an interpreter's state.
pub struct PythonSymbols {
    pub program: Program,
    /// `_PyRuntime`, from 3.7 on.
    pub runtime: Option<u64>,
    /// The cache tag, where there is no `Py_Version`, as before 3.11.
    pub tag: Option<u64>,
}

impl PythonSymbols {
    /// A static program without symbols still has the section `.PyRuntime`, from 3.10 on.
    pub fn find(file: &Elf, findings: &mut Findings) -> Option<Self> {
        let runtime = findings.variable(file, "_PyRuntime");
        let runtime = runtime.or_else(|| Some(file.section(".PyRuntime")?.address));
        runtime.or_else(|| findings.variable(file, "PyCode_Type"))?;
        let program = findings.program(file, Runtime::Python)?;
        let needs_tag = program.address("Py_Version").is_none();
        let tag = needs_tag.then(|| findings.constant(file, TAG_PREFIX)).flatten();
        Some(Self { program, runtime, tag })
    }
}
