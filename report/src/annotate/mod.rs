//! One function line by line and instruction by instruction, for `safeprof annotate` and the page.
//!
//! This crate opens no file. The caller's [`Files`] supply the source text and the machine code, and
//! vouch that they are those of the recorded build.

mod instructions;
mod lines;
mod tally;
mod text;

use std::collections::BTreeMap;
use std::io::{self, Write};

use safeprof_protocol::naming::Instruction;
use safeprof_recording::{Function, FunctionKind, Id, LateLine, Module, Profile};
use serde::Serialize;

use self::instructions::InstructionRow;
use self::lines::{LineRow, Sources};
use self::tally::Tally;
use crate::call_tree::{StackWeights, WeightedTree};
use crate::collection::CollectionStats;
use crate::filter::{functions_named, module_matches};
use crate::{Analysis, Selection, functions, percent, rounded};

/// The JSON schema version. It is raised when a field is removed or changes its meaning.
const SCHEMA: u32 = 1;
/// A longer listing loses its stretches without samples, unless all of it is asked for.
const SHORT_LISTING: usize = 120;

/// The source of the text and the code that a recording does not hold.
pub trait Files {
    fn source(&mut self, wanted: &WantedSource) -> Source;
    /// The instructions of the functions around some addresses, and the lines of all of them.
    fn code(&mut self, module: &Module, addresses: &[u64]) -> (Vec<Instruction>, Vec<LateLine>);
}

/// A source file, with what the recording knows of it.
pub struct WantedSource<'a> {
    pub path: &'a str,
    pub module: Option<&'a Module>,
    /// Some addresses of code that was compiled from it.
    pub addresses: &'a [u64],
    pub is_compiled: bool,
    /// The Unix time at which the module was last modified or, failing that, the recording began.
    pub built_ns: u64,
    /// Whether the listed function is in it, and not only something that it inlines.
    pub is_own: bool,
    pub last_line: u32,
    /// Functions in it, each with the line at which it is declared.
    pub declarations: Vec<(&'a str, u32)>,
}

/// The text of a source file. It has no lines unless the status allows them to be shown.
pub struct Source {
    pub status: Status,
    pub lines: Vec<String>,
}

/// Whether a source file is the one that was compiled. The surest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It has the checksum in the debug information, or a server has it under the build id.
    Verified,
    /// It has not been touched since the build.
    Older,
    /// It has been copied since the build, or the user has named its directory.
    Unverified,
    Changed,
    Missing,
    /// Source text was not asked for, or too much has been read already.
    Unread,
}

/// A function's listing. Shares in its rows are percentages of its total.
#[derive(Serialize)]
pub struct Annotation {
    schema: u32,
    analysis: &'static str,
    name: String,
    label: String,
    module: Option<String>,
    /// The samples in it and under it.
    samples: usize,
    self_pct: f64,
    total_pct: f64,
    sources: Vec<SourceRow>,
    lines: Vec<LineRow>,
    /// `None` unless they were asked for.
    instructions: Option<Vec<InstructionRow>>,
    #[serde(skip)]
    subject: &'static str,
}

/// A source file that a listing quotes, or would have.
#[derive(Serialize)]
struct SourceRow {
    file: String,
    status: Status,
}

/// The part of a function's total that one row has.
#[derive(Default, Serialize)]
struct Shares {
    self_pct: f64,
    total_pct: f64,
    /// The samples in the row's own code.
    samples: usize,
    /// The functions that it was seen to call, largest first.
    calls: Vec<String>,
    /// Rows have been left out before this one.
    follows_gap: bool,
}

/// The sampled functions that match a name as for `--focus`, with the largest total first.
pub fn matching(profile: &Profile, selection: &Selection, name: &str) -> Vec<Id<Function>> {
    let is_named = functions_named(profile, name);
    let module = selection.filter.and_then(|filter| filter.module.as_deref());
    let is_elsewhere = |id: Id<Function>| {
        let its = profile.functions[id].module.map(|it| &profile.modules[it]);
        its.zip(module).is_none_or(|(its, wanted)| !module_matches(its, wanted))
    };
    let mut found: Vec<_> =
        ranked(profile, selection).into_iter().filter(|it| is_named[it.id.index()]).collect();
    found.sort_by(|a, b| {
        is_elsewhere(a.id).cmp(&is_elsewhere(b.id)).then(b.total.total_cmp(&a.total))
    });
    found.into_iter().map(|it| it.id).collect()
}

