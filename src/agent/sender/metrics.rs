//! Serves the agent's metrics to Prometheus. They are all numbers, and no name of a target is in
//! them.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::agent::figures::Figures;
use crate::host::clock;

const MAX_REQUEST_BYTES: usize = 8 << 10;
const TIMEOUT: Duration = Duration::from_secs(1);
const TIME_BETWEEN_REQUESTS: Duration = Duration::from_millis(100);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The latest figures of the agent and of the push.
#[derive(Clone, Copy, Default)]
pub struct Values {
    pub agent: Figures,
    pub push: PushFigures,
}

/// The counts of the push, since the sender started.
#[derive(Clone, Copy, Default)]
pub struct PushFigures {
    pub sent_samples: u64,
    pub refused_samples: u64,
    pub dropped_segments: u64,
    pub failures: u64,
    pub backlog_segments: u64,
    /// The Unix time at which the oldest unsent segment ended.
    pub oldest_ns: Option<u64>,
}

/// Answers one small request at a time. The sender's CPU time comes out of the budget, so a server
/// without these limits would let any peer starve the sampling.
pub fn serve(listener: TcpListener, values: Arc<Mutex<Values>>) -> io::Result<()> {
    let serve = move || {
        for peer in listener.incoming() {
            let _ = peer.and_then(|peer| answer(peer, &values));
            std::thread::sleep(TIME_BETWEEN_REQUESTS);
        }
    };
    std::thread::Builder::new().spawn(serve).map(drop)
}

fn answer(mut peer: TcpStream, values: &Mutex<Values>) -> io::Result<()> {
    let (status, kind, body) = match read_path(&peer)?.split('?').next() {
        Some("/metrics") => {
            let values = *values.lock().unwrap_or_else(PoisonError::into_inner);
            ("200 OK", OPEN_METRICS, encode(&values))
        }
        _ => ("404 Not Found", "text/plain", "See /metrics\n".into()),
    };
    let head =
        format!("content-type: {kind}\r\ncontent-length: {}\r\nconnection: close", body.len());
    peer.set_write_timeout(Some(TIMEOUT))?;
    peer.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}").as_bytes())
}

fn read_path(mut peer: &TcpStream) -> io::Result<String> {
    let (deadline, mut bytes, mut length) = (Instant::now() + TIMEOUT, [0; MAX_REQUEST_BYTES], 0);
    loop {
        // A timeout of zero is an error.
        peer.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match peer.read(&mut bytes[length..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => length += count,
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&bytes[..length]).map_err(io::Error::other)?.is_complete() {
            return Ok(request.path.unwrap_or_default().into());
        }
        std::thread::sleep(TIME_BETWEEN_REQUESTS);
    }
}

fn encode(Values { agent, push }: &Values) -> String {
    let backlog_ns = push.oldest_ns.map_or(0, |it| clock::unix_now_ns().saturating_sub(it));
    let gauges = [
        (
            "sampling",
            "1 while the agent is sampling, and otherwise 0",
            u8::from(agent.is_sampling).into(),
        ),
        ("overhead_ratio", "The overhead in the last minute", agent.overhead),
        ("overhead_budget_ratio", "The overhead that is allowed", agent.budget),
        (
            "store_size_bytes",
            "The disk space that the store's segments take",
            agent.store_bytes as f64,
        ),
        ("store_segments", "The segments in the store", agent.store_segments as f64),
        (
            "push_backlog_segments",
            "The sealed segments that are still to be pushed",
            push.backlog_segments as f64,
        ),
        ("push_backlog_seconds", "The age of the oldest of those", backlog_ns as f64 / 1e9),
    ];
    let counters = [
        ("collections", "Collections that the agent has started", agent.collections as f64),
        ("samples", "Samples that were written to the store", agent.samples as f64),
        ("samples_lost", "Samples that were taken but not written", agent.lost_samples as f64),
        ("cost_seconds", "The CPU time that profiling has cost", agent.cost_s),
        ("target_cpu_seconds", "The CPU time of the target", agent.target_cpu_s),
        ("push_samples", "Samples that the server has taken", push.sent_samples as f64),
        (
            "push_refused_samples",
            "Samples that the server has refused for good",
            push.refused_samples as f64,
        ),
        (
            "push_dropped_segments",
            "Segments that were deleted or unreadable before they were pushed",
            push.dropped_segments as f64,
        ),
        ("push_failures", "Requests that failed, and are sent again", push.failures as f64),
    ];
    let (mut registry, mut text) = (Registry::with_prefix("safeprof"), String::new());
    gauges
        .into_iter()
        .for_each(|(name, help, value)| registry.register(name, help, ConstGauge::new(value)));
    counters
        .into_iter()
        .for_each(|(name, help, value)| registry.register(name, help, ConstCounter::new(value)));
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}
