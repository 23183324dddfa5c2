//! The code that all commands share that read recordings.

pub mod archive;
pub mod filters;
mod input;
mod perf_data;

use caps::CapSet;
use safeprof_protocol::Diagnostic;

pub use self::input::{Contents, Input};
use self::perf_data::{Converter, is_perf_data};
use crate::console::Progress;
use crate::diagnostics::system_call_failed;
use crate::host::invoker;
use crate::store::Folder;
use crate::symbols::Symbols;

/// Drops all capabilities, and then converts those inputs that are `perf.data`. Returns the progress
/// line, whose thread must not start earlier.
pub fn prepare(inputs: &mut [Input], symbols: &mut Symbols) -> Result<Progress, Diagnostic> {
    let start = |input: &Input| is_perf_data(&input.file).then(Converter::start).transpose();
    let converters: Vec<_> = inputs.iter().map(start).collect::<Result<_, _>>()?;
    drop_capabilities(&*inputs)?;
    let progress = Progress::start();
    symbols.show_progress_on(&progress);
    for (input, converter) in inputs.iter_mut().zip(converters) {
        converter.map(|converter| converter.run(input, symbols, &progress)).transpose()?;
    }
    Ok(progress)
}

/// Drops all capabilities. A recording is untrusted input, so not even root parses one with them.
pub fn drop_capabilities<'a>(
    inputs: impl IntoIterator<Item = &'a Input>,
) -> Result<(), Diagnostic> {
    let drop_all = || -> Result<(), Box<dyn std::error::Error>> {
        nix::sys::prctl::set_no_new_privs()?;
        inputs.into_iter().flat_map(|input| &input.store).try_for_each(Folder::keep_access)?;
        // Root without capabilities would still own the system's files, and not the invoker's.
        if nix::unistd::geteuid().is_root() {
            invoker::take_their_ids()?;
        }
        for set in [CapSet::Effective, CapSet::Inheritable, CapSet::Permitted] {
            caps::clear(None, set)?;
        }
        Ok(())
    };
    drop_all().map_err(|error| system_call_failed("drop capabilities", error))
}
