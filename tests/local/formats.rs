//! Files of released formats, which every later version must read whole. Never change them.

use serde_json::Value;

use crate::harness::Scene;

/// Whether `new` has all that `old` has. Only fields, and diagnostics at the end, may be added.
pub fn keeps(new: &Value, old: &Value, place: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => old.iter().for_each(|(key, old)| {
            let new = new.get(key).unwrap_or_else(|| panic!("{place}/{key} is gone"));
            keeps(new, old, &format!("{place}/{key}"));
        }),
        (Value::Array(new), Value::Array(old))
            if new.len() == old.len() || place == "/diagnostics" && new.len() > old.len() =>
        {
            new.iter().zip(old).for_each(|(new, old)| keeps(new, old, place));
        }
        _ => assert_eq!(new, old, "{place}"),
    }
}

#[test]
fn the_first_recording_gives_all_of_the_first_json_report() {
    let scene = Scene::with(&[]);
    scene.write("safeprof.data", include_bytes!("../formats/recording-1.data"));
    let report = scene.json("safeprof report --format json --show-arguments");
    assert!(report.is_complete() && report.number("/damaged_bytes") == 0.0, "{report}");
    keeps(&report.0, &serde_json::from_str(include_str!("../formats/report-1.json")).unwrap(), "");
}

#[test]
fn the_first_policy_is_sound() {
    let scene = Scene::with(&[]);
    scene.write("policy.toml", include_str!("../formats/policy-1.toml"));
    scene.run("safeprof policy check policy.toml").exited(0);
}
