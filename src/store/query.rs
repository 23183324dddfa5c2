//! Reads a range of time from a store, or from a single recording, as one recording.

use std::io::Read;
use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use safeprof_protocol::{Code, Diagnostic};
use safeprof_recording::records::Chunk;
use safeprof_recording::store::{Merger, SegmentName, summary_of};
use safeprof_recording::{Chunks, ReadError};

use super::Folder;
use crate::console::Progress;
use crate::host::clock;

/// Segments that are less than this far apart count as one stretch.
const NOTABLE_GAP_NS: u64 = 5_000_000_000;
/// About eight hours of two busy CPUs, which take about 1 GB of memory.
const MAX_BYTES_OF_A_REPORT: u64 = 48 << 20;
const MAX_LISTED_STRETCHES: usize = 4;
const MAX_NAMED_SEGMENTS: usize = 3;
/// The multiples of this, modulo 1, spread evenly and follow no rhythm that a job could have.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

/// A range of Unix time, and the most bytes of segments to read for it.
#[derive(Clone)]
pub struct Query {
    pub range_ns: Range<u64>,
    pub max_bytes: u64,
}

/// Receives the chunks of one segment at a time.
pub type Receiver<'a> = &'a mut dyn FnMut(Vec<Chunk>) -> Result<(), ReadError>;

/// What a query of a store has found, apart from the chunks.
pub struct Found {
    /// The part of the query's range from its first segment to its last.
    pub range_ns: Range<u64>,
    pub damaged_bytes: u64,
    pub flaws: Vec<Diagnostic>,
}

impl Query {
    pub const ALL_TIME: Range<u64> = 0..u64::MAX;

    /// A query for a report, of all time unless a range is given.
    pub fn of(range_ns: Option<Range<u64>>) -> Self {
        Self { range_ns: range_ns.unwrap_or(Self::ALL_TIME), max_bytes: MAX_BYTES_OF_A_REPORT }
    }

    pub fn run(
        &self,
        store: &Folder,
        progress: &Progress,
        receive: Receiver,
    ) -> Result<Found, Diagnostic> {
        let unreadable = |error: ReadError| {
            Diagnostic::new(
                Code::RecordingUnreadable,
                format!("cannot read {}", store.path.display()),
            )
            .cause(error)
            .fix("check the store's owner and mode, or choose a shorter range")
        };
        let all = store.segments().map_err(|error| unreadable(error.into()))?;
        let names: Vec<_> = all.iter().copied().filter(|it| it.overlaps(&self.range_ns)).collect();
        let covered = stretches(&names);
        let (Some(first), Some(last)) = (covered.first(), covered.last()) else {
            return Err(self.explain_no_data(store, &all));
        };
        let range_ns = first.start.max(self.range_ns.start)..last.end.min(self.range_ns.end);
        let bytes: u64 = names.iter().map(|&name| store.bytes_of(name)).sum();
        let share = self.max_bytes as f64 / bytes as f64;

        progress.stage(format!("Reading {}", store.path.display()));
        let (mut merger, mut damaged) = (Merger::new(self.range_ns.clone()), Vec::new());
        let (mut skipped, mut damaged_bytes, mut has_data) = (0, 0, false);
        for (index, &name) in names.iter().enumerate() {
            let file = match store.open_segment(name) {
                // The agent has just deleted it.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                    return Err(unreadable(error.into()));
                }
                opened => opened.map_err(ReadError::from),
            };
            let read = if (index as f64 * GOLDEN_RATIO).fract() >= share {
                skipped += 1;
                file.and_then(summary_of).map(|summary| (vec![merger.skip(&summary)], 0))
            } else {
                file.and_then(|file| merge(&mut merger, file))
            };
            let lost_bytes = match read {
                Ok((chunks, lost_bytes)) => {
                    has_data |= chunks.iter().any(|it| !it.intervals.is_empty());
                    receive(chunks).map_err(unreadable)?;
                    lost_bytes
                }
                // It has only just been created.
                Err(ReadError::Empty | ReadError::Damaged) if name.is_open => 0,
                Err(_) => store.bytes_of(name).max(1),
            };
            damaged.extend((lost_bytes > 0).then_some(name));
            damaged_bytes += lost_bytes;
        }
        receive(vec![merger.finish()]).map_err(unreadable)?;
        let flaws = [damage(&damaged), thinning(skipped, names.len()), gaps(&covered)];
        let flaws: Vec<_> = flaws.into_iter().flatten().collect();
        match flaws.first() {
            _ if has_data => Ok(Found { range_ns, damaged_bytes, flaws }),
            Some(flaw) if damaged_bytes > 0 => {
                Err(self.explain_no_data(store, &all).cause(&flaw.message))
            }
            _ => Err(self.explain_no_data(store, &all)),
        }
    }

    pub fn explain_no_data(&self, store: &Folder, all: &[SegmentName]) -> Diagnostic {
        let (Range { start, end }, covered) = (self.range_ns.clone(), stretches(all));
        let before = covered.iter().rev().find(|it| it.end <= start);
        let after = covered.iter().find(|it| it.start >= end);
        let cause = match (before, after) {
            _ if all.is_empty() => "no agent has recorded anything there yet".into(),
            _ if start > clock::unix_now_ns() => "that is in the future".into(),
            _ if covered.iter().any(|it| it.start < end && start < it.end) => {
                "the agent had only just started, or had just been killed".into()
            }
            (Some(before), Some(after)) => format!(
                "no agent was recording {}{}",
                describe_range(&(before.end..after.start)),
                last_words(store, all, before.end)
            ),
            (Some(before), None) => format!(
                "no agent has recorded since {}{}",
                describe_time(before.end),
                last_words(store, all, before.end)
            ),
            (None, _) => {
                "no agent was recording yet, or --keep or --max-size has deleted that time".into()
            }
        };
        let range = Some(describe_range(&self.range_ns)).filter(|it| !it.is_empty());
        let range = range.map(|it| format!(" {it}")).unwrap_or_default();
        let missing = Diagnostic::new(
            Code::RangeEmpty,
            format!("{} has no data{range}", store.path.display()),
        );
        match covered.is_empty() {
            true => missing.cause(cause).fix("start safeprof agent, and wait for a few seconds"),
            false => missing.cause(cause).fix_lines(list_coverage(&covered, start)),
        }
    }
}

