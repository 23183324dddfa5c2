//! The rules for what safeprof may do and how much: hard limits, the admin's policy, grants, the
//! choice of method, sampling rates and the budget controller.
//!
//! Everything here is a pure function of its arguments. There is no I/O, no clock and no
//! randomness.

#![forbid(unsafe_code)]

pub mod admin;
mod analysis;
pub mod bursts;
pub mod controller;
pub mod cost;
mod grant;
pub mod kernel_bugs;
pub mod lease;
pub mod limits;
pub mod method;
pub mod pmu;
pub mod rates;
pub mod schedule;
mod segments;
pub mod units;

pub use analysis::{Analyses, Analysis};
pub use grant::{Denial, Event, Grant, Host, Level, Request, decide};
pub use method::{Method, TargetKind};
pub use segments::Segments;
pub use units::Budget;

/// The source of every type that is sent between processes, for the build's protocol fingerprint.
pub const WIRE_SOURCES: &str = concat!(
    include_str!("admin/keys.rs"),
    include_str!("admin/mod.rs"),
    include_str!("analysis.rs"),
    include_str!("cost.rs"),
    include_str!("grant.rs"),
    include_str!("kernel_bugs.rs"),
    include_str!("lease.rs"),
    include_str!("method/forecast.rs"),
    include_str!("method/mod.rs"),
    include_str!("pmu.rs"),
    include_str!("segments.rs"),
    include_str!("units.rs"),
);

/// Makes a property test try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(997);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
