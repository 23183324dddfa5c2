//! Symbolizes kernel callchains with `/proc/kallsyms`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use safeprof_recording::records::{Frame, FrameKind, Qualifier};

use crate::at_offset::AtOffset;
use crate::c_string::until_nul;
use crate::elf::{Name, demangle};
use crate::event::{ChainMarker, Sample};
use crate::heartbeat;
use crate::limits::Limits;
use crate::output::Tables;
use crate::pacing::Pacing;

/// The estimated CPU time for reading kallsyms. Most of it is in the kernel, which formats each
/// line.
const READING_TIME: Duration = Duration::from_millis(80);
/// Kernel modules and BPF programs come and go, so an endless collection reads kallsyms again.
const MAX_SYMBOLS_AGE: Duration = Duration::from_secs(3600);
const MAX_KALLSYMS_BYTES: u64 = 64 << 20;
/// kallsyms gives no sizes, so an address further than this from a symbol is left unnamed.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;

/// The kernel symbolizer, with a cache of the frames that it has added to the recording.
pub struct Kernel {
    kallsyms: Option<File>,
    /// When `symbols` was read from it, unless that is still to be done.
    read_at: Option<Instant>,
    symbols: KernelSymbols,
    frames: FxHashMap<u64, u32>,
    by_name: FxHashMap<u32, u32>,
    /// For each name, the addresses of the functions that have it, in the order first sampled.
    starts: FxHashMap<Box<[u8]>, Vec<u64>>,
    module: Option<u32>,
    limits: Limits,
    /// Delays the reading of kallsyms. `None` for no delay.
    pub pacing: Option<Pacing>,
}

impl Kernel {
    pub fn new(kallsyms: Option<File>, limits: Limits) -> Self {
        let (symbols, frames, by_name, starts) = Default::default();
        Self {
            kallsyms,
            read_at: None,
            symbols,
            frames,
            by_name,
            starts,
            module: None,
            limits,
            pacing: None,
        }
    }

    /// Appends the frames of the kernel's part of a sample, innermost first.
    pub fn walk(&mut self, sample: &Sample, tables: &mut Tables, frames: &mut Vec<u32>) {
        for (depth, address) in sample.chain(ChainMarker::Kernel).enumerate() {
            frames.push(self.frame(address.wrapping_sub(u64::from(depth > 0)), tables));
        }
    }

    pub fn read_symbols(&mut self) {
        if let (Some(file), None) = (&self.kallsyms, self.read_at) {
            (self.symbols, self.read_at) = (KernelSymbols::default(), Some(Instant::now()));
            self.pacing.iter().for_each(|pacing| pacing.wait_to_spend(READING_TIME));
            // The vectors hold about as much as the text, and may take twice that while they grow.
            let most = MAX_KALLSYMS_BYTES.min(self.limits.free_memory() / 2);
            self.symbols = KernelSymbols::parse(BufReader::new(AtOffset(file, 0).take(most)));
        }
    }

    /// Moves the symbols to where they were in an earlier boot, in which `reference` had this address.
    /// Returns whether any are left.
    pub fn relocate(&mut self, reference: &[u8], address: u64) -> bool {
        self.read_symbols();
        self.symbols.relocate(reference, address);
        !self.symbols.by_address.is_empty()
    }

    /// Forgets every id of the recording, and now and then the symbols too.
    pub fn start_over(&mut self) {
        (self.frames, self.by_name, self.module) = Default::default();
        if self.read_at.take_if(|time| time.elapsed() > MAX_SYMBOLS_AGE).is_some() {
            self.starts.clear();
        }
    }

    fn frame(&mut self, address: u64, tables: &mut Tables) -> u32 {
        self.read_symbols();
        if let Some(&frame) = self.frames.get(&address) {
            return frame;
        }
        if self.frames.len() >= self.limits.sites {
            self.frames.clear();
        }
        // Only the offset in a function is recorded, since an address would defeat KASLR.
        let (name, offset) = match self.symbols.find(address) {
            Some((symbol, offset)) => {
                let starts = self.starts.entry(symbol.into()).or_default();
                let start = address - offset;
                let earlier = starts.iter().position(|&it| it == start).unwrap_or(starts.len());
                starts.extend((earlier == starts.len()).then_some(start));
                let signature = (earlier > 0).then(|| format!(" #{}", earlier + 1));
                (tables.name(&Name { signature, ..Name::plain(demangle(symbol).text) }), offset)
            }
            None => ((0, None), 0),
        };
        let frame = self.add(name, offset, tables);
        self.frames.insert(address, frame);
        frame
    }

    /// The frame for a kernel function that is known only by name, as from `/proc/PID/stack`.
    pub fn named(&mut self, name: &str, tables: &mut Tables) -> u32 {
        let name = tables.string(name);
        if self.by_name.len() >= self.limits.sites {
            self.by_name.clear();
        }
        let frame =
            self.by_name.get(&name).copied().unwrap_or_else(|| self.add((name, None), 0, tables));
        *self.by_name.entry(name).or_insert(frame)
    }

