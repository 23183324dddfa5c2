//! The search for a module's program and debug file: under `--debug-dir`, on this host, in perf's
//! cache and on debuginfod servers. Only a file with the module's build id is used.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use safeprof_protocol::Diagnostic;
use safeprof_protocol::broker::{DebugPart, Unavailable};
use safeprof_protocol::naming::Identity;
use safeprof_recording::Module;
use walkdir::WalkDir;

use super::SymbolReader;
use super::debuginfod::{Artifact, Debuginfod};
use crate::broker::{
    DebugFileQuery, SYSTEM_DIRECTORY, find_part, hexadecimal, open_program, our_vdso,
};
use crate::cli;
use crate::console::Progress;
use crate::host::invoker;

pub const VDSO: &[u8] = b"[vdso]";
const MAX_VDSO_BYTES: u64 = 1 << 20;
/// The most directory entries that are searched for files with non-standard names.
const MAX_ENTRIES_SEARCHED: usize = 20_000;

/// The places to search.
#[derive(Default)]
pub struct Finder {
    pub directories: Vec<PathBuf>,
    /// Whether the module's own path, the system's debug files and perf's cache are tried too.
    looks_on_this_host: bool,
    servers: Option<Debuginfod>,
    /// The files under `directories`, once they have been searched.
    by_build_id: Option<HashMap<Vec<u8>, Vec<PathBuf>>>,
    pub progress: Progress,
    pub trouble: Option<String>,
}

impl Finder {
    pub fn new(options: &cli::Symbols, is_for_listings: bool) -> Result<Self, Diagnostic> {
        Ok(Self {
            directories: options.debug_dir.clone(),
            looks_on_this_host: is_for_listings || options.debuginfod,
            servers: options.debuginfod.then(Debuginfod::from_environment).transpose()?,
            ..Self::default()
        })
    }

    pub fn has_only_directories(&self) -> bool {
        !self.directories.is_empty() && !self.looks_on_this_host
    }

    pub fn server_warning(&self) -> Option<Diagnostic> {
        self.servers.as_ref()?.warning()
    }

    /// A file with source lines or, failing that, with symbols.
    pub fn debug_file(&mut self, module: &Module, worker: &SymbolReader) -> Option<File> {
        let with_lines = self.local(module, worker, |it| it.has_lines).ok();
        let downloaded = || self.download(module, Artifact::DebugInfo, worker);
        with_lines
            .or_else(downloaded)
            .or_else(|| self.local(module, worker, |it| it.has_names).ok())
    }

    /// The file with the machine code.
    pub fn program(&mut self, module: &Module, worker: &SymbolReader) -> Result<File, Unavailable> {
        self.local(module, worker, |it| it.has_code)
            .or_else(|why| self.download(module, Artifact::Executable, worker).ok_or(why))
    }

    /// The candidates for a dwz, `.dwp` or `.dwo` file, which the worker checks.
    pub fn part(&mut self, module: &Module, part: &DebugPart, attempt: u8) -> Option<File> {
        let mut directories = self.directories.clone();
        if self.looks_on_this_host {
            directories.push(SYSTEM_DIRECTORY.into());
            directories.extend(Path::new(&*module.path).parent().map(Into::into));
        }
        let found = find_part(module.path.as_bytes(), part, &[], &directories);
        match part {
            DebugPart::Shared { id, .. } if usize::from(attempt) == found.len() => {
                let shared = Module { path: module.path.clone(), build_id: id.as_slice().into() };
                // The worker is waiting for this file, so it cannot be asked to check it first.
                self.servers.as_mut()?.fetch(&shared, Artifact::DebugInfo, &self.progress, |_| None)
            }
            _ => found.into_iter().nth(attempt.into()),
        }
    }

    /// Call this when the worker has time again, after [`Self::part`].
    pub fn cache_parts(&mut self, worker: &SymbolReader) {
        let has_build_id =
            |file: &File, id: &[u8]| worker.identify(file).is_ok_and(|it| it.build_id == id);
        self.servers.iter_mut().for_each(|servers| servers.cache_if(has_build_id));
    }

