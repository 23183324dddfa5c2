//! The secret key for a bundle's pseudonyms. Whoever has it can test guesses at the real names.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};

use crate::host::invoker;

pub type Key = [u8; 32];

pub fn random() -> io::Result<Key> {
    let mut key = Key::default();
    File::open("/dev/urandom")?.read_exact(&mut key).map(|()| key)
}

/// Returns the user's stored key, which is created on first use, so that bundles can be compared.
pub fn kept() -> io::Result<Key> {
    let directory = invoker::directory("XDG_STATE_HOME", ".local/state");
    let directory = directory.ok_or_else(|| io::Error::other("there is no home directory"))?;
    let path = directory.join("safeprof/bundle-key");
    invoker::with_their_rights(|| {
        DirBuilder::new().recursive(true).mode(0o700).create(directory.join("safeprof"))?;
        let mut options = File::options();
        options.read(true).append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let mut file = options.open(&path)?;
        let status = file.metadata()?;
        if !status.is_file()
            || status.uid() != invoker::uid().as_raw()
            || status.mode() & 0o077 != 0
        {
            return Err(io::Error::other(format!(
                "{} is not a regular file that only you can access",
                path.display()
            )));
        }
        // If two processes append at once, both read the first key.
        if status.len() == 0 {
            file.write_all(&random()?)?;
        }
        let mut key = Key::default();
        std::os::unix::fs::FileExt::read_exact_at(&file, &mut key, 0).map(|()| key)
    })
}
