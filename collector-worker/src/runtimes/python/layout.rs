//! Where each version of CPython keeps what is read. These are the same on x86-64 and arm64.

/// Offsets in bytes.
pub struct Layout {
    pub runtime_interpreters: u64,
    pub interpreter_next: u64,
    pub interpreter_threads: u64,
    pub thread_native_id: u64,
    /// The innermost frame, or with `cframe_frame` a record on the C stack that points to it.
    pub thread_frame: u64,
    pub cframe_frame: Option<u64>,
    pub frame_code: u64,
    pub frame_previous: u64,
    pub entries: Entries,
    pub code_first_line: u64,
    pub code_instructions: u64,
    /// Where the characters begin, in a string of ASCII and in any other.
    pub ascii_characters: u64,
    pub other_characters: u64,
}

/// How to tell where C code has called the evaluator.
#[derive(Clone, Copy)]
pub enum Entries {
    /// The first frame has this flag set, and the records on the C stack are linked.
    Flagged { flag: u64, cframe_previous: u64 },
    /// The evaluator puts a frame of its own on the C stack, with this owner.
    OnTheCStack { owner: u64, c_stack: u8 },
}

pub const OBJECT_TYPE: u64 = 8;
pub const OBJECT_LENGTH: u64 = 16;
pub const BYTES_CONTENTS: u64 = 32;
pub const STRING_STATE: u64 = 32;
pub const THREAD_NEXT: u64 = 8;
pub const FRAME_INSTRUCTION: u64 = 56;
pub const CODE_FILE: u64 = 112;
pub const CODE_NAME: u64 = 128;
pub const CODE_LINES: u64 = 136;
/// From 3.13, a word in the runtime that is set in a build without the GIL, whose objects differ.
pub const RUNTIME_IS_FREE_THREADED: u64 = 16;

const PYTHON_3_11: Layout = Layout {
    runtime_interpreters: 40,
    interpreter_next: 0,
    interpreter_threads: 16,
    thread_native_id: 160,
    thread_frame: 56,
    cframe_frame: Some(8),
    frame_code: 32,
    frame_previous: 48,
    entries: Entries::Flagged { flag: 68, cframe_previous: 16 },
    code_first_line: 72,
    code_instructions: 184,
    ascii_characters: 48,
    other_characters: 72,
};

const PYTHON_3_12: Layout = Layout {
    interpreter_threads: 72,
    thread_native_id: 144,
    cframe_frame: Some(0),
    frame_code: 0,
    frame_previous: 8,
    entries: Entries::OnTheCStack { owner: 70, c_stack: 3 },
    code_first_line: 68,
    code_instructions: 192,
    ascii_characters: 40,
    other_characters: 56,
    ..PYTHON_3_11
};

const PYTHON_3_13: Layout = Layout {
    runtime_interpreters: 632,
    interpreter_next: 7264,
    interpreter_threads: 7344,
    thread_native_id: 160,
    thread_frame: 72,
    cframe_frame: None,
    code_instructions: 200,
    ..PYTHON_3_12
};

impl Layout {
    /// `version` is as in `PY_VERSION_HEX`.
    pub fn of(version: u32, is_free_threaded: bool) -> Option<&'static Self> {
        match version >> 16 {
            0x030b => Some(&PYTHON_3_11),
            0x030c => Some(&PYTHON_3_12),
            0x030d if !is_free_threaded => Some(&PYTHON_3_13),
            _ => None,
        }
    }
}
