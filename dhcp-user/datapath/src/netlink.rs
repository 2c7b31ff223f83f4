//! What the kernel says of the node's interfaces.

use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use dhcp_ebpf::maps::Mac;
use futures_util::TryStreamExt;
use rtnetlink::packet_route::address::AddressAttribute;
use rtnetlink::packet_route::link::{
    InfoKind, LinkAttribute, LinkInfo, LinkLayerType, LinkMessage, LinkXdp,
};
use rtnetlink::packet_route::route::{RouteAttribute, RouteHeader};
use rtnetlink::{Handle, RouteMessageBuilder};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub is_ethernet: bool,
    pub mac: Mac,
    pub mtu: u32,
    pub kind: Option<InfoKind>,
    /// For a VLAN device, the interface that it is on.
    pub parent: Option<u32>,
    /// The id of the program on the XDP hook, in native and in generic mode.
    pub native_program: Option<u32>,
    pub generic_program: Option<u32>,
}

pub struct Netlink(Handle);

impl Netlink {
    pub fn connect() -> Result<Self> {
        let (connection, handle, _) =
            rtnetlink::new_connection().context("cannot open a netlink socket")?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    pub async fn interfaces(&self) -> Result<Vec<Interface>> {
        let links = self.0.link().get().execute().map_ok(Interface::from);
        links.try_collect().await.context("cannot list the interfaces")
    }

    /// The interface's first IPv4 address that `wanted` accepts.
    pub async fn address(
        &self,
        index: u32,
        wanted: impl Fn(Ipv4Addr) -> bool,
    ) -> Result<Option<Ipv4Addr>> {
        let all: Vec<_> =
            self.0.address().get().set_link_index_filter(index).execute().try_collect().await?;
        Ok(all.iter().flat_map(|message| &message.attributes).find_map(
            |attribute| match attribute {
                AddressAttribute::Local(IpAddr::V4(address)) if wanted(*address) => Some(*address),
                _ => None,
            },
        ))
    }

    /// The interfaces of the IPv4 default route: several, if it has several next hops.
    pub async fn default_route(&self) -> Result<Vec<u32>> {
        let mut routes =
            self.0.route().get(RouteMessageBuilder::<Ipv4Addr>::new().build()).execute();
        while let Some(route) = routes.try_next().await? {
            // The kernel lists routes to one prefix by rising metric.
            if route.header.destination_prefix_length == 0
                && route.header.table == RouteHeader::RT_TABLE_MAIN
            {
                let interfaces = route.attributes.iter().flat_map(|attribute| match attribute {
                    RouteAttribute::Oif(index) => vec![*index],
                    RouteAttribute::MultiPath(hops) => {
                        hops.iter().map(|hop| hop.interface_index).collect()
                    }
                    _ => Vec::new(),
                });
                return Ok(interfaces.collect());
            }
        }
        Ok(Vec::new())
    }
}

impl From<LinkMessage> for Interface {
    fn from(link: LinkMessage) -> Self {
        let is_ethernet =
            matches!(link.header.link_layer_type, LinkLayerType::Ether | LinkLayerType::Loopback);
        let mut interface = Self { index: link.header.index, is_ethernet, ..Self::default() };
        for attribute in link.attributes {
            match attribute {
                LinkAttribute::IfName(name) => interface.name = name,
                LinkAttribute::Address(mac) => interface.mac = mac.try_into().unwrap_or_default(),
                LinkAttribute::Mtu(mtu) => interface.mtu = mtu,
                LinkAttribute::Link(parent) => interface.parent = Some(parent),
                LinkAttribute::LinkInfo(info) => {
                    interface.kind = info.into_iter().find_map(|info| match info {
                        LinkInfo::Kind(kind) => Some(kind),
                        _ => None,
                    });
                }
                LinkAttribute::Xdp(xdp) => xdp.into_iter().for_each(|xdp| match xdp {
                    LinkXdp::DrvProgId(id) => interface.native_program = Some(id),
                    LinkXdp::SkbProgId(id) => interface.generic_program = Some(id),
                    _ => {}
                }),
                _ => {}
            }
        }
        interface
    }
}

impl Interface {
    pub fn is_vlan_on(&self, other: &Self) -> bool {
        self.kind == Some(InfoKind::Vlan) && self.parent == Some(other.index)
    }

    /// Whether `ethtool -k` would show `rx-vlan-offload: on`.
    #[allow(unsafe_code)]
    pub fn strips_vlan_tags(&self) -> bool {
        const ETHTOOL_GFLAGS: u32 = 0x25;
        const ETH_FLAG_RXVLAN: u32 = 1 << 8;
        let Ok(socket) = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None)
        else {
            return true;
        };
        let mut command_and_flags = [ETHTOOL_GFLAGS, 0];
        let mut request = libc::ifreq {
            ifr_name: [0; libc::IFNAMSIZ],
            ifr_ifru: libc::__c_anonymous_ifr_ifru {
                ifru_data: command_and_flags.as_mut_ptr().cast(),
            },
        };
        request.ifr_name.iter_mut().zip(self.name.bytes()).for_each(|(to, byte)| *to = byte as _);
        // SAFETY: the request points at a `struct ethtool_value`, which is two `u32`s.
        let result =
            unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
        result == 0 && command_and_flags[1] & ETH_FLAG_RXVLAN != 0
    }
}
