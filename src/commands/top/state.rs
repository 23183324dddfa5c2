//! What `top` shows, and how keys change that.

use std::ops::ControlFlow;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use safeprof_protocol::printable;
use safeprof_recording::{Function, Id, Profile};
use safeprof_report::top::{FunctionRow, Standings, search};
use safeprof_report::{Filter, Selection, number};

use super::feed::Update;

const MAX_SEARCH_BYTES: usize = 200;
const PAGE_ROWS: isize = 15;

/// The latest profile, and the user's place in it.
pub struct State {
    profile: Profile,
    pub standings: Standings,
    pub is_live: bool,
    pub is_frozen: bool,
    pub view: View,
    sorts_by_total: bool,
    pub search: String,
    pub is_typing: bool,
    process: Option<u32>,
    /// The row under the cursor, which it follows from one update to the next. `None` for the first.
    cursor: Option<Subject>,
}

/// One of the three lists.
#[derive(Clone, PartialEq)]
pub enum View {
    Functions,
    Processes,
    /// The callers and callees of a function.
    Around(Name),
}

/// A function's label and module. Its id does not last beyond one profile.
type Name = (String, String);

/// What a row stands for.
#[derive(Clone, PartialEq)]
enum Subject {
    Function(Name),
    Caller(Name),
    Process(u32, String),
}

/// A row of the list, with its texts escaped. One without a subject is a heading or a remark.
pub struct Row {
    pub cells: [String; 5],
    subject: Option<Subject>,
}

impl State {
    pub fn new(Update { profile, is_live }: Update) -> Self {
        Self {
            standings: Standings::new(&profile, &Selection::all(&profile)),
            profile,
            is_live,
            is_frozen: false,
            view: View::Functions,
            sorts_by_total: false,
            search: String::new(),
            is_typing: false,
            process: None,
            cursor: None,
        }
    }

    pub fn update(&mut self, update: Update) {
        (self.profile, self.is_live) = (update.profile, update.is_live);
        self.choose_process(self.process);
    }

    fn choose_process(&mut self, process: Option<u32>) {
        let filter = Filter { pids: Vec::from_iter(process), ..Filter::default() };
        self.process = process;
        self.standings =
            Standings::new(&self.profile, &Selection::narrowed(&self.profile, &filter));
    }

    /// The target, and the figures on the load and on the collection.
    pub fn heading(&self) -> [String; 2] {
        let Standings {
            target,
            length_s,
            busy_cpus,
            samples,
            lost_samples,
            overhead_pct,
            budget_pct,
            ..
        } = &self.standings;
        let state =
            match (self.is_frozen, self.is_live, self.profile.end.map(|end| end.exit_status)) {
                (true, ..) => "frozen".into(),
                (_, true, _) => "live".into(),
                (_, _, Some(Some(status))) => format!("ended with status {status}"),
                (_, _, Some(None)) => "ended".into(),
                (_, _, None) => "the collector has died".into(),
            };
        let only = self.process.map(|pid| format!(", only pid {pid}")).unwrap_or_default();
        let overhead = match overhead_pct.zip(*budget_pct) {
            Some((overhead, budget)) => format!("overhead {overhead:.1}% of {budget}% allowed"),
            None => "overhead unknown".into(),
        };
        let (samples, plural) = (number(*samples as u64), if *samples == 1 { "" } else { "s" });
        let lost = if *lost_samples > 0 {
            format!(", {} lost", number(*lost_samples))
        } else {
            String::new()
        };
        [
            format!("{}{only} ({state})", printable(target)),
            format!(
                "{length_s:.1} s: {busy_cpus:.2} CPUs busy, {samples} sample{plural}{lost}, {overhead}"
            ),
        ]
    }

    pub fn last_warning(&self) -> Option<String> {
        let warning = self.profile.diagnostics.iter().rfind(|it| it.severity != "note")?;
        Some(
            printable(&format!("{}[{}]: {}", warning.severity, warning.code, warning.message))
                .into_owned(),
        )
    }

    pub fn columns(&self, view: &View) -> [&'static str; 5] {
        match view {
            View::Functions if self.sorts_by_total => {
                ["self", "±", "total ↓", "function", "module"]
            }
            View::Functions => ["self ↓", "±", "total", "function", "module"],
            View::Around(_) => ["part", "self", "total", "function", "module"],
            View::Processes => ["share", "CPUs", "pid", "process", "threads"],
        }
    }

    pub fn rows(&self, view: &View) -> Vec<Row> {
        let (Standings { functions, processes, unsampled_pct, .. }, is_found) =
            (&self.standings, search(&self.search));
        match view {
            View::Functions => {
                let mut found: Vec<_> = functions.iter().filter(|it| is_found(&it.name)).collect();
                if self.sorts_by_total {
                    found.sort_by(|a, b| b.total_pct.total_cmp(&a.total_pct));
                }
                let key =
                    |it: &FunctionRow| if self.sorts_by_total { it.total_pct } else { it.own_pct };
                let row = |it: &FunctionRow| {
                    Row::of(
                        it,
                        [percent(it.own_pct), format!("±{:.1}", it.error_pct)],
                        Subject::Function,
                    )
                };
                let mut rows: Vec<_> = found.iter().map(|it| row(it)).collect();
                if *unsampled_pct >= 0.5 && self.search.is_empty() {
                    let at = found.partition_point(|it| key(it) > *unsampled_pct);
                    rows.insert(at, Row::remark(&percent(*unsampled_pct), "[not sampled]"));
                }
                rows
            }
            View::Processes => (processes.iter().filter(|it| is_found(&it.name)))
                .map(|it| Row {
                    cells: [
                        percent(it.share_pct),
                        format!("{:.2}", it.busy_cpus),
                        it.pid.to_string(),
                        printable(&it.name).into(),
                        it.threads.to_string(),
                    ],
                    subject: Some(Subject::Process(it.pid, it.name.clone())),
                })
                .collect(),
            View::Around(name) => self.rows_around(name),
        }
    }

