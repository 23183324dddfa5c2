//! As much of HTTP as one page needs: one bounded request on each connection.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 64;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
/// For each write, since a tunnel may be slow.
const TIME_TO_TAKE: Duration = Duration::from_secs(30);

pub struct Request {
    pub method: String,
    path: String,
    host: Option<String>,
    pub known_version: Option<String>,
}

impl Request {
    /// `None` for one that is malformed or too long.
    pub fn read(mut connection: &TcpStream) -> io::Result<Option<Self>> {
        let deadline = Instant::now() + TIME_TO_ASK;
        let (mut bytes, mut length) = ([0; MAX_REQUEST_BYTES], 0);
        loop {
            // A timeout of zero is an error, which ends the wait.
            connection
                .set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
            let count = connection.read(&mut bytes[length..])?;
            length += count;
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut request = httparse::Request::new(&mut headers);
            match request.parse(&bytes[..length]) {
                Ok(status) if status.is_complete() => return Ok(Self::from(&request)),
                Ok(_) if count > 0 && length < MAX_REQUEST_BYTES => {}
                _ => return Ok(None),
            }
        }
    }

    fn from(request: &httparse::Request) -> Option<Self> {
        let header = |name: &str| {
            let header = request.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name))?;
            String::from_utf8(header.value.into()).ok()
        };
        Some(Self {
            method: request.method?.into(),
            path: request.path?.into(),
            host: header("host"),
            known_version: header("if-none-match"),
        })
    }

    /// The path's first part, and the rest.
    pub fn target(&self) -> (&str, &str) {
        let path = self.path.split('?').next().unwrap_or_default().trim_start_matches('/');
        path.split_once('/').unwrap_or((path, ""))
    }

    /// Another site's page can point its own name at 127.0.0.1. A tunnel may change the port.
    pub fn names_loopback(&self) -> bool {
        let host = self.host.as_deref().unwrap_or_default();
        let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let name = name.map_or(host, |(name, _)| name);
        ["127.0.0.1", "localhost", "[::1]"].iter().any(|known| known.eq_ignore_ascii_case(name))
    }
}

pub struct Response<'a> {
    pub status: &'static str,
    pub media_type: &'static str,
    pub version: Option<&'a str>,
    pub body: &'a [u8],
}

impl<'a> Response<'a> {
    pub fn with(media_type: &'static str, body: &'a [u8]) -> Self {
        Self { status: "200 OK", media_type, version: None, body }
    }

    pub fn empty(status: &'static str) -> Self {
        Self { status, ..Self::with("text/plain", &[]) }
    }

    pub fn send(self, mut connection: &TcpStream) -> io::Result<()> {
        let version = self.version.map(|version| format!("ETag: {version}\r\n"));
        let head = format!(
            "HTTP/1.1 {}\r\n\
             Content-Type: {}; charset=utf-8\r\n\
             Content-Length: {}\r\n\
             {}\
             Cache-Control: no-store\r\n\
             Content-Security-Policy: frame-ancestors 'none'\r\n\
             Cross-Origin-Resource-Policy: same-origin\r\n\
             Referrer-Policy: no-referrer\r\n\
             X-Content-Type-Options: nosniff\r\n\
             Connection: close\r\n\r\n",
            self.status,
            self.media_type,
            self.body.len(),
            version.unwrap_or_default()
        );
        connection.set_write_timeout(Some(TIME_TO_TAKE))?;
        connection.write_all(head.as_bytes())?;
        connection.write_all(self.body)
    }
}
