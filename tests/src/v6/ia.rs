//! IA_NA and IA_PD, with their addresses and prefixes (RFC 8415, sections 21.4 to 21.22).

use std::net::Ipv6Addr;

use super::message::{Options, code, decode_options, encode_options, status_in};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ia {
    pub is_prefix: bool,
    pub iaid: u32,
    pub t1: u32,
    pub t2: u32,
    pub leases: Vec<Lease>,
    /// All but the leases.
    pub options: Options,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub address: Ipv6Addr,
    /// `None` for an address.
    pub prefix_len: Option<u8>,
    pub preferred: u32,
    pub valid: u32,
    pub options: Options,
}

impl Ia {
    pub fn decode(code: u16, value: &[u8]) -> Option<Self> {
        let is_prefix = code == code::IA_PD;
        if !is_prefix && code != code::IA_NA {
            return None;
        }
        let (leases, options): (Options, Options) =
            decode_options(value.get(12..)?)?.into_iter().partition(|option| {
                option.0 == [code::IA_ADDRESS, code::IA_PREFIX][is_prefix as usize]
            });
        let leases = leases.iter().map(|option| Lease::decode(is_prefix, &option.1));
        let (iaid, t1, t2) = (number(value, 0)?, number(value, 4)?, number(value, 8)?);
        Some(Self { is_prefix, iaid, t1, t2, leases: leases.collect::<Option<_>>()?, options })
    }

    pub fn encode(&self) -> (u16, Vec<u8>) {
        let options = self.leases.iter().map(Lease::encode).chain(self.options.iter().cloned());
        let mut value = [self.iaid, self.t1, self.t2].map(u32::to_be_bytes).concat();
        value.extend(encode_options(&Vec::from_iter(options)));
        (if self.is_prefix { code::IA_PD } else { code::IA_NA }, value)
    }

    pub fn status(&self) -> Option<u16> {
        status_in(&self.options)
    }

    /// Leaves only whether each lease goes on, since a valid lifetime of 0 withdraws it.
    pub(super) fn forget_times(&mut self) {
        (self.t1, self.t2) = (0, 0);
        for lease in &mut self.leases {
            (lease.preferred, lease.valid) = (0, lease.valid.min(1));
        }
    }
}

impl Lease {
    fn decode(is_prefix: bool, value: &[u8]) -> Option<Self> {
        let (times, address, options) = if is_prefix { (0, 9, 25) } else { (16, 0, 24) };
        Some(Self {
            address: (*value.get(address..)?.first_chunk::<16>()?).into(),
            prefix_len: is_prefix.then_some(*value.get(8)?),
            preferred: number(value, times)?,
            valid: number(value, times + 4)?,
            options: decode_options(value.get(options..)?)?,
        })
    }

    fn encode(&self) -> (u16, Vec<u8>) {
        let times = [self.preferred, self.valid].map(u32::to_be_bytes).concat();
        let (address, options) = (self.address.octets(), encode_options(&self.options));
        match self.prefix_len {
            None => (code::IA_ADDRESS, [&address[..], &times, &options].concat()),
            Some(len) => (code::IA_PREFIX, [&times[..], &[len], &address, &options].concat()),
        }
    }
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}
