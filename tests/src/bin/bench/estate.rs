//! A large site for test runs: up to a million leases, in up to 4,096 subnets, with 64 classes.

use std::{fmt::Write, net::Ipv4Addr};

use aya::programs::Xdp;
use dhcp_lab::bytecode::{self, Bytecode};
use dhcp_lab::{Api, Client, Daemon, KeaSetup, Lab, Node, Request, now, tools};
use serde_json::{Value, json};

use crate::population::LEASE_FILE_HEADER;

pub const SUBNETS: u32 = 4096;
/// The leases fill 10.0.0.0/12, with this many in each /24.
pub const HOSTS_A_SUBNET: u32 = 245;
const CLASSES: u32 = 64;
const LIFETIME: u32 = 86_400;

pub fn in_our_program(lab: &Lab, subnets: u32, leases: u32) -> Bytecode {
    let mut bytecode = Bytecode::load(lab, &config(subnets), leases);
    (0..leases).for_each(|n| bytecode.lease(&client(n), address(n), LIFETIME, LIFETIME));
    bytecode
}

/// Only its own daemon can fill its maps. That is gone afterwards, and so is Kea, so the program
/// answers until its deadline: for 450 s.
pub fn in_the_released_commit(lab: &Lab, leases: u32) -> Xdp {
    let (mut file, expiry) = (LEASE_FILE_HEADER.to_owned(), now() as u64 + u64::from(LIFETIME));
    for n in 0..leases {
        let (address, mac, subnet) = (address(n), Client::new(n).mac, n / HOSTS_A_SUBNET + 1);
        writeln!(file, "{address},{mac},,{LIFETIME},{expiry},{subnet},0,0,node-{n},0,").unwrap();
    }
    let mut kea = KeaSetup { api: Api::Unix, ..KeaSetup::default() }.start(lab, config(SUBNETS));
    kea.kill();
    kea.host.write("leases.csv", file);
    kea.restart();

    let mut node = Node::new(lab);
    node.binary = Some(tools::released());
    node.start(&[&kea], &["--max-leases", &leases.to_string()]);
    assert_eq!(node.metric("leases", ""), f64::from(leases), "leases in the released map");
    bytecode::open(&node.pin_path)
}

pub fn renewal(n: u32) -> Request {
    client(n).renew(address(n))
}

fn address(n: u32) -> Ipv4Addr {
    in_subnet(n / HOSTS_A_SUBNET, 10 + n % HOSTS_A_SUBNET)
}

fn in_subnet(subnet: u32, host: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(10 << 24 | subnet << 8 | host)
}

/// A client with dhclient's options.
fn client(n: u32) -> Client {
    let client = Client::new(n).with(55, [1, 28, 2, 3, 15, 6, 119, 12, 44, 47, 26, 121, 42]);
    Client { gateway: in_subnet(n / HOSTS_A_SUBNET, 1), ..client.with(12, format!("node-{n}")) }
}

/// The same machine's DISCOVER, with the options of UEFI firmware. It is in the last class.
pub fn firmware(n: u32) -> Request {
    let architecture = CLASSES as u16 - 1;
    let asked = [
        1, 2, 3, 4, 5, 6, 12, 13, 15, 17, 18, 22, 23, 28, 40, 41, 42, 43, 50, 51, 54, 58, 59, 60,
        66, 67, 97,
    ];
    let discover = client(n)
        .discover()
        .without(12)
        .with(57, [5, 192])
        .with(55, asked)
        .with(97, [0; 17])
        .with(94, [1, 3, 16]);
    discover
        .with(93, architecture.to_be_bytes())
        .with(60, format!("PXEClient:Arch:{architecture:05}:UNDI:003016"))
}

fn config(subnets: u32) -> Value {
    let mut config = dhcp_lab::site::config(1200);
    let class = |n: u32| {
        let test = match n % 2 {
            0 => format!("option[93].hex == 0x{n:04x}"),
            _ => format!("substring(option[60].hex,0,20) == 'PXEClient:Arch:{n:05}'"),
        };
        json!({"name": format!("arch-{n}"), "test": test, "boot-file-name": format!("boot-{n}.efi")})
    };
    let subnet = |n: u32| {
        let (first, last) = (n * SUBNETS / subnets, (n + 1) * SUBNETS / subnets - 1);
        let mut subnet = config["subnet4"][0].clone();
        subnet["id"] = (n + 1).into();
        subnet["subnet"] = format!("{}/{}", in_subnet(first, 0), 12 + subnets.ilog2()).into();
        subnet["pools"] =
            json!([{"pool": format!("{} - {}", in_subnet(first, 10), in_subnet(last, 254))}]);
        subnet["option-data"][0]["data"] = json!(in_subnet(first, 1));
        subnet
    };
    config["subnet4"] = (0..subnets).map(subnet).collect();
    config["client-classes"] = (0..CLASSES).map(class).collect();
    config
}
