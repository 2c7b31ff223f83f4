//! One reservation as an entry of the map `hosts`, and the table of them all.

use std::collections::HashMap;

use dhcp_ebpf::digest;
use dhcp_ebpf::maps::{Host, Identifier, MAX_HOST_TEXT, MAX_NAMES};
use dhcp_ebpf::wire::code::HOST_NAME;
use zerocopy::{FromZeros, IntoBytes};

use super::inherit;
use crate::model::{Dhcp4, Reservation};
use crate::options::from_hex;

/// By link and client, as in [`HostKey`](dhcp_ebpf::maps::HostKey). An entry is kept without the
/// zeros at its end, which are most of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hosts(HashMap<(u32, u64), Box<[u8]>>);

impl Hosts {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, key: (u32, u64)) -> Option<Host> {
        self.0.get(&key).map(|bytes| unpack(bytes))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&(u32, u64), Host)> {
        self.0.iter().map(|(key, bytes)| (key, unpack(bytes)))
    }

    pub(super) fn insert(&mut self, key: (u32, u64), host: &Host) {
        let bytes = host.as_bytes();
        let len = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        self.0.insert(key, bytes[..len].into());
    }

    /// A digest of them all, which is 0 only if there are none.
    pub(super) fn version(&self) -> u32 {
        let each = self.0.iter().map(|((link, client), bytes)| {
            digest::mix(digest::of(digest::mix(*client, (*link).into()), bytes), 0)
        });
        each.reduce(u64::wrapping_add).map_or(0, |sum| ((sum ^ sum >> 32) as u32).max(1))
    }
}

impl FromIterator<((u32, u64), Host)> for Hosts {
    fn from_iter<I: IntoIterator<Item = ((u32, u64), Host)>>(entries: I) -> Self {
        let mut hosts = Self::default();
        entries.into_iter().for_each(|(key, host)| hosts.insert(key, &host));
        hosts
    }
}

fn unpack(bytes: &[u8]) -> Host {
    let mut host = Host::new_zeroed();
    host.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
    host
}

/// What `entry` names its client by, and the digest of that. `None` if Kea finds it for no request,
/// or only through a hook.
pub fn client_of(entry: &Reservation, config: &Dhcp4) -> Option<(Identifier, u64)> {
    let kinds = [
        (Identifier::Mac, "hw-address", &entry.hw_address),
        (Identifier::ClientId, "client-id", &entry.client_id),
        (Identifier::Duid, "duid", &entry.duid),
        (Identifier::CircuitId, "circuit-id", &entry.circuit_id),
    ];
    let (kind, name, text) = kinds.into_iter().find(|(.., text)| text.is_some())?;
    let used = config.host_reservation_identifiers.as_ref();
    used.is_none_or(|used| used.iter().any(|it| it == name || it == "auto")).then_some(())?;
    Some((kind, digest::of(kind as u64, &from_hex(text.as_ref()?).ok()?)))
}

/// Fills in the host name and the boot fields. `suffix` is `None` if it varies.
pub fn add_text(host: &mut Host, entry: &Reservation, suffix: Option<&str>) -> Result<(), String> {
    let boot = inherit::boot(&entry.next_server, &entry.server_hostname, &entry.boot_file_name)?;
    let name = match &*entry.hostname {
        "" => Vec::new(),
        name => name_option(name, suffix.ok_or("its ddns-qualifying-suffix varies")?)?,
    };
    let parts = [&name, entry.server_hostname.as_bytes(), entry.boot_file_name.as_bytes()];
    let text = parts.concat();
    let too_long = || format!("its names and boot file take more than {MAX_HOST_TEXT} bytes");
    host.text.get_mut(..text.len()).ok_or_else(too_long)?.copy_from_slice(&text);
    [host.name_len, host.server_name_len, host.file_len] = parts.map(|part| part.len() as u8);
    host.next_server = boot.next_server;
    Ok(())
}

/// Option 12 as Kea sends it.
fn name_option(name: &str, suffix: &str) -> Result<Vec<u8>, String> {
    let (bare, domain) = (undotted(name), undotted(suffix));
    let is_qualified = suffix.is_empty()
        || bare.strip_suffix(domain).is_some_and(|own| own.is_empty() || own.ends_with('.'));
    // Kea 2.2 appends the suffix even then, and later versions do not.
    if bare.is_empty() || name.contains('\0') || (bare != name && !is_qualified) {
        return Err("its hostname ends in a dot".into());
    }
    let whole = if is_qualified { bare.to_owned() } else { format!("{bare}.{domain}") };
    let whole = undotted(&whole).to_ascii_lowercase();
    if whole.len() + 2 >= MAX_NAMES {
        return Err(format!("its hostname is longer than {} bytes", MAX_NAMES - 3));
    }
    Ok([&[HOST_NAME, whole.len() as u8], whole.as_bytes()].concat())
}

fn undotted(name: &str) -> &str {
    name.strip_suffix('.').unwrap_or(name)
}
