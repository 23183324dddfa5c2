//! The progress line for reading a recording and writing a report. It appears only on a terminal.

use std::io::Read;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use safeprof_protocol::printable;

use super::usable_size;

const TICK: Duration = Duration::from_millis(100);

/// A progress line, which is cleared when its last clone is dropped.
#[derive(Clone)]
pub struct Progress(ProgressBar);

impl Default for Progress {
    fn default() -> Self {
        Self::hidden()
    }
}

impl Progress {
    /// Drop capabilities first, since the thread that redraws the line inherits them.
    pub fn start() -> Self {
        if usable_size().is_none() {
            return Self::hidden();
        }
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr());
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub fn hidden() -> Self {
        Self(ProgressBar::hidden())
    }

    pub fn stage(&self, stage: impl AsRef<str>) {
        self.show("{elapsed:>4} {wide_msg}");
        self.0.reset();
        self.describe(stage);
        if !self.0.is_hidden() {
            self.0.enable_steady_tick(TICK);
        }
    }

    /// Changes the text of this stage's line.
    pub fn describe(&self, text: impl AsRef<str>) {
        self.0.set_message(printable(text.as_ref()).into_owned());
    }

    /// Makes room for other output, until the next stage.
    pub fn hide(&self) {
        if !self.0.is_finished() {
            self.0.disable_steady_tick();
            self.0.finish_and_clear();
        }
    }

    /// Adds how much has been read to this stage's line. `all_bytes` is 0 if that is not known.
    pub fn watch<'a>(&self, reader: impl Read + 'a, all_bytes: u64) -> impl Read + 'a {
        self.0.set_length(all_bytes);
        self.show(match all_bytes {
            0 => "{elapsed:>4} {bytes:>10} {wide_msg}",
            _ => "{elapsed:>4} {percent:>3}% {wide_msg}",
        });
        self.0.wrap_read(reader)
    }

    /// The same with a bar, for a download.
    pub fn watch_download<'a>(&self, reader: impl Read + 'a, all_bytes: u64) -> impl Read + 'a {
        let reader = self.watch(reader, all_bytes);
        if all_bytes > 0 {
            self.show("{elapsed:>4} {bar:20} {bytes:>10} of {total_bytes} {wide_msg}");
        }
        reader
    }

    fn show(&self, template: &str) {
        if let Ok(style) = ProgressStyle::with_template(template) {
            self.0.set_style(style);
        }
    }
}
