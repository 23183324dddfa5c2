//! `safeprof lease`: runs another tool while the supervisor holds host settings for it.

use std::os::fd::AsFd;
use std::time::Duration;

use safeprof_policy::admin::Key;
use safeprof_policy::lease::{LeaseRequest, PARANOID_LEVELS};
use safeprof_policy::units::format_time;
use safeprof_protocol::control::{Command, Ending, HostEvent, Notice};
use safeprof_protocol::fault::Fault;
use safeprof_protocol::{Code, Diagnostic};
use safeprof_supervisor::scheduling::Cpus;

use crate::diagnostics::{faults, host_events, rules, system_call_failed};
use crate::inbox::Inbox;
use crate::launch::{Exit, Launcher, Signalled};
use crate::shell;
use crate::supervisor::{Incoming, Supervisor};
use crate::{cli, console};

pub fn run(options: &cli::Lease) -> Result<Exit, Diagnostic> {
    console::set_verbosity(options.verbosity.quiet, options.verbosity.verbose);
    let mut launcher = Launcher::start(&options.command, options.user.as_deref(), Cpus::Inherited)?;
    let inbox = Inbox::new().map_err(|error| system_call_failed("make an eventfd", error))?;
    launcher.watch(inbox.poster())?;
    let mut supervisor = Supervisor::start(console::diagnose)?;
    supervisor.send(
        &Command::Lease {
            request: request(options),
            command: safeprof_recording::without_arguments(&shell::described(&options.command)),
        },
        &[],
    );

    let (mut exit, mut has_reported_settings, mut limit) = (None, false, options.duration);
    loop {
        let has_started = launcher.parked.is_none();
        match supervisor.listen(&[inbox.as_fd()]) {
            Incoming::Notice(received) => match received.message {
                Notice::Leased { duration, rights } => {
                    let asked = |key| (key == Key::MaxDuration).then_some(limit.as_millis() as u64);
                    rules::lowerings(&rights, asked).iter().for_each(console::diagnose);
                    limit = duration;
                }
                Notice::Started { .. } => {
                    if !has_reported_settings {
                        console::diagnose(&already_set(limit));
                    }
                    let failure = launcher.parked.take().and_then(|parked| parked.release().err());
                    failure.iter().for_each(console::diagnose);
                }
                Notice::Alive => supervisor.send(
                    &Command::Ack { back_off: false, sharers: 1, helpers: Duration::ZERO },
                    &[],
                ),
                Notice::Refused(fault) if !has_started => return Err(faults::refusal(&fault)),
                notice @ (Notice::Refused(_) | Notice::Finished { .. }) => {
                    diagnostic_for(notice, limit).iter().for_each(console::diagnose);
                    break;
                }
                notice => {
                    let diagnostic = diagnostic_for(notice, limit).inspect(console::diagnose);
                    has_reported_settings |= diagnostic.is_some_and(|diagnostic| {
                        matches!(diagnostic.code, Code::LeaseOpen | Code::SettingUnavailable)
                    });
                }
            },
            Incoming::Lost(loss) if !has_started => return Err(loss.startup_error()),
            Incoming::Lost(loss) => {
                let lost = Diagnostic::new(
                    Code::SupervisorLost,
                    "the supervisor is gone, so the lease ends",
                );
                console::diagnose(&lost.cause(loss.cause()).fix(
                    "its guardian process restores the settings; run safeprof restore to make sure",
                ));
                break;
            }
            Incoming::Nothing => {}
        }
        if let Some(Signalled::CommandEnded(ended)) = inbox.take() {
            exit = Some(ended);
            supervisor.finish();
        }
    }
    drop(supervisor);
    Ok(exit.unwrap_or_else(|| wait_for_command(&inbox)))
}

fn request(options: &cli::Lease) -> LeaseRequest {
    let nmi_watchdog_off = options.nmi_watchdog.is_some();
    let smallest_change = (!nmi_watchdog_off).then_some(*PARANOID_LEVELS.end());
    LeaseRequest {
        paranoid: options.paranoid.or(smallest_change),
        nmi_watchdog_off,
        duration: options.duration,
    }
}

/// The diagnostic for a lease whose settings already had the requested values.
fn already_set(limit: Duration) -> Diagnostic {
    let limit = format_time(limit);
    let message = format!(
        "the settings are already as asked, and stay so until the command ends or for {limit}"
    );
    Diagnostic::new(Code::LeaseOpen, message)
}

fn diagnostic_for(notice: Notice, limit: Duration) -> Option<Diagnostic> {
    let limit = format_time(limit);
    match notice {
        Notice::Host(HostEvent::Changed { setting, from, to }) if to < from => {
            Some(Diagnostic::new(
                Code::LeaseOpen,
                format!(
                    "{setting} goes from {from} to {to} for every user, until the command ends or for {limit}"
                ),
            ))
        }
        Notice::Host(event) => host_events::diagnostic(&event),
        Notice::Warning(Fault::FrontEndSilent) => Some(
            Diagnostic::new(
                Code::LeaseExpired,
                "the settings were restored while safeprof was stopped",
            )
            .fix("nothing to do: the lease now applies them again"),
        ),
        Notice::Warning(fault) | Notice::Refused(fault) => Some(faults::warning(&fault)),
        Notice::Finished { ending: Ending::DurationOver, .. } => {
            Some(Diagnostic::new(Code::LeaseExpired, format!("the lease has ended after {limit}")))
        }
        Notice::Finished { ending: Ending::Signalled, .. } => Some(
            Diagnostic::new(Code::LeaseExpired, "the lease has ended")
                .cause("the supervisor was ended by a signal")
                .fix("run the command again"),
        ),
        _ => None,
    }
}

fn wait_for_command(inbox: &Inbox<Signalled>) -> Exit {
    loop {
        inbox.wait(None);
        if let Some(Signalled::CommandEnded(exit)) = inbox.take() {
            return exit;
        }
    }
}
