//! DHCPv6: relayed renewals on one core beside kea-dhcp6, and the memory that a lease takes.

mod memory;
mod rate;

use std::net::Ipv6Addr;

use dhcp_lab::v6::{Client, Kind, Lease, Message, code};
use serde_json::{Value, json};

use crate::{Args, links::RECEIVER, report::Part};

const LIFETIME: u32 = 86_400;

pub fn measure(args: &Args) -> Part {
    let mut part = rate::measure(args);
    part.append(memory::measure(args));
    part
}

/// Kea at its best: it logs nothing, and its lease file is in memory.
fn config() -> Value {
    json!({
        "loggers": [{"name": "kea-dhcp6", "severity": "ERROR", "output_options": [{"output": "stdout"}]}],
        "multi-threading": {"enable-multi-threading": false},
        "server-id": {"type": "LL", "htype": 1, "identifier": hex::encode(RECEIVER.0), "persist": false},
        "valid-lifetime": LIFETIME,
        "preferred-lifetime": LIFETIME / 2,
        "subnet6": [{
            "id": 1,
            "subnet": "2001:db8:13::/64",
            "pools": [{"pool": "2001:db8:13::1:0:0/96"}],
            "pd-pools": [{"prefix": "3fff::", "prefix-len": 32, "delegated-len": 56}],
            "option-data": [
                {"name": "dns-servers", "data": "2001:db8:19::15"},
                {"name": "domain-search", "data": "example.net"},
            ],
        }],
    })
}

/// Client `n`'s address, or its prefix.
fn lease(n: u32, is_prefix: bool) -> Lease {
    let bits = match is_prefix {
        true => 0x3fff << 112 | u128::from(n) << 72,
        false => 0x2001_0db8_0013 << 80 | 1 << 32 | u128::from(n),
    };
    let (address, prefix_len) = (Ipv6Addr::from_bits(bits), is_prefix.then_some(56));
    Lease { address, prefix_len, preferred: 0, valid: 0, options: Vec::new() }
}

fn renewal(n: u32, client: &Client) -> Message {
    let server = [&[0, 3, 0, 1][..], &RECEIVER.0].concat();
    let reply = client.solicit().into_kind(Kind::REPLY).with(code::SERVER_ID, server);
    client.renew(&reply.map_ias(|ia| ia.leases = vec![lease(n, ia.is_prefix)]))
}
