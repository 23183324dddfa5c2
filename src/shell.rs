//! Shell quoting, for commands that are printed to be pasted.

pub use safeprof_protocol::quoted;

pub const MAX_DESCRIPTION_CHARACTERS: usize = 1000;

/// A quoted command line, truncated so that it fits in a message and in the smallest recording.
pub fn described(command: &[std::ffi::OsString]) -> String {
    quoted(command).chars().take(MAX_DESCRIPTION_CHARACTERS).collect()
}
