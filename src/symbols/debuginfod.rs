//! A client for debuginfod servers. It reads elfutils' variables and shares its cache.

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use safeprof_policy::units::{format_size, format_time, parse_size, parse_time};
use safeprof_protocol::{Code, Diagnostic};
use safeprof_recording::Module;
use ureq::http::{StatusCode, Uri};
use ureq::tls::RootCerts;

use super::resolved_steps;
use crate::broker::{hexadecimal, open_plain};
use crate::console::Progress;
use crate::host::disk::Space;
use crate::host::invoker;
use crate::http;

const MAX_SERVERS: usize = 16;
const MAX_BUILD_ID_BYTES: usize = 64;
const USUAL_MAX_BYTES: u64 = 2 << 30;
const MAX_SOURCE_BYTES: u64 = 16 << 20;
/// For all the downloads of one command.
const USUAL_MAX_TIME: Duration = Duration::from_secs(600);
/// A server may have to unpack a package before it answers.
const USUAL_ANSWER_TIMEOUT: Duration = Duration::from_secs(90);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIME: Duration = Duration::from_secs(86_400);
const BYTES_BETWEEN_CHECKS: u64 = 16 << 20;
const MAX_NAMED_FILES: usize = 5;

/// A kind of file that a server has for a build id.
#[derive(Clone, Copy)]
pub enum Artifact<'a> {
    DebugInfo,
    Executable,
    Source(&'a str),
}

/// The servers, the limits and the cache.
pub struct Debuginfod {
    /// Those that have not failed.
    servers: Vec<Server>,
    cache: PathBuf,
    max_bytes: u64,
    time_left: Duration,
    /// The paths in the cache that no server has filled.
    missed: BTreeSet<PathBuf>,
    /// The modules that no server has a debug file or a program for.
    lacking: BTreeSet<String>,
    troubles: Vec<String>,
    /// Downloads that may go into the cache once they have been checked, each with its build id and path.
    unchecked: Vec<(File, Vec<u8>, PathBuf)>,
}

/// A server. Its URL may hold a secret, so only its host is shown.
struct Server {
    url: String,
    host: String,
    http: ureq::Agent,
}

/// The reason why a server has not delivered a file.
enum Failure {
    NotThere,
    OfFile(String),
    /// It is not asked again.
    OfServer(String),
}

impl Debuginfod {
    pub fn from_environment() -> Result<Self, Diagnostic> {
        let time = |text: &str| parse_time(text, Duration::from_millis(1)..=LONGEST_TIME);
        let timeout = setting("DEBUGINFOD_TIMEOUT", time)?.unwrap_or(USUAL_ANSWER_TIMEOUT);
        let urls = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // Words such as `ima:enforcing` set elfutils' policy on signatures.
        let urls = urls.split_whitespace().filter(|it| !it.starts_with("ima:")).take(MAX_SERVERS);
        let servers: Vec<_> =
            urls.map(|url| Server::new(url, timeout)).collect::<Result<_, _>>()?;
        if servers.is_empty() {
            return Err(unusable(
                "DEBUGINFOD_URLS is not set, or is empty; sudo passes it on only with --preserve-env",
            ));
        }
        let legacy = invoker::directory("", ".debuginfod_client_cache").filter(|it| it.is_dir());
        let usual =
            || Some(invoker::directory("XDG_CACHE_HOME", ".cache")?.join("debuginfod_client"));
        let named = std::env::var_os("DEBUGINFOD_CACHE_PATH")
            .filter(|it| !it.is_empty())
            .map(PathBuf::from);
        let cache = named.or(legacy).or_else(usual).ok_or_else(|| {
            unusable("there is no home directory for the cache").fix("set DEBUGINFOD_CACHE_PATH")
        })?;
        Ok(Self {
            servers,
            cache,
            max_bytes: setting("DEBUGINFOD_MAXSIZE", |it| parse_size(it, 1..=1 << 40))?
                .unwrap_or(USUAL_MAX_BYTES),
            time_left: setting("DEBUGINFOD_MAXTIME", time)?.unwrap_or(USUAL_MAX_TIME),
            missed: BTreeSet::new(),
            lacking: BTreeSet::new(),
            troubles: Vec::new(),
            unchecked: Vec::new(),
        })
    }

