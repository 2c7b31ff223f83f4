//! `dhcp-fastpath leases`.

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::process::ExitCode;

use anyhow::Result;
use dhcp_ebpf::maps::Lease;
use dhcp_ebpf::wire::code;
use dhcp_engine::history::Selector;
use serde::Serialize;

use super::{Pins, print_json};
use crate::text::{colon_hex, span, table};
use dhcp_datapath::LeaseMaps;
use dhcp_datapath::clock::now_ms;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dhcp-fastpath leases 198.18.13.0/24\n  dhcp-fastpath leases 52-54-00-12-34-56 --json\n\nExits with 3 if there are filters and no lease matches any."
)]
pub struct Args {
    /// Show only these addresses, subnets, MACs or host names
    #[arg(value_name = "ADDRESS|PREFIX|MAC|NAME")]
    only: Vec<Selector>,
    #[command(flatten)]
    pins: Pins,
    /// Print JSON
    #[arg(long, env = "DHCP_FASTPATH_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
}

#[derive(Serialize)]
pub(super) struct Shown {
    address: Ipv4Addr,
    mac: String,
    client_id: Option<String>,
    host_name: Option<String>,
    subnet: u32,
    /// Kea's lifetime for the lease, and what is left of it.
    pub hold_seconds: u32,
    pub left_seconds: u64,
    /// `None` if the kernel has never answered from it.
    answered_seconds_ago: Option<u64>,
    witnessed_only: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let leases = Selector::leases(&args.only, LeaseMaps::pinned(&args.pins.pin_path)?.iter());
    let now = now_ms();
    let shown: Vec<_> = leases.iter().map(|lease| Shown::of(lease, now)).collect();
    let none_matches = shown.is_empty() && !args.only.is_empty();
    if args.json {
        print_json(&shown)?;
    } else if none_matches {
        eprintln!(
            "No lease in the map matches. `dhcp-fastpath explain` says why one may be kept out."
        );
    } else {
        let header = ["ADDRESS", "MAC", "CLIENT ID", "HOST NAME", "HOLD", "LEFT", "LAST ANSWERED"];
        writeln!(io::stdout(), "{}", table(header, shown.into_iter().map(Shown::row)))?;
    }
    Ok(ExitCode::from(if none_matches { 3 } else { 0 }))
}

impl Shown {
    pub fn of(lease: &Lease, now_ms: u64) -> Self {
        Self {
            address: lease.address.into(),
            mac: colon_hex(&lease.mac),
            client_id: Some(lease.client_id()).filter(|id| !id.is_empty()).map(colon_hex),
            host_name: host_name(lease).map(|name| String::from_utf8_lossy(name).into()),
            subnet: lease.subnet,
            hold_seconds: lease.lifetime,
            left_seconds: lease.expires_ms.saturating_sub(now_ms) / 1000,
            answered_seconds_ago: (lease.answered_at != 0)
                .then(|| (now_ms / 1000).saturating_sub(lease.answered_at.into())),
            witnessed_only: lease.witnessed != 0,
        }
    }

    fn row(self) -> [String; 7] {
        [
            self.address.to_string(),
            self.mac,
            self.client_id.unwrap_or("-".into()),
            self.host_name.unwrap_or("-".into()),
            span(self.hold_seconds.into()),
            span(self.left_seconds),
            self.answered_seconds_ago.map_or("never".into(), |ago| format!("{} ago", span(ago))),
        ]
    }
}

/// Kea's option 12 for this client.
pub(super) fn host_name(lease: &Lease) -> Option<&[u8]> {
    match &lease.names {
        [code::HOST_NAME, len, name @ ..] => name.get(..(*len).into()),
        _ => None,
    }
}
