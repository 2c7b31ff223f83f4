//! The relay towards Kea. `requests.rs` takes a miss there, and `replies.rs` brings the answer back.

mod checksum;
mod counts;
mod edit;
mod message;
mod miss;
mod naks;
mod parked;
mod pending;
mod replies;
mod requests;
mod selection;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;

use dhcp_config::site::Site;
use dhcp_ebpf::decide::Work;
use dhcp_ebpf::maps::{Control, Ipv4, OnLinkKey};

pub use counts::{Counts, Dropped};
pub use edit::{Cut, Selection, for_client, for_kea};
pub use message::Message;
pub(crate) use miss::Miss;
pub use miss::{Arrived, Received, message_in, reply_of};
pub(crate) use naks::ConfigCheck;
use naks::HeldNak;
use parked::Parked;
use pending::Pending;

use crate::holds::Holds;
use crate::kea::Server;
use crate::leases::Leases;
use crate::sync::Freshness;
use crate::witness::Drifts;
use crate::{Action, Instant, host};

pub(crate) struct Forwarder {
    routes: Vec<Route>,
    /// Why each of the other peers gets no requests.
    unusable_peers: Vec<String>,
    on_link: Vec<(OnLinkKey, Ipv4)>,
    pending: Pending<Errand>,
    naks: Vec<HeldNak>,
    counts: Counts,
    /// Where the kernel's decision is run on the host. Its `request` is the one at hand, as the
    /// kernel's parser has read it.
    work: Box<Work>,
}

/// What the rest of the engine lends for one packet.
pub(crate) struct Context<'a, M> {
    pub site: &'a Site,
    pub control: &'a Control,
    pub freshness: Freshness,
    /// A probe would show whether Kea's config has changed.
    pub can_check_config: bool,
    pub leases: &'a mut Leases<M>,
    pub holds: &'a mut Holds,
    pub drifts: &'a mut Drifts,
    pub actions: &'a mut Vec<Action>,
    pub now: Instant,
}

struct Route {
    peer: Ipv4Addr,
    /// What goes into `giaddr`, so that the reply comes back to this node.
    own: Ipv4Addr,
}

/// Why a request went to Kea.
enum Errand {
    Probe,
    Client(Box<Forwarded>),
}

struct Forwarded {
    miss: Miss,
    parked: Parked,
    /// The digest of the config in force at the time.
    config: u64,
    server_id: Ipv4,
    cut: Option<Cut>,
    /// In shadow mode, the reply that the kernel held back.
    shadow: Option<Box<Message>>,
    /// Other subnets to name if Kea stays silent, and when it was last asked.
    untried: std::vec::IntoIter<Selection>,
    asked: Instant,
}

impl Default for Forwarder {
    fn default() -> Self {
        Self {
            routes: Vec::new(),
            unusable_peers: Vec::new(),
            on_link: Vec::new(),
            pending: Pending::default(),
            naks: Vec::new(),
            counts: Counts::default(),
            work: host::new_work(),
        }
    }
}

impl Forwarder {
    pub fn set_servers(&mut self, servers: &[Server], served: &[Ipv4Addr]) {
        (self.routes, self.unusable_peers) = Default::default();
        for &Server { address: peer, ref own } in servers {
            let cause = match own {
                _ if served.contains(&peer) => "it is also a --server-ip; give Kea's own address",
                Err(cause) => cause,
                &Ok(own) => {
                    self.routes.push(Route { peer, own });
                    continue;
                }
            };
            self.unusable_peers.push(format!("Kea at {peer} gets no requests: {cause}"));
        }
    }

    pub fn set_on_link(&mut self, on_link: Vec<(OnLinkKey, Ipv4)>) {
        self.on_link = on_link;
    }

    pub fn unusable_peers(&self) -> &[String] {
        &self.unusable_peers
    }

    pub fn awaited(&self) -> usize {
        self.pending.count()
    }

    pub fn counts(&self) -> Counts {
        Counts { unanswered: self.pending.unanswered, ..self.counts }
    }
}
