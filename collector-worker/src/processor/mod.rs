//! The processing thread. It takes events from the queue in order, writes them to the recording,
//! and reports progress to the front end.

mod samples;
mod segments;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use safeprof_protocol::broker::{FromWorker, Progress};
use safeprof_protocol::worker::Setup;
use safeprof_recording::records::LossCause;

use self::segments::Rotation;
use crate::analyses::{Disks, FaultTracker, Waits};
use crate::broker::Broker;
use crate::event::Gap;
use crate::kernel::Kernel;
use crate::labels::LabelCache;
use crate::limits::Limits;
use crate::modules::Modules;
use crate::output::{Output, Tables};
use crate::pacing::Pacing;
use crate::queue::{Delivery, End, Event, Queue};
use crate::stacks::Stacks;
use crate::tasks::Tasks;
use crate::{heartbeat, sources};

/// The interval of periodic work, such as flushing. While none is pending, the thread sleeps until
/// the next event.
const PERIODIC_WORK_INTERVAL: Duration = Duration::from_millis(100);
const TIME_FOR_SOURCES: Duration = Duration::from_secs(10);

/// The settings, descriptors and queue that the main thread hands to the processing thread.
pub struct ProcessorInputs {
    pub setup: Setup,
    pub limits: Limits,
    pub recording: File,
    pub broker: OwnedFd,
    pub kernel: Kernel,
    pub queue: Arc<Queue>,
}

/// The state of the processing thread.
pub struct Processor {
    queue: Arc<Queue>,
    broker: Broker,
    tasks: Tasks,
    modules: Modules,
    stacks: Stacks,
    waits: Waits,
    memory: FaultTracker,
    disks: Disks,
    output: Output,
    /// `None` unless the recording is made of segments.
    rotation: Option<Rotation>,
    labels: LabelCache,
    /// What the runtimes counted in earlier segments.
    earlier_counts: Progress,
    limits: Limits,
    last_sent: Progress,
    last_periodic_work: Instant,
}

impl Processor {
    pub fn new(inputs: ProcessorInputs) -> io::Result<Self> {
        let ProcessorInputs { setup, limits, recording, broker, mut kernel, queue } = inputs;
        let mut modules = Modules::new(limits);
        modules.pacing = Some(Pacing::new(Arc::clone(&queue), setup.budget));
        kernel.pacing.clone_from(&modules.pacing);
        // A replacement worker must not wait for the command's exec, since its predecessor may have
        // consumed that record.
        let parked = setup.parked.filter(|_| setup.generation == 0);
        Ok(Self {
            queue,
            broker: Broker::new(broker),
            tasks: Tasks::new(parked, limits.task_entries),
            modules,
            stacks: Stacks::new(kernel, limits),
            waits: Waits::new(limits),
            memory: FaultTracker::new(limits.sites),
            disks: Disks::default(),
            output: Output::new(
                setup.segments.is_none().then_some(recording),
                Tables::new(setup.generation, limits),
                setup.file_limit,
            )?,
            rotation: setup.segments.map(|segments| Rotation::new(segments, setup.budget)),
            labels: LabelCache::default(),
            earlier_counts: Progress::default(),
            limits,
            last_sent: Progress::default(),
            last_periodic_work: Instant::now(),
        })
    }

    /// Processes events until the queue ends, and returns the final sample counts.
    pub fn run(mut self) -> Progress {
        loop {
            match self.queue.take(self.time_until_periodic_work()) {
                Delivery::Block(block) => {
                    block.events().for_each(|event| self.handle(event));
                    self.queue.recycle(block);
                }
                Delivery::Nothing => {}
                Delivery::End(end, gap) => return self.finish(end, gap),
            }
            if self.last_periodic_work.elapsed() >= PERIODIC_WORK_INTERVAL {
                self.do_periodic_work();
            }
        }
    }

