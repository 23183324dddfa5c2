//! All of the front end's `unsafe` code.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{ForkResult, Pid};

/// Bit N is set if descriptor N was closed, or signal N ignored, when this program started.
static CLOSED: AtomicU32 = AtomicU32::new(0);
static IGNORED: AtomicU32 = AtomicU32::new(0);

/// Runs before Rust's runtime, which ignores SIGPIPE and fills closed descriptors with `/dev/null`.
#[used]
// SAFETY: the C library calls each entry of this section once, and may pass it unused arguments.
#[unsafe(link_section = ".init_array")]
static CAPTURE: extern "C" fn() = capture_inherited_state;

extern "C" fn capture_inherited_state() {
    for descriptor in (0..=2).filter(|&descriptor| descriptor_flags(descriptor).is_none()) {
        CLOSED.fetch_or(1 << descriptor, Ordering::Relaxed);
    }
    for signal in [libc::SIGHUP, libc::SIGPIPE, libc::SIGXFSZ] {
        // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
        let handler = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            action.sa_sigaction
        };
        IGNORED.fetch_or(u32::from(handler == libc::SIG_IGN) << signal, Ordering::Relaxed);
    }
}

fn descriptor_flags(descriptor: RawFd) -> Option<i32> {
    // SAFETY: the call takes no pointer and changes nothing.
    Errno::result(unsafe { libc::fcntl(descriptor, libc::F_GETFD) }).ok()
}

fn was_ignored(signal: i32) -> bool {
    IGNORED.load(Ordering::Relaxed) & 1 << signal != 0
}

pub fn started_with_nohup() -> bool {
    was_ignored(libc::SIGHUP)
}

fn set_ignored(signal: i32, ignored: bool) {
    // SAFETY: neither action runs code of ours.
    unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Makes a write past `ulimit -f` an error instead of death.
pub fn survive_file_size_limit() {
    set_ignored(libc::SIGXFSZ, true);
}

/// Restricts account lookups to the files in `/etc`. A static program that loads the host's NSS
/// modules mixes two C libraries, and can crash.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
pub fn look_accounts_up_in_files() {
    // SAFETY: this is glibc's declaration in `nss.h`.
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const libc::c_char, line: *const libc::c_char) -> i32;
    }
    for database in [c"passwd", c"group", c"initgroups"] {
        // SAFETY: both strings end in a zero byte, and there is no other thread yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), c"files".as_ptr()) };
    }
}

/// Undoes what this program and its runtime have changed, in a child that is about to `exec`.
pub fn restore_inherited_state() {
    for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
        set_ignored(signal, was_ignored(signal));
    }
    for descriptor in (0..=2).filter(|bit| CLOSED.load(Ordering::Relaxed) & 1 << bit != 0) {
        // SAFETY: the call takes no pointer, and the descriptor stays open until the `exec`.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// Closes the descriptors above 2 that came from our parent.
pub fn close_inherited_descriptors() {
    let Ok(entries) = std::fs::read_dir("/proc/self/fd") else { return };
    let descriptors = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in descriptors.collect::<Vec<RawFd>>() {
        if descriptor > 2 && descriptor_flags(descriptor) == Some(0) {
            // SAFETY: all that this program opens is close-on-exec, so nothing here owns this one.
            unsafe { libc::close(descriptor) };
        }
    }
}

/// Runs `child` in a new process, which exits with its result. `ours` is closed there.
///
/// It fails once a second thread has been started.
pub fn fork<T>(ours: T, child: impl FnOnce() -> u8) -> io::Result<(Pid, T)> {
    if std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() > 1) {
        return Err(io::Error::other("a process with threads cannot fork"));
    }
    // SAFETY: there is one thread, so the child finds no lock held.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok((child, ours)),
        ForkResult::Child => {
            drop(ours);
            signal_hook::low_level::exit(child().into())
        }
    }
}

/// Like `kill(2)`. The wrappers of nix and rustix do not take real-time signals.
pub fn kill(process: Pid, signal: i32) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::kill(process.as_raw(), signal) };
}

/// Calls `perf_event_open` with invalid flags. The kernel checks those first and returns `EINVAL`,
/// so any other error comes from a seccomp filter or a kernel without the call.
pub fn call_perf_event_open_wrongly() -> Errno {
    // SAFETY: the kernel would check the null pointer, and the call cannot succeed.
    unsafe { libc::syscall(libc::SYS_perf_event_open, 0usize, 0, -1, -1, usize::MAX) };
    Errno::last()
}

/// Gives the command's process these limits, unless it has lower ones, and has it killed when we end.
pub fn limit(command: &mut Command, limits: Vec<(Resource, u64)>) -> &mut Command {
    let limit = move || {
        for &(resource, most) in &limits {
            let most = most.min(getrlimit(resource)?.0);
            setrlimit(resource, most, most)?;
        }
        Ok(nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?)
    };
    // SAFETY: between fork and exec, `limit` makes system calls and nothing else.
    unsafe { command.pre_exec(limit) }
}

/// The number that tells a file from earlier ones with its inode, where the file system has one.
pub fn inode_generation(file: BorrowedFd) -> Option<u64> {
    let mut generation: libc::c_long = 0;
    // SAFETY: the call writes at most a long to the pointer.
    let status =
        unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &raw mut generation) };
    (status == 0).then_some(u64::from(generation as u32))
}

pub fn withhold_ambient_capabilities(command: &mut Command) -> &mut Command {
    // SAFETY: between fork and exec, this makes one system call and nothing else.
    unsafe { command.pre_exec(|| Ok(rustix::thread::clear_ambient_capability_set()?)) }
}

/// Attaches a classic BPF filter to a socket.
pub fn attach_filter(socket: BorrowedFd, program: &[libc::sock_filter]) -> io::Result<()> {
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    let (value, size) = ((&raw const program).cast(), size_of_val(&program) as libc::socklen_t);
    // SAFETY: the kernel only copies the program, which outlives the call.
    Errno::result(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, size)
    })?;
    Ok(())
}

/// The wait status of a process that has been reaped, from Linux 6.15.
pub fn exit_status(pidfd: BorrowedFd) -> Option<i32> {
    const PIDFD_INFO_EXIT: u32 = 1 << 3;
    // `struct pidfd_info`, which starts with a mask and ends with the status.
    nix::ioctl_readwrite!(get_info, 0xff, 11, [u32; 16]);
    let mut info = [0; 16];
    info[0] = PIDFD_INFO_EXIT;
    // SAFETY: the request holds the size of `info`, and the kernel writes no more than that.
    unsafe { get_info(pidfd.as_raw_fd(), &mut info) }.ok()?;
    (info[0] & PIDFD_INFO_EXIT != 0).then_some(info[15].cast_signed())
}
