//! Resolves frames to functions, and builds the profile's stacks with inlined functions expanded.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::disambiguate::{self, Qualifier};
use crate::limits::{MAX_NAME_BYTES, MAX_STACK_DEPTH, MemoryQuota};
use crate::records::FrameKind;
use crate::table::Interner;
use crate::{Function, FunctionKind, Id, Location, Module, ReadError, Stack, Table, records};

/// The id of an interned string.
pub type Text = Id<Arc<str>>;

pub const UNKNOWN: &str = "[unknown]";
/// The pseudo-function for an amount that the kernel counted but no sample accounts for.
pub const NOT_SAMPLED: &str = "[not sampled]";
const TOO_DEEP: &str = "[stack too deep]";
const UNWIND_FAILED: &str = "[unwinding failed]";
const READ_LATE: &str = "[read late]";

/// A [`records::Frame`] with its ids resolved.
pub struct Frame {
    pub kind: FrameKind,
    pub module: Option<Id<Module>>,
    pub name: Option<Text>,
    pub address: u64,
    pub function_start: u64,
    pub qualifier: Qualifier,
}

/// A [`records::Line`] with its ids resolved.
#[derive(Clone, Copy, Default)]
pub struct Line {
    pub function: Option<Text>,
    pub file: Option<Text>,
    pub line: u32,
    pub start_line: u32,
    pub qualifier: Option<Qualifier>,
}

/// A function's identity before functions of the same name are disambiguated.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Named {
    name: Text,
    module: Option<Id<Module>>,
    kind: FunctionKind,
    has_symbol: bool,
}

/// The profile's tables of strings, modules, functions and stacks, while they are being built.
#[derive(Default)]
pub struct Symbols {
    pub strings: Interner<Arc<str>>,
    pub modules: Interner<Module>,
    pub functions: Interner<Function>,
    pub stacks: Table<Stack>,
}

impl Symbols {
    pub fn text(&mut self, text: &str, quota: &mut MemoryQuota) -> Result<Text, ReadError> {
        let text = shorten(text);
        quota.spend::<u8>(text.len())?;
        self.strings.intern(text.into(), quota)
    }

    pub fn module(
        &mut self,
        module: &records::Module,
        quota: &mut MemoryQuota,
    ) -> Result<Id<Module>, ReadError> {
        let (path, build_id) = (shorten(&module.path).into(), module.build_id.as_slice().into());
        self.modules.intern(Module { path, build_id }, quota)
    }

