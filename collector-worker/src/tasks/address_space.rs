//! The executable mappings of one process.

use std::rc::Rc;

use crate::modules::{Mapping, ModuleId};

/// At this limit, anonymous mappings are dropped. If that frees nothing, new mappings are ignored.
const MAX_MAPPINGS: usize = 16_384;

/// A process's executable mappings, sorted and disjoint. Clones are copy-on-write, so a fork is
/// cheap.
#[derive(Clone, Default)]
pub struct AddressSpace(Rc<Vec<Mapping>>);

impl AddressSpace {
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let index = self.0.partition_point(|mapping| mapping.end <= address);
        self.0.get(index).filter(|mapping| mapping.start <= address)
    }

    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.0.iter()
    }

    /// Whether `new` overlaps the code of a different, file-backed module.
    pub fn replaces_a_file(&self, new: &Mapping) -> bool {
        let first = self.0.partition_point(|old| old.end <= new.start);
        let mut covered = self.0.iter().skip(first).take_while(|old| old.start < new.end);
        covered.any(|old| ![ModuleId::ANONYMOUS, new.module].contains(&old.module))
    }

    /// Whether none of the file-backed mappings in `now` is known here, as after an `exec`.
    pub fn has_nothing_of(&self, now: &[Mapping]) -> bool {
        let mut files = now.iter().filter(|new| new.module != ModuleId::ANONYMOUS).peekable();
        let stays =
            |new: &Mapping| self.find(new.start).is_some_and(|old| old.module == new.module);
        !self.0.is_empty() && files.peek().is_some() && !files.any(stays)
    }

    /// Adds a mapping. perf does not report `munmap`, so a mapping lasts until another overlaps it.
    pub fn insert(&mut self, new: Mapping) {
        let is_known = self.find(new.start).is_some_and(|old| {
            (old.module, old.to_offset) == (new.module, new.to_offset) && new.end <= old.end
        });
        if is_known || new.start >= new.end {
            return;
        }
        let mappings = Rc::make_mut(&mut self.0);
        if mappings.len() >= MAX_MAPPINGS {
            mappings.retain(|mapping| mapping.module != ModuleId::ANONYMOUS);
            if mappings.len() >= MAX_MAPPINGS {
                return;
            }
        }
        let first = mappings.partition_point(|old| old.end <= new.start);
        let beyond = mappings.partition_point(|old| old.start < new.end);
        let covered = mappings.get(first..beyond).unwrap_or_default();
        let before = covered.first().map(|&old| Mapping { end: new.start, ..old });
        let after = covered.last().map(|&old| Mapping { start: new.end, ..old });
        let pieces = [before, Some(new), after].into_iter().flatten();
        mappings.splice(first..beyond, pieces.filter(|piece| piece.start < piece.end));
    }

    /// The number of mappings, divided by the number of processes that share them.
    pub fn weight(&self) -> usize {
        self.0.len() / Rc::strong_count(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::fixtures::seeded())]

        #[test]
        fn the_latest_mapping_wins_and_a_fork_keeps_its_own(
            ranges in prop::collection::vec((0..60u64, 0..20u64, 0..3u64), 1..30),
        ) {
            let mappings: Vec<_> = ranges.iter().map(|&(start, length, to_offset)| {
                Mapping { start, end: start + length, to_offset, module: ModuleId::ANONYMOUS }
            }).collect();
            let mut space = AddressSpace::default();
            let forks: Vec<_> = mappings.iter().map(|&mapping| {
                space.insert(mapping);
                space.clone()
            }).collect();
            for (last, fork) in forks.iter().enumerate() {
                for address in 0..80 {
                    let latest = mappings[..=last].iter().rfind(|each| each.contains(address));
                    let offset = |mapping: &Mapping| mapping.to_offset;
                    prop_assert_eq!(fork.find(address).map(offset), latest.map(offset));
                }
            }
        }
    }
}
