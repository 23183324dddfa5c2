//! Formats a comparison as GitHub-flavoured Markdown, for a comment on a pull request.

use std::io::{self, Write};

use super::Diff;
use super::table::{HEADINGS, Section};
use crate::layout::fit;

/// A comment on GitHub may have 65,536 characters.
const MAX_ROWS: usize = 15;
const MAX_NAME_WIDTH: usize = 120;

pub fn write(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "### {}\n", diff.title())?;
    for (label, text) in diff.facts(code) {
        writeln!(out, "- **{label}:** {text}")?;
    }
    for Section { heading, rows, rest } in diff.sections(MAX_ROWS) {
        writeln!(out, "\n<details><summary>{heading}: {rest}</summary>\n")?;
        writeln!(out, "| {} |\n|--:|--:|--:|--:|--:|:--|:--|", HEADINGS.join(" | "))?;
        for (name, change) in rows {
            let name = code(name).replace('|', "\\|");
            writeln!(out, "| {} |", diff.cells(&name, &change).join(" | "))?;
        }
        writeln!(out, "\n</details>")?;
    }
    Ok(())
}

/// A code span, in which a name can be no markup, link or mention.
fn code(name: &str) -> String {
    let name = fit(name, MAX_NAME_WIDTH);
    let longest_run = name.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    format!("{fence} {name} {fence}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_code_span() {
        assert_eq!(code("<b>@admin</b>"), "` <b>@admin</b> `");
        assert_eq!(code("a`` [b](c)"), "``` a`` [b](c) ```");
        assert!(!code("a\n# b").contains('\n'));
    }
}
