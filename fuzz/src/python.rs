//! The memory of a Python process, from address 0.

use std::sync::LazyLock;

use safeprof_protocol::broker::Query;

use crate::process::Program;
use crate::worker::{self, BASE, LIBRARY, STACK, exec, mapping, sample};

const MEMORY_BYTES: usize = 0x3000;

static PROGRAM: LazyLock<Program> = LazyLock::new(|| Program::new(include_str!("library.c")));

pub fn read(memory: &[u8]) -> String {
    let pc = PROGRAM.address_of("_PyEval_EvalFrameDefault");
    let sample = sample(0, &[], pc, &[pc + 1, 0, 0, 0, 0, 0, 0, 0]);
    let records = [exec(), mapping(BASE, "/python"), sample.repeat(2)].concat();
    worker::run(&records, |query| match query {
        Query::MappedFile { .. } => Some(&LIBRARY[..]),
        Query::Memory { .. } => Some(memory),
        _ => None,
    })
}

/// One thread in one function, as 3.10, 3.11 and a free-threaded 3.14 lay them out. The last
/// publishes offsets that are mostly those of 3.11.
pub fn seeds() -> Vec<Vec<u8>> {
    let [interpreter, thread, frame, code, name, file, lines, kind] =
        [0x100, 0x200, 0x300, 0x400, 0x600, 0x700, 0x800, 0x900];
    let (runtime, version) = (PROGRAM.address_of("_PyRuntime"), PROGRAM.address_of("Py_Version"));
    let text = |bytes: &[u8; 8]| u64::from_ne_bytes(*bytes);
    let objects = [
        [(code, 1), (code + 8, kind), (code + 16, 50)],
        [(kind + 24, kind + 64), (kind + 64, text(b"code\0\0\0\0")), (lines + 16, 4)],
        [(name + 16, 3), (name + 32, 0x1964), (name + 48, text(b"hot\0\0\0\0\0"))],
        [(file + 16, 1), (file + 32, 0x0a28), (lines + 32, 0x02ef_0087)],
    ];
    // The sample's frame pointer is both the frame's address and a pointer into its bytecode.
    let in_sample = [
        [(version, 0x030a_00f0), (STACK + 16 + 32, code), (code + 48, STACK - 64)],
        [(STACK - 48, 100), (code + 104, file), (code + 112, name)],
    ];
    let chain = [
        [(runtime + 40, interpreter), (interpreter + 16, thread), (thread + 160, 7)],
        [(code + 112, file), (code + 128, name), (code + 136, lines)],
    ];
    let by_cframe = [(thread + 56, STACK), (STACK + 8, frame), (frame + 64, 1 << 32)];
    let by_entry = [(thread + 56, frame), (frame + 48, STACK), (STACK + 64, 3 << 48)];
    let published = [
        [(0, text(b"xdebugpy")), (8, 0x030e_00f0), (16, 1), (40, 48), (48, interpreter)],
        [(72, 16), (192, 8), (208, 56), (224, 160), (256, 48)],
        [(264, 32), (272, 56), (288, 70), (304, 80), (320, 112)],
        [(336, 128), (344, 136), (384, 184), (408, 8), (424, 24)],
        [(600, 16), (608, 32), (624, 32), (632, 16), (640, 48)],
    ];
    let published = published.map(|row| row.map(|(at, word)| (runtime + at, word)));
    let (chain, has_code) = (chain.as_flattened(), [(frame + 32, code), (frame + 56, code + 210)]);
    let seed = |words: &[&[(u64, u64)]]| {
        let mut memory = vec![0; MEMORY_BYTES];
        for (at, word) in [objects.as_flattened(), &words.concat()].concat() {
            memory[at as usize..][..8].copy_from_slice(&word.to_ne_bytes());
        }
        memory
    };
    vec![
        seed(&[in_sample.as_flattened(), &[(code + 120, lines)]]),
        seed(&[chain, &has_code, &by_cframe, &[(version, 0x030b_00f0)]]),
        seed(&[chain, &has_code, &by_entry, published.as_flattened()]),
    ]
}
