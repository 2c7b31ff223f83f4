//! The two families of addresses. One engine serves one of them, so they are never compared.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use dhcp_ebpf::maps::Ipv4;
use dhcp_ebpf::v6::maps::Ipv6;

/// The first and the last address.
pub type Range = (IpAddr, IpAddr);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    /// `v4` or `v6`, whichever belongs to this family.
    pub fn pick<T>(self, v4: T, v6: T) -> T {
        if self == Self::V4 { v4 } else { v6 }
    }

    pub fn all(self) -> Range {
        match self {
            Self::V4 => (Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::BROADCAST.into()),
            Self::V6 => (Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::from_bits(u128::MAX).into()),
        }
    }

    pub fn server_port(self) -> u16 {
        self.pick(dhcp_ebpf::wire::code::port::SERVER, 547)
    }

    /// The flag that names its Kea.
    pub fn kea_flag(self) -> &'static str {
        self.pick("--kea", "--kea6")
    }

    /// The command that lists its leases.
    pub fn page_command(self) -> &'static str {
        self.pick("lease4-get-page", "lease6-get-page")
    }
}

impl std::fmt::Display for Family {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.pick("IPv4", "IPv6"))
    }
}

pub fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// The address with these bits, in the family of `like`.
pub fn with_bits(like: IpAddr, bits: u128) -> IpAddr {
    match like {
        IpAddr::V4(_) => Ipv4Addr::from_bits(bits as u32).into(),
        IpAddr::V6(_) => Ipv6Addr::from_bits(bits).into(),
    }
}

/// As in a map's key. An address of the other family, as a sibling might send, is in no map.
pub fn v4(address: IpAddr) -> Ipv4 {
    match address {
        IpAddr::V4(address) => address.octets(),
        IpAddr::V6(_) => [0; _],
    }
}

pub fn v6(address: IpAddr) -> Ipv6 {
    match address {
        IpAddr::V4(_) => [0; _],
        IpAddr::V6(address) => address.octets(),
    }
}
