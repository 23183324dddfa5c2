//! Tests of the analyses' formulas, on counts with known answers.

use safeprof_recording::records::Activity::{Sampling, Shed};
use safeprof_recording::records::{Count, Measure, Probe, Resident};
use safeprof_report::{Filter, Format, Selection, render};
use serde_json::json;

use crate::recorder::{MS, Recorder, read};

/// Counters that each ran for `running_ms` out of one second.
fn counts(pmu: &str, running_ms: u64, values: &[(&str, u64)]) -> Vec<Count> {
    let count = |&(counter, value): &(&str, u64)| Count {
        pmu: pmu.into(),
        counter: counter.into(),
        probe: 0,
        value,
        running_ns: running_ms * MS,
        cpu_ns: 1000 * MS,
    };
    values.iter().map(count).collect()
}

#[test]
fn two_kinds_of_core_are_both_reported_and_scaled_for_the_turns_that_counters_take() {
    let mut recorder = Recorder::new();
    recorder
        .second(Sampling, 1000)
        .samples(0, "app/main/fast")
        .event(Measure::Cycles, 1)
        .event(Measure::Instructions, 9);
    recorder.samples(0, "app/main/slow").event(Measure::Cycles, 3).event(Measure::Instructions, 3);
    let metrics = [
        ("topdown-retiring", 40),
        ("topdown-bad-spec", 10),
        ("topdown-fe-bound", 20),
        ("topdown-be-bound", 30),
    ];
    recorder.analyses(&["microarch"]).counts = [
        counts("cpu_core", 1000, &[("cpu-cycles", 3000)]),
        counts("cpu_core", 250, &[("instructions", 1875)]),
        counts("cpu_core", 500, &metrics),
        counts("cpu_atom", 1000, &[("cpu-cycles", 1000), ("instructions", 500)]),
    ]
    .concat();

    let found = &recorder.json()["microarch"];
    let [small, big] = [0, 1].map(|at| &found["cores"][at]);
    assert_eq!(
        [&small["pmu"], &small["ipc"], &small["top_down"]],
        [&json!("cpu_atom"), &json!(0.5), &json!(null)]
    );
    assert_eq!(
        [&big["instructions"], &big["ipc"], &big["counted_pct"]],
        [&json!(7500), &json!(2.5), &json!(25.0)]
    );
    assert_eq!(
        big["top_down"],
        json!({"retiring_pct": 40.0, "bad_speculation_pct": 10.0, "front_end_pct": 20.0, "back_end_pct": 30.0})
    );
    let slow = json!({"name": "slow", "module": "app", "cycles": 3000, "instructions": 2000, "cache_misses": null, "branch_misses": null, "ipc": 0.667});
    assert_eq!([&found["functions"][0], &found["functions"][1]["ipc"]], [&slow, &json!(6.0)]);
    let text = recorder.report(Format::Text);
    assert!(
        ["on cpu_atom", "on cpu_core", "40% retiring", "not counted here"]
            .iter()
            .all(|it| text.contains(it)),
        "{text}"
    );
}

#[test]
fn an_older_cores_split_is_derived_from_its_slots() {
    let mut recorder = Recorder::new();
    let slots = [
        ("topdown-total-slots", 1000),
        ("topdown-slots-issued", 450),
        ("topdown-slots-retired", 400),
        ("topdown-fetch-bubbles", 200),
        ("topdown-recovery-bubbles", 30),
    ];
    recorder.second(Sampling, 1000).analyses(&["microarch"]).counts = counts("cpu", 1000, &slots);
    let expected = json!({"retiring_pct": 40.0, "bad_speculation_pct": 8.0, "front_end_pct": 20.0, "back_end_pct": 32.0});
    assert_eq!(recorder.json()["microarch"]["cores"][0]["top_down"], expected);
}

#[test]
fn calls_are_exact_without_gaps_and_otherwise_marked() {
    let calls = |has_gap, is_late, probe_cost_ns| {
        let mut recorder = Recorder::new();
        recorder.second(Sampling, 1000).samples(100, "app/main/tick");
        if has_gap {
            recorder.second(Shed, 0);
        }
        let readings = recorder.analyses(&["cpu", "calls"]);
        readings.probes.push(Probe {
            id: 1,
            module: "app".into(),
            function: "tick".into(),
            address: 0x100,
            is_late,
        });
        readings.counts.push(Count { probe: 1, value: 1000, ..Count::default() });
        recorder.chunk.start.as_mut().unwrap().probe_cost_ns = probe_cost_ns;
        let found = recorder.json()["calls"][0].clone();
        assert_eq!([&found["calls"], &found["per_call_s"]], [&json!(1000), &json!(1e-4)]);
        json!([found["exact"], found["estimate"]])
    };
    assert_eq!(calls(false, false, 0), json!([true, null]));
    assert_eq!(calls(false, true, 0), json!([false, null]));
    assert_eq!(calls(true, false, MS / 2), json!([false, 3000]));
    assert_eq!(calls(true, false, MS), json!([false, null]));
}

