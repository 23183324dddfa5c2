//! A BPF assembler and a BTF parser, for generating programs that fit the running kernel. This
//! crate makes no system calls. The programs are in the supervisor's `sampling/cpu` and
//! `collect/mappings.rs`.

#![forbid(unsafe_code)]

pub mod assembler;
mod btf;

pub use self::btf::{Btf, Field};
