//! Reads the values of flags that clap has no parser for.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, SocketAddr};

use clap::builder::TypedValueParser;

use crate::kea::Address;

/// Unlike clap's own parsers it does not repeat a bad value, which may hold a password.
#[derive(Clone)]
pub(crate) struct AddressParser;

impl TypedValueParser for AddressParser {
    type Value = Address;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Address, clap::Error> {
        let refuse = |why| {
            clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("--kea-api: {why}\n"))
        };
        value.to_string_lossy().parse().map_err(refuse)
    }
}

pub(super) fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent =
        text.trim_end_matches('%').trim().parse::<u8>().ok().filter(|&percent| percent <= 100);
    percent
        .map(|percent| f64::from(percent) / 100.0)
        .ok_or("expected a whole percentage from 0% to 100%")
}

/// An IPv6 address needs no brackets, since a manifest's `$(NODE_IP):9067` must do for both families.
pub(super) fn parse_socket(text: &str) -> Result<SocketAddr, &'static str> {
    let without_brackets = || {
        let (address, port) = text.rsplit_once(':')?;
        Some(SocketAddr::new(address.parse().ok()?, port.parse().ok()?))
    };
    (text.parse().ok().or_else(without_brackets))
        .ok_or("expected an address and a port, such as 192.0.2.21:9067 or [2001:db8::21]:9067")
}

pub(super) fn parse_sibling(text: &str) -> Result<String, &'static str> {
    if let Ok(socket) = parse_socket(text.trim()) {
        return Ok(socket.to_string());
    }
    let authority = text.trim().parse::<axum::http::uri::Authority>().ok();
    let is_whole = |it: &axum::http::uri::Authority| it.port().is_some() && !it.host().is_empty();
    let authority = authority.filter(|it| is_whole(it) && !it.as_str().contains('@'));
    authority.map(|it| it.to_string()).ok_or("expected a host and a port, such as 192.0.2.22:9067")
}

pub(super) fn parse_vlan(text: &str) -> Result<(u16, Ipv4Addr), &'static str> {
    let parts =
        text.split_once('=').and_then(|(id, address)| id.parse().ok().zip(address.parse().ok()));
    parts
        .filter(|(id, _)| (1..=4094).contains(id))
        .ok_or("expected a VLAN id and an address in its subnet, such as 13=198.18.13.1")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_siblings_ipv6_address_needs_no_brackets() {
        for text in ["2001:db8::21:9067", "[2001:db8::21]:9067"] {
            assert_eq!(parse_sibling(text).as_deref(), Ok("[2001:db8::21]:9067"));
        }
        assert!(parse_sibling("2001:db8::21").is_err());
    }
}
