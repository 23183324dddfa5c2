//! Finds a source file, and decides whether it is the one that was compiled.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use md5::{Digest, Md5};
use safeprof_report::annotate::{Source, Status, WantedSource};

use crate::broker::open_plain;
use crate::symbols::{Symbols, resolved_steps};

const MAX_BYTES: u64 = 16 << 20;
const MAX_LINES: usize = 500_000;
const MAX_LINE_CHARACTERS: usize = 1000;
const TAB_COLUMNS: usize = 4;
/// A function's name stands within this many lines of where it is said to be declared.
const NAME_DISTANCE: usize = 3;
/// A recording may come from anyone, and a page may go to anyone. So a path in it leads only to a
/// file with one of these extensions, a script, or one of the C++ library's headers.
const EXTENSIONS: &str = "ada adb ads asm c c++ cc cjs cpp cppm cs cu cuh cxx d def f f03 f08 f90 f95 \
    for go h h++ hh hpp hs hxx inc inl ipp java jl js jsx kt l m mjs ml mm nim odin pas php pxd py pyx \
    rake rb rs ru s scala swift tcc tpp ts tsx v y zig";

/// The places to look in, and what may be taken from them.
pub struct Search<'a> {
    pub directories: &'a [PathBuf],
    /// A page is passed on, so it takes no private file from a place that only the recording names.
    pub is_for_page: bool,
}

/// A file that may be the wanted one.
struct Candidate {
    bytes: Vec<u8>,
    origin: Origin,
}

/// Where a candidate comes from.
#[derive(Clone, Copy)]
enum Origin {
    /// The recorded path. Unlike the time of modification, that of change cannot be set back.
    Recorded {
        modified_ns: u64,
        changed_ns: u64,
    },
    SourceDirectory,
    Server,
}

impl Search<'_> {
    /// Returns the best candidate, and the reason for its status.
    pub fn find(&self, wanted: &WantedSource, symbols: &mut Symbols) -> (Source, &'static str) {
        let given = paths_under(self.directories, wanted.path).into_iter().map(|path| (path, true));
        let paths = given.chain([(wanted.path.into(), false)]);
        let checksum =
            wanted.module.and_then(|it| symbols.checksum(it, wanted.addresses, wanted.path));
        let judged = |candidate: Candidate| (candidate.judge(wanted, checksum), candidate.bytes);
        let local = paths.filter_map(|(path, is_given)| self.read(&path, is_given)).map(judged);
        let local = local.min_by_key(|((status, _), _)| *status);

        let is_sure = local.as_ref().is_some_and(|((status, _), _)| *status <= Status::Older);
        let served = |file: &File| {
            let judged = judged(Candidate { bytes: contents(file)?, origin: Origin::Server });
            (judged.0.0 != Status::Changed).then_some(judged)
        };
        let fetched = wanted.module.filter(|_| !is_sure).and_then(|module| {
            symbols.finder.download_source(module, wanted.path, |file| served(file).is_some())
        });
        let missing =
            "there is no source file that you may read at that path, or under --source-dir";
        let ((status, cause), bytes) = (fetched.and_then(|file| served(&file)).or(local))
            .unwrap_or(((Status::Missing, missing), Vec::new()));
        let lines = if status == Status::Changed { Vec::new() } else { lines_of(&bytes) };
        (Source { status, lines }, cause)
    }

    fn read(&self, path: &Path, is_given: bool) -> Option<Candidate> {
        // The name that counts is the one at the end of all links.
        let path = path.canonicalize().ok()?;
        let file = open_plain(&path)?;
        let (status, bytes) = (file.metadata().ok()?, contents(&file)?);
        let is_source = match path.extension() {
            Some(its) => EXTENSIONS.split_whitespace().any(|known| its.eq_ignore_ascii_case(known)),
            None => bytes.starts_with(b"#!") || path.to_string_lossy().contains("/include/c++/"),
        };
        let is_public = |step: &Path| {
            step.metadata().is_ok_and(|it| it.mode() & if it.is_dir() { 0o001 } else { 0o004 } != 0)
        };
        let may_be_shown = is_given
            || !self.is_for_page
            || std::env::current_dir()
                .is_ok_and(|here| here.parent().is_some() && path.starts_with(here))
            || path.ancestors().all(is_public);
        let origin = match is_given {
            true => Origin::SourceDirectory,
            false => Origin::Recorded {
                modified_ns: nanoseconds(status.mtime(), status.mtime_nsec()),
                changed_ns: nanoseconds(status.ctime(), status.ctime_nsec()),
            },
        };
        (is_source && may_be_shown).then_some(Candidate { bytes, origin })
    }
}

