//! The language runtimes that safeprof recognizes, shared by the worker and the front end.

use serde::{Deserialize, Serialize};

use crate::broker::Unavailable;

/// An interpreter, a JIT compiler, or a runtime with stacks of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Runtime {
    Python,
    Java,
    Node,
    Go,
    Ruby,
    Php,
    DotNet,
}

/// The reason why a runtime's frames have no names.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Obstacle {
    MemoryUnreadable(Unavailable),
    /// An unsupported version, as major and minor, or `None` if it does not tell its version.
    UnknownVersion(Option<(u8, u8)>),
    /// The process runs JIT-compiled code, and has written no perf map or jitdump file.
    NoMap,
}

impl Runtime {
    /// Guesses the runtime from a file name, for advice and tuning. Nothing is granted by it.
    pub fn of_file(name: &[u8]) -> Option<Self> {
        match name.strip_prefix(b"lib").unwrap_or(name) {
            stem if stem.starts_with(b"python") => Some(Self::Python),
            stem if stem.starts_with(b"jvm.so") => Some(Self::Java),
            stem if stem.starts_with(b"node.so") => Some(Self::Node),
            b"node" | b"nodejs" => Some(Self::Node),
            b"java" => Some(Self::Java),
            stem if stem.starts_with(b"ruby") => Some(Self::Ruby),
            stem if stem.starts_with(b"php") => Some(Self::Php),
            b"coreclr.so" => Some(Self::DotNet),
            _ => None,
        }
    }

    /// Bytes that every build of the runtime has in a read-only segment, if its frames are read
    /// from the process's memory. They are stored inverted, so that our own programs lack them.
    pub fn signature(self) -> Option<Vec<u8>> {
        let stored: &[u8] = match self {
            Self::Python => &const { inverted(*b"Fatal Python error: ") },
            // The type and the owner of the note with the build id.
            Self::Go => &const { inverted(*b"\x04\0\0\0Go\0\0") },
            // Not names of symbols, which other profilers and extensions have too.
            Self::Java => &const { inverted(*b"detected by the Java Runtime Environment") },
            Self::Node => &const { inverted(*b"--report-on-fatalerror") },
            Self::Ruby => &const { inverted(*b"-- Control frame information") },
            Self::Php => &const { inverted(*b"Maximum execution time of ") },
            Self::DotNet => return None,
        };
        Some(std::hint::black_box(stored).iter().map(|byte| !byte).collect())
    }

    pub fn is_read_from_memory(self) -> bool {
        self.signature().is_some()
    }

    /// Whether it can be told to name its compiled code in a perf map, and has no names otherwise.
    pub fn can_write_map(self) -> bool {
        matches!(self, Self::Java | Self::Node | Self::DotNet)
    }
}

const fn inverted<const N: usize>(mut bytes: [u8; N]) -> [u8; N] {
    let mut at = 0;
    while at < N {
        bytes[at] = !bytes[at];
        at += 1;
    }
    bytes
}
