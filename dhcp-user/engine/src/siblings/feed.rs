//! What a node tells its siblings, as one line of JSON each.
//!
//! A line is a hint. It can make a node evict, ask Kea, or ask for a longer hold, and never grant.
//! Times are durations, since the nodes share no clock.

use std::net::IpAddr;

use dhcp_ebpf::maps::Mac;
use serde::{Deserialize, Serialize};

use crate::Seconds;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line {
    Pulse(Pulse),
    Acked(Acked),
    Ended(Ended),
    /// So many ACKs that Kea has sent this node, or may have, and that no `Acked` stands for.
    OtherAcks(u32),
    Poll(Poll),
    Vote(Vote),
}

/// What a node can do just now. One is sent every second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pulse {
    /// Drawn at each start. It is how a node finds itself in its list.
    pub node: u64,
    /// On the sender's clock, to show how late its lines are.
    pub at_ms: u64,
    pub ready: bool,
    pub in_touch: bool,
    /// Since Kea last gave it a DHCP answer.
    pub answered_ms_ago: Option<u64>,
    /// How many leases its kernel could answer from without Kea.
    pub leases: u64,
    /// How long its program would go on answering, were the daemon to die.
    pub deadline_in_ms: u64,
    /// How far back it knows what it has granted.
    pub remembers_ms: u64,
}

/// Who a lease's client is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub mac: Option<Mac>,
    /// A digest of the client id, or 0. In DHCPv6 it is of the DUID and the IA, and there is no MAC.
    pub id: u64,
}

/// Kea has committed a lease.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acked {
    pub address: IpAddr,
    pub holder: Holder,
    pub lifetime: Seconds,
    /// What the client was told. If that is less, the lease is a hold.
    pub told: Seconds,
    /// It came in one Reply with the lease of the line before.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_reply: bool,
}

/// A lease must no longer be answered from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    pub address: IpAddr,
    pub holder: Holder,
    pub how: End,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    /// Kea has been sent a RELEASE that it should act on.
    Released,
    /// A DECLINE, a NAK, or a RELEASE of a lease that the sender does not know to be running.
    Refused,
    /// Kea has changed the lease without saying how.
    Changed,
}

/// Asks which of these holds, which the sender wants to give back, still have a client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Poll {
    pub number: u32,
    /// A RELEASE will follow for the others, so stop answering for them.
    pub is_final: bool,
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vote {
    /// Whose poll this answers, and which.
    pub node: u64,
    pub number: u32,
    /// The addresses that this node has granted, with the time that is left of each grant.
    pub granted: Vec<(IpAddr, Seconds)>,
}

impl Line {
    /// With room for a [`Vote`] on the largest [`Poll`].
    pub const MAX_BYTES: usize = 32 << 10;

    pub fn parse(text: &[u8]) -> Option<Self> {
        serde_json::from_slice(text).ok()
    }

    /// Appends it, with its newline.
    pub fn write(&self, out: &mut Vec<u8>) {
        // Neither these types nor a `Vec` can fail.
        let _ = serde_json::to_writer(&mut *out, self);
        out.push(b'\n');
    }
}
