//! The layout of V8's objects and frames, from the `v8dbg_` variables that Node has for debuggers.
//!
//! A field that they leave out is found from its published neighbour. Whatever it points to is
//! checked to have the expected type.

use safeprof_protocol::runtime::Obstacle;

use crate::runtimes::memory::Memory;
use crate::runtimes::program::Program;

/// The versions of V8 in Node 22, 24 and 26.
const VERSIONS: [(u8, u8); 3] = [(12, 4), (13, 6), (14, 6)];
const WORD: u64 = 8;

pub struct Layout {
    pub types: Types,
    pub strings: Strings,
    pub functions: Functions,
    pub code: Code,
    /// The offset of the instance type in a map, and of the length and the contents in an array.
    pub type_in_map: u64,
    pub length: u64,
    pub contents: u64,
    pub frame: FrameSlots,
}

/// Instance types.
pub struct Types {
    pub functions: std::ops::RangeInclusive<u64>,
    pub shared: u64,
    pub shared_wrapper: Option<u64>,
    pub scope: u64,
    pub script: u64,
    pub undefined: u64,
    pub bytecode: u64,
    pub code: u64,
    pub instructions: u64,
    pub bytes: [u64; 2],
}

pub struct Strings {
    pub length: u64,
    pub characters: u64,
    /// The first field of a string that is made of others, or that is outside the heap.
    pub part: u64,
    pub second_part: u64,
}

/// From a `JSFunction` through its `SharedFunctionInfo` to its `ScopeInfo` and `Script`.
pub struct Functions {
    pub shared: u64,
    pub data: u64,
    pub scope: u64,
    pub script: u64,
    pub locals_index: u64,
    pub first_local_index: u64,
    pub script_name: u64,
    pub script_source: u64,
    pub script_first_line: u64,
    pub script_id: u64,
    pub bytecode_start: u64,
    pub bytecode_positions: u64,
    /// How many flags share a number with a code offset, in a table of source positions.
    pub position_flag_bits: u32,
}

/// `Code`, its `InstructionStream`, and the indexes in its deoptimization data.
pub struct Code {
    pub header_bytes: u64,
    pub data: u64,
    pub positions: u64,
    pub start: u64,
    pub size: u64,
    pub flags: u64,
    pub kind_mask: u64,
    pub baseline_kind: u64,
    pub id_index: u64,
    pub shared_index: u64,
    pub literals_index: u64,
    pub inlined_index: u64,
}

/// Offsets from the frame pointer, and the interpreter's registers.
pub struct FrameSlots {
    pub context: i64,
    pub function: i64,
    pub bytecode: i64,
    pub offset: i64,
    pub bytecode_register: u8,
    pub offset_register: u8,
}

/// The `v8dbg_` variables of one process.
struct Published<'a>(&'a mut Memory, &'a Program);

impl Published<'_> {
    fn signed(&mut self, name: &str) -> Option<i64> {
        let address = self.1.address(&format!("v8dbg_{name}"))?;
        self.0.array(address, 0).map(i32::from_ne_bytes).map(i64::from)
    }

    fn get(&mut self, name: &str) -> Option<u64> {
        u16::try_from(self.signed(name)?).ok().map(u64::from)
    }

    /// The name of a field's variable ends in its type, which changes between versions.
    fn field(&mut self, name: &str) -> Option<u64> {
        let name = self.1.variable_starting(&format!("v8dbg_class_{name}__"))?;
        self.get(name.strip_prefix("v8dbg_")?)
    }

    fn before(&mut self, name: &str, words: u64) -> Option<u64> {
        self.field(name)?.checked_sub(WORD * words)
    }

    fn after(&mut self, name: &str, words: u64) -> Option<u64> {
        Some(self.field(name)? + WORD * words)
    }

    fn kind(&mut self, class: &str) -> Option<u64> {
        let name = self.1.variable_starting(&format!("v8dbg_type_{class}__"))?;
        self.get(name.strip_prefix("v8dbg_")?)
    }
}

