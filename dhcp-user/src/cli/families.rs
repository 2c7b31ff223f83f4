//! Which families a command is about.

use anyhow::{Result, ensure};
use dhcp_engine::Family;
use dhcp_engine::history::Selector;
use serde::Serialize;

use super::Pins;

#[derive(clap::Args, Default)]
pub struct Families {
    /// Only this family [default: both; in a list or stream of JSON, IPv6 only if a filter is of IPv6 or the node serves nothing else]
    #[arg(long, env = "DHCP_FASTPATH_FAMILY", value_name = "FAMILY")]
    family: Option<Choice>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Choice {
    Ipv4,
    Ipv6,
    Both,
}

/// An item of a list or a stream of JSON. No field of IPv4's ever holds an IPv6 address.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Item<A, B = A> {
    V4(A),
    V6 { ipv6: B },
}

impl Families {
    /// Those that are served, and that the flag and `selectors` leave. A program that reads a
    /// `json_list` may know only the items of IPv4, so it gets no others unasked.
    pub fn choose(
        &self,
        pins: &Pins,
        selectors: &[Selector],
        json_list: bool,
    ) -> Result<Vec<Family>> {
        let served = Vec::from_iter(pins.served()?.into_iter().map(|(family, _)| family));
        let only = match self.family {
            Some(Choice::Ipv4) => Some(Family::V4),
            Some(Choice::Ipv6) => Some(Family::V6),
            Some(Choice::Both) | None => None,
        };
        let fits = |family: &Family| {
            let is_selected = |it: &Selector| it.family().is_none_or(|its| its == *family);
            only.is_none_or(|only| only == *family)
                && (selectors.is_empty() || selectors.iter().any(is_selected))
        };
        let wanted = Vec::from_iter([Family::V4, Family::V6].into_iter().filter(fits));
        ensure!(!wanted.is_empty(), "the address or DUID is not of this --family; drop the flag");
        let mut chosen = Vec::from_iter(served.into_iter().filter(|it| wanted.contains(it)));
        ensure!(
            !chosen.is_empty(),
            "this node serves no {} address; give its daemon one with --server-ip",
            wanted[0]
        );
        let is_asked_for =
            self.family.is_some() || selectors.iter().any(|it| it.family() == Some(Family::V6));
        if json_list && chosen.len() > 1 && !is_asked_for {
            eprintln!("This JSON is of IPv4 only; `--family both` adds IPv6.");
            chosen.truncate(1);
        }
        Ok(chosen)
    }
}
