//! Kubernetes on one node: its own control plane, kubelet and containerd, without a network.

use std::time::{Duration, Instant};

use super::{Guest, User, WORK};
use crate::harness::{Outcome, Running};

/// Under emulation, these programs take minutes to start.
const DEADLINE: Duration = Duration::from_secs(180);
const SOCKET: &str = "/run/containerd/containerd.sock";

const KUBECONFIG: &str = "
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: 'https://127.0.0.1:6443', insecure-skip-tls-verify: true}}]
users: [{name: test, user: {token: test}}]";

const KUBELET: &str = "
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
evictionHard: {memory.available: 1Mi}
makeIPTablesUtilChains: false
resolvConf: ''";

/// A pod gets an address, but no device behind it.
const NETWORK_PLUGIN: &str = r#"#!/bin/sh
echo '{"cniVersion": "0.4.0", "supportedVersions": ["0.3.1", "0.4.0"], "interfaces": [{"name": "eth0"}],
  "ips": [{"version": "4", "address": "10.1.0.2/24", "interface": 0}]}'"#;

/// Its processes end with the guest.
pub struct Cluster<'a> {
    guest: &'a Guest,
    _servers: Vec<Running>,
}

impl<'a> Cluster<'a> {
    /// `images` is a file from `docker save`, and includes one named `pause`.
    pub fn start(guest: &'a Guest, images: &str) -> Self {
        guest.write("kubeconfig", KUBECONFIG);
        guest.write("kubelet.yaml", KUBELET);
        guest.write("tokens", "test,test,1,system:masters");
        guest.write("loopback", NETWORK_PLUGIN);
        guest.write("net.conf", r#"{"cniVersion": "0.4.0", "name": "net", "type": "loopback"}"#);
        let cri = "plugins.'io.containerd.grpc.v1.cri'";
        let containerd = format!(
            "version = 2\nroot = '/mnt/containerd'\n[{cri}]\nsandbox_image = 'pause'\n\
             cni = {{ bin_dir = '{WORK}', conf_dir = '{WORK}' }}"
        );
        guest.write("containerd.toml", &containerd);
        let prepare = "chmod +x loopback && mkfs.ext4 -q /dev/vda && mount /dev/vda /mnt && \
            mount --make-rshared / && /guest/busybox/ip address add 10.0.0.1/32 dev lo && \
            openssl ecparam -genkey -name prime256v1 -noout -out key";
        guest.run(User::Root, prepare).exited(0);

        let start = |name: &str, flags: &str| {
            guest.start(User::Root, &format!("{name} {flags} >{name}.log 2>&1"))
        };
        let api = "--etcd-servers=http://127.0.0.1:2379 --cert-dir=certificates --token-auth-file=tokens \
            --advertise-address=10.0.0.1 --endpoint-reconciler-type=none --service-account-issuer=test \
            --service-account-key-file=key --service-account-signing-key-file=key \
            --kubelet-preferred-address-types=InternalIP --disable-admission-plugins=TaintNodesByCondition";
        let mut servers = vec![
            start("etcd", "--data-dir=etcd"),
            start("kube-apiserver", api),
            start("containerd", "--config containerd.toml"),
        ];
        until_it_works(guest, &format!("ctr -a {SOCKET} -n k8s.io images import {images}"));
        until_it_works(guest, &kubectl("get --raw /readyz"));
        let alone = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0";
        let node = "--kubeconfig=kubeconfig --config=kubelet.yaml --root-dir=/mnt/kubelet --node-ip=10.0.0.1";
        servers.extend([
            start(
                "kube-controller-manager",
                &format!("{alone} --controllers=daemonset,serviceaccount"),
            ),
            start("kube-scheduler", alone),
            start("kubelet", node),
        ]);
        until_it_works(guest, &kubectl("get node/guest serviceaccount/default"));
        Self { guest, _servers: servers }
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> Outcome {
        self.guest.run(User::Root, &kubectl(arguments))
    }

    #[track_caller]
    pub fn wait_for_pod(&self, namespace: &str) {
        let ready = format!("-n {namespace} wait pod --all --for=condition=Ready --timeout=20s");
        until_it_works(self.guest, &kubectl(&ready));
    }
}

fn kubectl(arguments: &str) -> String {
    format!("kubectl --kubeconfig=kubeconfig {arguments}")
}

#[track_caller]
fn until_it_works(guest: &Guest, line: &str) {
    let start = Instant::now();
    while guest.run(User::Root, &format!("{line} 2>last.log")).status != Some(0) {
        let logs = || guest.run(User::Root, "tail -n 25 *.log /var/log/pods/*/*/*").stdout;
        assert!(start.elapsed() < DEADLINE, "waited in vain for {line}\n{}", logs());
        std::thread::sleep(Duration::from_secs(5));
    }
}