impl Layout {
    pub fn read(memory: &mut Memory, program: &Program) -> Result<Self, Obstacle> {
        let [major, minor] = ["major", "minor"].map(|part| {
            let address = program.address(&format!("_ZN2v88internal7Version6{part}_E"))?;
            u8::try_from(memory.number(address, 0, 4)?).ok()
        });
        let (version, mut published) = (major.zip(minor), Published(memory, program));
        // A build with compressed pointers has small integers of another size.
        let is_usual = published.get("SmiShiftSize") == Some(31) && cfg!(target_arch = "x86_64");
        let known = version.filter(|it| VERSIONS.contains(it) && is_usual);
        known.and_then(|it| Self::of(it.0, &mut published)).ok_or(Obstacle::UnknownVersion(version))
    }

    fn of(major: u8, it: &mut Published) -> Option<Self> {
        let types = Types {
            functions: it.get("FirstJSFunctionType")?..=it.get("LastJSFunctionType")?,
            shared: it.kind("SharedFunctionInfo")?,
            shared_wrapper: it.kind("SharedFunctionInfoWrapper"),
            scope: it.kind("ScopeInfo")?,
            script: it.kind("Script")?,
            undefined: it.kind("Oddball")?,
            bytecode: it.kind("BytecodeArray")?,
            code: it.kind("Code")?,
            instructions: it.kind("InstructionStream")?,
            bytes: [it.kind("ByteArray")?, it.kind("TrustedByteArray")?],
        };
        let strings = Strings {
            length: it.field("String__length")?,
            characters: it.field("SeqOneByteString__chars")?,
            part: it.field("ConsString__first")?,
            second_part: it.field("ConsString__second")?,
        };
        let functions = Functions {
            shared: it.field("JSFunction__shared")?,
            data: it.after("HeapObject__map", 1)?,
            scope: it.field("SharedFunctionInfo__name_or_scope_info")?,
            script: it.field("SharedFunctionInfo__script")?,
            locals_index: it.get("scopeinfo_idx_ncontextlocals")?,
            first_local_index: it.get("scopeinfo_idx_first_vars")?,
            script_name: it.field("Script__name")?,
            script_source: it.field("Script__source")?,
            script_first_line: it.after("Script__name", 1)?,
            script_id: it.after("Script__line_ends", 1)?,
            bytecode_start: it.field("BytecodeArray__data")?,
            bytecode_positions: it.after("BytecodeArray__wrapper", 1)?,
            position_flag_bits: if major >= 14 { 2 } else { 1 },
        };
        let shared_index = it.get("DeoptimizationDataWrappedSharedFunctionInfoIndex");
        let code = Code {
            header_bytes: it.field("InstructionStream__instruction_start")?,
            data: it.before("Code__wrapper", 2)?,
            positions: it.before("Code__wrapper", 1)?,
            start: it.field("Code__instruction_start")?,
            size: it.field("Code__instruction_size")?,
            flags: it.field("Code__flags")?,
            kind_mask: it.get("CodeKindFieldMask")?,
            baseline_kind: it.get("CodeKindBaseline")?,
            id_index: it.get("DeoptimizationDataOptimizationIdIndex")?,
            shared_index: shared_index.or(it.get("DeoptimizationDataSharedFunctionInfoIndex"))?,
            literals_index: it.get("DeoptimizationDataLiteralArrayIndex")?,
            inlined_index: it.get("DeoptimizationDataInliningPositionsIndex")?,
        };
        let frame = FrameSlots {
            context: it.signed("off_fp_context")?,
            function: it.signed("off_fp_function")?,
            bytecode: it.signed("off_fp_bytecode_array")?,
            offset: it.signed("off_fp_bytecode_offset")?,
            bytecode_register: it.get("InterpreterBytecodeArrayRegister")?.try_into().ok()?,
            offset_register: it.get("InterpreterBytecodeOffsetRegister")?.try_into().ok()?,
        };
        Some(Self {
            types,
            strings,
            functions,
            code,
            frame,
            type_in_map: it.field("Map__instance_type")?,
            length: it.field("FixedArrayBase__length")?,
            contents: it.field("FixedArray__data")?,
        })
    }
}
