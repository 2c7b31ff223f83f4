//! What a driver tells the engine, and what it is told to do.

use std::net::IpAddr;
use std::time::Duration;

use dhcp_config::site::Site;
use dhcp_ebpf::maps::{Control, Interface, Ipv4, MAX_INTERFACES, OnLinkKey};

use crate::forward::Arrived;
use crate::history::Entry;
use crate::kea::{Answer, Peers, Question};
use crate::leases::Orphan;
use crate::publish::{Coverage, Done, Job};
use crate::siblings::{Line, Listed, Name};

/// `C` is the family's compiled config.
pub enum Event<'a, C = Site> {
    /// A frame that the kernel has not answered.
    Request(Arrived<'a>),
    /// A datagram that looks like a reply.
    Reply {
        from: IpAddr,
        payload: &'a [u8],
    },
    /// [`Engine::wake_at`](crate::Engine::wake_at) has come.
    Timer,
    /// What became of an [`Action::Ask`].
    Answer(Answer),
    /// What became of an [`Action::Work`].
    Done(Done<C>),
    /// Where Kea is. Probes, and so syncs, begin with the first of these.
    Peers(Peers),
    /// Who the siblings are. If none is listed, they are unknown.
    Siblings(Vec<Listed>),
    /// The next lines of a sibling's feed.
    Heard(Name, Vec<Line>),
    /// A feed has ended or could not be had, for this cause. Lines that follow are of a new one.
    Lost(Name, String),
    Resources(Coverage),
    /// Whether the program is on any interface.
    Attached(bool),
    Interfaces {
        served_on: [Interface; MAX_INTERFACES],
        on_link: Vec<(OnLinkKey, Ipv4)>,
    },
    /// Entries of the map `clients` that seem to have lost their lease.
    Orphans(Vec<Orphan>),
    /// What the kernel has answered since the last of these, and how many more it had no room for.
    Hits(Vec<Entry>, u64),
    /// Whether the kernel must answer nothing.
    Bypass(bool),
    /// The operator wants the config and all leases read now.
    Sync,
    /// Whether the engine for DHCPv4 is ready. The node has one route for both families, and for that
    /// DHCPv4 decides first, so that no two nodes withdraw in favour of each other.
    OtherFamily {
        is_ready: bool,
    },
    /// Become unready, and stop once the route has had time to drain. A second one stops at once.
    Drain,
    Stop,
}

/// To be done in the order given.
pub enum Action<C = Site> {
    /// A datagram to Kea's port, from there or from [`Policy::relay_port`](crate::Policy::relay_port).
    ToKea {
        peer: IpAddr,
        payload: Vec<u8>,
    },
    /// `waited` is the time that Kea took.
    ToClient {
        interface: u32,
        frame: Vec<u8>,
        waited: Duration,
    },
    WriteControl(Control),
    /// For every sibling that is listening. One that cannot keep up must lose its connection.
    Feed(Line),
    /// A command for Kea's control API. Each must end in one [`Event::Answer`].
    Ask(Question),
    /// Slow work for another thread, one job after the other.
    Work(Job<C>),
    /// What a snapshot says has changed in a way that others may be waiting for.
    SyncEnded {
        completed: bool,
    },
    Exit,
}