/// The path's tails under each directory, longest first.
fn paths_under(directories: &[PathBuf], path: &str) -> Vec<PathBuf> {
    let steps = resolved_steps(path);
    let tails = (0..steps.len()).map(|skipped| steps.iter().skip(skipped).collect::<PathBuf>());
    tails.flat_map(|tail| directories.iter().map(move |directory| directory.join(&tail))).collect()
}

impl Candidate {
    fn judge(&self, wanted: &WantedSource, checksum: Option<[u8; 16]>) -> (Status, &'static str) {
        match checksum {
            Some(digest) if Md5::digest(&self.bytes) == digest => return (Status::Verified, ""),
            Some(_) => {
                return (Status::Changed, "its checksum is not the one in the debug information");
            }
            None => {}
        }
        let lines = lines_of(&self.bytes);
        if lines.len() < wanted.last_line as usize {
            return (Status::Changed, "it ends before a line that has samples");
        }
        let is_sure = match self.origin {
            Origin::Recorded { modified_ns, .. } if modified_ns > wanted.built_ns => {
                return (Status::Changed, "it was modified later than the program");
            }
            Origin::Recorded { changed_ns, .. } => {
                changed_ns <= wanted.built_ns
                    && wanted.path.starts_with('/')
                    && is_built_here(wanted)
            }
            Origin::SourceDirectory => false,
            Origin::Server => true,
        };
        // A macro may have made the name, so this alone does not rule out a file that is sure.
        let has_moved =
            !wanted.declarations.iter().all(|&(name, line)| declares(&lines, name, line));
        let moved = "a function is not at the line that the debug information gives";
        match (is_sure, has_moved, self.origin) {
            (true, false, Origin::Server) => (Status::Verified, ""),
            (true, false, _) => (Status::Older, ""),
            (true, true, _) => (Status::Unverified, moved),
            (false, true, _) => (Status::Changed, moved),
            (false, false, _) => (
                Status::Unverified,
                "the debug information has no checksum of it, and its age proves nothing",
            ),
        }
    }
}

/// Times can be compared only on the host and in the container that still have the program.
fn is_built_here(wanted: &WantedSource) -> bool {
    wanted.module.filter(|_| wanted.is_compiled).is_none_or(|module| {
        let status = Path::new(&*module.path).metadata();
        status.is_ok_and(|it| nanoseconds(it.mtime(), it.mtime_nsec()) == wanted.built_ns)
    })
}

fn nanoseconds(seconds: i64, rest_ns: i64) -> u64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(rest_ns).try_into().unwrap_or(0)
}

/// Only a plain identifier can be looked for. Closures and operators are taken on trust.
fn declares(lines: &[String], name: &str, line: u32) -> bool {
    let name = name.rsplit([':', '.']).next().unwrap_or(name);
    // Go numbers its closures, as `func1`.
    let name = if name.starts_with("func") { "func" } else { name };
    let mut near = lines
        .iter()
        .skip((line as usize).saturating_sub(NAME_DISTANCE + 1))
        .take(2 * NAME_DISTANCE + 1);
    !name.chars().all(|it| it.is_alphanumeric() || it == '_')
        || near.any(|text| text.contains(name))
}

fn contents(mut file: &File) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind().ok()?;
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
    String::from_utf8_lossy(bytes)
        .trim_start_matches('\u{feff}')
        .lines()
        .take(MAX_LINES)
        .map(line)
        .collect()
}
