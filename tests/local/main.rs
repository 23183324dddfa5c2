//! The real binaries end to end, without privilege and without changing the machine.

#![cfg(test)]

#[path = "../harness/mod.rs"]
mod harness;

mod accuracy;
mod agent;
mod analyses;
mod annotate;
mod attach;
mod audit;
mod command_line;
mod confinement;
mod container;
mod control;
mod crashes;
mod crowds;
mod debug_files;
mod debuginfod;
mod explanations;
mod false_workers;
mod files;
mod findings;
mod formats;
mod job_control;
mod limits;
mod methods;
mod names;
mod numbers;
mod orders;
mod outputs;
mod perf_data;
mod policy;
mod postgres;
mod pty;
mod reports;
mod runtimes;
mod sharing;
mod stacks;
mod status_line;
mod steady;
mod symbols;
mod top;
mod watchdogs;
mod wrapper;
