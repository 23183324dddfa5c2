//! The credentials for a server. This type cannot be printed or serialized.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use safeprof_protocol::{Code, Diagnostic};
use ureq::http::HeaderValue;

use crate::host::text_file;

pub const VARIABLE: &str = "SAFEPROF_PUSH_CREDENTIALS";
const MAX_BYTES: u64 = 16 << 10;
/// A server's message is withheld if it shares this many bytes in a row with a secret.
const TELLING_BYTES: usize = 6;

/// The value of the header `Authorization`, and the text that it was made from.
pub struct Credentials {
    pub header: HeaderValue,
    secrets: [String; 2],
}

impl Credentials {
    /// Reads the file, or without one the environment.
    pub fn find(file: Option<&Path>) -> Result<Option<Self>, Diagnostic> {
        let (source, text) = match (file, std::env::var_os(VARIABLE)) {
            (Some(file), _) => (file.display().to_string(), text_file::read(file, MAX_BYTES)?),
            (None, Some(text)) if !text.is_empty() => {
                (VARIABLE.into(), text.to_string_lossy().into())
            }
            (None, _) => return Ok(None),
        };
        Self::parse(text.trim()).map(Some).ok_or_else(|| {
            Diagnostic::new(Code::SettingsInvalid, format!("{source} has no usable credentials"))
                .cause("it is empty, is longer than 16K, or has more than one line")
                .fix("write USER:PASSWORD, or a token")
        })
    }

    /// Takes `USER:PASSWORD`, a token, or a whole header value such as `Bearer TOKEN`.
    fn parse(text: &str) -> Option<Self> {
        let is_scheme = |word: &str| ["basic", "bearer"].contains(&&*word.to_lowercase());
        let (scheme, value) = match text.split_once(' ') {
            _ if text.is_empty() || text.len() as u64 > MAX_BYTES || text.contains('\n') => {
                return None;
            }
            Some((scheme, value)) if is_scheme(scheme) => (scheme, value.trim().to_owned()),
            _ if text.contains(':') => ("Basic", BASE64_STANDARD.encode(text)),
            _ => ("Bearer", text.to_owned()),
        };
        let mut header = HeaderValue::from_str(&format!("{scheme} {value}")).ok()?;
        header.set_sensitive(true);
        let password = text.split_once(':').map_or(&*value, |(_, password)| password).to_owned();
        Some(Self { header, secrets: [password, value] })
    }

    /// Whether a server's message repeats a part of the credentials.
    pub fn appear_in(&self, message: &str) -> bool {
        self.secrets.iter().filter(|secret| !secret.is_empty()).any(|secret| {
            let length = secret.len().min(TELLING_BYTES);
            let mut parts = message.as_bytes().windows(length);
            parts.any(|part| secret.as_bytes().windows(length).any(|it| it == part))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_its_header_and_an_echo_is_noticed() {
        for (text, header) in [
            ("user:opensesame", "Basic dXNlcjpvcGVuc2VzYW1l"),
            ("opensesame", "Bearer opensesame"),
            ("Bearer  opensesame", "Bearer opensesame"),
        ] {
            let credentials = Credentials::parse(text).unwrap();
            assert_eq!(credentials.header, header);
            assert!(credentials.appear_in(header) && credentials.appear_in("got 'openses…'"));
            assert!(!credentials.appear_in("the profile is too old"));
        }
        assert!(Credentials::parse("").is_none() && Credentials::parse("a:b\nc:d").is_none());
    }
}
