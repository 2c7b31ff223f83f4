//! Whom an event is about.

use std::fmt;

use dhcp_ebpf::maps::Mac;
use dhcp_ebpf::v6::maps::{Duid, MAX_DUID};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Client {
    Mac(Mac),
    /// Its length, and as much of it as fits.
    Duid(u8, [u8; MAX_DUID]),
}

impl Client {
    pub fn of_duid(duid: &[u8]) -> Self {
        let Duid { bytes, len } =
            Duid::new(&duid[..duid.len().min(MAX_DUID)]).unwrap_or(Duid::NONE);
        Self::Duid(len, bytes)
    }

    pub fn duid(&self) -> Option<&[u8]> {
        match self {
            Self::Mac(_) => None,
            Self::Duid(len, bytes) => bytes.get(..usize::from(*len)),
        }
    }

    /// Two kinds of DUID hold one (RFC 8415, sections 11.2 and 11.4).
    pub fn mac(&self) -> Option<Mac> {
        match (self, self.duid()) {
            (Self::Mac(mac), _) => Some(*mac),
            (_, Some([0, 1, 0, 1, _, _, _, _, mac @ ..] | [0, 3, 0, 1, mac @ ..])) => {
                mac.try_into().ok()
            }
            _ => None,
        }
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = match self {
            Self::Mac(mac) => &mac[..],
            Self::Duid(..) => self.duid().unwrap_or_default(),
        };
        f.pad(&Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(":"))
    }
}
