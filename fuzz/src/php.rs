//! The memory of a PHP process.

use std::sync::LazyLock;

use crate::process::{Memory, PC, Program, R14, R15};

static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
    Program::new(
        r#"char executor_globals[512], zend_pass_function[8];
        const char header[] = "X-Powered-By: PHP/8.2.1", signature[] = "Maximum execution time of ";
        void execute_ex(void) {}"#,
    )
});

pub fn read(memory: &[u8]) -> String {
    PROGRAM.read("execute_ex", memory)
}

/// A method that the built-in `array_map` has called, as 8.2 lays them out.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut memory = Memory::default();
    memory.write(PROGRAM.address_of("header"), b"X-Powered-By: PHP/8.2.1");
    let [name, class, file, builtin] = ["hot", "App", "/app.php", "array_map"]
        .map(|it| memory.add_with_text(&[0; 3], it.as_bytes()));
    let (class, code) =
        (memory.add_words(&[0, class]), memory.add_words(&[0, 0, 0, 7, 0, 0, 0, 8]));
    let method = [(0, 2), (8, name), (16, class), (80, 2), (88, code), (152, file), (160, 6)];
    let (method, builtin) =
        (memory.add_fields(&method), memory.add_fields(&[(0, 1), (8, builtin), (72, 1)]));
    let outer = memory.add_fields(&[(24, builtin), (48, 0)]);
    let inner = memory.add_fields(&[(0, code), (24, method), (40, 1 << 17), (48, outer)]);
    memory.set(PROGRAM.address_of("executor_globals") + 488, &[inner]);
    for (place, value) in [(PC, PROGRAM.address_of("execute_ex")), (R14, inner), (R15, code + 32)] {
        memory.set_register(place, value);
    }
    vec![memory.bytes]
}