    /// Returns a file from the cache, or from the first server that has one which `is_right`. A file
    /// for which that is `None` is returned, but waits for [`Self::cache_if`].
    pub fn fetch(
        &mut self,
        module: &Module,
        artifact: Artifact,
        progress: &Progress,
        is_right: impl Fn(&File) -> Option<bool>,
    ) -> Option<File> {
        let id = Some(&*module.build_id).filter(|it| (1..=MAX_BUILD_ID_BYTES).contains(&it.len()));
        let (id, (route, name)) = (hexadecimal(id?), artifact.route_and_name()?);
        let path = self.cache.join(&id).join(name);
        // elfutils notes a miss with an empty file, which is not opened.
        if let Some(cached) = open_plain(&path).filter(|it| is_right(it) != Some(false)) {
            return Some(cached);
        }
        let is_source = matches!(artifact, Artifact::Source(_));
        let max_bytes =
            if is_source { self.max_bytes.min(MAX_SOURCE_BYTES) } else { self.max_bytes };
        let mut at = if self.missed.contains(&path) { usize::MAX } else { 0 };
        while let Some(server) = self.servers.get(at) {
            progress.stage(format!(
                "Fetching {} of {} from {}",
                artifact.describe(),
                module.base_name(),
                server.host
            ));
            let (began, limits) = (Instant::now(), (max_bytes, self.time_left));
            let outcome = server.download(&format!("{id}/{route}"), &self.cache, limits, progress);
            let outcome = outcome.and_then(|file| match is_right(&file) {
                Some(true) => Ok((file, true)),
                None => Ok((file, false)),
                Some(false) => Err(Failure::OfFile("it sent a file of another build".into())),
            });
            self.time_left = self.time_left.saturating_sub(began.elapsed());
            progress.hide();
            let mut note = |why| {
                self.troubles.push(format!("{} from {}: {why}", module.base_name(), server.host))
            };
            match outcome {
                Ok((mut file, false)) => {
                    self.unchecked.push((file.try_clone().ok()?, module.build_id.to_vec(), path));
                    return file.rewind().ok().map(|()| file);
                }
                Ok((mut file, true)) => {
                    keep(&file, &path)
                        .unwrap_or_else(|error| note(format!("cannot cache it: {error}")));
                    return file.rewind().ok().map(|()| file);
                }
                Err(Failure::NotThere) => {}
                Err(Failure::OfFile(why)) => note(why),
                Err(Failure::OfServer(why)) => {
                    note(why);
                    self.servers.remove(at);
                    continue;
                }
            }
            at += 1;
        }
        self.missed.insert(path);
        self.lacking.extend(
            (!is_source && module.path.starts_with('/')).then(|| module.base_name().into()),
        );
        None
    }

    pub fn cache_if(&mut self, has_build_id: impl Fn(&File, &[u8]) -> bool) {
        for (file, build_id, path) in self.unchecked.drain(..) {
            if has_build_id(&file, &build_id) {
                let _ = keep(&file, &path);
            }
        }
    }

    pub fn warning(&self) -> Option<Diagnostic> {
        let listed = |all: Vec<&str>, separator| match all.len().saturating_sub(MAX_NAMED_FILES) {
            0 => all.join(separator),
            more => format!("{}, and {more} more", all[..MAX_NAMED_FILES].join(separator)),
        };
        let message = match listed(self.lacking.iter().map(String::as_str).collect(), ", ") {
            _ if self.lacking.is_empty() && self.troubles.is_empty() => return None,
            _ if self.lacking.is_empty() => {
                "not every request to a debuginfod server has succeeded".into()
            }
            files => format!("debuginfod has not delivered the files for {files}"),
        };
        let cause = match self.troubles.is_empty() {
            true => "no server in DEBUGINFOD_URLS knows their build ids".into(),
            false => listed(self.troubles.iter().map(String::as_str).collect(), "; "),
        };
        Some(Diagnostic::new(Code::DebuginfodIncomplete, message).cause(cause))
    }
}

impl Server {
    fn new(url: &str, answer_timeout: Duration) -> Result<Self, Diagnostic> {
        // Like elfutils, it takes an address without a scheme for plain HTTP.
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let uri =
            url.parse::<Uri>().ok().filter(|it| matches!(it.scheme_str(), Some("http" | "https")));
        let host = uri.as_ref().and_then(Uri::host);
        let host = host.ok_or_else(|| {
            unusable(
                "DEBUGINFOD_URLS must have http:// or https:// addresses, with spaces between them",
            )
        })?;
        let config = http::client(http::is_loopback(host), RootCerts::PlatformVerifier)
            .timeout_connect(Some(CONNECT_TIMEOUT.min(answer_timeout)))
            .timeout_recv_response(Some(answer_timeout));
        let url = url.trim_end_matches('/').trim_end_matches("/buildid").into();
        Ok(Self { url, host: host.into(), http: config.build().into() })
    }