/// Reads a single recording as if it were a store's only segment.
pub fn read_merged(
    recording: impl Read,
    range_ns: Range<u64>,
) -> Result<(Vec<Chunk>, u64), ReadError> {
    let mut merger = Merger::new(range_ns);
    let (mut chunks, damaged_bytes) = merge(&mut merger, recording)?;
    chunks.push(merger.finish());
    Ok((chunks, damaged_bytes))
}

/// Returns a segment's part of the merged recording, and the number of its damaged bytes.
fn merge(merger: &mut Merger, segment: impl Read) -> Result<(Vec<Chunk>, u64), ReadError> {
    let mut reader = Chunks::open(segment)?;
    let chunks = merger.add(reader.by_ref().collect::<Result<_, _>>()?);
    Ok((chunks.ok_or(ReadError::Damaged)?, reader.damaged_bytes()))
}

/// The stretches of time that segments cover, in order.
fn stretches(names: &[SegmentName]) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = names.iter().map(SegmentName::range_ns).collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, stretch| {
        let is_near = next.start < stretch.end.saturating_add(NOTABLE_GAP_NS);
        stretch.end = if is_near { stretch.end.max(next.end) } else { stretch.end };
        is_near
    });
    let now_ns = clock::unix_now_ns();
    ranges.into_iter().map(|it| it.start..it.end.min(now_ns.max(it.start))).collect()
}

/// Lists the stretches that are nearest to a time.
fn list_coverage(covered: &[Range<u64>], time_ns: u64) -> Vec<String> {
    let next = covered.partition_point(|it| it.start < time_ns);
    let from = next.saturating_sub(MAX_LISTED_STRETCHES / 2);
    let from = from.min(covered.len().saturating_sub(MAX_LISTED_STRETCHES));
    let listed = covered.iter().skip(from).take(MAX_LISTED_STRETCHES);
    let mut lines = vec!["choose a range with --since and --until; the store has data".to_owned()];
    lines.extend(listed.map(|it| format!("  {}", describe_range(it))));
    let more = covered.len().saturating_sub(MAX_LISTED_STRETCHES);
    lines.extend(
        (more > 0).then(|| format!("  and at {more} other times; safeprof view shows them")),
    );
    lines
}

/// The last warning in the segment before a gap, which often says why the agent stopped.
fn last_words(store: &Folder, all: &[SegmentName], gap_ns: u64) -> String {
    let warning = || {
        let &name = all.iter().rev().find(|it| it.range_ns().start < gap_ns)?;
        let chunks = Chunks::open(store.open_segment(name).ok()?).ok()?.map_while(Result::ok);
        chunks.flat_map(|it| it.diagnostics).filter(|it| it.severity != "note").last()
    };
    warning().map(|it| format!("; its last warning was: {}", it.message)).unwrap_or_default()
}

fn damage(names: &[SegmentName]) -> Option<Diagnostic> {
    let listed: Vec<_> = names.iter().take(MAX_NAMED_SEGMENTS).map(ToString::to_string).collect();
    let message = match names.len().checked_sub(1)? {
        0 => format!("a segment is damaged: {}", listed.concat()),
        _ => format!("{} segments are damaged, such as {}", names.len(), listed.join(", ")),
    };
    Some(
        Diagnostic::new(Code::RecordingDamaged, message)
            .fix("none is needed; the other segments are not affected"),
    )
}

fn thinning(skipped: usize, all: usize) -> Option<Diagnostic> {
    let message = format!("only {} of the range's {all} segments were read", all - skipped);
    (skipped > 0).then(|| Diagnostic::new(Code::RangeThinned, message))
}

fn gaps(covered: &[Range<u64>]) -> Option<Diagnostic> {
    let gaps = covered.windows(2).filter_map(|pair| Some(pair.first()?.end..pair.last()?.start));
    let longest = describe_range(&gaps.max_by_key(|gap| gap.end - gap.start)?);
    let message = match covered.len() - 2 {
        0 => format!("no agent was recording {longest}"),
        more => format!("no agent was recording {longest}, nor in {more} shorter gaps"),
    };
    Some(Diagnostic::new(Code::RangeHasGaps, message))
}

/// Such as "from 2026-03-01 03:00:00 to 03:10:00 CET", in local time. An open end is left out.
pub fn describe_range(range_ns: &Range<u64>) -> String {
    let (from, to) = (local(range_ns.start), local(range_ns.end));
    match *range_ns {
        Range { start: 0, end: u64::MAX } => String::new(),
        Range { start: 0, end } => format!("until {}", describe_time(end)),
        Range { start, end: u64::MAX } => format!("since {}", describe_time(start)),
        _ if from.date() == to.date() => {
            format!("from {} to {}", from.strftime("%F %T"), to.strftime("%T %Z"))
        }
        Range { end, .. } => format!("from {} to {}", from.strftime("%F %T"), describe_time(end)),
    }
}

fn describe_time(unix_ns: u64) -> String {
    local(unix_ns).strftime("%F %T %Z").to_string()
}

fn local(unix_ns: u64) -> jiff::Zoned {
    Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default().to_zoned(TimeZone::system())
}
