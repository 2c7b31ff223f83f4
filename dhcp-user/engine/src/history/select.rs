//! Which clients a command is about.

use std::net::IpAddr;
use std::str::FromStr;

use dhcp_ebpf::digest;
use dhcp_ebpf::maps::{Lease, Mac};
use dhcp_ebpf::wire::code;
use ipnet::IpNet;

use super::{Client, Entry, What};
use crate::Family;
use crate::forward::items;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Selector {
    /// A subnet, or one address.
    Addresses(IpNet),
    /// In DHCPv6, also a client whose DUID holds it.
    Mac(Mac),
    Duid(Client),
    Name(HostName),
}

/// A digest of a name's first label, in lower case. Clients and Kea differ on the rest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostName(u32);

impl HostName {
    pub const NONE: Self = Self(0);
    /// In the flags of option 81: the name is in labels (RFC 4702, section 2.1).
    const ENCODED: u8 = 4;

    pub(crate) fn new(name: &[u8]) -> Self {
        let label = name.split(|byte| matches!(byte, b'.' | 0)).next().unwrap_or_default();
        let digest = digest::of(0, &label.to_ascii_lowercase());
        if label.is_empty() { Self::NONE } else { Self((digest ^ digest >> 32) as u32 | 1) }
    }

    /// From option 12 or 81.
    pub fn in_options<'a>(mut options: impl Iterator<Item = (u8, &'a [u8])>) -> Self {
        let name = options.find_map(|option| match option {
            (code::HOST_NAME, name) => Some(name),
            (code::CLIENT_FQDN, [flags, _, _, len, labels @ ..]) if flags & Self::ENCODED != 0 => {
                labels.get(..usize::from(*len))
            }
            (code::CLIENT_FQDN, [_, _, _, name @ ..]) => Some(name),
            _ => None,
        });
        name.map_or(Self::NONE, Self::new)
    }

    fn of_lease(lease: &Lease) -> Self {
        Self::in_options(items(&lease.names[..lease.names_len()]))
    }
}

impl Selector {
    /// `None` if it can match in both.
    pub fn family(self) -> Option<Family> {
        match self {
            Self::Addresses(net) => Some(Family::of(net.addr())),
            Self::Duid(_) => Some(Family::V6),
            Self::Mac(_) | Self::Name(_) => None,
        }
    }

    pub fn matches_entry(self, entry: &Entry) -> bool {
        let name = if let What::Miss { name, .. } = entry.what { name } else { HostName::NONE };
        self.matches(entry.client, entry.address.map(IpNet::from), name)
    }

    /// `leased` are addresses or delegated prefixes.
    pub fn matches(
        self,
        client: Client,
        leased: impl IntoIterator<Item = IpNet>,
        name: HostName,
    ) -> bool {
        match self {
            Self::Addresses(net) => {
                leased.into_iter().any(|it| net.contains(&it) || it.contains(&net))
            }
            Self::Mac(wanted) => Some(wanted) == client.mac(),
            Self::Duid(wanted) => wanted == client,
            Self::Name(wanted) => wanted == name,
        }
    }

    /// The leases that any of `selectors` match, or all if there is none, by address.
    pub fn leases(selectors: &[Self], leases: impl Iterator<Item = Lease>) -> Vec<Lease> {
        let wanted = |lease: &Lease| {
            selectors.is_empty()
                || selectors.iter().any(|it| {
                    it.matches(
                        Client::Mac(lease.mac),
                        [IpAddr::from(lease.address).into()],
                        HostName::of_lease(lease),
                    )
                })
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
        let addresses = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let selector =
            addresses.ok().map(Self::Addresses).or_else(|| parse_mac(text).map(Self::Mac));
        let name = || is_host_name(text).then(|| Self::Name(HostName::new(text.as_bytes())));
        selector.or_else(|| parse_duid(text).map(Self::Duid)).or_else(name).ok_or(
            "expected an address, a prefix such as 198.18.13.0/24, a MAC, a DUID or a host name",
        )
    }
}

/// A mistyped address is none.
fn is_host_name(text: &str) -> bool {
    let first_label = text.split('.').next().unwrap_or_default();
    first_label.contains(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))
}

/// One of the four kinds, as Kea prints it or without separators. The shortest in use has 10 bytes.
fn parse_duid(text: &str) -> Option<Client> {
    let groups = text.split([':', '-']).map(|group| format!("{group:0>2}"));
    let duid = hex::decode(String::from_iter(groups)).ok()?;
    (matches!(duid[..], [0, 1..=4, ..]) && duid.len() >= 7).then(|| Client::of_duid(&duid))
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
    fn a_name_is_found_in_either_option_by_its_first_label() {
        let options: [(u8, &[u8]); 3] = [
            (12, b"Web-1.example.org"),
            (81, b"\x04\0\0\x05web-1\x03org\0"),
            (81, b"\0\0\0WEB-1."),
        ];
        for option in options {
            let found = Selector::Name(HostName::in_options([option].into_iter()));
            assert_eq!("web-1".parse(), Ok(found), "{option:?}");
            assert_ne!("web-10".parse(), Ok(found));
        }
    }

    #[test]
    fn a_mistyped_address_is_not_taken_for_a_mac() {
        for text in ["198.180.130.999", "01:0a:bc:00:de", "198.18.13", ""] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
