//! The product as deploy/ runs it, against a real etcd and kube-apiserver.

mod access;
mod chart;
mod edits;
mod ipv6;
mod kube_proxy;
mod orders;
mod outages;
mod proxies;

use dhcp_lab::kubernetes::{Cluster, Pod};
use dhcp_lab::*;

/// A lease that stays fresh for the whole of a test, so that its renewals can hit at once.
const LONG: u32 = 1200;

/// The reference site in a cluster, with deploy/base applied and one node that has no daemon yet.
struct Deployed {
    node: Node,
    kea: Kea,
    cluster: Cluster,
    lab: Lab,
}

impl Deployed {
    fn new() -> Self {
        let lab = Lab::new();
        let cluster = Cluster::start(&lab);
        let kea = Kea::start(&lab, site::config(LONG));
        cluster.install_site("v1alpha1");
        cluster.report_kea(&[&kea], true);
        cluster.deploy("base");
        Self { node: Node::new(&lab), kea, cluster, lab }
    }
}

fn launch(node: &mut Node, pod: &Pod) {
    node.launch(pod.command().args(["--sync-interval", "2s"]));
}

/// Gets `client` a lease, and returns its renewal once that hits.
#[track_caller]
fn settle(node: &Node, client: &Client) -> Request {
    let renewal = client.renew(node.lease(client).yiaddr());
    eventual_hit(node, &renewal);
    renewal
}

/// Each miss stops the daemon for a second, so it gets a whole sync before the next try.
#[track_caller]
fn eventual_hit(node: &Node, request: &Request) -> Frame {
    wait_for("a hit", || {
        let answer = node.kernel_answer(request);
        if answer.is_none() {
            node.wait_for_sync();
        }
        answer
    })
}

/// As an operator reads it, whatever its exit code.
fn status(node: &Node) -> String {
    String::from_utf8(output(&mut node.cli("status")).stdout).unwrap()
}

#[track_caller]
fn wait_for_status(node: &Node, text: &str) {
    wait_until(&format!("`{text}` in the status"), || status(node).contains(text));
}

#[test]
#[ignore = "needs the release image: run `cargo xtask image --test`"]
fn the_image_does_the_job() {
    let Deployed { mut node, kea, cluster, lab: _lab } = Deployed::new();
    let image = std::env::var_os("DHCP_LAB_PACKAGE").expect("run `cargo xtask image --test`");
    let pod = Pod::from_image(&cluster, &node, image.as_ref());
    launch(&mut node, &pod);

    let renewal = settle(&node, &Client::new(1));

    let keas = kea.ack(&renewal);
    kea.process().freeze();
    node.hit(&renewal).assert_same_as(&keas);
}
