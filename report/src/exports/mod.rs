//! One analysis, in the formats of other programs.

pub mod firefox;
pub mod folded;
pub mod pprof;
pub mod svg;
