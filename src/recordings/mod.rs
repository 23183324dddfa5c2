//! The code that `report`, `view`, `diff`, `bundle` and `push` share for reading recordings.

pub mod archive;
pub mod filters;
mod input;

use caps::CapSet;
use safeprof_protocol::Diagnostic;

pub use self::input::{Contents, Input};
use crate::diagnostics::system_call_failed;
use crate::host::invoker;
use crate::store::Folder;

/// Drops all capabilities. A recording is untrusted input, so not even root parses one with them.
pub fn drop_capabilities<'a>(
    inputs: impl IntoIterator<Item = &'a Input>,
) -> Result<(), Diagnostic> {
    let drop_all = || -> Result<(), Box<dyn std::error::Error>> {
        inputs.into_iter().flat_map(|input| &input.store).try_for_each(Folder::keep_access)?;
        // Root without capabilities could not read the invoking user's debug files.
        invoker::take_their_rights()?;
        nix::sys::prctl::set_no_new_privs()?;
        for set in [CapSet::Effective, CapSet::Inheritable, CapSet::Permitted] {
            caps::clear(None, set)?;
        }
        Ok(())
    };
    drop_all().map_err(|error| system_call_failed("drop capabilities", error))
}
