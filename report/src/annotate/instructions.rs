//! Lays a function's samples out along its machine code.

use std::collections::{BTreeMap, BTreeSet};

use safeprof_protocol::naming::Instruction;
use safeprof_recording::LateLine;
use serde::Serialize;

use super::Shares;
use super::lines::Sources;
use super::tally::{Sums, Tally};

/// The disassembled functions of one module.
pub struct Code {
    instructions: Vec<Instruction>,
    /// For each address its function and those inlined there, outermost first.
    lines: BTreeMap<u64, Vec<LateLine>>,
}

/// An instruction of the function, or of a copy of it that is inlined in another.
#[derive(Serialize)]
pub struct InstructionRow {
    /// The function in whose machine code it lies.
    pub within: String,
    /// The ELF virtual address.
    pub address: u64,
    /// The name by which jumps in this listing refer to it.
    pub label: Option<String>,
    pub text: String,
    /// The address to which it jumps or calls, if that is fixed.
    pub target: Option<u64>,
    /// The functions that are inlined here, outermost first.
    pub inlined: Vec<String>,
    /// These three describe the innermost of them.
    pub file: Option<String>,
    pub line: u32,
    pub source: Option<String>,
    #[serde(flatten)]
    pub shares: Shares,
}

impl Code {
    pub fn new((instructions, all_lines): (Vec<Instruction>, Vec<LateLine>)) -> Self {
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        all_lines.into_iter().for_each(|line| lines.entry(line.address).or_default().push(line));
        Self { instructions, lines }
    }

    pub fn rows(&self, tally: &Tally, sources: &mut Sources) -> Vec<InstructionRow> {
        let (profile, mut rows) = (sources.profile, Vec::new());
        let name_of = |line: &LateLine| line.function.as_ref().map(|it| it.text.clone());
        let is_ours =
            |line: &LateLine| name_of(line).as_deref() == Some(profile.name(tally.function));
        let mut names = Vec::new();
        for function in self.instructions.chunk_by(|_, next| next.heading.is_none()) {
            let (first, last) = (&function[0], &function[function.len() - 1]);
            let sampled = tally.addresses.range(first.address..end_of(last).max(first.address));
            let Some(is_a_copy) = sampled.map(|(_, (_, is_inlined))| *is_inlined).min() else {
                continue;
            };
            let mut has_dropped = false;
            for instruction in function {
                // A caller's address lies somewhere inside its call.
                let mut sums = Sums::default();
                let inside = tally.addresses.range(instruction.address..end_of(instruction));
                inside.for_each(|(_, (more, _))| sums.merge(more));
                let shares = sums.shares(profile, tally.total);
                let levels = self.lines.get(&instruction.address).map_or(&[][..], Vec::as_slice);
                let own = if is_a_copy { levels.iter().rposition(is_ours) } else { Some(0) };
                if own.is_none() && !levels.is_empty() && shares.total_pct == 0.0 {
                    has_dropped = true;
                    continue;
                }
                let (file, line) = levels.last().map_or((None, 0), |it| (it.file.clone(), it.line));
                names.push(instruction.target_name.as_deref());
                rows.push(InstructionRow {
                    within: first.heading.clone().unwrap_or_default(),
                    address: instruction.address,
                    label: None,
                    text: instruction.text.clone(),
                    target: instruction.target,
                    inlined: levels.iter().skip(own.unwrap_or(0) + 1).filter_map(name_of).collect(),
                    source: file.as_ref().and_then(|file| sources.text(tally, file, line)),
                    file,
                    line,
                    shares: Shares { follows_gap: std::mem::take(&mut has_dropped), ..shares },
                });
            }
        }
        name_targets(&mut rows, &names);
        rows
    }
}

fn end_of(instruction: &Instruction) -> u64 {
    instruction.address.saturating_add(instruction.bytes.into())
}

/// Numbers the rows that are jumped to, and completes the text of each jump and call.
fn name_targets(rows: &mut [InstructionRow], names: &[Option<&str>]) {
    let listed: BTreeSet<_> = rows.iter().map(|row| row.address).collect();
    let local =
        rows.iter().zip(names).filter(|(_, name)| name.is_none()).filter_map(|(row, _)| row.target);
    let targets: BTreeSet<_> = local.filter(|target| listed.contains(target)).collect();
    let labels: BTreeMap<_, _> =
        targets.into_iter().zip(1..).map(|(at, number)| (at, format!("L{number}"))).collect();
    for (row, name) in rows.iter_mut().zip(names) {
        row.label = labels.get(&row.address).cloned();
        let Some(target) = row.target else { continue };
        let arrow = if target <= row.address { '↑' } else { '↓' };
        row.text = match (name, labels.get(&target)) {
            (Some(name), _) => format!("{:6} {name}", row.text),
            (None, Some(label)) => format!("{:6} {label} {arrow}", row.text),
            (None, None) => format!("{:6} {target:#x}", row.text),
        };
        // The text has the callee already.
        row.shares.calls.retain(|_| name.is_none());
    }
}
