//! A DHCP message as raw options, so that an edit leaves the others as they came.
//!
//! It accepts all that Kea might, which is more than the kernel does.

use dhcp_ebpf::maps::{Ipv4, Mac};
use dhcp_ebpf::wire::{BOOT_REQUEST, COOKIE, ETHERNET, Header, UNSET, code};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::siblings::Holder;

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub header: Header,
    /// Code, length and data of each option, without PAD and END. None is cut short.
    options: Vec<u8>,
}

impl Message {
    pub fn new(header: Header) -> Self {
        Self { header, options: Vec::new() }
    }

    /// A client's message, so far without options.
    pub fn request(mac: Mac) -> Self {
        Self::new(Header {
            op: BOOT_REQUEST,
            htype: ETHERNET,
            hlen: 6,
            chaddr: mac,
            cookie: COOKIE,
            ..Header::new_zeroed()
        })
    }

    /// Reads a UDP payload, up to END or to an option that is cut short.
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let (header, mut rest) = Header::read_from_prefix(payload).ok()?;
        let mut options = Vec::with_capacity(rest.len() + 32);
        loop {
            rest = match rest {
                [code::PAD, rest @ ..] => rest,
                [code, len, data @ ..] if *code != code::END && data.len() >= usize::from(*len) => {
                    let (option, rest) = rest.split_at(2 + usize::from(*len));
                    options.extend_from_slice(option);
                    rest
                }
                _ => return (header.cookie == COOKIE).then_some(Self { header, options }),
            };
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [self.header.as_bytes(), &self.options, &[code::END]].concat()
    }

    /// The options as on the wire.
    pub fn raw_options(&self) -> &[u8] {
        &self.options
    }

    /// Code and data of each option. One that is split (RFC 3396) comes once for each part.
    pub fn options(&self) -> impl Iterator<Item = (u8, &[u8])> {
        items(&self.options)
    }

    pub fn has(&self, code: u8) -> bool {
        self.options().any(|option| option.0 == code)
    }

    /// An option's data, with its parts joined. Empty if it is absent.
    pub fn get(&self, code: u8) -> Vec<u8> {
        self.options()
            .filter(|option| option.0 == code)
            .flat_map(|option| option.1)
            .copied()
            .collect()
    }

    pub fn fixed<const N: usize>(&self, code: u8) -> Option<[u8; N]> {
        self.options().find(|option| option.0 == code)?.1.try_into().ok()
    }

    pub fn kind(&self) -> Option<u8> {
        self.fixed(code::MESSAGE_TYPE).map(|[kind]| kind)
    }

    pub fn lease_time(&self) -> Option<u32> {
        self.fixed(code::LEASE_TIME).map(u32::from_be_bytes)
    }

    pub fn mac(&self) -> Option<Mac> {
        (self.header.hlen == 6).then_some(self.header.chaddr)
    }

    pub(crate) fn holder(&self) -> Holder {
        Holder::new(self.mac(), &self.get(code::CLIENT_ID))
    }

    /// The address that a REQUEST or DECLINE is about. Kea prefers option 50 to `ciaddr`.
    pub fn requested_address(&self) -> Option<Ipv4> {
        let requested = self.fixed(code::REQUESTED_ADDRESS).into_iter();
        requested.chain([self.header.ciaddr]).find(|&address| address != UNSET)
    }

    /// A sub-option of option 82.
    pub fn relay_option(&self, sub_code: u8) -> Option<Vec<u8>> {
        items(&self.get(code::RELAY_AGENT))
            .find(|item| item.0 == sub_code)
            .map(|item| item.1.to_vec())
    }

    /// The data of option 82, less the sub-options that are not `wanted`.
    pub fn relay_options_with(&self, wanted: impl Fn(u8) -> bool) -> Vec<u8> {
        let (all, mut kept, mut at) = (self.get(code::RELAY_AGENT), Vec::new(), 0);
        for (code, data) in items(&all) {
            let end = at + 2 + data.len();
            if wanted(code) {
                kept.extend(&all[at..end]);
            }
            at = end;
        }
        [&kept, &all[at..]].concat()
    }

    pub fn relay_address(&self, sub_code: u8) -> Option<Ipv4> {
        self.relay_option(sub_code)?.try_into().ok()
    }

    pub fn remove(&mut self, code: u8) {
        if self.has(code) {
            let old = std::mem::take(&mut self.options);
            items(&old)
                .filter(|option| option.0 != code)
                .for_each(|(code, data)| self.push(code, data));
        }
    }

    /// Appends an option of at most 255 bytes.
    pub fn push(&mut self, code: u8, data: &[u8]) {
        let data = &data[..data.len().min(255)];
        self.options.extend([code, data.len() as u8]);
        self.options.extend(data);
    }

    pub fn set(&mut self, code: u8, data: &[u8]) {
        self.remove(code);
        self.push(code, data);
    }
}

/// The code and data of each option in `bytes`.
pub fn items(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let ([code, len], rest) = bytes.split_first_chunk()?;
        let (data, rest) = rest.split_at_checked((*len).into())?;
        bytes = rest;
        Some((*code, data))
    })
}
