//! Real firmware boots over IPv6, through the relay and a node.

use dhcp_lab::guest::{Firmware, Guest, wait_on};
use dhcp_lab::v6::{Kind, SERVED, Site, code, site};
use dhcp_lab::{Lab, Process, wait_until};
use serde_json::json;

use crate::pxe::tftp_server;

#[test]
fn ovmf_loads_the_file_that_its_class_names() {
    let url = format!("tftp://[{}]/ipxe.efi", site::twin(dhcp_lab::site::TFTP));
    let mut config = site::config(3600);
    config["client-classes"] = json!([{
        "name": "uefi-64",
        "test": "option[61].hex == 0x0007",
        "option-data": [{"name": "bootfile-url", "data": url}],
    }]);
    let Site { node: _node, kea, lab } = Site::start(config, &[]);
    let tftp = tftp_server(&lab.server("tftp", dhcp_lab::site::TFTP));
    let (_relay, _router) = (lab.relay6(SERVED), advertise_router(&lab));
    let wire = lab.router.wire6();

    let console = Guest::new(&lab, "lan13").boot_from_network(Firmware::OvmfOverIpv6);
    wait_on(&console, "iPXE has started", || console.log().contains("iPXE initialising"));

    let reply =
        wire.expect("the node's Reply", |it| it.kind == Kind::REPLY && *it.source.ip() == SERVED);
    assert_eq!(reply.option(code::BOOT_FILE_URL), Some(url.as_bytes()));
    tftp.wait_for_log(&format!("/ipxe.efi to {}", reply.leases()[0].address));
    // The firmware hands its address back before it starts the file.
    wait_until("Kea to get the Release", || kea.leases6().is_empty());
}

/// DHCPv6 names no router, and the TFTP server is on another link.
fn advertise_router(lab: &Lab) -> Process {
    let mut dnsmasq = lab.router.tool("dnsmasq");
    dnsmasq.args(["--no-daemon", "--conf-file=/dev/null", "--port=0", "--leasefile-ro"]);
    dnsmasq.args(["--interface=lan13", "--dhcp-range=2001:db8:13::,ra-only"]);
    let router = lab.router.spawn("advertiser", &mut dnsmasq);
    router.wait_for_log("router advertisement on");
    router
}
