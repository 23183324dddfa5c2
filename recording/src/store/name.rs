//! The file names of segments, from which a query finds its range without opening a file.

use std::fmt;
use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

const TIME_FORMAT: &str = "%Y%m%dT%H%M%SZ";
const NS_PER_S: u64 = 1_000_000_000;

/// A name such as `20260301T030000Z-60s-1772334000000.data`. Names sort by their serial number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentName {
    /// Rises with each segment, even if the clock is set back.
    pub serial: u64,
    /// The segment lies within these seconds of Unix time.
    pub start_s: u64,
    pub length_s: u64,
    pub is_open: bool,
}

impl SegmentName {
    /// The name of an open segment for this range of Unix time, which follows the serial `last`.
    pub fn after(last: u64, range_ns: Range<u64>) -> Self {
        let start_s = range_ns.start / NS_PER_S;
        Self {
            serial: (range_ns.start / 1_000_000).max(last.saturating_add(1)),
            start_s,
            length_s: range_ns.end.div_ceil(NS_PER_S).saturating_sub(start_s),
            is_open: true,
        }
    }

    /// Accepts only what `Display` writes, so that no other file is taken for a segment.
    pub fn parse(text: &str) -> Option<Self> {
        let (stem, extension) = text.split_once('.')?;
        let [time, length, serial] = stem.split('-').collect::<Vec<_>>().try_into().ok()?;
        let time = Offset::UTC.to_timestamp(DateTime::strptime(TIME_FORMAT, time).ok()?).ok()?;
        let name = Self {
            serial: serial.parse().ok()?,
            start_s: time.as_second().try_into().ok()?,
            length_s: length.strip_suffix('s')?.parse().ok()?,
            is_open: extension == "open",
        };
        (name.to_string() == text).then_some(name)
    }

    #[must_use]
    pub fn sealed(self) -> Self {
        Self { is_open: false, ..self }
    }

    pub fn range_ns(&self) -> Range<u64> {
        let end_s = self.start_s.saturating_add(self.length_s);
        self.start_s.saturating_mul(NS_PER_S)..end_s.saturating_mul(NS_PER_S)
    }

    pub fn overlaps(&self, range_ns: &Range<u64>) -> bool {
        let own = self.range_ns();
        own.start < range_ns.end && range_ns.start < own.end
    }
}

impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = Timestamp::from_second(self.start_s.cast_signed()).unwrap_or(Timestamp::MAX);
        let extension = if self.is_open { "open" } else { "data" };
        write!(f, "{}-{}s-{}.{extension}", time.strftime(TIME_FORMAT), self.length_s, self.serial)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_covers_its_range_and_keeps_its_order_when_the_clock_goes_back() {
        let start_ns = 1_772_334_000_250_000_000;
        let name = SegmentName::after(0, start_ns..start_ns + 59_750_000_000);
        assert_eq!(name.to_string(), "20260301T030000Z-60s-1772334000250.open");
        assert_eq!(SegmentName::parse(&name.sealed().to_string()), Some(name.sealed()));
        assert!(SegmentName::after(name.serial, 0..NS_PER_S) > name);
        for other in ["notes.txt", "20260301T030000Z-60s-1.bak", "20260301T030000Z-60s-+1.data"] {
            assert_eq!(SegmentName::parse(other), None);
        }
    }
}