    pub fn download(
        &mut self,
        module: &Module,
        artifact: Artifact,
        worker: &SymbolReader,
    ) -> Option<File> {
        // It could check no file, so each would be fetched only to be thrown away.
        if worker.has_failed() {
            self.trouble.get_or_insert(format!("the worker has failed before {}", module.path));
            return None;
        }
        let is_right =
            |file: &File| worker.identify(file).is_ok_and(|it| *it.build_id == *module.build_id);
        self.servers.as_mut()?.fetch(module, artifact, &self.progress, |it| Some(is_right(it)))
    }

    pub fn download_source(
        &mut self,
        module: &Module,
        path: &str,
        is_right: impl Fn(&File) -> bool,
    ) -> Option<File> {
        self.servers
            .as_mut()?
            .fetch(module, Artifact::Source(path), &self.progress, |it| Some(is_right(it)))
    }

    fn local(
        &mut self,
        module: &Module,
        worker: &SymbolReader,
        suits: fn(&Identity) -> bool,
    ) -> Result<File, Unavailable> {
        let (path, build_id) = (Path::new(&*module.path), &*module.build_id);
        if build_id.is_empty() {
            return Err(Unavailable::Gone);
        }
        let is_right = |file: &File| {
            worker.identify(file).is_ok_and(|it| it.build_id == build_id && suits(&it))
        };
        let wanted = DebugFileQuery { module: module.path.as_bytes(), build_id, link: &[] };
        let mut candidates = wanted.find(&[], &self.directories);
        if self.looks_on_this_host {
            let cached =
                ["elf", "debug", "vdso"].into_iter().filter_map(|name| perf_cache(build_id, name));
            let beside = [path.into(), path.with_added_extension("debug")]
                .into_iter()
                .filter(|it| it.is_absolute());
            candidates.extend(beside.chain(cached).filter_map(|path| open_program(&path)));
            candidates.extend((module.path.as_bytes() == VDSO).then(own_vdso).flatten());
            candidates.extend(wanted.find(&[], &[SYSTEM_DIRECTORY.into()]));
        }
        let searched = || {
            self.search(worker)
                .get(build_id)?
                .iter()
                .filter_map(|it| open_program(it))
                .find(is_right)
        };
        let missing = if path.is_file() { Unavailable::Replaced } else { Unavailable::Gone };
        candidates.into_iter().find(is_right).or_else(searched).ok_or(missing)
    }

    fn search(&mut self, worker: &SymbolReader) -> &HashMap<Vec<u8>, Vec<PathBuf>> {
        self.by_build_id.get_or_insert_with(|| {
            let mut found = HashMap::<_, Vec<_>>::new();
            for entry in self.directories.iter().flat_map(WalkDir::new).take(MAX_ENTRIES_SEARCHED) {
                let identified = entry.map_err(|error| error.to_string()).and_then(|entry| {
                    let identity =
                        open_program(entry.path()).map(|file| worker.identify(&file)).transpose();
                    let failed =
                        |error| format!("the worker failed on {}: {error}", entry.path().display());
                    Ok((identity.map_err(failed)?, entry.into_path()))
                });
                match identified {
                    Ok((Some(identity), path)) => {
                        found.entry(identity.build_id).or_default().push(path)
                    }
                    Ok((None, _)) => {}
                    Err(trouble) => drop(self.trouble.get_or_insert(trouble)),
                }
            }
            found
        })
    }
}

pub fn own_vdso() -> Option<File> {
    our_vdso(&mut { MAX_VDSO_BYTES }).ok()
}

/// The path of a file in perf's cache of the programs that it has seen.
pub fn perf_cache(build_id: &[u8], name: &str) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    let cache = invoker::directory("PERF_BUILDID_DIR", ".debug")?;
    Some(cache.join(format!(".build-id/{first:02x}/{}/{name}", hexadecimal(rest))))
}
