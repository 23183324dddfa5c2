//! The tables that `top` prints where there is no screen, and when its target has ended.

use std::io;

use rustix::termios::tcgetwinsize;
use safeprof_report::{fit, pad};

use super::state::{State, View};

const MAX_FUNCTIONS: usize = 20;
const MAX_PROCESSES: usize = 5;
const MIN_FUNCTIONS: usize = 3;
/// The heading, the names of both lists' columns, and the empty line at the end.
const FIXED_LINES: usize = 5;
const MAX_NAME_COLUMNS: usize = 50;
const MIN_NAME_COLUMNS: usize = 20;
const MODULE_COLUMNS: usize = 20;
/// The three figures, the module, and the gaps.
const FIXED_COLUMNS: usize = 3 * 9 + 2 + MODULE_COLUMNS;

/// On a terminal, a table takes two thirds of the window at most. That keeps its heading in view,
/// and the last of what the command wrote.
pub fn table(state: &State) -> String {
    let window = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 0);
    let (lines, columns) = window.map_or((usize::MAX, usize::MAX), |size| {
        (usize::from(size.ws_row) * 2 / 3, usize::from(size.ws_col))
    });
    let room = lines.saturating_sub(FIXED_LINES);
    let processes = state.standings.processes.len().min((room / 3).clamp(1, MAX_PROCESSES));
    let functions = room.saturating_sub(processes).clamp(MIN_FUNCTIONS, MAX_FUNCTIONS);
    let width = columns.saturating_sub(FIXED_COLUMNS).clamp(MIN_NAME_COLUMNS, MAX_NAME_COLUMNS);

    let line = |[first, second, third, name, module]: [&str; 5]| {
        let (name, module) = (fit(name, width), fit(module, MODULE_COLUMNS));
        format!("{first:>7}  {second:>7}  {third:>7}  {}  {module}", pad(&name, width))
            .trim_end()
            .to_owned()
    };
    let mut lines = Vec::from(state.heading());
    for (view, most) in [(View::Functions, functions), (View::Processes, processes)] {
        lines.push(line(state.columns(&view)));
        lines.extend(
            state
                .rows(&view)
                .iter()
                .take(most)
                .map(|row| line(row.cells.each_ref().map(String::as_str))),
        );
    }
    lines.join("\n") + "\n\n"
}
