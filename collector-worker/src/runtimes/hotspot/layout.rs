//! The parts of HotSpot's objects that are read, as one JVM lays them out.

use safeprof_protocol::runtime::Obstacle;

use super::structs::{Field, Structs};
use crate::runtimes::memory::Memory;
use crate::runtimes::program::Program;

const VERSIONS: [u8; 4] = [11, 17, 21, 25];

/// A part of a compiled method: an offset from the method, or from a pointer in it.
#[derive(Clone, Copy)]
pub struct Part {
    base: Option<Field>,
    offset: Option<Field>,
}

pub struct Layout {
    pub version: u8,
    pub statics: Statics,
    pub heaps: Heaps,
    pub blobs: Blobs,
    pub scopes: Scopes,
    pub methods: Methods,
}

/// The addresses of the JVM's variables.
pub struct Statics {
    pub code_bounds: [u64; 2],
    pub code_heaps: u64,
    pub call_stub_return: u64,
    pub java_heap: u64,
    /// The number of garbage collections that the Java heap has begun.
    pub collections: Field,
}

/// The array of `CodeHeap`s, each of which has blocks of code and a map of its segments.
pub struct Heaps {
    pub count: Field,
    pub array: Field,
    pub memory: u64,
    pub map: u64,
    pub low: Field,
    pub high: Field,
    pub segment_bits: Field,
    pub block_is_used: Field,
    pub block_header_bytes: u64,
}

/// `CodeBlob`, and its subclass `nmethod` from `method` on.
pub struct Blobs {
    pub name: Field,
    pub size: Field,
    pub frame_words: Field,
    pub prologue_bytes: Field,
    pub code: Part,
    pub method: Field,
    pub compile_id: Field,
    pub stubs: Field,
    pub original_pc: Field,
}

/// The debug information of an `nmethod`: `PcDesc`s, which lead to scopes, which name metadata.
pub struct Scopes {
    pub descriptors: [Part; 2],
    pub descriptor_bytes: u64,
    pub pc: Field,
    pub scope: Field,
    pub data: Part,
    pub metadata: Part,
}

/// From a `Method` through its `ConstMethod` and `ConstantPool` to the `Symbol`s of its names.
pub struct Methods {
    pub constant_part: Field,
    pub constant_part_bytes: u64,
    pub flags: Field,
    pub code_bytes: Field,
    pub name: Field,
    pub signature: Field,
    pub pool: Field,
    pub pool_bytes: u64,
    pub class: Field,
    pub class_name: Field,
    pub file_in_pool: Option<Field>,
    pub file_in_class: Option<Field>,
    pub symbol_length: Field,
    pub symbol_text: u64,
}

impl Part {
    pub fn of(self, memory: &mut Memory, blob: u64) -> Option<u64> {
        let base = self.base.map_or(Some(blob), |it| it.read(memory, blob))?;
        base.checked_add(self.offset.map_or(Some(0), |it| it.read(memory, blob))?)
    }
}

impl Layout {
    /// The tables leave out how frames and streams are encoded, so the version must be a tested one.
    pub fn read(memory: &mut Memory, program: &Program) -> Result<Self, Obstacle> {
        let structs = Structs::read(memory, program).ok_or(Obstacle::UnknownVersion(None))?;
        let mut number = |name| {
            let address = structs.address(&format!("Abstract_VM_Version::_vm_{name}_version"))?;
            u8::try_from(memory.number(address, 0, 4)?).ok()
        };
        // Java 8 calls its JVM 25, with its update as the minor version.
        let is_modern = structs.address("CodeCache::_heaps").is_some();
        let version = number("major").filter(|_| is_modern).map(|major| (major, 0));
        let known = version.filter(|it| VERSIONS.contains(&it.0) && cfg!(target_arch = "x86_64"));
        known.and_then(|it| Self::of(it.0, &structs)).ok_or(Obstacle::UnknownVersion(version))
    }

