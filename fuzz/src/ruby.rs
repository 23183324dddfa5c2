//! The memory of a Ruby process.

use std::sync::LazyLock;

use crate::process::{BX, CODE, Memory, PC, Program, R13, R14, STACK};

static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
    Program::new(
        r#"const char ruby_version[] = "3.4.1", signature[] = "-- Control frame information";
        void vm_exec_core(void) {}
        void rb_vm_exec(void) { for (;;) __asm__(""); }"#,
    )
});

pub fn read(memory: &[u8]) -> String {
    PROGRAM.read("vm_exec_core", memory)
}

/// A method under one in C, as 3.4 lays them out. The interpreter runs it, or else YJIT.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |pc, returns_at| {
        let mut memory = Memory::default();
        memory.write(PROGRAM.address_of("ruby_version"), b"3.4.1");
        let [label, file] =
            ["hot", "/app.rb"].map(|it| memory.add_with_text(&[5, 0, 0], it.as_bytes()));
        let (path, code) =
            (memory.add_words(&[7 | 1 << 13, 0, file, file]), memory.add_words(&[0; 60]));
        let (lines, index) =
            (memory.add_words(&[4, 5 << 32, 0]), memory.add_fields(&[(48, 1), (64, 1)]));
        let body = [
            (0, 60 << 32),
            (8, code),
            (64, path),
            (80, label),
            (96, 3),
            (112, lines),
            (128, 2),
            (136, index),
        ];
        let (body, definition) = (memory.add_fields(&body), memory.add_words(&[0, 1]));
        let (sequence, method) =
            (memory.add_words(&[0, 0, body]), memory.add_words(&[0, 0, definition]));
        let flags = memory.add_words(&[0x1111_0021, method, 0, 0x5555_0001]);
        let frames = memory.add_fields(&[
            (0, code + 8 * 57),
            (16, sequence),
            (32, flags),
            (88, flags + 24),
            (104, 0),
        ]);
        let context = memory.add_fields(&[
            (0, frames),
            (8, 14),
            (16, frames),
            (144, STACK + 512),
            (160, 4096),
        ]);
        memory.set(STACK, &[context, 0, 0]);
        memory.set(STACK + returns_at, &[PROGRAM.address_of("rb_vm_exec") + 1]);
        for (place, value) in [(PC, pc), (BX, context), (R13, frames), (R14, code + 8 * 57)] {
            memory.set_register(place, value);
        }
        memory.bytes
    };
    vec![seed(PROGRAM.address_of("vm_exec_core"), 0), seed(CODE, 24)]
}
