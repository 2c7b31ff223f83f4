//! A DHCPv6 message inside the layers of its relays (RFC 8415, sections 8 and 9).

use std::{
    fmt,
    net::Ipv6Addr,
    sync::atomic::{AtomicU32, Ordering},
};

use super::{Ia, Lease};

pub mod code {
    pub const CLIENT_ID: u16 = 1;
    pub const SERVER_ID: u16 = 2;
    pub const IA_NA: u16 = 3;
    pub const IA_ADDRESS: u16 = 5;
    pub const REQUEST_LIST: u16 = 6;
    pub const ELAPSED_TIME: u16 = 8;
    pub const RELAY_MESSAGE: u16 = 9;
    pub const STATUS: u16 = 13;
    pub const INTERFACE_ID: u16 = 18;
    pub const DNS_SERVERS: u16 = 23;
    pub const DOMAIN_SEARCH: u16 = 24;
    pub const IA_PD: u16 = 25;
    pub const IA_PREFIX: u16 = 26;
    pub const FQDN: u16 = 39;
    pub const BOOT_FILE_URL: u16 = 59;
    pub const RELAY_PORT: u16 = 135;
}

const RELAY_FORWARD: u8 = 12;
const RELAY_REPLY: u8 = 13;

pub type Options = Vec<(u16, Vec<u8>)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u8);

impl Kind {
    pub const SOLICIT: Self = Self(1);
    pub const ADVERTISE: Self = Self(2);
    pub const REQUEST: Self = Self(3);
    pub const CONFIRM: Self = Self(4);
    pub const RENEW: Self = Self(5);
    pub const REBIND: Self = Self(6);
    pub const REPLY: Self = Self(7);
    pub const RELEASE: Self = Self(8);
    pub const DECLINE: Self = Self(9);
    pub const INFORMATION_REQUEST: Self = Self(11);
}

#[derive(Clone, PartialEq)]
pub struct Message {
    pub kind: Kind,
    /// 24 bits.
    pub xid: u32,
    pub options: Options,
    /// From the client's own relay outwards.
    pub relays: Vec<Relay>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Relay {
    pub hops: u8,
    pub link: Ipv6Addr,
    pub peer: Ipv6Addr,
    /// All but the message that it carries.
    pub options: Options,
}

impl Message {
    /// `None` unless every option ends where it should.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&[kind, a, b, c], rest) = bytes.split_first_chunk()?;
        if ![RELAY_FORWARD, RELAY_REPLY].contains(&kind) {
            let (xid, options) = (u32::from_be_bytes([0, a, b, c]), decode_options(rest)?);
            return Some(Self { kind: Kind(kind), xid, options, relays: Vec::new() });
        }
        let (link, rest) = bytes[2..].split_first_chunk::<16>()?;
        let (peer, rest) = rest.split_first_chunk::<16>()?;
        let mut options = decode_options(rest)?;
        let inner = options.iter().position(|option| option.0 == code::RELAY_MESSAGE)?;
        let mut message = Self::decode(&options.remove(inner).1)?;
        message.relays.push(Relay { hops: a, link: (*link).into(), peer: (*peer).into(), options });
        (message.is_answer() == (kind == RELAY_REPLY)).then_some(message)
    }

    pub fn encode(&self) -> Vec<u8> {
        let kind = if self.is_answer() { RELAY_REPLY } else { RELAY_FORWARD };
        let inner = [&[self.kind.0], &self.xid.to_be_bytes()[1..], &encode_options(&self.options)];
        self.relays.iter().fold(inner.concat(), |inner, relay| {
            let options = [&relay.options[..], &[(code::RELAY_MESSAGE, inner)]].concat();
            let (link, peer) = (relay.link.octets(), relay.peer.octets());
            [&[kind, relay.hops][..], &link, &peer, &encode_options(&options)].concat()
        })
    }

    pub fn is_answer(&self) -> bool {
        [Kind::ADVERTISE, Kind::REPLY].contains(&self.kind)
    }

    pub fn answers(&self, request: &Self) -> bool {
        self.is_answer() && self.xid == request.xid
    }

    pub fn option(&self, code: u16) -> Option<&[u8]> {
        find(&self.options, code)
    }

    /// The code of its own status option, and not that of an IA's.
    pub fn status(&self) -> Option<u16> {
        status_in(&self.options)
    }

    pub fn ias(&self) -> Vec<Ia> {
        self.options.iter().filter_map(|(code, value)| Ia::decode(*code, value)).collect()
    }

    pub fn leases(&self) -> Vec<Lease> {
        self.ias().into_iter().flat_map(|ia| ia.leases).collect()
    }

