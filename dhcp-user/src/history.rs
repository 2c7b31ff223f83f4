//! One node's part of a client's history, as `/history` serves it.

use std::net::IpAddr;

use dhcp_datapath::clock::wall_time;
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::v6::wire::message as message6;
use dhcp_ebpf::wire::code::message;
use dhcp_engine::Instant;
use dhcp_engine::history::{Entry, What};
use serde::{Deserialize, Serialize};

use crate::text::{colon_hex, message_kind_of};

/// In one question.
pub const MAX_CLIENTS: usize = 32;
/// In one answer. They are the latest.
pub const MAX_EVENTS: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct Recalled {
    /// How far back it reaches.
    pub since: String,
    /// Hits of any client that came too fast to be kept.
    pub lost_hits: u64,
    /// The oldest first.
    pub events: Vec<Event>,
}

#[derive(Serialize, Deserialize)]
pub struct Event {
    /// By the node's own clock.
    pub time: String,
    pub event: Kind,
    /// The request's type, or for a hit or a reply, the answer's.
    pub message: Option<String>,
    /// Empty for a DHCPv6 client whose DUID has none.
    pub mac: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duid: Option<String>,
    pub address: Option<IpAddr>,
    pub relay: Option<IpAddr>,
    pub lease_seconds: Option<u32>,
    /// Why it missed or was dropped, if that is known.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Hit,
    Miss,
    Reply,
    Silence,
    Dropped,
}

impl Recalled {
    /// The clock is read once, so that the entries keep their order.
    pub fn new(since: Instant, lost_hits: u64, entries: &[Entry]) -> Self {
        let boot = wall_time(0);
        let time = |at: Instant| {
            humantime::format_rfc3339_millis(boot + (at - Instant::LONG_AGO)).to_string()
        };
        let events = entries.iter().map(|entry| Event::new(entry, time(entry.at))).collect();
        Self { since: time(since), lost_hits, events }
    }
}

impl Event {
    /// Its DUID, or in DHCPv4 its MAC.
    pub fn client(&self) -> &str {
        self.duid.as_ref().unwrap_or(&self.mac)
    }

    fn new(entry: &Entry, time: String) -> Self {
        let (offer, ack) = match entry.client.duid() {
            None => (message::OFFER, message::ACK),
            Some(_) => (message6::ADVERTISE, message6::REPLY),
        };
        let (event, kind, seconds, reason) = match entry.what {
            What::Hit { is_offer, seconds } => {
                (Kind::Hit, Some(if is_offer { offer } else { ack }), seconds, None)
            }
            What::Miss { kind, reason, .. } => {
                (Kind::Miss, Some(kind), 0, reason.map(Reason::label))
            }
            What::Reply { kind, seconds } => (Kind::Reply, Some(kind), seconds, None),
            What::Silence { kind } => (Kind::Silence, Some(kind), 0, None),
            What::Dropped(why) => (Kind::Dropped, None, 0, Some(why.label())),
        };
        Self {
            time,
            event,
            message: kind.map(|kind| message_kind_of(entry.client, kind)),
            mac: entry.client.mac().map(|mac| colon_hex(&mac)).unwrap_or_default(),
            duid: entry.client.duid().map(colon_hex),
            address: entry.address,
            relay: entry.relay,
            lease_seconds: (seconds != 0).then_some(seconds),
            reason: reason.map(String::from),
        }
    }
}
