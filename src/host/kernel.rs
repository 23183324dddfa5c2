//! What a kernel's release says about whether it is safe to sample on.

use std::ops::RangeInclusive;

use safeprof_policy::Scope;
use safeprof_protocol::{Code, Diagnostic};

type Version = [u32; 3];

const OLDEST: Version = [4, 18, 0];

struct Bug {
    releases: &'static [RangeInclusive<Version>],
    /// Whether task events can trigger it too.
    in_every_scope: bool,
    effect: &'static str,
    precaution: &'static str,
    fixed_by: &'static str,
}

const BUGS: [Bug; 2] = [
    Bug {
        releases: &[[6, 17, 8]..=[6, 18, 5]],
        in_every_scope: true,
        effect: "free a sampling clock event while its timer runs",
        precaution: "safeprof stops the timers before it closes events, but tasks that exit free their own",
        fixed_by: "ff5860f5088e",
    },
    Bug {
        releases: &[[6, 6, 116]..=[6, 6, 122], [6, 12, 57]..=[6, 12, 68], [6, 18, 0]..=[6, 18, 8]],
        in_every_scope: false,
        effect: "crash when a cgroup or system-wide event samples a task that is exiting",
        precaution: "task events do not trigger it, so safeprof uses those for a launched command",
        fixed_by: "76ed27608f7d",
    },
];

pub struct Kernel {
    pub release: String,
    /// It is built with `PREEMPT_RT`.
    pub is_real_time: bool,
}

impl Kernel {
    pub fn running() -> Self {
        let system = nix::sys::utsname::uname().ok();
        let [release, version] = system
            .map(|it| [it.release(), it.version()].map(|text| text.to_string_lossy().into_owned()))
            .unwrap_or_default();
        Self {
            release,
            is_real_time: version.contains("PREEMPT_RT") || version.contains("PREEMPT RT"),
        }
    }

    fn version(&self) -> Option<Version> {
        let mut numbers = self.release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        Some([
            numbers.next()?.ok()?,
            numbers.next()?.ok()?,
            numbers.next().and_then(Result::ok).unwrap_or(0),
        ])
    }

    pub fn check_age(&self) -> Result<(), Diagnostic> {
        match self.version() {
            Some(version) if version < OLDEST => Err(Diagnostic::new(
                Code::KernelTooOld,
                format!("this kernel is Linux {}", self.release),
            )),
            _ => Ok(()),
        }
    }

    /// Until then no capability for profiling got an event past the ptrace check, which goes by real uid.
    pub fn needs_ptrace_to_attach(&self) -> bool {
        self.version().is_some_and(|version| version < [5, 9, 0])
    }

    pub fn has_exit_status_in_pidfds(&self) -> bool {
        self.version() >= Some([6, 15, 0])
    }

    fn bugs(&self) -> impl Iterator<Item = &'static Bug> {
        let version = self.version().unwrap_or_default();
        BUGS.iter()
            .filter(move |bug| bug.releases.iter().any(|releases| releases.contains(&version)))
    }

    pub fn is_safer_in_task_scope(&self) -> bool {
        self.bugs().any(|bug| !bug.in_every_scope)
    }

    pub fn warnings(&self, scope: Scope) -> Vec<Diagnostic> {
        let warning = |bug: &Bug| {
            Diagnostic::new(Code::KernelBug, format!("Linux {} can {}", self.release, bug.effect))
                .cause(bug.precaution)
                .fix(format!(
                    "update the kernel, unless your distribution has added commit {}",
                    bug.fixed_by
                ))
        };
        self.bugs().filter(|bug| bug.in_every_scope || scope != Scope::Task).map(warning).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_judged_by_their_numbers() {
        // Too old, and the warnings in task and in cgroup scope.
        let cases = [
            ("4.15.0-213-generic", true, 0, 0),
            ("4.18.0-553.el8_10.x86_64", false, 0, 0),
            ("6.12.63+deb13-amd64", false, 0, 1),
            ("6.17.10", false, 1, 1),
            ("6.18-rc1", false, 1, 2),
            ("6.18.9", false, 0, 0),
            ("unknown", false, 0, 0),
        ];
        for (release, too_old, for_tasks, for_cgroups) in cases {
            let kernel = Kernel { release: release.into(), is_real_time: false };
            let warnings = [Scope::Task, Scope::Cgroup].map(|scope| kernel.warnings(scope).len());
            assert_eq!(
                (kernel.check_age().is_err(), warnings),
                (too_old, [for_tasks, for_cgroups]),
                "{release}"
            );
        }
    }
}
