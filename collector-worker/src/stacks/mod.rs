//! The stack walker, which unwinds a sample and turns it into a stack id in the recording.

mod callee;
mod sites;

use std::mem::replace;

use self::callee::Callee;
use self::sites::{Site, SiteKey, Sites};
use crate::event::{Sample, UserState};
use crate::kernel::Kernel;
use crate::limits::Limits;
use crate::modules::{Mapping, ModuleId};
use crate::runtimes::{Frame, LateStack, Native, Runtimes, Walk};
use crate::unwind::{Code, Cursor, Ending, Registers, Scratch, StackCopy, Step, Word};
use crate::walk_context::WalkContext;

/// A deeper stack is marked as too deep.
const MAX_FRAMES: usize = 1024;

/// The stack walker, with its caches of kernel symbols and code addresses, and the language
/// runtimes.
pub struct Stacks {
    pub kernel: Kernel,
    sites: Sites,
    scratch: Scratch,
    /// The frame ids of the current walk, innermost first.
    frames: Vec<u32>,
    /// The native user frames of the current walk.
    natives: Vec<Native>,
    pub runtimes: Runtimes,
}

impl Stacks {
    pub fn new(kernel: Kernel, limits: Limits) -> Self {
        let (sites, runtimes) = (Sites::new(limits), Runtimes::new(limits));
        Self {
            kernel,
            sites,
            scratch: Scratch::default(),
            frames: Vec::new(),
            natives: Vec::new(),
            runtimes,
        }
    }

    /// Forgets every id of the recording.
    pub fn start_over(&mut self, limits: Limits) {
        self.kernel.start_over();
        (self.sites, self.runtimes) = (Sites::new(limits), Runtimes::new(limits));
    }

    /// Returns the id of the sample's stack, and how the walk ended. `inner` names kernel frames to
    /// add at the innermost end, as an off-CPU sample has them.
    pub fn walk(
        &mut self,
        sample: &Sample,
        inner: &[String],
        mut context: WalkContext,
    ) -> (u32, Ending) {
        self.frames.clear();
        self.natives.clear();
        self.frames.extend(inner.iter().map(|name| self.kernel.named(name, context.tables)));
        self.kernel.walk(sample, context.tables, &mut self.frames);
        let ending = match &sample.head.user {
            UserState::Present(registers, word) => {
                self.walk_user(Cursor::new(*registers, *word, sample), None, sample, &mut context)
            }
            UserState::Chain | UserState::Address => {
                let ending = self.walk_user(Cursor::in_chain(sample), None, sample, &mut context);
                let is_rooted = self.frames.iter().any(|it| self.sites.roots.contains(it));
                let is_whole = is_rooted || sample.head.user == UserState::Address;
                if is_whole { Ending::Complete } else { ending }
            }
            UserState::Absent if self.frames.is_empty() => {
                self.frames.push(context.tables.unknown_frame());
                Ending::Failed
            }
            UserState::Absent => Ending::Complete,
        };
        for runtime in self.runtimes.each() {
            let (frames, natives) = (&mut self.frames, &self.natives);
            let is_whole = ending == Ending::Complete;
            runtime.rewrite(Walk { sample, frames, natives, is_whole }, &mut context);
        }
        self.frames.extend(context.tables.marker(ending));
        (context.tables.stack(self.frames.iter().rev().copied()), ending)
    }

