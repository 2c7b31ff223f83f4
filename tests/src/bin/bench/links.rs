//! The veths between the generator and a contender. There is one for each of two cores, as a NIC
//! has a queue for each: Kea gets both cores, and so does XDP.

use std::net::Ipv4Addr;

use dhcp_lab::{Host, Lab, Mac};
use socket2::Socket;

/// No interface has this address, so the generator's own IP stack drops replies at once.
pub const SENDER: Mac = Mac([2, 0, 0, 0xfd, 0, 1]);
pub const RECEIVER: Mac = Mac([2, 0, 0, 0xfd, 0, 2]);

/// A relay in the clients' subnet, behind the first link.
pub const RELAY: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);

pub struct Link {
    /// The contender's interface, and its address there.
    pub name: &'static str,
    pub address: Ipv4Addr,
    /// The /17 whose clients are behind this link.
    pub clients: Ipv4Addr,
}

pub const LINKS: [Link; 2] = [
    Link {
        name: "load0",
        address: Ipv4Addr::new(198, 18, 250, 1),
        clients: Ipv4Addr::new(198, 19, 0, 0),
    },
    Link {
        name: "load1",
        address: Ipv4Addr::new(198, 18, 251, 1),
        clients: Ipv4Addr::new(198, 19, 128, 0),
    },
];

impl Link {
    /// Gives `host` this link, and returns the generator's end: the router, with that interface.
    pub fn connect(&self, lab: &Lab, host: &Host) -> Host {
        let Self { name, address, clients } = self;
        let (router, port) = (&lab.router, format!("{}-{name}", host.name));
        let gateway = Ipv4Addr::from_bits(address.to_bits() + 1);
        let peer = format!("name {name} address {RECEIVER} netns {}", host.netns_path());
        router.ip(&format!("link add {port} up type veth peer {peer}"));
        router.run(&format!("ethtool -K {port} gro on tx off"));
        host.run(&format!("ethtool -K {name} tx off"));
        host.ip(&format!(
            "link set {name} up
            address add {address}/30 dev {name}
            neighbour add {gateway} lladdr {SENDER} dev {name}
            route add {clients}/17 via {gateway}"
        ));
        host.wait_for_carrier(name);
        router.wait_for_carrier(&port);
        let mut end = router.clone();
        end.interface = port.leak();
        end
    }
}

pub fn socket(end: &Host) -> Socket {
    end.packet_socket(end.interface, libc::ETH_P_IP as u16)
}
