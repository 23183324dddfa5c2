use std::io::Read;

use prost::Message;
use safeprof_recording::framing::CHUNK_MARKER;
use safeprof_recording::records::*;

use super::recorder::Recorder;
use super::{example, save, scene_with};
use crate::harness::Scene;

const SECRET: &str = "hush";

/// The example, with a secret in every text that a recording has.
fn full_of_secrets() -> Recorder {
    let secret = || format!("{SECRET}-hush");
    let mut recorder = example();
    recorder.batch.strings.iter_mut().for_each(|text| text.insert_str(0, SECRET));
    recorder.batch.modules = ["/home/hush/bin/hush", "/usr/lib/hush/hush.so"]
        .map(|path| Module { path: path.into(), build_id: secret().into(), modified_ns: 0 })
        .into();
    *recorder.analyses(&["cpu", "wait", "io", "memory", "microarch", "calls", SECRET]) = Readings {
        residents: vec![Resident { name: secret(), bytes: 1, ..Resident::default() }],
        traffic: vec![Traffic { name: secret(), is_target: true, ..Traffic::default() }],
        disks: vec![Disk { name: secret(), ..Disk::default() }],
        latencies: Vec::new(),
        throttling: vec![Throttling { cgroup: secret(), ..Throttling::default() }],
        counts: vec![
            Count { pmu: secret(), counter: secret(), ..Count::default() },
            Count { probe: 1, value: 1000, ..Count::default() },
        ],
        probes: vec![Probe {
            id: 1,
            module: SECRET.into(),
            function: "hushparse".into(),
            address: 99,
            is_late: false,
        }],
    };
    let start = recorder.chunk.start.as_mut().unwrap();
    start.target = "/home/hush/bin/hush --password=hush 'hush hush' hush@hush.example".into();
    start.kernel = "6.12.0-3-hush-amd64".into();
    let Start { safeprof_version, architecture, event, scope, level, crash_source, .. } = start;
    [safeprof_version, architecture, event, scope, level, crash_source]
        .into_iter()
        .for_each(|it| *it = secret());
    let crash =
        Crash { process: secret(), earlier_name: secret(), signal: secret(), ..Crash::default() };
    recorder.chunk.crashes.push(crash);
    recorder.chunk.diagnostics.extend(["target-idle".into(), secret()].map(|code| Diagnostic {
        time_ns: 0,
        severity: secret(),
        code,
        message: secret(),
        cause: secret(),
        fix: secret(),
    }));
    recorder
}

/// What a later version might add to a chunk.
#[derive(Message)]
struct Later {
    #[prost(string, tag = "99")]
    text: String,
}

fn framed(plain: &[u8]) -> Vec<u8> {
    let body = zstd::encode_all(plain, 1).unwrap();
    let lengths = [body.len(), plain.len()].map(|length| (length as u32).to_le_bytes()).concat();
    let mut sum = flate2::Crc::new();
    sum.update(&[&lengths[..], &body].concat());
    [&CHUNK_MARKER[..], &lengths, &sum.sum().to_le_bytes(), &body].concat()
}

/// A recording's chunks, unpacked without safeprof's reader.
fn plain_text(recording: &[u8]) -> String {
    let (mut rest, mut plain) = (&recording[12..], Vec::new());
    while !rest.is_empty() {
        let stored = u32::from_le_bytes(rest[4..8].try_into().unwrap()) as usize;
        plain.extend(zstd::decode_all(&rest[16..16 + stored]).unwrap());
        rest = &rest[16 + stored..];
    }
    String::from_utf8_lossy(&plain).into()
}

/// Every byte of the default bundle: the archive with its headers, and the recording's chunks.
fn unpacked(scene: &Scene) -> String {
    let mut archive = Vec::new();
    flate2::read::GzDecoder::new(&scene.read("safeprof-bundle.tar.gz")[..])
        .read_to_end(&mut archive)
        .unwrap();
    scene.run("tar -xf safeprof-bundle.tar.gz").exited(0);
    plain_text(&scene.read("safeprof-bundle/safeprof.data")) + &String::from_utf8_lossy(&archive)
}

