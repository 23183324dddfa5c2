//! Looks up the source lines and inlined functions at an address in DWARF.

use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult};
use safeprof_protocol::broker::Unavailable::{Malformed, PartsMissing, TooLarge};

use super::declarations::{Declarations, path_of, resolved, unit_headers};
use super::parts::{FindPart, Parts};
use super::storage::{Reader, Storage};
use crate::elf::{Elf, Name, Result, demangle};
use crate::limits::Limits;

/// The estimated memory that addr2line keeps per compilation unit, with its abbreviations and line
/// header.
const UNIT_BYTES: u64 = 8 << 10;
const MAX_INLINED_FRAMES: usize = 64;
const MAX_PATH_BYTES: usize = 1024;

/// A module's DWARF, ready for lookups by address.
pub struct DebugInfo<'a> {
    context: Context<Reader<'a>>,
    declarations: Declarations<'a>,
    parts: Parts<'a>,
}

/// A function and a source line at an address: one level of inlining.
#[derive(Default)]
pub struct SourceLocation {
    /// The name's `file` is valid only if `is_declared`, which means that the declaration was
    /// found.
    pub function: Option<Name>,
    pub is_declared: bool,
    pub file: Option<String>,
    pub line: u32,
    pub start_line: u32,
}

impl DebugInfo<'_> {
    /// Loads a file's DWARF and runs `work` on it. Fails afterwards if a dwz, `.dwo` or `.dwp` file
    /// was needed and not found.
    pub fn with(
        file: &Elf,
        find: FindPart,
        limits: Limits,
        work: impl FnOnce(&mut DebugInfo) -> Result<()>,
    ) -> Result<()> {
        let storage = &Storage::default();
        let find = &mut |part, attempt| find(part, attempt);
        let mut parts = Parts { storage, find, limits, package: None, are_missing: false };
        let dwarf = Arc::new(parts.load(file)?);
        let units = unit_headers(&dwarf).chain(dwarf.sup().into_iter().flat_map(unit_headers));
        if (units.count() as u64).saturating_mul(UNIT_BYTES) > limits.free_memory() {
            return Err(TooLarge);
        }
        let context = Context::from_arc_dwarf(Arc::clone(&dwarf)).map_err(|_| Malformed)?;
        let mut info = DebugInfo { context, declarations: Declarations::new(&dwarf), parts };
        work(&mut info)?;
        if info.parts.are_missing { Err(PartsMissing) } else { Ok(()) }
    }

    /// The MD5 digest of a source file, if the compiler of the code at an address has recorded it.
    pub fn checksum(&self, address: u64, source: &str) -> Option<[u8; 16]> {
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
        let header = Some(unit.line_program.as_ref()?.header()).filter(|it| it.file_has_md5())?;
        let (wanted, mut indexes) =
            (Some(resolved(source.as_ref())), 0..=header.file_names().len() as u64);
        let index = indexes.find(|&index| path_of(unit, index) == wanted)?;
        Some(*header.file(index)?.md5()).filter(|digest| *digest != [0; 16])
    }

    /// The functions at an address, outermost first. A damaged unit gives none, and does not affect
    /// others.
    pub fn locations(&mut self, address: u64) -> Vec<SourceLocation> {
        let mut lookup = self.context.find_frames(address);
        let mut frames = loop {
            lookup = match lookup {
                LookupResult::Output(Ok(frames)) => break frames,
                LookupResult::Output(Err(_)) => return Vec::new(),
                LookupResult::Load { load, continuation } => {
                    continuation.resume(self.parts.split_unit(load))
                }
            };
        };
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads();
        let mut locations = Vec::new();
        while let Ok(Some(frame)) = frames.next() {
            if locations.len() == MAX_INLINED_FRAMES {
                locations.pop();
            }
            let mut function = frame.function.map(|name| demangle(name.name.slice()));
            let entry = unit.zip(frame.dw_die_offset).zip(function.as_mut());
            let entry = entry.filter(|(_, name)| name.may_be_ambiguous);
            let mut start_line = 0;
            let declared = entry.and_then(|((unit, entry), name)| {
                let declaration = self.declarations.of(unit, entry)?;
                start_line = declaration.line.and_then(|line| line.try_into().ok()).unwrap_or(0);
                name.file = declaration.file.filter(|path| !declaration.is_external && fits(path));
                // An inlined lambda has no other name.
                if name.text == "operator()" {
                    name.signature = declaration.line.map(|line| format!(":{line}"));
                }
                (declaration.is_external || name.file.is_some()).then_some(())
            });
            let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
            let (file, line) = (file.filter(|it| fits(it)).map(str::to_owned), line.unwrap_or(0));
            locations.push(SourceLocation {
                function,
                is_declared: declared.is_some(),
                file,
                line,
                start_line,
            });
        }
        let outermost = locations.pop();
        // An inlined function whose name is in a missing file is attributed to its caller.
        let inlined = locations.into_iter().rev().filter(|location| location.function.is_some());
        outermost.into_iter().chain(inlined).collect()
    }
}

fn fits(path: &str) -> bool {
    path.len() <= MAX_PATH_BYTES
}
