//! Finds out which CPython a process runs, and where that keeps the fields of its structs.

use std::ops::Index;

use safeprof_protocol::runtime::Obstacle;

use super::builds::BUILDS;
use super::symbols::TAG_PREFIX;
use crate::runtimes::memory::Memory;

/// From 3.13, `_PyRuntime` starts with `_Py_DebugOffsets`: this, the version, and whether the build
/// is free-threaded.
const COOKIE: [u8; 8] = *b"xdebugpy";
/// The structs of a version change until its first release candidate.
const RELEASE_CANDIDATE: u8 = 0xc0;
const MAX_OFFSET: u64 = 1 << 20;

/// The byte offset of a field in one of CPython's structs, unless its comment says otherwise.
#[derive(Clone, Copy)]
pub enum Field {
    ObjectType,
    ObjectLength,
    /// The reference count, which has two parts in a free-threaded build.
    ObjectCount,
    ObjectSharedCount,
    TypeName,
    BytesContents,
    StringLength,
    StringState,
    /// The place in the state of the three bits `kind`, which `compact` and `ascii` follow.
    StringKindBit,
    /// The size of an ASCII string's header, and how much larger that of another string is.
    StringHeader,
    StringHeaderBeyondAscii,
    CodeName,
    CodeFile,
    CodeFirstLine,
    CodeLines,
    /// The bytecode itself, or before 3.11 a pointer to a `bytes`.
    CodeInstructions,
    /// In a free-threaded build, the array of each thread's copy of the bytecode.
    CodeCopies,
    CopiesEntries,
    FrameCode,
    FramePrevious,
    /// A pointer into the bytecode, or before 3.11 an index.
    FrameInstruction,
    FrameCopy,
    /// Before 3.11, a byte of a frame, and its value until the frame returns or yields.
    FrameState,
    StateOfRunning,
    FrameIsEntry,
    FrameOwner,
    /// The lowest owner of the frames that the evaluator puts on the C stack when C calls it.
    OwnerOfEntry,
    /// Before 3.13, a thread points to its frame through a `_PyCFrame` on the C stack.
    CFrameFrame,
    CFramePrevious,
    RuntimeInterpreters,
    InterpreterNext,
    InterpreterThreads,
    ThreadNext,
    ThreadNativeId,
    ThreadFrame,
}

const FIELDS: usize = Field::ThreadFrame as usize + 1;

/// Where the value of a [`Field`] comes from.
#[derive(Clone, Copy)]
pub enum Source {
    Fixed(u64),
    /// The word at this offset in `_Py_DebugOffsets`.
    Published(u64),
}

/// A version of CPython 3, with the fields that it has. They are the same on x86-64 and arm64.
pub struct Build {
    pub minor: u8,
    pub is_free_threaded: bool,
    pub fields: &'static [(Field, Source)],
}

/// The fields of one process. Those that its version lacks are 0.
pub struct Layout {
    pub minor: u8,
    values: [u64; FIELDS],
}

impl Layout {
    /// The addresses are those of `_PyRuntime`, `Py_Version` and the cache tag.
    pub fn read(
        memory: &mut Memory,
        runtime: Option<u64>,
        version: Option<u64>,
        tag: Option<u64>,
    ) -> Result<Self, Obstacle> {
        let published = runtime.filter(|&it| memory.array(it, 0) == Some(COOKIE));
        let version = match published.map(|it| it.wrapping_add(8)).or(version) {
            Some(address) => memory.word(address, 0).map(|it| (it as u32).to_be_bytes()),
            None => tag.and_then(|it| version_in_tag(memory, it)),
        };
        let [major, minor, _, level] = version.ok_or(Obstacle::UnknownVersion(None))?;
        let is_free_threaded = published.is_some_and(|it| memory.word(it, 16) != Some(0));
        let is_this = |it: &&Build| {
            (major, minor, is_free_threaded) == (3, it.minor, it.is_free_threaded)
                && level >= RELEASE_CANDIDATE
        };
        let unknown = Obstacle::UnknownVersion(Some((major, minor)));
        let mut values = [0; FIELDS];
        for &(field, source) in BUILDS.iter().find(is_this).ok_or(unknown)?.fields {
            let value = match source {
                Source::Fixed(value) => Some(value),
                Source::Published(at) => published.and_then(|it| memory.word(it, at)),
            };
            *values.get_mut(field as usize).ok_or(unknown)? =
                value.filter(|&it| it < MAX_OFFSET).ok_or(unknown)?;
        }
        Ok(Self { minor, values })
    }

    /// Whether each Python frame is an object on the heap, with an evaluator call of its own.
    pub fn has_frame_objects(&self) -> bool {
        self.minor < 11
    }
}

impl Index<Field> for Layout {
    type Output = u64;

    fn index(&self, field: Field) -> &u64 {
        self.values.get(field as usize).unwrap_or(&0)
    }
}

/// Reads a tag such as `cpython-310`, and returns the bytes of `PY_VERSION_HEX`.
fn version_in_tag(memory: &mut Memory, address: u64) -> Option<[u8; 4]> {
    let rest = memory.bytes(address, TAG_PREFIX.len() as u64, 3)?;
    let digits = rest.split(|byte| !byte.is_ascii_digit()).next()?;
    Some([3, str::from_utf8(digits).ok()?.parse().ok()?, 0, RELEASE_CANDIDATE])
}
