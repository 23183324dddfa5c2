//! Finds a source file, and decides whether it is the one that was compiled.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use md5::{Digest, Md5};
use safeprof_report::annotate::{Source, Status, WantedSource};

use crate::broker::open_plain;
use crate::symbols::{Artifact, Symbols};

const MAX_BYTES: u64 = 16 << 20;
const MAX_LINE_CHARACTERS: usize = 1000;
const TAB_COLUMNS: usize = 4;
/// A function's name stands within this many lines of where it is said to be declared.
const NAME_DISTANCE: usize = 3;
/// A recording may come from anyone, and a page may go to anyone. So a path in it leads only to a
/// file with one of these extensions, a script, or one of the C++ library's headers.
const EXTENSIONS: &str = "ada adb ads asm c c++ cc cjs cpp cppm cs cu cuh cxx d def f f03 f08 f90 f95 \
    for go h h++ hh hpp hs hxx inc inl ipp java jl js jsx kt l m mjs ml mm nim odin pas php pxd py pyx \
    rb rs s scala swift tcc tpp ts tsx v y zig";

/// A file that may be the wanted one.
struct Candidate {
    bytes: Vec<u8>,
    modified_ns: u64,
    /// Unlike the time of modification, this cannot be set back.
    changed_ns: u64,
    is_named_by_user: bool,
}

/// Returns the best candidate, and the reason for its status.
pub fn find(
    wanted: &WantedSource,
    directories: &[PathBuf],
    symbols: &mut Symbols,
) -> (Source, String) {
    let given = paths_under(directories, wanted.path).into_iter().map(|path| (path, true));
    let paths = given.chain([(wanted.path.into(), false)]);
    let candidates: Vec<_> =
        paths.filter_map(|(path, is_given)| Candidate::read(&path, is_given)).collect();
    let module = wanted.module.filter(|_| !candidates.is_empty());
    let checksum =
        module.and_then(|module| symbols.checksum(module, wanted.addresses, wanted.path));
    let judged = candidates.iter().map(|candidate| (candidate.judge(wanted, checksum), candidate));
    let best = judged.min_by_key(|((status, _), _)| *status);

    let is_sure = best.is_some_and(|((status, _), _)| status <= Status::Older);
    let served = wanted
        .module
        .filter(|_| !is_sure)
        .and_then(|it| symbols.download(it, Artifact::Source(wanted.path)));
    let (status, cause, lines) = match (served.and_then(|file| contents(&file)), best) {
        (Some(bytes), _) if checksum.is_none_or(|it| Md5::digest(&bytes) == it) => {
            (Status::Verified, "", lines_of(&bytes))
        }
        (_, Some(((Status::Changed, cause), _))) => (Status::Changed, cause, Vec::new()),
        (_, Some(((status, cause), file))) => (status, cause, lines_of(&file.bytes)),
        (_, None) => (
            Status::Missing,
            "there is no source file that you may read at that path, or under --source-dir",
            Vec::new(),
        ),
    };
    (Source { status, lines }, cause.into())
}

/// The path's tails under each directory, longest first.
fn paths_under(directories: &[PathBuf], path: &str) -> Vec<PathBuf> {
    let mut steps = Vec::new();
    for step in Path::new(path).components() {
        match step {
            Component::Normal(name) => steps.push(name),
            Component::ParentDir => drop(steps.pop()),
            _ => {}
        }
    }
    let tails = (0..steps.len()).map(|skipped| steps.iter().skip(skipped).collect::<PathBuf>());
    tails.flat_map(|tail| directories.iter().map(move |directory| directory.join(&tail))).collect()
}

impl Candidate {
    fn read(path: &Path, is_named_by_user: bool) -> Option<Self> {
        // The name that counts is the one at the end of all links.
        let path = path.canonicalize().ok()?;
        let file = open_plain(&path)?;
        let (status, bytes) = (file.metadata().ok()?, contents(&file)?);
        let is_source = match path.extension() {
            Some(its) => EXTENSIONS.split_whitespace().any(|known| its.eq_ignore_ascii_case(known)),
            None => bytes.starts_with(b"#!") || path.iter().any(|step| step == "c++"),
        };
        let [modified_ns, changed_ns] =
            [(status.mtime(), status.mtime_nsec()), (status.ctime(), status.ctime_nsec())].map(
                |(seconds, rest_ns)| {
                    seconds
                        .saturating_mul(1_000_000_000)
                        .saturating_add(rest_ns)
                        .try_into()
                        .unwrap_or(0)
                },
            );
        is_source.then_some(Self { bytes, modified_ns, changed_ns, is_named_by_user })
    }

    fn judge(&self, wanted: &WantedSource, checksum: Option<[u8; 16]>) -> (Status, &'static str) {
        let lines = lines_of(&self.bytes);
        let is_untouched = self.modified_ns.max(self.changed_ns) <= wanted.built_ns;
        match checksum {
            Some(digest) if Md5::digest(&self.bytes) == digest => (Status::Verified, ""),
            Some(_) => (Status::Changed, "its checksum is not the one in the debug information"),
            None if lines.len() < wanted.last_line as usize => {
                (Status::Changed, "it ends before a line that has samples")
            }
            None if is_untouched && !self.is_named_by_user => (Status::Older, ""),
            None if self.modified_ns > wanted.built_ns && !self.is_named_by_user => {
                (Status::Changed, "it was modified later than the program")
            }
            None if !wanted
                .declarations
                .iter()
                .all(|&(name, line)| declares(&lines, name, line)) =>
            {
                (
                    Status::Changed,
                    "a function is no longer at the line that the debug information gives",
                )
            }
            None => (
                Status::Unverified,
                "it is a copy, and the debug information has no checksum of it",
            ),
        }
    }
}

/// Only a plain identifier can be looked for. Closures and operators are taken on trust.
fn declares(lines: &[String], name: &str, line: u32) -> bool {
    let name = name.rsplit([':', '.']).next().unwrap_or(name);
    let mut near = lines
        .iter()
        .skip((line as usize).saturating_sub(NAME_DISTANCE + 1))
        .take(2 * NAME_DISTANCE + 1);
    !name.chars().all(|it| it.is_alphanumeric() || it == '_')
        || near.any(|text| text.contains(name))
}

fn contents(file: &File) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)
        .ok()
        .filter(|&length| length as u64 <= MAX_BYTES)?;
    Some(bytes)
}

fn lines_of(bytes: &[u8]) -> Vec<String> {
    let line = |text: &str| {
        let mut line = String::new();
        for character in text.chars().take(MAX_LINE_CHARACTERS) {
            match character {
                '\t' => line += &" ".repeat(TAB_COLUMNS - line.chars().count() % TAB_COLUMNS),
                other => line.push(other),
            }
        }
        line
    };
    String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').lines().map(line).collect()
}
