//! One module for each command. Nothing outside this directory but `main` uses them.

pub mod agent;
pub mod annotate;
pub mod audit;
pub mod bundle;
pub mod collect;
pub mod diff;
pub mod doctor;
pub mod explain;
pub mod generate;
pub mod lease;
pub mod policy;
pub mod push;
pub mod report;
pub mod restore;
pub mod setup;
pub mod status;
pub mod stop;
pub mod top;
pub mod view;
