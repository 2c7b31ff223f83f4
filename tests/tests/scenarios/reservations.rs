//! Reserved machines, which boot from the config alone.

use std::net::Ipv4Addr;

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::LONG;

const RESERVED: Ipv4Addr = Ipv4Addr::new(198, 18, 13, 230);

fn config_with(reservations: Value) -> Value {
    let mut config = site::config(LONG);
    config["subnet4"][0]["reservations"] = reservations;
    config
}

fn by_mac(client: &Client) -> Value {
    json!({"hw-address": client.mac.to_string(), "ip-address": RESERVED, "hostname": "Rack1-Node7"})
}

fn explain(node: &Node, client: &Client) -> Value {
    let mut command = node.cli("explain");
    command.args([&client.mac.to_string(), "--arch", "7", "--json"]);
    serde_json::from_slice::<Value>(&output(&mut command).stdout).unwrap()[0].clone()
}

#[test]
fn a_new_machine_is_offered_its_own_name_and_boot_file_as_firmware_and_as_ipxe() {
    for version in Version::ALL {
        let (lab, firmware) =
            (Lab::new(), Client::new(1).with(93, [0, 7]).with(55, [1, 3, 17, 66]));
        let ipxe = firmware.clone().with(77, "iPXE").with(61, [&[1], &firmware.mac.0[..]].concat());
        let mut host = by_mac(&firmware);
        host["client-classes"] = json!(["compute"]);
        host["server-hostname"] = "tftp7".into();
        host["option-data"] = json!([{"name": "root-path", "data": "/node7"}]);
        let mut config = config_with(json!([host]));
        config["ddns-qualifying-suffix"] = "example.org".into();
        config["client-classes"] = json!([
            {"name": "compute", "option-data": [{"name": "tftp-server-name", "data": "10.0.0.66"}]},
            {"name": "second", "test": "member('compute') and option[77].exists", "boot-file-name": "http://x/7"},
            {"name": "first", "test": "member('KNOWN')", "boot-file-name": "snp.efi"},
        ]);
        let mut kea = KeaSetup::version(version).start(&lab, config);
        let keas = [&firmware, &ipxe].map(|client| kea.ask(&client.discover()));
        let mut node = Node::new(&lab);
        node.start(&[&kea], &[]);
        assert_eq!(explain(&node, &firmware)["reply"][0]["from"], "the reservation");

        kea.kill();
        node.kill();

        let ours = [&firmware, &ipxe].map(|client| node.hit(&client.discover()));
        ours.iter().zip(&keas).for_each(|(ours, keas)| ours.assert_same_as(keas));
        assert_eq!(ours.each_ref().map(Frame::file), ["snp.efi", "http://x/7"]);
        assert_eq!(ours[0].option(12), Some(&b"rack1-node7.example.org"[..]));
        assert!(node.kernel_answer(&firmware.select(&ours[0])).is_none(), "Kea has no lease");
    }
}

#[test]
fn a_reserved_address_is_not_offered_while_it_is_anothers_or_declined() {
    let (lab, owner, squatter) = (Lab::new(), Client::new(1), Client::new(2));
    let kea = Kea::start(&lab, config_with(json!([by_mac(&owner)])));
    kea.command(
        "lease4-add",
        json!({"ip-address": RESERVED, "hw-address": squatter.mac.to_string()}),
    );
    let mut nodes: [Node; 2] = Node::start_fleet(&lab, &[&kea], &[]);
    let is_offered = |node: &Node| node.kernel_answer(&owner.discover()).is_some();

    assert!(!is_offered(&nodes[0]));
    assert!(nodes[0].kernel_answer(&squatter.renew(RESERVED)).is_none());
    run(nodes[0].cli("flush").arg("--all"));
    assert!(!is_offered(&nodes[0]), "flush has hidden the other client's lease");

    kea.command("lease4-del", json!({"ip-address": RESERVED}));
    wait_until("the address to be offered", || nodes.iter().all(is_offered));

    // Its sibling has only heard of this lease.
    let ack = nodes[0].lease(&owner);
    nodes[0].tell(&owner.decline(&ack));
    wait_until("Kea to take the decline", || kea.statistic("declined-addresses") == 1);
    nodes[0].tell(&owner.release(&ack));
    wait_until("Kea to get the release", || kea.statistic("pkt4-release-received") == 1);
    assert!(!nodes.iter().any(is_offered));
    assert_ne!(nodes[1].ask(&owner.discover()).yiaddr(), RESERVED);

    nodes[1].kill();
    run(&mut nodes[1].cli("detach"));
    nodes[1].restart();
    assert!(!is_offered(&nodes[1]), "a sync has missed the decline");
}

#[test]
fn without_a_daemon_a_declined_address_is_not_offered_again_and_with_one_a_released_one_is() {
    let owner = Client::new(1);
    let Site { node, kea, lab: _lab } =
        &mut Site::with_config(config_with(json!([by_mac(&owner)])), &[]);

    node.tell(&owner.release(&node.lease(&owner)));
    wait_until("Kea to take the release", || kea.lease_of(RESERVED).is_none());
    assert_eq!(node.hit(&owner.discover()).yiaddr(), RESERVED);

    let ack = node.lease(&owner);
    node.kill();
    node.tell(&owner.decline(&ack));
    assert!(node.kernel_answer(&owner.discover()).is_none());
}

#[test]
fn a_reservation_by_client_id_holds_only_for_requests_with_that_id() {
    let client = Client::new(1).with(61, "switch-7");
    let host =
        json!({"client-id": "'switch-7'", "ip-address": RESERVED, "boot-file-name": "ztp.py"});
    let Site { node, kea, lab: _lab } = Site::with_config(config_with(json!([host])), &[]);
    let renewal = node.settle(&client);

    node.hit(&renewal).assert_same_as(&kea.ack(&renewal));
    assert!(node.kernel_answer(&renewal.clone().without(61)).is_none());
    assert!(node.ask(&renewal.without(61)).is(MessageType::Nak));
}

#[test]
fn a_changed_reservation_is_in_force_within_seconds() {
    let owner = Client::new(1);
    let Site { node, kea, lab: _lab } =
        Site::with_config(config_with(json!([by_mac(&owner)])), &[]);
    let mut moved = by_mac(&owner);
    moved["ip-address"] = "198.18.13.231".into();

    kea.reconfigure(config_with(json!([moved]))).unwrap();

    let offered = || node.kernel_answer(&owner.discover()).map(|offer| offer.yiaddr());
    wait_until("the new address", || offered() == Some([198, 18, 13, 231].into()));
    wait_until("the old entry to go", || node.dump("hosts").matches("\"key\"").count() == 1);
}

#[test]
fn a_reserved_client_that_only_a_class_stops_is_blamed_on_the_class() {
    let client = Client::new(1).with(93, [0, 7]);
    let mut config = config_with(json!([by_mac(&client)]));
    config["client-classes"][1]["test"] = "option[93].exists and pkt.iface == 'eth0'".into();
    let Site { node, kea: _kea, lab: _lab } = Site::with_config(config, &[]);

    node.ack(&node.settle(&client));

    assert_eq!(node.metric("misses_total", r#"reason="class""#), 3.0);
    let explained = explain(&node, &client);
    assert_eq!(explained["reason"], "class");
    assert!(explained["why"].to_string().contains("class uefi-64: its test uses pkt.iface"));
}
