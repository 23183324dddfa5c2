//! `safeprof top`: shows the hottest functions of the last seconds, live.
//!
//! For a target, this process is an ordinary collection, which records to a file without a name:
//!
//! ```text
//! safeprof top          as safeprof collect, with the command and the supervisor
//!  └─ the viewer        reads the recording without capabilities, and draws
//!      └─ the keeper    restores the terminal, and holds other output back while the screen is in use
//! ```

mod draw;
mod feed;
mod plain;
mod stand_in;
mod state;
mod terminal;
mod viewer;

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::slice;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::fs::{OFlags, fcntl_setfl};
use safeprof_protocol::{Code, Diagnostic};
use safeprof_supervisor::scheduling::{Cpus, move_to_housekeeping};

use self::feed::Feed;
use self::terminal::{Keeper, is_readable};
use crate::collection::{self, Caller, Event, Output};
use crate::diagnostics::system_call_failed;
use crate::host::kernel::Kernel;
use crate::host::orphans;
use crate::launch::{Exit, Launcher};
use crate::recordings::{Input, drop_capabilities, prepare};
use crate::symbols::Symbols;
use crate::{cli, console, sys};

/// The viewer needs this long at most to print its last table.
const VIEWER_TIMEOUT: Duration = Duration::from_secs(5);
/// The output that was held back comes first, which takes this long on a slow line.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(120);
/// The keeper passes output on for as long as a descendant of the command may write some.
const KEEPER_TIMEOUT: Duration = Duration::from_millis(200);

/// The collection's handle on the viewer.
struct Viewer {
    pid: Pid,
    /// A byte tells it that the recording has ended.
    ended: PipeWriter,
    /// Readable once it has ended, and at its end once the keeper has too.
    gone: PipeReader,
    /// Our own standard error, while descriptor 2 leads to the keeper.
    terminal: Option<OwnedFd>,
}

pub fn watch_file(options: &cli::Top) -> Result<(), Diagnostic> {
    let _ = move_to_housekeeping(Cpus::Inherited);
    let path = options.file.as_deref().unwrap_or(Path::new(cli::DEFAULT_RECORDING));
    let mut input = Input::open(path).map_err(|error| match path.exists() {
        true => error,
        false => {
            error.fix("name a recording or a store, or a target: --pid PID, --all, or -- COMMAND")
        }
    })?;
    let keeper = uses_screen(options).then(|| Keeper::start(None, None, ())).transpose();
    let keeper = keeper.map_err(cannot_fork)?.map(|(keeper, ())| keeper);
    let progress = prepare(slice::from_mut(&mut input), &mut Symbols::default())?;
    let feed = Feed::of_input(input, options.window, &progress)?;
    drop(progress);
    viewer::run(feed, keeper, options.once)
}

pub fn watch_target(options: &cli::Top) -> Result<Exit, Diagnostic> {
    Kernel::running().check_age()?;
    let (writing, reading) = unnamed_file().map_err(|error| {
        let message = format!("cannot make a temporary file in {}", std::env::temp_dir().display());
        Diagnostic::new(Code::OutputUnusable, message)
            .cause(error)
            .fix("name another directory in TMPDIR")
    })?;
    let stand_in = (uses_screen(options).then(stand_in::open).transpose())
        .map_err(|error| system_call_failed("open a pseudo-terminal", error))?;
    let (mut viewer, writing) =
        Viewer::start(reading, writing, stand_in, options).map_err(cannot_fork)?;
    let config = options.config(Output::Unnamed(writing));
    let launcher =
        Launcher::start(config.command(), options.sampling.user.as_deref(), config.own_cpus())?;
    collection::run(&config, Some(launcher), &mut viewer)
}

fn cannot_fork(error: io::Error) -> Diagnostic {
    system_call_failed("start a process", error)
}

fn uses_screen(options: &cli::Top) -> bool {
    !options.once && terminal::is_usable()
}

