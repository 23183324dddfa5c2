//! Strings as the kernel and ELF files end them.

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// For a table in which many entries can point at one string that never ends.
pub fn until_nul_within(bytes: &[u8], most: usize) -> &[u8] {
    until_nul(bytes.get(..most).unwrap_or(bytes))
}
