//! Why a request missed. Each reason also names its counter and its metric label.

use crate::maps::plain;

macro_rules! reasons {
    ($($variant:ident $label:ident $meaning:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum Reason {
            $(#[doc = $meaning] $variant,)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn label(self) -> &'static str {
                match self { $(Self::$variant => stringify!($label),)* }
            }

            /// What it means to an operator.
            pub const fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }

        plain! {
            /// Value of `counters`, per CPU: the hits, then the misses by reason.
            pub struct Counters {
                pub hit: u64,
                $(pub $label: u64,)*
            }
        }
    };
}

reasons! {
    Malformed malformed "the packet is cut short, too long, not DHCP, or has IPv6 extension headers",
    NotEthernet not_ethernet "the client's hardware address is not Ethernet",
    OptionLayout option_layout "options are overloaded, split, too many, or of an unusual length",
    RelayOption relay_option "a relay has added an option that only Kea can judge, or relays nest too deep",
    Release release "RELEASE and DECLINE always go to Kea",
    MessageType message_type "the kernel never answers this type of message",
    OddState odd_state "the message's addresses and identifiers fit no client state",
    OtherServer other_server "the client selected another server",
    VlanOffload vlan_offload "the NIC hides VLAN tags from XDP",
    SyncDeadline sync_deadline "no sync with Kea has completed in time, or since Kea restarted, reloaded or lost a lease",
    Failover failover "no Kea peer is serving, and the standby must see renewals to take over",
    NoLease no_lease "this node has no lease that it may answer from",
    OtherClient other_client "the lease has another MAC, client id or DUID",
    SeveralLeases several_leases "the MAC has more than one lease on this link",
    NotServed not_served "the subnet is unknown or forwarded whole, or the reply has an option that is left to Kea",
    OtherSubnet other_subnet "the address does not belong to the link that the request came from",
    NotWitnessed not_witnessed "the client may have options of its own, and this request is new",
    HostName host_name "Kea has not yet answered this host name through this node",
    Class class "a class might apply that only Kea can evaluate, or a class guard is not met",
    Refill refill "Kea is asked again: half of the hold is used, or a client starts afresh in a nearly full pool or while a sibling is unheard",
    LeaseShort lease_short "Kea's lease has too little time left",
    ReplySize reply_size "the reply would be larger than the client accepts",
    Drift drift "part of the reply might differ from Kea's",
    Shadow shadow "the request would have hit, but --shadow or `bypass` is on",
    Changing changing "the lease or the config changed while the request was answered",
    NoRoom no_room "the packet's buffer has no room for the reply",
    ClientLimit client_limit "dropped: the client is over --client-miss-limit",
    MissLimit miss_limit "dropped: the node is over --miss-limit",
}

/// What became of a request: a hit, or a miss and its reason.
pub type Outcome = Result<(), Reason>;

/// How many outcomes there are.
pub const OUTCOMES: usize = Reason::ALL.len() + 1;

/// An outcome's place among the [`Counters`].
#[inline(always)]
pub const fn index_of(outcome: Outcome) -> usize {
    match outcome {
        Ok(()) => 0,
        Err(reason) => reason as usize + 1,
    }
}

/// The inverse of [`index_of`].
pub fn outcome_at(index: usize) -> Option<Outcome> {
    match index.checked_sub(1) {
        None => Some(Ok(())),
        Some(index) => Reason::ALL.get(index).copied().map(Err),
    }
}

impl Counters {
    #[inline(always)]
    pub fn by_outcome(&mut self) -> &mut [u64; OUTCOMES] {
        zerocopy::transmute_mut!(self)
    }
}

/// Misses for `reason` unless `condition` holds.
#[inline(always)]
pub fn require(condition: bool, reason: Reason) -> Outcome {
    if condition { Ok(()) } else { Err(reason) }
}
