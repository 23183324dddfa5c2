//! Merges Python frames into a native stack, in place of the interpreter's C frames.
//!
//! Each call of the evaluator links an address on the C stack, its anchor, into Python's chain of
//! frames. The anchor must lie in an evaluator's frame in the sample, or else the thread has moved
//! on since.

use super::evidence::{Evidence, LateFrame};
use crate::unwind::Registers;

/// The classification of a native frame, which decides whether Python frames replace it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// A frame that is kept: it is outside the interpreter, or is worth seeing, like the GC.
    Foreign,
    /// The bytecode evaluator, `_PyEval_EvalFrameDefault`.
    Evaluator,
    /// Interpreter code without a symbol, which may be a split-off part of the evaluator.
    Unnamed,
    /// Any other interpreter function. It is hidden where Python code has called it.
    Internal,
}

/// A native user frame and its role.
#[derive(Clone, Copy)]
pub struct Native {
    /// The stack pointer, or `None` beyond the stack copy.
    pub sp: Option<u64>,
    pub role: Role,
    /// The number of entries in [`Walk::frames`] that it produced.
    pub frames: usize,
}

/// An unwound stack to merge into: its frame ids, innermost first, of which the last belong to
/// `natives`.
pub struct Walk<'a> {
    pub frames: &'a mut Vec<u32>,
    pub natives: &'a [Native],
    /// The registers of the frames that may be an evaluator, with their indexes in `natives`.
    pub evaluators: &'a [(usize, Registers)],
    /// The stack copy, which starts at the first native frame.
    pub stack: &'a [u8],
    pub is_whole: bool,
}

/// The Python frames that one call of the evaluator runs, innermost first.
#[derive(Debug)]
pub struct Group {
    pub anchor: u64,
    pub frames: Vec<LateFrame>,
}

impl Group {
    pub fn ids(&self) -> Vec<u32> {
        self.frames.iter().map(|frame| frame.id).collect()
    }
}

/// A group at the evaluator whose frame has its anchor.
pub struct Placed<'g> {
    index: usize,
    pub group: &'g Group,
    /// Whether the sample has an evaluator further out that the chain has passed over. The group
    /// then belongs to a nested interpreter, or to another stack at the same addresses, such as
    /// a greenlet's.
    pub is_stray: bool,
}

impl Role {
    /// Every role, indexed by its discriminant, which is used as the tag.
    pub const ALL: [Self; 4] = [Self::Foreign, Self::Evaluator, Self::Unnamed, Self::Internal];

    pub fn in_python(function: Option<&str>) -> Self {
        match function {
            None => Self::Unnamed,
            Some("_PyEval_EvalFrameDefault") => Self::Evaluator,
            Some("collect" | "gc_collect_main" | "_PyGC_Collect" | "PyGC_Collect" | "take_gil") => {
                Self::Foreign
            }
            Some(_) => Self::Internal,
        }
    }

    pub fn may_be_evaluator(self) -> bool {
        matches!(self, Self::Evaluator | Self::Unnamed)
    }
}

impl<'a> Walk<'a> {
    pub fn has_evaluator(&self) -> bool {
        self.natives.iter().any(|native| native.role == Role::Evaluator)
    }

    /// Whether the stack has frames beyond those whose registers and slots are known.
    pub fn is_cut(&self) -> bool {
        self.sure() < self.natives.len()
    }

    /// The frames that may be an evaluator, innermost first.
    pub fn candidates(&self) -> impl Iterator<Item = (Role, Evidence<'a>)> {
        let known = self.natives.iter().enumerate().take(self.sure());
        known.filter_map(|(index, native)| Some((native.role, self.evidence(index)?)))
    }

    /// The number of frames whose place on the stack is known. The last frame of a cut walk has no
    /// known end.
    fn sure(&self) -> usize {
        let known = self.natives.iter().take_while(|native| native.sp.is_some()).count();
        if self.is_whole && known == self.natives.len() { known } else { known.saturating_sub(1) }
    }

