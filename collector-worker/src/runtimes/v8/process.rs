//! Names the frames of one Node process, from the stack copy.
//!
//! All of V8's code keeps a frame pointer, and a JavaScript frame has its function below that. But
//! a sample may stop code that has no frame, or not yet. The frame pointer is then its caller's.

use safeprof_protocol::runtime::Obstacle;

use super::code::{Code, Codes, Kind};
use super::functions::Functions;
use super::heap::{Heap, is_pointer, small};
use super::layout::Layout;
use crate::elf::Name;
use crate::limits::Limits;
use crate::modules::ModuleId;
use crate::output::Tables;
use crate::runtimes::memory::Memory;
use crate::runtimes::program::Program;
use crate::runtimes::{Frame, is_fresh};
use crate::tasks::AddressSpace;
use crate::unwind::{Registers, Step};

/// The cache size for one process, beyond which the next sample starts anew.
pub const MAX_KEPT_BYTES: usize = 16 << 20;
/// How many words code without a frame may have pushed above its return address.
const MAX_PUSHED_WORDS: u64 = 12;
/// The slots of a frame that tell whose it is.
const FIXED_BYTES: u64 = 16;

pub struct Node {
    heap: Heap,
    codes: Codes,
    functions: Functions,
    /// The frame id of code that is no function's.
    other: Option<u32>,
    /// Whether this walk has a `[read late]` marker.
    is_marked: bool,
}

/// One native frame, and where the ids of its functions go.
pub struct Visit<'a> {
    pub frame: &'a Frame<'a>,
    pub registers: &'a Registers,
    pub frames: &'a mut Vec<u32>,
    pub space: &'a AddressSpace,
    pub tables: &'a mut Tables,
}

impl Visit<'_> {
    fn slot(&self, offset: i64) -> Option<u64> {
        self.frame.stack.read(self.registers.fp().wrapping_add_signed(offset)).ok()
    }

    /// Whether the frame pointer has just been set, so that its slots are still empty.
    fn is_building_frame(&self) -> bool {
        self.registers.fp().wrapping_sub(self.registers.sp()) < FIXED_BYTES
    }
}

impl Node {
    pub fn open(mut memory: Memory, program: &Program) -> Result<Self, Obstacle> {
        let layout = Layout::read(&mut memory, program)?;
        let (heap, (codes, functions)) = (Heap::new(memory, layout), Default::default());
        Ok(Self { heap, codes, functions, other: None, is_marked: false })
    }

    pub fn begin_sample(&mut self, limits: Limits) {
        if self.kept_bytes() > MAX_KEPT_BYTES || limits.free_memory() == 0 {
            (self.codes, self.functions) = Default::default();
        }
        self.heap.memory.forget();
        self.is_marked = false;
    }

    /// Whether the caches have room for another frame of this sample.
    pub fn has_room(&self) -> bool {
        self.kept_bytes() <= 2 * MAX_KEPT_BYTES
    }

    fn kept_bytes(&self) -> usize {
        self.codes.kept_bytes + self.functions.kept_bytes
    }

    /// `None` if the address is not in code of V8's heap.
    pub fn visit_compiled(&mut self, visit: &mut Visit) -> Option<Step> {
        let address = visit.frame.address;
        let &mut Code { kind, first_seen_ns, .. } = self.codes.find(&mut self.heap, address)?;
        let is_leaf = visit.frame.is_interrupted() && !visit.is_building_frame();
        let needs_check = is_leaf || !is_fresh(&visit.frame.sample.head);
        let owns_frame = needs_check.then(|| self.owns_frame(kind, visit)).flatten();
        let named = match kind {
            Kind::Optimized { shared, .. } => {
                let code = self.codes.cached(address)?;
                let id = code.frame(
                    (&mut self.heap, &mut self.functions),
                    (shared, address),
                    visit.tables,
                );
                id.map(|id| (id, first_seen_ns))
            }
            Kind::Baseline { bytecode } => self
                .function_in_frame(visit)
                .filter(|&shared| self.heap.bytecode_of(shared) == Some(bytecode))
                .and_then(|it| self.functions.frame(&mut self.heap, (it, None), visit.tables)),
            Kind::Other => Some((self.other(visit.tables), first_seen_ns)),
        };
        match owns_frame {
            // Only the frame could say whose baseline code this is.
            Some(false) if is_leaf => {
                named.into_iter().for_each(|named| self.add(visit, Some(named)));
                return Some(self.visit_builtin(visit));
            }
            // Other code has taken the place of what the frame ran.
            Some(false) => self.add_function_in_frame(visit),
            Some(true) => self.add(visit, named.map(|(id, _)| (id, 0))),
            None => self.add(visit, named),
        }
        Some(Step::FramePointer)
    }

