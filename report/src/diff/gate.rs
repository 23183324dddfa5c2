//! Decides whether a comparison shows a regression, for `diff --fail-above`.

use serde::Serialize;

use super::noise::{Change, Verdict};
use super::{Basis, Diff};
use crate::{ratio, rounded};

/// The outcome of the check against a limit.
#[derive(Serialize)]
pub struct Gate {
    limit_pct: f64,
    pub failed: bool,
    /// The function that was judged, or `None` for the whole.
    function: Option<String>,
    /// In percent of the old recording's whole. `None` if that is zero.
    change_pct: Option<f64>,
    noise_pct: Option<f64>,
    /// Whether it has failed with all functions grown alike, which a slower machine would explain.
    uniform: bool,
}

impl Gate {
    /// The whole is judged, since time that moves to a renamed or inlined function is no regression.
    /// Shares have no whole that could grow, so there it is the function that has gained most.
    pub(super) fn new(diff: &Diff, limit_pct: f64) -> Self {
        let is_slower = |it: &Change| it.verdict == Verdict::Slower;
        let by_gain = |a: &Change, b: &Change| {
            is_slower(a).cmp(&is_slower(b)).then(a.change.total_cmp(&b.change))
        };
        let worst = diff.functions.iter().max_by(|a, b| by_gain(&a.own, &b.own));
        let worst = worst.filter(|_| diff.basis == Basis::Share);
        let judged = worst.map_or(diff.whole, |function| function.own);
        let [change_pct, noise_pct] =
            [judged.change, judged.noise].map(|it| ratio(100.0 * it, diff.whole.old).map(rounded));
        let failed = is_slower(&judged) && change_pct.is_none_or(|it| it > limit_pct);
        let growth = ratio(diff.whole.new, diff.whole.old).filter(|_| failed && worst.is_none());
        let keeps_its_share =
            |it: Change, growth: f64| (it.new - it.old * growth).abs() <= it.noise;
        Self {
            limit_pct,
            failed,
            uniform: growth.is_some_and(|growth| {
                diff.functions.iter().all(|it| keeps_its_share(it.own, growth))
            }),
            function: worst.map(|it| it.label.clone()),
            change_pct,
            noise_pct,
        }
    }

    /// `quote` makes a function's name safe in the output.
    pub(super) fn sentence(&self, quote: impl Fn(&str) -> String) -> String {
        let (outcome, limit) = (if self.failed { "failed" } else { "passed" }, self.limit_pct);
        let (Some(change), Some(noise)) = (self.change_pct, self.noise_pct) else {
            return format!("{outcome}: the old recording has nothing to compare with");
        };
        let (subject, unit) = match &self.function {
            Some(function) => (format!("the share of {}", quote(function)), " points"),
            None => ("the whole".into(), "%"),
        };
        let doubt = if !self.failed && noise > limit {
            format!("; noise would hide up to {noise:.0}{unit}, so record for longer")
        } else if self.uniform {
            "; no function stands out, so there is more of the same work, or the machine was slower"
                .into()
        } else {
            String::new()
        };
        format!(
            "{outcome}: {subject} changed by {change:+.1}{unit}, and the limit is {limit}{unit}{doubt}"
        )
    }
}