/// The functions in user space with the most time of their own.
pub fn hottest(profile: &Profile, selection: &Selection, most: usize) -> Vec<Id<Function>> {
    let all = ranked(profile, selection).into_iter().map(|it| it.id);
    all.filter(|&id| profile.functions[id].kind == FunctionKind::User).take(most).collect()
}

fn ranked<'a>(profile: &'a Profile, selection: &Selection) -> Vec<functions::FunctionTime<'a>> {
    let weights = StackWeights::new(&*selection.stacks_of(selection.first_analysis(profile)));
    functions::hottest(profile, &weights, &WeightedTree::new(profile, &weights, |it| it))
}

/// Lists functions. Each file is asked for once, however many of them need it.
pub fn list(
    (profile, selection): (&Profile, &Selection),
    functions: &[Id<Function>],
    has_instructions: bool,
    files: &mut dyn Files,
) -> Vec<Annotation> {
    let analysis = selection.first_analysis(profile);
    let samples = selection.stacks_of(analysis);
    let unsampled = selection.unsampled_ns(&CollectionStats::new(profile));
    let whole = samples.iter().map(|it| it.weight).sum::<f64>()
        + if analysis == Analysis::Cpu { unsampled } else { 0.0 };
    let tallies = tally::of(profile, &samples, functions);

    let mut addresses = BTreeMap::<_, Vec<_>>::new();
    for tally in tallies.iter().filter(|_| has_instructions) {
        let module = profile.functions[tally.function].module;
        module
            .into_iter()
            .for_each(|it| addresses.entry(it).or_default().extend(tally.addresses.keys()));
    }
    let code: BTreeMap<_, _> = (addresses.into_iter())
        .map(|(module, addresses)| {
            (module, instructions::Code::new(files.code(&profile.modules[module], &addresses)))
        })
        .collect();

    let mut sources = Sources::new(profile, &tallies, files);
    let annotation = |tally: &Tally| {
        let code = profile.functions[tally.function].module.and_then(|module| code.get(&module));
        let lines = lines::rows(tally, &mut sources);
        let instructions = has_instructions
            .then(|| code.map(|it| it.rows(tally, &mut sources)).unwrap_or_default());
        Annotation {
            schema: SCHEMA,
            analysis: analysis.name(),
            name: profile.name(tally.function).into(),
            label: profile.label(tally.function).into(),
            module: profile.module_name(tally.function).map(Into::into),
            samples: tally.samples,
            self_pct: rounded(percent(tally.own, whole)),
            total_pct: rounded(percent(tally.total, whole)),
            sources: sources.take_used(),
            lines,
            instructions,
            subject: analysis.describe().subject,
        }
    };
    tallies.iter().map(annotation).collect()
}

impl Annotation {
    pub fn has_lines(&self) -> bool {
        self.lines.iter().any(|row| row.line > 0)
    }

    pub fn has_instructions(&self) -> bool {
        self.instructions.as_ref().is_some_and(|all| !all.is_empty())
    }

    /// Leaves the stretches without samples out of a long listing.
    pub fn abridge(&mut self) {
        abridge(&mut self.lines, 3, |row| &mut row.shares);
        self.instructions.iter_mut().for_each(|rows| abridge(rows, 6, |row| &mut row.shares));
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        crate::json::write_pretty(self, out)
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut out = io::BufWriter::new(out);
        text::write(self, &mut out).and_then(|()| out.flush())
    }
}

/// Keeps the rows that have samples, and `context` rows around each.
fn abridge<Row>(rows: &mut Vec<Row>, context: usize, shares: impl Fn(&mut Row) -> &mut Shares) {
    if rows.len() <= SHORT_LISTING {
        return;
    }
    let is_hot: Vec<_> = rows.iter_mut().map(|row| shares(row).total_pct > 0.0).collect();
    let (mut at, mut has_dropped) = (0_usize, false);
    rows.retain_mut(|row| {
        let is_kept =
            is_hot[at.saturating_sub(context)..is_hot.len().min(at + context + 1)].contains(&true);
        shares(row).follows_gap |= std::mem::replace(&mut has_dropped, !is_kept);
        at += 1;
        is_kept
    });
}
