//! Adds the interpreted frames of one process to its samples, without stopping it.

use super::check::{Evidence, Owners, Running};
use super::functions::Functions;
use super::splice::{Interpreted, Native, splice};
use super::{Interpreter, Role, Runs, Visited};
use crate::event::Sample;
use crate::limits::Limits;
use crate::output::Tables;
use crate::runtimes::callers::{Callers, Seen};
use crate::runtimes::{ATTEMPTS, Walk, is_fresh, was_found_blocked};

pub struct Process<I> {
    reader: I,
    functions: Functions,
    owners: Owners,
    callers: Callers,
    /// Whether a stack has shown that the interpreter's entry has a symbol.
    has_named_entry: bool,
}

impl<I: Interpreter> Process<I> {
    pub fn new(reader: I) -> Self {
        let (functions, owners, callers) = Default::default();
        Self { reader, functions, owners, callers, has_named_entry: false }
    }

    pub fn add_frames(
        &mut self,
        walk: Walk,
        visited: &[Visited],
        limits: Limits,
        tables: &mut Tables,
    ) {
        if limits.free_memory() == 0 || self.functions.is_large() {
            (self.functions, self.callers) = Default::default();
        }
        let has_entry = visited.iter().any(|it| it.role.is_entry());
        self.has_named_entry |= has_entry;
        let is_running = has_entry || visited.iter().any(|it| it.role.runs_code());
        let late = is_fresh(&walk.sample.head).then(|| self.read(walk.sample, visited, tables));
        let (late, evidence) = (late.flatten(), Evidence::of(visited, I::FRAME_REGISTER));
        // A blocked thread has not moved.
        let is_still =
            was_found_blocked(&walk.sample.head) && (is_running || !self.has_named_entry);
        let interpreted = match late {
            Some(late) => self.check(&late, &evidence, (is_still, is_running), tables),
            None if is_running => self.check(&[], &evidence, (false, true), tables),
            None => None,
        };
        if let Some(mut interpreted) = interpreted {
            interpreted.counts_from_outside &= walk.is_whole;
            self.merge(walk, visited, interpreted);
        }
    }

    fn read(
        &mut self,
        sample: &Sample,
        visited: &[Visited],
        tables: &mut Tables,
    ) -> Option<Vec<Running>> {
        let registers: Vec<_> = visited.iter().filter_map(|it| it.registers).collect();
        (0..ATTEMPTS).find_map(|_| {
            self.reader.memory().forget();
            let mut running: Vec<Running> = Vec::new();
            for frame in self.reader.frames(sample, &registers)? {
                match frame.runs {
                    Runs::Bytecode { object, pointer } => {
                        let code = self.functions.read(&mut self.reader, object)?;
                        let (address, is_entry) = (frame.address, frame.is_entry);
                        running.push(Running { address, code, pointer, is_entry });
                    }
                    Runs::Builtin { start, name } => {
                        self.functions.add_builtin(start, name, tables)
                    }
                    Runs::Nothing => {}
                }
            }
            Some(running)
        })
    }

    /// `None` if nothing shows that the thread was running interpreted code.
    fn check(
        &mut self,
        late: &[Running],
        evidence: &Evidence,
        (is_still, is_running): (bool, bool),
        tables: &mut Tables,
    ) -> Option<Interpreted> {
        let Self { reader, functions, owners, callers, .. } = self;
        let as_read = late.first().filter(|_| is_still).map(|frame| (0, frame.pointer));
        let confirmed = evidence.confirm(late, owners).or(as_read);
        let seen = |(depth, frame): (usize, &Running)| {
            let pointer = confirmed.filter(|it| it.0 == depth).map_or(frame.pointer, |it| it.1);
            let id = functions.frame(reader, (&frame.code, pointer), tables)?;
            Some(Seen { key: (frame.address, frame.code.start), id, is_entry: frame.is_entry })
        };
        let seen: Vec<_> =
            late.iter().enumerate().map(seen).collect::<Option<_>>().unwrap_or_default();
        callers.learn(seen.iter().copied());
        let groups_from = |depth| {
            let groups = seen.get(depth..).unwrap_or_default().split_inclusive(|it| it.is_entry);
            groups.map(|group| group.iter().map(|it| it.id).collect()).collect()
        };
        if let Some((depth, _)) = confirmed.filter(|_| !seen.is_empty()) {
            return Some(Interpreted { groups: groups_from(depth), ..Interpreted::default() });
        }
        let leaf =
            evidence.words().into_iter().find_map(|it| Some((functions.around(reader, it)?, it)));
        (is_running || leaf.is_some()).then_some(())?;
        let usual = leaf
            .as_ref()
            .and_then(|(code, _)| callers.recall(code.start, evidence.words().into_iter()));
        let leaf = leaf.and_then(|(code, it)| functions.frame(reader, (&code, it), tables));
        Some(Interpreted {
            sampled: leaf.into_iter().chain([tables.late_marker()]).collect(),
            groups: usual.unwrap_or_else(|| groups_from(evidence.later_frames(late))),
            counts_from_outside: true,
        })
    }

    fn merge(&self, walk: Walk, visited: &[Visited], interpreted: Interpreted) {
        let count = walk.natives.iter().map(|native| native.frames).sum();
        let own = walk.frames.split_off(walk.frames.len().saturating_sub(count));
        let (mut own, mut visited) = (own.as_slice(), visited.iter().peekable());
        let native = |(depth, native): (usize, &crate::runtimes::Native)| {
            let frame = visited.next_if(|it| it.depth == depth);
            let role = frame.map_or(Role::Foreign, |it| it.role);
            let by_symbol = frame.filter(|_| role == Role::Internal).map(|it| it.id);
            let known = native.function.and_then(|start| self.functions.builtin(start));
            let builtin = known.and_then(|named| named.or(by_symbol));
            Native { role, ids: own.split_off(..native.frames).unwrap_or_default(), builtin }
        };
        let natives: Vec<_> = walk.natives.iter().enumerate().map(native).collect();
        walk.frames.extend(splice(&natives, interpreted));
    }
}
