//! A DHCPv6 message in a trace.

use std::net::IpAddr;

use dhcp_ebpf::v6::wire::{code, message as kind};
use dhcp_engine::forward::v6::message_in;
use dhcp_engine::history::Client;
use serde::Serialize;

use super::{Seen, Stamp};
use crate::cli::describe;
use crate::cli::families::Item;
use crate::cli::leases::v6::Leased;
use crate::text::{colon_hex, message_kind6};

#[derive(Serialize)]
pub struct Line {
    time: String,
    from: &'static str,
    message: String,
    xid: String,
    duid: String,
    /// If the DUID holds one.
    mac: Option<String>,
    leases: Vec<Lease>,
    /// The link address by which Kea selects the subnet.
    relay: Option<IpAddr>,
    host_name: Option<String>,
    /// The first status that is not success, of the message or of an IA.
    status: Option<String>,
    /// The boot file's URL.
    file: Option<String>,
    outcome: Option<&'static str>,
}

#[derive(Serialize)]
struct Lease {
    #[serde(flatten)]
    leased: Leased,
    iaid: u32,
    /// The valid lifetime. In a request it is a hint.
    lease_seconds: Option<u32>,
}

pub fn read(frame: &[u8], Stamp { time, from, outcome }: Stamp) -> Seen {
    let message = message_in(frame);
    let name = message.as_ref().map_or("(not DHCP)".into(), |it| message_kind6(it.kind));
    let message = message.unwrap_or_default();
    let (client, mut leases) = (Client::of_duid(message.client()), Vec::new());
    let is_answer = matches!(message.kind, kind::ADVERTISE | kind::REPLY);
    for ia in message.ias() {
        leases.extend(ia.leases.iter().filter(|it| it.address != [0; 16]).map(|it| Lease {
            leased: Leased::new(it.address, it.prefix_len),
            iaid: u32::from_be_bytes(ia.id),
            lease_seconds: Some(it.valid).filter(|&valid| valid != 0 || is_answer),
        }));
    }
    let of_an_ia = || message.ias().find_map(|ia| describe::v6::failure(&ia.others));
    let line = Line {
        time,
        from,
        message: name,
        xid: hex::encode(message.xid),
        duid: colon_hex(message.client()),
        mac: client.mac().map(|mac| colon_hex(&mac)),
        leases,
        relay: message.link(),
        host_name: describe::v6::host_name(&message),
        status: describe::v6::failure(&message.options).or_else(of_an_ia),
        file: message.options.get(code::BOOT_FILE_URL).map(|it| String::from_utf8_lossy(it).into()),
        outcome,
    };
    let leased = line.leases.iter().map(|it| it.leased.net());
    let [a, b, c] = message.xid;
    Seen {
        exchange: ([0, a, b, c], client),
        addresses: leased.chain(line.relay.map(Into::into)).collect(),
        name: message.host_name(),
        outcome,
        line: Item::V6 { ipv6: line },
    }
}

impl Line {
    pub fn text(&self) -> String {
        let leases = self.leases.iter().map(|it| match it.lease_seconds {
            Some(time) => Some(format!("{} for {time}s", it.leased)),
            None => Some(it.leased.to_string()),
        });
        let details = [
            self.status.clone(),
            self.relay.map(|relay| format!("via {relay}")),
            self.host_name.as_ref().map(|name| format!("name {name:?}")),
            self.file.as_ref().map(|file| format!("file {file:?}")),
        ];
        let head = [&self.time, self.from, &self.xid, &self.duid, &self.message];
        super::text(head, leases.chain(details), self.outcome)
    }
}
