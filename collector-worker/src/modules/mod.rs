//! The cache of modules: the executables and libraries that the target has mapped. Each is opened
//! when it is mapped, parsed when it is first sampled, and closed only if descriptors or memory run
//! short.

mod image;
mod module;
mod recorded;

use std::time::Duration;

use rustc_hash::FxHashMap;
use safeprof_protocol::broker::Unavailable;

pub use self::image::Image;
pub use self::module::{Module, SourceFrame, State, Usage};
pub use self::recorded::Recorded;
use crate::broker::Broker;
use crate::elf::Elf;
use crate::event::{FileId, Region};
use crate::heartbeat;
use crate::limits::Limits;
use crate::pacing::Pacing;

/// The delay before a file that failed to load is tried again, if the error may be temporary.
const RETRY_INTERVAL_NS: u64 = 2_000_000_000;
/// A module that has been unused for this long may be unloaded to make room for another.
const IDLE_NS: u64 = 2_000_000_000;
/// At the end of a segment, a module that has been unused for this long is closed in any case.
const LONG_IDLE_NS: u64 = 300_000_000_000;
const LOAD_TIME_PER_MEGABYTE: Duration = Duration::from_millis(2);
const VDSO: &[u8] = b"[vdso]";
const VDSO_32: &[u8] = b"[vdso32]";

/// The id of a module. Ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(u32);

impl ModuleId {
    pub const ANONYMOUS: Self = Self(0);
    const VDSO: Self = Self(1);
    const VDSO_32: Self = Self(2);
}

/// An executable address range in a process, and the module that is mapped there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// Adding this to an address, with wrapping, gives the file offset in the module.
    pub to_offset: u64,
    pub module: ModuleId,
}

impl Mapping {
    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }
}

/// All known modules, shared by all processes.
pub struct Modules {
    all: FxHashMap<ModuleId, Module>,
    /// The latest module for each file.
    by_file: FxHashMap<FileId, ModuleId>,
    last_id: u32,
    /// An upper bound on the number of descriptors that the modules hold.
    descriptors: usize,
    pub limits: Limits,
    /// Delays expensive loads. `None` for no delay.
    pub pacing: Option<Pacing>,
}

impl Modules {
    pub fn new(limits: Limits) -> Self {
        let no_file = State::Failed { why: Unavailable::NotElf, retry_at_ns: u64::MAX };
        let all = FxHashMap::from_iter([
            (ModuleId::ANONYMOUS, Module::new(b"[anon]".to_vec(), 0, None, no_file)),
            (ModuleId::VDSO, Module::new(VDSO.to_vec(), 0, None, State::Closed)),
            (ModuleId::VDSO_32, Module::new(VDSO_32.to_vec(), 0, None, State::Closed)),
        ]);
        let last_id = ModuleId::VDSO_32.0;
        Self { all, by_file: FxHashMap::default(), last_id, descriptors: 0, limits, pacing: None }
    }

    /// Registers a region that `pid` had mapped at `time_ns`, and opens its file.
    pub fn map(&mut self, pid: u32, region: &Region, time_ns: u64, broker: &mut Broker) -> Mapping {
        let Region { start, end, ref path, .. } = *region;
        let (module, offset) = if path == VDSO {
            (if start > u32::MAX.into() { ModuleId::VDSO } else { ModuleId::VDSO_32 }, 0)
        } else if region.is_anonymous() {
            (ModuleId::ANONYMOUS, start)
        } else {
            (self.map_file(pid, region, time_ns, broker), region.file_offset)
        };
        Mapping { start, end, to_offset: offset.wrapping_sub(start), module }
    }

    /// Registers a file that `perf.data` names, before its region is mapped.
    pub fn expect(&mut self, region: &Region, recorded: Recorded) {
        let id = match self.by_file.get(&region.file) {
            _ if region.path == VDSO => ModuleId::VDSO,
            Some(&known) => known,
            None => self.add(region),
        };
        self.all.entry(id).and_modify(|module| module.recorded = Some(recorded));
    }

