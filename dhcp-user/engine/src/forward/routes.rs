//! Which of Kea's peers get a request.
//!
//! The peers of an HA pair all get it: the idle one stays quiet, and needs the traffic to detect a
//! failure. Any other Kea answers all that it gets, and NAKs what is another's.

use std::net::IpAddr;

use dhcp_config::site::Origin;

use crate::address::v4;
use crate::kea::{Endpoint, Server};
use crate::{Family, Policy};

#[derive(Default)]
pub struct Routes {
    all: Vec<Route>,
    pub relay_port: Option<u16>,
    /// Why each of the other peers gets no requests.
    pub unusable: Vec<String>,
}

pub struct Route {
    pub peer: IpAddr,
    /// What goes into `giaddr`, so that the reply comes back to this node.
    pub own: IpAddr,
    pub api: Option<Endpoint>,
    is_local: bool,
}

/// What is known of who has which subnet.
#[derive(Clone, Copy)]
pub struct Owners<'a> {
    pub origins: &'a [(Endpoint, Origin)],
    pub has_ha: bool,
}

/// A bit for each route.
#[derive(Clone, Copy)]
pub struct Targets {
    chosen: u64,
    /// Those that have yet to NAK, before a NAK is the answer. One of them may still ACK.
    undecided: u64,
}

impl Targets {
    pub const ALL: Self = Self { chosen: u64::MAX, undecided: 0 };
}

impl Routes {
    pub fn new(servers: &[Server], policy: &Policy, family: Family) -> Self {
        let (served, relay_port) = (&policy.served, policy.relay_port);
        let mut routes = Self { relay_port, ..Self::default() };
        for server @ &Server { address: peer, ref own, ref api } in servers {
            let is_local = server.is_local();
            let cause = match own {
                _ if Family::of(peer) != family => continue,
                _ if served.contains(&peer) => "it is also a --server-ip; give Kea's own address",
                _ if routes.all.len() == u64::BITS as usize => "there are too many",
                _ if is_local && relay_port.is_none() => {
                    "it is now on this machine, where the daemon has its port; restart the daemon, then Kea"
                }
                Err(cause) => cause,
                &Ok(own) => {
                    routes.all.push(Route { peer, own, api: api.clone(), is_local });
                    continue;
                }
            };
            routes.unusable.push(format!("Kea at {peer} gets no requests: {cause}"));
        }
        routes
    }

    pub fn is_own(&self, address: IpAddr) -> bool {
        self.all.iter().any(|route| route.own == address)
    }

    pub fn own_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.all.iter().map(|route| route.own)
    }

    pub fn leads_to(&self, peer: IpAddr) -> bool {
        self.those(|route| route.peer == peer) != 0
    }

    /// The two ends of each, in words.
    pub fn describe(&self) -> String {
        let ends = |Route { peer, own, .. }: &Route| format!("{own} and {peer}");
        Vec::from_iter(self.all.iter().map(ends)).join(", or ")
    }

    pub fn local_faults(&self, origins: &[(Endpoint, Origin)], is_silent: bool) -> Vec<String> {
        let fault = |Route { peer, api, .. }: &Route| {
            let is_raw = |(known, origin): &(_, Origin)| {
                Some(known) == api.as_ref() && origin.has_raw_sockets
            };
            let cause = match origins.iter().any(is_raw) {
                true => {
                    "has raw sockets, so it cannot hear the daemon, and answers broadcasts itself"
                }
                false => is_silent.then_some("may not be listening on that address")?,
            };
            let sockets = if peer.is_ipv4() { r#" and "dhcp-socket-type": "udp""# } else { "" };
            let interface = if peer.is_loopback() { "lo" } else { "NIC" };
            Some(format!(
                "Kea at {peer} is on this machine and {cause}; give it \"interfaces\": \
                 [\"{interface}/{peer}\"]{sockets}"
            ))
        };
        self.all.iter().filter(|route| route.is_local).filter_map(fault).collect()
    }

    fn those(&self, wanted: impl Fn(&Route) -> bool) -> u64 {
        self.all.iter().rev().fold(0, |bits, route| bits << 1 | u64::from(wanted(route)))
    }

    /// For a request from the subnet that holds `near`.
    pub fn choose(&self, near: IpAddr, Owners { origins, has_ha }: Owners<'_>) -> Targets {
        let is_one_service = has_ha && origins.iter().all(|(_, origin)| origin.config == 0);
        if self.all.len() < 2 || is_one_service {
            return Targets::ALL;
        }
        let origin =
            |route: &Route| origins.iter().find(|(api, _)| Some(api) == route.api.as_ref());
        let owners =
            self.those(|route| origin(route).is_some_and(|(_, it)| it.has(v4(near).into())));
        let unread = self.those(|route| origin(route).is_none());
        match (owners, unread) {
            (0, 0) => Targets::ALL,
            (0, _) if has_ha => Targets::ALL,
            _ if has_ha => Targets { chosen: owners | unread, undecided: 0 },
            (0, _) => Targets { chosen: unread, undecided: unread },
            _ => Targets { chosen: owners | unread, undecided: owners },
        }
    }

    /// Notes a NAK, and returns whether it is the answer.
    pub fn is_last_nak(&self, targets: &mut Targets, from: IpAddr) -> bool {
        targets.undecided &= !self.those(|route| route.peer == from);
        targets.undecided == 0
    }

    pub fn chosen(&self, targets: Targets) -> impl Iterator<Item = &Route> {
        self.all
            .iter()
            .enumerate()
            .filter(move |(i, _)| targets.chosen >> i & 1 == 1)
            .map(|it| it.1)
    }
}
