//! Turns a sample into a stack of the recording's frames.

use rustc_hash::FxHashMap;
use safeprof_recording::records::{Frame, FrameKind};

use crate::broker::Broker;
use crate::elf::Plt;
use crate::event::{Cause, Registers, Sample, UserState};
use crate::kernel::Kernel;
use crate::limits::Limits;
use crate::modules::{Mapping, Module, ModuleId, SourceFrame};
use crate::output::Tables;
use crate::runtimes::{Interpreter, Native, Role, Runtimes, Walk};
use crate::surroundings::Surroundings;
use crate::unwind::{Call, Caller, Cursor, Ending, Scratch, Step};

/// A deeper stack is marked as too deep.
const MAX_FRAMES: usize = 1024;

/// All that is known about one code address, worked out when it is first seen.
#[derive(Clone, Copy)]
struct Site {
    /// In the module's own terms.
    address: u64,
    function_start: Option<u64>,
    frame: u32,
    step: Step,
    /// A module that could not be had at first may turn up later.
    from_image: bool,
    role: Role,
}

pub struct Stacks {
    kernel: Kernel,
    /// By module and file offset, so that all processes share them.
    sites: FxHashMap<(ModuleId, u64), Site>,
    scratch: Scratch,
    /// The walk so far, innermost first.
    frames: Vec<u32>,
    /// For each of its frames in user space.
    natives: Vec<Native>,
    /// The Python that it has passed through.
    interpreter: Option<Interpreter>,
    pub runtimes: Runtimes,
    max_sites: usize,
    source_frames_left: usize,
}

impl Stacks {
    pub fn new(kernel: Kernel, limits: Limits) -> Self {
        let (sites, scratch, frames, natives, interpreter) = Default::default();
        let runtimes = Runtimes::new(limits);
        let (max_sites, source_frames_left) = (limits.sites, limits.source_frames);
        Self {
            kernel,
            sites,
            scratch,
            frames,
            natives,
            interpreter,
            runtimes,
            max_sites,
            source_frames_left,
        }
    }

    /// The id of the sample's stack, and how the walk ended. `inner` are further frames of the kernel.
    pub fn walk(
        &mut self,
        sample: &Sample,
        inner: &[String],
        mut around: Surroundings,
    ) -> (u32, Ending) {
        self.frames.clear();
        self.natives.clear();
        self.interpreter = None;
        self.frames.extend(inner.iter().map(|name| self.kernel.named(name, around.tables)));
        self.kernel.walk(sample, around.tables, &mut self.frames);
        let ending = match sample.head.user {
            UserState::Native(registers) => self.walk_user(registers, sample, &mut around),
            UserState::Compat { pc } => {
                // Without a stack, the walk ends after the sampled frame.
                let mut bare = Sample { stack: &[], callchain: &[], ..*sample };
                bare.head.stack_is_cut = false;
                self.walk_user(Registers { pc, ..Registers::default() }, &bare, &mut around)
            }
            UserState::Absent if self.frames.is_empty() => {
                self.frames.push(around.tables.unknown_frame());
                Ending::Failed
            }
            UserState::Absent => Ending::Complete,
        };
        // A record of a fault's size has too little stack, and comes too often.
        if !matches!(sample.head.cause, Cause::Faults(_)) && !sample.stack.is_empty() {
            let walk = Walk {
                frames: &mut self.frames,
                natives: &self.natives,
                is_whole: ending == Ending::Complete,
            };
            self.runtimes.add_python_frames(self.interpreter, &sample.head, walk, &mut around);
        }
        self.frames.extend(around.tables.marker(ending));
        (around.tables.stack(self.frames.iter().rev().copied()), ending)
    }