    /// Returns the module that a sample hit, after loading it if necessary and possible.
    pub fn sampled(
        &mut self,
        id: ModuleId,
        pid: u32,
        now_ns: u64,
        broker: &mut Broker,
    ) -> Option<&mut Module> {
        let is_due = match self.all.get(&id)?.state {
            State::Loaded(_) => false,
            State::Closed | State::Open(_) => true,
            State::Failed { retry_at_ns, .. } => now_ns >= retry_at_ns,
        };
        if is_due {
            self.load(id, pid, now_ns, broker);
        }
        let module = self.all.get_mut(&id)?;
        (module.pid, module.last_used_ns) = (pid, now_ns);
        module.usage.hits += 1;
        Some(module)
    }

    pub fn get(&mut self, id: ModuleId) -> Option<&mut Module> {
        self.all.get_mut(&id)
    }

    /// Ends a segment. Returns what it has used of each module, the hottest last, and closes the
    /// files that have long been idle, since an open file keeps its mount and its disk space.
    pub fn start_over(&mut self) -> Vec<(ModuleId, Usage)> {
        let idle_since_ns = heartbeat::now_ns().saturating_sub(LONG_IDLE_NS);
        let mut used = Vec::new();
        for (&id, module) in &mut self.all {
            let usage = module.start_over();
            used.extend((!usage.frames.is_empty()).then_some((id, usage)));
            if module.descriptors() > 0 && module.last_used_ns < idle_since_ns {
                self.descriptors = self.descriptors.saturating_sub(module.descriptors());
                module.state = State::Closed;
            }
        }
        used.sort_unstable_by_key(|(_, usage)| usage.hits);
        used
    }

    pub fn into_hottest_first(self) -> Vec<Module> {
        let mut modules: Vec<_> = self.all.into_values().collect();
        modules.sort_unstable_by_key(|module| std::cmp::Reverse(module.usage.hits));
        modules
    }

    fn map_file(
        &mut self,
        pid: u32,
        region: &Region,
        time_ns: u64,
        broker: &mut Broker,
    ) -> ModuleId {
        let known = self.by_file.get(&region.file).copied().filter(|id| {
            self.all.get(id).is_some_and(|module| {
                module.generation.zip(region.generation).is_none_or(|(old, new)| old == new)
            })
        });
        match known {
            Some(id) if self.hold(id, pid, region, time_ns, broker) => id,
            _ => {
                let id = self.add(region);
                self.hold(id, pid, region, time_ns, broker);
                id
            }
        }
    }

    /// Opens a module's file if possible, and keeps it open. Returns false if the file was
    /// rewritten.
    fn hold(
        &mut self,
        id: ModuleId,
        pid: u32,
        region: &Region,
        time_ns: u64,
        broker: &mut Broker,
    ) -> bool {
        self.make_room_for_descriptors();
        let Some(module) = self.all.get_mut(&id) else { return false };
        let is_wanted = match module.state {
            _ if module.recorded.is_some() => false,
            State::Closed => true,
            // Another process may have it under a path that still works.
            State::Failed { retry_at_ns, .. } => retry_at_ns != u64::MAX,
            State::Open(_) | State::Loaded(_) => false,
        };
        (module.pid, module.last_used_ns) = (pid, time_ns);
        module.generation = module.generation.or(region.generation);
        if is_wanted {
            module.path.clone_from(&region.path);
            module.state = match module.take_file(broker) {
                // A build that runs what it has just linked can rewrite a file, or reuse its inode,
                // between the mmap and this open.
                Ok(_) if module.was_written_since(time_ns) => State::REWRITTEN,
                Ok(file) => State::Open(file),
                Err(why) => State::Failed { why, retry_at_ns: 0 },
            };
            self.descriptors += module.descriptors();
        }
        !module.was_rewritten()
    }

    fn add(&mut self, region: &Region) -> ModuleId {
        if self.all.len() >= self.limits.modules {
            for id in self.least_used(|_| true).into_iter().take(self.limits.modules / 4) {
                self.all.remove(&id);
            }
            self.by_file.retain(|_, id| self.all.contains_key(id));
        }
        self.last_id = self.last_id.saturating_add(1);
        let id = ModuleId(self.last_id);
        let Region { file, generation, ref path, .. } = *region;
        self.all.insert(id, Module::new(path.clone(), file.inode, generation, State::Closed));
        self.by_file.insert(file, id);
        id
    }

