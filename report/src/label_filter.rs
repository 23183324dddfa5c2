//! The filter `--where`, which selects threads by their labels.

use std::fmt;
use std::str::FromStr;

use safeprof_recording::Labels;
use safeprof_recording::labels::MAX_LABEL_BYTES;
use wildmatch::WildMatch;

/// One `LABEL=VALUE`. The value may have wildcards, and its letter case does not matter.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub label: String,
    value: String,
}

impl Condition {
    /// Whether labels meet the conditions. Those on the same label are alternatives.
    pub fn all_hold(conditions: &[Self], labels: &Labels) -> bool {
        let has_match =
            |label: &str| conditions.iter().any(|it| it.label == label && it.holds(labels));
        conditions.iter().all(|it| has_match(&it.label))
    }

    fn holds(&self, labels: &Labels) -> bool {
        let found = labels.iter().find(|(name, _)| name.eq_ignore_ascii_case(&self.label));
        let (value, pattern) =
            (found.map_or("", |it| it.1), WildMatch::new_case_insensitive(&self.value));
        pattern.matches(value)
            || value.strip_suffix(".service").is_some_and(|it| pattern.matches(it))
    }
}

impl FromStr for Condition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (label, value) = text.split_once('=').unwrap_or_default();
        let (label, value) = (label.trim().to_lowercase(), value.trim().to_owned());
        match Labels::is_valid_name(&label) && value.len() <= MAX_LABEL_BYTES {
            true => Ok(Self { label, value }),
            false => {
                Err("expected LABEL=VALUE, such as unit=postgresql, with at most 256 bytes in each")
            }
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.label, self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_on_one_label_are_alternatives_and_all_labels_must_match() {
        let labels = Labels::parse("host=db1\nunit=postgresql.service");
        for (typed, expected) in [
            ("unit=postgresql", true),
            (" Unit = Post*", true),
            ("unit=nginx,unit=postgresql.service", true),
            ("unit=postgresql,host=db2", false),
            ("unit=postgres", false),
            ("container=", true),
            ("container=web", false),
        ] {
            let conditions: Vec<_> = typed.split(',').map(|it| it.parse().unwrap()).collect();
            assert_eq!(Condition::all_hold(&conditions, &labels), expected, "{typed}");
        }
    }
}
