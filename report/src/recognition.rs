//! Recognizes the reports that this crate writes by their first bytes.

use crate::Analysis;

/// Whether `head` starts a report in text, Markdown, JSON, HTML, SVG, folded or Firefox Profiler format.
pub fn is_report(head: &str) -> bool {
    let first_line = head.lines().next().unwrap_or_default();
    let is_comparison = Analysis::ALL.iter().any(|it| {
        let rest = first_line
            .trim_start_matches("### ")
            .strip_prefix(it.describe().subject)
            .unwrap_or_default();
        [", in total", ", for each second", ", as a share"]
            .iter()
            .any(|basis| rest.starts_with(basis))
    });
    let is_folded = |line: &str| {
        line.rsplit_once(' ')
            .is_some_and(|(stack, weight)| stack.contains(';') && weight.parse::<u64>().is_ok())
    };
    is_comparison
        || ["Profile of ", "{\n  \"schema\": 1,\n  \"complete\": ", "{\n  \"analysis\": \""]
            .iter()
            .any(|it| head.starts_with(it))
        || head.starts_with("<!doctype html>") && head.contains(" · safeprof</title>")
        || first_line.starts_with("<svg ")
            && first_line.ends_with(r##" font-size="11" fill="#1c2128">"##)
        || head.starts_with("{\"") && first_line.contains("\"preprocessedProfileVersion\":")
        || is_folded(first_line) && head.lines().rev().skip(1).all(is_folded)
}

/// Whether the decompressed `head` starts one of our pprof exports. These begin with a sample's
/// locations or, if there are no samples, with the sample type.
pub fn is_pprof(head: &[u8]) -> bool {
    matches!(head, [0x12, _, 0x0a, ..] | [0x12, 0x80..=0xff, _, 0x0a, ..] | [0x0a, 4, 0x08, ..])
}