    fn of(version: u8, structs: &Structs) -> Option<Self> {
        let (field, address) = (|name| structs.field(&[name]), |name| structs.address(name));
        let statics = Statics {
            code_bounds: [address("CodeCache::_low_bound")?, address("CodeCache::_high_bound")?],
            code_heaps: address("CodeCache::_heaps")?,
            call_stub_return: address("StubRoutines::_call_stub_return_address")?,
            java_heap: address("Universe::_collectedHeap")?,
            collections: field("CollectedHeap::_total_collections")?,
        };
        let heaps = Heaps {
            count: structs.field(&["GrowableArrayBase::_len", "GenericGrowableArray::_len"])?,
            array: field("GrowableArray<int>::_data")?,
            memory: address("CodeHeap::_memory")?,
            map: address("CodeHeap::_segmap")?,
            low: field("VirtualSpace::_low")?,
            high: field("VirtualSpace::_high")?,
            segment_bits: field("CodeHeap::_log2_segment_size")?,
            block_is_used: field("HeapBlock::Header::_used")?,
            block_header_bytes: structs.size("HeapBlock")?,
        };
        let blobs = Blobs {
            name: field("CodeBlob::_name")?,
            size: field("CodeBlob::_size")?,
            frame_words: field("CodeBlob::_frame_size")?,
            prologue_bytes: field("CodeBlob::_frame_complete_offset")?,
            code: part(structs, "CodeBlob::_code_begin", "")
                .or_else(|| part(structs, "", "CodeBlob::_code_offset"))?,
            method: structs.field(&["nmethod::_method", "CompiledMethod::_method"])?,
            compile_id: field("nmethod::_compile_id")?,
            stubs: field("nmethod::_stub_offset")?,
            original_pc: field("nmethod::_orig_pc_offset")?,
        };
        let (scopes, methods) = (Scopes::of(structs)?, Methods::of(structs)?);
        Some(Self { version, statics, heaps, blobs, scopes, methods })
    }
}

impl Scopes {
    fn of(structs: &Structs) -> Option<Self> {
        const APART: &str = "nmethod::_immutable_data";
        let parts = match structs.address(APART) {
            Some(_) => [
                (APART, "nmethod::_scopes_pcs_offset"),
                (APART, "nmethod::_scopes_data_offset"),
                (APART, "nmethod::_scopes_data_offset"),
                ("CodeBlob::_mutable_data", "CodeBlob::_relocation_size"),
            ],
            None => [
                ("", "nmethod::_scopes_pcs_offset"),
                ("", "nmethod::_dependencies_offset"),
                ("CompiledMethod::_scopes_data_begin", ""),
                ("", "nmethod::_metadata_offset"),
            ],
        };
        let [start, end, data, metadata] = parts.map(|(base, offset)| part(structs, base, offset));
        Some(Self {
            descriptors: [start?, end?],
            descriptor_bytes: structs.size("PcDesc")?,
            pc: structs.field(&["PcDesc::_pc_offset"])?,
            scope: structs.field(&["PcDesc::_scope_decode_offset"])?,
            data: data?,
            metadata: metadata?,
        })
    }
}

impl Methods {
    fn of(structs: &Structs) -> Option<Self> {
        let field = |name| structs.field(&[name]);
        Some(Self {
            constant_part: field("Method::_constMethod")?,
            constant_part_bytes: structs.size("ConstMethod")?,
            flags: structs.field(&["ConstMethod::_flags._flags", "ConstMethod::_flags"])?,
            code_bytes: field("ConstMethod::_code_size")?,
            name: field("ConstMethod::_name_index")?,
            signature: field("ConstMethod::_signature_index")?,
            pool: field("ConstMethod::_constants")?,
            pool_bytes: structs.size("ConstantPool")?,
            class: field("ConstantPool::_pool_holder")?,
            class_name: field("Klass::_name")?,
            file_in_pool: field("ConstantPool::_source_file_name_index"),
            file_in_class: field("InstanceKlass::_source_file_name_index"),
            symbol_length: field("Symbol::_length")?,
            symbol_text: structs.address("Symbol::_body")?,
        })
    }
}

/// A part that is found by these fields, of which one may be left empty.
fn part(structs: &Structs, base: &str, offset: &str) -> Option<Part> {
    let field =
        |name: &str| if name.is_empty() { Some(None) } else { structs.field(&[name]).map(Some) };
    Some(Part { base: field(base)?, offset: field(offset)? })
}