    /// Unwinds the user stack. On a stack that was read after the sample, `late` is the function
    /// that the walk comes from, and each frame is checked to have a call to the previous one.
    fn walk_user(
        &mut self,
        mut cursor: Cursor,
        mut late: Option<(ModuleId, Site)>,
        sample: &Sample,
        context: &mut WalkContext,
    ) -> Ending {
        let head = &sample.head;
        let (mut current, mut callee): (Option<(Mapping, bool)>, _) = (None, None);
        while self.natives.len() < MAX_FRAMES {
            let address = cursor.address();
            if current.is_none_or(|(mapping, _)| !mapping.contains(address)) {
                current = enter_mapping(address, sample, context);
            }
            let Some((mapping, has_image)) = &current else {
                return self.end_in_unknown_code(context);
            };
            let key = SiteKey::new(mapping, address, cursor.is_at_return_address());
            let (module, scratch) = (key.module, &mut self.scratch);
            let Some(site) =
                self.sites.get(key, *has_image, (&mut self.runtimes, scratch), context)
            else {
                return self.end_in_unknown_code(context);
            };
            if let Some((module, inner)) = late.as_mut().map(|it| replace(it, (module, *site)))
                && site.step != Step::Outermost
            {
                let mut code = Callee { module, site: &inner, head, scratch, context };
                if code.caller_at(address.wrapping_add(1)).is_none() {
                    return Ending::Failed;
                }
            }

            let sp = cursor.registers().map(Registers::sp);
            let function =
                site.function_start.map(|it| it.wrapping_add(address).wrapping_sub(site.address));
            let Some(claim) = site.claim else {
                self.frames.push(site.frame);
                self.natives.push(Native { sp, function, frames: 1 });
                let mut code = Callee { module, site, head, scratch, context };
                match cursor.advance(&site.step, &mut code) {
                    Ok(()) => callee = site.function_start.map(|start| (module, start)),
                    Err(ending) => return ending,
                }
                continue;
            };

            let (registers, frames_before) = (cursor.registers().copied(), self.frames.len());
            let frame = Frame {
                sample,
                tag: claim.tag,
                depth: self.natives.len(),
                address,
                module,
                module_address: site.address,
                id: site.frame,
                step: site.step,
                registers: registers.as_ref(),
                stack: cursor.stack(),
                callee,
            };
            let step = self.runtimes.visit(claim, &frame, &mut self.frames, context);
            let frames = self.frames.len().saturating_sub(frames_before);
            self.natives.push(Native { sp, function, frames });
            match cursor.advance(&step, &mut Callee { module, site, head, scratch, context }) {
                Ok(()) => callee = site.function_start.map(|start| (module, start)),
                Err(Ending::Complete) => return Ending::Complete,
                Err(ending) => {
                    let (runtime, from) = (self.runtimes.owner_of(claim), (module, *site));
                    let stack = runtime.and_then(|it| it.other_stack(&frame, context));
                    return stack.map_or(ending, |it| self.walk_late(&it, from, sample, context));
                }
            }
        }
        Ending::TooDeep
    }

    /// Ends a walk at an unmapped address. As the sampled address it is recorded as `[unknown]`. As
    /// a return address it means that the last step was wrong, and is dropped.
    fn end_in_unknown_code(&mut self, context: &mut WalkContext) -> Ending {
        if self.natives.is_empty() {
            context.process.mark_stale();
            self.frames.push(context.tables.unknown_frame());
            self.natives.push(Native { sp: None, function: None, frames: 1 });
        }
        Ending::Failed
    }

    /// Continues on a stack that was read after the sample. If that fails, all its frames are
    /// dropped.
    #[cold]
    fn walk_late(
        &mut self,
        stack: &LateStack,
        from: (ModuleId, Site),
        sample: &Sample,
        context: &mut WalkContext,
    ) -> Ending {
        let (frames, natives) = (self.frames.len(), self.natives.len());
        let bare = Sample { callchain: &[], stack: &[], ..*sample };
        let stack = StackCopy::new(stack.start, &stack.bytes, Word::Bits64);
        let ending = Cursor::at_frame_record(stack, &bare)
            .map_or(Ending::Failed, |cursor| self.walk_user(cursor, Some(from), &bare, context));
        if ending == Ending::Failed {
            self.frames.truncate(frames);
            self.natives.truncate(natives);
        }
        self.natives.iter_mut().skip(natives).for_each(|native| native.sp = None);
        ending
    }
}

/// Finds the mapping of an address, loads its module, and also returns whether that succeeded.
fn enter_mapping(
    address: u64,
    sample: &Sample,
    context: &mut WalkContext,
) -> Option<(Mapping, bool)> {
    let (pid, time_ns) = (sample.head.task.pid, sample.head.time_ns);
    let mapping = *context.process.space.find(address)?;
    let module = context.modules.sampled(mapping.module, pid, time_ns, context.broker)?;
    Some((mapping, module.image().is_some()))
}
