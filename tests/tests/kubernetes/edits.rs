//! Changes to the resources, seen by a pod with only the DaemonSet's rights and capabilities.

use std::fs;

use dhcp_lab::kubernetes::Pod;
use dhcp_lab::*;
use serde_json::{Value, json};

use crate::{Deployed, LONG, eventual_hit, launch, settle, status, wait_for_status};

fn subnet(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "kea.unkin.net/v1alpha1", "kind": "KeaSubnet", "metadata": {"name": name}, "spec": spec})
}

#[test]
fn an_edit_is_served_once_kea_has_it_and_not_before() {
    let Deployed { mut node, kea, cluster, lab: _lab } = Deployed::new();
    let pod = Pod::new(&cluster, &node);
    launch(&mut node, &pod);
    let process = fs::read_to_string(format!("/proc/{}/status", node.daemon().id())).unwrap();
    assert!(process.contains("CapEff:\t000000c000003400"), "{process}");
    let edited = settle(&node, &Client::new(1));
    let bystander = settle(&node, &Client::new(2).on_lan(14));
    let mut config = site::config(LONG);

    cluster.patch("keasubnet/net-13", json!({"spec": {"dnsServers": ["198.18.19.53"]}}));
    wait_until("the edited subnet to miss", || node.kernel_answer(&edited).is_none());
    assert_eq!(node.ack(&edited).option(6).unwrap(), [198, 18, 19, 15]);
    node.hit(&bystander);
    let note = wait_for("an Event", || cluster.events("net-13", "Drift").pop());
    assert!(note.contains("198.18.19.53 here, but Kea has 198.18.19.15"), "{note}");
    config["subnet4"][0]["option-data"][1]["data"] = json!("198.18.19.53");
    kea.reconfigure(config.clone()).unwrap();
    let hit = eventual_hit(&node, &edited);
    assert_eq!(hit.option(6).unwrap(), [198, 18, 19, 53]);

    let boot = Client::new(1).with(93, [0, 7]).discover();
    assert_eq!(node.hit(&boot).file(), "ipxe.efi");
    cluster.patch("keaclientclass/uefi-64", json!({"spec": {"bootFileName": "snp.efi"}}));
    wait_until("the edited class to miss", || node.kernel_answer(&boot).is_none());
    assert_eq!(node.ask(&boot).file(), "ipxe.efi");
    node.hit(&edited);
    config["client-classes"][1]["boot-file-name"] = json!("snp.efi");
    kea.reconfigure(config.clone()).unwrap();
    assert_eq!(eventual_hit(&node, &boot).file(), "snp.efi");

    let newcomer = Client::new(3).on_lan(18);
    cluster
        .apply(subnet("net-18", json!({"subnet": "198.18.18.0/24", "pools": ["198.18.18.16/28"]})));
    wait_for_status(&node, "no such subnet");
    assert!(node.kernel_answer(&newcomer.inform([198, 18, 18, 16].into())).is_none());
    let added =
        json!({"id": 18, "subnet": "198.18.18.0/24", "pools": [{"pool": "198.18.18.16/28"}]});
    config["subnet4"].as_array_mut().unwrap().push(added);
    kea.reconfigure(config).unwrap();
    node.wait_for_sync();
    settle(&node, &newcomer);

    cluster.kubectl(&["delete", "keasubnet/net-14"]);
    wait_until("the deleted subnet to miss", || node.kernel_answer(&bystander).is_none());
    assert_eq!(node.ack(&bystander).yiaddr(), bystander.ciaddr);
    node.hit(&edited);
}

