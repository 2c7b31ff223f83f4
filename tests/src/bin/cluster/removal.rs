//! Both ways to take the program off every node, as docs/deploying.md gives them.

use dhcp_lab::*;

use crate::rig::{RELEASE, Rig};

const DETACHERS: &str = "--selector=app.kubernetes.io/name=dhcp-fastpath-detach";

pub fn with_helm(rig: &Rig) {
    assert_attached(rig);
    rig.cluster.install_chart(RELEASE, &["detach=true"]);
    wait_until_detached(rig);
    run(rig.cluster.helm().args(["uninstall", RELEASE]));
    wait_until_no_pod_is_left(rig);
}

/// The manifest comes too early here, while the daemons still run, and must wait for them.
pub fn with_the_manifest(rig: &Rig) {
    let cluster = &rig.cluster;
    let delete = |folder| {
        let folder = tools::workspace().join("deploy").join(folder);
        run(cluster.command().args(["delete", "-k"]).arg(folder))
    };
    cluster.deploy("base");
    wait_for_rollout(rig, "daemonset/dhcp-fastpath");
    cluster.deploy("detach");
    wait_until("`detach` to wait on every node", || logs(rig).matches("Waiting").count() == 3);
    assert_attached(rig);
    let ready = &cluster.get("daemonset/dhcp-fastpath-detach")["status"]["numberReady"];
    assert_eq!(ready, 0, "a node is called clean while its daemon runs");

    delete("base");
    wait_until_detached(rig);
    delete("detach");
    wait_until_no_pod_is_left(rig);
}

fn assert_attached(rig: &Rig) {
    assert!(rig.workers.iter().all(|node| node.has_pins() && !node.host.xdp("eth0").is_null()));
}

fn wait_until_detached(rig: &Rig) {
    wait_for_rollout(rig, "daemonset/dhcp-fastpath-detach");
    assert!(!rig.workers.iter().any(|node| node.has_pins()), "it said too soon that it is done");
    wait_until("the hooks to be free", || {
        rig.workers.iter().all(|node| node.host.xdp("eth0").is_null())
    });

    let logs = logs(rig);
    logs.lines().for_each(|line| println!("   {line}"));
    assert_eq!(logs.matches("Detached from eth0.").count(), 3);
    let restarts = rig.cluster.kubectl(&["get", "pods", DETACHERS, "-o=jsonpath={..restartCount}"]);
    assert_eq!(restarts, "0 0 0 0 0 0", "a container has crashed");
}

fn wait_for_rollout(rig: &Rig, daemon_set: &str) {
    let timeout = format!("--timeout={}s", PATIENCE.as_secs());
    rig.cluster.kubectl(&["rollout", "status", daemon_set, &timeout]);
}

fn wait_until_no_pod_is_left(rig: &Rig) {
    wait_until("the pods to go", || rig.cluster.kubectl(&["get", "pods", "-o=name"]).is_empty());
}

/// It is empty until the containers have started.
fn logs(rig: &Rig) -> String {
    let words = ["logs", DETACHERS, "--container=detach", "--prefix"];
    String::from_utf8(output(rig.cluster.command().args(words)).stdout).unwrap()
}