    #[cold]
    fn load(&mut self, id: ModuleId, pid: u32, now_ns: u64, broker: &mut Broker) {
        // Take the module out of the table, so that it cannot be evicted to make room for itself.
        let Some(mut module) = self.all.remove(&id) else { return };
        module.pid = pid;
        self.make_room_for_descriptors();
        let limits = self.limits;
        match module.take_contents(broker).and_then(|contents| Elf::parse(contents, limits)) {
            Ok(file) => {
                self.make_room_for_image(&file, now_ns);
                let debug_file = Image::wants_debug_file(&file)
                    .then(|| module.debug_file(&file, limits, broker))
                    .flatten();
                let bytes =
                    [Some(&file), debug_file.as_ref()].into_iter().flatten().map(table_bytes);
                let cost =
                    LOAD_TIME_PER_MEGABYTE.mul_f64(bytes.map(|it| it as f64).sum::<f64>() / 1e6);
                self.pacing.iter().for_each(|pacing| pacing.wait_to_spend(cost));
                let (image, first_error) = Image::load(file, debug_file);
                if let Some(why) = first_error {
                    module.report_problem(why, broker);
                }
                module.state = State::Loaded(Box::new(image));
            }
            Err(why) => {
                use Unavailable::{Malformed, NotElf};
                let is_final = matches!(why, NotElf | Malformed);
                let retry_at_ns =
                    if is_final { u64::MAX } else { now_ns.saturating_add(RETRY_INTERVAL_NS) };
                module.report_problem(module.closed_for.unwrap_or(why), broker);
                module.state = State::Failed { why, retry_at_ns };
            }
        }
        let path = String::from_utf8_lossy(&module.path).into_owned();
        tracing::debug!(?path, loaded = module.image().is_some(), "module");
        self.descriptors += module.descriptors();
        self.all.insert(id, module);
    }

    /// Closes modules if necessary, so that a file and its debug file can be opened.
    fn make_room_for_descriptors(&mut self) {
        let most = self.limits.open_files.saturating_sub(2);
        if self.descriptors <= most {
            return;
        }
        self.descriptors = self.all.values().map(Module::descriptors).sum();
        for id in self.least_used(|module| module.descriptors() > 0) {
            if self.descriptors <= most / 8 * 7 {
                break;
            }
            self.close(id, Unavailable::NoDescriptors);
        }
    }

    fn make_room_for_image(&mut self, file: &Elf, now_ns: u64) {
        let needed = table_bytes(file);
        if file.check_memory(needed).is_ok() {
            return;
        }
        let is_idle = |module: &Module| {
            matches!(module.state, State::Loaded(_))
                && now_ns.saturating_sub(module.last_used_ns) > IDLE_NS
        };
        for id in self.least_used(is_idle) {
            self.close(id, Unavailable::TooLarge);
            if file.check_memory(needed).is_ok() {
                break;
            }
        }
    }

    fn close(&mut self, id: ModuleId, why: Unavailable) {
        if let Some(module) = self.all.get_mut(&id) {
            self.descriptors = self.descriptors.saturating_sub(module.descriptors());
            (module.state, module.closed_for) = (State::Closed, Some(why));
        }
    }

    /// The modules in eviction order: those never sampled first, then the least recently used.
    fn least_used(&self, qualifies: impl Fn(&Module) -> bool) -> Vec<ModuleId> {
        let files = self.all.iter().filter(|(_, module)| module.inode != 0 && qualifies(module));
        let mut files: Vec<_> = files.collect();
        files.sort_unstable_by_key(|(_, module)| (module.usage.hits > 0, module.last_used_ns));
        files.into_iter().map(|(&id, _)| id).collect()
    }
}

/// The size of the tables that loading a file reads. Section sizes are untrusted, so they are
/// capped.
fn table_bytes(file: &Elf) -> u64 {
    let sections = [".eh_frame", ".eh_frame_hdr", ".symtab", ".dynsym", ".gopclntab"];
    sections.iter().filter_map(|name| file.section(name)).map(|it| it.size.min(1 << 40)).sum()
}

#[cfg(test)]
mod tests;
