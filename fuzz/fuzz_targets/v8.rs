#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(safeprof_fuzz::v8::read(bytes)));
