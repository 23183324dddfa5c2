//! The `safeprof` program, the front end. It handles everything that involves a path, a name or the
//! terminal, so that the privileged supervisor does not. It has only the rights that it is started
//! with.

mod agent;
mod broker;
mod cli;
mod collection;
mod commands;
mod console;
mod diagnostics;
mod host;
mod http;
mod inbox;
mod launch;
mod listings;
mod lone_worker;
mod output;
mod push;
mod recordings;
mod remote;
mod shell;
mod store;
mod supervisor;
mod symbols;
mod sys;
mod target;

use std::process::ExitCode;

use safeprof_protocol::Diagnostic;
use safeprof_supervisor::scheduling::{Cpus, move_to_housekeeping};

use crate::cli::Action;
use crate::commands::{
    annotate, audit, bundle, collect, diff, doctor, explain, generate, lease, policy, report,
    restore, setup, status, stop, top, view,
};
use crate::launch::{Exit, REFUSED};

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const REGRESSED: u8 = 3;

fn main() -> ExitCode {
    sys::survive_file_size_limit();
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    sys::look_accounts_up_in_files();
    let action = match cli::parse() {
        Ok(action) => action,
        Err(error) => {
            let _ = error.print();
            cli::hint(&error)
                .into_iter()
                .for_each(|hint| console::write(&format!("In safeprof, {hint}.\n")));
            return ExitCode::from(match error.use_stderr() {
                false => 0,
                true if cli::wraps_a_command() => REFUSED,
                true => WRONG_USAGE,
            });
        }
    };
    // These fork their command first, since it must inherit our scheduling policy and affinity.
    if !matches!(action, Action::Collect(_) | Action::Lease(_) | Action::Top(_)) {
        let _ = move_to_housekeeping(Cpus::Inherited);
    }
    match action {
        Action::Collect(options) => wrapped(collect::run(&options)),
        Action::Agent(options) => match commands::agent::run(&options) {
            Err(refusal) if agent::is_final(&refusal) => wrapped(Err(refusal)),
            outcome => plain(outcome),
        },
        Action::AgentSender => plain(agent::sender::process::run()),
        Action::Push(options) => plain(commands::push::run(&options)),
        Action::Report(options) => plain(report::run(&options)),
        Action::Annotate(options) => plain(annotate::run(&options)),
        Action::Top(options) if options.has_target() => wrapped(top::watch_target(&options)),
        Action::Top(options) => plain(top::watch_file(&options)),
        Action::View(options) => plain(view::run(options)),
        Action::Diff(options) => match diff::run(&options) {
            Ok(true) => ExitCode::from(REGRESSED),
            outcome => plain(outcome.map(drop)),
        },
        Action::Bundle(options) => plain(bundle::run(&options)),
        Action::Status { json } => plain(status::run(json)),
        Action::Stop { id } => plain(stop::run(id)),
        Action::Doctor { json } => match doctor::run(json) {
            Ok(false) => ExitCode::from(FAILED),
            outcome => plain(outcome.map(drop)),
        },
        Action::Setup(options) => plain(setup::run(&options)),
        Action::Lease(options) => wrapped(lease::run(&options)),
        Action::Restore => plain(restore::run()),
        Action::Policy(action) => plain(policy::run(&action)),
        Action::Audit(options) => plain(audit::run(&options)),
        Action::Generate(what) => plain(generate::run(&what)),
        Action::Explain { code } => plain(explain::run(code.as_deref())),
    }
}

fn wrapped(outcome: Result<Exit, Diagnostic>) -> ExitCode {
    let exit = outcome.inspect_err(console::diagnose).unwrap_or(Exit::with(REFUSED));
    if exit.by_ctrl_c {
        launch::die_of_ctrl_c();
    }
    ExitCode::from(exit.status)
}

fn plain(outcome: Result<(), Diagnostic>) -> ExitCode {
    ExitCode::from(outcome.inspect_err(console::diagnose).map_or(FAILED, |()| 0))
}