    /// The valid and preferred lifetime, T1 and T2 of each lease.
    pub fn times(&self) -> Vec<[u32; 4]> {
        let of =
            |ia: Ia| ia.leases.into_iter().map(move |it| [it.valid, it.preferred, ia.t1, ia.t2]);
        self.ias().into_iter().flat_map(of).collect()
    }

    /// The same request as a new transaction.
    pub fn anew(&self) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0x10_0000);
        Self { xid: NEXT.fetch_add(1, Ordering::Relaxed) & 0xff_ffff, ..self.clone() }
    }

    pub fn into_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub fn with(self, code: u16, value: impl AsRef<[u8]>) -> Self {
        let mut message = self.without(code);
        message.options.push((code, value.as_ref().into()));
        message
    }

    pub fn without(mut self, code: u16) -> Self {
        self.options.retain(|option| option.0 != code);
        self
    }

    /// With this valid lifetime as the hint in each of its leases.
    pub fn hinting(self, valid: u32) -> Self {
        self.map_ias(|ia| ia.leases.iter_mut().for_each(|lease| lease.valid = valid))
    }

    pub fn map_ias(mut self, mut change: impl FnMut(&mut Ia)) -> Self {
        for option in &mut self.options {
            if let Some(mut ia) = Ia::decode(option.0, &option.1) {
                change(&mut ia);
                *option = ia.encode();
            }
        }
        self
    }

    /// As it leaves one more relay, which names no link of its own.
    pub fn relayed_again(mut self) -> Self {
        let hops = self.relays.len() as u8;
        let peer = Ipv6Addr::new(0x2001, 0xdb8, 0xfe, 0, 0, 0, 0, hops.into());
        let options = vec![(code::INTERFACE_ID, format!("uplink{hops}").into())];
        self.relays.push(Relay { hops, link: Ipv6Addr::UNSPECIFIED, peer, options });
        self
    }

    /// How this answer differs from Kea's, beyond the transaction id, times and the order of options.
    pub fn differences(&self, keas: &Self) -> Vec<String> {
        let [ours, keas] = [self, keas].map(|answer| {
            let mut answer = answer.clone().map_ias(Ia::forget_times);
            answer.options.sort();
            answer.relays.iter_mut().for_each(|relay| relay.options.sort());
            Self { xid: 0, ..answer }
        });
        let only = |whose: &str, one: &Self, other: &Self| {
            let extra = one.options.iter().filter(|option| !other.options.contains(option));
            Vec::from_iter(extra.map(|(code, value)| format!("{whose} {code}: {value:02x?}")))
        };
        let mut differences =
            [only("our option", &ours, &keas), only("Kea's option", &keas, &ours)].concat();
        if differences.is_empty() && ours != keas {
            differences.push(format!("ours {ours:?}\nKea's {keas:?}"));
        }
        differences
    }

    #[track_caller]
    pub fn assert_same_as(&self, keas: &Self) {
        let differences = self.differences(keas);
        assert!(differences.is_empty(), "not Kea's answer:\n{}", differences.join("\n"));
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "type {} xid {:06x}", self.kind.0, self.xid)?;
        for (code, value) in &self.options {
            match Ia::decode(*code, value) {
                Some(ia) => write!(f, " {}", format_args!("{ia:?}"))?,
                None => write!(f, " {code}={}", hex::encode(value))?,
            }
        }
        write!(f, " via {}", format_args!("{:?}", self.relays))
    }
}

pub(super) fn find(options: &Options, code: u16) -> Option<&[u8]> {
    options.iter().find(|option| option.0 == code).map(|option| &option.1[..])
}

pub(super) fn status_in(options: &Options) -> Option<u16> {
    Some(u16::from_be_bytes(*find(options, code::STATUS)?.first_chunk()?))
}

pub(super) fn decode_options(mut rest: &[u8]) -> Option<Options> {
    let mut options = Vec::new();
    while !rest.is_empty() {
        let (&[a, b, c, d], tail) = rest.split_first_chunk()?;
        let value;
        (value, rest) = tail.split_at_checked(u16::from_be_bytes([c, d]).into())?;
        options.push((u16::from_be_bytes([a, b]), value.into()));
    }
    Some(options)
}

pub(super) fn encode_options(options: &[(u16, Vec<u8>)]) -> Vec<u8> {
    let encode = |(code, value): &(u16, Vec<u8>)| {
        [&code.to_be_bytes(), &(value.len() as u16).to_be_bytes(), &value[..]].concat()
    };
    options.iter().flat_map(encode).collect()
}