    fn rows_around(&self, (name, module): &Name) -> Vec<Row> {
        let all = &self.standings.functions;
        let Some(function) = all.iter().find(|it| (&it.name, &it.module) == (name, module)) else {
            return vec![Row::remark("", &format!("{} has no samples now", printable(name)))];
        };
        let row = |(id, part): (Id<Function>, f64), subject: fn(Name) -> Subject| match all
            .iter()
            .find(|it| it.id == id)
        {
            Some(it) => Row::of(it, [percent(part), percent(it.own_pct)], subject),
            None => Row::remark(&percent(part), &printable(self.profile.label(id))),
        };
        let [callers, callees] = self.standings.callers_and_callees(&self.profile, function.id);
        let mut rows =
            vec![row((function.id, 100.0), Subject::Function), Row::remark("", "is called by")];
        rows.extend(callers.into_iter().map(|it| row(it, Subject::Caller)));
        rows.push(Row::remark(
            "",
            if callees.is_empty() { "and calls nothing" } else { "and calls" },
        ));
        rows.extend(callees.into_iter().map(|it| row(it, Subject::Function)));
        rows
    }

    /// The index of the row under the cursor.
    pub fn cursor_in(&self, rows: &[Row]) -> Option<usize> {
        let first = || rows.iter().position(|row| row.subject.is_some());
        rows.iter()
            .position(|row| row.subject.is_some() && row.subject == self.cursor)
            .or_else(first)
    }

    pub fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        match key.code {
            _ if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => {}
            KeyCode::Char(letter) if self.is_typing => {
                self.search.extend((self.search.len() < MAX_SEARCH_BYTES).then_some(letter))
            }
            KeyCode::Backspace if self.is_typing => self.is_typing = self.search.pop().is_some(),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Char('q' | 'Q') => return ControlFlow::Break(()),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-PAGE_ROWS),
            KeyCode::PageDown => self.step(PAGE_ROWS),
            KeyCode::Home => self.cursor = None,
            KeyCode::End => self.step(isize::MAX),
            KeyCode::Enter | KeyCode::Right => self.enter(),
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => self.back(),
            KeyCode::Char('s' | 'S') => {
                (self.sorts_by_total, self.cursor) = (!self.sorts_by_total, None)
            }
            KeyCode::Char('p' | 'P') | KeyCode::Tab => {
                self.view =
                    if self.view == View::Processes { View::Functions } else { View::Processes };
                self.search.clear();
            }
            KeyCode::Char('/') => {
                self.view =
                    if self.view == View::Processes { View::Processes } else { View::Functions };
                (self.is_typing, self.search) = (true, String::new());
            }
            KeyCode::Char(' ') => self.is_frozen = !self.is_frozen,
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn step(&mut self, distance: isize) {
        let mut rows = self.rows(&self.view);
        rows.retain(|row| row.subject.is_some());
        let at = self.cursor_in(&rows).unwrap_or(0).saturating_add_signed(distance);
        self.cursor = rows.get(at).or(rows.last()).and_then(|row| row.subject.clone());
    }

    fn enter(&mut self) {
        let mut rows = self.rows(&self.view);
        match self.cursor_in(&rows).and_then(|at| rows.swap_remove(at).subject) {
            Some(Subject::Function(name) | Subject::Caller(name)) => {
                (self.cursor, self.view) =
                    (Some(Subject::Function(name.clone())), View::Around(name));
            }
            Some(Subject::Process(pid, _)) => {
                self.choose_process(Some(pid));
                (self.view, self.search) = (View::Functions, String::new());
            }
            None => {}
        }
    }

    /// Undoes one thing: the view, the search, or the choice of a process.
    fn back(&mut self) {
        if self.view != View::Functions && !self.is_typing {
            self.view = View::Functions;
        } else if self.is_typing || !self.search.is_empty() {
            (self.is_typing, self.search) = (false, String::new());
        } else {
            self.choose_process(None);
        }
    }
}

impl Row {
    fn of(
        function: &FunctionRow,
        [first, second]: [String; 2],
        subject: fn(Name) -> Subject,
    ) -> Self {
        let FunctionRow { name, module, total_pct, .. } = function;
        let cells =
            [first, second, percent(*total_pct), printable(name).into(), printable(module).into()];
        Self { cells, subject: Some(subject((name.clone(), module.clone()))) }
    }

    fn remark(share: &str, text: &str) -> Self {
        Self { cells: [share, "", "", text, ""].map(Into::into), subject: None }
    }

    pub fn is_remark(&self) -> bool {
        self.subject.is_none()
    }
}

fn percent(value: f64) -> String {
    format!("{value:.1}%")
}
