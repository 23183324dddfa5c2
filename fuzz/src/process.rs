//! A made-up process of a runtime. An input is its memory from address 0, which starts with the
//! registers of a sample and also has that sample's stack.

use std::process::Command;

use safeprof_protocol::broker::Query;

use crate::worker::{self, BASE, PID, TIME_NS, exec, library_of, mapping, sample_with};

/// Where a seed has its stack, its objects and its generated code.
pub const STACK: u64 = 0x3c00;
const OBJECTS: u64 = 0x4000;
pub const CODE: u64 = 0x7000;
const MEMORY_BYTES: usize = 0x7800;
const STACK_BYTES: usize = 512;

/// The places of registers in a sample, on x86-64.
pub const BX: u64 = 1;
pub const FP: u64 = 6;
const SP: u64 = 7;
pub const PC: u64 = 8;
pub const R13: u64 = 14;
pub const R14: u64 = 15;
pub const R15: u64 = 16;
const REGISTERS: usize = if cfg!(target_arch = "x86_64") { 17 } else { 33 };

/// A library that passes for a runtime.
pub struct Program {
    bytes: Vec<u8>,
    symbols: String,
}

/// A seed that is being written.
pub struct Memory {
    pub bytes: Vec<u8>,
    free: u64,
}

impl Program {
    pub fn new(source: &str) -> Self {
        let (bytes, file) = (library_of(source, "true"), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, &bytes).unwrap();
        let symbols = Command::new("nm").arg(file.path()).output().unwrap().stdout;
        Self { bytes, symbols: String::from_utf8(symbols).unwrap() }
    }

    pub fn address_of(&self, symbol: &str) -> u64 {
        let line = self.symbols.lines().find(|line| line.ends_with(&format!(" {symbol}"))).unwrap();
        BASE + u64::from_str_radix(&line[..16], 16).unwrap()
    }

    /// Samples `first`, so that the worker has loaded the library, and then the input's state thrice.
    pub fn read(&self, first: &str, memory: &[u8]) -> String {
        let words = |bytes: &[u8]| {
            Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes))
        };
        let mut registers = words(&memory[..memory.len().min(8 * REGISTERS)]);
        registers.resize(REGISTERS, 0);
        let stack = memory.get(registers[SP as usize] as usize..).unwrap_or_default();
        let stack = words(&stack[..stack.len().min(STACK_BYTES)]);
        let samples = [
            worker::sample(0, &[], self.address_of(first), &[0]),
            sample_with([0, PID, 2 * TIME_NS], &[], &registers, &stack).repeat(3),
        ];
        let records =
            [exec(), mapping(BASE, "/runtime"), mapping(CODE, "//anon"), samples.concat()];
        worker::run(&records.concat(), |query| match query {
            Query::MappedFile { .. } => Some(&self.bytes[..]),
            Query::Memory { .. } => Some(memory),
            _ => None,
        })
    }
}

impl Default for Memory {
    fn default() -> Self {
        let mut memory = Self { bytes: vec![0; MEMORY_BYTES], free: OBJECTS };
        memory.set_register(SP, STACK);
        memory
    }
}

impl Memory {
    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn set(&mut self, address: u64, words: &[u64]) {
        self.write(address, &worker::words(words));
    }

    pub fn set_register(&mut self, place: u64, value: u64) {
        self.set(8 * place, &[value]);
    }

    /// Adds bytes with a NUL after them, and returns their address.
    pub fn add(&mut self, bytes: &[u8]) -> u64 {
        let address = self.free;
        self.write(address, bytes);
        self.free += (bytes.len() as u64 + 1).next_multiple_of(8);
        address
    }

    pub fn add_words(&mut self, words: &[u64]) -> u64 {
        self.add(&worker::words(words))
    }

    /// Adds an object that has these words at these offsets.
    pub fn add_fields(&mut self, fields: &[(u64, u64)]) -> u64 {
        let address = self.add(&vec![0; fields.iter().map(|it| it.0).max().unwrap() as usize + 8]);
        fields.iter().for_each(|&(offset, word)| self.set(address + offset, &[word]));
        address
    }

    /// Adds words, and text after them.
    pub fn add_with_text(&mut self, header: &[u64], text: &[u8]) -> u64 {
        self.add(&[&worker::words(header), text].concat())
    }
}
