//! The memory of a Node process.

use std::sync::LazyLock;

use crate::process::{CODE, FP, Memory, PC, Program, STACK};

/// The `v8dbg_` variables, with the values of Node 24 for all but the types.
const PUBLISHED: &str = "SmiShiftSize=31 FirstJSFunctionType=2065 LastJSFunctionType=2081 \
    type_SharedFunctionInfo__=130 type_SharedFunctionInfoWrapper__=131 type_ScopeInfo__=132 type_Script__=133 type_Oddball__=129 \
    type_BytecodeArray__=134 type_Code__=135 type_InstructionStream__=136 type_ByteArray__=137 \
    type_TrustedByteArray__=138 class_String__length__=12 class_SeqOneByteString__chars__=16 \
    class_ConsString__first__=16 class_ConsString__second__=24 class_JSFunction__shared__=32 \
    class_HeapObject__map__=0 class_SharedFunctionInfo__name_or_scope_info__=24 \
    class_SharedFunctionInfo__script__=40 scopeinfo_idx_ncontextlocals=2 scopeinfo_idx_first_vars=5 \
    class_Script__name__=16 class_Script__source__=8 class_Script__line_ends__=56 class_BytecodeArray__data__=64 \
    class_BytecodeArray__wrapper__=16 DeoptimizationDataWrappedSharedFunctionInfoIndex=7 \
    class_InstructionStream__instruction_start__=32 class_Code__wrapper__=24 class_Code__instruction_start__=40 \
    class_Code__instruction_size__=56 class_Code__flags__=52 CodeKindFieldMask=15 CodeKindBaseline=10 \
    DeoptimizationDataOptimizationIdIndex=6 DeoptimizationDataLiteralArrayIndex=3 \
    DeoptimizationDataInliningPositionsIndex=8 off_fp_context=-8 off_fp_function=-16 off_fp_bytecode_array=-32 \
    off_fp_bytecode_offset=-40 InterpreterBytecodeArrayRegister=12 InterpreterBytecodeOffsetRegister=9 \
    class_Map__instance_type__=12 class_FixedArrayBase__length__=8 class_FixedArray__data__=16";
/// The map of all maps, which is its own.
const META_MAP: u64 = 0xf0;
const TRAMPOLINE: &str = "Builtins_InterpreterEntryTrampoline";

static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
    let variables: String = variables().map(|(name, _)| format!("int {name};")).collect();
    Program::new(&format!(
        r#"{variables} const char signature[] = "--report-on-fatalerror";
        void {TRAMPOLINE}(void) {{ for (;;) __asm__(""); }}"#
    ))
});

fn variables() -> impl Iterator<Item = (String, i32)> {
    let published = PUBLISHED.split_whitespace().filter_map(|it| it.split_once('='));
    let version = [("major", 13), ("minor", 6)]
        .map(|(part, it)| (format!("_ZN2v88internal7Version6{part}_E"), it));
    published.map(|(name, value)| (format!("v8dbg_{name}"), value.parse().unwrap())).chain(version)
}

pub fn read(memory: &[u8]) -> String {
    PROGRAM.read(TRAMPOLINE, memory)
}

fn small(number: u64) -> u64 {
    number << 32
}

/// Adds an object with a map of its own, and returns its tagged pointer.
fn object(memory: &mut Memory, kind: u64, fields: &[u64], text: &[u8]) -> u64 {
    let map = memory.add_words(&[META_MAP + 1, small(kind)]) + 1;
    memory.add_with_text(&[&[map], fields].concat(), text) + 1
}

/// An optimized function with itself inlined, which it has also called from the interpreter.
pub fn seeds() -> Vec<Vec<u8>> {
    let memory = &mut Memory::default();
    memory.set(META_MAP, &[META_MAP + 1]);
    for (name, value) in variables() {
        memory.write(PROGRAM.address_of(&name), &value.to_ne_bytes());
    }
    let [name, path, text] = ["hot", "/app.js", "a\nb\nc"]
        .map(|it| object(memory, 8, &[small(it.len() as u64)], it.as_bytes()));
    let slice = object(memory, 8 | 3, &[small(3), text, small(2)], b"");
    let source = object(memory, 8 | 1, &[small(8), text, slice], b"");
    let script = object(memory, 133, &[source, path, 0, 0, 0, 0, 0, small(9)], b"");
    let scope = object(memory, 132, &[0, 0, 0, small(2), small(7), name, 0, 0], b"");
    // The position 2, and in optimized code the same in the first inlined call.
    let [plain, inlined, calls] =
        [&b"\0\x0c"[..], b"\0\x8c\x80\x80\x80\x10", &[[6, 0, 0, 0, 0, 0, 0, 0], [0; 8]].concat()]
            .map(|it| object(memory, 138, &[small(it.len() as u64)], it));
    let bytecode = object(memory, 134, &[small(9), 0, plain], b"");
    let shared = object(memory, 130, &[bytecode, 0, scope, 0, script], b"");
    let function = object(memory, 2065, &[0, 0, 0, shared], b"");
    let [wrapper, literals] = [(131, [shared, 0]), (200, [small(1), shared + 2])]
        .map(|(kind, it)| object(memory, kind, &it, b""));
    let data =
        object(memory, 200, &[small(9), 0, 0, 0, literals, 0, 0, small(1), wrapper, calls], b"");
    let code = object(memory, 135, &[data, inlined, 0, 0, CODE + 32, small(12), 256], b"");
    let map = memory.add_words(&[0, small(136)]) + 1;
    memory.set(CODE, &[map, code]);

    memory.set_register(PC, CODE + 100);
    memory.set_register(FP, STACK + 32);
    memory.set(STACK + 16, &[function, 1, STACK + 96, PROGRAM.address_of(TRAMPOLINE) + 1]);
    memory.set(STACK + 56, &[small(65), bytecode, 0, function, 1]);
    vec![std::mem::take(&mut memory.bytes)]
}
