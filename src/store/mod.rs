//! The agent's store on disk. `safeprof_recording::store` has its format.
//!
//! | Part | Its job |
//! |---|---|
//! | `folder` | every access to the store's files |
//! | `writer`, `upkeep`, `sealer`, `retention_clock` | create segments, seal them, and keep the store within its limits |
//! | `query`, `overview` | read a range of time, and the sums for the whole timeline |

mod folder;
mod overview;
mod query;
mod retention_clock;
mod sealer;
mod upkeep;
mod writer;

pub use self::folder::Folder;
pub use self::overview::Summaries;
pub use self::query::{Found, Query, Receiver, describe_range, read_merged};
pub use self::upkeep::{Limits, News};
pub use self::writer::Writer;
