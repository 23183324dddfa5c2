//! Reads a small text file of settings that the user has named.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use safeprof_policy::units::format_size;
use safeprof_protocol::{Code, Diagnostic};

use super::invoker;

/// Returns the text without a byte order mark. A FIFO that has no writer reads as empty.
pub fn read(path: &Path, max_bytes: u64) -> Result<String, Diagnostic> {
    let read = || {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty())?;
        let mut text = String::new();
        match file.take(max_bytes + 1).read_to_string(&mut text)? as u64 > max_bytes {
            true => Err(io::Error::other(format!("it is larger than {}", format_size(max_bytes)))),
            false => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        }
    };
    invoker::with_their_rights(read).map_err(|error| {
        Diagnostic::new(Code::SettingsInvalid, format!("cannot read {}", path.display()))
            .cause(error)
            .fix("name a text file in UTF-8 that this user may read")
    })
}
