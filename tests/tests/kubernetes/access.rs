//! API servers that are reached in another way, or that do not give all that is asked.

use dhcp_lab::kubernetes::{Cluster, Pod};
use dhcp_lab::*;
use serde_json::json;

use crate::{Deployed, LONG, eventual_hit, launch, settle, status, wait_for_status};

#[test]
fn the_watch_works_through_a_proxy_with_a_path_prefix() {
    let Deployed { mut node, kea: _kea, cluster, lab: _lab } = Deployed::new();
    let mut kubectl = node.host.tool("kubectl");
    kubectl.env("KUBECONFIG", cluster.kubeconfig("account", &cluster.url(), &cluster.token()));
    kubectl.args(["proxy", "--port=8001", "--api-prefix=/clusters/lab/"]);
    let proxy = node.host.spawn("proxy", &mut kubectl);
    proxy.wait_for_log("Starting to serve");

    for (lan, slash) in [(13, ""), (14, "/")] {
        let server = format!("http://127.0.0.1:8001/clusters/lab{slash}");
        let mut command = node.run_command();
        command.arg("--kubernetes").env("KUBECONFIG", cluster.kubeconfig("proxy", &server, ""));
        node.kill();
        node.launch(&mut command);
        let renewal = settle(&node, &Client::new(lan.into()).on_lan(lan));

        cluster.kubectl(&["delete", &format!("keasubnet/net-{lan}")]);

        wait_until("the deleted subnet to miss", || node.kernel_answer(&renewal).is_none());
    }
}

#[test]
fn an_absent_crd_and_a_denied_verb_are_named_and_need_no_restart() {
    let lab = Lab::new();
    let (cluster, kea) = (Cluster::start(&lab), Kea::start(&lab, site::config(LONG)));
    cluster.define(
        "monitoring.coreos.com",
        "v1",
        &[("PodMonitor", "podmonitors"), ("PrometheusRule", "prometheusrules")],
    );
    cluster.deploy("overlays/monitoring");
    cluster.report_kea(&[&kea], true);
    let mut node = Node::new(&lab);
    let pod = Pod::new(&cluster, &node);
    node.launch(pod.command().arg("--kea-service=kea-peers"));

    wait_for_status(&node, "no such kind in kea.unkin.net");
    let client = Client::new(1);
    let renewal = node.settle(&client);
    assert!(node.kernel_answer(&renewal).is_none());

    let only_list = json!([{"op": "replace", "path": "/rules/0/verbs", "value": ["list"]}]);
    cluster.kubectl(&[
        "patch",
        "role/dhcp-fastpath",
        "--type=json",
        "--patch",
        &only_list.to_string(),
    ]);
    cluster.install_site("v2beta7");
    wait_for_status(&node, "not allowed to watch keasubnets.kea.unkin.net");

    cluster.deploy("base");
    wait_until("the trouble to pass", || !status(&node).contains("not allowed"));
    node.ack(&renewal);
    eventual_hit(&node, &renewal);

    node.kill();
    cluster.kubectl(&["delete", "rolebinding/dhcp-fastpath"]);
    launch(&mut node, &pod);
    wait_for_status(&node, "not allowed to list keasubnets.kea.unkin.net");
    node.hit(&renewal);
}
