//! Sums a function's samples by source line and by address.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use safeprof_recording::{Function, FunctionKind, Id, Location, Profile, Sample, Stack};

use super::Shares;
use crate::{percent, rounded};

const MAX_CALLS: usize = 3;

/// Where the time in and under one function goes.
pub struct Tally {
    pub function: Id<Function>,
    pub samples: usize,
    /// Without the functions that are inlined into it.
    pub own: f64,
    pub total: f64,
    /// The keys are a line of the function, followed by lines of what is inlined there. So a line
    /// comes just before those that are nested in it.
    pub lines: BTreeMap<Vec<Place>, Sums>,
    /// For each address, also whether the function is only inlined there.
    pub addresses: BTreeMap<u64, (Sums, bool)>,
}

/// A line of a function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub function: Id<Function>,
    pub file: Option<Id<Arc<str>>>,
    pub line: u32,
}

/// The weight of one line or address.
#[derive(Clone, Default)]
pub struct Sums {
    own: f64,
    total: f64,
    samples: usize,
    calls: BTreeMap<Id<Function>, f64>,
    /// The line at which its function is declared, or 0.
    pub start_line: u32,
}

/// Under recursion, a sample counts for the innermost call.
pub fn of(profile: &Profile, samples: &[Sample], functions: &[Id<Function>]) -> Vec<Tally> {
    let mut by_stack = FxHashMap::<_, (f64, usize)>::default();
    for sample in samples {
        let (weight, count) = by_stack.entry(sample.stack).or_default();
        (*weight, *count) = (*weight + sample.weight, *count + 1);
    }
    let mut tallies: Vec<_> = functions.iter().map(|&function| Tally::new(function)).collect();
    for (stack, (weight, count)) in by_stack {
        let is_state =
            |it: &&Stack| profile.functions[it.location.function].kind == FunctionKind::State;
        let path: Vec<_> =
            profile.walk(stack).map(|it| &profile.stacks[it]).skip_while(is_state).collect();
        for tally in &mut tallies {
            if let Some(at) = path.iter().position(|it| it.location.function == tally.function) {
                tally.add(&path[..=at], weight, count);
            }
        }
    }
    tallies
}

impl Tally {
    fn new(function: Id<Function>) -> Self {
        let (lines, addresses) = Default::default();
        Self { function, samples: 0, own: 0.0, total: 0.0, lines, addresses }
    }

    /// `path` leads from the sampled code up to the function.
    fn add(&mut self, path: &[&Stack], weight: f64, count: usize) {
        let inlined = path.iter().rev().skip(1).take_while(|it| it.location.inlined).count();
        let (callees, frame) = path.split_at(path.len() - 1 - inlined);
        let callee = callees.last().map(|it| it.location.function);
        (self.samples, self.total) = (self.samples + count, self.total + weight);
        self.own += if path.len() == 1 { weight } else { 0.0 };

        let mut key = Vec::new();
        for (depth, level) in frame.iter().rev().enumerate() {
            let Location { function, file, line, start_line, .. } = level.location;
            key.push(Place { function, file, line });
            let sums = self.lines.entry(key.clone()).or_default();
            sums.start_line = start_line;
            sums.add(weight, count, (depth == inlined).then_some(callee));
        }
        if let Some(own) = frame.last().filter(|own| own.address != 0) {
            let (sums, is_inlined) = self.addresses.entry(own.address).or_default();
            sums.add(weight, count, Some(callee));
            *is_inlined = own.location.inlined;
        }
    }
}

impl Sums {
    /// `end` is `None` if the sample goes on into inlined code, and otherwise has what it calls.
    fn add(&mut self, weight: f64, count: usize, end: Option<Option<Id<Function>>>) {
        self.total += weight;
        match end {
            Some(Some(callee)) => *self.calls.entry(callee).or_default() += weight,
            Some(None) => (self.own, self.samples) = (self.own + weight, self.samples + count),
            None => {}
        }
    }

    pub fn merge(&mut self, other: &Self) {
        (self.own, self.total) = (self.own + other.own, self.total + other.total);
        self.samples += other.samples;
        other.calls.iter().for_each(|(&id, weight)| *self.calls.entry(id).or_default() += weight);
    }

    pub fn shares(&self, profile: &Profile, whole: f64) -> Shares {
        let mut calls: Vec<_> = self.calls.iter().collect();
        calls.sort_by(|a, b| b.1.total_cmp(a.1));
        Shares {
            self_pct: rounded(percent(self.own, whole)),
            total_pct: rounded(percent(self.total, whole)),
            samples: self.samples,
            calls: calls.iter().take(MAX_CALLS).map(|&(&id, _)| profile.label(id).into()).collect(),
            follows_gap: false,
        }
    }
}
