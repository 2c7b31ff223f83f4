//! Turns one of Kea's leases into an entry of the map `leases`.

use dhcp_ebpf::digest;
use dhcp_ebpf::maps::{Lease, MAX_CLIENT_ID, MAX_NAMES};
use dhcp_ebpf::wire::code;
use zerocopy::FromZeros;

use super::KeaLease;
use crate::address::v4;

/// What Kea derives per client, which only its answers show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Learnt {
    /// As in [`Lease`].
    pub witnessed: u64,
    pub names_digest: u64,
    pub names: [u8; MAX_NAMES],
    pub has_answer: bool,
}

impl Default for Learnt {
    fn default() -> Self {
        Self::NOTHING
    }
}

impl Learnt {
    pub const NOTHING: Self =
        Self { witnessed: 0, names_digest: 0, names: [0; MAX_NAMES], has_answer: false };

    pub fn from_entry(entry: &Lease) -> Self {
        let Lease { witnessed, names_digest, names, .. } = *entry;
        Self { witnessed, names_digest, names, has_answer: entry.is(Lease::HAS_ANSWER) }
    }

    /// Brings this in line with the host name that Kea has stored, which another node may have changed.
    pub(super) fn with_stored_name(self, stored: &str, echoes_clean_names: bool) -> Self {
        if self.witnessed != 0 {
            return self;
        }
        let echo = Some(stored)
            .filter(|name| echoes_clean_names && is_clean(name.as_bytes()))
            .and_then(|name| {
                let option = [&[code::HOST_NAME, name.len() as u8], name.as_bytes()].concat();
                Some(Self {
                    names_digest: digest::of(0, &option),
                    names: names_field(&option)?,
                    ..Self::NOTHING
                })
            });
        match echo {
            Some(echo) if self.names[0] != code::CLIENT_FQDN && self.names != echo.names => echo,
            None if stored.is_empty() && self.names[0] != 0 => Self::NOTHING,
            _ => self,
        }
    }
}

/// [`Lease::names`] for these options, if they fit.
pub fn names_field(options: &[u8]) -> Option<[u8; MAX_NAMES]> {
    let mut field = [0; MAX_NAMES];
    let (len, room) = field.split_last_mut()?;
    room.get_mut(..options.len())?.copy_from_slice(options);
    *len = options.len() as u8;
    Some(field)
}

/// A name that Kea would neither change nor refuse.
pub fn is_clean(name: &[u8]) -> bool {
    let is_plain = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let mut labels = name.split(|&byte| byte == b'.');
    labels.all(|label| (1..=63).contains(&label.len()) && label.iter().all(is_plain))
}

impl KeaLease {
    /// The sealed entry, unless the kernel cannot tell this lease's client.
    pub fn entry(&self, link: u32, learnt: Learnt) -> Option<Lease> {
        let mut client_id = [0; MAX_CLIENT_ID];
        client_id.get_mut(..self.client_id.len())?.copy_from_slice(&self.client_id);
        let entry = Lease {
            address: v4(self.address),
            subnet: self.subnet,
            expires_ms: self.expires.as_millis(),
            lifetime: self.lifetime.0,
            link,
            witnessed: learnt.witnessed,
            names_digest: learnt.names_digest,
            names: learnt.names,
            mac: self.mac?,
            client_id_len: self.client_id.len() as u8,
            shares_mac: if learnt.has_answer { Lease::HAS_ANSWER } else { 0 },
            client_id,
            ..Lease::new_zeroed()
        };
        Some(entry.sealed())
    }
}
