//! Which clients a command is about.

use std::net::Ipv4Addr;
use std::str::FromStr;

use dhcp_ebpf::maps::{Ipv4, Lease, Mac};
use ipnet::Ipv4Net;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Selector {
    /// A subnet, or one address.
    Addresses(Ipv4Net),
    Mac(Mac),
}

impl Selector {
    pub fn matches(self, mac: Mac, addresses: &[Ipv4]) -> bool {
        match self {
            Self::Addresses(net) => {
                addresses.iter().any(|&address| net.contains(&Ipv4Addr::from(address)))
            }
            Self::Mac(wanted) => wanted == mac,
        }
    }

    /// The leases that any of `selectors` match, or all if there is none, by address.
    pub fn leases(selectors: &[Self], leases: impl Iterator<Item = Lease>) -> Vec<Lease> {
        let wanted = |lease: &Lease| {
            selectors.is_empty()
                || selectors.iter().any(|it| it.matches(lease.mac, &[lease.address]))
        };
        let mut leases: Vec<_> = leases.filter(wanted).collect();
        leases.sort_unstable_by_key(|lease| lease.address);
        leases
    }
}

impl FromStr for Selector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let addresses = text.parse().or_else(|_| text.parse::<Ipv4Addr>().map(Ipv4Net::from));
        let selector =
            addresses.ok().map(Self::Addresses).or_else(|| parse_mac(text).map(Self::Mac));
        selector.ok_or("expected an IPv4 address, a prefix such as 198.18.13.0/24, or a MAC")
    }
}

fn parse_mac(text: &str) -> Option<Mac> {
    let groups: Vec<_> = text.split([':', '-', '.', ' ']).collect();
    let digits: String = match groups[..] {
        // BSD's tools drop leading zeros, and PXELINUX puts the hardware type first.
        ["01", ref bytes @ ..] | ref bytes if bytes.len() == 6 => {
            bytes.iter().map(|byte| format!("{byte:0>2}")).collect()
        }
        _ if groups.len() <= 3 => groups.concat(),
        _ => return None,
    };
    hex::decode(digits).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mac_is_read_in_every_usual_spelling() {
        let spellings = [
            "01:0a:bc:00:de:f1",
            "01-0A-BC-00-DE-F1",
            "010a.bc00.def1",
            "010ABC00DEF1",
            "010abc-00def1",
            "1:a:bc:0:de:f1",
            "01-01-0a-bc-00-de-f1",
        ];
        for text in spellings {
            assert_eq!(text.parse(), Ok(Selector::Mac([1, 0x0a, 0xbc, 0, 0xde, 0xf1])), "{text}");
        }
    }

    #[test]
    fn a_mistyped_address_is_not_taken_for_a_mac() {
        for text in ["198.180.130.999", "01:0a:bc:00:de", "198.18.13", ""] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
