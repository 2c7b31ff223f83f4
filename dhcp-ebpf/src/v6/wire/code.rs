//! Option codes, and the forms in which Kea is certain to accept an option.

use crate::maps::Lengths;
use crate::v6::maps::OTHER_CODES;
use crate::verifier::opaque;

pub const CLIENT_ID: u16 = 1;
pub const SERVER_ID: u16 = 2;
pub const IA_NA: u16 = 3;
pub const IA_TA: u16 = 4;
pub const IA_ADDRESS: u16 = 5;
pub const OPTION_REQUEST: u16 = 6;
pub const PREFERENCE: u16 = 7;
pub const ELAPSED_TIME: u16 = 8;
pub const RELAY_MESSAGE: u16 = 9;
pub const UNICAST: u16 = 12;
pub const STATUS_CODE: u16 = 13;
pub const RAPID_COMMIT: u16 = 14;
pub const USER_CLASS: u16 = 15;
pub const VENDOR_CLASS: u16 = 16;
pub const VENDOR_OPTIONS: u16 = 17;
pub const INTERFACE_ID: u16 = 18;
pub const RECONFIGURE_ACCEPT: u16 = 20;
pub const DNS_SERVERS: u16 = 23;
pub const DOMAIN_SEARCH: u16 = 24;
pub const IA_PD: u16 = 25;
pub const IA_PREFIX: u16 = 26;
pub const REMOTE_ID: u16 = 37;
pub const SUBSCRIBER_ID: u16 = 38;
pub const CLIENT_FQDN: u16 = 39;
pub const ECHO_REQUEST: u16 = 43;
pub const RELAY_ID: u16 = 53;
pub const BOOT_FILE_URL: u16 = 59;
pub const ARCHITECTURE: u16 = 61;
pub const NETWORK_INTERFACE: u16 = 62;
pub const RELAY_SUPPLIED: u16 = 66;
pub const PREFIX_EXCLUDE: u16 = 67;
pub const VIRTUAL_SUBNET: u16 = 68;
pub const LINK_LAYER_ADDRESS: u16 = 79;
pub const MUD_URL: u16 = 112;
pub const RELAY_PORT: u16 = 135;

pub mod port {
    pub const CLIENT: u16 = 546;
    pub const SERVER: u16 = 547;
}

/// What stands for a code in a set of codes.
#[inline(always)]
pub const fn member(code: u16) -> u8 {
    if code < OTHER_CODES as u16 { code as u8 } else { OTHER_CODES }
}

/// [`member`] for a code that is not a constant. Linux 6.1 sees its bounds only by the mask.
#[inline(always)]
pub fn masked(code: u16) -> u8 {
    opaque(member(code).into()) as u8
}

/// Kea has no definition of its own from here on, and so takes any bytes.
const FIRST_UNDEFINED: usize = 160;

/// By [`member`].
static PLAIN: [Lengths; 256] = {
    const fn lengths(min: u8, max: u8, align: u8) -> Lengths {
        Lengths { min, max, align }
    }
    let (bytes, numbers) = (lengths(1, 255, 0), lengths(2, 254, 1));
    let known = [
        (CLIENT_ID, lengths(4, 128, 0)),
        (SERVER_ID, lengths(4, 128, 0)),
        (OPTION_REQUEST, numbers),
        (ELAPSED_TIME, lengths(2, 2, 0)),
        (RAPID_COMMIT, lengths(0, 0, 0)),
        (USER_CLASS, bytes),
        (VENDOR_CLASS, lengths(7, 255, 0)),
        (INTERFACE_ID, bytes),
        (RECONFIGURE_ACCEPT, lengths(0, 0, 0)),
        (DNS_SERVERS, lengths(16, 240, 15)),
        (REMOTE_ID, lengths(5, 255, 0)),
        (SUBSCRIBER_ID, bytes),
        (ECHO_REQUEST, numbers),
        (RELAY_ID, bytes),
        (ARCHITECTURE, numbers),
        (NETWORK_INTERFACE, lengths(3, 3, 0)),
        (VIRTUAL_SUBNET, bytes),
        (LINK_LAYER_ADDRESS, lengths(3, 22, 0)),
        (MUD_URL, bytes),
        (RELAY_PORT, lengths(2, 2, 0)),
    ];
    let mut all = [lengths(1, 0, 0); 256];
    let mut i = 0;
    while i < all.len() {
        if i < known.len() {
            all[known[i].0 as usize] = known[i].1;
        } else if i >= FIRST_UNDEFINED {
            all[i] = lengths(0, 255, 0);
        }
        i += 1;
    }
    all
};

/// Whether Kea takes such an option whatever its bytes are, and does nothing unusual about it.
#[inline(always)]
pub fn is_plain(code: u16, len: u16) -> bool {
    let Lengths { min, max, align } = PLAIN[usize::from(masked(code))];
    (len >= min.into()) & (len <= max.into()) & (len & u16::from(align) == 0)
}
