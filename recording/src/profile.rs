//! The profile model that reports work on: weighted samples, stacks and functions.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::records::{Crash, Diagnostic, End, Interval, Loss, Measure, Readings, Start};
use crate::{Id, Labels, Table, Totals};

/// A decoded recording. Its names come from the target unchanged: escape them before they are
/// shown.
#[derive(Debug, Default)]
pub struct Profile {
    /// Whether the collection finished, and the file was not truncated afterwards.
    pub complete: bool,
    /// The size of torn or corrupt chunks. A truncated last chunk does not count.
    pub damaged_bytes: u64,
    /// The start record. Its `target` has no arguments unless [`Self::show_arguments`] is called.
    pub start: Option<Start>,
    /// The full command line, whose arguments may hold secrets.
    pub command: Option<String>,
    pub end: Option<End>,
    /// Sorted by time.
    pub intervals: Vec<Interval>,
    pub losses: Vec<Loss>,
    pub diagnostics: Vec<Diagnostic>,
    pub crashes: Vec<Crash>,
    /// For each process in another pid namespace, the pid that it has there.
    pub namespace_pids: BTreeMap<u32, u32>,
    /// Samples of CPU time, in file order, which is only roughly time order.
    pub samples: Vec<Sample>,
    /// Samples of the other analyses, also in file order.
    pub events: Vec<Event>,
    pub readings: Readings,
    pub threads: Table<Thread>,
    pub labels: Table<Labels>,
    /// A caller's stack comes before the stacks of its callees.
    pub stacks: Table<Stack>,
    pub functions: Table<Function>,
    pub modules: Table<Module>,
    /// The Unix time at which each module's file was last modified, if that is known.
    pub modified_ns: BTreeMap<Id<Module>, u64>,
    /// Names and source paths.
    pub strings: Table<Arc<str>>,
}

/// A weighted sample of one thread's stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub time_ns: u64,
    /// The amount that the sample represents: nanoseconds of CPU time, or in an [`Event`] the unit
    /// of its measure. Finite and above zero.
    pub weight: f64,
    pub thread: Id<Thread>,
    pub stack: Id<Stack>,
}

/// A sample of something other than CPU time, such as a wait or page faults.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    pub measure: Measure,
    pub sample: Sample,
}

/// A thread and its name. A renamed thread has one entry for each name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub process_name: Id<Arc<str>>,
    pub name: Id<Arc<str>>,
    pub labels: Id<Labels>,
}

/// A call stack, stored as its innermost location and its caller's stack. Each inlined function
/// adds a level of its own.
#[derive(Clone, Copy, Debug)]
pub struct Stack {
    pub caller: Option<Id<Stack>>,
    pub location: Location,
    /// The [address](crate::records::Frame::address) of the machine frame that this level belongs
    /// to, or 0 if it was not kept.
    pub address: u64,
    /// Whether the stack is truncated, with a marker in place of its outer frames.
    pub cut: bool,
    pub(crate) depth: u32,
}

/// A function and a source line in it: one level of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub function: Id<Function>,
    pub inlined: bool,
    pub file: Option<Id<Arc<str>>>,
    /// 0 if it is not known.
    pub line: u32,
    /// The line at which the function is declared, or 0.
    pub start_line: u32,
}

/// A function, or a pseudo-function such as `[sleeping]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// The display name: `name`, with a disambiguating suffix if it is not unique in its module.
    pub label: Id<Arc<str>>,
    pub name: Id<Arc<str>>,
    /// Text that distinguishes it from functions of the same name, such as an overload's
    /// parameters.
    pub signature: Option<Id<Arc<str>>>,
    /// The source file of a static function.
    pub private_to: Option<Id<Arc<str>>>,
    /// If false, the name is synthesized from the module and the address.
    pub has_symbol: bool,
    pub module: Option<Id<Module>>,
    pub kind: FunctionKind,
}

/// The kind of a function: user code, kernel code or one of two kinds of pseudo-function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FunctionKind {
    User,
    Kernel,
    /// `[stack too deep]` or `[unwinding failed]`, which take the place of missing frames.
    Marker,
    /// A pseudo-frame that describes the sample, such as `[sleeping]`, `[probe]` or `[read late]`.
    State,
}

/// An executable, a shared library, or a pseudo-module such as `[kernel]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: Arc<str>,
    pub build_id: Arc<[u8]>,
}

impl Module {
    pub fn base_name(&self) -> &str {
        crate::disambiguate::base_name(&self.path)
    }
}

/// The function and source line at an address, resolved at report time from a debug file that was
/// not available during the collection.
pub struct LateLine {
    pub address: u64,
    pub function: Option<LateName>,
    pub file: Option<String>,
    pub line: u32,
}

/// A function name resolved at report time, with the fields of a [`crate::records::Qualifier`].
pub struct LateName {
    pub text: String,
    pub signature: Option<String>,
    pub file: Option<String>,
    pub is_clone: bool,
}

/// A callback that resolves addresses in a module at report time. It returns the lines of each
/// address outermost first.
pub type Symbolizer<'a> = &'a mut dyn FnMut(&Module, &[u64]) -> Vec<LateLine>;

impl Profile {
    pub fn show_arguments(&mut self) {
        if let (Some(start), Some(command)) = (&mut self.start, &self.command) {
            start.target.clone_from(command);
        }
    }

    /// A function's display name, which is unique in its module.
    pub fn label(&self, function: Id<Function>) -> &str {
        &self.strings[self.functions[function].label]
    }

    /// A function's plain name, which other functions may share.
    pub fn name(&self, function: Id<Function>) -> &str {
        &self.strings[self.functions[function].name]
    }

    /// The base name of the file that holds a function.
    pub fn module_name(&self, function: Id<Function>) -> Option<&str> {
        self.functions[function].module.map(|module| self.modules[module].base_name())
    }

    /// A stack and its callers, innermost first.
    pub fn walk(&self, stack: Id<Stack>) -> impl Iterator<Item = Id<Stack>> {
        std::iter::successors(Some(stack), |&stack| self.stacks[stack].caller)
    }

    /// Whether an analysis was recorded. `name` is as in [`Start::analyses`].
    pub fn has_analysis(&self, name: &str) -> bool {
        match self.start.as_ref().map(|start| &start.analyses[..]) {
            None | Some([]) => name == "cpu",
            Some(names) => names.iter().any(|known| known == name),
        }
    }

    /// Whether perf has recorded it. Its cost, and the CPU time without samples, are then unknown.
    pub fn is_from_perf(&self) -> bool {
        self.start.as_ref().is_some_and(|start| start.method == Start::PERF)
    }

    /// Whether it comes from an agent, so that its labels say more than the programs' names.
    pub fn has_labels(&self) -> bool {
        self.start.as_ref().is_some_and(|start| !start.labels.is_empty())
    }

    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        self.intervals.iter().for_each(|interval| totals.add(interval));
        totals
    }
}
