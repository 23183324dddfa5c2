//! Selects the samples for a report.

use std::borrow::Cow;

use safeprof_recording::records::Measure;
use safeprof_recording::{Event, Profile, Sample};

use crate::collection::CollectionStats;
use crate::filter::CompiledFilter;
use crate::recorded_in;
use crate::{Analysis, Filter};

/// The samples and events that pass a filter, and the analysis to show.
pub struct Selection<'a> {
    pub(crate) samples: Cow<'a, [Sample]>,
    pub(crate) events: Cow<'a, [Event]>,
    /// `None` shows all that were recorded.
    pub analysis: Option<Analysis>,
    /// The arguments with which another command reads the same profile, without the filter.
    pub arguments: Vec<String>,
    pub(crate) filter: Option<&'a Filter>,
    pub(crate) compiled: Option<CompiledFilter>,
}

impl<'a> Selection<'a> {
    pub fn all(profile: &'a Profile) -> Self {
        let (samples, events) = (Cow::from(&profile.samples), Cow::from(&profile.events));
        Self {
            samples,
            events,
            analysis: None,
            arguments: Vec::new(),
            filter: None,
            compiled: None,
        }
    }

    pub fn narrowed(profile: &'a Profile, filter: &'a Filter) -> Self {
        if filter.criteria().is_empty() {
            return Self::all(profile);
        }
        let compiled = CompiledFilter::new(profile, &filter.criteria());
        Self {
            samples: profile.samples.iter().filter(|it| compiled.passes(it)).copied().collect(),
            events: profile.events.iter().filter_map(|it| compiled.part_of(it)).collect(),
            analysis: None,
            arguments: Vec::new(),
            filter: Some(filter),
            compiled: Some(compiled),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.samples.is_empty() && self.events.is_empty()
    }

    pub(crate) fn shows(&self, profile: &Profile, analysis: Analysis) -> bool {
        profile.has_analysis(analysis.name())
            && self.analysis.is_none_or(|chosen| chosen == analysis)
    }

    /// The analysis for a format that can show only one: the chosen one, or else the first
    /// recorded.
    pub fn first_analysis(&self, profile: &Profile) -> Analysis {
        self.analysis.or(recorded_in(profile).next()).unwrap_or(Analysis::Cpu)
    }

    /// The samples of an analysis, weighted in nanoseconds, bytes or cycles.
    pub(crate) fn stacks_of(&self, analysis: Analysis) -> Cow<'_, [Sample]> {
        match analysis {
            Analysis::Cpu => Cow::from(&*self.samples),
            Analysis::Wait => self.measuring(|measure| measure.state().is_some()).into(),
            Analysis::Io => self.measuring(|measure| measure == Measure::Disk).into(),
            Analysis::Memory => self.measuring(|measure| measure == Measure::Faulted).into(),
            Analysis::Microarch => self.measuring(|measure| measure == Measure::Cycles).into(),
            Analysis::Calls => Cow::default(),
        }
    }

    pub(crate) fn measuring(&self, is_wanted: impl Fn(Measure) -> bool) -> Vec<Sample> {
        self.events
            .iter()
            .filter(|event| is_wanted(event.measure))
            .map(|event| event.sample)
            .collect()
    }

    /// The target's CPU time that no sample accounts for. It has no stack, thread or time, so it is
    /// 0 under any filter.
    pub(crate) fn unsampled_ns(&self, collection: &CollectionStats) -> f64 {
        if self.filter.is_none() { collection.unsampled_ns } else { 0.0 }
    }

    pub(crate) fn weight(&self) -> f64 {
        self.samples.iter().fold(0.0, |sum, sample| sum + sample.weight)
    }
}
