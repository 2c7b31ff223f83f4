//! Taking over from ISC dhcpd, and its address with it.

use dhcp_lab::{site::OLD_DHCPD, *};

/// A range in the middle of Kea's pool, so that Kea would not pick these addresses by itself.
const DHCPD_CONFIG: &str = "
authoritative; ping-check false;
min-lease-time 30; default-lease-time 30; max-lease-time 30;
subnet 198.18.19.0 netmask 255.255.255.0 {}
subnet 198.18.13.0 netmask 255.255.255.0 { range 198.18.13.100 198.18.13.120; option routers 198.18.13.254; }
";

#[test]
fn clients_of_dhcpd_keep_their_addresses() {
    let Site { node, kea, lab } = Site::start(30, &["--server-ip", &OLD_DHCPD.to_string()]);
    let old = lab.server("dhcpd", OLD_DHCPD);
    old.write("config", DHCPD_CONFIG);
    old.write("leases", "");
    let dhcpd = old.spawn(
        "dhcpd",
        old.tool("dhcpd").args(["-4", "-d", "--no-pid", "-cf", "config", "-lf", "leases", "eth0"]),
    );
    dhcpd.wait_for_log("Server starting service");
    let relay = lab.relay(OLD_DHCPD);
    let clients = [Program::Udhcpc, Program::Dhcpcd, Program::Dhclient]
        .map(|program| RealClient::start(&lab, program, "lan13"));
    let addresses = clients.each_ref().map(RealClient::address);
    assert!(kea.leases().is_empty());

    drop((dhcpd, relay));
    old.ip("link set eth0 down");
    node.host.ip(&format!("address add {OLD_DHCPD}/32 dev lo"));
    lab.router.ip(&format!("route add {OLD_DHCPD}/32 via {}", node.host.address));
    let _relay = lab.relay(SERVED);

    for (client, address) in clients.iter().zip(addresses) {
        client.wire.take();
        assert_eq!(client.renew(), address);
        client.wire.expect("an ACK from the old address", |frame| {
            frame.is(MessageType::Ack) && *frame.source.ip() == OLD_DHCPD
        });
        assert_eq!(kea.lease_of(address).unwrap().mac, client.host.mac.to_string());
    }
    node.daemon().freeze();
    assert_eq!(clients[2].renew(), addresses[2]);
    assert!(!clients.iter().any(RealClient::has_lost_a_lease));
}