    /// Finds the evaluators of the groups, innermost first. From the first that contradicts the
    /// sample inwards, they were entered later and are left out.
    fn place<'g>(&self, groups: &'g [Group]) -> Vec<Placed<'g>> {
        let (sure, mut outer, mut is_stray) = (self.sure(), usize::MAX, false);
        let place = |group: &'g Group| {
            let above =
                self.natives.iter().take_while(|it| it.sp.is_some_and(|sp| sp <= group.anchor));
            let (index, native) = above.enumerate().last()?;
            let index = index.min(sure);
            let fits =
                index < outer && native.role.may_be_evaluator() || index == sure && outer >= sure;
            let mut passed_over = self.natives.iter().take(outer).skip(index + 1);
            is_stray |= index < sure && passed_over.any(|it| it.role == Role::Evaluator);
            outer = index;
            fits.then_some(Placed { index, group, is_stray })
        };
        let mut placed: Vec<_> = groups.iter().rev().map_while(place).collect();
        placed.reverse();
        placed
    }

    /// Merges `groups` in, and returns whether every evaluator got frames. `check` returns the frame
    /// ids to record for an evaluator, given its group and its sampled state, or `None` if it has none.
    pub fn merge(
        self,
        groups: &[Group],
        mut check: impl FnMut(Option<&Placed>, Option<Evidence>) -> Option<Vec<u32>>,
    ) -> bool {
        let (sure, placed) = (self.sure(), self.place(groups));
        let mut checked: Vec<Option<Vec<u32>>> = Vec::new();
        for (index, native) in self.natives.iter().enumerate().take(sure + 1) {
            let evidence = || self.evidence(index).filter(|_| index < sure);
            let mut here: Vec<_> = placed.iter().filter(|it| it.index == index).map(Some).collect();
            here.extend((here.is_empty() && native.role == Role::Evaluator).then_some(None));
            let ids: Vec<_> = here.into_iter().filter_map(|it| check(it, evidence())).collect();
            checked.push((!ids.is_empty()).then(|| ids.concat()));
        }
        let Some(outermost) = checked.iter().rposition(Option::is_some) else { return false };

        let count = self.natives.iter().map(|native| native.frames).sum();
        let own = self.frames.split_off(self.frames.len().saturating_sub(count));
        let mut own = own.as_slice();
        let (mut checked, mut is_whole) = (checked.into_iter(), true);
        for (index, native) in self.natives.iter().enumerate() {
            let its_frames = own.split_off(..native.frames).unwrap_or_default();
            let ids = checked.next().flatten();
            let has_frames = ids.is_some();
            self.frames.extend(ids.into_iter().flatten());
            if has_frames && index == sure {
                break;
            }
            let is_bare = native.role == Role::Evaluator && !has_frames;
            is_whole &= !is_bare;
            if is_bare || native.role == Role::Foreign || index > outermost {
                self.frames.extend(its_frames);
            }
        }
        is_whole
    }

    fn evidence(&self, index: usize) -> Option<Evidence<'a>> {
        let (_, registers) = self.evaluators.iter().find(|(at, _)| *at == index)?;
        let offset = |index: usize| {
            usize::try_from(self.natives.get(index)?.sp?.checked_sub(self.natives.first()?.sp?)?)
                .ok()
        };
        let slots = self.stack.get(offset(index)?..offset(index + 1)?)?;
        Some(Evidence { registers, slots, is_innermost: index == 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a role, and its frame has its index for an id and 100 bytes of stack.
    fn merged_if(
        is_kept: fn(&Placed) -> bool,
        roles: &str,
        is_whole: bool,
        groups: &[(u64, u32)],
    ) -> (Vec<u32>, bool) {
        let native = |(letter, sp)| {
            let role = Role::ALL["FEUM".find(letter).unwrap()];
            Native { sp: Some(sp), role, frames: 1 }
        };
        let natives: Vec<_> = roles.chars().zip((100..).step_by(100)).map(native).collect();
        let frame = |id| LateFrame { id, address: 0, code: Default::default() };
        let group = |&(anchor, id)| Group { anchor, frames: vec![frame(id)] };
        let groups: Vec<_> = groups.iter().map(group).collect();
        let mut frames = (0..natives.len() as u32).collect();
        let walk =
            Walk { frames: &mut frames, natives: &natives, evaluators: &[], stack: &[], is_whole };
        let is_whole = walk
            .merge(&groups, |placed, _| placed.filter(|it| is_kept(it)).map(|it| it.group.ids()));
        (frames, is_whole)
    }

    #[test]
    fn frames_go_where_their_evaluator_was_unless_they_contradict_the_sample() {
        let merged = |roles, is_whole, groups: &[_]| merged_if(|_| true, roles, is_whole, groups);
        let both = [(350, 71), (650, 72)];
        assert_eq!(merged("FMEFMUMF", true, &both), (vec![0, 71, 3, 72, 6, 7], true));
        assert_eq!(merged("FMEF", false, &both), (vec![0, 71, 72], true), "a cut stack goes on");
        assert_eq!(merged("FMEF", true, &[(50, 69), (150, 70), (350, 71)]), (vec![0, 71, 3], true));
        assert_eq!(merged("EMEF", true, &both[..1]), (vec![0, 71, 3], false), "one has returned");
        assert_eq!(merged("FMEMMMMF", true, &both), ((0..8).collect(), false));
        let reversed = [(650, 72), (350, 71)];
        assert_eq!(merged("FMEFMEF", true, &reversed), (vec![0, 71, 3, 4, 5, 6], false));
        assert_eq!(merged("FMEFMUF", true, &reversed), (vec![0, 71, 3, 4, 5, 6], true));
    }

    #[test]
    fn a_group_is_stray_from_an_evaluator_inwards_that_the_chain_does_not_have() {
        let merged =
            |roles, is_whole, groups: &[_]| merged_if(|it| !it.is_stray, roles, is_whole, groups);
        assert_eq!(merged("EMEMEF", true, &[(150, 71), (350, 72)]), ((0..6).collect(), false));
        assert_eq!(merged("EMEMEF", true, &[(150, 71), (550, 73)]), (vec![0, 2, 73, 5], false));
        assert_eq!(merged("EMEMEF", false, &[(150, 71), (900, 73)]), (vec![0, 2, 4, 73], false));
    }
}
