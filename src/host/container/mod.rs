//! Containers: finding one from the host, and what to say from inside one.

mod find;
mod inside;

pub use self::find::cgroup_of;
pub use self::inside::{Settings, adapt, is_inside};
