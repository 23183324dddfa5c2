//! Docker's own daemon, without a network or a registry.

use rustix::process::Signal;

use super::{BIN, Guest, ROOTFS, User, WORK, make_rootfs};
use crate::harness::{Outcome, Running, wait_until};

pub struct Docker<'a> {
    guest: &'a Guest,
    daemon: Running,
}

impl<'a> Docker<'a> {
    /// It has the image `host`, which `run` fills with the guest's programs.
    pub fn start(guest: &'a Guest) -> Self {
        let flags = "--iptables=false --bridge=none --storage-driver=vfs --log-level=error";
        let docker = Self { guest, daemon: guest.start(User::Root, &format!("dockerd {flags}")) };
        wait_until("Docker", || docker.command("version").status == Some(0));
        make_rootfs(guest);
        guest.run(User::Root, &format!("tar -C {ROOTFS} -c . | docker import - host")).exited(0);
        docker
    }

    #[track_caller]
    pub fn command(&self, arguments: &str) -> Outcome {
        self.guest.run(User::Root, &format!("docker {arguments}"))
    }

    #[track_caller]
    pub fn run(&self, flags: &str, command: &str) -> Outcome {
        let mounts = ["/usr", BIN, WORK].map(|it| format!("-v {it}:{it}")).join(" ");
        self.command(&format!("run --network none {mounts} -w {WORK} {flags} host {command}"))
    }
}

impl Drop for Docker<'_> {
    fn drop(&mut self) {
        self.command("ps -aq | xargs -r docker rm -f");
        self.daemon.process.signal(Signal::TERM);
        self.daemon.process.wait_until_ended();
    }
}
