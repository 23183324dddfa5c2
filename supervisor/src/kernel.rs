//! Helpers for reading and writing files in `/proc` and `/sys`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use nix::errno::Errno;
use safeprof_bpf::Btf;
use safeprof_policy::kernel_bugs::{Version, version_of};
use safeprof_policy::lease::Setting;
use safeprof_policy::{Host, Level};
use safeprof_procfs::host::Stat;
use safeprof_procfs::{Fields, TICK};
use safeprof_protocol::TaskId;
use safeprof_protocol::fault::Fault;

use crate::scheduling;

/// Checks that `/proc` belongs to our pid namespace. Access checks use `/proc/TID` and events use
/// the bare `TID`, so both must name the same task.
pub fn check_proc() -> Result<(), Fault> {
    let status = Fields::read("/proc/self/status").map_err(|_| Fault::ForeignProc)?;
    if status.namespace_pid().is_some() {
        return Err(Fault::ForeignProc);
    }
    Ok(())
}

pub fn read_number<T: FromStr>(path: impl AsRef<Path>) -> io::Result<T> {
    fs::read_to_string(path)?.trim().parse().map_err(|_| io::ErrorKind::InvalidData.into())
}

/// The words in a file, or an empty list if it cannot be read.
pub fn read_words(file: &Path) -> Vec<String> {
    fs::read_to_string(file).unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

/// Writes a value in one call, as the kernel's files require. It never creates a file.
pub fn write(path: &Path, value: impl ToString) -> io::Result<()> {
    File::options().write(true).open(path)?.write_all(value.to_string().as_bytes())
}

pub fn path_of(setting: Setting) -> PathBuf {
    Path::new("/proc/sys/kernel").join(setting.name())
}

/// The release comes from `/proc`, since a caller's `personality` can change what `uname` returns.
pub fn version() -> io::Result<Version> {
    Ok(version_of(&fs::read_to_string("/proc/sys/kernel/osrelease")?).unwrap_or_default())
}

/// The description of the kernel's types, if it has one.
pub fn btf() -> Option<Btf> {
    Btf::parse(fs::read("/sys/kernel/btf/vmlinux").ok()?)
}

/// Collects the host facts for a grant.
pub fn describe(level: Level) -> io::Result<Host> {
    let (kernel, max_sample_rate) = (version()?, max_sample_rate());
    Ok(Host { level, max_sample_rate, kernel, has_tickless_cpus: scheduling::has_tickless_cpus() })
}

pub fn max_sample_rate() -> u32 {
    read_number("/proc/sys/kernel/perf_event_max_sample_rate").unwrap_or(u32::MAX)
}

pub fn our_id() -> io::Result<TaskId> {
    TaskId::new(std::process::id()).ok_or(io::ErrorKind::InvalidData.into())
}

/// Maps `ENOENT` on a task's files in `/proc` to `ESRCH`.
pub fn gone_if_missing(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::NotFound { Errno::ESRCH.into() } else { error }
}

/// The highest clock frequency of these CPUs, if cpufreq reports it.
pub fn top_cycles_per_second(cpus: &[usize]) -> Option<f64> {
    let path = |cpu| format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/cpuinfo_max_freq");
    let kilohertz = cpus.iter().filter_map(|cpu| read_number::<u32>(path(cpu)).ok()).max()?;
    Some(f64::from(kilohertz) * 1e3)
}

/// The non-idle time of all CPUs together.
pub fn busy_time() -> io::Result<Duration> {
    let ticks = Stat::read()?.busy_ticks().ok_or(io::ErrorKind::InvalidData)?;
    Ok(TICK.mul_f64(ticks as f64))
}
