//! Sends one request, and tells from the answer whether it should be sent again.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use safeprof_protocol::{Code, Diagnostic};
use safeprof_report::push::Protocol;
use ureq::http::{Response, StatusCode, header};
use ureq::tls::{PemItem, RootCerts, parse_pem};

use super::Destination;
use super::credentials::Credentials;
use crate::host::text_file;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: u64 = 4 << 10;
const MAX_QUOTED_CHARACTERS: usize = 200;
/// A shorter value in the URL's query is taken for a flag.
const MIN_SECRET_BYTES: usize = 4;
const MAX_AUTHORITY_BYTES: u64 = 4 << 20;

/// A connection to the server, with its credentials.
pub struct Client {
    pub destination: Destination,
    http: ureq::Agent,
    credentials: Option<Credentials>,
}

/// What has become of a request.
pub enum Outcome {
    Accepted,
    /// The server will never take it.
    Refused(String),
    /// The server may take it later.
    Failed(Trouble),
}

/// The reason why a request should be sent again.
pub struct Trouble {
    pub cause: String,
    pub retry_after: Option<Duration>,
    /// Waiting does not help unless someone corrects the URL, the credentials or the server.
    pub needs_a_fix: bool,
}

impl Client {
    pub fn new(destination: Destination) -> Result<Self, Diagnostic> {
        let credentials = Credentials::find(destination.credentials.as_deref())?;
        if credentials.is_some() && !destination.is_private {
            let message = format!("credentials are not sent to {}", destination.origin);
            return Err(Diagnostic::new(Code::SettingsInvalid, message)
                .cause("without TLS, anyone on the way could read them")
                .fix("use https://"));
        }
        let roots =
            destination.authority.as_deref().map_or(Ok(RootCerts::PlatformVerifier), roots_in)?;
        let config =
            crate::http::client(destination.is_loopback, roots).timeout_global(Some(TIMEOUT));
        Ok(Self { destination, http: config.build().into(), credentials })
    }

    pub fn send(&self, body: &[u8]) -> Outcome {
        let mut request = self.http.post(&self.destination.url);
        for (name, value) in self.destination.protocol.headers() {
            request = request.header(name, value);
        }
        if let Some(tenant) = &self.destination.tenant {
            request = request.header("x-scope-orgid", tenant);
        }
        if let Some(credentials) = &self.credentials {
            request = request.header(header::AUTHORIZATION, &credentials.header);
        }
        match request.send(body) {
            Ok(response) => self.judge(response),
            Err(error) => Outcome::Failed(Trouble {
                cause: self.quote(&error.to_string()),
                retry_after: None,
                needs_a_fix: matches!(error, ureq::Error::Rustls(_) | ureq::Error::Tls(_)),
            }),
        }
    }

    fn judge(&self, response: Response<ureq::Body>) -> Outcome {
        let (head, body) = response.into_parts();
        let mut answer = Vec::new();
        let _ = body.into_reader().take(MAX_ANSWER_BYTES).read_to_end(&mut answer);
        let text_of = |name| head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or("");
        let is_a_page = text_of(header::CONTENT_TYPE).starts_with("text/html");
        let said = if is_a_page {
            "a web page".into()
        } else {
            self.quote(&String::from_utf8_lossy(&answer))
        };
        let cause =
            format!("it answered {}: {said}", head.status).trim_end_matches([':', ' ']).to_owned();
        let retry_after = retry_after(text_of(header::RETRY_AFTER));
        let failed =
            |cause, needs_a_fix| Outcome::Failed(Trouble { cause, retry_after, needs_a_fix });
        let protocol = self.destination.protocol;
        match head.status.as_u16() {
            // A login page, or the wrong server's catch-all route.
            200..300 if is_a_page => failed(cause, true),
            200..300 => match protocol.refusal_in(&answer) {
                Some(why) => {
                    Outcome::Refused(format!("it rejected the profile: {}", self.quote(&why)))
                }
                None => Outcome::Accepted,
            },
            300..=399 => {
                failed(format!("it answered {}, and redirects are not followed", head.status), true)
            }
            401..=407 | 415 | 501 => failed(cause, true),
            408 | 429 | 502..=504 => failed(cause, false),
            // OTLP forbids a retry after any other error.
            500.. if protocol == Protocol::Pyroscope => failed(cause, false),
            _ if head.status >= StatusCode::BAD_REQUEST => Outcome::Refused(cause),
            _ => failed(cause, false),
        }
    }

    /// Shortens a server's words for the log, and withholds them if they repeat a secret.
    fn quote(&self, message: &str) -> String {
        let query = self.destination.url.split_once('?').map(|(_, query)| query);
        let is_telling = self.credentials.as_ref().is_some_and(|it| it.appear_in(message))
            || query.into_iter().flat_map(|query| query.split('&')).any(|pair| {
                let value = pair.split_once('=').map_or(pair, |(_, value)| value);
                value.len() >= MIN_SECRET_BYTES && message.contains(value)
            });
        match is_telling {
            true => "(withheld, since it repeats the credentials)".into(),
            false => message.trim().chars().take(MAX_QUOTED_CHARACTERS).collect(),
        }
    }
}

/// Parses the header `Retry-After`, which has seconds or a date.
fn retry_after(text: &str) -> Option<Duration> {
    let until_date = || {
        let date = jiff::fmt::rfc2822::parse(text).ok()?;
        date.timestamp().duration_since(jiff::Timestamp::now()).try_into().ok()
    };
    text.trim().parse().map(Duration::from_secs).ok().or_else(until_date)
}

fn roots_in(file: &Path) -> Result<RootCerts, Diagnostic> {
    let text = text_file::read(file, MAX_AUTHORITY_BYTES)?;
    let certificate = |item| if let Ok(PemItem::Certificate(it)) = item { Some(it) } else { None };
    match &parse_pem(text.as_bytes()).filter_map(certificate).collect::<Vec<_>>()[..] {
        [] => Err(Diagnostic::new(
            Code::SettingsInvalid,
            format!("{} has no certificate", file.display()),
        )
        .cause("it has no PEM block that starts with BEGIN CERTIFICATE")
        .fix("name the certificate of the authority that signed the server's")),
        certificates => Ok(RootCerts::new_with_certs(certificates)),
    }
}
