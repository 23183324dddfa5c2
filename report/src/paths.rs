//! Renumbers the stacks that have samples, and merges those that look alike to a format.

use std::hash::Hash;
use std::io;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use safeprof_recording::{Location, Profile, Sample};

/// Frames that stand under a second root, or a third.
const MAX_REPEATS: usize = 8_000_000;

/// A tree of steps, numbered so that a caller comes before what it calls.
pub struct Paths<K>(IndexSet<Step<K>, FxBuildHasher>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Step<K> {
    pub caller: Option<u32>,
    pub key: K,
}

impl<K: Copy + Eq + Hash> Paths<K> {
    pub fn new() -> Self {
        Self(IndexSet::default())
    }

    /// Gives each sample's last step.
    pub fn add(
        &mut self,
        profile: &Profile,
        samples: &[Sample],
        key: impl FnMut(Location) -> K,
    ) -> Vec<u32> {
        self.place(profile, samples, |_| None, key)
    }

    /// The same, with a step above each stack, such as its process.
    pub fn add_under_roots(
        &mut self,
        profile: &Profile,
        samples: &[Sample],
        mut root: impl FnMut(&Sample) -> K,
        key: impl FnMut(Location) -> K,
    ) -> io::Result<Vec<u32>> {
        let ends = self.place(profile, samples, |sample| Some(root(sample)), key);
        if ends.len() < samples.len() {
            return Err(io::Error::other(format!(
                "its threads repeat over {MAX_REPEATS} frames; narrow it with --pid or --thread"
            )));
        }
        Ok(ends)
    }

    /// Stops early if the roots have multiplied the stacks too much.
    fn place(
        &mut self,
        profile: &Profile,
        samples: &[Sample],
        mut root: impl FnMut(&Sample) -> Option<K>,
        mut key: impl FnMut(Location) -> K,
    ) -> Vec<u32> {
        let most = profile.stacks.iter().len() + MAX_REPEATS;
        let mut roots = FxHashMap::default();
        let (mut placed, mut unplaced) = (FxHashMap::default(), Vec::new());
        let place = |sample: &Sample| {
            let root = *roots
                .entry(sample.thread)
                .or_insert_with(|| root(sample).map(|key| self.step(None, key)));
            let mut current = root;
            for stack in profile.walk(sample.stack) {
                if let Some(&step) = placed.get(&(root, stack)) {
                    current = Some(step);
                    break;
                }
                unplaced.push(stack);
            }
            while let Some(stack) = unplaced.pop() {
                let step = self.step(current, key(profile.stacks[stack].location));
                placed.insert((root, stack), step);
                current = Some(step);
            }
            (placed.len() <= most).then(|| current.unwrap_or_default())
        };
        samples.iter().map_while(place).collect()
    }

    pub fn steps(&self) -> impl ExactSizeIterator<Item = Step<K>> + DoubleEndedIterator {
        self.0.iter().copied()
    }

    /// From what each step has itself to what it has with its callees.
    pub fn totals<T: Copy + std::ops::AddAssign>(&self, own: &[T]) -> Vec<T> {
        let mut totals = own.to_vec();
        for (at, step) in self.steps().enumerate().rev() {
            if let (Some(caller), total) = (step.caller, totals[at]) {
                totals[caller as usize] += total;
            }
        }
        totals
    }

    fn step(&mut self, caller: Option<u32>, key: K) -> u32 {
        self.0.insert_full(Step { caller, key }).0 as u32
    }
}
