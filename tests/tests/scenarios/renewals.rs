//! What the kernel answers, and that it is the answer Kea would give.

use std::net::{Ipv4Addr, SocketAddrV4};

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::{LONG, QUICK_SYNC};

#[test]
fn dhclient_renews_with_daemon_and_kea_stopped() {
    renews_with_daemon_and_kea_stopped(Program::Dhclient);
}

#[test]
fn udhcpc_renews_with_daemon_and_kea_stopped() {
    renews_with_daemon_and_kea_stopped(Program::Udhcpc);
}

#[test]
fn dhcpcd_renews_with_daemon_and_kea_stopped() {
    renews_with_daemon_and_kea_stopped(Program::Dhcpcd);
}

fn renews_with_daemon_and_kea_stopped(program: Program) {
    const LIFETIME: u32 = 30;
    let Site { mut node, kea, lab } = Site::start(LIFETIME, &[]);
    let _relay = lab.relay(SERVED);
    let client = RealClient::start(&lab, program, "lan13");
    let address = client.address();
    // dhclient waits by itself. For the others, the lease must be old enough to be refilled.
    if program != Program::Dhclient {
        sleep_until(now() + f64::from(LIFETIME) / 2.0 + 1.0);
    }
    while kea.lease_of(address).unwrap().lifetime == LIFETIME {
        assert!(client.accepted().len() < 4, "no hold was earned");
        client.renew();
    }

    node.daemon().freeze();
    kea.process().freeze();
    client.wire.take();
    assert_eq!(client.renew(), address);

    let request = client.wire.expect("the renewal", |frame| frame.is(MessageType::Request));
    let ours = client.wire.expect("its ACK", |frame| {
        frame.is(MessageType::Ack)
            && frame.xid() == request.xid()
            && frame.message.giaddr().is_unspecified()
    });
    assert!(ours.checksums_ok);
    assert_eq!(
        (ours.source, ours.destination),
        (SocketAddrV4::new(SERVED, 67), SocketAddrV4::new(address, 68))
    );
    assert_eq!((ours.server_id(), ours.lease_time()), (Some(SERVED), LIFETIME));
    assert!(!client.has_lost_a_lease());
    node.kill();
    kea.process().thaw();
    ours.assert_same_as(&kea.ack(&Request::from(&request)));
}

#[test]
fn port_4011_gets_what_kea_answers_an_inform() {
    let Site { node, kea, lab: _lab } = Site::start(LONG, &[]);
    let address = Ipv4Addr::new(198, 18, 13, 5);
    let client = Client::new(1).with(93, [0, 7]).with(60, "PXEClient:Arch:00007");
    let request =
        Request { source: SocketAddrV4::new(address, 4011), port: 4011, ..client.renew(address) };

    let ours = node.hit(&request);

    assert_eq!((ours.source, ours.destination), (SocketAddrV4::new(SERVED, 4011), request.source));
    assert_eq!(ours.file(), "ipxe.efi");
    ours.assert_same_as(&kea.ack(&client.inform(address)));
}

#[test]
fn the_kernel_answers_no_other_mac_client_id_address_or_subnet() {
    let Site { mut node, kea: _kea, lab: _lab } = Site::start(LONG, &[]);
    let (plain, named, stranger) =
        (Client::new(1), Client::new(2).with(61, b"\0two"), Client::new(3));
    let (address, named_address) = (node.lease(&plain).yiaddr(), node.lease(&named).yiaddr());
    let moved = plain.clone().on_lan(14);
    node.kill();

    for (who, request) in [
        ("another MAC", stranger.renew(address)),
        ("another MAC, rebooting", stranger.reboot(address)),
        ("a client without a lease", stranger.discover()),
        ("another client id", named.renew(named_address).with(61, b"\0owt")),
        ("a longer client id", named.renew(named_address).with(61, b"\0two\0")),
        ("another client id, discovering", named.discover().with(61, b"\0owt")),
        ("another client's address", plain.renew(named_address)),
        ("a free address", plain.renew(Ipv4Addr::new(198, 18, 13, 200))),
        ("another subnet, rebinding", moved.rebind(address)),
        ("another subnet, rebooting", moved.reboot(address)),
        ("another subnet, discovering", moved.discover()),
        (
            "another subnet by link selection",
            plain.rebind(address).with(82, [5, 4, 198, 18, 14, 0]),
        ),
        ("another subnet by option 118", plain.rebind(address).with(118, [198, 18, 14, 0])),
        ("another server's offer", plain.reboot(address).with(54, site::OLD_DHCPD.octets())),
    ] {
        let answer = node.kernel_answer(&request);
        assert!(answer.is_none(), "answered {who}: {answer:?}");
    }
    node.hit(&plain.renew(address));
    node.hit(&named.renew(named_address));
}

#[test]
fn kea_needs_nothing_added_and_is_only_read() {
    let mut config = site::config(LONG);
    config["loggers"] = json!([{"name": "kea-dhcp4", "severity": "INFO", "output_options": [{"output": "stdout"}]}]);
    let Site { node, kea, lab: _lab } = Site::with_config(config, &QUICK_SYNC);
    let client = Client::new(1);
    let ack = node.lease(&client);
    node.hit(&client.renew(ack.yiaddr()));
    node.tell(&client.release(&ack));
    node.wait_for_sync();

    let running = kea.command("config-get", Value::Null)["Dhcp4"].take();
    for mark in [&SERVED.to_string(), &node.host.address.to_string(), "dhcp-server-identifier"] {
        assert!(!running.to_string().contains(mark), "Kea's config mentions {mark}");
    }
    let names = |list: &Value| {
        list.as_array().unwrap().iter().map(|item| item["name"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(names(&running["client-classes"]), ["legacy", "uefi-64"]);
    assert!(
        running["subnet4"]
            .as_array()
            .unwrap()
            .iter()
            .all(|subnet| subnet["relay"]["ip-addresses"] == json!([]))
    );

    let log = kea.process().log();
    let commands: Vec<&str> = log
        .split("Received command '")
        .skip(1)
        .filter_map(|rest| rest.split('\'').next())
        .collect();
    assert!(commands.contains(&"lease4-get-page"));
    assert!(commands.iter().all(|name| name.split('-').any(|word| word == "get")), "{commands:?}");
}
