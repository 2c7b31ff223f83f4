//! What the kernel says of the node's interfaces.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use dhcp_ebpf::maps::Mac;
use ethtool::{EthtoolAttr, EthtoolFeatureAttr, EthtoolHandle};
use futures_util::{StreamExt, TryStreamExt};
use rtnetlink::packet_route::address::AddressAttribute;
use rtnetlink::packet_route::link::{
    BondMode, InfoBond, InfoData, InfoKind, LinkAttribute, LinkInfo, LinkLayerType, LinkMessage,
    LinkXdp,
};
use rtnetlink::packet_route::route::{RouteAttribute, RouteHeader};
use rtnetlink::packet_route::tc::{TcAttribute, TcFilterBpfOption, TcMessage, TcOption};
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
    /// For a member of a bond or a bridge, that.
    pub controller: Option<u32>,
    /// It is an active-backup bond.
    pub has_standby: bool,
    /// The id of the program on the XDP hook, in native and in generic mode.
    pub native_program: Option<u32>,
    pub generic_program: Option<u32>,
}

/// A tc filter. Only one of the kind `bpf` has a name and a program.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub priority: u16,
    pub handle: u32,
    pub name: String,
    pub program: u32,
}

pub struct Netlink {
    route: Handle,
    ethtool: EthtoolHandle,
}

impl Netlink {
    pub fn connect() -> Result<Self> {
        let (connection, route, _) =
            rtnetlink::new_connection().context("cannot open a netlink socket")?;
        tokio::spawn(connection);
        let (connection, ethtool, _) =
            ethtool::new_connection().context("cannot open a netlink socket")?;
        tokio::spawn(connection);
        Ok(Self { route, ethtool })
    }

    /// Whether `ethtool -k` would show `rx-vlan-offload: on`.
    pub async fn strips_vlan_tags(&self, interface: &Interface) -> Result<bool> {
        let request = self.ethtool.clone().feature().get(Some(&interface.name));
        let replies: Vec<_> = request.execute().await?.try_collect().await?;
        let mut active =
            replies.iter().flat_map(|reply| &reply.payload.nlas).flat_map(|attribute| {
                match attribute {
                    EthtoolAttr::Feature(EthtoolFeatureAttr::Active(features)) => &features[..],
                    _ => &[],
                }
            });
        Ok(active.any(|feature| feature.name == "rx-vlan-hw-parse"))
    }

    /// Whether what XDP sends from this veth arrives. `None` if the kernel does not tell.
    pub async fn veth_delivers(&self, interface: &Interface) -> Option<bool> {
        crate::netdev::sends_xdp_frames(&self.ethtool, interface.index).await.ok()
    }

    /// In the order in which they run.
    pub async fn ingress_filters(&self, interface: &Interface) -> Result<Vec<Filter>> {
        let all = self.route.traffic_filter(interface.index as i32).get().ingress().execute();
        let all: Vec<_> = all.try_collect().await.context("cannot list the tc filters")?;
        let is_later_chain = |it: &TcAttribute| matches!(it, TcAttribute::Chain(1..));
        let first_chain = all.into_iter().filter(|it| !it.attributes.iter().any(is_later_chain));
        // Each priority begins with a heading, which has no handle.
        Ok(first_chain.map(Filter::from).filter(|it| it.handle != 0).collect())
    }

    pub async fn interfaces(&self) -> Result<Vec<Interface>> {
        let links = self.route.link().get().execute().map_ok(Interface::from);
        links.try_collect().await.context("cannot list the interfaces")
    }

    /// The interface's first IPv4 address that `wanted` accepts.
    pub async fn address(
        &self,
        index: u32,
        wanted: impl Fn(Ipv4Addr) -> bool,
    ) -> Result<Option<Ipv4Addr>> {
        let all: Vec<_> =
            self.route.address().get().set_link_index_filter(index).execute().try_collect().await?;
        Ok(all.iter().flat_map(|message| &message.attributes).find_map(
            |attribute| match attribute {
                AddressAttribute::Local(IpAddr::V4(address)) if wanted(*address) => Some(*address),
                _ => None,
            },
        ))
    }

    /// The IPv4 addresses of all interfaces.
    pub async fn addresses(&self) -> Result<Vec<IpAddr>> {
        let all: Vec<_> = self.route.address().get().execute().try_collect().await?;
        let local = |attribute| match attribute {
            AddressAttribute::Local(address)
            | AddressAttribute::Address(address @ IpAddr::V6(_)) => Some(address),
            _ => None,
        };
        Ok(all.into_iter().flat_map(|message| message.attributes).filter_map(local).collect())
    }

    /// The interfaces of the IPv4 default route, or else of IPv6's: several, if it has several next hops.
    pub async fn default_route(&self) -> Result<Vec<u32>> {
        let ipv4 = self.route.route().get(RouteMessageBuilder::<Ipv4Addr>::new().build()).execute();
        let ipv6 = RouteMessageBuilder::<std::net::Ipv6Addr>::new().build();
        let ipv6 = futures_util::stream::once(async { self.route.route().get(ipv6).execute() });
        let mut routes = std::pin::pin!(ipv4.chain(ipv6.flatten()));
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
                LinkAttribute::Controller(index) => interface.controller = Some(index),
                LinkAttribute::LinkInfo(info) => info.into_iter().for_each(|info| match info {
                    LinkInfo::Kind(kind) => interface.kind = Some(kind),
                    LinkInfo::Data(InfoData::Bond(bond)) => {
                        interface.has_standby =
                            bond.contains(&InfoBond::Mode(BondMode::ActiveBackup));
                    }
                    _ => {}
                }),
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

impl From<TcMessage> for Filter {
    fn from(TcMessage { header, attributes, .. }: TcMessage) -> Self {
        let mut filter = Self {
            priority: (header.info >> 16) as u16,
            handle: header.handle.into(),
            ..Self::default()
        };
        let options = attributes.into_iter().flat_map(|attribute| match attribute {
            TcAttribute::Options(options) => options,
            _ => Vec::new(),
        });
        options.for_each(|option| match option {
            TcOption::Bpf(TcFilterBpfOption::ProgName(name)) => filter.name = name,
            TcOption::Bpf(TcFilterBpfOption::ProgId(id)) => filter.program = id,
            _ => {}
        });
        filter
    }
}

impl Interface {
    pub fn is_bond(&self) -> bool {
        self.kind == Some(InfoKind::Bond)
    }

    pub fn is_veth(&self) -> bool {
        self.kind == Some(InfoKind::Veth)
    }

    /// The interfaces whose drivers run XDP for this one: a bond's members, or else itself.
    pub fn nics<'a>(&'a self, all: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        let is_one = |it: &&Self| {
            if self.is_bond() { it.controller == Some(self.index) } else { it.index == self.index }
        };
        all.iter().filter(is_one)
    }

    pub fn is_vlan_on(&self, other: &Self) -> bool {
        self.kind == Some(InfoKind::Vlan) && self.parent == Some(other.index)
    }
}
