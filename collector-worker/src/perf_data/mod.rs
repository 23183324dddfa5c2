//! Converts a `perf.data` file to a recording. Its samples take the same way as those of a
//! collection, through the unwinder and the symbol tables, but nothing is read from any process.

mod header;
mod records;
mod timeline;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use linux_perf_data::linux_perf_event_reader::{EventRecord, RawEventRecord, RecordType};
use linux_perf_data::{PerfFileReader, PerfFileRecord};
use rustc_hash::FxHashMap;
use safeprof_protocol::broker::{FromWorker, PerfDataFlaw, PerfFile, Problem, Query};
use safeprof_recording::records::{Chunk, End, LossCause, Measure};

use self::header::Header;
use self::records::{Mapped, Taken};
use self::timeline::Timeline;
use crate::at_offset::AtOffset;
use crate::broker::Broker;
use crate::elf::Stamp;
use crate::event::{ChainMarker, Change, FileId, Region, Task, TaskName, UserState};
use crate::kernel::Kernel;
use crate::limits::Limits;
use crate::modules::{Modules, Recorded};
use crate::output::{Output, Tables, ThreadStack};
use crate::sources;
use crate::stacks::Stacks;
use crate::tasks::Tasks;
use crate::walk_context::WalkContext;

/// The recording is held in memory.
const MAX_RECORDING_BYTES: u64 = 1 << 30;
const TIME_FOR_SOURCES: Duration = Duration::from_secs(120);
const READ_BYTES: usize = 256 << 10;
const RECORDS_PER_PROGRESS: u64 = 4096;
const INTERVALS_PER_CHUNK: usize = 1 << 16;
/// The header of a file that was written to a pipe has only the magic number and this size.
const PIPE_HEADER_BYTES: u64 = 16;

/// The state of a conversion.
struct Converter {
    header: Header,
    broker: Broker,
    tasks: Tasks,
    modules: Modules,
    stacks: Stacks,
    output: Output,
    timeline: Timeline,
    /// A number for each mapped file. It stands in for the inode, which perf may not have recorded.
    files: FxHashMap<(Vec<u8>, Vec<u8>, u64), u64>,
    /// The first inode at each path that has a build id in the header.
    first_inodes: FxHashMap<Vec<u8>, u64>,
    /// The samples whose user addresses are yet to come, by their cookie.
    deferred: BTreeMap<u64, Vec<Taken<'static>>>,
    /// The first program that was executed, which is perf's command if it has one.
    launched: Option<TaskName>,
    has_kernel_symbols: bool,
    has_kernel_samples: bool,
    has_chains: bool,
    has_idle_samples: bool,
}

pub fn convert(recording: File, broker: OwnedFd, limits: Limits) -> io::Result<()> {
    let output = Output::new(Some(recording), Tables::new(0, limits), MAX_RECORDING_BYTES)?;
    let mut broker = Broker::patient(broker);
    let data = broker.ask(Query::ForPerf(PerfFile::Data)).map_err(io::Error::other)?;
    match open(&data).and_then(|reader| Ok((Header::of(&reader.perf_file)?, reader))) {
        Ok((header, reader)) => {
            let written = Stamp::of(&data).map(|it| it.modified).unwrap_or_default();
            Converter::new(header, broker, output, limits).run(reader, written);
        }
        Err(flaw) => {
            broker.report_problem(Problem::PerfData(flaw));
            broker.finish();
        }
    }
    Ok(())
}

fn open(data: &File) -> Result<PerfFileReader<impl Read>, PerfDataFlaw> {
    let word_at = |offset| {
        let mut bytes = [0; 8];
        data.read_exact_at(&mut bytes, offset).ok().map(|()| u64::from_le_bytes(bytes))
    };
    let bytes = BufReader::with_capacity(READ_BYTES, AtOffset(data, 0));
    let (header_bytes, data_bytes) = (word_at(8), word_at(48));
    match (header_bytes, data_bytes) {
        (Some(PIPE_HEADER_BYTES), _) => PerfFileReader::parse_pipe(bytes),
        (_, Some(0)) => return Err(PerfDataFlaw::Unfinished),
        _ => PerfFileReader::parse_file(bytes),
    }
    .map_err(|error| PerfDataFlaw::Unreadable { why: error.to_string() })
}

