//! The memory of a JVM.

use std::sync::LazyLock;

use crate::process::{CODE, Memory, PC, Program, STACK};

/// The variables that give the shape of the two tables, after their addresses.
const SHAPE: [(&str, u64); 9] = [
    ("StructEntryArrayStride", 40),
    ("StructEntryTypeNameOffset", 0),
    ("StructEntryFieldNameOffset", 8),
    ("StructEntryTypeStringOffset", 16),
    ("StructEntryOffsetOffset", 24),
    ("StructEntryAddressOffset", 32),
    ("TypeEntryArrayStride", 16),
    ("TypeEntryTypeNameOffset", 0),
    ("TypeEntrySizeOffset", 8),
];
/// Each field is a word, and they are in this order.
const TYPES: [(&str, &str); 14] = [
    ("CollectedHeap", "_total_collections"),
    ("GrowableArrayBase", "_len"),
    ("GrowableArray<int>", "- _data"),
    ("CodeHeap", "_memory - _segmap - _log2_segment_size"),
    ("VirtualSpace", "_low _high"),
    ("HeapBlock::Header", "_used"),
    ("CodeBlob", "_name _size _frame_size _frame_complete_offset _code_begin"),
    ("CompiledMethod", "- - - - - _method _scopes_data_begin"),
    (
        "nmethod",
        "- - - - - - - _compile_id _stub_offset _orig_pc_offset _scopes_pcs_offset _dependencies_offset _metadata_offset",
    ),
    ("PcDesc", "_pc_offset _scope_decode_offset"),
    ("Method", "_constMethod"),
    ("ConstMethod", "_flags _code_size _name_index _signature_index _constants"),
    ("ConstantPool", "_pool_holder _source_file_name_index"),
    ("Symbol", "_length _body"),
];
const SIZES: [(&str, u64); 4] =
    [("HeapBlock", 8), ("PcDesc", 16), ("ConstMethod", 40), ("ConstantPool", 16)];

static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
    let variables = SHAPE.map(|(name, _)| format!("long gHotSpotVM{name};")).concat();
    Program::new(&format!(
        r#"{variables} long gHotSpotVMStructs, gHotSpotVMTypes; void start(void) {{}}
        const char signature[] = "detected by the Java Runtime Environment";"#
    ))
});

pub fn read(memory: &[u8]) -> String {
    PROGRAM.read("start", memory)
}

/// A compiled method with another inlined, which the interpreter has called.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut memory = Memory::default();
    let [class, name, signature, file] = ["app/App", "hot", "(I[J)V", "App.java"]
        .map(|it| memory.add_with_text(&[it.len() as u64], it.as_bytes()));
    let class = memory.add_words(&[class]);
    let pool = memory.add_words(&[class, 3, 0, name, signature, file]);
    // Four bytes of code, and a line table with a long step and a short one.
    let constant = memory.add_with_text(&[1, 4, 1, 2, pool], b"\0\0\0\0\xff\0\x14\x11");
    let method = memory.add_words(&[constant]);

    let (compiled, interpreter) = (CODE + 8, CODE + 0x408);
    let [name, scopes] = [&b"nmethod"[..], b"\0\0\x01\x02\x01\x01\x03"].map(|it| memory.add(it));
    memory.set(
        CODE,
        &[1, name, 0x3f0, 4, 8, CODE + 0x100, method, scopes, 7, 0x300, 0, 104, 136, 136],
    );
    memory.set(compiled + 104, &[0, 0, 0x40, 4, method]);
    let name = memory.add(b"Interpreter");
    memory.set(CODE + 0x400, &[1, name, 0x3f0, 0, 0, interpreter + 64]);
    memory.set_register(PC, CODE + 0x120);
    memory.set(STACK + 16, &[STACK + 128, interpreter + 100]);
    memory.set(STACK + 64, &[constant + 42, 0, 0, 0, 0, method, 0, STACK + 160]);

    let map = memory.add(&[0, 1, 2, 3, 0, 1, 2, 3]);
    let heap = memory.add_words(&[CODE, CODE + 0x800, map, map + 8, 8]);
    let heaps = memory.add_words(&[heap]);
    let (heaps, java_heap) = (memory.add_words(&[1, heaps]), memory.add_words(&[1]));
    let statics = [
        ("CodeCache", "_low_bound", CODE),
        ("CodeCache", "_high_bound", CODE + 0x800),
        ("CodeCache", "_heaps", heaps),
        ("StubRoutines", "_call_stub_return_address", 1),
        ("Universe", "_collectedHeap", java_heap),
        ("Abstract_VM_Version", "_vm_major_version", 17),
    ];
    describe(&mut memory, &statics);
    vec![memory.bytes]
}

fn describe(memory: &mut Memory, statics: &[(&str, &str, u64)]) {
    let mut rows = Vec::new();
    for (owner, fields) in TYPES.into_iter().chain([("Klass", "_name")]) {
        for (index, name) in (0..).zip(fields.split(' ')).filter(|(_, name)| *name != "-") {
            rows.extend([
                memory.add(owner.as_bytes()),
                memory.add(name.as_bytes()),
                0,
                8 * index,
                0,
            ]);
        }
    }
    for &(owner, name, value) in statics {
        rows.extend([
            memory.add(owner.as_bytes()),
            memory.add(name.as_bytes()),
            0,
            0,
            memory.add_words(&[value]),
        ]);
    }
    let sizes = SIZES.map(|(name, size)| [memory.add(name.as_bytes()), size]);
    let tables =
        [("Structs", memory.add_words(&rows)), ("Types", memory.add_words(sizes.as_flattened()))];
    for (name, value) in SHAPE.into_iter().chain(tables) {
        memory.set(PROGRAM.address_of(&format!("gHotSpotVM{name}")), &[value]);
    }
}
