//! Names an address in a compiled method, with the methods that were inlined there.
//!
//! By default the compilers describe only calls and safepoints. An address between those gets the
//! next one's scope, as in Java Flight Recorder.

use super::code_cache::{Blob, Shape};
use super::methods::Methods;
use super::stream::Stream;
use super::vm::Vm;
use crate::output::{Level, Tables};

const MAX_INLINED: usize = 128;
/// The scope of an address that has no description, which stands for the method itself.
const NO_SCOPE: u64 = 0;

/// The frame id for an address in a compiled method.
pub fn frame(
    (vm, methods): (&mut Vm, &mut Methods),
    blob: &mut Blob,
    address: u64,
    tables: &mut Tables,
) -> Option<u32> {
    if let Some(&id) = blob.frames.get(&address) {
        return Some(id);
    }
    let (scope, module) = (scope_at(vm, blob.shape, address)?, tables.generated_module());
    let id = match blob.frames_by_scope.get(&scope) {
        Some(&id) => id,
        None => tables.frame_of(module, &levels(vm, methods, blob.shape.start, scope)?),
    };
    blob.frames_by_scope.insert(scope, id);
    blob.frames.insert(address, id);
    methods.kept_bytes += 4 * size_of::<u64>();
    Some(id)
}

/// Searches the descriptors, which are sorted by the address just after their instruction.
fn scope_at(vm: &mut Vm, blob: Shape, address: u64) -> Option<u64> {
    let (layout, memory) = (&vm.layout.scopes, &mut vm.memory);
    let [start, end] = layout.descriptors.map(|it| it.of(memory, blob.start));
    let (start, offset) = (start?, address.checked_sub(blob.code)?);
    let count = end?.checked_sub(start)?.checked_div(layout.descriptor_bytes)?;
    let descriptor = |index| start + index * layout.descriptor_bytes;
    // The first is a sentinel at offset -1.
    let (mut low, mut high) = (1, count);
    while low < high {
        let middle = low.midpoint(high);
        match layout.pc.read(memory, descriptor(middle))? > offset {
            true => high = middle,
            false => low = middle + 1,
        }
    }
    let is_described = low < count && address >= blob.body;
    if is_described { layout.scope.read(memory, descriptor(low)) } else { Some(NO_SCOPE) }
}

/// The methods of a scope, outermost first. Each scope starts with the offset of its caller's.
fn levels(vm: &mut Vm, methods: &mut Methods, blob: u64, mut scope: u64) -> Option<Vec<Level>> {
    let own = vm.layout.blobs.method.read(&mut vm.memory, blob)?;
    if scope == NO_SCOPE {
        return Some(vec![Level { line: 0, ..methods.get(vm, own)?.level_at(0) }]);
    }
    let [data, metadata] = [vm.layout.scopes.data, vm.layout.scopes.metadata];
    let (data, metadata) = (data.of(&mut vm.memory, blob)?, metadata.of(&mut vm.memory, blob)?);
    let mut levels = Vec::new();
    for _ in 0..MAX_INLINED {
        let mut stream = Stream { vm, at: data.checked_add(scope)? };
        // Both the method's number and the bytecode index count from 1.
        let (caller, number, index) = (stream.number()?, stream.number()?, stream.number()?);
        let method = vm.memory.word(metadata, 8 * u64::from(number.checked_sub(1)?))?;
        levels.push(methods.get(vm, method)?.level_at(index.saturating_sub(1)));
        scope = caller.into();
        if scope == NO_SCOPE {
            levels.reverse();
            return Some(levels);
        }
    }
    None
}
