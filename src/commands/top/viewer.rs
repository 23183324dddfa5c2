//! The loop of `top`, on a screen or as plain text.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::unistd::{getpgrp, getsid};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use safeprof_protocol::Diagnostic;
use signal_hook::consts::signal::{SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP};

use super::feed::Feed;
use super::state::State;
use super::terminal::{self, Keeper};
use super::{draw, plain};
use crate::console;
use crate::diagnostics::system_call_failed;

/// How often a signal or the end of the target is looked for.
const TICK: Duration = Duration::from_millis(200);
/// After Ctrl-Z, a shell has taken the terminal within this time.
const TIME_FOR_THE_SHELL: Duration = Duration::from_secs(1);
const TIME_BETWEEN_TABLES: Duration = Duration::from_secs(2);

/// Its `Drop` would print to a terminal that may be gone, and the keeper does all that is needed.
type Screen = ManuallyDrop<Terminal<CrosstermBackend<io::Stdout>>>;

pub fn run(feed: Feed, keeper: Option<Keeper>, is_once: bool) -> Result<(), Diagnostic> {
    match keeper {
        Some(keeper) => on_screen(feed, keeper),
        None => as_text(feed, is_once),
    }
}

fn as_text(mut feed: Feed, is_once: bool) -> Result<(), Diagnostic> {
    // The signal that ends a collection must leave the viewer time for its last table.
    if feed.is_target() {
        flag_for(&[SIGINT, SIGTERM])?;
    }
    let mut printed_at = Instant::now();
    loop {
        let has_ended = feed.target_has_ended();
        if feed.is_due()
            && let Some(update) = feed.refresh()?
        {
            let state = State::new(update);
            let is_full =
                !feed.is_target() || state.standings.length_s >= feed.window.as_secs_f64();
            let is_last = !state.is_live || is_once && is_full;
            if is_last || !is_once && printed_at.elapsed() >= TIME_BETWEEN_TABLES {
                printed_at = Instant::now();
                let written =
                    io::Write::write_all(&mut io::stdout(), plain::table(&state).as_bytes());
                if is_last || written.is_err() {
                    return console::written("standard output", written);
                }
            }
        } else if has_ended {
            return Ok(());
        }
        std::thread::sleep(TICK);
    }
}

fn on_screen(mut feed: Feed, mut keeper: Keeper) -> Result<(), Diagnostic> {
    let failed = |error| system_call_failed("use the terminal", error);
    let (is_ended, is_suspended) =
        (flag_for(&[SIGHUP, SIGINT, SIGQUIT, SIGTERM])?, flag_for(&[SIGTSTP])?);
    let (mut state, mut screen) = (None::<State>, None::<Screen>);
    let mut is_stale = true;
    while !is_ended.load(Ordering::Relaxed) {
        let has_ended = feed.target_has_ended();
        let is_wanted = has_ended || state.as_ref().is_none_or(|state| !state.is_frozen);
        if is_wanted
            && feed.is_due()
            && let Some(update) = feed.refresh()?
        {
            match &mut state {
                Some(state) => state.update(update),
                None => state = Some(State::new(update)),
            }
            is_stale = true;
        }
        if has_ended {
            keeper.use_screen(false).map_err(failed)?;
            return state.map_or(Ok(()), |state| console::print(&plain::table(&state)));
        }
        if is_suspended.swap(false, Ordering::Relaxed) {
            screen = None;
            keeper.use_screen(false).and_then(|()| suspend(&feed)).map_err(failed)?;
        }
        if state.is_some() && screen.is_none() && terminal::is_usable() {
            keeper.use_screen(true).map_err(failed)?;
            screen = Some(ManuallyDrop::new(
                Terminal::new(CrosstermBackend::new(io::stdout())).map_err(failed)?,
            ));
            is_stale = true;
        }
        let (Some(state), Some(screen)) = (&mut state, &mut screen) else {
            std::thread::sleep(TICK / 4);
            continue;
        };
        if std::mem::take(&mut is_stale) && screen.draw(|frame| draw::screen(frame, state)).is_err()
        {
            break;
        }
        let Some(events) = next_events() else { break };
        is_stale = !events.is_empty();
        if events
            .iter()
            .filter_map(Event::as_key_press_event)
            .any(|key| state.press(key).is_break())
        {
            break;
        }
    }
    Ok(())
}

/// With a target, the collection's process is the one that stops, unless its command ignores Ctrl-Z.
/// Without a shell, nobody would wake a stopped process.
fn suspend(feed: &Feed) -> io::Result<()> {
    if feed.is_target() || getsid(None) == Ok(getpgrp()) {
        std::thread::sleep(TIME_FOR_THE_SHELL);
        return Ok(());
    }
    signal_hook::low_level::raise(SIGSTOP)
}

/// Waits for keys, or for a change of size. `None` once the terminal has gone.
fn next_events() -> Option<Vec<Event>> {
    // The library would spin on a terminal that has hung up.
    let output = io::stdout();
    let mut terminal = [PollFd::new(&output, PollFlags::IN)];
    let _ = poll(&mut terminal, Timespec::try_from(TICK).ok().as_ref());
    if terminal.iter().any(|it| it.revents().intersects(PollFlags::HUP | PollFlags::ERR)) {
        return None;
    }
    let mut events = Vec::new();
    while event::poll(Duration::ZERO).ok()? {
        events.push(event::read().ok()?);
    }
    Some(events)
}

fn flag_for(signals: &[i32]) -> Result<Arc<AtomicBool>, Diagnostic> {
    let flag = Arc::new(AtomicBool::new(false));
    let register = |&signal: &i32| signal_hook::flag::register(signal, Arc::clone(&flag)).map(drop);
    signals
        .iter()
        .try_for_each(register)
        .map_err(|error| system_call_failed("watch for signals", error))?;
    Ok(flag)
}