/// Two descriptors with positions of their own: one for appending, and one for reading.
fn unnamed_file() -> io::Result<(File, File)> {
    let writing = tempfile::tempfile()?;
    fcntl_setfl(&writing, OFlags::APPEND)?;
    let reading = File::open(format!("/proc/self/fd/{}", writing.as_raw_fd()))?;
    Ok((writing, reading))
}

impl Viewer {
    /// Also leads those of our standard descriptors elsewhere that the screen is about to take.
    fn start(
        recording: File,
        writing: File,
        stand_in: Option<(File, OwnedFd)>,
        options: &cli::Top,
    ) -> io::Result<(Self, File)> {
        let ((has_ended, ended), (gone, is_gone)) = (io::pipe()?, io::pipe()?);
        let (held, output) = stand_in.unzip();
        let view = || {
            let _ = move_to_housekeeping(Cpus::Inherited);
            drop_capabilities([])?;
            // Whoever is at the other end of the command's pipes must not wait for us.
            sys::close_inherited_descriptors();
            if !terminal::is_ours(io::stdin()) {
                let _ = File::open("/dev/null").map(dup2_stdin);
            }
            let for_pager =
                held.as_ref().and_then(|it| it.try_clone().ok().zip(has_ended.try_clone().ok()));
            let (keeper, recording) = match held {
                Some(held) => Keeper::start(Some(held), Some(is_gone), recording)
                    .map(|(keeper, recording)| (Some(keeper), recording))
                    .map_err(cannot_fork)?,
                None => (None, recording),
            };
            let feed = Feed::of_target(recording, has_ended, options.window);
            let viewed = viewer::run(feed, keeper, options.once);
            let _ = for_pager.map(|(master, front_end)| stand_in::serve_pager(master, front_end));
            viewed
        };
        let (pid, (ended, gone, output, writing)) =
            sys::fork((ended, gone, output, writing), || {
                u8::from(view().inspect_err(console::diagnose).is_err())
            })?;
        orphans::register_child(pid.as_raw().cast_unsigned());
        let terminal = output.map(|output| divert(&output)).transpose()?;
        Ok((Self { pid, ended, gone, terminal }, writing))
    }
}

/// Returns the former standard error.
fn divert(stand_in: &OwnedFd) -> io::Result<OwnedFd> {
    let former = io::stderr().as_fd().try_clone_to_owned()?;
    if terminal::is_ours(io::stdin()) {
        dup2_stdin(File::open("/dev/null")?)?;
    }
    if terminal::is_ours(io::stderr()) {
        dup2_stderr(stand_in)?;
    }
    dup2_stdout(stand_in)?;
    Ok(former)
}

impl Caller for Viewer {
    fn on(&mut self, event: Event) {
        match event {
            Event::Diagnostic(diagnostic) => console::diagnose(diagnostic),
            Event::Recorded(summary) => {
                let _ = self.ended.write_all(&[0]);
                if summary.command_runs_on && is_readable(&self.gone, VIEWER_TIMEOUT) {
                    console::say(
                        "safeprof: sampling has ended; the command runs on until it ends or you press Ctrl-C",
                    );
                }
            }
            _ => {}
        }
    }

    fn wants_end(&mut self) -> bool {
        is_readable(&self.gone, Duration::ZERO)
    }

    fn helpers_time(&mut self) -> Duration {
        ClockId::pid_cpu_clock_id(self.pid)
            .and_then(ClockId::now)
            .map(Duration::from)
            .unwrap_or_default()
    }
}

impl Drop for Viewer {
    /// Waits until all is printed, so that the shell's prompt comes last.
    fn drop(&mut self) {
        let _ = self.ended.write_all(&[0]);
        let _ = self.terminal.as_ref().map(dup2_stderr);
        let timeout = if self.terminal.is_some() { OUTPUT_TIMEOUT } else { VIEWER_TIMEOUT };
        if is_readable(&self.gone, timeout) && self.gone.read(&mut [0]).is_ok() {
            is_readable(&self.gone, KEEPER_TIMEOUT);
        }
    }
}
