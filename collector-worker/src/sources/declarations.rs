//! Finds a function's declaration in DWARF. Its file distinguishes static functions of the same
//! name.

use std::collections::hash_map::Entry;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use gimli::{
    AttributeValue, DebugInfoOffset, Dwarf, DwarfFileType, DwoId, Unit, UnitHeader, UnitOffset,
    UnitRef,
};
use rustc_hash::FxHashMap;

use super::storage::Reader;

/// The limit on references to follow: from an inlined call to its function, and on to a declaration
/// in a class.
const MAX_LINKS: u8 = 8;

/// A function's linkage, and the file and line at which it is declared.
#[derive(Default)]
pub struct Declaration {
    pub is_external: bool,
    pub file: Option<String>,
    pub line: Option<u64>,
}

/// A resolver of declarations, with a cache of the DWARF units that references have led to.
pub struct Declarations<'a> {
    main: &'a Dwarf<Reader<'a>>,
    /// The unit headers of the main file and of the dwz file, each sorted by offset.
    headers: [Option<Vec<UnitHeader<Reader<'a>>>>; 2],
    units: FxHashMap<(bool, usize), Rc<Unit<Reader<'a>>>>,
    /// A split unit's file names are in its skeleton, which is in the main file.
    skeletons: Option<FxHashMap<DwoId, Unit<Reader<'a>>>>,
}

impl<'a> Declarations<'a> {
    pub fn new(main: &'a Dwarf<Reader<'a>>) -> Self {
        Self { main, headers: [None, None], units: FxHashMap::default(), skeletons: None }
    }

    pub fn of(&mut self, unit: UnitRef<Reader<'a>>, entry: UnitOffset) -> Option<Declaration> {
        let mut found = Declaration::default();
        self.follow(unit, entry, MAX_LINKS, &mut found).map(|()| found)
    }

    fn follow(
        &mut self,
        unit: UnitRef<Reader<'a>>,
        entry: UnitOffset,
        links_left: u8,
        found: &mut Declaration,
    ) -> Option<()> {
        let entry = unit.entry(entry).ok()?;
        found.is_external |= entry.has_attr(gimli::DW_AT_external);
        found.line = found.line.or_else(|| entry.attr(gimli::DW_AT_decl_line)?.udata_value());
        if let Some(AttributeValue::FileIndex(index)) = entry.attr_value(gimli::DW_AT_decl_file)
            && found.file.is_none()
            && !found.is_external
        {
            found.file = self.file(unit, index);
        }
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        let (is_shared, offset) = match origin.or(entry.attr_value(gimli::DW_AT_specification)) {
            _ if found.is_external => return Some(()),
            None => return Some(()),
            Some(AttributeValue::UnitRef(next)) => {
                return self.follow(unit, next, links_left.checked_sub(1)?, found);
            }
            Some(AttributeValue::DebugInfoRef(at)) => {
                (self.main.sup().is_some_and(|shared| std::ptr::eq(shared, unit.dwarf)), at)
            }
            Some(AttributeValue::DebugInfoRefSup(at)) => (true, at),
            Some(_) => return None,
        };
        let dwarf = if is_shared { self.main.sup()? } else { self.main };
        let other = self.unit_at(dwarf, is_shared, offset)?;
        let next = offset.to_unit_offset(&other.header)?;
        self.follow(other.unit_ref(dwarf), next, links_left.checked_sub(1)?, found)
    }

    fn unit_at(
        &mut self,
        dwarf: &Dwarf<Reader<'a>>,
        is_shared: bool,
        offset: DebugInfoOffset,
    ) -> Option<Rc<Unit<Reader<'a>>>> {
        let headers = self.headers.get_mut(usize::from(is_shared))?;
        let headers = headers.get_or_insert_with(|| unit_headers(dwarf).collect());
        let index = headers.partition_point(|it| it.offset().0 <= offset.0).checked_sub(1)?;
        let unit = match self.units.entry((is_shared, index)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(dwarf.unit(*headers.get(index)?).ok()?.into()),
        };
        Some(Rc::clone(unit))
    }

    fn file(&mut self, unit: UnitRef<Reader<'a>>, index: u64) -> Option<String> {
        if unit.dwarf.file_type == DwarfFileType::Main {
            return path_of(unit, index);
        }
        let skeletons = self.skeletons.get_or_insert_with(|| {
            let units = unit_headers(self.main).filter_map(|header| self.main.unit(header).ok());
            units.filter_map(|unit| Some((unit.dwo_id?, unit))).collect()
        });
        path_of(skeletons.get(&unit.dwo_id?)?.unit_ref(self.main), index)
    }
}

pub fn unit_headers<'a>(dwarf: &Dwarf<Reader<'a>>) -> impl Iterator<Item = UnitHeader<Reader<'a>>> {
    let mut units = dwarf.units();
    std::iter::from_fn(move || units.next().ok().flatten())
}

/// A source file's path with `..` resolved, since units in different directories reach the same
/// header by different paths.
pub fn path_of(unit: UnitRef<Reader>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let [directory, name] = [file.directory(header), Some(file.path_name())]
        .map(|text| text.and_then(|text| unit.attr_string(text).ok()));
    let pieces = [unit.comp_dir, directory, Some(name?)].into_iter().flatten();
    let joined: PathBuf = pieces.map(|piece| piece.to_string_lossy().into_owned()).collect();
    Some(resolved(&joined))
}

pub fn resolved(joined: &Path) -> String {
    let mut path = PathBuf::new();
    for step in joined.components() {
        match step {
            Component::ParentDir => drop(path.pop()),
            Component::CurDir => {}
            step => path.push(step),
        }
    }
    path.to_string_lossy().into_owned()
}
