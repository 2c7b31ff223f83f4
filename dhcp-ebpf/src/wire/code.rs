//! Numbers from RFC 2131, 2132, 3011, 3046, 3527, 3925, 4702, 5107, 8357 and 8925.

pub const PAD: u8 = 0;
pub const SUBNET_MASK: u8 = 1;
pub const ROUTERS: u8 = 3;
pub const DNS_SERVERS: u8 = 6;
pub const HOST_NAME: u8 = 12;
pub const DOMAIN_NAME: u8 = 15;
pub const REQUESTED_ADDRESS: u8 = 50;
pub const LEASE_TIME: u8 = 51;
pub const OVERLOAD: u8 = 52;
pub const MESSAGE_TYPE: u8 = 53;
pub const SERVER_ID: u8 = 54;
pub const PARAMETER_LIST: u8 = 55;
pub const MAX_MESSAGE_SIZE: u8 = 57;
pub const RENEWAL_TIME: u8 = 58;
pub const REBINDING_TIME: u8 = 59;
pub const VENDOR_ID: u8 = 60;
pub const CLIENT_ID: u8 = 61;
pub const CLIENT_FQDN: u8 = 81;
pub const RELAY_AGENT: u8 = 82;
pub const V6_ONLY_PREFERRED: u8 = 108;
pub const SUBNET_SELECTION: u8 = 118;
pub const VENDOR_CLASS: u8 = 124;
pub const VENDOR_OPTIONS: u8 = 125;
pub const END: u8 = 255;

/// Sub-options of option 82.
pub mod relay {
    pub const CIRCUIT_ID: u8 = 1;
    pub const LINK_SELECTION: u8 = 5;
    pub const SERVER_ID_OVERRIDE: u8 = 11;
    pub const SOURCE_PORT: u8 = 19;
}

/// Values of option 53.
pub mod message {
    pub const DISCOVER: u8 = 1;
    pub const OFFER: u8 = 2;
    pub const REQUEST: u8 = 3;
    pub const DECLINE: u8 = 4;
    pub const ACK: u8 = 5;
    pub const NAK: u8 = 6;
    pub const RELEASE: u8 = 7;
    pub const INFORM: u8 = 8;
}

pub mod port {
    pub const SERVER: u16 = 67;
    pub const CLIENT: u16 = 68;
    /// PXE's boot server.
    pub const BOOT_SERVER: u16 = 4011;
}
