//! Parsing and formatting of percentages, sizes, rates and times. Input may be in any letter case,
//! with or without a space before the unit.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::limits;

/// An error from parsing a quantity.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UnitError {
    #[error("expected a number, as in {0}")]
    NotANumber(&'static str),
    #[error("a comma is ambiguous; use a point for decimals and nothing between thousands")]
    Comma,
    #[error("unknown unit; write it as in {0}")]
    UnknownUnit(&'static str),
    #[error("a number with a unit may have up to {0} digits in a row")]
    TooManyDigits(usize),
    #[error("expected true or false")]
    NotASwitch,
    #[error("it must be from {0} to {1}")]
    OutOfRange(String, String),
}

/// The overhead budget: the share of the target's time that profiling may cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub struct Budget {
    ppm: u32,
}

impl Budget {
    pub fn ppm(self) -> u32 {
        self.ppm
    }

    pub fn fraction(self) -> f64 {
        f64::from(self.ppm) / 1e6
    }
}

impl TryFrom<u32> for Budget {
    type Error = UnitError;

    fn try_from(ppm: u32) -> Result<Self, UnitError> {
        within(ppm, limits::BUDGET_PPM, |ppm| Self { ppm }.to_string()).map(|ppm| Self { ppm })
    }
}

impl From<Budget> for u32 {
    fn from(budget: Budget) -> u32 {
        budget.ppm
    }
}

impl FromStr for Budget {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        Self::try_from((parse_percent(text)? * 1e4).round() as u32)
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.ppm) / 1e4)
    }
}

/// Parses a percentage, with or without its sign.
pub fn parse_percent(text: &str) -> Result<f64, UnitError> {
    scaled(text, "5%", |unit| matches!(unit, "" | "%" | "percent").then_some(1.0))
}

/// Parses a size in bytes. `M`, `MB` and `MiB` all mean 2²⁰.
pub fn parse_size(text: &str, range: RangeInclusive<u64>) -> Result<u64, UnitError> {
    const EXAMPLES: &str = "512K, 256M or 1.5G";
    let text = quantity(text, EXAMPLES)?;
    match parse_size::Config::new().with_binary().parse_size(text.trim_end_matches("ytes")) {
        Ok(bytes) => within(bytes, range, format_size),
        Err(parse_size::Error::PosOverflow) => within(u64::MAX, range, format_size),
        Err(_) => Err(UnitError::UnknownUnit(EXAMPLES)),
    }
}

/// Formats a size as [`parse_size`] accepts it, rounded to about three digits.
pub fn format_size(bytes: u64) -> String {
    let (unit, suffix) = [(1 << 30, "G"), (1 << 20, "M"), (1 << 10, "K")]
        .into_iter()
        .find(|&(unit, _)| bytes >= unit)
        .unwrap_or((1, "B"));
    let amount = bytes as f64 / unit as f64;
    let decimals = usize::from(amount < 100.0 && !bytes.is_multiple_of(unit));
    format!("{amount:.decimals$}{suffix}")
}

/// Parses a rate in hertz. A rate above the hard limit is accepted here, and lowered later.
pub fn parse_frequency(text: &str) -> Result<u32, UnitError> {
    if text.trim().eq_ignore_ascii_case("max") {
        return Ok(limits::MAX_FREQUENCY_HZ);
    }
    let hz = scaled(text, "997, 99Hz or 2k", |unit| match unit {
        "" | "hz" => Some(1.0),
        "k" | "khz" => Some(1e3),
        _ => None,
    })?;
    within(hz as u32, 1..=1_000_000, |hz| format!("{hz} Hz"))
}

pub fn parse_count(text: &str, range: RangeInclusive<u64>) -> Result<u64, UnitError> {
    let count = text.trim().parse().map_err(|_| UnitError::NotANumber("2"))?;
    within(count, range, |count| count.to_string())
}

pub fn parse_switch(text: &str) -> Result<bool, UnitError> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(UnitError::NotASwitch),
    }
}

/// Parses a time, in seconds unless it has a unit. Parts add up, as in `1m30s`.
pub fn parse_time(text: &str, range: RangeInclusive<Duration>) -> Result<Duration, UnitError> {
    const EXAMPLES: &str = "30, 30s, 500ms, 2m or 1h30m";
    const MAX_DIGITS: usize = 10;
    let text = quantity(text, EXAMPLES)?;
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        // humantime panics on a sum that overflows by a fraction of a second.
        Err(_) if text.split(|c: char| !c.is_ascii_digit()).any(|it| it.len() > MAX_DIGITS) => {
            return Err(UnitError::TooManyDigits(MAX_DIGITS));
        }
        Err(_) => humantime::parse_duration(&text).map_err(|_| UnitError::UnknownUnit(EXAMPLES))?,
    };
    within(time, range, format_time)
}

/// Formats a time as [`parse_time`] accepts it.
pub fn format_time(time: Duration) -> String {
    let ms = time.as_millis();
    let (unit, suffix) = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")]
        .into_iter()
        .find(|&(unit, _)| ms >= unit && ms.is_multiple_of(unit))
        .unwrap_or((1, "ms"));
    format!("{}{suffix}", ms / unit)
}

