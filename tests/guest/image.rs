//! The container image, under Docker and as the DaemonSet. `tests/run packages` builds its programs.

use crate::support::setting::PARANOID;
use crate::support::{BIN, Cluster, Docker, Guest, User};

const DAEMON_SET: &str = include_str!("../../packaging/daemonset.yaml");
const MANUAL: &str = include_str!("../../docs/fleet.md");
/// As for `AGENT`.
const FLAGS: [&str; 2] = ["--max-overhead=100%", "--segment=5s"];

fn docker_with_image(guest: &Guest) -> Docker<'_> {
    let docker = Docker::start(guest);
    guest.run(User::Root, &format!("{BIN}/build-image {BIN}/static.tar.gz")).exited(0);
    docker
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn under_docker_it_profiles_the_host() {
    let guest = Guest::fresh();
    PARANOID.set(2);
    let docker = docker_with_image(&guest);
    let _target = guest.start(User::Outsider, "steady");
    let (_, documented) = MANUAL.split_once("$ docker run ").unwrap();
    let (documented, _) = documented.split_once("\n$").unwrap();
    let documented = documented.replace("--volume safeprof:", "--volume /srv:");
    guest.write("run", &format!("docker run --network none {documented} {}", FLAGS.join(" ")));
    guest.run(User::Root, "bash run").exited(0);
    guest.wait_for_steady_work("/srv/store --where host=guest");
    let page = docker.command("exec safeprof safeprof report store --since 10m --format html");
    assert!(page.exited(0).stdout.contains("steady_work"));
    guest.run(User::Root, "safeprof audit | grep ' start '").exited(0);
    docker.command("stop -t 40 safeprof").exited(0);
    assert_eq!(docker.command("inspect -f '{{.State.ExitCode}}' safeprof").stdout, "0\n");
}

#[test]
#[ignore = "runs in a guest: tests/run"]
fn the_daemon_set_profiles_pods_on_a_real_kubelet() {
    let guest = Guest::fresh();
    PARANOID.set(2);
    let docker = docker_with_image(&guest);
    for (image, file, command) in [
        ("pause", "/guest/busybox/busybox", r#""/busybox", "sleep", "9999""#),
        ("load", "/guest/bin/static-steady", r#""/static-steady""#),
    ] {
        let (folder, name) = file.rsplit_once('/').unwrap();
        let import = format!("docker import -c 'ENTRYPOINT [{command}]' - {image}");
        guest.run(User::Root, &format!("tar -C {folder} -c {name} | {import}")).exited(0);
    }
    docker.command("save -o images.tar safeprof pause load").exited(0);
    drop(docker);

    let cluster = Cluster::start(&guest, "images.tar");
    let no_token = r#"--overrides='{"spec": {"automountServiceAccountToken": false}}'"#;
    cluster
        .kubectl(&format!("run web --image=load --image-pull-policy=Never {no_token}"))
        .exited(0);
    cluster.wait_for_pod("default");
    let arguments = FLAGS.map(|flag| format!("\n            - {flag}")).concat();
    guest.write("agent.yaml", &DAEMON_SET.replace("- agent", &format!("- agent{arguments}")));
    assert_eq!(cluster.kubectl("apply -f agent.yaml").exited(0).stderr, "");
    cluster.wait_for_pod("safeprof");

    let labels =
        "--where host=guest --where namespace=default --where pod=web --where container=web";
    let report = guest.wait_for_steady_work(&format!("/var/lib/safeprof/node-store {labels}"));
    assert_eq!(report.0["collection"]["method"], "cpu");
    let log = guest.run(User::Root, "cat /var/log/pods/safeprof_*/agent/*").stdout;
    assert!(!log.contains("container-limited") && !log.contains("error["), "{log}");
    guest.run(User::Root, "safeprof audit | grep ' start '").exited(0);
    cluster.kubectl("-n safeprof exec ds/safeprof -- safeprof report store --since 10m").exited(0);
    std::mem::forget(cluster);
}
