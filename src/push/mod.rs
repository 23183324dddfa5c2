//! Sends profiles to a Pyroscope server or an OTLP receiver, for the agent and for `safeprof push`.

mod client;
mod credentials;
mod destination;

use safeprof_protocol::Diagnostic;
use safeprof_recording::{Labels, Profile};
use safeprof_report::push::{Protocol, Request};

pub use self::client::{Client, Outcome, Trouble};
pub use self::credentials::VARIABLE as CREDENTIALS_VARIABLE;
pub use self::destination::Destination;
use crate::diagnostics::system_call_failed;

/// The requests that carry a profile's CPU samples.
pub fn requests(
    protocol: Protocol,
    profile: &Profile,
    labels: &Labels,
) -> Result<Vec<Request>, Diagnostic> {
    protocol
        .requests(profile, labels)
        .map_err(|error| system_call_failed("compress a profile", error))
}
