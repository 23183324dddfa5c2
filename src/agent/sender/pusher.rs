//! The sender's thread that works through the queue, and backs off while the server is in trouble.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use safeprof_protocol::{Code, Diagnostic, printable};
use safeprof_recording::store::SegmentName;
use safeprof_recording::{Labels, Profile};
use safeprof_report::push::Request;

use super::metrics::{PushFigures, Values};
use super::queue::{Entry, Queue};
use super::store_access::StoreAccess;
use super::{Order, Start};
use crate::agent::log::Log;
use crate::console;
use crate::host::clock;
use crate::push::{self, Client, Outcome, Trouble};

const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);
/// The share of the budget that working off a backlog may take. It still goes at least
/// `MIN_CATCH_UP` times as fast as segments come.
const SHARE_OF_BUDGET: f64 = 0.25;
const MIN_CATCH_UP: u32 = 4;

/// The state of that thread.
pub struct Pusher {
    client: Client,
    store: StoreAccess,
    queue: Queue,
    /// The requests of a segment that the server has not yet taken in full.
    encoded: Option<(SegmentName, Vec<Request>)>,
    share_of_time: f64,
    max_pause: Duration,
    /// Zero unless the last request has failed.
    backoff: Duration,
    figures: PushFigures,
    shown: Arc<Mutex<Values>>,
    log: Log,
}

impl Pusher {
    pub fn new(
        client: Client,
        store: StoreAccess,
        start: &Start,
        shown: Arc<Mutex<Values>>,
    ) -> Self {
        Self {
            queue: Queue::load(&store, clock::unix_now_ns()),
            client,
            store,
            encoded: None,
            share_of_time: SHARE_OF_BUDGET * start.budget.fraction(),
            max_pause: start.segment / MIN_CATCH_UP,
            backoff: Duration::ZERO,
            figures: PushFigures::default(),
            shown,
            log: Log::default(),
        }
    }

    /// Runs until the orders end, and then for as long as the server takes what is left.
    pub fn run(mut self, orders: &Receiver<Order>) {
        let mut due = Instant::now();
        self.save();
        loop {
            self.show();
            let pause = due.saturating_duration_since(Instant::now());
            match orders.recv_timeout(if self.queue.entries.is_empty() {
                Duration::MAX
            } else {
                pause
            }) {
                Ok(Order::Sealed(name)) => {
                    SegmentName::parse(&name).into_iter().for_each(|it| self.queue.add(it))
                }
                Ok(Order::Oldest(serial)) => {
                    let deleted = self.queue.remove_before(serial);
                    self.give_up_segments(
                        deleted,
                        "--keep or --max-size deleted them before the server took them",
                    );
                }
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => {
                    due = self.push_next().map_or(due, |it| Instant::now() + it)
                }
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        while (self.backoff.is_zero() || due <= Instant::now())
            && let Some(pause) = self.push_next()
        {
            due = Instant::now() + pause;
        }
        self.save();
    }

    /// Pushes one segment, and returns how long to pause. `None` if the queue is empty.
    fn push_next(&mut self) -> Option<Duration> {
        let (name, mut entry) = self.queue.next(clock::unix_now_ns())?;
        let (cpu_before, done_before) = (clock::thread_cpu_time(), entry.requests_done);
        let known = self.encoded.take().filter(|(known, _)| *known == name).map(|it| it.1);
        let requests = known.map_or_else(|| self.encode(name), Ok).unwrap_or_else(|why| {
            self.give_up_segments(1, &format!("{name} cannot be read: {why}"));
            Vec::new()
        });
        let Err(trouble) = self.send(&requests, &mut entry) else {
            self.queue.entries.remove(&name);
            self.save();
            let cost = clock::thread_cpu_time().saturating_sub(cpu_before);
            return Some(cost.div_f64(self.share_of_time).min(self.max_pause));
        };
        self.queue
            .entries
            .insert(name, Entry { failures: entry.failures.saturating_add(1), ..entry });
        self.encoded = Some((name, requests));
        if entry.requests_done > done_before {
            self.save();
        }
        Some(self.back_off(trouble))
    }

    fn encode(&mut self, name: SegmentName) -> Result<Vec<Request>, String> {
        let file = self.store.open_segment(name).map_err(|error| error.to_string())?;
        let profile = Profile::read(file).map_err(|error| error.to_string())?;
        if profile.damaged_bytes > 0 {
            let message = format!("{name} is damaged, and only the rest of it is pushed");
            self.log.diagnose(&Diagnostic::new(Code::RecordingDamaged, message));
        }
        push::requests(self.client.destination.protocol, &profile, &Labels::default())
            .map_err(|it| it.cause)
    }

    fn send(&mut self, requests: &[Request], entry: &mut Entry) -> Result<(), Trouble> {
        let origin = self.client.destination.origin.clone();
        for request in requests.iter().skip(entry.requests_done) {
            match self.client.send(&request.body) {
                Outcome::Failed(trouble) => return Err(trouble),
                Outcome::Accepted => self.figures.sent_samples += request.samples,
                Outcome::Refused(why) => {
                    self.figures.refused_samples += request.samples;
                    let message =
                        format!("{origin} has refused a profile of {} samples", request.samples);
                    self.log.diagnose(&Diagnostic::new(Code::PushRefused, message).cause(why));
                }
            }
            entry.requests_done += 1;
            if !std::mem::take(&mut self.backoff).is_zero() {
                console::say(format_args!("safeprof: {} answers again", printable(&origin)));
            }
        }
        Ok(())
    }

    /// The pause is jittered, so that a fleet does not come back all at once.
    fn back_off(&mut self, Trouble { cause, retry_after, .. }: Trouble) -> Duration {
        self.figures.failures += 1;
        let message = format!(
            "cannot push to {}; the store keeps the profiles",
            self.client.destination.origin
        );
        self.log.diagnose(&Diagnostic::new(Code::PushDelayed, message).cause(cause));
        self.backoff = (2 * self.backoff)
            .clamp(MIN_BACKOFF, MAX_BACKOFF.min(16 * self.max_pause).max(MIN_BACKOFF));
        self.backoff
            .mul_f64(0.5 + 0.5 * fastrand::f64())
            .max(retry_after.unwrap_or_default().min(MAX_RETRY_AFTER))
    }

    fn give_up_segments(&mut self, count: usize, why: &str) {
        if count > 0 {
            self.figures.dropped_segments += count as u64;
            let message =
                format!("segments were given up unsent, {} so far", self.figures.dropped_segments);
            let fix = "raise those limits to outlast a longer outage";
            self.log.diagnose(&Diagnostic::new(Code::PushRefused, message).cause(why).fix(fix));
        }
    }

    fn save(&mut self) {
        if let Err(error) = self.queue.save(&self.store) {
            let message =
                "cannot note in the store what has been pushed, so a restart may send it again";
            self.log.diagnose(&Diagnostic::new(Code::WriteFailed, message).cause(error));
        }
    }

    fn show(&self) {
        let oldest_ns = self.queue.entries.keys().next().map(|name| name.range_ns().end);
        let backlog_segments = self.queue.entries.len() as u64;
        let figures = PushFigures { backlog_segments, oldest_ns, ..self.figures };
        self.shown.lock().unwrap_or_else(PoisonError::into_inner).push = figures;
    }
}
