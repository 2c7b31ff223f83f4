//! `dhcp-fastpath leases`.

pub mod v4;
pub mod v6;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use dhcp_datapath::LeaseMaps;
use dhcp_datapath::clock::now_ms;
use dhcp_engine::Family;
use dhcp_engine::history::Selector;
use serde::Serialize;

use super::families::{Families, Item};
use super::{Pins, exit_code, print_json};
use crate::text::span;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dhcp-fastpath leases 198.18.13.0/24\n  dhcp-fastpath leases 52-54-00-12-34-56 --json\n  dhcp-fastpath leases 2001:db8:1300::/40\n\nExits with 3 if there are filters and no lease matches any."
)]
pub struct Args {
    /// Show only these addresses, prefixes, MACs, DUIDs or host names
    #[arg(value_name = "ADDRESS|PREFIX|MAC|DUID|NAME")]
    only: Vec<Selector>,
    #[command(flatten)]
    families: Families,
    #[command(flatten)]
    pins: Pins,
    /// Print JSON
    #[arg(long, env = "DHCP_FASTPATH_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
}

/// What a lease of either family has.
#[derive(Serialize)]
pub struct Held {
    subnet: u32,
    /// Kea's lifetime for the lease, and what is left of it.
    pub hold_seconds: u32,
    pub left_seconds: u64,
    /// `None` if the kernel has never answered from it.
    answered_seconds_ago: Option<u64>,
    witnessed_only: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let families = args.families.choose(&args.pins, &args.only, args.json)?;
    let (pin_path, now) = (&args.pins.pin_path, now_ms());
    let (mut ipv4, mut ipv6) = (Vec::new(), Vec::new());
    if families.contains(&Family::V4) {
        let leases = Selector::leases(&args.only, LeaseMaps::pinned(pin_path)?.iter());
        ipv4.extend(leases.iter().map(|lease| v4::Shown::of(lease, now)));
    }
    if families.contains(&Family::V6) {
        let maps = dhcp_datapath::v6::LeaseMaps::pinned(pin_path)?;
        ipv6.extend(v6::matching(&args.only, &maps).iter().map(|it| v6::Shown::of(it, &maps, now)));
    }

    let none_matches = ipv4.is_empty() && ipv6.is_empty() && !args.only.is_empty();
    if args.json {
        let ipv6 = ipv6.into_iter().map(|ipv6| Item::V6 { ipv6 });
        print_json(&Vec::from_iter(ipv4.into_iter().map(Item::V4).chain(ipv6)))?;
    } else if none_matches {
        eprintln!(
            "No lease in the map matches. `dhcp-fastpath explain` says why one may be kept out."
        );
    } else {
        let shows =
            |family, count| families.contains(&family) && (count > 0 || args.only.is_empty());
        let ipv4 = shows(Family::V4, ipv4.len()).then(|| v4::Shown::table(ipv4));
        let ipv6 = shows(Family::V6, ipv6.len()).then(|| v6::Shown::table(ipv6));
        writeln!(io::stdout(), "{}", Vec::from_iter(ipv4.into_iter().chain(ipv6)).join("\n\n"))?;
    }
    Ok(exit_code(!none_matches))
}

impl Held {
    fn new(
        subnet: u32,
        (lifetime, expires_ms, answered_at): (u32, u64, u32),
        witnessed_only: bool,
        now_ms: u64,
    ) -> Self {
        Self {
            subnet,
            hold_seconds: lifetime,
            left_seconds: expires_ms.saturating_sub(now_ms) / 1000,
            answered_seconds_ago: (answered_at != 0)
                .then(|| (now_ms / 1000).saturating_sub(answered_at.into())),
            witnessed_only,
        }
    }

    fn cells(&self) -> [String; 3] {
        [
            span(self.hold_seconds.into()),
            span(self.left_seconds),
            self.answered_seconds_ago.map_or("never".into(), |ago| format!("{} ago", span(ago))),
        ]
    }
}
