//! Runs the real binaries, without privilege, in a directory that is removed afterwards.

pub mod false_front_end;
mod process;
mod report;
mod run;
mod scene;
mod workload;

use std::time::{Duration, Instant};

pub use process::{Process, started_in};
pub use report::{Report, share_pct};
pub use run::{Outcome, Running};
pub use scene::Scene;
pub use workload::STOPPED_AS_TOLD;

/// Far longer than anything takes, so that only a hang reaches it.
const DEADLINE: Duration = Duration::from_secs(60);

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "waited {DEADLINE:?} in vain for {what}");
        let pause = start.elapsed() / 4;
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

#[track_caller]
pub fn assert_near(what: &str, value: f64, expected: f64, tolerance: f64) {
    let near = (value - expected).abs() <= tolerance;
    assert!(near, "{what} is {value:.3}, not {expected} ± {tolerance}");
}
