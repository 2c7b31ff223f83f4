//! Identity associations: RFC 8415, sections 21.4, 21.6, 21.21 and 21.22.

use super::{OPTION_HEADER_LEN, Span, UNSET, code};
use crate::maps::plain;
use crate::reason::{Reason, require};
use crate::v6::maps::Ipv6;
use crate::verifier::{chunk, copy, zero};
use crate::wire::OPTIONS_ROOM;

/// The IAID, T1 and T2.
pub const IA_LEN: usize = 12;
/// The data of options 5 and 26, without options of their own.
pub const IA_ADDRESS_LEN: usize = 24;
pub const IA_PREFIX_LEN: usize = 25;

plain! {
    /// An IA_NA or an IA_PD of a request.
    pub struct Ia {
        /// Its first address or prefix. Without one, this and the next three are 0.
        pub address: Ipv6,
        pub asked_preferred: u32,
        pub asked_valid: u32,
        pub prefix_len: u32,
        /// Not 0 if it has one, even if that is `::`.
        pub has_hint: u32,
        pub iaid: [u8; 4],
        pub code: u32,
    }
}

impl Ia {
    #[inline(always)]
    pub fn is_prefix(&self) -> bool {
        self.code == u32::from(code::IA_PD)
    }

    /// Differs between any two IAs of a client.
    #[inline(always)]
    pub fn key(&self) -> u64 {
        u64::from(self.code) << 32 | u64::from(u32::from_ne_bytes(self.iaid))
    }

    /// Reads the option's data. False if that has more than one bare address or prefix.
    #[inline(always)]
    pub(super) fn read(
        &mut self,
        message: &[u8; OPTIONS_ROOM],
        code: u16,
        data: Span,
    ) -> Result<bool, Reason> {
        let (at, len) = (data.at(), data.len());
        require(len >= IA_LEN, Reason::Malformed)?;
        (self.code, self.iaid) = (code.into(), chunk(message, at));
        copy(&mut self.address, &UNSET);
        [self.asked_preferred, self.asked_valid, self.prefix_len, self.has_hint] = [zero(); 4];
        if len == IA_LEN {
            return Ok(true);
        }
        let number = |at| u32::from_be_bytes(chunk(message, at));
        let (header, at) = (number(at + IA_LEN), at + IA_LEN + OPTION_HEADER_LEN);
        let (inner_code, inner_len) = ((header >> 16) as u16, header as u16 as usize);
        require(IA_LEN + OPTION_HEADER_LEN + inner_len <= len, Reason::Malformed)?;
        let (bare_len, address_at, times_at) = match (code, inner_code) {
            (code::IA_NA, code::IA_ADDRESS) => (IA_ADDRESS_LEN, at, at + 16),
            (code::IA_PD, code::IA_PREFIX) => {
                self.prefix_len = number(at + 8) >> 24;
                (IA_PREFIX_LEN, at + 9, at)
            }
            _ => return Ok(false),
        };
        require(inner_len >= bare_len, Reason::Malformed)?;
        copy(&mut self.address, &chunk(message, address_at));
        (self.asked_preferred, self.asked_valid) = (number(times_at), number(times_at + 4));
        self.has_hint = 1;
        Ok(len == IA_LEN + OPTION_HEADER_LEN + bare_len)
    }
}
