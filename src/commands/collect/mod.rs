//! `safeprof collect`: runs one collection, and shows it on the terminal.

mod crash_summary;

use std::path::Path;
use std::sync::Arc;

use safeprof_policy::controller::is_within_allowance;
use safeprof_policy::units::format_size;
use safeprof_protocol::{Diagnostic, printable};

use crate::collection::{self, Config, Event, Progress, Summary};
use crate::host::kernel::Kernel;
use crate::launch::{Exit, Launcher};
use crate::output::{Kind, check_extension};
use crate::{cli, console, shell};

pub fn run(options: &cli::Collect) -> Result<Exit, Diagnostic> {
    console::set_verbosity(options.verbosity.quiet, options.verbosity.verbose);
    Kernel::running().check_age()?;
    check_extension(&options.output, Kind::Recording)?;
    let config = options.config();
    let launcher =
        Launcher::start(config.command(), options.sampling.user.as_deref(), config.own_cpus())?;
    let status_line = Arc::clone(&launcher.status_line);
    collection::run(&config, Some(launcher), &mut |event: Event| match event {
        Event::Diagnostic(diagnostic) => console::diagnose(diagnostic),
        Event::Progress(progress) => {
            let (state, size) = (progress.state, format_size(progress.size_bytes));
            status_line.show(&format!(" safeprof {state}: {}, {size} ", describe(&progress)));
        }
        Event::SamplingStarted(_) | Event::Stopping(_) => {}
        Event::SamplingEnded => status_line.hide(),
        Event::Recorded(summary) => sum_up(&summary, &config),
    })
}

fn sum_up(Summary { path, progress, has_crashes, command_runs_on }: &Summary, config: &Config) {
    if *has_crashes && !console::is_quiet() {
        crash_summary::lines(path, config.max_memory_bytes).iter().for_each(console::say);
    }
    console::say(format_args!(
        "safeprof: {}; wrote {} ({}){}",
        describe(progress),
        printable(&path.to_string_lossy()),
        format_size(progress.size_bytes),
        if *command_runs_on { "; the command runs on" } else { "" },
    ));
    console::say(format_args!("next: {}", report_command(path)));
}

/// Such as "4.0 s, 3990 samples, overhead 1.2% of 5% allowed".
fn describe(progress: &Progress) -> String {
    let Progress { elapsed, samples, samples_cpu, cost, overhead_pct, budget, .. } = *progress;
    let unit = if samples_cpu { "sample" } else { "event" };
    let plural = if samples == 1 { "" } else { "s" };
    let cost = cost.as_secs_f64();
    let overhead = if is_within_allowance(overhead_pct, 100.0 * budget.fraction(), cost) {
        format!("{:.0} ms, within the start-up allowance", (cost * 1e3).ceil())
    } else {
        format!("{overhead_pct:.1}% of {budget} allowed")
    };
    format!("{:.1} s, {samples} {unit}{plural}, overhead {overhead}", elapsed.as_secs_f64())
}

fn report_command(file: &Path) -> String {
    if file == Path::new(cli::DEFAULT_RECORDING) {
        return "safeprof report".into();
    }
    let is_like_a_flag = file.as_os_str().as_encoded_bytes().starts_with(b"-");
    let file = if is_like_a_flag { Path::new(".").join(file) } else { file.into() };
    format!("safeprof report {}", shell::quoted([file]))
}
