//! Finds the functions that `--count-calls` names, in the target's programs and libraries.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use safeprof_procfs::maps;
use safeprof_protocol::naming::{Question, Reply};
use safeprof_protocol::{Diagnostic, TaskId};
use safeprof_recording::records::Probe;

use super::Pattern;
use crate::broker::{Member, Roots, mapped, open_program};
use crate::symbols::SymbolReader;
use crate::target::Target;

const MAX_FILES: usize = 4096;
const MAX_REPLIES: usize = 2048;
const USUAL_DIRECTORIES: &str =
    "/usr/local/lib:/usr/lib/ARCH-linux-gnu:/lib/ARCH-linux-gnu:/usr/lib64:/lib64:/usr/lib:/lib";

/// A function that matches a `--count-calls` pattern, with the file and offset for its uprobe.
pub struct Found {
    /// The indices of the patterns that it matches.
    pub patterns: Vec<usize>,
    pub file: Arc<File>,
    pub offset: u64,
    pub probe: Probe,
}

/// A search of ELF files for the `--count-calls` patterns. A sandboxed worker parses the files.
pub struct Finder {
    patterns: Vec<Pattern>,
    reader: SymbolReader,
    /// The device and inode of each file that has been searched.
    seen: BTreeSet<(u64, u64)>,
    pub found: Vec<Found>,
}

impl Finder {
    pub fn start(patterns: &[Pattern]) -> Result<Self, Diagnostic> {
        let (patterns, reader) = (patterns.to_vec(), SymbolReader::start()?);
        Ok(Self { patterns, reader, seen: BTreeSet::new(), found: Vec::new() })
    }

    /// Searches the modules that are named by a path, which can be probed before they are loaded.
    pub fn search_named_files(&mut self) {
        for (index, pattern) in self.patterns.clone().iter().enumerate() {
            if let Some(file) = pattern.module.as_ref().and_then(|it| open_program(it.as_ref())) {
                // The path may be a link to a file of another name.
                self.patterns[index].module = Some(path_of(&file).to_string_lossy().into());
            }
        }
        let paths: Vec<_> =
            self.patterns.iter().filter_map(Pattern::path).map(PathBuf::from).collect();
        paths.iter().filter_map(|path| open_program(path)).for_each(|file| drop(self.search(file)));
    }

    /// Searches a program and the libraries that it will probably load. A library that is missed
    /// here only gets its probes later.
    pub fn search_program(&mut self, path: &Path) {
        let mut files = Vec::from_iter(open_program(path));
        while let Some(file) = files.pop() {
            files.extend(self.search(file));
        }
    }

    pub fn search_process(&mut self, target: &Target, process: TaskId) {
        let Some(process) = Member::of(target, process) else { return };
        let maps = fs::read(process.path("maps")).unwrap_or_default();
        let (mut roots, mut tried) = (Roots::of(target), BTreeSet::new());
        roots.update(target, Some(&process));
        for mapping in maps::parse(&maps).filter(|it| it.is_executable() && it.inode != 0) {
            if tried.insert(mapping.inode)
                && let Ok(file) = mapped(&roots, Some(&process), mapping.path, mapping.inode)
            {
                self.search(file);
            }
        }
    }

    /// Searches one file, and returns the libraries that it is linked with.
    pub fn search(&mut self, file: File) -> Vec<File> {
        let identity = file.metadata().map(|it| (it.dev(), it.ino())).unwrap_or_default();
        if self.seen.len() >= MAX_FILES || !self.seen.insert(identity) {
            return Vec::new();
        }
        let (path, file, known) = (path_of(&file), Arc::new(file), self.found.len());
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let module = name.trim_end_matches(" (deleted)");
        let mut libraries = Vec::new();
        for (index, pattern) in self.patterns.iter().enumerate() {
            let pattern = match pattern.fits_module(module) {
                true => pattern.function.clone(),
                false if index == 0 => String::new(),
                false => continue,
            };
            let asked = self.reader.ask(&Question::Find { pattern }, &[&file]);
            for _ in asked.iter().flat_map(|()| 0..MAX_REPLIES) {
                match self.reader.reply() {
                    Ok(Reply::Function { name: function, address, offset }) => {
                        match self.found[known..].iter_mut().find(|it| it.offset == offset) {
                            Some(found) => found.patterns.push(index),
                            None => self.found.push(Found {
                                patterns: vec![index],
                                file: Arc::clone(&file),
                                offset,
                                probe: Probe {
                                    module: module.into(),
                                    function,
                                    address,
                                    ..Probe::default()
                                },
                            }),
                        }
                    }
                    Ok(Reply::Library { name, directories }) if index == 0 => {
                        libraries.extend(library(&name, &directories, &path));
                    }
                    Ok(Reply::Library { .. }) => {}
                    _ => break,
                }
            }
        }
        libraries
    }
}

fn path_of(file: &File) -> PathBuf {
    fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default()
}

/// Approximates the dynamic linker's search for a library that the file at `user` needs.
fn library(name: &str, its_directories: &str, user: &Path) -> Option<File> {
    let origin = user.parent()?.to_string_lossy();
    let directories = [
        std::env::var("LD_LIBRARY_PATH").unwrap_or_default(),
        its_directories.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin),
        USUAL_DIRECTORIES.replace("ARCH", std::env::consts::ARCH),
    ];
    let mut directories =
        directories.iter().flat_map(|list| list.split(':')).filter(|it| !it.is_empty());
    directories.find_map(|directory| open_program(&Path::new(directory).join(name)))
}
