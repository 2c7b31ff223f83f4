//! The reference site: its addresses, and its Kea config. That config is written by hand, beside
//! deploy/examples/site.yaml and not from it, so that comparing the two means something.

use std::{net::Ipv4Addr, ops::RangeInclusive};

use serde_json::{Value, json};

use crate::{Kea, Lab, Node, tools};

/// The anycast address.
pub const SERVED: Ipv4Addr = Ipv4Addr::new(198, 18, 200, 10);
pub const FIRST_KEA: Ipv4Addr = Ipv4Addr::new(198, 18, 19, 11);
pub const OLD_DHCPD: Ipv4Addr = Ipv4Addr::new(198, 18, 19, 18);
pub const TFTP: Ipv4Addr = Ipv4Addr::new(198, 18, 19, 19);
pub const FIRST_NODE: Ipv4Addr = Ipv4Addr::new(198, 18, 19, 21);
pub const ROUTER: Ipv4Addr = Ipv4Addr::new(198, 18, 19, 254);

/// A LAN's number is its third byte and its subnet id.
pub const LANS: RangeInclusive<u8> = 13..=17;

pub fn gateway(lan: u8) -> Ipv4Addr {
    Ipv4Addr::new(198, 18, lan, if lan == 17 { 1 } else { 254 })
}

/// The site's resources.
pub fn manifests() -> String {
    tools::workspace().join("deploy/examples/site.yaml").display().to_string()
}

/// The inside of Kea's `Dhcp4`, with leases of `lifetime` seconds. Nothing in it is there for our
/// sake: no server identifier, no relay entry, no class of ours.
pub fn config(lifetime: u32) -> Value {
    let subnet = |lan: u8| {
        json!({
            "id": lan,
            "subnet": format!("198.18.{lan}.0/24"),
            "pools": [{"pool": format!("198.18.{lan}.10 - 198.18.{lan}.220")}],
            "next-server": TFTP,
            "option-data": [
                {"name": "routers", "data": gateway(lan)},
                {"name": "domain-name-servers", "data": "198.18.19.15"},
                {"name": "domain-name", "data": "main.unkin.net"},
            ],
        })
    };
    json!({
        "valid-lifetime": lifetime,
        "max-valid-lifetime": 86400,
        "option-data": [{"name": "ntp-servers", "data": "198.18.19.16, 198.18.19.17"}],
        "client-classes": [
            {"name": "legacy", "test": "option[93].hex == 0x0000", "boot-file-name": "undionly.kpxe"},
            {
                "name": "uefi-64",
                "test": "option[93].hex == 0x0007 or option[93].hex == 0x0009",
                "boot-file-name": "ipxe.efi",
            },
        ],
        "subnet4": LANS.map(subnet).collect::<Vec<_>>(),
    })
}

/// The same with `count` more subnets from 10.0.0.0/24 on, each with its own router and with so many
/// `reservations`.
pub fn large_config(lifetime: u32, count: u32, reservations: u32) -> Value {
    let subnet = |n: u32| {
        let address = |host: u32| Ipv4Addr::from_bits(10 << 24 | n << 8 | host);
        let reservation = |host: u32| {
            let mac = format!("02:aa:00:{:02x}:{:02x}:{host:02x}", n >> 8, n & 255);
            json!({"hw-address": mac, "ip-address": address(host)})
        };
        json!({
            "id": 1000 + n,
            "subnet": format!("{}/24", address(0)),
            "pools": [{"pool": format!("{} - {}", address(128), address(250))}],
            "option-data": [{"name": "routers", "data": address(254)}],
            "reservations": Value::from_iter((1..=reservations).map(reservation)),
        })
    };
    let mut config = config(lifetime);
    config["subnet4"].as_array_mut().unwrap().extend((0..count).map(subnet));
    config
}

/// What the daemon makes of such a config.
pub fn compile(config: &Value) -> dhcp_config::site::Site {
    dhcp_config::site::compile(&serde_json::from_value(config.clone()).unwrap()).unwrap()
}

/// The smallest whole site: one node in front of one Kea.
pub struct Site {
    pub node: Node,
    pub kea: Kea,
    pub lab: Lab,
}

impl Site {
    /// Serves the site's resources, with leases of `lifetime` seconds and more `flags` for the daemon.
    pub fn start(lifetime: u32, flags: &[&str]) -> Self {
        Self::with_config(config(lifetime), &[&["--manifests", &manifests()], flags].concat())
    }

    /// Serves from Kea's running config alone, unless `flags` name resources.
    pub fn with_config(config: Value, flags: &[&str]) -> Self {
        let lab = Lab::new();
        let kea = Kea::start(&lab, config);
        let mut node = Node::new(&lab);
        node.start(&[&kea], flags);
        Self { node, kea, lab }
    }
}
