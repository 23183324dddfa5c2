//! Takes the terminal for a full screen, and gives it back however `top` ends.
//!
//! A process of its own, the keeper, makes both changes on the viewer's orders. It is in a session of
//! its own, so it is still there when the whole job has been killed.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::SigSet;
use nix::unistd::setsid;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::getpgrp;
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp, tcgetwinsize,
    tcsetattr,
};

use crate::recordings::drop_capabilities;
use crate::sys;

const MIN_ROWS: u16 = 8;
const MIN_COLUMNS: u16 = 40;
/// Of the output that comes while the screen is in use, the last this many bytes are kept.
const MAX_HELD_BYTES: usize = 16 << 20;
/// Enough to empty a pseudo-terminal, but a command that never stops writing delays no order.
const MAX_READS_BEFORE_AN_ORDER: usize = 64;
/// The alternate screen, cleared and without a cursor, and the way back.
const OPEN: &[u8] = b"\x1b[?1049h\x1b[2J\x1b[?25l";
const CLOSE: &[u8] = b"\x1b[0m\x1b[?25h\x1b[?1049l";

/// The viewer's handle on the keeper. Dropping it gives the terminal back.
pub struct Keeper {
    orders: UnixStream,
}

/// The keeper's own state.
#[derive(Default)]
struct Custody {
    /// The terminal's former settings, while the screen is in use.
    saved: Option<Termios>,
    /// The same after that, until they could be restored.
    owed: Option<Termios>,
    held: VecDeque<u8>,
    dropped_bytes: usize,
}

/// Whether standard output is a terminal that can show a screen, and this is its foreground job.
pub fn is_usable() -> bool {
    let terminal = io::stdout();
    std::env::var_os("TERM").is_some_and(|name| name != "dumb")
        && tcgetpgrp(&terminal).is_ok_and(|group| group == getpgrp())
        && tcgetwinsize(&terminal)
            .is_ok_and(|size| size.ws_row >= MIN_ROWS && size.ws_col >= MIN_COLUMNS)
}

/// Whether a descriptor leads to the terminal that the screen takes, and not to another.
pub fn is_ours(descriptor: impl AsFd) -> bool {
    tcgetpgrp(descriptor).is_ok()
}

/// Waits until there is something to read, or the other end is gone.
pub fn is_readable(source: &impl AsFd, timeout: Duration) -> bool {
    let mut source = [PollFd::new(source, PollFlags::IN)];
    poll(&mut source, Timespec::try_from(timeout).ok().as_ref()).is_ok_and(|ready| ready > 0)
}

impl Keeper {
    /// Forks. What comes through `output` is shown whenever the screen is not. `on_end` gets a byte
    /// once the viewer has gone, and is closed when the keeper ends. `ours` is closed in it.
    pub fn start<T>(
        output: Option<File>,
        on_end: Option<PipeWriter>,
        ours: T,
    ) -> io::Result<(Self, T)> {
        let (orders, theirs) = UnixStream::pair()?;
        let (_, (orders, ours)) = sys::fork((orders, ours), move || {
            let _ = (setsid(), SigSet::all().thread_block(), drop_capabilities([]));
            let _ = nix::sys::prctl::set_name(c"terminal-keeper");
            keep(theirs, output, on_end);
            0
        })?;
        Ok((Self { orders }, ours))
    }

    /// Returns when the terminal has been changed.
    pub fn use_screen(&mut self, is_wanted: bool) -> io::Result<()> {
        self.orders.write_all(&[is_wanted.into()])?;
        self.orders.read_exact(&mut [0])
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = self.use_screen(false);
    }
}

fn keep(mut orders: UnixStream, mut output: Option<File>, mut on_end: Option<PipeWriter>) {
    let (mut custody, mut buffer) = (Custody::default(), vec![0; 64 << 10]);
    loop {
        let sources = [Some(orders.as_fd()), output.as_ref().map(AsFd::as_fd)];
        let _ = poll(
            &mut sources
                .iter()
                .flatten()
                .map(|it| PollFd::new(it, PollFlags::IN))
                .collect::<Vec<_>>(),
            None,
        );
        // What the command wrote last must come before the last table.
        for _ in 0..MAX_READS_BEFORE_AN_ORDER {
            let Some(master) = output.as_mut().filter(|it| is_readable(it, Duration::ZERO)) else {
                break;
            };
            match master.read(&mut buffer) {
                Ok(length @ 1..) => custody.pass_on(&buffer[..length]),
                _ => output = None,
            }
        }
        if is_readable(&orders, Duration::ZERO) {
            let mut order = [0];
            let Ok(()) = orders.read_exact(&mut order) else { break };
            let _ = if order == [0] { custody.close() } else { custody.open() };
            let _ = orders.write_all(&order);
        }
    }
    let _ = custody.close();
    let _ = on_end.as_mut().map(|pipe| pipe.write_all(&[0]));
    // The command's writes must not block or fail, even if the terminal has gone.
    while let Some(Ok(length @ 1..)) = output.as_mut().map(|master| master.read(&mut buffer)) {
        custody.pass_on(&buffer[..length]);
    }
    let _ = custody.restore();
}

impl Custody {
    /// Keys come at once and without an echo. Ctrl-C and Ctrl-Z still signal the job.
    fn open(&mut self) -> io::Result<()> {
        let mut settings = self.saved.insert(tcgetattr(io::stdout())?).clone();
        settings.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        settings.special_codes[SpecialCodeIndex::VMIN] = 1;
        settings.special_codes[SpecialCodeIndex::VTIME] = 0;
        tcsetattr(io::stdout(), OptionalActions::Now, &settings)?;
        show(OPEN)
    }

    fn close(&mut self) -> io::Result<()> {
        let Some(saved) = self.saved.take() else { return Ok(()) };
        self.owed = Some(saved);
        self.restore()?;
        show(CLOSE)?;
        if let dropped @ 1.. = std::mem::take(&mut self.dropped_bytes) {
            show(format!("safeprof: {dropped} bytes of earlier output are left out; redirect it to keep all\n").as_bytes())?;
        }
        show(std::mem::take(&mut self.held).make_contiguous())
    }

    /// Leaves foreign settings alone. They are those of a shell that has already taken over, or of
    /// a pager, which will put the screen's back when it ends.
    fn restore(&mut self) -> io::Result<()> {
        let now = tcgetattr(io::stdout())?;
        let is_ours = |former: &mut Termios| {
            now.local_modes == former.local_modes - LocalModes::ICANON - LocalModes::ECHO
                && now.input_modes == former.input_modes
        };
        let Some(former) = self.owed.take_if(is_ours) else { return Ok(()) };
        Ok(tcsetattr(io::stdout(), OptionalActions::Now, &former)?)
    }

    fn pass_on(&mut self, bytes: &[u8]) {
        if self.saved.is_none() {
            let _ = show(bytes);
            return;
        }
        let excess = (self.held.len() + bytes.len()).saturating_sub(MAX_HELD_BYTES);
        self.dropped_bytes += self.held.drain(..excess).len();
        self.held.extend(bytes);
    }
}

fn show(bytes: &[u8]) -> io::Result<()> {
    io::stdout().write_all(bytes).and_then(|()| io::stdout().flush())
}
