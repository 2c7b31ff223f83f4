//! What real clients and relays need of a reply.

use std::net::{Ipv4Addr, SocketAddrV4};

use dhcp_datapath::clock::now_ms;
use dhcp_engine::leases::LeaseMap;
use dhcp_lab::bytecode::{NODE_MAC, ROUTER_MAC};
use dhcp_lab::{Lab, MessageType, Request, SERVED, site, wait_until};

use crate::{ADDRESS, HOLD, client, hit, reference_site};

#[test]
fn a_short_renewal_gets_a_padded_ack_with_the_full_set_of_options() {
    let lab = Lab::new();
    let reply =
        hit(&reference_site(&lab), &client().renew(ADDRESS).without(55).without(12).without(61));

    assert_eq!(reply.payload.len(), 300);
    assert_eq!(reply.options()[0], (53, &[5][..]));
    assert_eq!(reply.option(1), Some(&[255, 255, 255, 0][..]));
    assert_eq!(reply.option(3), Some(&site::gateway(13).octets()[..]));
    assert_eq!(reply.option(42), None);
    assert_eq!((reply.source_mac, reply.destination_mac), (NODE_MAC, ROUTER_MAC));
    assert_eq!(
        (reply.source, reply.destination),
        (SocketAddrV4::new(SERVED, 67), SocketAddrV4::new(ADDRESS, 68))
    );
}

#[test]
fn giaddr_wins_over_the_source_ciaddr_and_flags() {
    let lab = Lab::new();
    let source = SocketAddrV4::new(site::ROUTER, 4321);
    let rebind = Request { source, flags: Request::BROADCAST_FLAG, ..client().rebind(ADDRESS) };
    let reply = hit(&reference_site(&lab), &rebind);

    assert_eq!(reply.destination, SocketAddrV4::new(site::gateway(13), 67));
    assert!(reply.message.flags().broadcast());
    assert_eq!((reply.message.ciaddr(), reply.message.hops()), (ADDRESS, 1));
}

#[test]
fn option_82_comes_back_last_and_byte_for_byte_at_every_length() {
    let lab = Lab::new();
    let bytecode = reference_site(&lab);
    for len in 1..=248 {
        let unsorted = [&[2, len][..], &vec![len; len.into()], &[1, 3, 7, 8, 9]].concat();
        let reply = hit(
            &bytecode,
            &client().rebind(ADDRESS).with(82, &unsorted).with(57, 1500_u16.to_be_bytes()),
        );
        assert_eq!(reply.options().last(), Some(&(82, &unsorted[..])));
    }
}

#[test]
fn sub_options_5_and_11_choose_the_subnet_and_the_server_id() {
    let lab = Lab::new();
    let relay = Ipv4Addr::new(10, 9, 8, 7);
    let request = client()
        .renew(ADDRESS)
        .relayed_by(relay)
        .with(82, [5, 4, 198, 18, 13, 1, 11, 4, 10, 1, 1, 1]);
    let reply = hit(&reference_site(&lab), &request);

    assert_eq!(
        (reply.server_id(), *reply.destination.ip()),
        (Some(Ipv4Addr::new(10, 1, 1, 1)), relay)
    );
}

#[test]
fn options_may_come_in_any_order_and_end_in_any_way() {
    let lab = Lab::new();
    let bytecode = reference_site(&lab);
    let mut request = client().renew(ADDRESS);
    request.options.reverse();
    for trailer in [vec![], vec![0; 700], vec![255, 53, 1, 7, 52, 200]] {
        assert!(hit(&bytecode, &Request { trailer, ..request.clone() }).is(MessageType::Ack));
    }
}

#[test]
fn a_vlan_tag_is_kept() {
    let lab = Lab::new();
    assert_eq!(
        hit(&reference_site(&lab), &Request { vlan: Some(19), ..client().renew(ADDRESS) }).vlan,
        Some(19)
    );
}

#[test]
fn boot_files_follow_each_packet() {
    let lab = Lab::new();
    let bytecode = reference_site(&lab);
    let file =
        |architecture: u8| hit(&bytecode, &client().discover().with(93, [0, architecture])).file();
    assert_eq!([0, 7, 9, 11].map(file), ["undionly.kpxe", "ipxe.efi", "ipxe.efi", ""]);
}

#[test]
fn a_grant_ends_before_keas_lease() {
    let lab = Lab::new();
    let mut bytecode = reference_site(&lab);
    assert_eq!(hit(&bytecode, &client().renew(ADDRESS)).lease_time(), 1200);
    assert_eq!(
        hit(&bytecode, &client().renew(ADDRESS).with(51, 3000_u32.to_be_bytes())).lease_time(),
        3000
    );

    bytecode.lease(&client(), ADDRESS, 1200, 1000);
    assert!((900..=999).contains(&hit(&bytecode, &client().renew(ADDRESS)).lease_time()));

    bytecode.lease(&client(), ADDRESS, HOLD, 100);
    bytecode.control(|control| control.ride_out = 1);
    assert!((50..=99).contains(&hit(&bytecode, &client().renew(ADDRESS)).lease_time()));
}

#[test]
fn a_lease_records_the_end_of_the_longest_time_that_an_ack_gave() {
    let lab = Lab::new();
    let bytecode = reference_site(&lab);
    let granted_until = || bytecode.leases.store.map.get(ADDRESS.octets()).unwrap().granted_until;
    let assert_raises = |request: &Request, seconds: u32| {
        let end = |ahead_ms: u64| (now_ms() + ahead_ms).div_ceil(1000) as u32 + seconds;
        let earliest = end(0);
        assert_eq!(hit(&bytecode, request).lease_time(), seconds);
        // The kernel allows for a tick by which its clock may lag.
        let (found, latest) = (granted_until(), end(10));
        assert!((earliest..=latest).contains(&found), "{found} is not {earliest} to {latest}");
    };
    let assert_leaves = |request: &Request, seconds: u32| {
        let before = granted_until();
        assert_eq!(hit(&bytecode, request).lease_time(), seconds);
        assert_eq!(granted_until(), before);
    };
    let renewal = client().renew(ADDRESS);

    assert_leaves(&client().discover(), 1200);
    assert_raises(&renewal, 1200);
    assert_raises(&renewal.clone().with(51, 3000_u32.to_be_bytes()), 3000);
    // The kernel writes to the lease again once `answered_at` is out of date.
    let second = now_ms() / 1000;
    wait_until("the next second", || now_ms() / 1000 > second);
    assert_leaves(&renewal, 1200);
    assert_leaves(&client().discover().with(51, 6000_u32.to_be_bytes()), 6000);
}

#[test]
fn each_of_a_hundred_classes_gets_its_own_file() {
    let lab = Lab::new();
    let mut bytecode = reference_site(&lab);
    let class = |n: u8| {
        let test = format!("option[93].hex == 0x00{n:02x} and not option[175].exists");
        serde_json::json!({"name": format!("arch-{n}"), "test": test, "boot-file-name": n.to_string()})
    };
    let mut config = site::config(1200);
    config["client-classes"] = (0..100).map(class).collect();
    bytecode.configure(&config);

    for n in 0..100 {
        let discover = client().discover().with(93, [0, n]);
        assert_eq!(hit(&bytecode, &discover).file(), n.to_string());
        assert_eq!(hit(&bytecode, &discover.with(175, [1])).file(), "");
    }
}
