//! A line that says what a long report is at. It appears only on a terminal, and only after a while.

use std::io::{self, Read};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use safeprof_policy::units::format_size;
use safeprof_protocol::printable;

use super::{usable_size, write};

const PATIENCE: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);
const CLEAR_LINE: &str = "\r\x1b[K";

/// Dropping it clears the line.
#[derive(Default)]
pub struct Progress(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Empty while there is nothing to show.
    stage: String,
    read_bytes: u64,
    /// 0 if it is not known.
    all_bytes: u64,
    is_shown: bool,
}

impl Progress {
    /// Its thread has the caller's capabilities, so drop them first. [`Self::default`] shows nothing.
    pub fn start() -> Self {
        let progress = Self::default();
        let (state, began) = (Arc::downgrade(&progress.0), Instant::now());
        let show = move || {
            std::thread::sleep(PATIENCE);
            while let Some(state) = state.upgrade() {
                lock(&state).show(began.elapsed());
                std::thread::sleep(TICK);
            }
        };
        if usable_size().is_some() {
            let _ = std::thread::Builder::new().spawn(show);
        }
        progress
    }

    pub fn stage(&self, stage: impl Into<String>) {
        let mut state = lock(&self.0);
        (state.stage, state.read_bytes, state.all_bytes) = (stage.into(), 0, 0);
    }

    /// Makes room for other output, until the next stage.
    pub fn hide(&self) {
        let mut state = lock(&self.0);
        state.stage.clear();
        if std::mem::take(&mut state.is_shown) {
            write(CLEAR_LINE);
        }
    }

    /// Adds how much has been read to this stage's line.
    pub fn watch<'a>(&'a self, reader: impl Read + 'a, all_bytes: u64) -> impl Read + 'a {
        lock(&self.0).all_bytes = all_bytes;
        Watched { reader, state: &self.0 }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.hide();
    }
}

impl State {
    fn show(&mut self, elapsed: Duration) {
        let Some((_, columns)) = usable_size().filter(|_| !self.stage.is_empty()) else { return };
        let done = match (self.read_bytes, self.all_bytes) {
            (0, _) => String::new(),
            (read, all) if read <= all => format!(", {}%", 100 * read / all),
            (read, _) => format!(", {}", format_size(read)),
        };
        let line = format!("{}{done} ({} s)", printable(&self.stage), elapsed.as_secs());
        let line: String = line.chars().take(usize::from(columns).saturating_sub(1)).collect();
        write(&format!("{CLEAR_LINE}{line}"));
        self.is_shown = true;
    }
}

struct Watched<'a, R> {
    reader: R,
    state: &'a Mutex<State>,
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer).inspect(|&count| lock(self.state).read_bytes += count as u64)
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