#[test]
fn no_planted_secret_is_in_the_bundle() {
    let scene = scene_with(&full_of_secrets());
    let later = framed(&Later { text: SECRET.into() }.encode_to_vec());
    let recording = [scene.read("safeprof.data"), later].concat();
    assert!(plain_text(&recording).matches(SECRET).count() > 60);
    scene.write("hush.data", [&recording[..], b"torn hush"].concat());

    let listing = scene.run("USER=hush HOSTNAME=hush safeprof bundle hush.data").exited(0).stdout;
    let all = unpacked(&scene);
    assert!(!all.contains(SECRET), "{all}");
    assert!(all.contains("[target-idle]") && all.contains("[recording-damaged]"), "{all}");
    let files = scene.run("ls safeprof-bundle").stdout;
    assert_eq!(files, "README.txt\ndiagnostics.txt\ndoctor.json\nsafeprof.data\n");
    assert!(files.lines().all(|file| listing.contains(file)), "{listing}");
    assert!(!scene.json("cat safeprof-bundle/doctor.json").list("checks").is_empty());
}

#[test]
fn report_opens_a_bundle_and_finds_the_same_profile_under_stable_names() {
    let scene = scene_with(&full_of_secrets());
    let original = scene.report();
    let redacted =
        scene.json("safeprof bundle -o a.tgz >&2 && safeprof report a.tgz --format json");
    for pointer in [
        "/functions/0/self_s",
        "/functions/2/line",
        "/calls/0/per_call_s",
        "/wait/lock_s",
        "/overhead/measured_pct",
    ] {
        assert_eq!(redacted.number(pointer), original.number(pointer), "{pointer}");
    }
    let kernel = redacted.0["collection"]["kernel"].as_str().unwrap();
    assert!(kernel.starts_with("6.12.0-3-name_") && kernel.ends_with("-amd64"), "{kernel}");

    let mut other = Recorder::new();
    other.second(Activity::Sampling, 1000).samples(1, "other/hushwalk").samples(2, "other/read");
    other.batch.modules.push(Module {
        path: "/usr/lib/hush/libc.so.6".into(),
        build_id: Vec::new(),
        modified_ns: 0,
    });
    (other.batch.frames[1].module, other.batch.frames[1].name) =
        (2, other.batch.sources[1].lines[0].function);
    save(&scene, "other", &other);
    let other = scene.json("safeprof bundle other -o - | safeprof report /dev/stdin --format json");
    let [system, own] = other.list("functions") else { panic!("{other}") };
    assert_eq!([&system["name"], &system["module"]], ["read", "libc.so.6"]);
    assert_eq!(own["name"], redacted.0["functions"][0]["name"]);
}

#[test]
fn a_real_collection_loses_its_program_directory_user_and_host() {
    let scene = Scene::with(&[]);
    let program = scene.build("ends.c", "hush_program", &["-g", "-Dlast_work=hush_function"]);
    let identity = scene.run("echo -n $(id -un)@$(uname -n)").stdout;
    scene
        .run(&format!("safeprof collect -- env LOGIN={identity} {program} 0 && safeprof bundle"))
        .exited(0);
    let (before, after) = (plain_text(&scene.read("safeprof.data")), unpacked(&scene));
    for secret in [SECRET, "hush_function", "ends.c", "safeprof-test-", &identity] {
        assert!(before.contains(secret) && !after.contains(secret), "{secret}: {before} {after}");
    }
}

#[test]
fn without_a_recording_the_bundle_still_has_doctors_findings() {
    let scene = Scene::with(&[]);
    let files = scene.run("safeprof bundle >&2 && tar -tf safeprof-bundle.tar.gz").exited(0).stdout;
    assert_eq!(files, "safeprof-bundle/doctor.json\nsafeprof-bundle/README.txt\n");
    scene.run("safeprof report safeprof-bundle.tar.gz").exited(1).said("not-a-recording");
    scene.run("safeprof bundle missing").exited(1).said("recording-unreadable");
}
