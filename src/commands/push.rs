//! `safeprof push`: sends a recording, or a range of a store, to a server.

use std::slice;
use std::time::Duration;

use safeprof_protocol::{Code, Diagnostic, Severity};
use safeprof_recording::{Labels, Profile};

use crate::cli;
use crate::console;
use crate::push::{self, Client, Destination, Outcome};
use crate::recordings::{Input, prepare};
use crate::symbols::Symbols;

/// The pauses between the attempts at one request.
const PAUSES_S: [u64; 5] = [1, 2, 4, 8, 15];
const MAX_RETRY_AFTER: Duration = Duration::from_secs(120);

/// A push in progress, with its counts of samples.
struct Push {
    client: Client,
    labels: Labels,
    sent: u64,
    refused: u64,
    first_refusal: Option<String>,
}

pub fn run(options: &cli::Push) -> Result<(), Diagnostic> {
    let client = Client::new(Destination::new(&options.to, &options.server)?)?;
    let (mut input, range_ns) = (Input::open(&options.file)?, options.period.range_ns()?);
    let labels = cli::labels(&options.label)?;
    let progress = prepare(slice::from_mut(&mut input), &mut Symbols::default())?;
    let mut push = Push { client, labels, sent: 0, refused: 0, first_refusal: None };
    input.for_each_part(range_ns, &progress, &mut |profile| push.send(profile))?;
    progress.hide();

    let Push { sent, refused, first_refusal, client, .. } = push;
    let origin = client.destination.origin;
    match first_refusal {
        Some(why) => {
            let message = format!("{origin} took {sent} samples, and refused {refused}");
            Err(Diagnostic::new(Code::PushRefused, message).cause(why).severity(Severity::Error))
        }
        None if sent == 0 => {
            let message = format!("{} has no CPU samples to push", input.path.display());
            Err(Diagnostic::new(Code::AnalysisMissing, message)
                .cause("only the analysis cpu is pushed"))
        }
        None => console::print(&format!("Sent {sent} samples to {origin}\n")),
    }
}

impl Push {
    fn send(&mut self, profile: &Profile) -> Result<(), Diagnostic> {
        for request in push::requests(self.client.destination.protocol, profile, &self.labels)? {
            match self.deliver(&request.body)? {
                None => self.sent += request.samples,
                Some(why) => {
                    self.refused += request.samples;
                    self.first_refusal.get_or_insert(why);
                }
            }
        }
        Ok(())
    }

    /// Returns the reason if the server has refused the request for good.
    fn deliver(&self, body: &[u8]) -> Result<Option<String>, Diagnostic> {
        let mut pauses = PAUSES_S.into_iter().map(Duration::from_secs);
        loop {
            let trouble = match self.client.send(body) {
                Outcome::Accepted => return Ok(None),
                Outcome::Refused(why) => return Ok(Some(why)),
                Outcome::Failed(trouble) => trouble,
            };
            let pause = pauses.next().map(|usual| trouble.retry_after.unwrap_or(usual));
            let failed =
                |message| Diagnostic::new(Code::PushDelayed, message).cause(&trouble.cause);
            let origin = &self.client.destination.origin;
            match pause.filter(|&pause| !trouble.needs_a_fix && pause <= MAX_RETRY_AFTER) {
                Some(pause) => {
                    if pauses.len() + 1 == PAUSES_S.len() {
                        console::diagnose(&failed(format!(
                            "cannot push to {origin}; trying again"
                        )));
                    }
                    std::thread::sleep(pause);
                }
                None => {
                    let message =
                        format!("cannot push to {origin}, which has got {} samples", self.sent);
                    return Err(failed(message)
                        .severity(Severity::Error)
                        .fix("check the URL, the credentials and the server's log"));
                }
            }
        }
    }
}
