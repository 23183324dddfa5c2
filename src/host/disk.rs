//! The free space on a disk, and the marks at which safeprof stops adding to it.

use std::os::fd::AsFd;

/// The bytes that are free for an ordinary user, and the size of the file system.
pub struct Space {
    pub free: u64,
    all: u64,
}

impl Space {
    pub fn of(file: impl AsFd) -> Option<Self> {
        let disk = rustix::fs::fstatvfs(file).ok()?;
        let [free, all] = [disk.f_bavail, disk.f_blocks].map(|it| it.saturating_mul(disk.f_frsize));
        Some(Self { free, all })
    }

    pub fn after(self, written_bytes: u64) -> Self {
        Self { free: self.free.saturating_sub(written_bytes), ..self }
    }

    /// Below 1 GB or 10%, whichever is less, a store stops growing.
    pub fn is_short(&self) -> bool {
        self.free < (self.all / 10).min(1 << 30)
    }

    /// Below 64 MB or 2%, whichever is less, sampling ends.
    pub fn is_used_up(&self) -> bool {
        self.free < self.floor()
    }

    /// An agent starts sampling again only well above that.
    pub fn allows_a_start(&self) -> bool {
        self.free >= 2 * self.floor()
    }

    fn floor(&self) -> u64 {
        (self.all / 50).min(64 << 20)
    }
}
