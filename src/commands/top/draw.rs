//! Lays `top` out on the screen.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Row, Table, TableState};
use safeprof_protocol::printable;
use safeprof_report::fit;

use super::state::{State, View};

const NUMBER_COLUMNS: u16 = 7;
const MODULE_COLUMNS: u16 = 20;

pub fn screen(frame: &mut Frame, state: &State) {
    let [subject, figures] = state.heading();
    let warning = state.last_warning().map(|it| Line::from(it).bold());
    let [top, list, notice, bottom] = frame.area().layout(&Layout::vertical([
        Constraint::Length(2),
        Constraint::Fill(1),
        Constraint::Length(warning.is_some().into()),
        Constraint::Length(1),
    ]));
    let subject = Line::from(fit(&subject, top.width.into())).bold();
    frame.render_widget(Text::from(vec![subject, figures.into()]), top);
    frame.render_widget(warning.unwrap_or_default(), notice);
    frame.render_widget(Line::from(keys(state)).dim(), bottom);

    let module_columns = MODULE_COLUMNS.min(list.width / 5);
    let name_columns = list.width.saturating_sub(3 * (NUMBER_COLUMNS + 2) + module_columns + 2);
    let row = |[first, second, third, name, module]: [&str; 5]| {
        let numbers = [first, second, third].map(|it| Line::from(it.to_owned()).right_aligned());
        let names = [(name, name_columns), (module, module_columns)]
            .map(|(it, columns)| fit(it, columns.into()).into());
        Row::new(numbers.into_iter().chain(names))
    };
    // Only the visible rows are made, since there may be tens of thousands.
    let all = state.rows(&state.view);
    let (cursor, height) =
        (state.cursor_in(&all), usize::from(list.height.saturating_sub(1)).max(1));
    let first = cursor.map_or(0, |at| at / height * height);
    let rows = all.iter().skip(first).take(height).map(|it| {
        row(it.cells.each_ref().map(String::as_str)).style(if it.is_remark() {
            Style::new().dim()
        } else {
            Style::new()
        })
    });
    let widths = [NUMBER_COLUMNS, NUMBER_COLUMNS, NUMBER_COLUMNS, name_columns, module_columns];
    let table = Table::new(rows, widths.map(Constraint::Length))
        .header(row(state.columns(&state.view)).underlined())
        .column_spacing(2)
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(
        table,
        list,
        &mut TableState::new().with_selected(cursor.map(|at| at - first)),
    );
}

fn keys(state: &State) -> String {
    let search = printable(&state.search);
    match state.view {
        _ if state.is_typing => format!("/{search}▏  Enter keep  Esc clear"),
        View::Around(_) => "Enter follow  Esc back  Space freeze  q quit".into(),
        _ if !search.is_empty() => {
            format!("Only names with {search}.  Esc clear  Enter open  q quit")
        }
        View::Processes => {
            "Enter only this process  / search  p functions  Space freeze  q quit".into()
        }
        View::Functions => {
            "Enter callers  s sort  / search  p processes  Esc all  Space freeze  q quit".into()
        }
    }
}
