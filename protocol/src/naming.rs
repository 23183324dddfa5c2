//! Messages between the front end and a worker that only looks up symbols, for reports,
//! `annotate` and `--count-calls`.

use serde::{Deserialize, Serialize};

use crate::broker::{DebugPart, Unavailable};

pub const MAX_ADDRESSES_PER_MESSAGE: usize = 1024;
/// The most instructions in the reply to one question.
pub const MAX_INSTRUCTIONS: usize = 100_000;

/// A symbol lookup request from the front end.
#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    /// Carries a file descriptor. The reply is `Identity`.
    Identify,
    /// Adds addresses for the next `Describe`, `Disassemble` or `Checksum`.
    Addresses(Vec<u64>),
    /// Carries a file descriptor. The replies are any number of `Line`s, and then `Done`.
    Describe,
    /// Carries a program, and perhaps its debug file. The replies are the `Instruction`s of each
    /// function that has one of the addresses, and then `Done`.
    Disassemble,
    /// Carries a file descriptor. The replies are a `Checksum` if the DWARF of the code at the
    /// addresses has one for this source file, and then `Done`.
    Checksum { source: String },
    /// Answers `Needs`. Carries the file's descriptor if the file was found.
    Part,
    /// Carries a file descriptor. The replies are any number of `Function`s and `Library`s, and
    /// then `Done`.
    Find { pattern: String },
}

/// The worker's reply to a [`Question`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Identity(Identity),
    Instruction(Instruction),
    /// An MD5 digest.
    Checksum([u8; 16]),
    /// One frame of an address. An address's inlined frames are sent together, outermost first.
    Line {
        address: u64,
        function: Option<FunctionName>,
        file: Option<String>,
        line: u32,
    },
    /// A request for a supplementary debug file. `attempt` counts up from 0 through the candidates.
    Needs {
        part: DebugPart,
        attempt: u8,
    },
    Function {
        name: String,
        address: u64,
        offset: u64,
    },
    /// A library that the file is linked with, and the file's library search path.
    Library {
        name: String,
        directories: String,
    },
    Done(Result<(), Unavailable>),
}

/// A function's name, with what distinguishes it from others of that name, as in a recording's
/// `Qualifier`.
#[derive(Debug, Serialize, Deserialize)]
pub struct FunctionName {
    pub text: String,
    pub signature: Option<String>,
    pub file: Option<String>,
    pub is_clone: bool,
}

/// Which build an ELF file belongs to, and what it holds of it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    /// Empty if it has none.
    pub build_id: Vec<u8>,
    /// Whether it has a symbol table or DWARF.
    pub has_names: bool,
    pub has_lines: bool,
    pub has_code: bool,
}

/// A machine instruction. Addresses are ELF virtual addresses.
#[derive(Debug, Serialize, Deserialize)]
pub struct Instruction {
    pub address: u64,
    pub bytes: u8,
    /// The mnemonic and the operands, without `target`.
    pub text: String,
    /// Where a direct jump or call leads.
    pub target: Option<u64>,
    /// The function there, such as `memcpy@plt` or `parse+0x1c`, unless it is this one.
    pub target_name: Option<String>,
    /// On the first instruction of a function, its name.
    pub heading: Option<String>,
}
