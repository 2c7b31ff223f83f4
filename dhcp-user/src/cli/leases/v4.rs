//! The leases of DHCPv4.

use std::net::Ipv4Addr;

use dhcp_ebpf::maps::Lease;
use dhcp_ebpf::wire::code;
use serde::Serialize;

use super::Held;
use crate::text::{colon_hex, or_dash, table};

#[derive(Serialize)]
pub struct Shown {
    address: Ipv4Addr,
    mac: String,
    client_id: Option<String>,
    host_name: Option<String>,
    #[serde(flatten)]
    pub held: Held,
}

impl Shown {
    pub fn of(lease: &Lease, now_ms: u64) -> Self {
        let times = (lease.lifetime, lease.expires_ms, lease.answered_at);
        Self {
            address: lease.address.into(),
            mac: colon_hex(&lease.mac),
            client_id: Some(lease.client_id()).filter(|id| !id.is_empty()).map(colon_hex),
            host_name: host_name(lease).map(|name| String::from_utf8_lossy(name).into()),
            held: Held::new(lease.subnet, times, lease.witnessed != 0, now_ms),
        }
    }

    pub fn table(all: Vec<Self>) -> String {
        let row = |it: Self| {
            let [hold, left, answered] = it.held.cells();
            let [id, name] = [it.client_id, it.host_name].map(or_dash);
            [it.address.to_string(), it.mac, id, name, hold, left, answered]
        };
        let header = ["ADDRESS", "MAC", "CLIENT ID", "HOST NAME", "HOLD", "LEFT", "LAST ANSWERED"];
        table(header, all.into_iter().map(row))
    }
}

/// Kea's option 12 for this client.
pub fn host_name(lease: &Lease) -> Option<&[u8]> {
    match &lease.names {
        [code::HOST_NAME, len, name @ ..] => name.get(..(*len).into()),
        _ => None,
    }
}