#[test]
fn faults_raise_events_and_stop_nothing_and_kea_is_followed_when_it_moves() {
    let Deployed { mut node, mut kea, cluster, lab } = Deployed::new();
    cluster.define(
        "ipam.metal3.io",
        "v1alpha1",
        &[("IPPool", "ippools"), ("IPAddress", "ipaddresses")],
    );
    let pod = Pod::new(&cluster, &node);
    node.launch(pod.command().args([
        "--sync-interval=2s",
        "--cluster=kea",
        "--hold-pool-limit=1%",
    ]));
    let renewal = settle(&node, &Client::new(1));

    cluster.apply(subnet("foreign", json!({"clusterRef": "other", "subnet": "no prefix"})));
    cluster.patch("keasubnet/net-13", json!({"spec": {"routers": ["gateway"]}}));
    cluster.apply(json!({
        "apiVersion": "ipam.metal3.io/v1alpha1",
        "kind": "IPAddress",
        "metadata": {"name": "worker-0", "namespace": "default"},
        "spec": {"address": "198.18.14.77"},
    }));
    (2..8).for_each(|n| drop(node.lease(&Client::new(n).on_lan(15))));

    for (name, reason, words) in [
        ("net-13", "Invalid", "spec.routers[0]: \"gateway\" is not an IPv4 address"),
        ("net-14", "Collision", "198.18.14.77 is also claimed by IPAddress default/worker-0"),
        ("net-15", "PoolTooFull", "--hold-pool-limit"),
    ] {
        let note = wait_for(reason, || cluster.events(name, reason).pop());
        assert!(note.contains(words), "{note}");
    }
    assert_eq!(node.hit(&renewal).option(3).unwrap(), site::gateway(13).octets());

    let mut config = site::config(LONG);
    config["max-valid-lifetime"] = json!(LONG);
    let moved = Kea::start(&lab, config);
    kea.kill();
    cluster.report_kea(&[&moved], true);
    wait_for_status(&node, &moved.host.address.to_string());
    node.wait_for_sync();
    let address = settle(&node, &Client::new(9).on_lan(16)).ciaddr;
    assert!(moved.lease_of(address).is_some());
    wait_for("an Event about holds", || cluster.events("net-16", "NoRoomForHolds").pop());

    assert_eq!(cluster.events("net-13", "Invalid").len(), 1);
    assert_eq!(cluster.events("foreign", "Invalid").len(), 0);
}

#[test]
fn an_expired_watch_is_listed_again_and_no_other_subnet_notices() {
    let Deployed { mut node, kea, cluster, lab: _lab } = Deployed::new();
    let pod = Pod::new(&cluster, &node);
    // With `--kea` there is no poll for the peers, which would time out while the daemon is stopped.
    node.launch(pod.command().args(["--sync-interval=2s", "--kea", &kea.host.address.to_string()]));
    let [deleted, edited, bystander] =
        [13, 14, 15].map(|lan| settle(&node, &Client::new(lan.into()).on_lan(lan)));
    let counts = || (node.metric("misses_total", ""), node.metric("leases", ""));
    let before = counts();

    // A change to the CRD ends its watches, and the server then has no history from before it.
    node.freeze();
    let watch = cluster.watch("keasubnets");
    cluster
        .patch("crd/keasubnets.kea.unkin.net", json!({"spec": {"names": {"shortNames": ["ks"]}}}));
    watch.wait();
    cluster.kubectl(&["delete", "keasubnet/net-13"]);
    node.thaw();

    wait_until("the deletion to be seen", || {
        node.ack(&bystander);
        status(&node).contains("no valid KeaSubnet")
    });
    assert_eq!(node.metric("watches_expired_total", ""), 1.0);
    let log = node.daemon().log();
    assert_eq!(log.matches("the watch of keasubnets.kea.unkin.net has expired").count(), 1);
    assert!(!log.contains("API server"), "an expiry is no outage");
    let (misses, leases) = counts();
    assert!(misses == before.0 && leases >= 2.0, "from {before:?} to {misses} and {leases}");
    assert!(node.kernel_answer(&deleted).is_none());
    node.hit(&edited);

    cluster.patch("keasubnet/net-14", json!({"spec": {"dnsServers": ["198.18.19.53"]}}));
    wait_until("a later edit to be seen", || node.kernel_answer(&edited).is_none());
    node.hit(&bystander).assert_same_as(&kea.ack(&bystander));
}
