//! Works out which of the faulted bytes stayed resident, and whose they are.
//!
//! Page faults do not show frees. So memory counts as growth only if its pages never fault again,
//! and only as far as the process's resident size rose at the time and never fell back. Where that
//! rise is much smaller than the faults, some stacks freed memory unseen. Each stack then gets only
//! the growth that no other could account for.

use std::collections::HashMap;

use safeprof_recording::records::{Activity, Measure, Resident, Start};
use safeprof_recording::{Id, Profile, Sample, Stack, Weights};

use crate::Selection;
use crate::analyses::{delay_ns, grouped};
use crate::filter::CompiledFilter;

const WINDOW_NS: u64 = 500_000_000;
/// The possible skew between faults and resident sizes, which are both recorded periodically.
const LAG_NS: u64 = 150_000_000;
/// A stack that keeps at least this share of its bytes counts as retaining memory. Random page
/// accesses fake a few releases.
const MIN_RETAINED_SHARE: f64 = 0.8;
/// If the resident size rose by this share of the bytes that seem kept, the rest is sampling noise.
const MIN_CONFIRMED_SHARE: f64 = 0.6;
/// Sampling that has seen this share of the bytes counts as having no gaps.
const MIN_SEEN_SHARE: f64 = 0.95;

/// The bytes that stayed resident.
#[derive(Default)]
pub struct Growth {
    /// The fault samples, each reweighted to the bytes that it kept.
    pub known: Vec<Sample>,
    /// The bytes that stayed, but that no stack can be shown to hold.
    pub unattributed: f64,
    /// The bytes that stayed either in the selection or in what a filter has left out.
    pub shared: f64,
    /// The fault samples, each reweighted to the most that it may hold of those two amounts.
    pub possible: Vec<Sample>,
}

/// The bytes that one stack of one process faulted in and released.
#[derive(Clone, Copy, Default)]
struct Balance {
    faulted: f64,
    released: f64,
    /// `released`, extrapolated once more. A release shows only if two faults were sampled, so it
    /// is thinned twice, unless both fall into one sampling window.
    most_released: f64,
}

type Balances = HashMap<Id<Stack>, Balance>;

impl Growth {
    /// The selection's part of the growth. The resident size is that of a whole process, so it is
    /// divided among all of its faults first.
    pub fn of(profile: &Profile, selection: &Selection) -> Self {
        let [faults, releases] = [Measure::Faulted, Measure::Released]
            .map(|wanted| Selection::all(profile).measuring(|it| it == wanted));
        let pid = |sample: &Sample| profile.threads[sample.thread].pid;
        let (releases, weights) = (grouped(&releases, pid), Weights::of_analysis_events(profile));
        let sizes = grouped(&profile.readings.residents, |resident| resident.pid);
        let is_recorded_from_start =
            profile.start.as_ref().is_some_and(Start::has_command) && delay_ns(profile) == 0;
        let has_skipped = profile.intervals.iter().any(|it| it.activity() == Activity::Skipped);
        let mut all = Self::default();
        for (pid, faults) in grouped(&faults, pid) {
            let mut balances = Balances::new();
            faults.iter().for_each(|it| balances.entry(it.stack).or_default().faulted += it.weight);
            for release in releases.get(&pid).into_iter().flatten() {
                let balance = balances.entry(release.stack).or_default();
                balance.released += release.weight;
                balance.most_released += release.weight * weights.scale_at(release.time_ns);
            }
            let sizes = sizes.get(&pid).map_or(&[][..], Vec::as_slice);
            let floors = floors(sizes, &faults, is_recorded_from_start);
            let mut growth = Self::of_process(&faults, &balances, &floors);
            let seen: f64 = faults.iter().map(|it| it.weight / weights.scale_at(it.time_ns)).sum();
            if has_skipped || seen < MIN_SEEN_SHARE * total(faults.iter().copied()) {
                growth.allow_for_gaps(&faults, &balances, &floors);
            }
            if let Some(filter) = &selection.compiled
                && !faults.iter().all(|it| filter.passes(it))
            {
                growth.narrow(filter);
            }
            all.known.extend(growth.known);
            all.possible.extend(growth.possible);
            all.unattributed += growth.unattributed;
            all.shared += growth.shared;
        }
        all
    }

    fn of_process(faults: &[&Sample], balances: &Balances, floors: &[(u64, u64)]) -> Self {
        let rise = |from_ns, to_ns| lasting_rise(floors, from_ns, to_ns) as f64;
        let mut times: Vec<_> = faults.iter().map(|it| it.time_ns).collect();
        times.sort_unstable();
        // A stack that is known to give memory back gets only the growth that no other explains.
        let (retaining, churning): (Vec<_>, Vec<_>) = faults
            .iter()
            .copied()
            .partition(|it| balances[&it.stack].least_kept() >= MIN_RETAINED_SHARE);
        let (mut growth, whole) = (Self::default(), rise(0, u64::MAX));
        let mut left = whole;
        for (start_ns, faults) in grouped(retaining, |it| it.time_ns / WINDOW_NS * WINDOW_NS) {
            // The samples also stand for a gap in sampling after them, up to the next sample.
            let next = times.partition_point(|&it| it < start_ns.saturating_add(WINDOW_NS));
            let end_ns = times.get(next).map_or(u64::MAX, |it| it.saturating_add(LAG_NS));
            left -= growth.divide(rise(start_ns.saturating_sub(LAG_NS), end_ns), &faults, balances);
        }
        growth.divide(left.max(0.0), &churning, balances);
        // The windows overlap, so their sum can exceed the process's real growth.
        if left < 0.0 {
            let scale = whole / (whole - left);
            growth.known.iter_mut().for_each(|sample| sample.weight *= scale);
            growth.known.retain(|sample| sample.weight > 0.0);
            growth.unattributed *= scale;
        }
        growth
    }

