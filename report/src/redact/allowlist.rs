//! The allowlists of strings that a redacted recording keeps. Any other string becomes a pseudonym.

pub const MARKERS: &[&str] = &[
    "[anon]",
    "[blocked]",
    "[jit]",
    "[stopped]",
    "[kernel]",
    "[signal handler called]",
    "[too brief to see]",
    "[unknown]",
    "[vdso]",
];

/// Libraries whose names are kept. Under [`SYSTEM_DIRECTORIES`], so are their function names and
/// build ids.
pub const SYSTEM_MODULES: &[&str] = &[
    "ld-linux-aarch64.so.1",
    "ld-linux-x86-64.so.2",
    "ld-musl-aarch64.so.1",
    "ld-musl-x86_64.so.1",
    "libc.so.6",
    "libgcc_s.so.1",
    "libm.so.6",
    "libpthread.so.0",
];

pub const SYSTEM_DIRECTORIES: &[&str] = &["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"];

pub const SETTINGS: &[&str] = &[
    "x86_64",
    "aarch64",
    "cpu-clock",
    "cycles",
    "perf",
    "task",
    "cgroup",
    "system",
    "none",
    "observe",
    "manage",
    "root",
    "proc-connector",
    "pidfd",
    "cpu",
];

pub const SEVERITIES: &[&str] = &["error", "warning", "note"];

pub const SIGNALS: &[&str] = &[
    "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGKILL", "SIGQUIT", "SIGSEGV", "SIGSYS", "SIGTRAP",
    "SIGXCPU", "SIGXFSZ",
];

pub const PMUS: &[&str] = &["cpu", "cpu_atom", "cpu_core", "armv8_pmuv3", "armv8_pmuv3_0"];

/// The words that are kept in a version. Each may be followed by a number.
const FLAVOURS: &[&str] = &[
    "",
    "aarch",
    "amd",
    "amzn",
    "arch",
    "arm",
    "aws",
    "azure",
    "cloud",
    "deb",
    "default",
    "el",
    "fc",
    "gcp",
    "generic",
    "lowlatency",
    "lts",
    "rc",
    "rt",
    "x",
];

/// Whether a word is a usual part of a version, such as `18`, `amd64` or `el8_10`.
pub fn is_version_part(word: &str) -> bool {
    let flavour = word.trim_end_matches(|it: char| it.is_ascii_digit() || it == '_');
    FLAVOURS.contains(&flavour) && word.len() - flavour.len() <= "86_64".len()
}
