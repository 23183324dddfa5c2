//! safeprof's file format and profile model.
//!
//! A recording is a header followed by [`records::Chunk`]s, each framed by [`framing`].
//! [`Profile::read`] turns one into a [`Profile`], and trusts none of its bytes.

#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::indexing_slicing))]

mod arguments;
mod builder;
mod chunks;
mod disambiguate;
mod error;
pub mod framing;
mod ids;
pub mod labels;
pub mod limits;
mod profile;
mod read;
mod reconcile;
pub mod records;
mod scanner;
pub mod store;
mod symbols;
mod table;
mod tail;
mod totals;
mod weights;

pub use arguments::without_arguments;
pub use builder::{Builder, IN_PROBE};
pub use chunks::Chunks;
pub use error::ReadError;
pub use labels::Labels;
pub use profile::{
    Event, Function, FunctionKind, LateLine, LateName, Location, Module, Profile, Sample, Stack,
    Symbolizer, Thread,
};
pub use symbols::NOT_SAMPLED;
pub use table::{Id, Table};
pub use tail::Tail;
pub use totals::Totals;
pub use weights::{Weights, Window};
