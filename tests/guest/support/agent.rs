//! An agent that runs until its test ends it, and questions to its store.

use rustix::process::Signal;

use super::{Guest, User};
use crate::harness::{Outcome, Report, Running, wait_for, wait_until};

/// Emulation makes samples so expensive that the usual budget would leave few of them.
pub const AGENT: &str = "/guest/bin/safeprof agent --max-overhead 100% --segment 2s";
pub const STORE: &str = "safeprof.store";

pub struct Agent(pub Running);

impl Agent {
    #[track_caller]
    pub fn wait_to_say(&self, text: &str, times: usize) {
        wait_until(text, || {
            let has_ended = self.0.process.has_ended();
            let has_said = self.0.stderr().matches(text).count() >= times;
            assert!(has_said || !has_ended, "the agent ended without saying {text}");
            has_said
        });
    }

    #[track_caller]
    pub fn stop(self) -> Outcome {
        self.0.process.signal(Signal::TERM);
        self.0.finish().exited(0)
    }
}

impl Guest {
    /// Starts a command line that becomes `safeprof agent`, and waits until it samples.
    #[track_caller]
    pub fn start_agent(&self, user: User, line: &str) -> Agent {
        let agent = Agent(self.start(user, line));
        agent.wait_to_say("safeprof: profiling", 1);
        agent
    }

    /// Waits until root's `safeprof report QUERY` has samples in `steady_work`.
    #[track_caller]
    pub fn wait_for_steady_work(&self, query: &str) -> Report {
        wait_for(query, || {
            let line = format!("/guest/bin/safeprof report --format json {query} 2>/dev/null");
            let report = serde_json::from_str(&self.run(User::Root, &line).stdout).ok().map(Report);
            report.filter(|it| it.self_s("steady_work") > 0.0)
        })
    }
}