#[test]
fn faults_at_ever_new_addresses_are_churn_while_the_resident_size_stands_still() {
    let mut recorder = Recorder::new();
    recorder.second(Sampling, 1000).samples(0, "app/main/grow").event(Measure::Faulted, 1000);
    recorder.second(Sampling, 500).samples(0, "app/main/wander").event(Measure::Faulted, 1000);
    recorder.analyses(&["memory"]).residents = residents(&[(1, 10), (300, 1010), (1200, 1050)]);
    let stacks = json!([
        {"frames": ["main", "wander"], "faulted_bytes": 2000, "margin_bytes": 2771, "growth_bytes": 40, "verdict": "churn"},
        {"frames": ["main", "grow"], "faulted_bytes": 1000, "margin_bytes": 0, "growth_bytes": 1000, "verdict": "growth"},
    ]);
    assert_eq!(recorder.json()["memory"]["stacks"], stacks);
    assert_eq!(recorder.report(Format::Folded), "app;main;grow 1000\napp;main;wander 2000\n");
}

#[test]
fn growth_that_either_of_two_stacks_may_hold_is_given_to_neither() {
    const MB: u64 = 1 << 20;
    let verdicts = |resident_mb: u64| {
        let mut recorder = Recorder::new();
        recorder.second(Sampling, 1000);
        for (function, megabytes) in [("large", 900), ("small", 100)] {
            recorder.samples(1, &format!("app/main/{function}"));
            recorder.event(Measure::Faulted, megabytes * MB);
        }
        recorder.analyses(&["memory"]).residents = residents(&[(1, MB), (900, resident_mb * MB)]);
        let memory = &recorder.json()["memory"];
        assert_eq!(memory["growth_bytes"], resident_mb * MB);
        let verdict = |at: usize| memory["stacks"][at]["verdict"].as_str().unwrap().to_owned();
        format!(
            "{} {} {}",
            verdict(0),
            verdict(1),
            memory["unattributed_bytes"].as_u64().unwrap() / MB
        )
    };
    assert_eq!(verdicts(1000), "growth growth 0");
    assert_eq!(verdicts(100), "churn unclear 100");
    assert_eq!(verdicts(1), "churn churn 1");
}

/// Readings of the resident size of `app`, each a time in milliseconds and a number of bytes.
fn residents(sizes: &[(u64, u64)]) -> Vec<Resident> {
    let size = |&(ms, bytes): &(u64, u64)| Resident {
        pid: 103,
        time_ns: ms * MS,
        bytes,
        ..Resident::default()
    };
    sizes.iter().map(size).collect()
}

#[test]
fn a_rise_that_came_while_sampling_was_off_stays_and_makes_no_keeper_churn() {
    let mut recorder = Recorder::new();
    recorder.second(Sampling, 100).samples(0, "app/main/keep").event(Measure::Faulted, 200);
    for _ in 0..3 {
        recorder.second(Sampling, 100).samples(0, "app/main/churn");
        recorder.event(Measure::Faulted, 300).event(Measure::Released, 300);
    }
    let sizes: Vec<_> = (1..=20).map(|step| (200 * step, 40 * step)).collect();
    recorder.analyses(&["memory"]).residents = residents(&sizes);
    let memory = &recorder.json()["memory"];
    assert_eq!(memory["growth_bytes"], 800, "{memory}");
    let verdicts = |list: &str, key: &str, names: [serde_json::Value; 2]| {
        let all = memory[list].as_array().unwrap();
        names.map(|name| all.iter().find(|it| it[key] == name).unwrap()["verdict"].clone())
    };
    let (functions, stacks) = (["keep", "churn"], [["main", "keep"], ["main", "churn"]]);
    assert_eq!(verdicts("functions", "name", functions.map(Into::into)), ["unclear", "churn"]);
    assert_eq!(verdicts("stacks", "frames", stacks.map(Into::into)), ["unclear", "churn"]);
}

#[test]
fn what_was_resident_at_the_first_reading_is_no_growth() {
    let mut recorder = Recorder::new();
    recorder.second(Sampling, 100).samples(0, "app/main/start").event(Measure::Faulted, 1);
    recorder.second(Sampling, 100).samples(0, "app/main/wander").event(Measure::Faulted, 900);
    let mut sizes = residents(&[(1, 5000), (1900, 5000)]);
    sizes.iter_mut().for_each(|it| it.faults = 1);
    recorder.analyses(&["memory"]).residents = sizes;
    assert_eq!(recorder.json()["memory"]["growth_bytes"], 10);
}

#[test]
fn a_filter_gives_no_stack_the_growth_of_another() {
    let mut recorder = Recorder::new();
    recorder.second(Sampling, 1000).samples(0, "app/main/keep").event(Measure::Faulted, 1000);
    recorder.second(Sampling, 1000).samples(0, "app/main/mixed");
    recorder.event(Measure::Faulted, 1000).event(Measure::Released, 300);
    recorder.second(Sampling, 1000).samples(0, "app/main/either").event(Measure::Faulted, 900);
    recorder.samples(0, "app/main/or").event(Measure::Faulted, 900);
    let sizes = [(1, 1), (300, 1000), (1700, 1000), (1800, 1000), (2300, 1500)];
    recorder.analyses(&["memory"]).residents = residents(&sizes);
    let profile = read(&recorder.chunks());
    let growth = |function: &str| {
        let (filter, mut out) =
            (Filter { focus: Some(function.into()), ..Filter::default() }, vec![]);
        render(&profile, &Selection::narrowed(&profile, &filter), Format::Json, &mut out).unwrap();
        let memory = &serde_json::from_slice::<serde_json::Value>(&out).unwrap()["memory"];
        format!("{} {}", memory["growth_bytes"], memory["verdict"].as_str().unwrap())
    };
    assert_eq!(["keep", "mixed", "either"].map(growth), ["1000 growth", "0 churn", "0 unclear"]);
}
