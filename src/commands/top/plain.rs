//! The tables that `top` prints where there is no screen, and when its target has ended.

use safeprof_report::{fit, pad};

use super::state::{State, View};

const MAX_FUNCTIONS: usize = 20;
const MAX_PROCESSES: usize = 5;
const NAME_COLUMNS: usize = 50;
const MODULE_COLUMNS: usize = 20;

pub fn table(state: &State) -> String {
    let line = |[first, second, third, name, module]: [&str; 5]| {
        let (name, module) = (fit(name, NAME_COLUMNS), fit(module, MODULE_COLUMNS));
        let line =
            format!("{first:>7}  {second:>7}  {third:>7}  {}  {module}", pad(&name, NAME_COLUMNS));
        line.trim_end().to_owned()
    };
    let mut lines = Vec::from(state.heading());
    for (view, most) in [(View::Functions, MAX_FUNCTIONS), (View::Processes, MAX_PROCESSES)] {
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