    /// Where sampling was off for part of the time, the samples may come from other moments than
    /// the rise. All of it stayed nonetheless, in any stack that is not known to give memory back.
    fn allow_for_gaps(&mut self, faults: &[&Sample], balances: &Balances, floors: &[(u64, u64)]) {
        let stayed = (lasting_rise(floors, 0, u64::MAX) as f64).min(total(faults.iter().copied()));
        self.unattributed = self.unattributed.max(stayed - total(&self.known));
        let known = grouped(&self.known, |it| it.stack).into_iter();
        let known: HashMap<_, _> = known.map(|(stack, kept)| (stack, total(kept))).collect();
        let possible = |&&it: &&Sample| {
            let balance = balances[&it.stack];
            let share =
                balance.most_kept() - known.get(&it.stack).unwrap_or(&0.0) / balance.faulted;
            (share > 0.0).then_some(Sample { weight: it.weight * share, ..it })
        };
        self.possible = faults.iter().filter_map(possible).collect();
    }

    /// Keeps the faults that pass, and of the unattributed bytes those that no others can hold.
    fn narrow(&mut self, filter: &CompiledFilter) {
        self.known.retain(|it| filter.passes(it));
        let left_out: Vec<_> = self.possible.extract_if(.., |it| !filter.passes(it)).collect();
        let most = self.unattributed.min(total(&self.possible));
        self.unattributed = (self.unattributed - total(&left_out)).max(0.0).min(most);
        self.shared = most - self.unattributed;
    }

    /// Divides a rise in resident size among faults. Returns the part of it that they explain.
    fn divide(&mut self, rise: f64, faults: &[&Sample], balances: &Balances) -> f64 {
        let seem_kept = |it: &Sample| it.weight * balances[&it.stack].most_kept();
        let all_seem_kept: f64 = faults.iter().map(|it| seem_kept(it)).sum();
        let stayed = rise.min(all_seem_kept);
        for (stack, faults) in grouped(faults.iter().copied(), |it| it.stack) {
            let faulted = total(faults.iter().copied());
            let balance = balances[&stack];
            let own = faulted * balance.most_kept();
            let (least, most) = if own == 0.0 {
                (0.0, 0.0)
            } else if rise >= MIN_CONFIRMED_SHARE * all_seem_kept {
                let share = stayed * own / all_seem_kept;
                (share.min(faulted * balance.least_kept() / MIN_RETAINED_SHARE), share)
            } else if balance.is_thinned() {
                // The other stacks' bytes are too uncertain to conclude that the rest is this one's.
                (0.0, stayed.min(own))
            } else {
                let by_elimination = (stayed - (all_seem_kept - own)).max(0.0);
                (by_elimination.min(faulted * balance.least_kept()), stayed.min(own))
            };
            let spread = |bytes: f64| {
                let faults = faults.iter().filter(move |_| bytes > 0.0);
                faults.map(move |&it| Sample { weight: it.weight * bytes / faulted, ..*it })
            };
            self.known.extend(spread(least));
            self.possible.extend(spread(most - least));
            self.unattributed -= least;
        }
        self.unattributed += stayed;
        stayed
    }
}

impl Balance {
    fn is_thinned(self) -> bool {
        self.most_released * MIN_RETAINED_SHARE > self.released
    }

    fn most_kept(self) -> f64 {
        (1.0 - self.released / self.faulted).max(0.0)
    }

    fn least_kept(self) -> f64 {
        (1.0 - self.most_released / self.faulted).max(0.0)
    }
}

fn total<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> f64 {
    samples.into_iter().map(|it| it.weight).sum()
}

/// For each reading, its time and the lowest resident size from then on.
fn floors(
    sizes: &[&Resident],
    faults: &[&Sample],
    is_recorded_from_start: bool,
) -> Vec<(u64, u64)> {
    let mut least = u64::MAX;
    let living = sizes.iter().rev().filter(|it| it.bytes > 0);
    let mut floors: Vec<_> = living
        .map(|it| {
            least = least.min(it.bytes);
            (it.time_ns, least)
        })
        .collect();
    floors.reverse();
    // Of the first size, only what faults have brought in is new. The rest was there before the
    // recording began, or came from the parent.
    let was_there = !is_recorded_from_start && sizes.first().is_some_and(|first| first.faults == 0);
    let first_ns = floors.first().map_or(0, |first| first.0.saturating_add(LAG_NS));
    let early = faults.iter().copied().filter(|it| !was_there && it.time_ns <= first_ns);
    floors.insert(0, (0, least.saturating_sub(total(early) as u64)));
    floors
}

fn lasting_rise(floors: &[(u64, u64)], from_ns: u64, to_ns: u64) -> u64 {
    let [first, beyond] = [from_ns, to_ns].map(|time| floors.partition_point(|it| it.0 <= time));
    // Readings are rare when the budget is small, so the next one after the range counts too.
    let at = |index: usize| floors.get(index).or(floors.last()).map_or(0, |it| it.1);
    at(beyond).saturating_sub(at(first.saturating_sub(1)))
}
