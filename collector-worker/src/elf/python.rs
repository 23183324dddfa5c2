//! The symbols by which CPython's state is found.

use super::Elf;
use super::symbols::objects;

/// In the module's own terms.
#[derive(Clone, Copy)]
pub struct PythonSymbols {
    pub runtime: u64,
    pub code_type: u64,
    /// From 3.11 on.
    pub version: Option<u64>,
}

impl PythonSymbols {
    /// Searching every library for them would take too long, so its name must give it away.
    pub fn find(base_name: &[u8], file: &Elf) -> Option<Self> {
        if !base_name.strip_prefix(b"lib").unwrap_or(base_name).starts_with(b"python") {
            return None;
        }
        let [runtime, code_type, version] =
            objects(file, ["_PyRuntime", "PyCode_Type", "Py_Version"]).ok()?;
        Some(Self { runtime: runtime?, code_type: code_type?, version })
    }
}
