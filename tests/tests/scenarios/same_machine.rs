//! Kea on the node itself.

use std::{
    fs,
    net::{Ipv4Addr, UdpSocket},
    process::Command,
};

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::{LONG, on_link::config_with_the_core_subnet, refusals::assert_ends, wait_for_refill};

const LOOPBACK: Ipv4Addr = Ipv4Addr::LOCALHOST;

fn read(path: &str) -> String {
    fs::read_to_string(tools::workspace().join(path)).unwrap()
}

/// The recipe's block of code in this language.
fn recipe(language: &str) -> String {
    let page = read("docs/kea.md");
    let section = page.split_once("## Kea on the same machine").unwrap().1;
    section.split_once(&format!("```{language}")).unwrap().1.split("```").next().unwrap().into()
}

fn recipes_interfaces() -> Value {
    let settings: Value = serde_json::from_str(&format!("{{{}}}", recipe("json"))).unwrap();
    settings["interfaces-config"].clone()
}

/// The recipe's command, with only the capabilities of the systemd unit.
fn recipes_command(node: &Node) -> Command {
    let unit = read("deploy/systemd/dhcp-fastpath.service");
    let kept = unit.lines().find_map(|line| line.strip_prefix("CapabilityBoundingSet=")).unwrap();
    let kept = kept.to_lowercase().replace("cap_", ",+").replace(' ', "");
    let mut command = node.host.tool("setpriv");
    command.args(["--no-new-privs", &format!("--bounding-set=-all{kept}")]).arg(tools::product());
    command.args(recipe("sh").split_whitespace().skip_while(|word| *word != "run"));
    command.arg("--pin-path").arg(&node.pin_path);
    command
}

fn config(lifetime: u32, interfaces: Value) -> Value {
    let mut config = config_with_the_core_subnet();
    (config["valid-lifetime"], config["interfaces-config"]) = (lifetime.into(), interfaces);
    config
}

/// A Kea on `node`, which is given to it as `address`.
fn kea_on(lab: &Lab, node: &Node, version: Version, address: Ipv4Addr, config: Value) -> Kea {
    let mut machine = node.host.clone();
    machine.address = address;
    let api = if version == Version::V3_0 { Api::Direct } else { Api::Agent };
    KeaSetup { api, ..KeaSetup::version(version) }.start_on(lab, machine, config)
}

fn udp_on(interface: &str) -> Value {
    json!({"interfaces": [interface], "dhcp-socket-type": "udp"})
}

#[track_caller]
fn wait_for_state(node: &Node, state: &str) {
    wait_until(&format!("the state {state}"), || node.status()["state"] == state);
}

#[track_caller]
fn assert_one_answer_each(client: &RealClient) {
    let (replies, requests): (Vec<_>, Vec<_>) = (client.wire.frames().into_iter())
        .filter(|frame| frame.client() == client.host.mac)
        .partition(Frame::is_reply);
    assert_eq!(replies.len(), requests.len(), "{replies:#?} to {requests:#?}");
}