impl Converter {
    fn new(header: Header, broker: Broker, output: Output, limits: Limits) -> Self {
        let mut tasks = Tasks::new(None, limits.task_entries);
        tasks.reads_proc = false;
        Self {
            header,
            broker,
            tasks,
            modules: Modules::new(limits),
            stacks: Stacks::new(Kernel::new(None, limits), limits),
            output,
            timeline: Timeline::default(),
            files: FxHashMap::default(),
            deferred: BTreeMap::new(),
            launched: None,
            has_kernel_symbols: false,
            has_kernel_samples: false,
            has_chains: false,
            has_idle_samples: false,
            first_inodes: FxHashMap::default(),
        }
    }

    /// `written` is the Unix time at which perf finished the file.
    fn run(mut self, reader: PerfFileReader<impl Read>, written: Duration) {
        let PerfFileReader { mut perf_file, mut record_iter } = reader;
        self.apply(0, &Change::Rename { task: Task::default(), name: TaskName::new(b"swapper") });
        let mut damage = None;
        for count in 0.. {
            match record_iter.next_record(&mut perf_file) {
                Ok(Some(PerfFileRecord::EventRecord { attr_index, record })) => {
                    if let Err(error) = self.handle(attr_index, &record) {
                        damage.get_or_insert(error.to_string());
                    }
                }
                Ok(Some(PerfFileRecord::UserRecord(_))) => {}
                Ok(None) => break,
                Err(error) => {
                    damage = Some(error.to_string());
                    break;
                }
            }
            if self.output.batch_is_large() {
                self.output.flush(&mut self.broker);
            }
            if count % RECORDS_PER_PROGRESS == 0 {
                self.broker.notify(FromWorker::Progress(self.output.progress(0)));
            }
        }
        std::mem::take(&mut self.deferred).values().flatten().for_each(|it| self.record(it));
        self.finish(damage, written);
    }

    fn handle(&mut self, event: usize, raw: &RawEventRecord) -> io::Result<()> {
        let fixed_period = self.header.events.get(event).copied().flatten();
        if raw.record_type == RecordType::SAMPLE && fixed_period.is_none() {
            return Ok(());
        }
        if let Some((cookie, addresses)) = records::deferred_chain(raw) {
            for mut taken in self.deferred.remove(&cookie).unwrap_or_default() {
                taken.add_deferred(&addresses);
                self.record(&taken);
            }
            return Ok(());
        }
        let time_ns = raw.timestamp().unwrap_or(0);
        match raw.parse()? {
            EventRecord::Sample(record) => {
                let period = record.period.or(fixed_period).unwrap_or(1);
                // Without times, it is as if all threads had run in turn without a pause.
                let length_ns = (period as f64 * self.header.start.ns_per_period) as u64;
                let assumed_ns = self.timeline.range_ns().end.saturating_add(length_ns);
                let taken = Taken::of(&record, (assumed_ns, period), self.header.has_call_graph);
                match taken.cookie {
                    Some(cookie) => {
                        self.deferred.entry(cookie).or_default().push(taken.into_owned())
                    }
                    None => self.record(&taken),
                }
            }
            EventRecord::Lost(lost) => self.output.add_loss(LossCause::RingFull, lost.count),
            record => match (records::change(&record), Mapped::of(&record)) {
                (Some(change), _) => self.apply(time_ns, &change),
                (_, Some(mapped)) if mapped.is_kernel => self.map_kernel(mapped),
                (_, Some(mapped)) => self.map(time_ns, mapped),
                (None, None) => {}
            },
        }
        Ok(())
    }

    fn apply(&mut self, time_ns: u64, change: &Change) {
        if let Change::Exec { name, .. } = change {
            self.launched.get_or_insert(*name);
        }
        self.tasks.apply(time_ns, change, &mut self.modules, &mut self.broker);
    }

    fn map(&mut self, time_ns: u64, mapped: Mapped) {
        let Mapped { task, addresses, file_offset, path, build_id, inode, generation, .. } = mapped;
        let build_id = build_id.or_else(|| self.build_id_in_header(&path, inode));
        let (build_id, next) = (build_id.unwrap_or_default(), self.files.len() as u64 + 1);
        let has_file = path.starts_with(b"/") && !path.starts_with(b"//anon") || path == b"[vdso]";
        let number = match has_file {
            true => *self.files.entry((path.clone(), build_id.clone(), inode)).or_insert(next),
            false => 0,
        };
        let (start, end) = (addresses.start, addresses.end);
        let file = FileId { inode: number, ..FileId::default() };
        let region = Region { start, end, file_offset, file, generation: None, path };
        if !region.is_anonymous() {
            let (release, limits) = (self.header.start.kernel.clone(), self.modules.limits);
            self.modules.expect(
                &region,
                Recorded { build_id, inode: (inode, generation), release, limits },
            );
        }
        self.apply(time_ns, &Change::Map { task, region });
    }