    /// Returns the locations of each frame, outermost first. Every frame gets at least one.
    pub fn locations<'a>(
        &mut self,
        frames: impl Iterator<Item = (&'a Frame, &'a [Line])> + Clone,
        quota: &mut MemoryQuota,
    ) -> Result<Vec<Vec<Location>>, ReadError> {
        // Debug information is more reliable than the symbol table about a function's source file.
        // What it says of one address also applies to the symbol's addresses that have no lines.
        let symbol = |frame: &Frame| (frame.module, frame.name, frame.qualifier);
        let declared = frames
            .clone()
            .filter_map(|(frame, lines)| Some((symbol(frame), declared(frame, lines)?)));
        let declared: HashMap<_, _> = declared.collect();

        let (mut all, mut qualifiers) = (Vec::new(), HashMap::<_, BTreeSet<_>>::new());
        for (frame, lines) in frames {
            let own = self::declared(frame, lines).or(declared.get(&symbol(frame)).copied());
            let functions =
                self.functions_at(frame, own.unwrap_or(frame.qualifier), lines, quota)?;
            for &(named, qualifier, _) in &functions {
                qualifiers.entry(named).or_default().insert(qualifier);
            }
            all.push(functions);
        }
        let resolve = |(named, all)| (named, disambiguate::resolve(&all, &self.strings.table));
        let resolved: HashMap<_, _> = qualifiers.into_iter().map(resolve).collect();
        let mut locate = |(depth, (named, qualifier, line)): (usize, (Named, Qualifier, Line))| {
            let found = resolved.get(&named).and_then(|it| it.get(&qualifier));
            let (qualifier, suffix) = found.map_or((qualifier, ""), |(it, suffix)| (*it, suffix));
            let function = self.function(named, qualifier, suffix, quota)?;
            let Line { file, line, start_line, .. } = line;
            Ok(Location { function, inlined: depth > 0, file, line, start_line })
        };
        all.into_iter().map(|it| it.into_iter().enumerate().map(&mut locate).collect()).collect()
    }

    fn functions_at(
        &mut self,
        frame: &Frame,
        own: Qualifier,
        lines: &[Line],
        quota: &mut MemoryQuota,
    ) -> Result<Vec<(Named, Qualifier, Line)>, ReadError> {
        let (kind, marker) = match frame.kind {
            FrameKind::User => (FunctionKind::User, None),
            FrameKind::Kernel => (FunctionKind::Kernel, None),
            FrameKind::TooDeep => (FunctionKind::Marker, Some(TOO_DEEP)),
            FrameKind::UnwindFailed => (FunctionKind::Marker, Some(UNWIND_FAILED)),
            FrameKind::ReadLate => (FunctionKind::State, Some(READ_LATE)),
        };
        if let Some(marker) = marker {
            let named =
                Named { name: self.text(marker, quota)?, module: None, kind, has_symbol: true };
            return Ok(vec![(named, Qualifier::default(), Line::default())]);
        }
        let no_source = [Line::default()];
        let lines = if lines.is_empty() { &no_source } else { lines };
        quota.spend::<(Named, Qualifier, Line, Location)>(lines.len())?;
        let function = |(depth, line): (usize, &Line)| {
            let (name, qualifier) = match line.function {
                Some(name) => (name, line.qualifier.unwrap_or_default()),
                None if depth > 0 => (self.text(UNKNOWN, quota)?, Qualifier::default()),
                None => (self.name_of(frame, quota)?, own),
            };
            let has_symbol = line.function.or(frame.name).is_some();
            Ok((Named { name, module: frame.module, kind, has_symbol }, qualifier, *line))
        };
        lines.iter().enumerate().map(function).collect()
    }

    /// The stack in which `caller` has called the code at a location and an address.
    pub fn call(
        &mut self,
        mut caller: Option<Id<Stack>>,
        (location, address): (Location, u64),
        quota: &mut MemoryQuota,
    ) -> Result<Id<Stack>, ReadError> {
        if caller.is_some_and(|caller| self.stacks[caller].depth >= MAX_STACK_DEPTH) {
            let location = self.marker(TOO_DEEP, quota)?;
            let marker = Stack { caller: None, location, address: 0, cut: true, depth: 1 };
            caller = Some(self.stacks.push(marker, quota)?);
        }
        let outer = caller.map(|caller| self.stacks[caller]);
        let is_marker = self.functions.table[location.function].kind == FunctionKind::Marker;
        let cut = is_marker || outer.is_some_and(|outer| outer.cut);
        let depth = outer.map_or(1, |outer| outer.depth + 1);
        self.stacks.push(Stack { caller, location, address, cut, depth }, quota)
    }

    fn name_of(&mut self, frame: &Frame, quota: &mut MemoryQuota) -> Result<Text, ReadError> {
        match (frame.name, frame.module) {
            (Some(name), _) => Ok(name),
            (None, Some(module)) => {
                let module = self.modules.table[module].base_name();
                self.text(&format!("{module}+{:#x}", frame.function_start), quota)
            }
            (None, None) => self.text(UNKNOWN, quota),
        }
    }

    fn marker(&mut self, name: &str, quota: &mut MemoryQuota) -> Result<Location, ReadError> {
        self.pseudo_frame(name, FunctionKind::Marker, quota)
    }

    /// The location of a pseudo-function such as `[sleeping]`.
    pub fn pseudo_frame(
        &mut self,
        name: &str,
        kind: FunctionKind,
        quota: &mut MemoryQuota,
    ) -> Result<Location, ReadError> {
        let name = self.text(name, quota)?;
        let named = Named { name, module: None, kind, has_symbol: true };
        let function = self.function(named, Qualifier::default(), "", quota)?;
        Ok(Location { function, inlined: false, file: None, line: 0, start_line: 0 })
    }

    fn function(
        &mut self,
        Named { name, module, kind, has_symbol }: Named,
        Qualifier { signature, file, .. }: Qualifier,
        suffix: &str,
        quota: &mut MemoryQuota,
    ) -> Result<Id<Function>, ReadError> {
        let label = match suffix {
            "" => name,
            _ => self.text(&[&self.strings.table[name], suffix].concat(), quota)?,
        };
        let function =
            Function { label, name, signature, private_to: file, module, kind, has_symbol };
        self.functions.intern(function, quota)
    }
}

fn shorten(text: &str) -> &str {
    text.get(..text.floor_char_boundary(MAX_NAME_BYTES)).unwrap_or_default()
}

/// The frame's own qualifier, with the file that its outermost line gives.
fn declared(frame: &Frame, lines: &[Line]) -> Option<Qualifier> {
    let Qualifier { file, .. } = lines.first().filter(|line| line.function.is_none())?.qualifier?;
    Some(Qualifier { signature: frame.qualifier.signature, file, is_clone: false })
}
