//! Labels, which say where a sample was taken: on which host, and in which unit or container.

use std::collections::BTreeMap;
use std::fmt;

/// A set has at most this many labels. Further ones are ignored.
pub const MAX_LABELS: usize = 32;
/// The length at which a label's name or value is truncated.
pub const MAX_LABEL_BYTES: usize = 256;

/// A set of labels. In a recording it is text, with `name=value` on each line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Labels(BTreeMap<String, String>);

impl Labels {
    pub const HOST: &str = "host";
    pub const UNIT: &str = "unit";
    pub const CONTAINER: &str = "container";
    pub const POD: &str = "pod";
    pub const NAMESPACE: &str = "namespace";
    /// Every thread has this one. The reader derives it, unless the recording sets it.
    pub const SERVICE: &str = "service";

    pub fn parse(text: &str) -> Self {
        let mut labels = Self::default();
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        pairs.for_each(|(name, value)| labels.set(name, value));
        labels
    }

    /// Sets a label, unless its name is invalid or its value is empty. Control characters become
    /// U+FFFD, so that a value cannot add a line.
    pub fn set(&mut self, name: &str, value: &str) {
        let has_room = self.0.len() < MAX_LABELS || self.0.contains_key(name);
        if has_room && Self::is_valid_name(name) && !value.is_empty() {
            let value = value.chars().take(MAX_LABEL_BYTES);
            let mut value: String =
                value.map(|it| if it.is_control() { '\u{fffd}' } else { it }).collect();
            value.truncate(value.floor_char_boundary(MAX_LABEL_BYTES));
            self.0.insert(name.into(), value);
        }
    }

    /// Adds the labels of `others`, which replace those of the same name.
    #[must_use]
    pub fn with(mut self, others: &Self) -> Self {
        others.iter().for_each(|(name, value)| self.set(name, value));
        self
    }

    /// Names follow Prometheus's rule, which Pyroscope shares.
    pub fn is_valid_name(name: &str) -> bool {
        name.starts_with(|it: char| it.is_ascii_alphabetic())
            && name.len() <= MAX_LABEL_BYTES
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    pub fn service(&self) -> &str {
        self.get(Self::SERVICE).unwrap_or_default()
    }

    /// The labels of a thread, from the recording's `common` ones and its `own`. Its service is its
    /// container, or else its service unit, or else its program.
    pub(crate) fn of_thread(common: &str, own: &str, process_name: &str) -> Self {
        let mut labels = Self::parse(own);
        let unit = labels.get(Self::UNIT).and_then(|unit| unit.strip_suffix(".service"));
        // Kernel threads are numbered after a slash, as in `kworker/3:1`.
        let program = process_name.split('/').find(|part| !part.is_empty());
        let service = labels.get(Self::CONTAINER).or(unit).or(program).unwrap_or("[unknown]");
        let service = service.to_owned();
        labels.set(Self::SERVICE, &service);
        labels.with(&Self::parse(common))
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|(name, value)| writeln!(f, "{name}={value}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_service_is_the_container_then_the_service_unit_then_the_program() {
        for (common, own, process, expected) in [
            ("", "container=web\nunit=docker.service", "nginx", "web"),
            ("", "unit=postgresql@15-main.service", "postgres", "postgresql@15-main"),
            ("", "unit=session-3.scope", "vim", "vim"),
            ("", "", "kworker/3:1", "kworker"),
            ("service=shop", "container=web", "nginx", "shop"),
        ] {
            assert_eq!(Labels::of_thread(common, own, process).service(), expected);
        }
    }

    #[test]
    fn a_value_cannot_forge_a_label() {
        let mut labels = Labels::default();
        labels.set("unit", "a\nhost=b");
        labels.set("no name", "c");
        assert_eq!(Labels::parse(&labels.to_string()), labels);
        assert_eq!(labels.iter().collect::<Vec<_>>(), [("unit", "a\u{fffd}host=b")]);
    }
}