    /// The header has one build id for each path. It cannot be that of a second file there too.
    fn build_id_in_header(&mut self, path: &[u8], inode: u64) -> Option<Vec<u8>> {
        let build_id = self.header.build_ids.get(path)?;
        if *self.first_inodes.entry(path.to_vec()).or_insert(inode) == inode {
            return Some(build_id.clone());
        }
        if !self.files.contains_key(&(path.to_vec(), Vec::new(), inode)) {
            let path = String::from_utf8_lossy(path).into();
            self.broker.report_problem(Problem::PerfData(PerfDataFlaw::SeveralFiles { path }));
        }
        None
    }

    /// The kernel's mapping is named after a symbol, and has that symbol's address as its offset.
    fn map_kernel(&mut self, mapped: Mapped) {
        let Some(reference) = mapped.path.strip_prefix(header::KERNEL) else { return };
        let build_id =
            mapped.build_id.or_else(|| self.header.build_ids.get(header::KERNEL).cloned());
        let (release, build_id) = (self.header.start.kernel.clone(), build_id.unwrap_or_default());
        let file = self.broker.ask(Query::ForPerf(PerfFile::KernelSymbols { release, build_id }));
        self.stacks.kernel = Kernel::new(file.ok(), self.modules.limits);
        self.has_kernel_symbols = self.stacks.kernel.relocate(reference, mapped.file_offset);
    }

    fn record(&mut self, taken: &Taken) {
        let (sample, period) = (&taken.sample(), taken.period);
        let (task, time_ns) = (sample.head.task, sample.head.time_ns);
        // Unlike cycles, a clock goes on while the CPU is idle.
        if task.tid == 0 && self.header.counts_time {
            self.has_idle_samples = true;
            return;
        }
        let Self { tasks, modules, broker, output, .. } = self;
        let (process, tables) = (tasks.sampled(task, time_ns, modules, broker), &mut output.tables);
        let thread_name = process.thread_name(task.tid).or(process.name).unwrap_or_default();
        let thread = tables.thread(task, [process.name.unwrap_or(thread_name), thread_name], 0);
        let (stack, _) =
            self.stacks.walk(sample, &[], WalkContext { process, modules, broker, tables });
        output.add_event(time_ns, ThreadStack { thread, stack }, Measure::Period, (period, 0));
        self.timeline.add(time_ns, period);
        self.has_kernel_samples |= sample.chain(ChainMarker::Kernel).next().is_some();
        self.has_chains |= sample.head.user == UserState::Chain;
    }

    fn finish(self, damage: Option<String>, written: Duration) {
        let Self { header, mut broker, modules, mut stacks, mut output, timeline, .. } = self;
        output.flush(&mut broker);
        stacks.runtimes.each().for_each(|runtime| runtime.finish(&mut broker, &mut output.tables));
        output.flush_sources(&mut broker);
        drop((stacks, self.tasks));

        let flaws = [
            damage.map(|why| PerfDataFlaw::Damaged { why }),
            header.other_events.clone().map(|names| PerfDataFlaw::OtherEvents { names }),
            (!header.has_call_graph).then_some(PerfDataFlaw::NoCallGraph),
            (!header.has_times).then_some(PerfDataFlaw::NoTimes),
            (!header.counts_time).then_some(PerfDataFlaw::Cycles),
            self.has_idle_samples.then_some(PerfDataFlaw::Idle),
            self.has_chains.then_some(PerfDataFlaw::FramePointers),
            (self.has_kernel_samples && !self.has_kernel_symbols)
                .then_some(PerfDataFlaw::NoKernelSymbols),
        ];
        flaws.into_iter().flatten().for_each(|flaw| broker.report_problem(Problem::PerfData(flaw)));

        let (ns_per_period, range_ns) = (header.start.ns_per_period, timeline.range_ns());
        for some in timeline.intervals(ns_per_period).chunks(INTERVALS_PER_CHUNK) {
            output
                .add_records(&Chunk { intervals: some.to_vec(), ..Chunk::default() }, &mut broker);
        }
        let end = Some(End { time_ns: range_ns.end, ..End::default() });
        let mut start = header.into_start(self.launched, range_ns, written);
        start.kernel_stacks = self.has_kernel_samples;
        output.add_records(&Chunk { start: Some(start), end, ..Chunk::default() }, &mut broker);

        let job = sources::Job { output: &mut output, broker: &mut broker, limits: modules.limits };
        job.run(modules.into_hottest_first(), TIME_FOR_SOURCES, || false);
        broker.finish();
    }
}
