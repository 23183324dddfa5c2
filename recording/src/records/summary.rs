//! The records that sum up a segment of a store.

use prost::Message;

/// The sums of a sealed segment's intervals and samples. It is the segment's first record, so an
/// overview need not read the rest.
#[derive(Clone, PartialEq, Message)]
pub struct Summary {
    /// The start of the first interval.
    #[prost(uint64, tag = "1")]
    pub unix_time_ns: u64,
    #[prost(uint64, tag = "2")]
    pub length_ns: u64,
    #[prost(uint64, tag = "3")]
    pub sampling_ns: u64,
    #[prost(uint64, tag = "4")]
    pub target_cpu_ns: u64,
    #[prost(uint64, tag = "5")]
    pub kernel_cost_ns: u64,
    #[prost(uint64, tag = "6")]
    pub own_cost_ns: u64,
    #[prost(uint64, tag = "7")]
    pub others_cost_ns: u64,
    #[prost(message, repeated, tag = "8")]
    pub shares: Vec<Share>,
}

/// The weight of the CPU samples that have one set of labels.
#[derive(Clone, PartialEq, Message)]
pub struct Share {
    #[prost(string, tag = "1")]
    pub labels: String,
    #[prost(uint64, tag = "2")]
    pub cpu_ns: u64,
}
