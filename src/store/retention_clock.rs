//! The time by which segments age. A clock that jumps ahead by mistake must not erase the store.

use std::time::Duration;

/// How long a jump ahead must last to be believed.
const DOUBT_NS: u64 = Duration::from_secs(3600).as_nanos() as u64;
const JUMP_NS: u64 = Duration::from_secs(60).as_nanos() as u64;

/// The last time that was believed, as Unix time and on the monotonic clock.
pub struct RetentionClock {
    unix_ns: u64,
    monotonic_ns: u64,
}

impl RetentionClock {
    pub fn new(unix_ns: u64, monotonic_ns: u64) -> Self {
        Self { unix_ns, monotonic_ns }
    }

    /// Takes the readings of both clocks, and returns the Unix time to go by.
    pub fn now_ns(&mut self, unix_ns: u64, monotonic_ns: u64) -> u64 {
        let elapsed_ns = monotonic_ns.saturating_sub(self.monotonic_ns);
        let expected_ns = self.unix_ns.saturating_add(elapsed_ns);
        if unix_ns.saturating_sub(expected_ns) > JUMP_NS && elapsed_ns < DOUBT_NS {
            return expected_ns;
        }
        *self = Self { unix_ns, monotonic_ns };
        unix_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_ahead_counts_only_once_it_has_lasted() {
        let (mut clock, year) = (RetentionClock::new(1000, 0), 8760 * DOUBT_NS);
        assert_eq!(clock.now_ns(year, 10), 1010);
        assert_eq!(clock.now_ns(500, 20), 500);
        assert_eq!(clock.now_ns(year, DOUBT_NS), 480 + DOUBT_NS);
        assert_eq!(clock.now_ns(year, 20 + DOUBT_NS), year);
    }
}
