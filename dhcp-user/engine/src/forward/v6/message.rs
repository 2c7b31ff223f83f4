//! A DHCPv6 message as raw options, so that an edit leaves the others as they came.
//!
//! It accepts all that Kea might, which is more than the kernel does.

use std::net::IpAddr;

use dhcp_ebpf::v6::maps::Ipv6;
use dhcp_ebpf::v6::wire::{code, message};

use crate::siblings::Holder;

/// Kea's own limit. RFC 8415 has relays stop at 8.
pub const MAX_RELAYS: usize = 32;

/// Code and data of each.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options(pub Vec<(u16, Vec<u8>)>);

/// A client's or a server's message, in the layers of its relays.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    /// The outermost first.
    pub relays: Vec<Relay>,
    pub kind: u8,
    pub xid: [u8; 3],
    pub options: Options,
    /// What follows the last whole option.
    pub rest: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Relay {
    pub kind: u8,
    pub hops: u8,
    pub link: Ipv6,
    pub peer: Ipv6,
    /// The option that carries the next layer is empty here.
    pub options: Options,
    pub rest: Vec<u8>,
}

/// An IA_NA or an IA_PD.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Association {
    pub is_prefix: bool,
    pub id: [u8; 4],
    pub renew: u32,
    pub rebind: u32,
    pub leases: Vec<Leased>,
    /// Such as a status code.
    pub others: Options,
    pub rest: Vec<u8>,
}

/// An address or a prefix in one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Leased {
    pub address: Ipv6,
    /// 0 for an address.
    pub prefix_len: u8,
    pub preferred: u32,
    pub valid: u32,
    /// As on the wire.
    pub options: Vec<u8>,
}

impl Options {
    /// Reads up to an option that is cut short, as Kea does.
    pub fn parse(bytes: &[u8]) -> Self {
        Self::split(bytes).0
    }

    /// Also gives what is left.
    fn split(mut bytes: &[u8]) -> (Self, Vec<u8>) {
        let next = || {
            let (&[a, b, c, d], rest) = bytes.split_first_chunk()?;
            let (data, rest) = rest.split_at_checked(u16::from_be_bytes([c, d]).into())?;
            bytes = rest;
            Some((u16::from_be_bytes([a, b]), data.to_vec()))
        };
        (Self(std::iter::from_fn(next).collect()), bytes.into())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (code, data) in &self.0 {
            bytes.extend([code.to_be_bytes(), (data.len() as u16).to_be_bytes()].as_flattened());
            bytes.extend(data);
        }
        bytes
    }

    pub fn get(&self, code: u16) -> Option<&[u8]> {
        self.0.iter().find(|option| option.0 == code).map(|option| &option.1[..])
    }

    /// In the place of the first with that code, or else at the end.
    pub fn set(&mut self, code: u16, data: &[u8]) {
        match self.0.iter_mut().find(|option| option.0 == code) {
            Some(option) => option.1 = data.into(),
            None => self.0.push((code, data.into())),
        }
    }

    pub fn remove(&mut self, code: u16) {
        self.0.retain(|option| option.0 != code);
    }
}

