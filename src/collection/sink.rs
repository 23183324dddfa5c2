//! Delivers a collection's diagnostics to the recording, and its events to the caller.

use safeprof_protocol::{Code, Diagnostic};

use super::recorder::Recorder;
use super::{Caller, Event};
use crate::diagnostics::as_record;

/// The most diagnostics with one code that are shown and recorded, in a recording or a segment.
const MAX_REPEATS: usize = 5;

/// The two outputs of a collection, the recording and the caller, with the codes that
/// have been raised so far.
pub struct Sink<'a> {
    pub recorder: Recorder,
    pub caller: &'a mut dyn Caller,
    raised: Vec<Code>,
}

impl<'a> Sink<'a> {
    pub fn new(recorder: Recorder, caller: &'a mut dyn Caller) -> Self {
        Self { recorder, caller, raised: Vec::new() }
    }

    pub fn emit(&mut self, event: Event) {
        self.caller.on(event);
    }

    /// Stores a diagnostic in the recording, without showing it.
    pub fn record(&mut self, diagnostic: &Diagnostic) {
        self.recorder.unwritten.diagnostics.push(as_record(diagnostic));
    }

    /// Shows a diagnostic, and stores it in the recording.
    pub fn raise(&mut self, diagnostic: &Diagnostic) {
        if self.raised.iter().filter(|&&code| code == diagnostic.code).count() < MAX_REPEATS {
            self.raised.push(diagnostic.code);
            self.emit(Event::Diagnostic(diagnostic));
            self.record(diagnostic);
        }
    }

    /// Raises a diagnostic, unless its code has been raised before.
    pub fn raise_once(&mut self, diagnostic: &Diagnostic) {
        if !self.has_raised(diagnostic.code) {
            self.raise(diagnostic);
        }
    }

    pub fn raise_all(&mut self, diagnostics: impl IntoIterator<Item = Diagnostic>) {
        diagnostics.into_iter().for_each(|diagnostic| self.raise(&diagnostic));
    }

    /// Forgets which codes have been raised, for a new segment.
    pub fn start_over(&mut self) {
        self.raised.clear();
    }

    pub fn has_raised(&self, code: Code) -> bool {
        self.raised.contains(&code)
    }
}
