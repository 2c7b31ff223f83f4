//! The reference site's IPv6: its addresses, and the config of its kea-dhcp6.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde_json::{Value, json};

use crate::{Kea, KeaSetup, Lab, Node, Version, site};

/// The anycast address, 2001:db8:200::10.
pub const SERVED: Ipv6Addr = twin(site::SERVED);
pub const ROUTER: Ipv6Addr = twin(site::ROUTER);

/// The IPv6 address that goes with one of the lab's: 2001:db8:19::21 for 198.18.19.21.
pub const fn twin(address: Ipv4Addr) -> Ipv6Addr {
    const fn same_digits(byte: u8) -> u16 {
        let n = byte as u16;
        n / 100 * 0x100 + n / 10 % 10 * 0x10 + n % 10
    }
    let [_, _, lan, host] = address.octets();
    Ipv6Addr::new(0x2001, 0xdb8, same_digits(lan), 0, 0, 0, 0, same_digits(host))
}

pub fn gateway(lan: u8) -> Ipv6Addr {
    twin(site::gateway(lan))
}

/// The inside of Kea's `Dhcp6`, with a valid lifetime of `lifetime` seconds. LAN 13 has the
/// addresses of 2001:db8:13::1000/116, and delegates each /56 of 2001:db8:1300::/40.
pub fn config(lifetime: u32) -> Value {
    let subnet = |lan: u8| {
        json!({
            "id": lan,
            "subnet": format!("2001:db8:{lan}::/64"),
            "pools": [{"pool": format!("2001:db8:{lan}::1000/116")}],
            "pd-pools": [{"prefix": format!("2001:db8:{lan}00::"), "prefix-len": 40, "delegated-len": 56}],
            "option-data": [{"name": "dns-servers", "data": "2001:db8:19::15"}],
        })
    };
    json!({
        "valid-lifetime": lifetime,
        "preferred-lifetime": lifetime * 3 / 4,
        "max-valid-lifetime": 86400,
        "option-data": [{"name": "domain-search", "data": "example.net"}],
        "subnet6": site::LANS.map(subnet).collect::<Vec<_>>(),
    })
}

/// One node that serves only IPv6, in front of one kea-dhcp6.
pub struct Site {
    pub node: Node,
    pub kea: Kea,
    pub lab: Lab,
}

impl Site {
    /// With Kea 2.2, and more `flags` for the daemon.
    pub fn start(config: Value, flags: &[&str]) -> Self {
        Self::with_version(Version::V2_2, config, flags)
    }

    pub fn with_version(version: Version, config: Value, flags: &[&str]) -> Self {
        let lab = Lab::dual_stack();
        let kea = KeaSetup::dhcp6(version).start(&lab, config);
        let mut node = Node::new(&lab);
        node.start(&[&kea], flags);
        Self { node, kea, lab }
    }
}
