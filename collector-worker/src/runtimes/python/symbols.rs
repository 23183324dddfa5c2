//! Recognizes CPython by the contents of a program or a library.

use safeprof_protocol::runtime::Runtime;

use crate::elf::{Elf, objects};

/// The start of `sys.implementation.cache_tag`, which the minor version follows.
pub const TAG_PREFIX: &[u8] = b"cpython-3";

/// The addresses that lead to an interpreter's state.
#[derive(Clone, Copy)]
pub struct PythonSymbols {
    pub signature: u64,
    /// `_PyRuntime`, from 3.7 on.
    pub runtime: Option<u64>,
    /// `Py_Version`, from 3.11 on.
    pub version: Option<u64>,
    /// The cache tag, where there is no `Py_Version`.
    pub tag: Option<u64>,
}

impl PythonSymbols {
    /// A static program without symbols still has the section `.PyRuntime`, from 3.10 on.
    pub fn find(file: &Elf) -> Option<Self> {
        let [runtime, code_type, version] =
            objects(file, ["_PyRuntime", "PyCode_Type", "Py_Version"]).ok()?;
        let runtime = runtime.or_else(|| Some(file.section(".PyRuntime")?.address));
        runtime.or(code_type)?;
        let signature = file.find_constant(&Runtime::Python.signature()?)?;
        let tag = version.is_none().then(|| file.find_constant(TAG_PREFIX)).flatten();
        Some(Self { signature, runtime, version, tag })
    }

    /// The addresses in a process that has loaded the file with this bias.
    pub fn moved_by(self, bias: u64) -> Self {
        let moved = |address: u64| address.wrapping_add(bias);
        let [runtime, version, tag] =
            [self.runtime, self.version, self.tag].map(|it| it.map(moved));
        Self { signature: moved(self.signature), runtime, version, tag }
    }
}
