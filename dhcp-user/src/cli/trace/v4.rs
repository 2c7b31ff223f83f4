//! A DHCPv4 message in a trace.

use std::net::{IpAddr, Ipv4Addr};

use dhcp_ebpf::wire::{Header, UNSET, code, udp_layers};
use dhcp_engine::forward::{Message, message_in};
use dhcp_engine::history::{Client, HostName};
use serde::Serialize;
use zerocopy::FromZeros;

use super::{Seen, Stamp};
use crate::cli::describe;
use crate::cli::families::Item;
use crate::text::{colon_hex, until_nul};

#[derive(Serialize)]
pub struct Line {
    time: String,
    from: &'static str,
    message: String,
    xid: String,
    mac: String,
    address: Option<Ipv4Addr>,
    relay: Option<Ipv4Addr>,
    host_name: Option<String>,
    lease_seconds: Option<u32>,
    file: Option<String>,
    outcome: Option<&'static str>,
}

pub fn read(frame: &[u8], Stamp { time, from, outcome }: Stamp) -> Seen {
    let message = udp_layers(frame).and_then(|layers| message_in(frame, layers.udp_at));
    let kind = message.as_ref().map_or("(not DHCP)".into(), describe::kind);
    let message = message.unwrap_or(Message::new(Header::new_zeroed()));
    let (header, set) =
        (&message.header, |address| Some(Ipv4Addr::from(address)).filter(|_| address != UNSET));
    let line = Line {
        time,
        from,
        message: kind,
        xid: hex::encode(header.xid),
        mac: colon_hex(&header.chaddr),
        address: set(header.yiaddr).or(message.requested_address().map(Into::into)),
        relay: set(header.giaddr),
        host_name: message
            .has(code::HOST_NAME)
            .then(|| String::from_utf8_lossy(&message.get(code::HOST_NAME)).into()),
        lease_seconds: message.lease_time(),
        file: Some(until_nul(&header.file)).filter(|file| !file.is_empty()),
        outcome,
    };
    let addresses = [line.address.map_or(UNSET, |address| address.octets()), header.giaddr];
    Seen {
        exchange: (header.xid, Client::Mac(header.chaddr)),
        addresses: addresses.map(|it| IpAddr::from(it).into()).into(),
        name: HostName::in_options(message.options()),
        outcome,
        line: Item::V4(line),
    }
}

impl Line {
    pub fn text(&self) -> String {
        let details = [
            self.address.map(|address| address.to_string()),
            self.relay.map(|relay| format!("via {relay}")),
            self.host_name.as_ref().map(|name| format!("name {name:?}")),
            self.lease_seconds.map(|time| format!("for {time}s")),
            self.file.as_ref().map(|file| format!("file {file:?}")),
        ];
        let head = [&self.time, self.from, &self.xid, &self.mac, &self.message];
        super::text(head, details.into_iter(), self.outcome)
    }
}
