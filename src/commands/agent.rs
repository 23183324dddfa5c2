//! `safeprof agent`: profiles for ever, into a store.

use safeprof_protocol::Diagnostic;

use crate::host::kernel::Kernel;
use crate::{agent, cli, console};

pub fn run(options: &cli::Agent) -> Result<(), Diagnostic> {
    console::set_verbosity(options.verbosity.quiet, options.verbosity.verbose);
    Kernel::running().check_age()?;
    agent::run(options)
}
