//! The error type for reading a recording.

use std::io;

use crate::framing::VERSION;
use crate::limits::MAX_DECODED_BYTES;

/// The reason why a file cannot be read at all. Damage is an error only for sealing.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the file is empty")]
    Empty,
    #[error("the file does not start like a safeprof recording")]
    NotARecording,
    #[error("the recording has format version {0}, and this safeprof reads version {VERSION}")]
    NewerVersion(u32),
    #[error("the recording unpacks to more than {} GiB", MAX_DECODED_BYTES >> 30)]
    TooLarge,
    #[error("a part of the recording is damaged")]
    Damaged,
    #[error(transparent)]
    Io(#[from] io::Error),
}