    /// Adds the function that a built-in runs for, or finds the compiled code that has called it.
    pub fn visit_builtin(&mut self, visit: &mut Visit) -> Step {
        if visit.frame.is_interrupted() {
            if let Some(step) = self.frameless_caller(visit) {
                return step;
            } else if visit.is_building_frame() {
                return Step::FramePointer;
            }
        }
        self.add_function_in_frame(visit);
        Step::FramePointer
    }

    /// The same for a built-in that is not shown. `None` if nothing would stand for it.
    pub fn visit_unnamed_builtin(&mut self, visit: &mut Visit) -> Option<Step> {
        let before = visit.frames.len();
        let step = self.visit_builtin(visit);
        (visit.frames.len() > before || step != Step::FramePointer).then_some(step)
    }

    /// A return address near the top of the stack may be stale, unless its code owns the frame.
    fn frameless_caller(&mut self, visit: &Visit) -> Option<Step> {
        let (top, fp) = (visit.registers.sp(), visit.registers.fp());
        let slots = (0..MAX_PUSHED_WORDS).map(|words| top.wrapping_add(8 * words));
        slots.take_while(|&slot| slot < fp.wrapping_sub(FIXED_BYTES)).find_map(|slot| {
            let pc = visit.frame.stack.read(slot).ok()?;
            visit.space.find(pc).filter(|mapping| mapping.module == ModuleId::ANONYMOUS)?;
            let code = self.codes.find(&mut self.heap, pc)?.kind;
            self.heap.memory.follows_a_call(pc).then_some(())?;
            self.owns_frame(code, visit)?.then_some(Step::To { pc, sp: slot + 8, fp })
        })
    }

    /// Whether the frame is one of this code's function. `None` if that cannot be told.
    fn owns_frame(&mut self, kind: Kind, visit: &Visit) -> Option<bool> {
        match kind {
            Kind::Other => None,
            _ if !is_pointer(visit.slot(self.heap.layout.frame.context)?) => Some(false),
            Kind::Baseline { bytecode } => {
                let shared = self.function_in_frame(visit)?;
                Some(self.heap.bytecode_of(shared)? == bytecode)
            }
            Kind::Optimized { shared, .. } => Some(self.function_in_frame(visit)? == shared),
        }
    }

    fn function_in_frame(&mut self, visit: &Visit) -> Option<u64> {
        self.heap.shared_of(visit.slot(self.heap.layout.frame.function)?)
    }

    /// Adds the function of a JavaScript frame, with its line if the interpreter runs it. V8's own
    /// frames have a number in place of the context, and its built-in functions have no script.
    fn add_function_in_frame(&mut self, visit: &mut Visit) {
        if !visit.slot(self.heap.layout.frame.context).is_some_and(is_pointer) {
            return;
        }
        let Some(shared) = self.function_in_frame(visit) else { return self.add(visit, None) };
        if self.heap.is_builtin(shared) {
            return;
        }
        let bytecode = self.heap.bytecode_of(shared);
        let slots = &self.heap.layout.frame;
        let is_interpreted = bytecode.is_some() && bytecode == visit.slot(slots.bytecode);
        let is_live = visit.frame.is_interrupted()
            && bytecode == Some(visit.registers.get(slots.bytecode_register));
        let offset = match is_live {
            true => Some(visit.registers.get(slots.offset_register)),
            false => visit.slot(slots.offset).and_then(small).and_then(|it| it.try_into().ok()),
        };
        // The offset counts from the tagged pointer.
        let start = self.heap.layout.functions.bytecode_start.saturating_sub(1);
        let offset = offset.filter(|_| is_interpreted).and_then(|it| it.checked_sub(start));
        let offset =
            offset.filter(|&it| bytecode.and_then(|code| self.heap.length(code)) > Some(it));
        let named = self.functions.frame(&mut self.heap, (shared, offset), visit.tables);
        // Two pointers of the sample that agree were not both replaced.
        self.add(
            visit,
            named.map(|(id, since_ns)| (id, if is_interpreted { 0 } else { since_ns })),
        );
    }

    /// Adds a frame with the time from which it is known, or a marker for one that is gone.
    fn add(&mut self, visit: &mut Visit, named: Option<(u32, u64)>) {
        let head = &visit.frame.sample.head;
        let is_sure = named.is_some_and(|(_, since_ns)| since_ns <= head.time_ns || is_fresh(head));
        if named.is_none() || !is_sure && !self.is_marked {
            visit.frames.push(visit.tables.late_marker());
            self.is_marked = true;
        }
        visit.frames.extend(named.map(|it| it.0));
    }

    fn other(&mut self, tables: &mut Tables) -> u32 {
        let module = tables.generated_module();
        *self
            .other
            .get_or_insert_with(|| tables.located_frame(module, &Name::plain("RegExp"), None))
    }
}
