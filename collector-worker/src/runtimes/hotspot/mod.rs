//! HotSpot support. Java's frames are in the stack copy, and only their names are read from the
//! process.

mod code_cache;
mod jvm;
mod layout;
mod methods;
mod names;
mod prologue;
mod scopes;
mod stream;
mod structs;
mod unwind;
mod vm;

use safeprof_protocol::runtime;

use self::jvm::Jvm;
use super::readers::Readers;
use super::{Frame, Runtime, Walk, has_whole_copy};
use crate::broker::Broker;
use crate::limits::Limits;
use crate::output::Tables;
use crate::unwind::{Ending, Step};
use crate::walk_context::WalkContext;

/// The HotSpot support, with the state of each JVM that has been sampled in its generated code.
struct HotSpot {
    jvms: Readers<Jvm>,
    is_in_walk: bool,
    limits: Limits,
}

pub fn start(limits: Limits) -> Box<dyn Runtime> {
    let jvms = Readers::new(runtime::Runtime::Java, limits);
    Box::new(HotSpot { jvms, is_in_walk: false, limits })
}

impl Runtime for HotSpot {
    fn visit_generated(
        &mut self,
        frame: &Frame,
        frames: &mut Vec<u32>,
        context: &mut WalkContext,
    ) -> Option<Step> {
        let head = &frame.sample.head;
        self.jvms.search(head, "gHotSpotVMStructs", context, Jvm::open);
        let jvm = self.jvms.of_sample(head).filter(|jvm| jvm.has_code_at(frame.address))?;
        if !has_whole_copy(frame.sample) {
            frames.push(frame.id);
            return Some(Step::End(Ending::TooDeep));
        }
        if !std::mem::replace(&mut self.is_in_walk, true) {
            jvm.begin_sample(head, self.limits);
        }
        Some(jvm.visit(frame, frames, context.tables))
    }

    fn rewrite(&mut self, _: Walk, _: &mut WalkContext) {
        self.is_in_walk = false;
    }

    fn forget(&mut self, pid: u32, _: &mut Broker, _: &mut Tables) {
        self.jvms.forget(pid);
    }

    fn last_read_ns(&self) -> u64 {
        self.jvms.last_read_ns
    }
}
