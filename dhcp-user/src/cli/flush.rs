//! `dhcp-fastpath flush`.

use std::io::{self, Write};

use anyhow::{Result, ensure};

use super::families::Families;
use super::{Pins, leases};
use crate::text::count;
use dhcp_datapath::clock::now_ms;
use dhcp_datapath::{LeaseMaps, v6};
use dhcp_ebpf::maps::Lease;
use dhcp_engine::Family;
use dhcp_engine::history::Selector;
use dhcp_engine::leases::LeaseMap;
use dhcp_engine::v6::maps::LeaseMap as _;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dhcp-fastpath flush 198.18.13.57\n  dhcp-fastpath flush 2001:db8:1300:100::/56\n  dhcp-fastpath flush --all\n\n\
    Kea keeps the leases. Each comes back when Kea confirms it, by a reply or in a sync. \
    Flushing during an outage of Kea leaves these clients without answers."
)]
pub struct Args {
    /// The addresses, prefixes, MACs, DUIDs or host names to flush
    #[arg(value_name = "ADDRESS|PREFIX|MAC|DUID|NAME", required_unless_present = "all")]
    only: Vec<Selector>,
    /// Flush every lease
    #[arg(long, env = "DHCP_FASTPATH_ALL", value_parser = clap::builder::BoolishValueParser::new(), conflicts_with = "only")]
    all: bool,
    #[command(flatten)]
    families: Families,
    #[command(flatten)]
    pins: Pins,
}

pub fn run(args: &Args) -> Result<()> {
    // For clap, DHCP_FASTPATH_ALL=false counts as giving the flag.
    ensure!(args.all || !args.only.is_empty(), "name the leases to flush, or give --all");
    let mut flushed = 0;
    for family in args.families.choose(&args.pins, &args.only, false)? {
        flushed += match family {
            Family::V4 => flush_ipv4(args)?,
            Family::V6 => flush_ipv6(args)?,
        };
    }
    Ok(writeln!(io::stdout(), "Flushed {}.", count(flushed, "lease"))?)
}

fn flush_ipv6(args: &Args) -> Result<usize> {
    let mut maps = v6::LeaseMaps::pinned(&args.pins.pin_path)?;
    let leases = leases::v6::matching(&args.only, &maps);
    leases.iter().for_each(|lease| maps.remove(lease.address));
    Ok(leases.len())
}

fn flush_ipv4(args: &Args) -> Result<usize> {
    let mut maps = LeaseMaps::pinned(&args.pins.pin_path)?;
    let leases = Selector::leases(&args.only, maps.iter());
    let since = Some((now_ms() / 1000) as u32);
    for (flushed, lease) in leases.iter().enumerate() {
        // Or the kernel would take the address for free, and offer it.
        let is_safe = !lease.is(Lease::RESERVED) || maps.set_withheld(lease.address, since);
        ensure!(
            is_safe,
            "flushed only {flushed} leases, as no more reserved addresses fit the map withheld; flush the rest after a sync"
        );
        maps.remove(lease.address);
    }
    Ok(leases.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_filter_or_all_nothing_is_flushed() {
        let pins = Pins { pin_path: "/nonexistent".into() };
        let refusal =
            run(&Args { only: Vec::new(), all: false, families: Families::default(), pins })
                .unwrap_err();
        assert!(refusal.to_string().contains("give --all"), "{refusal}");
    }
}
