//! The cache of code addresses, so that each is symbolized and given its unwind step only once.

use rustc_hash::{FxHashMap, FxHashSet};
use safeprof_recording::records::{Frame, FrameKind};

use crate::limits::Limits;
use crate::modules::{Mapping, ModuleId, SourceFrame, State};
use crate::runtimes::{Claim, Code, Runtimes};
use crate::unwind::{Scratch, Step};
use crate::walk_context::WalkContext;

/// Above these, a stack has only the C library's start-up code, which keeps no frame pointers.
const ROOTS: [&str; 3] = ["main", "__libc_start_call_main", "start_thread"];

/// The cached facts about one code address: its frame id, its unwind step and its runtime.
#[derive(Clone, Copy)]
pub struct Site {
    /// The ELF virtual address.
    pub address: u64,
    pub function_start: Option<u64>,
    pub frame: u32,
    pub step: Step,
    /// Whether the module was loaded. If not, the site is computed again once it is.
    from_image: bool,
    pub claim: Option<Claim>,
}

/// The key of a site: a module and a file offset, so that all processes share it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SiteKey {
    pub module: ModuleId,
    offset: u64,
    /// The offset is that of the byte before a return address.
    is_caller: bool,
}

impl SiteKey {
    pub fn new(mapping: &Mapping, address: u64, is_caller: bool) -> Self {
        Self { module: mapping.module, offset: address.wrapping_add(mapping.to_offset), is_caller }
    }
}

/// A bounded cache of sites, which is cleared when it is full.
pub struct Sites {
    /// Indexes into `all`. Small entries keep more of this table in the CPU's cache.
    places: FxHashMap<SiteKey, u32>,
    all: Vec<Site>,
    /// The frames that lie in one of [`ROOTS`].
    pub roots: FxHashSet<u32>,
    max_sites: usize,
    source_frames_left: usize,
}

impl Sites {
    pub fn new(limits: Limits) -> Self {
        let (places, all, roots) = Default::default();
        Self {
            places,
            all,
            roots,
            max_sites: limits.sites,
            source_frames_left: limits.source_frames,
        }
    }

    /// Looks up a site, or computes it. `has_image` is whether the module is currently loaded.
    #[inline]
    pub fn get(
        &mut self,
        key: SiteKey,
        has_image: bool,
        (runtimes, scratch): (&mut Runtimes, &mut Scratch),
        context: &mut WalkContext,
    ) -> Option<&Site> {
        let is_current = |&place: &u32| {
            self.all.get(place as usize).is_some_and(|site| site.from_image || !has_image)
        };
        let place = match self.places.get(&key).copied().filter(is_current) {
            Some(place) => place,
            None => self.add(key, runtimes, scratch, context)?,
        };
        self.all.get(place as usize)
    }

    #[cold]
    fn add(
        &mut self,
        key: SiteKey,
        runtimes: &mut Runtimes,
        scratch: &mut Scratch,
        context: &mut WalkContext,
    ) -> Option<u32> {
        let WalkContext { modules, broker, tables, .. } = context;
        let module = modules.get(key.module)?;
        module.drop_if_rewritten(broker);
        if module.usage.recorded_as == 0 {
            let file =
                if let State::Loaded(image) = &module.state { Some(&image.file) } else { None };
            module.usage.recorded_as = tables.module(&module.path, file);
        }
        let mut frame = Frame {
            kind: FrameKind::User.into(),
            module: module.usage.recorded_as,
            address: key.offset,
            ..Frame::default()
        };
        let description =
            module.image().and_then(|it| it.describe(key.offset, key.is_caller, scratch));
        let name = description.as_ref().and_then(|it| it.name.as_ref());
        if let Some(description) = &description {
            frame.address = description.address;
            match (name, description.function_start) {
                (Some(name), _) => (frame.name, frame.qualifier) = tables.name(name),
                (None, Some(start)) => frame.function_offset = frame.address.saturating_sub(start),
                (None, None) => {}
            }
        }
        let step = description.as_ref().map_or(Step::FramePointer, |known| known.step);
        let function = name.map(|it| &*it.text);
        let site = Site {
            address: frame.address,
            function_start: description.as_ref().and_then(|known| known.function_start),
            frame: tables.frame(frame),
            step,
            from_image: module.image().is_some(),
            claim: runtimes.claim(Code { module_id: key.module, module, function, step }),
        };
        if let Some(description) = description.as_ref().filter(|it| !it.levels.is_empty()) {
            tables.add_levels(site.frame, &description.levels);
        }
        if description.is_some() && site.step != Step::SignalReturn {
            let has_room = self.source_frames_left > 0;
            self.source_frames_left -= usize::from(has_room);
            module.usage.has_unlisted_frames |= !has_room;
            let listed =
                SourceFrame { address: site.address, id: site.frame, is_named: frame.name != 0 };
            module.usage.frames.extend(has_room.then_some(listed));
        }
        if self.all.len() >= self.max_sites {
            self.places.clear();
            self.all.clear();
            self.roots.clear();
        }
        self.roots.extend(function.filter(|it| ROOTS.contains(it)).map(|_| site.frame));
        let place = self.all.len() as u32;
        self.places.insert(key, place);
        self.all.push(site);
        Some(place)
    }
}
