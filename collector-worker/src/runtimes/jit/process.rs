//! The JIT symbol table of one process, built from its perf map or jitdump file.

use std::collections::BTreeMap;

use safeprof_protocol::TaskId;
use safeprof_protocol::broker::{Problem, Query};
use safeprof_protocol::runtime::{Obstacle, Runtime};
use safeprof_recording::records::Frame;

use super::files::{MapEntry, MapFile};
use super::names;
use crate::broker::Broker;
use crate::limits::Limits;
use crate::output::Tables;
use crate::walk_context::WalkContext;

const SEARCH_INTERVAL_NS: u64 = 250_000_000;
/// The limit on frames that wait for a name, as they do when the JVM writes its map only at exit.
const MAX_UNNAMED: usize = 50_000;
const MISSES_BEFORE_WARNING: u32 = 30;
/// The limit on calls of `MapFile::read` for the rest of a file at the end.
const LAST_READINGS: usize = 64;

/// One process's map file and the JIT symbols read from it.
pub struct Jit {
    pid: TaskId,
    runtime: Option<Runtime>,
    file: Option<MapFile>,
    /// Samples before this time do not need the file to be read again.
    next_read_ns: u64,
    table: Table,
    misses: u32,
}

/// The JIT symbols by address, and the recorded frames that have no symbol yet.
struct Table {
    by_start: BTreeMap<u64, Symbol>,
    unnamed: BTreeMap<u64, u32>,
    limits: Limits,
}

/// A piece of JIT-compiled code, with its frame id once it has been sampled.
struct Symbol {
    length: u64,
    name: String,
    frame: Option<u32>,
}

impl Jit {
    pub fn new(pid: TaskId, limits: Limits) -> Self {
        let table = Table { by_start: BTreeMap::new(), unnamed: BTreeMap::new(), limits };
        Self { pid, runtime: None, file: None, next_read_ns: 0, table, misses: 0 }
    }

    pub fn frame(&mut self, address: u64, time_ns: u64, context: &mut WalkContext) -> Option<u32> {
        if time_ns >= self.next_read_ns {
            if self.file.is_none() {
                self.search(context);
            }
            let read = |file: &mut MapFile| {
                file.read(time_ns, |entry| self.table.take(entry, context.tables))
            };
            self.next_read_ns =
                self.file.as_mut().map_or(time_ns.saturating_add(SEARCH_INTERVAL_NS), read);
        }
        if self.file.is_none() {
            self.misses = self.misses.saturating_add(1);
            let runtime = self.runtime?;
            if self.misses == MISSES_BEFORE_WARNING {
                let (pid, obstacle) = (self.pid, Obstacle::NoMap);
                context.broker.report_problem(Problem::Runtime { pid, runtime, obstacle });
            }
        }
        self.table.frame(address, context.tables.generated_module(), context.tables)
    }

    /// Reads the rest of the file, to name the frames that had no symbol when they were sampled.
    pub fn finish(mut self, broker: &mut Broker, tables: &mut Tables) {
        if self.table.unnamed.is_empty() {
            return;
        }
        let file = self
            .file
            .or_else(|| broker.ask(Query::PerfMap { pid: self.pid }).ok().map(MapFile::perf));
        if let Some(mut file) = file {
            (0..LAST_READINGS)
                .find(|_| file.read(u64::MAX, |entry| self.table.take(entry, tables)) > 0);
        }
    }

    /// Looks for the process's map file. A jitdump file is preferred, since it has timestamps. Its
    /// writer maps it into memory so that profilers can find it.
    fn search(&mut self, context: &mut WalkContext) {
        let (pid, mut dump) = (self.pid, None);
        for mapping in context.process.space.mappings() {
            let Some(module) = context.modules.get(mapping.module) else { continue };
            let name = module.base_name();
            let compiler = Runtime::of_file(name).filter(|it| it.can_write_map());
            self.runtime = compiler.or(self.runtime);
            if name.starts_with(b"jit-") && name.ends_with(b".dump") {
                dump = Some(module.path.clone());
            }
        }
        // .NET stops writing its dump at the first block of stubs that is not all readable.
        let dump = dump
            .filter(|_| self.runtime != Some(Runtime::DotNet))
            .and_then(|path| MapFile::dump(context.broker.ask(Query::JitDump { pid, path }).ok()?));
        self.file =
            dump.or_else(|| context.broker.ask(Query::PerfMap { pid }).ok().map(MapFile::perf));
    }
}

impl Table {
    fn frame(&mut self, address: u64, module: u32, tables: &mut Tables) -> Option<u32> {
        match self.by_start.range_mut(..=address).next_back() {
            Some((start, symbol)) if address - start < symbol.length => {
                Some(*symbol.frame.get_or_insert_with(|| {
                    let (name, place) = names::split(&symbol.name);
                    tables.located_frame(module, &name, place)
                }))
            }
            _ if self.unnamed.len() >= MAX_UNNAMED => self.unnamed.get(&address).copied(),
            _ => {
                let new = || tables.frame(Frame { module, address, ..Frame::default() });
                Some(*self.unnamed.entry(address).or_insert_with(new))
            }
        }
    }

    /// Applies an entry. New code replaces any symbols that it overlaps.
    fn take(&mut self, entry: MapEntry, tables: &mut Tables) {
        let (start, symbol) = match entry {
            MapEntry::Code { start, length, name } => (start, Symbol { length, name, frame: None }),
            MapEntry::Moved { from, to } => match self.by_start.remove(&from) {
                Some(symbol) => (to, symbol),
                None => return,
            },
        };
        let range = start..start.saturating_add(symbol.length);
        let before =
            self.by_start.range(..start).next_back().filter(|(at, it)| start - *at < it.length);
        let first = before.map_or(start, |(&at, _)| at);
        self.by_start.extract_if(first..range.end, |_, _| true).for_each(drop);
        for (_, frame) in self.unnamed.extract_if(range.clone(), |_, _| true) {
            let (name, place) = names::split(&symbol.name);
            tables.locate(frame, Some(&name), place);
        }
        if !range.is_empty() && self.limits.free_memory() > 0 {
            self.by_start.insert(start, symbol);
        }
    }
}

#[cfg(test)]
#[path = "tests.rs"]
mod tests;