fn follow_the_recipe(version: Version, is_kea_first: bool) {
    let lab = Lab::new();
    let mut node = Node::new(&lab);
    let start_kea =
        |node: &Node| kea_on(&lab, node, version, LOOPBACK, config(LONG, recipes_interfaces()));
    let first = is_kea_first.then(|| start_kea(&node));
    node.can_sync = is_kea_first;
    node.launch(&mut recipes_command(&node));
    let mut kea = first.unwrap_or_else(|| start_kea(&node));
    node.can_sync = true;
    wait_for_state(&node, "normal");
    wait_until("a sync", || node.metric("syncs_total", r#"result="ok""#) > 0.0);
    let relay = lab.relay(node.host.address);
    let join = |bridge| {
        let client = RealClient::start(&lab, Program::Dhcpcd, bridge);
        client.address();
        client
    };

    let relayed = join("lan13");
    kea.restart();
    let after_keas_restart = join("lan14");
    node.kill();
    node.launch(&mut recipes_command(&node));
    let on_link = join("core");

    let clients = [relayed, after_keas_restart, on_link];
    for (client, lan) in clients.iter().zip([13, 14, 19]) {
        assert_eq!(client.address().octets()[2], lan);
        assert_eq!(kea.lease_of(client.address()).unwrap().mac, client.host.mac.to_string());
        assert_one_answer_each(client);
    }
    assert!(node.is_ready() && output(&mut node.cli("status")).status.success());
    assert_eq!(node.status()["advice"], json!([]));

    node.kill();
    kea.kill();
    // It would copy each unicast renewal.
    drop(relay);
    for client in &clients {
        assert_eq!(client.renew(), client.address());
        assert_one_answer_each(client);
    }
}

#[test]
fn the_recipe_works_with_kea_2_2_started_first() {
    follow_the_recipe(Version::V2_2, true);
}

#[test]
fn the_recipe_works_with_kea_2_2_started_last() {
    follow_the_recipe(Version::V2_2, false);
}

#[test]
fn the_recipe_works_with_kea_3_0_started_first() {
    follow_the_recipe(Version::V3_0, true);
}

#[test]
fn the_recipe_works_with_kea_3_0_started_last() {
    follow_the_recipe(Version::V3_0, false);
}

#[test]
fn a_kea_on_all_interfaces_gives_holds_and_its_outage_is_noticed() {
    for version in [Version::V2_2, Version::V3_0] {
        let lab = Lab::new();
        let mut node = Node::new(&lab);
        let mut kea = kea_on(&lab, &node, version, node.host.address, config(16, udp_on("*")));
        node.start(&[&kea], &[]);
        let renewal = node.settle(&Client::new(1));

        wait_for_refill(&kea.lease_of(renewal.ciaddr).unwrap());
        assert_eq!(node.ack(&renewal).lease_time(), 16);
        assert_eq!(kea.lease_of(renewal.ciaddr).unwrap().lifetime, 32);
        let with_own_port = Client::new(2).with(82, [19, 0]);
        assert_eq!(node.lease(&with_own_port).option(82), Some(&[19, 0][..]));

        kea.kill();
        wait_for_state(&node, "ride-out");
        assert!(node.is_ready());
        kea.restart();
        wait_for_state(&node, "normal");
    }
}

#[test]
fn two_machines_can_each_have_a_node_and_a_peer_of_the_pair() {
    let lab = Lab::new();
    let mut nodes = Node::siblings::<2>(&lab);
    let machines = nodes.each_ref().map(|node| node.host.clone());
    let timers =
        json!({"heartbeat-delay": 1000, "max-response-delay": 5000, "max-unacked-clients": 0});
    let (config, roles) = (site::config(LONG), ["primary", "standby"]);
    let [mut primary, standby] =
        KeaSetup::default().start_peers_on(&lab, machines, config, "hot-standby", roles, timers);
    nodes.iter_mut().for_each(|node| node.start(&[&primary, &standby], &[]));

    nodes[0].lease(&Client::new(1));
    nodes[1].lease(&Client::new(2));
    primary.kill();
    standby.wait_for_ha_state("partner-down");
    nodes[0].lease(&Client::new(3));
    nodes[1].lease(&Client::new(4));

    assert_eq!(standby.leases().len(), 4);
}

#[test]
fn a_kea_that_cannot_hear_the_daemon_is_reported_until_it_is_cured() {
    let default = json!({"interfaces": ["*"]});
    for (version, interfaces, cause) in [
        (Version::V2_2, default.clone(), "has raw sockets"),
        (Version::V3_0, default, "has raw sockets"),
        (Version::V2_2, udp_on("*"), "may not be listening"),
    ] {
        let lab = Lab::new();
        let mut node = Node::new(&lab);
        let kea = kea_on(&lab, &node, version, LOOPBACK, config(LONG, interfaces));
        node.start(&[&kea], &["--on-link"]);

        wait_until(cause, || node.status_text().contains(cause));
        assert!(node.status_text().contains(r#"["lo/127.0.0.1"] and "dhcp-socket-type": "udp""#));
        wait_until("`status` to fail", || output(&mut node.cli("status")).status.code() == Some(3));

        kea.reconfigure(config(LONG, recipes_interfaces())).unwrap();
        wait_until("the advice to go", || !node.status_text().contains("on this machine"));
        node.lease(&Client::new(1));
    }
}

#[test]
fn a_kea_that_listens_on_the_served_address_is_refused() {
    for interfaces in [json!({"interfaces": ["*"]}), udp_on("eth0")] {
        let lab = Lab::new();
        let node = Node::new(&lab);
        let _kea = kea_on(&lab, &node, Version::V2_2, LOOPBACK, config(LONG, interfaces));

        let words = ["port 67 is in use on 198.18.19.21", "two answers", "lo/127.0.0.1"];
        assert_ends(&node, &mut recipes_command(&node), &words);
        assert!(node.xdp().is_null());
    }
}

#[test]
fn another_server_or_a_second_daemon_is_refused_or_reported() {
    let lab = Lab::new();
    let mut node = Node::new(&lab);
    let other_server = |node: &Node| node.host.enter(|| UdpSocket::bind("0.0.0.0:67"));
    let words = ["port 67 is in use", "Stop the other"];

    let first = other_server(&node).unwrap();
    assert_ends(&node, &mut recipes_command(&node), &words);
    drop(first);

    node.can_sync = false;
    node.launch(&mut recipes_command(&node));
    assert!(other_server(&node).is_err());
    // It has another served address.
    assert_ends(&node, node.run_command().args(["--kea", "127.0.0.1"]), &words);

    // As a second Kea binds it.
    let _rival = node.host.enter(|| UdpSocket::bind((SERVED, 67))).unwrap();
    let warning = format!("a server listens on {SERVED}, port 67");
    wait_until(&warning, || node.status_text().contains(&warning));
}
