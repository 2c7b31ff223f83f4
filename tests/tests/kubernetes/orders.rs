//! `sync --all` and `bypass --all`.

use dhcp_lab::kubernetes::Pod;
use dhcp_lab::*;
use serde_json::{Value, json};

use crate::Deployed;

#[test]
fn an_order_reaches_every_node_if_the_api_server_lets_its_giver() {
    let Deployed { node, kea: _kea, cluster, lab } = Deployed::new();
    let mut nodes = [node, Node::new(&lab)];
    let endpoints = nodes.iter().map(|node| json!({"addresses": [node.host.address]}));
    cluster.report_endpoints("dhcp-fastpath", Value::from_iter(endpoints), json!([]));
    let pods = nodes.each_mut().map(|node| {
        let pod = Pod::new(&cluster, node);
        node.launch(&mut pod.command());
        pod
    });
    nodes.iter().for_each(Node::wait_until_in_touch);
    let order = |node: &Node, token: &str, words: &[&str]| {
        let mut command = node.cli(words[0]);
        command.env("KUBECONFIG", cluster.kubeconfig("giver", &cluster.url(), token));
        let done = output(command.args(&words[1..]).arg("--all"));
        (
            done.status.code().unwrap(),
            String::from_utf8([done.stdout, done.stderr].concat()).unwrap(),
        )
    };
    let bypassed = |nodes: &[Node; 2]| nodes.each_ref().map(|node| node.status()["bypass"] == true);

    cluster.kubectl(&["create", "serviceaccount", "other"]);
    let (code, text) =
        order(&nodes[0], cluster.kubectl(&["create", "token", "other"]).trim(), &["bypass", "on"]);
    assert!(code == 1 && text.contains("not allowed to get the ConfigMap"), "{text}");
    assert_eq!(bypassed(&nodes), [false; 2]);

    let token = cluster.token();
    let (code, text) = order(&nodes[0], &token, &["bypass", "on"]);
    assert_eq!((code, bypassed(&nodes)), (0, [true; 2]), "{text}");

    // Neither applying the manifests nor a restart gives an order again.
    run(nodes[1].cli("bypass").arg("off"));
    cluster.deploy("base");
    nodes[1].kill();
    nodes[1].launch(&mut pods[1].command());
    nodes.iter().for_each(Node::wait_until_in_touch);
    let (code, text) = order(&nodes[0], &token, &["sync"]);
    println!("{text}");
    assert_eq!((code, text.matches("synced").count(), bypassed(&nodes)), (0, 2, [true, false]));

    nodes[0].kill();
    let (code, text) = order(&nodes[1], &token, &["bypass", "off"]);
    assert!(
        code == 3 && text.contains(&format!("{}:9067: SILENT", nodes[0].host.address)),
        "{text}"
    );
    nodes[0].launch(&mut pods[0].command());
    wait_until("the node to take the order that it missed", || bypassed(&nodes) == [false; 2]);
}
