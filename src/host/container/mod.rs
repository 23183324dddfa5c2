//! Container support: finding a container from the host, and advice for running inside one.

mod find;
mod inside;
pub mod names;

pub use self::find::{Named, cgroup_of, named_by};
pub use self::inside::{Settings, adapt, is_inside, missing_process};