    /// Returns a file without a name, so that nothing is left of an interrupted download.
    fn download(
        &self,
        route: &str,
        cache: &Path,
        (max_bytes, max_time): (u64, Duration),
        progress: &Progress,
    ) -> Result<File, Failure> {
        let began = Instant::now();
        let of_server = |error: &dyn std::fmt::Display| match began.elapsed() >= max_time {
            true => Failure::OfServer(format!(
                "the {} that were left of DEBUGINFOD_MAXTIME have passed",
                format_time(max_time)
            )),
            false => Failure::OfServer(error.to_string()),
        };
        let request = self
            .http
            .get(format!("{}/buildid/{route}", self.url))
            .config()
            .timeout_global(Some(max_time));
        let response = request.build().call().map_err(|error| of_server(&error))?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Err(Failure::NotThere),
            status if status.is_redirection() => {
                return Err(Failure::OfFile(
                    "it redirects to another address, which safeprof does not follow".into(),
                ));
            }
            status => return Err(Failure::OfFile(format!("it answered {status}"))),
        }
        let too_large = || {
            Failure::OfFile(format!(
                "it is larger than {}, the limit of DEBUGINFOD_MAXSIZE",
                format_size(max_bytes)
            ))
        };
        let announced = response.body().content_length().unwrap_or(0);
        if announced > max_bytes {
            return Err(too_large());
        }
        let of_cache = |error: io::Error| {
            Failure::OfServer(format!("cannot write to {}: {error}", cache.display()))
        };
        let mut file =
            make_directory(cache).and_then(|()| tempfile::tempfile_in(cache)).map_err(of_cache)?;
        let (mut body, mut bytes) =
            (progress.watch_download(response.into_body().into_reader(), announced), 0);
        loop {
            if Space::of(&file).is_some_and(|it| it.is_short()) {
                return Err(of_cache(io::Error::other("its disk is nearly full")));
            }
            let step = BYTES_BETWEEN_CHECKS.min(max_bytes + 1 - bytes);
            match io::copy(&mut body.by_ref().take(step), &mut file)
                .map_err(|error| of_server(&error))?
            {
                0 => return Ok(file),
                more if bytes + more > max_bytes => return Err(too_large()),
                more => bytes += more,
            }
        }
    }
}

impl Artifact<'_> {
    /// The end of its URL, and its name in the cache. A server knows only absolute source paths.
    fn route_and_name(self) -> Option<(String, String)> {
        Some(match self {
            Self::DebugInfo => ("debuginfo".into(), "debuginfo".into()),
            Self::Executable => ("executable".into(), "executable".into()),
            Self::Source(path) => {
                let encode = |step: &str| {
                    form_urlencoded::byte_serialize(step.as_bytes()).collect::<String>()
                };
                let steps: Vec<_> =
                    resolved_steps(path.strip_prefix('/')?).into_iter().map(encode).collect();
                let name = path.replace('#', "#_").replace('/', "##");
                (format!("source/{}", steps.join("/").replace('+', "%20")), format!("source{name}"))
            }
        })
    }

    fn describe(self) -> &'static str {
        match self {
            Self::DebugInfo => "the debug file",
            Self::Executable => "the code",
            Self::Source(_) => "a source file",
        }
    }
}

/// Copies a file into the cache, where it appears whole or not at all.
fn keep(mut file: &File, path: &Path) -> io::Result<()> {
    let directory = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    make_directory(directory)?;
    let bytes = file.metadata()?.len();
    if Space::of(file).is_some_and(|it| it.after(bytes).is_short()) {
        return Err(io::ErrorKind::StorageFull.into());
    }
    let mut copy = tempfile::NamedTempFile::new_in(directory)?;
    file.rewind()?;
    io::copy(&mut file, copy.as_file_mut())?;
    copy.persist(path).map(drop).map_err(|failure| failure.error)
}

fn make_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// For elfutils, 0 means no limit. Here it means the usual one.
fn setting<T, E: std::fmt::Display>(
    name: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, Diagnostic> {
    let text = std::env::var(name).ok().filter(|it| !["", "0", "-1"].contains(&it.trim()));
    text.map(|text| {
        parse(&text).map_err(|error| {
            unusable(&format!("{name}: {error}")).fix(format!("correct or unset {name}"))
        })
    })
    .transpose()
}

fn unusable(cause: &str) -> Diagnostic {
    Diagnostic::new(Code::DebuginfodUnusable, "cannot use --debuginfod").cause(cause)
}
