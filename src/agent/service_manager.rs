//! Tells systemd that the agent is ready, what it is doing, and that it is alive. Without systemd,
//! this does nothing.

use std::time::{Duration, Instant};

use safeprof_protocol::printable;
use sd_notify::NotifyState;

/// The watchdog's period, and when it was last fed.
pub struct ServiceManager {
    watchdog: Option<Duration>,
    fed_at: Instant,
}

impl ServiceManager {
    pub fn new() -> Self {
        Self { watchdog: sd_notify::watchdog_enabled(), fed_at: Instant::now() }
    }

    pub fn ready(&self, status: &str) {
        let _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(&printable(status))]);
    }

    pub fn stopping(&self) {
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
    }

    pub fn feed_watchdog(&mut self) {
        if self.watchdog.is_some_and(|period| self.fed_at.elapsed() > period / 4) {
            self.fed_at = Instant::now();
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        }
    }
}