    fn add(
        &mut self,
        (name, qualifier): (u32, Option<Qualifier>),
        offset: u64,
        tables: &mut Tables,
    ) -> u32 {
        let module = *self.module.get_or_insert_with(|| tables.module(b"[kernel]", None));
        let kind = FrameKind::Kernel.into();
        tables.frame(Frame { kind, module, address: offset, name, qualifier, function_offset: 0 })
    }
}

/// The function symbols of kallsyms.
#[derive(Default)]
struct KernelSymbols {
    /// Addresses and where their names start in `names`, sorted.
    by_address: Vec<(u64, usize)>,
    /// The names, each terminated by a NUL.
    names: Vec<u8>,
}

impl KernelSymbols {
    fn parse(kallsyms: impl BufRead) -> Self {
        let mut symbols = Self::default();
        for line in kallsyms.split(b'\n').map_while(Result::ok) {
            heartbeat::beat();
            if let Some((address, name)) = function_of(&line) {
                symbols.by_address.push((address, symbols.names.len()));
                symbols.names.extend_from_slice(name);
                symbols.names.push(0);
            }
        }
        symbols.by_address.sort_unstable();
        symbols
    }

    fn relocate(&mut self, reference: &[u8], address: u64) {
        let address_of = |wanted: &[u8]| {
            let is_it =
                |&&(_, name): &&(u64, usize)| self.names.get(name..).map(until_nul) == Some(wanted);
            self.by_address.iter().find(is_it).map(|&(address, _)| address)
        };
        let (now, end) = (address_of(reference).filter(|_| address != 0), address_of(b"_etext"));
        if now != Some(address) {
            // Modules are placed apart from the kernel's own code, so their names would be wrong.
            let own = now.zip(end).map_or(0..0, |(start, end)| start..end.saturating_add(1));
            self.by_address.retain(|(start, _)| own.contains(start));
            self.by_address
                .iter_mut()
                .for_each(|it| it.0 = address.saturating_add(it.0 - own.start));
        }
    }

    fn find(&self, address: u64) -> Option<(&[u8], u64)> {
        let beyond = self.by_address.partition_point(|&(start, _)| start <= address);
        let &(start, name) = self.by_address.get(beyond.checked_sub(1)?)?;
        let name = until_nul(self.names.get(name..)?);
        let marks_an_end = matches!(name, b"_etext" | b"_einittext");
        (address - start < MAX_FUNCTION_BYTES && !marks_an_end).then_some((name, address - start))
    }
}

/// Parses `ADDRESS TYPE NAME [MODULE]`. Hidden addresses read as zero.
fn function_of(line: &[u8]) -> Option<(u64, &[u8])> {
    let mut fields = line.split(u8::is_ascii_whitespace);
    let address = u64::from_str_radix(str::from_utf8(fields.next()?).ok()?, 16).ok()?;
    let is_code = matches!(fields.next()?, b"t" | b"T" | b"w" | b"W");
    let name = fields.next()?;
    let is_padding = name.starts_with(b"__pfx_");
    (address != 0 && is_code && !is_padding).then_some((address, name))
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, Write};

    use super::*;
    use crate::fixtures::{limits, sample};

    #[test]
    fn frames_have_names_and_offsets_but_no_addresses() {
        let mut kallsyms = tempfile::tempfile().unwrap();
        let text = "ffffffff81000100 t vfs_read\nffffffff81000000 T ksys_read\n\
                    ffffffff81000200 T _etext\nffffffffc0000000 t ext4_read\t[ext4]\n";
        kallsyms.write_all(text.as_bytes()).unwrap();
        kallsyms.rewind().unwrap();
        let [kernel, user] = [ChainMarker::Kernel, ChainMarker::User].map(|marker| marker as u64);
        let (base, module) = (0xffff_ffff_8100_0000, 0xffff_ffff_c000_0000);
        let chain = [kernel, module + 4, base + 0x100, base + 0x300, user, 0x1000];

        let (mut tables, mut frames) = (Tables::new(0, limits()), Vec::new());
        let chain = chain.map(u64::to_ne_bytes);
        let sample = Sample { callchain: chain.as_flattened(), ..sample(0, &[]) };
        Kernel::new(Some(kallsyms), limits()).walk(&sample, &mut tables, &mut frames);
        let batch = tables.take_batch();
        assert_eq!(batch.strings, ["ext4_read", "ksys_read"]);
        let written: Vec<_> = batch.frames.iter().map(|each| (each.name, each.address)).collect();
        assert_eq!(written, [(1, 4), (2, 0xff), (0, 0)]);
    }

    #[test]
    fn after_another_boot_only_the_kernels_own_code_has_names() {
        let name_at = |text_at, address| {
            let text = "1000 T _text\n1100 t vfs_read\n1200 T _etext\n9000 t ext4_read\t[ext4]\n";
            let mut symbols = KernelSymbols::parse(text.as_bytes());
            symbols.relocate(b"_text", text_at);
            symbols.find(address).map(|(name, _)| String::from_utf8_lossy(name).into_owned())
        };
        assert_eq!(name_at(0x1000, 0x9004).unwrap(), "ext4_read");
        assert_eq!(name_at(0x3000, 0x3104).unwrap(), "vfs_read");
        assert_eq!([name_at(0x3000, 0xb004), name_at(0, 0x104)], [None, None]);
    }
}
