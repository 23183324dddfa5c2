//! The search for a module's separate debug file, and for its dwz, `.dwp` and `.dwo` files. This
//! only finds candidates: the worker checks that one matches the module.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, open};
use safeprof_protocol::broker::DebugPart;

use super::files::{as_path, open_debug_part, open_elf, open_program};
use super::root::{PATH_ONLY, Root};

pub const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

/// The path, build id and debug link of a module whose separate debug file is wanted.
pub struct DebugFileQuery<'a> {
    pub module: &'a [u8],
    pub build_id: &'a [u8],
    /// The name in the module's `.gnu_debuglink`.
    pub link: &'a [u8],
}

impl DebugFileQuery<'_> {
    /// Opens every candidate: first in the `--debug-dir` directories, then in the standard debug
    /// paths of each root.
    pub fn find(&self, roots: &[&Root], directories: &[PathBuf]) -> Vec<File> {
        let given = directories.iter().flat_map(|directory| self.paths_under(directory));
        let usual = self.standard_paths();
        let usual =
            roots.iter().flat_map(|root| usual.iter().filter_map(|path| root.resolve(path).ok()));
        let usual = usual.filter_map(|name| open_elf(&name, None).ok());
        given.filter_map(|path| open_program(&path)).chain(usual).collect()
    }

    fn standard_paths(&self) -> Vec<PathBuf> {
        let mut places = self.paths_under(Path::new(SYSTEM_DIRECTORY));
        if let Some((directory, link)) =
            as_path(self.module).parent().zip(as_path(self.link).file_name())
        {
            places.extend([directory.join(link), directory.join(".debug").join(link)]);
        }
        places
    }

    fn paths_under(&self, directory: &Path) -> Vec<PathBuf> {
        let mut places = Vec::new();
        if let [first, rest @ ..] = self.build_id {
            let rest = hexadecimal(rest);
            places.push(directory.join(format!(".build-id/{first:02x}/{rest}.debug")));
        }
        let module = as_path(self.module);
        let with_suffix = module.with_added_extension("debug");
        let names = [as_path(self.link), &with_suffix, module].map(Path::file_name);
        let mirrored = module.parent().and_then(|parent| parent.strip_prefix("/").ok());
        let mirrored = mirrored.filter(|path| path.iter().all(|step| step != ".."));
        for name in names.into_iter().flatten() {
            let both =
                [Some(directory.join(name)), mirrored.map(|path| directory.join(path).join(name))];
            for place in both.into_iter().flatten() {
                if !places.contains(&place) {
                    places.push(place);
                }
            }
        }
        places
    }
}

/// Like [`DebugFileQuery::find`], for a dwz, `.dwp` or `.dwo` file of the module at `module`.
pub fn find_part(
    module: &[u8],
    part: &DebugPart,
    roots: &[&Root],
    directories: &[PathBuf],
) -> Vec<File> {
    let package = [module.strip_suffix(b" (deleted)").unwrap_or(module), b".dwp"].concat();
    let (link, build_id) = match part {
        DebugPart::Shared { name, id } => (name, &id[..]),
        DebugPart::Package => (&package, &[][..]),
        DebugPart::Unit { name } => (name, &[][..]),
    };
    let (wanted, name) = (DebugFileQuery { module, build_id, link }, as_path(link));
    let under = |directory: &Path| {
        // Distributions keep dwz files in `.dwz`, some in a subdirectory for the architecture.
        let in_dwz =
            name.iter().skip_while(|step| *step != ".dwz").take_while(|step| *step != "..");
        wanted
            .paths_under(directory)
            .into_iter()
            .chain([directory.join(in_dwz.collect::<PathBuf>())])
    };
    let given = directories.iter().flat_map(|directory| under(directory));
    let given = given.filter_map(|path| open(path, PATH_ONLY, Mode::empty()).ok());
    // A relative name is relative to the directory of the file that refers to it.
    let usual = wanted.standard_paths();
    let beside = usual.iter().filter_map(|place| Some(place.parent()?.join(name)));
    let usual: BTreeSet<_> =
        beside.chain(usual.clone()).chain(under(SYSTEM_DIRECTORY.as_ref())).collect();
    let usual =
        roots.iter().flat_map(|root| usual.iter().filter_map(|path| root.resolve(path).ok()));
    given.chain(usual).filter_map(|name| open_debug_part(&name).ok()).collect()
}

pub fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_from_the_target_cannot_lead_out_of_a_directory() {
        let wanted = DebugFileQuery {
            module: b"/a/../../bin/x",
            build_id: &[0xab, 1],
            link: b"../../y.dbg",
        };
        let expected = ["/d/.build-id/ab/01.debug", "/d/y.dbg", "/d/x.debug", "/d/x"];
        assert_eq!(wanted.paths_under(Path::new("/d")), expected.map(PathBuf::from));
    }
}
