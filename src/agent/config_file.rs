//! Reads the agent's configuration file. Each key becomes the flag of that name, so both have one
//! parser.

use std::error::Error;
use std::path::Path;

use clap::{Args, FromArgMatches};
use safeprof_protocol::{Code, Diagnostic};
use toml::{Table, Value};

use crate::cli;
use crate::host::text_file;

const MAX_BYTES: u64 = 64 << 10;
/// These flags have no key.
const ONLY_FLAGS: [&str; 3] = ["config", "quiet", "verbose"];

/// Relative paths in the file are taken from its directory.
pub fn read(path: &Path) -> Result<cli::Agent, Diagnostic> {
    let mut options = parse(&text_file::read(path, MAX_BYTES)?).map_err(|mistake| {
        Diagnostic::new(Code::SettingsInvalid, format!("{} has a mistake", path.display()))
            .cause(mistake)
    })?;
    let cli::PushOptions { push_credentials, push_ca, .. } = &mut options.server;
    for named in [&mut options.store, push_credentials, push_ca].into_iter().flatten() {
        *named = path.parent().unwrap_or(path).join(&named);
    }
    Ok(options)
}

/// A mistake is described without the text of its line, which could hold a secret.
fn parse(text: &str) -> Result<cli::Agent, String> {
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("line {}: {}", before.split('\n').count(), error.message())
    })?;
    let definition = cli::Agent::augment_args(clap::Command::new("agent").no_binary_name(true));
    let mut flags = Vec::new();
    for (key, value) in &table {
        let name = key.to_lowercase().replace('_', "-");
        let name = flag_named(&definition, &name)
            .map_err(|hint| format!("there is no key {key}{hint}"))?;
        let own =
            flags_for(name, value).ok_or_else(|| format!("{key} has the wrong kind of value"))?;
        definition
            .clone()
            .try_get_matches_from(&own)
            .map_err(|it| format!("{key}: {}", reason(&it)))?;
        flags.extend(own);
    }
    let matches = definition.try_get_matches_from(flags).map_err(|error| reason(&error))?;
    cli::Agent::from_arg_matches(&matches).map_err(|error| reason(&error))
}

/// The error is a hint at a similar key.
fn flag_named<'a>(definition: &'a clap::Command, key: &str) -> Result<&'a str, String> {
    let names = definition.get_arguments().filter_map(|it| it.get_long());
    let nearest =
        names.filter(|it| !ONLY_FLAGS.contains(it)).min_by_key(|it| strsim::levenshtein(it, key));
    match nearest {
        Some(name) if [key, key.trim_end_matches('s')].contains(&name) => Ok(name),
        Some(name) if strsim::levenshtein(name, key) <= 3 => Err(format!("; did you mean {name}?")),
        _ => Err(String::new()),
    }
}

/// A list repeats the flag, and a table gives it `NAME=VALUE` for each entry.
fn flags_for(name: &str, value: &Value) -> Option<Vec<String>> {
    let plain = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Float(number) => Some(number.to_string()),
        _ => None,
    };
    let flag = |text: String| format!("--{name}={text}");
    match value {
        Value::Boolean(is_on) if name == "all" => {
            Some(Vec::from_iter(is_on.then(|| "--all".into())))
        }
        Value::Array(values) => values.iter().map(|it| plain(it).map(flag)).collect(),
        Value::Table(entries) if name == "label" => {
            entries.iter().map(|(key, it)| Some(flag(format!("{key}={}", plain(it)?)))).collect()
        }
        value => Some(vec![flag(plain(value)?)]),
    }
}

fn reason(error: &clap::Error) -> String {
    let whole = error.to_string();
    let first_paragraph =
        whole.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    let in_one_line = || first_paragraph.split_whitespace().collect::<Vec<_>>().join(" ");
    error.source().map_or_else(in_one_line, ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_flags_in_any_ordinary_spelling() {
        let text = "Max_Overhead = 0.5\r\nfrequency = 19\npid = [7, \"8\"]\nall = false\n[labels]\nrack = 4";
        let options = parse(text).unwrap();
        assert_eq!(options.max_overhead.unwrap().to_string(), "0.5%");
        assert_eq!((options.frequency, options.pid.len()), (Some(19), 2));
        assert_eq!(options.label, [("rack".into(), "4".into())]);
    }

    #[test]
    fn a_mistake_is_named_and_its_line_is_not_quoted() {
        for (text, expected) in [
            ("kep = 1", "did you mean keep?"),
            ("config = 'other.toml'", "there is no key config"),
            ("keep = true", "keep has the wrong kind"),
            ("segment = '2h'", "segment: "),
            ("all = true\nunit = 'db'", "cannot be used with"),
            ("\npush = https://opensesame", "line 2: "),
        ] {
            let mistake = parse(text).err().unwrap();
            assert!(mistake.contains(expected) && !mistake.contains("opensesame"), "{mistake}");
        }
    }
}
