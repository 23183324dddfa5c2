//! Standard error, which safeprof shares with the command. A failed write is never an error.

mod progress;

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::getpgrp;
use rustix::termios::{LocalModes, tcgetattr, tcgetpgrp, tcgetwinsize};
use safeprof_protocol::{Code, Diagnostic, Severity};
use tracing::Level;
use tracing_subscriber::fmt::time::Uptime;

pub use self::progress::Progress;
use crate::cli::Volume;
use crate::host::container;

pub const MAX_DESCRIPTION_CHARACTERS: usize = 1000;
const MIN_ROWS: u16 = 5;

static QUIET: AtomicBool = AtomicBool::new(false);

pub fn set_volume(volume: Volume) {
    QUIET.store(volume.quiet, Ordering::Relaxed);
    if volume.verbose {
        let _ = tracing_subscriber::fmt()
            .with_max_level(Level::DEBUG)
            .with_writer(io::stderr)
            .with_timer(Uptime::default())
            .with_target(false)
            .with_level(false)
            .log_internal_errors(false)
            .try_init();
    }
}

pub fn is_quiet() -> bool {
    QUIET.load(Ordering::Relaxed)
}

pub fn say(text: impl Display) {
    if !is_quiet() {
        write(&format!("{text}\n"));
    }
}

pub fn diagnose(diagnostic: &Diagnostic) {
    if diagnostic.severity > Severity::Note || !is_quiet() {
        write(&format!("{}\n", container::adapt(diagnostic)));
    }
}

/// In one call, so that the command's output cannot land in the middle.
pub fn write(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Rows and columns. Nothing for a background job, or under a program that has the whole screen.
pub fn usable_size() -> Option<(u16, u16)> {
    let terminal = io::stderr();
    let is_ours = std::env::var_os("TERM")? != "dumb"
        && tcgetpgrp(&terminal).ok()? == getpgrp()
        && tcgetattr(&terminal).ok()?.local_modes.contains(LocalModes::ICANON);
    let size = tcgetwinsize(&terminal).ok()?;
    (is_ours && size.ws_row >= MIN_ROWS).then_some((size.ws_row, size.ws_col))
}

/// Writes a result to standard output.
pub fn print(text: &str) -> Result<(), Diagnostic> {
    let mut out = io::stdout();
    written("standard output", out.write_all(text.as_bytes()).and_then(|()| out.flush()))
}

/// A reader that has seen enough is no error.
pub fn written(place: impl Display, outcome: io::Result<()>) -> Result<(), Diagnostic> {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            let failed = Diagnostic::new(Code::WriteFailed, format!("cannot write to {place}"));
            Err(failed.severity(Severity::Error).cause(error))
        }
        _ => Ok(()),
    }
}

/// Words as a shell would need them, for commands that are printed to be pasted.
pub fn quoted<Word: AsRef<std::ffi::OsStr>>(words: impl IntoIterator<Item = Word>) -> String {
    let quote = |word: Word| {
        let bytes = word.as_ref().as_encoded_bytes();
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte);
        match str::from_utf8(bytes) {
            Ok(text) if !text.is_empty() && bytes.iter().all(is_plain) => text.to_owned(),
            Ok(text) if safeprof_protocol::printable(text) == text => {
                format!("'{}'", text.replace('\'', r"'\''"))
            }
            _ => format!("$'{}'", bytes.escape_ascii()),
        }
    };
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// A command line that leaves room in a message, and in the smallest recording.
pub fn described(command: &[std::ffi::OsString]) -> String {
    quoted(command).chars().take(MAX_DESCRIPTION_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_words_mean_the_same_to_a_shell() {
        let words = ["ls", "-F5%", "", "it's $HOME", "a\n'b"];
        assert_eq!(quoted(words), r"ls -F5% '' 'it'\''s $HOME' $'a\n\'b'");
    }
}
