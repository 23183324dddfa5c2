//! The agent's log on standard error, in which a lasting problem must not drown the rest.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use safeprof_protocol::{Code, Diagnostic, Severity};

use crate::console;

const PERIOD: Duration = Duration::from_secs(3600);
const MAX_PER_PERIOD: usize = 3;

/// The messages of each code that have been shown, since the start of that code's period.
#[derive(Default)]
pub struct Log(HashMap<Code, (Instant, Vec<String>)>);

impl Log {
    /// Shows a diagnostic, unless this hour has had the same one, or enough of its code.
    pub fn diagnose(&mut self, diagnostic: &Diagnostic) {
        self.0.retain(|_, (since, _)| since.elapsed() < PERIOD);
        let (_, shown) =
            self.0.entry(diagnostic.code).or_insert_with(|| (Instant::now(), Vec::new()));
        let most = if diagnostic.severity == Severity::Note { 1 } else { MAX_PER_PERIOD };
        let text = diagnostic.to_string();
        if shown.len() < most && !shown.contains(&text) {
            shown.push(text);
            console::diagnose(diagnostic);
        }
    }
}
