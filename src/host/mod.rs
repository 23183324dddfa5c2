//! Access to the host: users, cgroups, containers, clocks, other programs, and our own privileges.

pub mod accounts;
pub mod cgroups;
pub mod clock;
pub mod container;
pub mod disk;
pub mod installation;
pub mod invoker;
pub mod kernel;
pub mod labels;
pub mod memory_file;
pub mod orphans;
pub mod privilege;
pub mod program;
pub mod signal;
pub mod text_file;
