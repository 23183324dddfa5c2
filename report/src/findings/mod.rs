//! The few plain sentences with which a report opens. Each has a threshold, since no finding is
//! better than a weak one.

mod cpu;
mod host;
mod memory;
mod waits;

use safeprof_protocol::quoted;
use safeprof_recording::{Function, FunctionKind, Id, Profile, Stack};
use serde::Serialize;

use crate::collection::CollectionStats;
use crate::layout::fit;
use crate::{Analysis, Selection};

const MAX_FINDINGS: usize = 5;
const MAX_NAME_COLUMNS: usize = 72;
/// Libraries and namespaces that wait and allocate for their callers.
const SYSTEM_MODULES: [&str; 6] =
    ["libc.", "libc-", "libpthread", "ld-", "libstdc++", "libjemalloc"];
const SYSTEM_NAMESPACES: [&str; 6] = ["__", "std::", "core::", "alloc::", "<", "runtime."];

/// A sentence about the profile, with its figure.
#[derive(Serialize)]
pub struct Finding {
    /// `crash`, `throttled`, `function`, `kernel`, `wait`, `run-queue`, `memory` or `disk`.
    kind: &'static str,
    pub text: String,
    /// The command that shows more.
    pub command: String,
}

/// What findings are drawn from.
#[derive(Clone, Copy)]
struct Evidence<'a> {
    profile: &'a Profile,
    selection: &'a Selection<'a>,
    collection: &'a CollectionStats,
}

/// The findings, the most serious kind first.
pub fn of(profile: &Profile, selection: &Selection, collection: &CollectionStats) -> Vec<Finding> {
    let evidence = Evidence { profile, selection, collection };
    let shows = |analysis| selection.shows(profile, analysis).then_some(evidence);
    let single = [
        host::crash(evidence),
        host::throttling(evidence),
        shows(Analysis::Memory).and_then(memory::growth),
        shows(Analysis::Cpu).and_then(cpu::dominant_function),
    ];
    let others = [
        shows(Analysis::Wait).and_then(waits::run_queue),
        shows(Analysis::Io).and_then(host::busy_disk),
        shows(Analysis::Cpu).and_then(cpu::kernel),
    ];
    let waits = shows(Analysis::Wait).or(shows(Analysis::Io)).into_iter().flat_map(waits::longest);
    single
        .into_iter()
        .flatten()
        .chain(waits)
        .chain(others.into_iter().flatten())
        .take(MAX_FINDINGS)
        .collect()
}

impl Evidence<'_> {
    /// A command on the same samples. `flags` replace those of the filter that have their names.
    fn command(&self, subcommand: &str, flags: &[(&str, &str)], function: Option<&str>) -> String {
        let filter = self.selection.filter.map(|filter| filter.flags()).unwrap_or_default();
        let kept = filter.iter().filter(|(flag, _)| flags.iter().all(|(new, _)| new != flag));
        let all = kept.map(|(flag, value)| (*flag, value.as_str())).chain(flags.iter().copied());
        let arguments = self.selection.arguments.iter().map(String::as_str);
        let before_function = function.filter(|it| it.starts_with('-')).map(|_| "--");
        let words = ["safeprof", subcommand].into_iter().chain(arguments);
        quoted(words.chain(all.flat_map(<[_; 2]>::from)).chain(before_function).chain(function))
    }

    fn name(&self, function: Id<Function>) -> String {
        fit(self.profile.label(function), MAX_NAME_COLUMNS)
    }

    /// The innermost function of a stack that is the program's own, or else any of its user code.
    fn culprit(&self, stack: Id<Stack>) -> Option<Id<Function>> {
        let profile = self.profile;
        let all = profile.walk(stack).map(|it| profile.stacks[it].location.function);
        let user: Vec<_> =
            all.filter(|&it| profile.functions[it].kind == FunctionKind::User).collect();
        let is_own = |&&it: &&Id<Function>| {
            let (name, module) = (profile.name(it), profile.module_name(it).unwrap_or_default());
            !SYSTEM_MODULES.iter().any(|it| module.starts_with(it))
                && !SYSTEM_NAMESPACES.iter().any(|it| name.starts_with(it))
        };
        user.iter()
            .find(is_own)
            .or(user.first())
            .copied()
            .filter(|&it| !profile.name(it).starts_with('['))
    }
}