    fn handle(&mut self, event: Event) {
        heartbeat::beat();
        match event {
            Event::Sample(sample) => {
                self.enter_segment(sample.head.time_ns);
                self.record(&sample);
            }
            Event::OffCpu(off_cpu) => {
                self.enter_segment(off_cpu.time_ns);
                self.record_off_cpu(off_cpu);
            }
            Event::Request(request) => {
                self.enter_segment(request.time_ns);
                self.disks.note(request);
            }
            Event::Change { time_ns, change } => {
                if let Some(pid) = change.ends_a_program() {
                    self.stacks.runtimes.forget(pid, &mut self.broker, &mut self.output.tables);
                }
                self.tasks.apply(time_ns, change, &mut self.modules, &mut self.broker);
            }
            Event::Gap(gap) => {
                self.output.add_loss(LossCause::RingFull, gap.lost_in_rings);
                self.output.add_loss(LossCause::QueueFull, gap.dropped_samples);
                if gap.missed_changes {
                    self.tasks.note_missed_changes();
                }
            }
        }
        if self.output.batch_is_large() {
            self.output.flush(&mut self.broker);
            self.send_progress();
        }
    }

    fn time_until_periodic_work(&self) -> Duration {
        let has_periodic_work = self.tasks.living_is_outdated()
            || self.memory.has_pending()
            || self.disks.has_latencies()
            || self.broker.has_unsent();
        let until_next = PERIODIC_WORK_INTERVAL.saturating_sub(self.last_periodic_work.elapsed());
        if has_periodic_work {
            until_next
        } else {
            let for_segments =
                self.rotation.as_ref().map_or(Duration::MAX, Rotation::time_until_work);
            until_next.max(self.output.time_until_batch_is_old().min(for_segments))
        }
    }

    fn do_periodic_work(&mut self) {
        self.last_periodic_work = Instant::now();
        self.memory.flush(&mut self.output);
        self.output.add_latencies(self.disks.take_due(heartbeat::now_ns()));
        if self.output.time_until_batch_is_old().is_zero() {
            self.output.flush(&mut self.broker);
        }
        self.tend_segments();
        self.send_updates();
        self.broker.send_unsent();
    }

    fn send_progress(&mut self) {
        let mut progress = self.output.progress(self.queue.waiting_samples());
        progress.forks = self.tasks.forks;
        self.stacks.runtimes.each().for_each(|runtime| runtime.add_counts(&mut progress));
        let progress = progress.plus(&self.earlier_counts);
        if std::mem::replace(&mut self.last_sent, progress) != progress {
            self.broker.notify(FromWorker::Progress(progress));
        }
    }

    fn send_updates(&mut self) {
        self.send_progress();
        if let Some(living) = self.tasks.newly_living(heartbeat::now_ns()) {
            self.broker.notify(FromWorker::LiveProcesses(living));
        }
    }

    /// Writes all that is pending. `names_code` has the runtimes name their last frames first.
    fn write_the_rest(&mut self, names_code: bool) {
        self.memory.flush(&mut self.output);
        self.output.add_latencies(self.disks.take_due(u64::MAX));
        self.output.flush(&mut self.broker);
        if names_code && self.output.takes_samples() {
            for runtime in self.stacks.runtimes.each() {
                runtime.finish(&mut self.broker, &mut self.output.tables);
            }
            if self.output.tables.batch_bytes() > 0 {
                self.output.flush_sources(&mut self.broker);
            }
        }
    }

    fn finish(mut self, end: End, gap: Gap) -> Progress {
        self.handle(Event::Gap(gap));
        match (end, &self.rotation) {
            (End::Finish, Some(_)) => self.finish_last_segment(),
            _ => self.write_the_rest(end == End::Finish),
        }
        self.send_updates();
        let Self { queue, mut broker, tasks, modules, stacks, mut output, limits, .. } = self;
        if end == End::Finish {
            drop((tasks, stacks));
            let job = sources::Job { output: &mut output, broker: &mut broker, limits };
            job.run(modules.into_hottest_first(), TIME_FOR_SOURCES, || queue.is_abandoned());
            broker.finish();
        }
        output.progress(0)
    }
}

#[cfg(test)]
mod tests;
