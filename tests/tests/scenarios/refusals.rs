//! What keeps the daemon from starting is said in one clear line.

use std::{fs, net::UdpSocket, process::Command};

use dhcp_lab::*;

/// Runs `command` to its end, and checks that it fails with one line that has all of `words`.
#[track_caller]
pub fn assert_refuses(node: &Node, command: &mut Command, words: &[&str]) {
    assert_ends(node, command.args(["--kea", &site::FIRST_KEA.to_string()]), words);
}

/// The same for a command that names its Kea.
#[track_caller]
pub fn assert_ends(node: &Node, command: &mut Command, words: &[&str]) {
    let daemon = node.host.spawn("refused", command);
    wait_until("the daemon to give up", || !daemon.is_running());
    let log = daemon.log();
    assert_eq!(daemon.wait().code(), Some(1));
    let complaints: Vec<&str> = log.lines().filter(|line| !line.contains("INFO")).collect();
    assert!(
        matches!(complaints[..], [line] if words.iter().all(|word| line.contains(word))),
        "{words:?} in {log}"
    );
}

fn run_on(node: &Node, interface: &str, pin_path: &std::path::Path) -> Command {
    let mut command = node.host.command(tools::product());
    command
        .args(["run", "--server-ip", &SERVED.to_string(), "--interface", interface, "--pin-path"])
        .arg(pin_path);
    command
}

#[test]
fn missing_privileges_are_named() {
    let lab = Lab::new();
    let node = Node::new(&lab);
    let daemon = node.run_command();
    let mut command = node.host.tool("setpriv");
    command
        .args(["--bounding-set=-all", "--inh-caps=-all"])
        .arg(daemon.get_program())
        .args(daemon.get_args());

    assert_refuses(&node, &mut command, &["root", "CAP_"]);
}

#[test]
fn a_pin_path_outside_a_bpffs_is_named() {
    let lab = Lab::new();
    let node = Node::new(&lab);

    assert_refuses(
        &node,
        &mut run_on(&node, "eth0", &node.host.dir.join("pins")),
        &["/pins", "mount"],
    );
}

#[test]
fn a_missing_interface_is_named() {
    let lab = Lab::new();
    let node = Node::new(&lab);

    assert_refuses(&node, &mut run_on(&node, "eth9", &node.pin_path), &["interface", "eth9"]);
}

#[test]
fn a_vlan_with_two_addresses_is_named() {
    let lab = Lab::new();
    let node = Node::new(&lab);
    let flags = ["--on-link-vlan=13=198.18.13.2", "--on-link-vlan=13=198.18.14.2"];

    assert_refuses(&node, node.run_command().args(flags), &["VLAN 13", "keep one"]);
}

#[test]
fn a_kea_without_an_ipv4_address_is_named_and_the_daemon_waits_for_one() {
    let lab = Lab::new();
    let mut node = Node::new(&lab);
    node.can_sync = false;

    node.launch(node.run_command().args(["--kea", "2001:db8::1"]));

    node.daemon().wait_for_log("--kea 2001:db8::1 has no IPv4 address");
}

#[test]
fn a_taken_port_is_named() {
    let lab = Lab::new();
    let node = Node::new(&lab);
    let _other_server = node.host.enter(|| UdpSocket::bind("0.0.0.0:67")).unwrap();

    assert_refuses(&node, &mut node.run_command(), &["port 67"]);
    assert!(node.xdp().is_null());
}

#[test]
fn a_taken_hook_is_named_and_its_program_stays() {
    let lab = Lab::new();
    let node = Node::new(&lab);
    let _other_program =
        reference::attach(&node.host, &["eth0"], "pass", reference::XdpMode::Driver);
    let before = node.xdp();

    assert_refuses(&node, node.run_command().args(["--xdp-mode", "native"]), &["eth0", "taken"]);
    assert_eq!(node.xdp(), before);
}

#[test]
fn a_bad_manifest_is_named_by_file_object_and_field() {
    let lab = Lab::new();
    let node = Node::new(&lab);
    let bad = fs::read_to_string(site::manifests())
        .unwrap()
        .replace("[198.18.14.254]", "[198.18.14.354]");
    let bad = node.host.write("bad.yaml", bad);

    assert_refuses(
        &node,
        node.run_command().arg("--manifests").arg(bad),
        &["bad.yaml", "net-14", "routers"],
    );
}

#[test]
fn a_refused_change_of_mode_leaves_the_kernel_answering() {
    let lab = Lab::new();
    let (kea, mut node) = (Kea::start(&lab, site::config(crate::LONG)), Node::new(&lab));
    node.host.ip("link add br0 up type bridge");
    node.start(&[&kea], &["--interface", "br0", "--xdp-mode", "generic"]);
    let renewal = node.settle(&Client::new(1));
    node.kill();

    assert_refuses(
        &node,
        node.run_command().args(["--interface", "br0", "--xdp-mode", "native"]),
        &["native mode was refused on br0", "--xdp-mode tc"],
    );
    node.hit(&renewal);
    // XDP_ATTACHED_SKB.
    assert_eq!(node.host.xdp("br0")["mode"], 2);
}
