//! Reads the policy again while a collection runs, so that a revoked grant ends it.

use std::time::Duration;

use safeprof_policy::{Grant, Level};
use safeprof_protocol::fault::Fault;

use crate::clock;
use crate::host::Host;
use crate::policy_file::CallerPolicy;

const TIME_BETWEEN_READS: Duration = Duration::from_secs(3);

/// The schedule of those reads, and the facts that the grant was decided on.
pub struct Revocation {
    machine: safeprof_policy::Host,
    due: Duration,
}

impl Revocation {
    pub fn new(machine: safeprof_policy::Host) -> Self {
        Self { machine, due: clock::now() + TIME_BETWEEN_READS }
    }

    /// Fails unless the policy would still grant all that it did.
    pub fn check(&mut self, host: &Host, grant: &Grant) -> Result<(), Fault> {
        if clock::now() < self.due {
            return Ok(());
        }
        self.due = clock::now() + TIME_BETWEEN_READS;
        let has_privilege = host.privilege.level() > Level::None || host.privilege.exceeds_caller();
        let policy = match CallerPolicy::read(host.privilege) {
            Err(_) if !has_privilege => return Ok(()),
            read => read?,
        };
        host.audit.is_required.set(policy.requires_audit);
        let again = safeprof_policy::decide(**grant, self.machine, &policy.rights)?;
        if again.upholds(grant) { Ok(()) } else { Err(Fault::PolicyTightened) }
    }
}