/// Parses a number, and multiplies it by what `factor` returns for its lower-case unit.
fn scaled(
    text: &str,
    example: &'static str,
    factor: impl Fn(&str) -> Option<f64>,
) -> Result<f64, UnitError> {
    let text = quantity(text, example)?;
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = text.strip_suffix(unit).and_then(|number| number.parse::<f64>().ok());
    let number = number.ok_or(UnitError::NotANumber(example))?;
    Ok(number * factor(unit).ok_or(UnitError::UnknownUnit(example))?)
}

/// Normalizes a number and its unit: lower case, no white space, and a digit before any decimal
/// point.
fn quantity(text: &str, example: &'static str) -> Result<String, UnitError> {
    const MAX_BYTES: usize = 48;
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let words: Vec<_> = text.split_whitespace().collect();
    let splits_a_number =
        words.array_windows().any(|[a, b]| a.ends_with(is_numeric) && b.starts_with(is_numeric));
    let text = words.concat().to_lowercase();
    if text.contains(',') {
        Err(UnitError::Comma)
    } else if text.starts_with(is_numeric) && !splits_a_number && text.len() <= MAX_BYTES {
        Ok(format!("0{text}"))
    } else {
        Err(UnitError::NotANumber(example))
    }
}

fn within<T: PartialOrd + Copy>(
    value: T,
    range: RangeInclusive<T>,
    show: impl Fn(T) -> String,
) -> Result<T, UnitError> {
    if range.contains(&value) {
        Ok(value)
    } else {
        Err(UnitError::OutOfRange(show(*range.start()), show(*range.end())))
    }
}

/// Parses the kernel's CPU list format, such as `0-2,5`.
pub fn parse_cpu_list(text: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for range in text.trim().split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let last = last.parse().ok().filter(|&last| last < crate::limits::MAX_CPUS)?;
        cpus.extend(first.parse::<usize>().ok()?..=last);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn time(text: &str) -> Result<Duration, UnitError> {
        parse_time(text, Duration::ZERO..=limits::MAX_TIME)
    }

    #[test]
    fn cpu_lists_have_ranges_and_holes() {
        assert_eq!(parse_cpu_list("0-2,5,7-8\n"), Some(vec![0, 1, 2, 5, 7, 8]));
        assert_eq!(parse_cpu_list("\n"), Some(vec![]));
        assert_eq!(parse_cpu_list("0-4000000000"), None);
    }

    #[test]
    fn ordinary_spellings_are_understood() {
        for (text, ppm) in [("5", 50_000), ("5%", 50_000), (" 5\u{a0}% ", 50_000), (".5%", 5000)] {
            assert_eq!(text.parse::<Budget>().unwrap().ppm(), ppm, "{text}");
        }
        for text in ["512M", "512mb", "512 MiB", "0.5G", ".5g", "536870912 bytes", "536870912"] {
            assert_eq!(parse_size(text, limits::FILE_BYTES), Ok(512 << 20), "{text}");
        }
        for text in ["90", "90s", "90 Seconds", "1.5m", "1m30s", "1 min 30 s", "90000MS", ".025h"] {
            assert_eq!(time(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["4000", "4k", "4 kHz", "4000Hz", "MAX"] {
            assert_eq!(parse_frequency(text), Ok(4000), "{text}");
        }
    }

    #[test]
    fn a_refusal_names_its_cause() {
        let budget = |text: &str| text.parse::<Budget>().unwrap_err().to_string();
        assert_eq!(budget("0"), "it must be from 0.1% to 100%");
        assert_eq!(budget("0.05"), "it must be from 0.1% to 100%");
        assert_eq!(budget("-5"), "expected a number, as in 5%");
        assert_eq!(budget("nan"), "expected a number, as in 5%");
        assert!(budget("0,5").contains("comma"));
        let size = parse_size("10", limits::FILE_BYTES).unwrap_err();
        assert_eq!(size.to_string(), "it must be from 64K to 4G");
        assert!(matches!(time("1h30"), Err(UnitError::UnknownUnit(_))));
        assert!(matches!(time(&"9".repeat(40)), Err(UnitError::OutOfRange(..))));
        assert!(matches!(time("18446744073709551615s1000ms"), Err(UnitError::TooManyDigits(_))));
        assert_eq!(budget("1 5%"), "expected a number, as in 5%");
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn any_text_gives_an_error_or_a_time_in_range(text in "[0-9. a-zµİ%]{0,12}") {
            prop_assert!(time(&text).ok().is_none_or(|time| time <= limits::MAX_TIME));
        }

        #[test]
        fn a_formatted_time_reads_back(ms in 0..100_000_000u64) {
            let read = time(&format_time(Duration::from_millis(ms))).unwrap();
            prop_assert!(read.abs_diff(Duration::from_millis(ms)) < Duration::from_micros(1));
        }
    }
}