impl Message {
    /// Reads a UDP payload.
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let (mut relays, mut payload) = (Vec::new(), payload.to_vec());
        while let [kind @ (message::RELAY_FORWARD | message::RELAY_REPLY), hops, ref rest @ ..] =
            payload[..]
        {
            let (&link, rest) = rest.split_first_chunk().filter(|_| relays.len() < MAX_RELAYS)?;
            let (&peer, rest) = rest.split_first_chunk()?;
            let (mut options, rest) = Options::split(rest);
            let mut carriers = options.0.iter_mut().filter(|it| it.0 == code::RELAY_MESSAGE);
            payload = std::mem::take(&mut carriers.next().filter(|_| carriers.next().is_none())?.1);
            relays.push(Relay { kind, hops, link, peer, options, rest });
        }
        let (&[kind, xid @ ..], rest) = payload.split_first_chunk::<4>()?;
        let (options, rest) = Options::split(rest);
        Some(Self { relays, kind, xid, options, rest })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let inner = [&[self.kind][..], &self.xid, &self.options.to_bytes(), &self.rest].concat();
        self.relays.iter().rev().fold(inner, |inner, relay| {
            let mut options = relay.options.clone();
            options.set(code::RELAY_MESSAGE, &inner);
            let (head, options) = ([relay.kind, relay.hops], options.to_bytes());
            [&head[..], &relay.link, &relay.peer, &options, &relay.rest].concat()
        })
    }

    /// A client's message behind one relay, so far with no option but its DUID.
    pub fn relayed(kind: u8, duid: &[u8], (link, interface_id): &(Ipv6, Vec<u8>)) -> Self {
        let peer = std::net::Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1).octets();
        let mut relay =
            Relay { kind: message::RELAY_FORWARD, link: *link, peer, ..Relay::default() };
        if !interface_id.is_empty() {
            relay.options.set(code::INTERFACE_ID, interface_id);
        }
        let options = Options(vec![(code::CLIENT_ID, duid.into())]);
        Self { relays: vec![relay], kind, options, ..Self::default() }
    }

    /// The client's DUID. Empty if it is absent.
    pub fn client(&self) -> &[u8] {
        self.options.get(code::CLIENT_ID).unwrap_or_default()
    }

    pub fn server(&self) -> Option<&[u8]> {
        self.options.get(code::SERVER_ID)
    }

    pub fn holder(&self, ia: &Association) -> Holder {
        Holder::of_ia(self.client(), ia.id, ia.is_prefix)
    }

    /// The address by which Kea selects the subnet: that of the relay nearest the client that has one.
    pub fn link(&self) -> Option<IpAddr> {
        let links = self.relays.iter().rev().map(|relay| std::net::Ipv6Addr::from(relay.link));
        links
            .filter(|it| !it.is_unspecified() && !it.is_unicast_link_local())
            .map(IpAddr::V6)
            .next()
    }

    pub fn ias(&self) -> impl Iterator<Item = Association> {
        self.options.0.iter().filter_map(|(code, data)| Association::parse(*code, data))
    }

    pub fn push_ia(&mut self, ia: &Association) {
        self.options.0.push((if ia.is_prefix { code::IA_PD } else { code::IA_NA }, ia.to_bytes()));
    }

    /// An IA that `edit` leaves as it is keeps its bytes.
    pub fn edit_ias(&mut self, mut edit: impl FnMut(&mut Association)) {
        for (code, data) in &mut self.options.0 {
            let Some(before) = Association::parse(*code, data) else { continue };
            let mut after = before.clone();
            edit(&mut after);
            if after != before {
                *data = after.to_bytes();
            }
        }
    }
}

impl Association {
    fn parse(code: u16, data: &[u8]) -> Option<Self> {
        let is_prefix = matches!(code, code::IA_NA | code::IA_PD).then_some(code == code::IA_PD)?;
        let (&id, rest) = data.split_first_chunk()?;
        let ([renew, rebind], rest) = two_numbers(rest)?;
        let (options, rest) = Options::split(rest);
        let mut ia = Self { is_prefix, id, renew, rebind, rest, ..Self::default() };
        for (code, data) in options.0 {
            match Leased::parse(is_prefix, &data).filter(|_| code == ia.lease_code()) {
                Some(leased) => ia.leases.push(leased),
                None => ia.others.0.push((code, data)),
            }
        }
        Some(ia)
    }

    fn to_bytes(&self) -> Vec<u8> {
        let leases = self.leases.iter().map(|it| (self.lease_code(), it.to_bytes(self.is_prefix)));
        let options = Options(leases.chain(self.others.0.clone()).collect()).to_bytes();
        let times = [self.renew, self.rebind].map(u32::to_be_bytes);
        [&self.id[..], times.as_flattened(), &options, &self.rest].concat()
    }

    fn lease_code(&self) -> u16 {
        if self.is_prefix { code::IA_PREFIX } else { code::IA_ADDRESS }
    }

    /// Those that it names, as against mere hints of a length or a lifetime.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.leases.iter().map(|it| IpAddr::from(it.address)).filter(|it| !it.is_unspecified())
    }
}

impl Leased {
    fn parse(is_prefix: bool, data: &[u8]) -> Option<Self> {
        let (address, prefix_len, [preferred, valid], options) = if is_prefix {
            let (times, rest) = two_numbers(data)?;
            let (&[prefix_len, address @ ..], rest) = rest.split_first_chunk::<17>()?;
            (address, prefix_len, times, rest)
        } else {
            let (&address, rest) = data.split_first_chunk()?;
            let (times, rest) = two_numbers(rest)?;
            (address, 0, times, rest)
        };
        Some(Self { address, prefix_len, preferred, valid, options: options.into() })
    }

    fn to_bytes(&self, is_prefix: bool) -> Vec<u8> {
        let times = [self.preferred, self.valid].map(u32::to_be_bytes);
        match is_prefix {
            true => {
                [times.as_flattened(), &[self.prefix_len], &self.address, &self.options].concat()
            }
            false => [&self.address[..], times.as_flattened(), &self.options].concat(),
        }
    }
}

fn two_numbers(bytes: &[u8]) -> Option<([u32; 2], &[u8])> {
    let (&first, rest) = bytes.split_first_chunk()?;
    let (&second, rest) = rest.split_first_chunk()?;
    Some(([first, second].map(u32::from_be_bytes), rest))
}
