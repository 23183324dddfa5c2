//! The server to push to. Its URL may hold a secret, so only its origin is ever shown.

use std::path::PathBuf;

use safeprof_protocol::{Code, Diagnostic};
use safeprof_report::push::Protocol;
use serde::{Deserialize, Serialize};
use ureq::http::{HeaderValue, Uri};

use crate::cli;

const MAX_URL_BYTES: usize = 2048;
const MAX_TENANT_BYTES: usize = 150;

/// A validated URL, and how to talk to the server there.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    pub(super) url: String,
    /// The scheme, the host and the port.
    pub origin: String,
    pub protocol: Protocol,
    /// Whether what is sent is encrypted, or stays on this host.
    pub(super) is_private: bool,
    pub(super) is_loopback: bool,
    pub(super) tenant: Option<String>,
    pub(super) credentials: Option<PathBuf>,
    pub(super) authority: Option<PathBuf>,
}

impl Destination {
    pub fn new(typed: &str, options: &cli::PushOptions) -> Result<Self, Diagnostic> {
        let invalid = |cause: &str| {
            Diagnostic::new(Code::SettingsInvalid, "the URL to push to cannot be used")
                .cause(cause)
                .fix("write it as in https://pyroscope.example.com:4040")
        };
        let uri = Some(typed.trim())
            .filter(|it| it.len() <= MAX_URL_BYTES)
            .and_then(|it| it.parse::<Uri>().ok());
        let uri = uri.ok_or_else(|| invalid("it is malformed, or longer than 2,048 bytes"))?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err(invalid("it must start with https:// or http://"));
        };
        if authority.as_str().contains('@') {
            return Err(invalid(
                "it holds credentials, which every user can read in the process list",
            )
            .fix("put USER:PASSWORD in a file, and name that with --push-credentials"));
        }
        let tenant = options.push_tenant.as_deref().map(str::trim);
        if tenant
            .is_some_and(|it| it.len() > MAX_TENANT_BYTES || HeaderValue::from_str(it).is_err())
        {
            return Err(Diagnostic::new(Code::SettingsInvalid, "the tenant cannot be used")
                .cause("it has control characters, or is longer than 150 bytes"));
        }

        let path = uri.path().trim_end_matches('/');
        let protocol = match options.push_format {
            Some(cli::PushFormat::Otlp) => Protocol::Otlp,
            None if path.ends_with(Protocol::Otlp.path()) => Protocol::Otlp,
            None | Some(cli::PushFormat::Pyroscope) => Protocol::Pyroscope,
        };
        let base = path.strip_suffix(protocol.path()).unwrap_or(path);
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let (origin, host) = (format!("{scheme}://{authority}"), authority.host());
        let is_loopback = crate::http::is_loopback(host);
        Ok(Self {
            url: format!("{origin}{base}{}{query}", protocol.path()),
            origin,
            protocol,
            is_private: scheme == "https" || is_loopback,
            is_loopback,
            tenant: tenant.map(Into::into),
            credentials: options.push_credentials.clone(),
            authority: options.push_ca.clone(),
        })
    }
}