    fn walk_user(
        &mut self,
        registers: Registers,
        sample: &Sample,
        around: &mut Surroundings,
    ) -> Ending {
        let (pid, time_ns) = (sample.head.task.pid, sample.head.time_ns);
        let mut cursor = Cursor::new(registers, sample);
        let mut mapping: Option<Mapping> = None;
        for depth in 0..MAX_FRAMES {
            let address = cursor.address();
            mapping = mapping
                .filter(|last| last.contains(address))
                .or_else(|| around.process.space.find(address).copied());
            // An unmapped return address is the sign of a wrong step, and no frame.
            if mapping.is_none() && depth > 0 {
                return Ending::Failed;
            }
            let module = mapping.and_then(|mapping| {
                around.modules.sampled(mapping.module, pid, time_ns, around.broker)
            });
            let (Some(mapping), Some(module)) = (mapping, module) else {
                around.process.doubt();
                self.frames.push(around.tables.unknown_frame());
                self.natives.push(Native { sp: None, role: Role::Foreign });
                return Ending::Failed;
            };
            let key = (mapping.module, address.wrapping_add(mapping.to_offset));
            let site = match self.sites.get(&key) {
                Some(site) if site.from_image || module.image().is_none() => *site,
                _ => self.add_site(key, module, around.broker, around.tables),
            };
            if let Some(symbols) = module.image().and_then(|image| image.python) {
                self.interpreter =
                    Some(Interpreter { symbols, bias: address.wrapping_sub(site.address) });
            }
            let compiled = || self.runtimes.compiled_frame(&sample.head, address, around);
            let compiled = (mapping.module == ModuleId::ANONYMOUS).then(compiled).flatten();
            self.frames.push(compiled.unwrap_or(site.frame));
            self.natives.push(Native { sp: cursor.sp(), role: site.role });
            if cursor.lacks_frame_pointer_for(site.step) {
                let callee = (mapping.module, site.function_start);
                cursor.guess_frame_pointer(|from| could_call(from, callee, sample, around));
            }
            let Some(module) = around.modules.get(mapping.module) else { return Ending::Failed };
            let tables = module.image().and_then(|image| image.tables.as_ref());
            if let Err(ending) = cursor.advance(site.step, tables, site.address, &mut self.scratch)
            {
                return ending;
            }
        }
        Ending::TooDeep
    }

    #[cold]
    fn add_site(
        &mut self,
        key: (ModuleId, u64),
        module: &mut Module,
        broker: &mut Broker,
        tables: &mut Tables,
    ) -> Site {
        let (_, offset) = key;
        module.drop_if_rewritten(broker);
        if module.usage.recorded_as == 0 {
            let build_id = module.image().and_then(|image| image.file.build_id());
            module.usage.recorded_as = tables.module(&module.path, build_id.unwrap_or_default());
        }
        let mut frame = Frame {
            kind: FrameKind::User.into(),
            module: module.usage.recorded_as,
            address: offset,
            ..Frame::default()
        };
        let description =
            module.image().and_then(|image| image.describe(offset, &mut self.scratch));
        if let Some(description) = &description {
            frame.address = description.address;
            match (&description.name, description.function_start) {
                (Some(name), _) => frame.name = tables.string(name),
                (None, Some(start)) => frame.function_offset = frame.address.saturating_sub(start),
                (None, None) => {}
            }
        }
        let site = Site {
            address: frame.address,
            function_start: description.as_ref().and_then(|known| known.function_start),
            frame: tables.frame(frame),
            step: description.as_ref().map_or(Step::FramePointer, |known| known.step),
            from_image: module.image().is_some(),
            role: match module.image().is_some_and(|image| image.python.is_some()) {
                true => Role::in_python(description.as_ref().and_then(|it| it.name.as_deref())),
                false => Role::Foreign,
            },
        };
        if let Some((file, line)) = description.as_ref().and_then(|known| known.place.as_ref()) {
            tables.locate(site.frame, None, Some((file, *line)));
        }
        if description.is_some() && site.step != Step::SignalReturn {
            let has_room = self.source_frames_left > 0;
            self.source_frames_left -= usize::from(has_room);
            module.usage.has_unlisted_frames |= !has_room;
            let listed =
                SourceFrame { address: site.address, id: site.frame, is_named: frame.name != 0 };
            module.usage.frames.extend(has_room.then_some(listed));
        }
        if self.sites.len() >= self.max_sites {
            self.sites.clear();
        }
        self.sites.insert(key, site);
        site
    }
}

/// Whether the code before `return_address` calls this function. `None` if it does not.
fn could_call(
    return_address: u64,
    (callee, start): (ModuleId, Option<u64>),
    sample: &Sample,
    around: &mut Surroundings,
) -> Option<Caller> {
    let mapping = *around.process.space.find(return_address)?;
    let (pid, time_ns) = (sample.head.task.pid, sample.head.time_ns);
    let image = around.modules.sampled(mapping.module, pid, time_ns, around.broker)?.image()?;
    let offset = return_address.wrapping_add(mapping.to_offset);
    match Call::before(image.file.array(offset.checked_sub(8)?).ok()?)? {
        Call::Indirect => Some(Caller::Possible),
        Call::By(distance) => {
            let target = image.file.address_of(offset)?.wrapping_add_signed(distance);
            if (mapping.module, Some(target)) == (callee, start) {
                return Some(Caller::Sure);
            }
            (start.is_none() || Plt::contains(&image.file, target)).then_some(Caller::Possible)
        }
    }
}
