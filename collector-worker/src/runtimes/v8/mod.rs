//! Node support. JavaScript's frames are in the stack copy, and only their names are read from the
//! process.

mod code;
mod functions;
mod heap;
mod layout;
mod positions;
mod process;
mod strings;

use safeprof_protocol::runtime;

use self::process::{Node, Visit};
use super::readers::Readers;
use super::{Code, Frame, Runtime, Tag, Walk, has_whole_copy};
use crate::broker::Broker;
use crate::limits::Limits;
use crate::output::Tables;
use crate::unwind::{Ending, Registers, Step};
use crate::walk_context::WalkContext;

/// A variable that every build of Node has.
const MARK: &str = "v8dbg_off_fp_function";
/// The tags of built-ins. The interpreter's count as the function that it runs.
const SHOWN: Tag = 0;
const INTERPRETER: Tag = 1;

/// The V8 support, with the state of each Node process that has been sampled in JavaScript.
struct V8 {
    nodes: Readers<Node>,
    is_in_walk: bool,
    limits: Limits,
}

pub fn start(limits: Limits) -> Box<dyn Runtime> {
    Box::new(V8 { nodes: Readers::new(runtime::Runtime::Node, limits), is_in_walk: false, limits })
}

impl Runtime for V8 {
    /// In a stripped program, the built-ins are the code that has no unwind table.
    fn claim(&mut self, code: &mut Code) -> Option<Tag> {
        let name = match code.function {
            Some(name) => name.strip_prefix("Builtins_")?,
            None => matches!(code.step, Step::Guess(_)).then_some("")?,
        };
        let image = code.module.image()?;
        image.findings.variable(&image.file, MARK)?;
        let is_hidden =
            name.is_empty() || name.starts_with("Interpreter") || name.ends_with("Handler");
        Some(if is_hidden { INTERPRETER } else { SHOWN })
    }

    fn visit(&mut self, frame: &Frame, frames: &mut Vec<u32>, context: &mut WalkContext) -> Step {
        let step = self.with_node(frame, frames, context, |node, visit| match frame.tag {
            INTERPRETER => node.visit_unnamed_builtin(visit),
            _ => {
                visit.frames.push(frame.id);
                Some(node.visit_builtin(visit))
            }
        });
        step.unwrap_or_else(|| {
            frames.push(frame.id);
            if frame.is_interrupted() { frame.step } else { Step::FramePointer }
        })
    }

    fn visit_generated(
        &mut self,
        frame: &Frame,
        frames: &mut Vec<u32>,
        context: &mut WalkContext,
    ) -> Option<Step> {
        self.with_node(frame, frames, context, |node, visit| {
            // Where V8 cannot map its built-ins beside its compiled code, it copies them there.
            node.visit_compiled(visit).or_else(|| node.visit_unnamed_builtin(visit))
        })
    }

    fn rewrite(&mut self, _: Walk, _: &mut WalkContext) {
        self.is_in_walk = false;
    }

    fn forget(&mut self, pid: u32, _: &mut Broker, _: &mut Tables) {
        self.nodes.forget(pid);
    }

    fn last_read_ns(&self) -> u64 {
        self.nodes.last_read_ns
    }
}

impl V8 {
    /// Runs `action` if the frame is in a Node process that can be read.
    fn with_node(
        &mut self,
        frame: &Frame,
        frames: &mut Vec<u32>,
        context: &mut WalkContext,
        action: impl FnOnce(&mut Node, &mut Visit) -> Option<Step>,
    ) -> Option<Step> {
        let head = &frame.sample.head;
        self.nodes.search(head, MARK, context, Node::open);
        let node = self.nodes.of_sample(head)?;
        if !std::mem::replace(&mut self.is_in_walk, true) {
            node.begin_sample(self.limits);
        }
        // A frame's slots lie below its frame pointer, so they are in the copy if that is.
        let is_in_copy = |it: &&Registers| frame.stack.read(it.fp()) != Err(Ending::TooDeep);
        let registers = frame.registers.filter(is_in_copy);
        let Some(registers) = registers.filter(|_| has_whole_copy(frame.sample) && node.has_room())
        else {
            frames.extend((frame.depth == 0).then_some(frame.id));
            return Some(Step::End(Ending::TooDeep));
        };
        let (space, tables) = (&context.process.space, &mut *context.tables);
        action(node, &mut Visit { frame, registers, frames, space, tables })
    }
}
