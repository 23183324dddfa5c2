//! The division of an endless collection into segments. The front end and the worker both compute
//! it, so they agree on the edges without a message.

use std::num::NonZeroU64;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A grid of segments over `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segments {
    length_ns: NonZeroU64,
    /// Adding this to a time makes the edges multiples of the length.
    offset_ns: u64,
    /// Each sample should carry the id of its cgroup, from which its labels follow.
    pub tells_cgroups: bool,
}

impl Segments {
    /// A grid whose edges fall on round Unix times, given one moment on both clocks.
    pub fn new(length: Duration, (now_ns, unix_now_ns): (u64, u64), tells_cgroups: bool) -> Self {
        let length_ns = u64::try_from(length.as_nanos()).ok().and_then(NonZeroU64::new);
        let length_ns = length_ns.unwrap_or(NonZeroU64::MAX);
        let offset_ns =
            (i128::from(unix_now_ns) - i128::from(now_ns)).rem_euclid(length_ns.get().into());
        Self { length_ns, offset_ns: offset_ns as u64, tells_cgroups }
    }

    pub fn index_at(self, time_ns: u64) -> u64 {
        time_ns.saturating_add(self.offset_ns) / self.length_ns
    }

    pub fn range_ns(self, index: u64) -> Range<u64> {
        let edge =
            |index: u64| index.saturating_mul(self.length_ns.get()).saturating_sub(self.offset_ns);
        edge(index)..edge(index.saturating_add(1))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn every_time_lies_in_its_segment_which_ends_on_a_round_unix_time(
            seconds in 1..3600_u64, now_ns in 0..1_u64 << 55, unix_ns in 0..1_u64 << 61,
        ) {
            let segments = Segments::new(Duration::from_secs(seconds), (now_ns, unix_ns), false);
            let range_ns = segments.range_ns(segments.index_at(now_ns));
            prop_assert!(range_ns.contains(&now_ns));
            prop_assert_eq!((unix_ns + range_ns.end - now_ns) % (seconds * 1_000_000_000), 0);
        }
    }
}
