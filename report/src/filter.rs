//! The sample filters `--pid`, `--thread`, `--module`, `--focus`, `--from`, `--to` and `--where`.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use safeprof_recording::{Event, Function, Id, Module, Profile, Sample, Thread};
use wildmatch::WildMatch;

use crate::Condition;
use crate::span::Span;

/// The filter options of a report.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Empty for all.
    pub pids: Vec<u32>,
    pub thread: Option<String>,
    pub module: Option<String>,
    pub focus: Option<String>,
    /// Measured from the start of the recording.
    pub from: Option<Duration>,
    pub to: Option<Duration>,
    pub labels: Vec<Condition>,
}

/// One condition of a filter. A sample must meet all of them.
#[derive(Clone, Copy)]
pub enum Criterion<'a> {
    Pids(&'a [u32]),
    Thread(&'a str),
    Module(&'a str),
    Focus(&'a str),
    Time(Option<Duration>, Option<Duration>),
    Labels(&'a [Condition]),
}

impl Filter {
    pub fn criteria(&self) -> Vec<Criterion<'_>> {
        let Self { pids, thread, module, focus, from, to, labels } = self;
        let criteria = [
            (!pids.is_empty()).then_some(Criterion::Pids(pids)),
            thread.as_deref().map(Criterion::Thread),
            module.as_deref().map(Criterion::Module),
            focus.as_deref().map(Criterion::Focus),
            from.or(*to).map(|_| Criterion::Time(*from, *to)),
            (!labels.is_empty()).then_some(Criterion::Labels(labels)),
        ];
        criteria.into_iter().flatten().collect()
    }

    /// Applies the filter to the readings. They have no stacks or threads, so only the pid, the
    /// labels and the time apply. Resident sizes are not filtered by time, since growth is computed from earlier
    /// and later ones.
    pub fn narrow_readings(&self, profile: &mut Profile) {
        if self.criteria().is_empty() {
            return;
        }
        let (span, window) = (Span::of(profile), self.window_ns());
        let mut readings = std::mem::take(&mut profile.readings);
        let holds = labels_that_hold(profile, &self.labels);
        let threads = profile.threads.iter().filter(|(_, it)| holds[it.labels.index()]);
        let labelled: BTreeSet<_> = threads.map(|(_, it)| it.pid).collect();
        let is_wanted = |pid| {
            (self.pids.is_empty() || is_among(profile, pid, &self.pids))
                && (self.labels.is_empty() || labelled.contains(&pid))
        };
        readings.residents.retain(|it| is_wanted(it.pid));
        for traffic in &mut readings.traffic {
            // An excluded process is still listed among a disk's writers.
            traffic.is_target &=
                is_wanted(traffic.pid) && window.contains(&span.since_start(traffic.time_ns));
        }
        profile.readings = readings;
    }

    /// The flags that give this filter, each with its value.
    pub(crate) fn flags(&self) -> Vec<(&'static str, String)> {
        let pids: Vec<_> = self.pids.iter().map(u32::to_string).collect();
        let time = |time: Option<Duration>| time.map(|it| format!("{}s", it.as_secs_f64()));
        let single = [
            ("--pid", (!pids.is_empty()).then(|| pids.join(","))),
            ("--thread", self.thread.clone()),
            ("--module", self.module.clone()),
            ("--focus", self.focus.clone()),
            ("--from", time(self.from)),
            ("--to", time(self.to)),
        ];
        let single = single.into_iter().filter_map(|(flag, value)| Some((flag, value?)));
        single.chain(self.labels.iter().map(|it| ("--where", it.to_string()))).collect()
    }

    pub(crate) fn window_ns(&self) -> Range<u64> {
        window_ns(self.from, self.to)
    }
}

impl Criterion<'_> {
    pub fn is_ever_met(self, profile: &Profile) -> bool {
        let compiled = CompiledFilter::new(profile, &[self]);
        profile.samples.iter().any(|sample| compiled.passes(sample))
            || profile.events.iter().any(|event| compiled.part_of(event).is_some())
    }

    /// The values that the recording does have, to suggest when this criterion matches nothing.
    pub fn alternatives(self, profile: &Profile) -> BTreeSet<String> {
        let threads = profile.threads.iter().map(|(_, it)| it).filter(|it| it.pid != 0);
        match self {
            Self::Pids(_) => threads
                .map(|it| format!("{} ({})", it.pid, profile.strings[it.process_name]))
                .collect(),
            Self::Thread(_) => threads.map(|it| profile.strings[it.name].to_string()).collect(),
            Self::Module(_) => profile.modules.iter().map(|it| it.1.base_name().into()).collect(),
            Self::Focus(_) => {
                profile.functions.iter().map(|it| profile.label(it.0).into()).collect()
            }
            Self::Labels(conditions) => {
                let all = threads.flat_map(|it| profile.labels[it.labels].iter());
                let is_asked =
                    |name: &str| conditions.iter().any(|it| name.eq_ignore_ascii_case(&it.label));
                let (asked, others): (BTreeSet<_>, _) = all.partition(|(name, _)| is_asked(name));
                let shown = if asked.is_empty() { others } else { asked };
                shown.into_iter().map(|(name, value)| format!("{name}={value}")).collect()
            }
            Self::Time(..) => {
                [format!("its first {:.2} s", Span::of(profile).length_ns as f64 / 1e9)].into()
            }
        }
    }
}

/// A filter evaluated in advance for every thread and stack of a profile.
pub(crate) struct CompiledFilter {
    threads: Vec<bool>,
    stacks: Vec<bool>,
    span: Span,
    window_ns: Range<u64>,
}

impl CompiledFilter {
    pub fn new(profile: &Profile, criteria: &[Criterion]) -> Self {
        let mut compiled = Self {
            threads: vec![true; profile.threads.iter().len()],
            stacks: vec![true; profile.stacks.iter().len()],
            span: Span::of(profile),
            window_ns: window_ns(None, None),
        };
        for &criterion in criteria {
            match criterion {
                Criterion::Pids(pids) => {
                    compiled.keep_threads(profile, |thread| is_among(profile, thread.pid, pids))
                }
                Criterion::Thread(name) => {
                    let (pattern, tid) = (pattern(name), name.trim().parse());
                    compiled.keep_threads(profile, |thread| {
                        tid == Ok(thread.tid) || pattern.matches(&profile.strings[thread.name])
                    });
                }
                Criterion::Module(name) => {
                    let modules = profile.modules.iter();
                    let is_named: Vec<_> =
                        modules.map(|(_, it)| module_matches(it, name)).collect();
                    compiled.keep_stacks(profile, |function| {
                        profile.functions[function].module.is_some_and(|it| is_named[it.index()])
                    });
                }
                Criterion::Focus(name) => {
                    let is_named = functions_named(profile, name);
                    compiled.keep_stacks(profile, |function| is_named[function.index()]);
                }
                Criterion::Labels(conditions) => {
                    let holds = labels_that_hold(profile, conditions);
                    compiled.keep_threads(profile, |thread| holds[thread.labels.index()]);
                }
                Criterion::Time(from, to) => compiled.window_ns = window_ns(from, to),
            }
        }
        compiled
    }

    pub fn passes(&self, sample: &Sample) -> bool {
        self.threads[sample.thread.index()]
            && self.stacks[sample.stack.index()]
            && self.window_ns.contains(&self.span.since_start(sample.time_ns))
    }

    /// The part of an event that passes. A wait has a duration, and is clipped to the time range.
    pub fn part_of(&self, &Event { measure, sample }: &Event) -> Option<Event> {
        if measure.state().is_none() {
            return self.passes(&sample).then_some(Event { measure, sample });
        }
        let end_ns = self.span.since_start(sample.time_ns);
        let (after_ns, inside_ns) = (
            end_ns.saturating_sub(self.window_ns.end),
            end_ns.saturating_sub(self.window_ns.start),
        );
        let inside_ns = if self.window_ns.start == 0 { f64::INFINITY } else { inside_ns as f64 };
        let weight = sample.weight.min(inside_ns) - after_ns as f64;
        let passes = weight > 0.0
            && self.threads[sample.thread.index()]
            && self.stacks[sample.stack.index()];
        passes.then(|| Event {
            measure,
            sample: Sample { time_ns: sample.time_ns - after_ns, weight, ..sample },
        })
    }

    fn keep_threads(&mut self, profile: &Profile, is_wanted: impl Fn(&Thread) -> bool) {
        profile.threads.iter().for_each(|(id, it)| self.threads[id.index()] &= is_wanted(it));
    }

    /// Keeps only the stacks that pass through a wanted function.
    fn keep_stacks(&mut self, profile: &Profile, is_wanted: impl Fn(Id<Function>) -> bool) {
        let mut passes_through = Vec::with_capacity(self.stacks.len());
        for (id, stack) in profile.stacks.iter() {
            let passes = is_wanted(stack.location.function)
                || stack.caller.is_some_and(|caller| passes_through[caller.index()]);
            passes_through.push(passes);
            self.stacks[id.index()] &= passes;
        }
    }
}

fn labels_that_hold(profile: &Profile, conditions: &[Condition]) -> Vec<bool> {
    profile.labels.iter().map(|(_, labels)| Condition::all_hold(conditions, labels)).collect()
}

fn window_ns(from: Option<Duration>, to: Option<Duration>) -> Range<u64> {
    let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
    from.map_or(0, nanoseconds)..to.map_or(u64::MAX, nanoseconds)
}

/// Whether a process has one of these pids, on the host or in its container.
fn is_among(profile: &Profile, pid: u32, pids: &[u32]) -> bool {
    pids.contains(&pid) || profile.namespace_pids.get(&pid).is_some_and(|it| pids.contains(it))
}

fn pattern(name: &str) -> WildMatch {
    WildMatch::new_case_insensitive(name.trim())
}

/// Which functions match `--focus`. If any has exactly this name, only those do. Otherwise
/// `app::Table::find(int)` also matches `table::find` and `*fin?`.
pub(crate) fn functions_named(profile: &Profile, name: &str) -> Vec<bool> {
    let ids = || profile.functions.iter().map(|(id, _)| id);
    let is_exact = |id| [profile.name(id), profile.label(id)].contains(&name.trim());
    if ids().any(is_exact) {
        return ids().map(is_exact).collect();
    }
    let is_match = function_pattern(name);
    ids().map(|id| is_match(profile.label(id))).collect()
}

/// A test for a function's label, in which its namespace and its parameters are optional.
pub(crate) fn function_pattern(name: &str) -> impl Fn(&str) -> bool + use<> {
    let name = name.trim().trim_end_matches("()");
    let forms = ["", "*::"]
        .map(|scope| ["", "(*", " (*"].map(|rest| pattern(&[scope, name, rest].concat())));
    move |label| forms.as_flattened().iter().any(|form| form.matches(label))
}

/// Whether a module matches `--module`. `libz.so.1.3` also matches any path to it, `libz.so.1`,
/// `libz.so` and `libz`, and `[kernel]` matches `kernel`.
pub(crate) fn module_matches(module: &Module, name: &str) -> bool {
    let bare = |name: &str| name.trim().trim_matches(['[', ']']).to_lowercase();
    let name = name.rsplit('/').next().unwrap_or(name);
    let rest = bare(module.base_name()).strip_prefix(&bare(name)).map(str::to_owned);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Formats a phrase that can follow the word "samples".
impl fmt::Display for Criterion<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Pids(pids) => {
                let pids: Vec<_> = pids.iter().map(u32::to_string).collect();
                write!(f, "of pid {}", pids.join(" or "))
            }
            Self::Labels(conditions) => {
                let conditions: Vec<_> = conditions.iter().map(Condition::to_string).collect();
                write!(f, "with {}", conditions.join(", "))
            }
            Self::Thread(name) => write!(f, "of thread {name}"),
            Self::Module(name) | Self::Focus(name) => write!(f, "in or under {name}"),
            Self::Time(from, to) => {
                write!(f, "from {} s", from.unwrap_or_default().as_secs_f64())?;
                match to {
                    Some(to) => write!(f, " to {} s", to.as_secs_f64()),
                    None => write!(f, " on"),
                }
            }
        }
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let criteria: Vec<_> = self.criteria().iter().map(Criterion::to_string).collect();
        f.write_str(&criteria.join(", "))
    }
}
