//! Lets hours pass in seconds: leases are backdated in Kea, and the node learns of it by a sync.

use std::{collections::BTreeSet, net::Ipv4Addr};

use dhcp_datapath::{LeaseMaps, clock::now_ms};
use dhcp_lab::*;
use serde_json::json;

use crate::{cast::Subnet, servers::Servers};

/// Makes each lease older by so many seconds.
pub fn age(leases: &[(Ipv4Addr, u32)], subnets: &[Subnet], servers: &Servers, node: &mut Node) {
    let (keas, before) = (&servers.keas, syncs(node));
    let (mut ids, mut expiries) = (BTreeSet::new(), Vec::new());
    node.freeze();
    for &(address, seconds) in leases {
        let mut lease = keas[0].command("lease4-get", json!({"ip-address": address}));
        let Some(start) = lease.as_object_mut().and_then(|it| it.remove("cltt")?.as_u64()) else {
            continue;
        };
        let expiry = start + lease["valid-lft"].as_u64().unwrap() - u64::from(seconds);
        lease["expire"] = expiry.into();
        keas.iter().for_each(|kea| drop(kea.command("lease4-update", lease.clone())));
        ids.insert(lease["subnet-id"].as_u64().unwrap());
        expiries.push((address, expiry as f64));
    }
    if servers.shares_load() {
        // Such a pair's counters call for no sync, and the next full one is minutes away.
        node.restart();
    } else {
        let aged = subnets.iter().filter(|subnet| ids.contains(&subnet.id));
        aged.for_each(|subnet| add_stranger(subnet, keas));
        node.thaw();
        wait_until("the node to sync the backdated leases", || {
            let (of_subnets, full) = syncs(node);
            of_subnets >= before.0 + ids.len() || full > before.1
        });
    }
    wait_until("the map to have the backdated leases", || {
        LeaseMaps::pinned(&node.pin_path).unwrap().iter().all(|lease| {
            let end = now() + lease.seconds_left(now_ms()) as f64;
            let is_behind = |&(address, expiry): &(Ipv4Addr, f64)| {
                address.octets() == lease.address && end > expiry + 2.0
            };
            !expiries.iter().any(is_behind)
        })
    });
}

/// How many syncs of a subnet, and how many full ones, have completed.
fn syncs(node: &Node) -> (usize, usize) {
    let count = |name, label| node.metric(name, label) as usize;
    (count("subnet_syncs_total", ""), count("syncs_total", r#"result="ok""#))
}

/// A node syncs a subnet that has gained a lease behind its back.
fn add_stranger(subnet: &Subnet, keas: &[Kea]) {
    let is_free = |&address: &Ipv4Addr| keas[0].lease_of(address).is_none();
    let address = subnet.prefix.hosts().rev().find(is_free).expect("the subnet is full");
    let [a, b, c, d] = address.octets();
    let mac = Mac([2, 0xee, a, b, c, d]).to_string();
    let lease = json!({"ip-address": address, "hw-address": mac, "subnet-id": subnet.id});
    keas.iter().for_each(|kea| drop(kea.command("lease4-add", lease.clone())));
}
