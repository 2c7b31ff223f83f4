//! Runs the kernel's decision on the host.

use std::net::Ipv4Addr;

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::decide::{Maps, Work, apply_classes, classify, find_link};
use dhcp_ebpf::maps::*;
use dhcp_ebpf::wire::{Arrival, IP_LEN, UDP_LEN, layers, recognise};
use zerocopy::FromZeros;

use crate::forward::Message;
use crate::leases::LeaseMap;
use crate::site::Tables;

/// The maps as [`dhcp_ebpf::decide::decide`] reads them. There is one generation, whatever the key says.
pub struct HostMaps<'a> {
    pub tables: &'a Tables,
    pub leases: Option<&'a dyn LeaseMap>,
}

impl Maps for HostMaps<'_> {
    fn settings(&self, _generation: u32) -> Option<&Settings> {
        Some(&self.tables.settings)
    }

    fn link(&self, key: &LinkKey) -> Option<&Link> {
        self.tables.links.get(&(key.network, key.prefix))
    }

    fn subnet(&self, key: &Key) -> Option<&Subnet> {
        self.tables.subnets.get(&key.id)
    }

    fn options(&self, key: &Key) -> Option<&OptionSet> {
        self.tables.options.get(&key.id)
    }

    fn class(&self, key: &Key) -> Option<&Class> {
        self.tables.classes.get(&key.id)
    }

    fn rules_for(&self, key: &MatchKey) -> Option<&Bits> {
        self.tables.matches.get(&MatchKey { generation: 0, ..*key })
    }

    fn client(&self, key: &ClientKey) -> Option<Ipv4> {
        self.leases?.client(*key)
    }

    fn read_lease(&self, address: Ipv4, lease: &mut Lease) -> bool {
        self.leases.and_then(|leases| leases.get(address)).map(|found| *lease = found).is_some()
    }
}

pub fn new_work() -> Box<Work> {
    Box::new(Work::new_zeroed())
}

/// The subnet whose prefix holds `address`.
pub fn subnet_of(tables: &Tables, address: impl Into<Ipv4Addr>) -> Option<&Subnet> {
    tables.subnets.get(&link_of(tables, address)?.subnet)
}

/// Its entry in `links`, which is in the maps even if the subnet is not.
pub fn link_of(tables: &Tables, address: impl Into<Ipv4Addr>) -> Option<Link> {
    find_link(
        &HostMaps { tables, leases: None },
        &tables.settings,
        0,
        address.into().octets(),
        false,
    )
    .copied()
}

/// The class rules that `work.request` matches, unless only Kea can tell.
pub fn rules_of(work: &mut Work, tables: &Tables) -> Option<Bits> {
    work.request.parse(&tables.settings.lengths).ok()?;
    classify(work, &HostMaps { tables, leases: None }, &tables.settings).ok()?;
    Some(work.classes.rules)
}

/// The lifetime that the classes found by [`rules_of`] leave a request in `subnet`.
pub fn lifetime_of(work: &mut Work, tables: &Tables, subnet: &Subnet) -> Option<Lifetime> {
    apply_classes(work, &HostMaps { tables, leases: None }, subnet).ok()?;
    (!work.classes.rules.meets(&subnet.doubt)).then_some(work.classes.lifetime)
}

/// A request to this node, as it came off the wire.
#[derive(Clone, Debug)]
pub struct Received {
    pub frame: Vec<u8>,
    pub arrival: Arrival,
}

impl Received {
    /// `None` if the frame is not ours, by the kernel's own test.
    pub fn recognise(
        frame: &[u8],
        control: &Control,
        interface: u32,
        on_link: &[(OnLinkKey, Ipv4)],
    ) -> Option<Self> {
        let layers = layers(frame)?;
        let on_link = |key| on_link.iter().find(|entry| entry.0 == key).map(|entry| entry.1);
        let arrival = recognise(frame, layers, control, interface, on_link)?;
        // IP options go, so that the headers are where `Frame` has them.
        let frame = [frame.get(..layers.ip_at + IP_LEN)?, frame.get(layers.udp_at..)?].concat();
        Some(Self { frame, arrival })
    }

    pub fn message(&self) -> Option<Message> {
        message_in(&self.frame, self.arrival.link_len as usize + IP_LEN)
    }

    pub fn load_into(&self, work: &mut Work) {
        work.request.load(&self.frame, self.arrival);
    }
}

/// The message in a reply that the decision built.
pub fn reply_of(work: &Work) -> Option<Message> {
    message_in(work.reply.bytes(), work.request.arrival.link_len as usize + IP_LEN)
}

/// The message in the UDP datagram that starts at `udp_at`.
pub fn message_in(frame: &[u8], udp_at: usize) -> Option<Message> {
    let udp = frame.get(udp_at..)?;
    let len = u16::from_be_bytes(*udp.get(4..)?.first_chunk()?);
    Message::parse(udp.get(UDP_LEN..len.into())?)
}
