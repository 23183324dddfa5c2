//! The settings that all of safeprof's HTTP clients share.

use std::net::IpAddr;

use ureq::config::ConfigBuilder;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

/// A proxy is never used for this host's own servers. An error status is not an error. Redirects
/// are not followed, since they would let a server aim a request, with its credentials, at any host.
pub fn client(is_loopback: bool, roots: RootCerts) -> ConfigBuilder<AgentScope> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    ureq::Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(roots).build())
        .proxy(ureq::Proxy::try_from_env().filter(|_| !is_loopback))
        .http_status_as_error(false)
        .max_redirects(0)
        .user_agent(concat!("safeprof/", env!("CARGO_PKG_VERSION")))
}
