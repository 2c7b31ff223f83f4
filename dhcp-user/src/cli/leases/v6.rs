//! The leases of DHCPv6: addresses and delegated prefixes.

use std::net::Ipv6Addr;

use dhcp_datapath::v6::LeaseMaps;
use dhcp_ebpf::v6::maps::{Ipv6, Lease};
use dhcp_engine::forward::v6::{Message, Options};
use dhcp_engine::history::{Client, Selector};
use dhcp_engine::v6::maps::LeaseMap;
use ipnet::{IpNet, Ipv6Net};
use serde::Serialize;

use super::Held;
use crate::cli::describe;
use crate::text::{colon_hex, or_dash, table};

/// An address or a delegated prefix.
#[derive(Clone, Copy, Serialize)]
pub struct Leased {
    address: Ipv6Addr,
    prefix_length: Option<u8>,
}

#[derive(Serialize)]
pub struct Shown {
    #[serde(flatten)]
    pub leased: Leased,
    duid: String,
    iaid: u32,
    /// If the DUID holds one.
    mac: Option<String>,
    host_name: Option<String>,
    #[serde(flatten)]
    pub held: Held,
}

impl Leased {
    /// `prefix_len` is 0 for an address.
    pub fn new(address: Ipv6, prefix_len: u8) -> Self {
        Self { address: address.into(), prefix_length: (prefix_len != 0).then_some(prefix_len) }
    }

    pub fn of(lease: &Lease) -> Self {
        Self::new(lease.address, lease.prefix_len as u8)
    }

    pub fn net(self) -> IpNet {
        let net = self.prefix_length.and_then(|len| Ipv6Net::new(self.address, len).ok());
        net.unwrap_or(self.address.into()).into()
    }
}

impl std::fmt::Display for Leased {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.address)?;
        self.prefix_length.iter().try_for_each(|len| write!(f, "/{len}"))
    }
}

/// The leases that any of `selectors` match, or all if there is none, by address.
pub fn matching(selectors: &[Selector], maps: &LeaseMaps) -> Vec<Lease> {
    let needs_name = selectors.iter().any(|it| matches!(it, Selector::Name(_)));
    let wanted = |lease: &Lease| {
        let answer = if needs_name { keas_answer(lease, maps) } else { Message::default() };
        let (client, net) = (Client::of_duid(lease.client.as_slice()), Leased::of(lease).net());
        selectors.is_empty()
            || selectors.iter().any(|it| it.matches(client, [net], answer.host_name()))
    };
    let mut leases = Vec::from_iter(maps.iter().filter(wanted));
    leases.sort_unstable_by_key(|lease| lease.address);
    leases
}

/// The options of the reply that this node has witnessed, if any. Only they have the host name.
fn keas_answer(lease: &Lease, maps: &LeaseMaps) -> Message {
    let answer = Some(lease.answer).filter(|&key| key != 0).and_then(|key| maps.answer(key));
    let options = answer.as_ref().and_then(|it| it.options.get(..it.len as usize));
    Message { options: Options::parse(options.unwrap_or_default()), ..Message::default() }
}

impl Shown {
    pub fn of(lease: &Lease, maps: &LeaseMaps, now_ms: u64) -> Self {
        let duid = lease.client.as_slice();
        let times = (lease.lifetime, lease.expires_ms, lease.answered_at);
        Self {
            leased: Leased::of(lease),
            duid: colon_hex(duid),
            iaid: u32::from_be_bytes(lease.iaid),
            mac: Client::of_duid(duid).mac().map(|mac| colon_hex(&mac)),
            host_name: describe::v6::host_name(&keas_answer(lease, maps)),
            held: Held::new(lease.subnet, times, lease.witnessed != 0, now_ms),
        }
    }

    pub fn table(all: Vec<Self>) -> String {
        let row = |it: Self| {
            let ([hold, left, answered], name) = (it.held.cells(), or_dash(it.host_name));
            [it.leased.to_string(), it.duid, it.iaid.to_string(), name, hold, left, answered]
        };
        let header =
            ["ADDRESS OR PREFIX", "DUID", "IAID", "HOST NAME", "HOLD", "LEFT", "LAST ANSWERED"];
        table(header, all.into_iter().map(row))
    }
}
