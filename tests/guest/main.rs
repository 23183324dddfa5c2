//! The real binaries with privilege, as root in a throw-away guest. `tests/run guest` boots the
//! guests, and says which modules run in which.

#![cfg(test)]

#[allow(dead_code, unused_imports, reason = "the rest of it serves the local tests")]
#[path = "../harness/mod.rs"]
mod harness;
mod support;

mod agent;
mod analyses;
mod audit;
mod calls;
mod cgroups;
mod containers;
mod control;
mod delegation;
mod docker;
mod doctor;
mod equipment;
mod faults;
mod guards;
mod image;
mod isolated;
mod lease;
mod levels;
mod manual;
mod methods;
mod obstacles;
mod orders;
mod packages;
mod podman;
mod policy;
mod postgres;
mod privacy;
mod real_time;
mod recovery;
mod reserved;
mod robot;
mod scopes;
mod service;
mod setup;
mod soak;
mod starting;
mod starving;
mod strangers;
mod sudo;
mod systemd;
mod watchdogs;
