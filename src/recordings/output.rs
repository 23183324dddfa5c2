//! Where a report goes: a file, or standard output.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use safeprof_protocol::{Code, Diagnostic};

use super::Input;
use crate::console::{self, Progress};
use crate::host::invoker;

pub struct Output(Option<(PathBuf, File)>);

impl Output {
    /// What is in the file stays until there is a report to replace it with.
    pub fn open<'a>(
        path: Option<&Path>,
        inputs: impl IntoIterator<Item = &'a Input>,
    ) -> Result<Self, Diagnostic> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else { return Ok(Self(None)) };
        let unusable =
            || Diagnostic::new(Code::OutputUnusable, format!("cannot write to {}", path.display()));
        let open =
            || File::options().write(true).create(true).truncate(false).mode(0o666).open(path);
        let file = invoker::with_their_rights(open).map_err(|error| unusable().cause(error))?;
        let identity = |file: &File| file.metadata().ok().map(|file| (file.dev(), file.ino()));
        if inputs.into_iter().any(|input| identity(&input.file) == identity(&file)) {
            return Err(unusable().cause("it is the recording itself"));
        }
        Ok(Self(Some((path.into(), file))))
    }

    pub fn is_a_file(&self) -> bool {
        self.0.is_some()
    }

    /// By the longest ending that names one, so that `x.firefox.json` is not plain JSON.
    pub fn named_format<Format: ValueEnum>(&self) -> Option<Format> {
        let name = self.0.as_ref()?.0.file_name()?.to_string_lossy();
        name.match_indices('.').find_map(|(at, _)| Format::from_str(&name[at + 1..], true).ok())
    }

    /// For what is not text.
    pub fn refuse_terminal(&self) -> Result<(), Diagnostic> {
        if !self.0.as_ref().map_or(io::stdout().is_terminal(), |(_, file)| file.is_terminal()) {
            return Ok(());
        }
        Err(Diagnostic::new(Code::FormatUnsuited, "this is not written to a terminal")
            .cause("it is compressed")
            .fix("name a file with -o FILE"))
    }

    pub fn write(
        self,
        progress: &Progress,
        render: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Diagnostic> {
        let written = match self.0 {
            Some((path, mut file)) => {
                console::written(path.display(), empty(&file).and_then(|()| render(&mut file)))
            }
            None => console::written("standard output", render(&mut StandardOutput(progress))),
        };
        progress.hide();
        written
    }
}

fn empty(file: &File) -> io::Result<()> {
    if file.metadata()?.is_file() { file.set_len(0) } else { Ok(()) }
}

/// It may end on the terminal, also through a pipe, so the progress line gives way.
struct StandardOutput<'a>(&'a Progress);

impl Write for StandardOutput<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.hide();
        io::stdout().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
