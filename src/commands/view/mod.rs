//! `safeprof view`: serves the HTML report on the loopback address, behind a secret token in the
//! URL.

mod follower;
mod history;
mod pages;

use std::fs::File;
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use oxhttp::model::header::{CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use oxhttp::model::response::Builder;
use oxhttp::model::{Body, Method, Request, Response, StatusCode};
use safeprof_protocol::{Code, Diagnostic};

use self::follower::Follower;
use self::history::{History, Question};
use self::pages::Pages;
use crate::diagnostics::system_call_failed;
use crate::host::{accounts, invoker};
use crate::recordings::{Input, filters, prepare};
use crate::symbols::Symbols;
use crate::{cli, console, shell};

/// Further connections wait in the listen backlog.
const MAX_CONNECTIONS: usize = 32;
/// The timeout for each read and write. It is long, since an SSH tunnel may be slow.
const TIMEOUT: Duration = Duration::from_secs(15);
/// The accepted values of `Host`, which defeats DNS rebinding.
const LOOPBACK_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];
const HTML: &str = "text/html; charset=utf-8";
const JSON: &str = "application/json";
/// These keep the token and the data away from caches and other sites.
const SAFETY_HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("content-security-policy", "frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

/// The HTTP handler. It serves the page, and the data that the page asks for.
struct Site {
    token: String,
    page: Vec<u8>,
    subject: Mutex<Subject>,
}

/// What is being viewed.
enum Subject {
    Recording(Follower),
    Store(History),
}

pub fn run(options: cli::View) -> Result<(), Diagnostic> {
    let (filter, port) = (filters::filter(&options.filters)?, options.port.unwrap_or(0));
    let mut input = Input::open(&options.file)?;
    let mut symbols = Symbols::start(&options.symbols, options.listings.are_wanted())?;
    let progress = prepare(std::slice::from_mut(&mut input), &mut symbols)?;
    let token = token().map_err(|error| system_call_failed("make a token", error))?;
    let page = safeprof_report::html::live_page(input.store.is_some())
        .map_err(|error| system_call_failed("make the page", error))?;
    let pages = Pages { input, options, symbols };
    let (fragment, subject) = if pages.input.store.is_some() {
        let history = History::start(pages, filter)?;
        (history.fragment(), Subject::Store(history))
    } else {
        (String::new(), Subject::Recording(Follower::start(pages, filter, &progress)?))
    };
    let site = Site { token: token.clone(), page, subject: subject.into() };

    let unavailable = |error| {
        Diagnostic::new(Code::PortUnavailable, format!("cannot listen on 127.0.0.1:{port}"))
            .cause(error)
    };
    let address = free_address(port).map_err(unavailable)?;
    let server = oxhttp::Server::new(move |request| site.answer(request))
        .bind(address)
        .with_global_timeout(TIMEOUT)
        .with_max_concurrent_connections(MAX_CONNECTIONS)
        .spawn()
        .map_err(unavailable)?;
    console::print(&format!(
        "Open http://{address}/{token}/{fragment}\nFrom another machine, first run: {}\nCtrl-C ends it.\n",
        tunnel(address.port())
    ))?;
    server.join().map_err(|error| system_call_failed("serve the page", error))
}

/// The server does not report which port it got for port 0, so a free one is found first.
fn free_address(port: u16) -> io::Result<SocketAddr> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))?.local_addr()
}

impl Site {
    fn answer(&self, request: &Request<Body>) -> Response<Body> {
        let path = request.uri().path().trim_start_matches('/');
        let (token, wanted) = path.split_once('/').unwrap_or((path, ""));
        let host = request.uri().host().unwrap_or_default();
        let names_loopback = LOOPBACK_NAMES.iter().any(|name| name.eq_ignore_ascii_case(host));
        let mut response = Response::builder();
        for (name, value) in SAFETY_HEADERS {
            response = response.header(name, value);
        }
        let response = match wanted {
            _ if !names_loopback || !is_equal_in_constant_time(token, &self.token) => {
                response.status(StatusCode::FORBIDDEN).body(Body::empty())
            }
            _ if request.method() != Method::GET => {
                response.status(StatusCode::METHOD_NOT_ALLOWED).body(Body::empty())
            }
            "" => response.header(CONTENT_TYPE, HTML).body(self.page.clone().into()),
            _ => self
                .subject
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .answer(wanted, request, response),
        };
        // Building fails only for a header that is malformed, and ours are fixed.
        response.unwrap_or_default()
    }
}

impl Subject {
    fn answer(
        &mut self,
        wanted: &str,
        request: &Request<Body>,
        response: Builder,
    ) -> oxhttp::model::Result<Response<Body>> {
        let question = Question::parse(request.uri().query().unwrap_or_default());
        let (kind, outcome) = match (self, wanted) {
            (Self::Recording(follower), "data") => {
                let snapshot = follower.latest();
                let response = response
                    .header(ETAG, &snapshot.version)
                    .header("being-written", follower.is_being_written.to_string());
                return match request.headers().get(IF_NONE_MATCH) {
                    Some(known) if *known == snapshot.version => {
                        response.status(StatusCode::NOT_MODIFIED).body(Body::empty())
                    }
                    _ => response.header(CONTENT_TYPE, JSON).body(snapshot.data.clone().into()),
                };
            }
            (Self::Store(history), "overview") => (JSON, history.overview().map(Body::from)),
            (Self::Store(history), "data") => (JSON, history.data(&question).map(Body::from)),
            (Self::Store(history), "compare") => {
                (HTML, history.comparison(&question).map(Body::from))
            }
            _ => return response.status(StatusCode::NOT_FOUND).body(Body::empty()),
        };
        match outcome {
            Ok(body) => response.header(CONTENT_TYPE, kind).body(body),
            Err(diagnostic) => response
                .status(StatusCode::UNPROCESSABLE_ENTITY)
                .header(CONTENT_TYPE, "text/plain; charset=utf-8")
                .body(diagnostic.to_string().into()),
        }
    }
}

fn token() -> io::Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

fn is_equal_in_constant_time(left: &str, right: &str) -> bool {
    let differences = left.bytes().zip(right.bytes()).map(|(left, right)| left ^ right);
    left.len() == right.len()
        && differences.fold(0, |all, one| std::hint::black_box(all | one)) == 0
}

/// Returns the `ssh -L` command that reaches this host, by the address in `SSH_CONNECTION` if that
/// is set.
fn tunnel(port: u16) -> String {
    let connection = std::env::var("SSH_CONNECTION").unwrap_or_default();
    let name = nix::sys::utsname::uname().map(|it| it.nodename().to_string_lossy().into_owned());
    let (host, ssh_port) = match connection.split(' ').collect::<Vec<_>>()[..] {
        [_, _, address, ssh_port] => (address, ssh_port),
        _ => (name.as_deref().unwrap_or("HOST"), "22"),
    };
    let forward = format!("{port}:127.0.0.1:{port}");
    let destination = format!("{}@{host}", accounts::name_of(invoker::uid()));
    let options = if ssh_port == "22" { vec!["-N"] } else { vec!["-N", "-p", ssh_port] };
    shell::quoted([vec!["ssh", "-L", &forward], options, vec![&destination]].concat())
}
