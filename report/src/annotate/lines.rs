//! Lays a function's samples out along its source text.

use std::collections::{BTreeMap, BTreeSet};

use safeprof_recording::{Id, Module, Profile};
use serde::Serialize;

use super::tally::{Place, Tally};
use super::{Files, Shares, Source, SourceRow, WantedSource};

/// The lines that are shown before a function's first sample, if its start is unknown, and after
/// its last.
const CONTEXT: u32 = 2;
/// A longer stretch without samples is left out. It is probably another function's.
const MAX_UNSAMPLED_LINES: u32 = 2000;
const MAX_ADDRESSES: usize = 16;
const MAX_FILES: usize = 256;

/// A line of the function, or of a function that is inlined into the row above it.
#[derive(Serialize)]
pub struct LineRow {
    /// How deeply it is inlined.
    pub depth: usize,
    pub function: String,
    pub file: Option<String>,
    /// 0 for code without a line.
    pub line: u32,
    pub text: Option<String>,
    #[serde(flatten)]
    pub shares: Shares,
}

/// The source files that have been asked for.
pub struct Sources<'a> {
    pub profile: &'a Profile,
    tallies: &'a [Tally],
    files: &'a mut dyn Files,
    known: BTreeMap<Key, Source>,
    used: BTreeSet<Key>,
}

/// Two builds may have different files at one path.
type Key = (String, Option<Id<Module>>);

pub fn rows(tally: &Tally, sources: &mut Sources) -> Vec<LineRow> {
    let profile = sources.profile;
    let mut row = |place: Place, depth, shares| {
        let file = place.file.map(|file| profile.strings[file].to_string());
        let text = file.as_ref().and_then(|file| sources.text(tally, file, place.line));
        LineRow {
            depth,
            function: profile.label(place.function).into(),
            file,
            line: place.line,
            text,
            shares,
        }
    };
    let (mut rows, mut previous) = (Vec::new(), None::<Place>);
    let sampled =
        tally.lines.iter().filter_map(|(key, sums)| Some((key.last()?, key.len() - 1, sums)));
    let context =
        |place: Place, lines: std::ops::Range<u32>| lines.map(move |line| Place { line, ..place });
    let after = |last: Option<Place>| {
        last.into_iter().flat_map(move |it| {
            context(it, it.line.saturating_add(1)..it.line.saturating_add(CONTEXT + 1))
        })
    };
    for (&place, depth, sums) in sampled {
        let mut unsampled = Vec::new();
        if depth == 0 && place.line > 0 {
            let is_near = |from: &u32| {
                (*from..=from.saturating_add(MAX_UNSAMPLED_LINES)).contains(&place.line)
            };
            let next =
                previous.filter(|it| it.file == place.file).map(|it| it.line + 1).filter(is_near);
            unsampled.extend(after(previous.filter(|_| next.is_none())));
            let start =
                Some(sums.start_line).filter(|&it| it > 0 && previous.is_none()).filter(is_near);
            unsampled.extend(context(
                place,
                next.or(start).unwrap_or(place.line.saturating_sub(CONTEXT))..place.line,
            ));
            previous = Some(place);
        }
        rows.extend(
            unsampled
                .into_iter()
                .map(|it| row(it, 0, Shares::default()))
                .filter(|it| it.text.is_some()),
        );
        rows.push(row(place, depth, sums.shares(profile, tally.total)));
    }
    rows.extend(
        after(previous).map(|it| row(it, 0, Shares::default())).filter(|it| it.text.is_some()),
    );
    rows
}

impl<'a> Sources<'a> {
    pub fn new(profile: &'a Profile, tallies: &'a [Tally], files: &'a mut dyn Files) -> Self {
        Self { profile, tallies, files, known: BTreeMap::new(), used: BTreeSet::new() }
    }

    /// A line of a file from which a part of `tally`'s function was compiled.
    pub fn text(&mut self, tally: &Tally, path: &str, line: u32) -> Option<String> {
        let index = line.checked_sub(1)? as usize;
        let key = (path.to_owned(), self.profile.functions[tally.function].module);
        if !self.known.contains_key(&key) && self.known.len() < MAX_FILES {
            let source = self.load(tally, &key);
            self.known.insert(key.clone(), source);
        }
        let text = self.known.get(&key)?.lines.get(index).cloned();
        self.used.insert(key);
        text
    }

    /// The files that were needed since the last call.
    pub fn take_used(&mut self) -> Vec<SourceRow> {
        let row = |key: Key| SourceRow { status: self.known[&key].status, file: key.0 };
        std::mem::take(&mut self.used).into_iter().map(row).collect()
    }

    fn load(&mut self, tally: &Tally, (path, module): &Key) -> Source {
        let profile = self.profile;
        let of_module =
            self.tallies.iter().filter(|it| profile.functions[it.function].module == *module);
        let places =
            of_module.flat_map(|it| &it.lines).filter_map(|(key, sums)| Some((key.last()?, sums)));
        let places: Vec<_> = places
            .filter(|(it, _)| it.file.is_some_and(|it| *profile.strings[it] == **path))
            .collect();
        let declared = places.iter().filter(|(_, sums)| sums.start_line > 0);
        let declared: BTreeSet<_> =
            declared.map(|(it, sums)| (profile.name(it.function), sums.start_line)).collect();
        // Interpreted code has no build, so the start of the recording stands in for it.
        let modified_ns = module.and_then(|it| profile.modified_ns.get(&it)).copied();
        self.files.source(&WantedSource {
            path,
            module: module.map(|it| &profile.modules[it]),
            addresses: &tally.addresses.keys().copied().take(MAX_ADDRESSES).collect::<Vec<_>>(),
            is_compiled: modified_ns.is_some()
                || module.is_some_and(|it| !profile.modules[it].build_id.is_empty()),
            built_ns: modified_ns
                .or(profile.start.as_ref().map(|start| start.to_unix_ns(start.time_ns)))
                .unwrap_or(0),
            is_own: tally
                .lines
                .keys()
                .any(|key| key[0].file.is_some_and(|it| *profile.strings[it] == **path)),
            last_line: places.iter().map(|(it, _)| it.line).max().unwrap_or(0),
            declarations: declared.into_iter().collect(),
        })
    }
}
