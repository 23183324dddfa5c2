//! Tests of the findings, on both sides of their thresholds.

use safeprof_recording::records::Activity::Sampling;
use safeprof_recording::records::{Disk, Measure, Resident, Throttling};

use crate::recorder::{MS, Recorder};

/// Three seconds with a flat profile, in each of which `add` has its turn.
fn three_seconds(analyses: &[&str], add: impl Fn(&mut Recorder, u64)) -> Vec<String> {
    let mut recorder = Recorder::new();
    recorder.analyses(analyses);
    for second in 0..3 {
        recorder.second(Sampling, 1000);
        for name in ["a", "b", "c", "d", "e"] {
            recorder.samples(200, &format!("app/main/{name}"));
        }
        add(&mut recorder, second);
    }
    let text = |finding: &serde_json::Value| finding["text"].as_str().unwrap().to_owned();
    recorder.json()["findings"].as_array().unwrap().iter().map(text).collect()
}

#[test]
fn memory_that_keeps_growing_is_a_finding_and_that_of_a_start_is_not() {
    let found = three_seconds(&["cpu", "memory"], |recorder, second| {
        recorder.samples(0, "app/main/leak").event(Measure::Faulted, 4 << 20);
        recorder
            .samples(0, "app/main/load")
            .event(Measure::Faulted, if second == 0 { 1 << 30 } else { 1 });
        let (time_ns, bytes) = (second * 1000 * MS + MS, (1 << 30) + (second + 1) * (4 << 20));
        let resident = Resident { time_ns, pid: 103, bytes, ..Resident::default() };
        recorder.analyses(&["cpu", "memory"]).residents.push(resident);
    });
    assert_eq!(found, ["The memory of leak keeps growing: it has kept 12.0M, at 4.0M a second."]);
}

#[test]
fn a_lock_is_a_finding_and_a_longer_wait_for_work_is_not() {
    let found = three_seconds(&["cpu", "wait"], |recorder, _| {
        recorder.samples(0, "pool/serve/pthread_cond_wait").event(Measure::Lock, 900 * MS);
        recorder.samples(0, "timer/tick/nanosleep").event(Measure::Sleeping, 999 * MS);
        recorder.samples(0, "app/main/commit").event(Measure::Lock, 200 * MS);
        recorder.samples(0, "app/main/log").event(Measure::Lock, 50 * MS);
    });
    assert_eq!(found, ["commit waits for a lock for 0.60 s, which is 20% of the run."]);
}

#[test]
fn a_limit_is_a_finding_only_if_it_often_holds_the_target_back() {
    let found = |throttled_periods| {
        three_seconds(&["cpu"], |recorder, _| {
            recorder.analyses(&["cpu"]).throttling.push(Throttling {
                cgroup: "/sys/fs/cgroup/db".into(),
                limit_millicpus: 1500,
                periods: 100,
                throttled_periods,
                throttled_ns: throttled_periods * 10 * MS,
                time_ns: 0,
            });
        })
    };
    assert!(found(9).is_empty());
    assert!(
        found(50)[0].ends_with("its limit of 1.5 CPUs in 50% of its periods, for 1.50 s in all.")
    );
}

#[test]
fn a_wait_for_a_cpu_is_a_finding_from_a_quarter_of_the_cpu_time() {
    let found = |ms| {
        three_seconds(&["cpu", "wait"], |recorder, _| {
            recorder.samples(0, "app/main/a").event(Measure::Runnable, ms * MS);
        })
    };
    assert!(found(240).is_empty());
    assert_eq!(found(500), ["Threads wait 1.50 s for a CPU, and run for 3.00 s."]);
}

#[test]
fn a_disk_is_a_finding_only_if_it_is_nearly_always_busy() {
    let found = |ms| {
        three_seconds(&["cpu", "io"], |recorder, second| {
            let (time_ns, length_ns, busy_ns) = ((second + 1) * 1000 * MS, 1000 * MS, ms * MS);
            let disk = Disk { name: "vda".into(), time_ns, length_ns, busy_ns, ..Disk::default() };
            recorder.analyses(&["cpu", "io"]).disks.push(disk);
        })
    };
    assert!(found(790).is_empty());
    assert!(found(900)[0].starts_with("The disk vda is busy for 90% of the run"));
}

#[test]
fn the_kernel_is_a_finding_from_half_of_the_time() {
    let found = |each| {
        three_seconds(&["cpu"], |recorder, _| {
            for name in ["v", "w", "x", "y", "z"] {
                recorder.samples(each, &format!("app/main/kernel:{name}"));
            }
        })
    };
    assert!(found(190).is_empty());
    assert_eq!(found(300), ["The kernel takes 60% of the CPU time."]);
}

#[test]
fn an_idle_cpu_is_no_finding() {
    let found = three_seconds(&["cpu"], |recorder, _| {
        recorder.samples(3000, "swapper/kernel:default_idle_call");
        recorder.batch.threads.last_mut().unwrap().tid = 0;
    });
    assert!(found.is_empty(), "{found:?}");
}
