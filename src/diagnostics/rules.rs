//! Diagnostics for requests that the admin's policy denies or lowers, and for an unusable policy.

use safeprof_policy::Denial;
use safeprof_policy::admin::{self, Key, Rights};
use safeprof_protocol::fault::PolicyFault;
use safeprof_protocol::{Code, Diagnostic};

pub fn unusable(fault: PolicyFault) -> Diagnostic {
    let unusable = Diagnostic::new(Code::PolicyInvalid, format!("{} cannot be used", admin::PATH));
    let unusable = unusable.cause(format!("{fault}; that denies all privileged use"));
    match fault {
        PolicyFault::NotRootOwned => unusable.fix(
            "as root: chown -R root: /etc/safeprof; chmod -R go-w /etc/safeprof; and replace any link by a copy",
        ),
        PolicyFault::Unreadable(_) => unusable.fix("as root: chmod -R a+rX /etc/safeprof"),
        PolicyFault::Broken(_) => unusable,
    }
}

pub fn denial(denial: Denial) -> Diagnostic {
    match denial {
        Denial::SystemNeedsRoot => Diagnostic::new(Code::NeedsRoot, denial.to_string())
            .cause("such events see every process, setuid programs too")
            .fix("run it with sudo, name your own processes with --pid, or ask an admin for the grant"),
        Denial::ProbesNeedTasks => {
            Diagnostic::new(Code::ProbesRefused, "--count-calls needs a command or --pid")
                .cause(denial)
                .fix("launch a command without --scope cgroup, or name processes with --pid")
        }
        Denial::RestartsTick => {
            Diagnostic::new(Code::RestartsTick, "the analyses memory and microarch are refused")
                .cause(denial)
        }
        Denial::Method(method, obstacle) => super::methods::refusal(method, obstacle),
        Denial::NeedsLevel { key, level } => {
            let message = format!("the policy grants you {key}, but that takes level {level}");
            Diagnostic::new(Code::NeedsRoot, message)
                .cause("your supervisor lacks the capabilities for it")
                .fix(format!("run it with sudo, or as root: safeprof setup --level {level}"))
        }
        Denial::ByRule(rule) => {
            let message = match rule.key {
                Key::MaxCollections if rule.value > 0 => {
                    "you already run as many collections as the policy allows"
                }
                Key::CgroupScope => "you may not profile a cgroup, a container or the system",
                Key::Probes => "you may not set uprobes, which --count-calls needs",
                Key::Lease => "you may not take a lease",
                Key::ChangeParanoid | Key::ChangeNmiWatchdog => "you may not change that setting",
                _ => "you may not profile here",
            };
            let denied = Diagnostic::new(Code::PolicyDenied, message).cause(rule);
            match rule.key {
                Key::MaxCollections if rule.value > 0 => denied.fix("end one: safeprof stop"),
                _ if rule.line.is_none() => denied.fix(format!(
                    "run it with sudo, or ask an admin to set {} = true for you",
                    rule.key
                )),
                _ => denied,
            }
        }
    }
}

/// A note for each rule that allows less than was asked for. `amount` gives the requested value.
pub fn lowerings(rights: &Rights, amount: impl Fn(Key) -> Option<u64>) -> Vec<Diagnostic> {
    let lowering = |key: Key| {
        let rule = rights[key];
        let asked = key.show(amount(key).filter(|&asked| asked > rule.value)?);
        let allowed = key.show(rule.value);
        let message = match key {
            Key::KernelStacks => "kernel stacks are left out".into(),
            Key::MaxOverhead => format!("the budget is {allowed}, not {asked}"),
            Key::MaxFrequency => format!("the rate is at most {allowed}, not {asked}"),
            Key::MaxMemory => format!("the worker's memory limit is {allowed}, not {asked}"),
            _ => format!("the duration is limited to {allowed}"),
        };
        Some(Diagnostic::new(Code::PolicyLowered, message).cause(rule))
    };
    Key::ALL.into_iter().filter_map(lowering).collect()
}
