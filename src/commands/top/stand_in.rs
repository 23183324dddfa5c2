//! A pseudo-terminal like the real one, for the output of a command that has to keep off the screen.
//! On a pipe it would buffer that, and lose the rest at Ctrl-C.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::{OFlags, fstat};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{
    LocalModes, OptionalActions, OutputModes, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize,
};

use super::terminal::{is_readable, is_usable};

const TIME_BETWEEN_LINES: Duration = Duration::from_millis(200);

/// Returns the keeper's end, and the command's.
pub fn open() -> io::Result<(File, OwnedFd)> {
    let flags = OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags | OpenptFlags::RDWR)?;
    unlockpt(&master)?;
    // A read from it would wait for keys that do not come.
    let write_only = OpenptFlags::from_bits_retain(OFlags::WRONLY.bits());
    let slave = ioctl_tiocgptpeer(&master, flags | write_only)?;
    // For a command that runs as the terminal's owner under --user, and opens /dev/stderr.
    let _ = std::os::unix::fs::fchown(&slave, Some(fstat(io::stdout())?.st_uid), None);
    let mut settings = tcgetattr(io::stdout())?;
    // The real terminal will do this.
    settings.output_modes -= OutputModes::OPOST;
    tcsetattr(&slave, OptionalActions::Now, &settings)?;
    tcsetwinsize(&slave, tcgetwinsize(io::stdout())?)?;
    Ok((master.into(), slave))
}

/// Passes typed lines on to a pager that has opened the stand-in, which could not be left otherwise.
/// Returns when `front_end` is closed.
pub fn serve_pager(mut master: File, mut front_end: PipeReader) -> io::Result<()> {
    let (mut keys, mut line) = (File::open("/dev/tty")?, [0; 4096]);
    while !is_readable(&front_end, TIME_BETWEEN_LINES) || front_end.read(&mut [0])? > 0 {
        // At other times, a line may be meant for a program that reads the real terminal.
        let wants_keys = !tcgetattr(&master)?.local_modes.contains(LocalModes::ICANON);
        if wants_keys && is_usable() && is_readable(&keys, Duration::ZERO) {
            let length = keys.read(&mut line)?;
            master.write_all(&line[..length])?;
        }
    }
    Ok(())
}
