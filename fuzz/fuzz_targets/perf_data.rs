#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(safeprof_fuzz::perf_data::read(bytes)));
