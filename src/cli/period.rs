//! The parser for the times of `--since` and `--until`. A time without an offset is local.

use std::ops::Range;
use std::time::Duration;

use clap::Args;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};
use safeprof_policy::units;
use safeprof_protocol::{Code, Diagnostic};

const EXPECTED: &str = "expected a time such as 2h, today, 14:00, \"yesterday 03:00\", 2026-03-01 or \"2026-03-01 14:00\"";

/// An inclusive range of time: a whole day, or a single instant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period {
    pub first: Timestamp,
    pub last: Timestamp,
}

// The options that select a range of time.
#[derive(Args, Clone, Copy)]
pub struct PeriodOptions {
    /// Only from this time on, such as 10m (ago), 03:00, "yesterday 03:00" or 2026-03-01
    #[arg(long, value_name = "WHEN", value_parser = period, allow_hyphen_values = true)]
    pub since: Option<Period>,
    /// Only up to this time
    #[arg(long, value_name = "WHEN", value_parser = period, allow_hyphen_values = true)]
    pub until: Option<Period>,
}

impl PeriodOptions {
    /// The options that select a range of Unix time, whose ends may be open.
    pub fn of(range_ns: &Range<u64>) -> Self {
        let moment = |time_ns: u64| {
            let time = Timestamp::from_nanosecond(time_ns.into())
                .ok()
                .filter(|_| ![0, u64::MAX].contains(&time_ns))?;
            Some(Period { first: time, last: time })
        };
        Self { since: moment(range_ns.start), until: moment(range_ns.end) }
    }

    /// The range of Unix time, or `None` if neither end is given.
    pub fn range_ns(&self) -> Result<Option<Range<u64>>, Diagnostic> {
        let in_ns =
            |time: Timestamp| u64::try_from(time.as_nanosecond().max(1)).unwrap_or(u64::MAX);
        let start = self.since.map_or(0, |it| in_ns(it.first).min(u64::MAX - 1));
        let end = self.until.map_or(u64::MAX, |it| in_ns(it.last));
        if start >= end {
            return Err(Diagnostic::new(Code::RangeEmpty, "the range must end later than it starts")
                .cause("a time of day is one of today, and a span such as 10m is that long ago")
                .fix("write a range as in --since \"yesterday 23:50\" --until 00:10, or --since 2h --until 1h"));
        }
        Ok(self.since.or(self.until).map(|_| start..end))
    }
}

/// Parses `WHEN..WHEN`, of which either end may be left out, or a whole day.
pub fn range(text: &str) -> Result<PeriodOptions, &'static str> {
    let end = |text: &str| (!text.trim().is_empty()).then(|| period(text)).transpose();
    let (since, until) = text.split_once("..").unwrap_or((text, text));
    match (end(since)?, end(until)?) {
        (Some(since), Some(until)) if since.first < until.last => {
            Ok(PeriodOptions { since: Some(since), until: Some(until) })
        }
        (since, until) if since.is_some() != until.is_some() => Ok(PeriodOptions { since, until }),
        _ => Err("expected an earlier and a later time, such as 02:00..02:10, 20m..10m or 5m..now"),
    }
}

pub fn period(text: &str) -> Result<Period, &'static str> {
    parse_at(&text.trim().to_lowercase(), &Zoned::now()).ok_or(EXPECTED)
}

fn parse_at(text: &str, now: &Zoned) -> Option<Period> {
    let zone: &TimeZone = now.time_zone();
    let moment = |time: Timestamp| Some(Period { first: time, last: time });
    let local = |time: DateTime| zone.to_timestamp(time).ok();
    let day = |date: Date| {
        Some(Period { first: local(date.into())?, last: local(date.to_datetime(Time::MAX))? })
    };
    // An hour may have one digit.
    let on = |date: Date, time: &str| {
        let time: Time = time.parse().or_else(|_| format!("0{time}").parse()).ok()?;
        moment(local(date.to_datetime(time))?)
    };
    let ago = text.trim_start_matches('-').trim_end_matches("ago");
    match text {
        "now" => moment(now.timestamp()),
        "today" => day(now.date()),
        "yesterday" => day(now.date().yesterday().ok()?),
        _ if text.starts_with("yesterday ") => {
            on(now.date().yesterday().ok()?, text.rsplit(' ').next()?)
        }
        _ if text.starts_with("today ") => on(now.date(), text.rsplit(' ').next()?),
        _ if text.contains(':') => {
            let dated = text.parse().ok().or_else(|| local(text.parse().ok()?));
            dated.map_or_else(|| on(now.date(), text), moment)
        }
        _ if ago.contains('-') => day(text.parse().ok()?),
        _ => {
            let ago = units::parse_time(ago, Duration::ZERO..=Duration::MAX).ok()?;
            moment(now.timestamp().checked_sub(ago).ok()?)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_are_understood() {
        let now = "2026-03-02T10:00:00Z".parse::<Timestamp>().unwrap();
        let now = now.to_zoned(TimeZone::fixed(jiff::tz::offset(2)));
        let cases = [
            ("2h", "2026-03-02T08:00:00Z"),
            ("1 day ago", "2026-03-01T10:00:00Z"),
            ("-30m", "2026-03-02T09:30:00Z"),
            ("today", "2026-03-01T22:00:00Z"),
            ("yesterday", "2026-02-28T22:00:00Z"),
            ("09:15", "2026-03-02T07:15:00Z"),
            ("yesterday 3:00", "2026-03-01T01:00:00Z"),
            ("2026-01-05", "2026-01-04T22:00:00Z"),
            ("2026-01-05 14:00", "2026-01-05T12:00:00Z"),
            ("2026-01-05t14:00:01z", "2026-01-05T14:00:01Z"),
        ];
        for (text, expected) in cases {
            assert_eq!(parse_at(text, &now).unwrap().first.to_string(), expected, "{text}");
        }
        assert!(parse_at("today", &now).unwrap().last > now.timestamp());
        for text in ["", "soon", "2026-13-01", "25:00", "99999999999d"] {
            assert_eq!(parse_at(text, &now), None, "{text}");
        }
    }
}
