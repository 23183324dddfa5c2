//! Finds the piece of generated code, called a blob, that an address is in.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::vm::{Seen, Vm};

const MAX_HEAPS: u64 = 8;
const MAX_BLOB_BYTES: u64 = 64 << 20;
const MAX_NAME_BYTES: usize = 128;
/// A byte of the segment map says how far to go back towards the start of the block.
const MAX_HOPS: usize = 4096;
const FREE_SEGMENT: u8 = 0xff;
const BYTES_FOR_EACH: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Interpreter,
    /// A method that C1 or C2 has compiled, or the wrapper of a native one.
    Compiled,
    Stub,
}

/// The addresses of a blob, and the shape of its frame.
#[derive(Clone, Copy)]
pub struct Shape {
    pub kind: Kind,
    pub start: u64,
    pub code: u64,
    /// Where the frame is complete.
    pub body: u64,
    /// Where the stubs that follow a compiled method begin.
    pub stubs: u64,
    /// With the return address. 0 for a stub that does not say.
    pub frame_bytes: u64,
}

/// What tells a blob from a later one at the same address.
#[derive(Clone, Copy, PartialEq)]
struct Identity {
    name: u64,
    size: u64,
    compile_id: u64,
}

pub struct Blob {
    pub shape: Shape,
    pub name: String,
    pub seen: Seen,
    /// Frame ids in the recording, by address and by scope.
    pub frames: FxHashMap<u64, u32>,
    pub frames_by_scope: FxHashMap<u64, u32>,
    identity: Identity,
}

/// The blobs of one JVM that samples have been in, by address.
#[derive(Default)]
pub struct CodeCache {
    by_start: BTreeMap<u64, Blob>,
    pub kept_bytes: usize,
}

impl CodeCache {
    pub fn find(&mut self, vm: &mut Vm, address: u64) -> Option<&mut Blob> {
        if self.cached(address).is_none_or(|blob| !blob.is_current(vm)) {
            let start = start_of_blob(vm, address)?;
            let blob = Blob::read(vm, start)?;
            let range = start..start.checked_add(blob.identity.size)?;
            self.by_start.extract_if(range, |_, _| true).for_each(drop);
            self.kept_bytes += BYTES_FOR_EACH + blob.name.len();
            self.by_start.insert(start, blob);
        }
        self.cached(address).filter(|blob| vm.trusts(blob.seen))
    }

    fn cached(&mut self, address: u64) -> Option<&mut Blob> {
        let (start, blob) = self.by_start.range_mut(..=address).next_back()?;
        (address - start < blob.identity.size).then_some(blob)
    }
}

impl Blob {
    fn read(vm: &mut Vm, start: u64) -> Option<Self> {
        let name = vm.layout.blobs.name.read(&mut vm.memory, start)?;
        let name = vm.memory.c_string(name, MAX_NAME_BYTES)?;
        let kind = match &*name {
            "Interpreter" => Kind::Interpreter,
            "nmethod" | "native nmethod" => Kind::Compiled,
            _ => Kind::Stub,
        };
        let identity = Identity::read(vm, start, kind)?;
        let (layout, memory) = (&vm.layout.blobs, &mut vm.memory);
        let code = layout.code.of(memory, start)?;
        // Both are -1 where they do not apply.
        let [prologue_bytes, frame_words] = [layout.prologue_bytes, layout.frame_words]
            .map(|it| it.read(memory, start).filter(|&it| it < i16::MAX as u64).unwrap_or(0));
        let body = code.checked_add(prologue_bytes)?;
        let stubs = if kind == Kind::Compiled { layout.stubs.read(memory, start)? } else { 0 };
        let stubs = start.checked_add(stubs)?;
        let shape = Shape { kind, start, code, body, stubs, frame_bytes: 8 * frame_words };
        let (frames, frames_by_scope) = Default::default();
        Some(Self { shape, name, seen: vm.seen(None), frames, frames_by_scope, identity })
    }

    fn is_current(&mut self, vm: &mut Vm) -> bool {
        if !vm.trusts(self.seen) {
            if Identity::read(vm, self.shape.start, self.shape.kind) != Some(self.identity) {
                return false;
            }
            self.seen = vm.seen(Some(self.seen));
        }
        true
    }
}

impl Identity {
    fn read(vm: &mut Vm, start: u64, kind: Kind) -> Option<Self> {
        let (heaps, layout, memory) = (&vm.layout.heaps, &vm.layout.blobs, &mut vm.memory);
        let block = start.checked_sub(heaps.block_header_bytes)?;
        heaps.block_is_used.read(memory, block).filter(|&is_used| is_used != 0)?;
        let size = layout.size.read(memory, start).filter(|it| (1..MAX_BLOB_BYTES).contains(it))?;
        let compile_id =
            if kind == Kind::Compiled { layout.compile_id.read(memory, start)? } else { 0 };
        Some(Self { name: layout.name.read(memory, start)?, size, compile_id })
    }
}

fn start_of_blob(vm: &mut Vm, address: u64) -> Option<u64> {
    let (layout, memory) = (&vm.layout.heaps, &mut vm.memory);
    let list = memory.word(vm.layout.statics.code_heaps, 0)?;
    let (count, array) = (layout.count.read(memory, list)?, layout.array.read(memory, list)?);
    let (heap, low) = (0..count.min(MAX_HEAPS)).find_map(|index| {
        let heap = memory.word(array, 8 * index)?;
        let space = heap.checked_add(layout.memory)?;
        let (low, high) = (layout.low.read(memory, space)?, layout.high.read(memory, space)?);
        (low..high).contains(&address).then_some((heap, low))
    })?;
    let bits = u32::try_from(layout.segment_bits.read(memory, heap)?).ok()?;
    let map = layout.low.read(memory, heap.checked_add(layout.map)?)?;
    let mut segment = (address - low).checked_shr(bits)?;
    for _ in 0..MAX_HOPS {
        match memory.array(map, segment)? {
            [0] => return (low + (segment << bits)).checked_add(layout.block_header_bytes),
            [FREE_SEGMENT] => break,
            [back] => segment = segment.checked_sub(back.into())?,
        }
    }
    None
}
