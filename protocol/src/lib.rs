//! The messages between safeprof's processes, and its diagnostics.
//!
//! | Socket | Messages |
//! |---|---|
//! | front end and supervisor | [`control`] |
//! | supervisor and worker | [`worker`] |
//! | worker and front end | [`broker`] and [`off_cpu`], or for a report [`naming`] |

#![forbid(unsafe_code)]

pub mod audit;
pub mod broker;
mod catalogue;
mod channel;
pub mod control;
mod diagnostic;
pub mod fault;
mod fingerprint;
pub mod mappings;
pub mod naming;
pub mod off_cpu;
pub mod runtime;
mod task_id;
mod text;
pub mod worker;
mod wrapped_descriptor;

pub use catalogue::Code;
pub use channel::{Channel, ChannelError, MAX_MESSAGE_BYTES, Received, socket_pair};
pub use diagnostic::{Diagnostic, Severity};
pub use fingerprint::FINGERPRINT;
pub use task_id::TaskId;
pub use text::{printable, printable_json, quoted};
pub use wrapped_descriptor::WrappedDescriptor;
