//! DHCP frames as captured. Nothing here shares code with the product.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::{Ipv4Addr, SocketAddrV4},
};

use dhcproto::{
    Decodable, Decoder,
    v4::{Message, MessageType, Opcode},
};

pub(crate) const OPTIONS_START: usize = 240;
const BOOT_REPLY: u8 = 2;
const DHCP_PORTS: [u16; 3] = [67, 68, 4011];

/// The options that may differ from Kea's: the lease time, the server id, T1 and T2.
const OUR_OWN_OPTIONS: [u8; 4] = [51, 54, 58, 59];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    pub const BROADCAST: Self = Self([0xff; 6]);
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

#[derive(Clone)]
pub struct Frame {
    /// When it was captured, in seconds since 1970.
    pub at: f64,
    pub source_mac: Mac,
    pub destination_mac: Mac,
    pub vlan: Option<u16>,
    pub source: SocketAddrV4,
    pub destination: SocketAddrV4,
    /// Both checksums are present and right.
    pub checksums_ok: bool,
    /// What UDP carried.
    pub payload: Vec<u8>,
    /// A request's has no options: see [`options`](Self::options).
    pub message: Message,
}

impl Frame {
    /// Decodes an Ethernet frame, if it carries DHCP.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let word =
            |bytes: &[u8], at: usize| Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let vlan = (word(bytes, 12)? == 0x8100).then_some(word(bytes, 14)? & 0xfff);
        let ip_start = if vlan.is_some() { 18 } else { 14 };
        let ip = bytes.get(ip_start..)?;
        if word(bytes, ip_start - 2)? != 0x0800 || *ip.get(9)? != 17 {
            return None;
        }
        let (header, udp) =
            ip.get(..word(ip, 2)?.into())?.split_at_checked(usize::from(ip[0] & 15) * 4)?;
        let udp = udp.get(..word(udp, 4)?.into())?;
        let end = |address: usize, port: usize| {
            Some(SocketAddrV4::new(
                Ipv4Addr::from(*header.get(address..)?.first_chunk::<4>()?),
                word(udp, port)?,
            ))
        };
        let (source, destination) = (end(12, 0)?, end(16, 2)?);
        if !DHCP_PORTS.contains(&source.port()) && !DHCP_PORTS.contains(&destination.port()) {
            return None;
        }
        let payload = udp.get(8..).filter(|payload| payload.len() >= OPTIONS_START)?;
        // dhcproto panics on some odd options, which tests and captures put in requests.
        let decoded = if payload[0] == BOOT_REPLY { payload } else { &payload[..OPTIONS_START] };
        Some(Self {
            at: 0.0,
            destination_mac: Mac(*bytes.first_chunk()?),
            source_mac: Mac(*bytes[6..].first_chunk()?),
            vlan,
            source,
            destination,
            checksums_ok: checksum(header) == 0
                && word(udp, 6)? != 0
                && udp_checksum(header, udp) == 0,
            message: Message::decode(&mut Decoder::new(decoded)).ok()?,
            payload: payload.into(),
        })
    }

    pub fn is_reply(&self) -> bool {
        self.message.opcode() == Opcode::BootReply
    }

    pub fn kind(&self) -> Option<MessageType> {
        self.option(53)?.first().map(|&kind| kind.into())
    }

    pub fn is(&self, kind: MessageType) -> bool {
        self.kind() == Some(kind)
    }

    pub fn xid(&self) -> u32 {
        self.message.xid()
    }

    pub fn client(&self) -> Mac {
        Mac(*self.payload[28..].first_chunk().unwrap())
    }

    pub fn yiaddr(&self) -> Ipv4Addr {
        self.message.yiaddr()
    }

    pub fn file(&self) -> String {
        String::from_utf8_lossy(self.payload[108..236].split(|&byte| byte == 0).next().unwrap())
            .into()
    }

    /// The options in their order and as they were sent, which dhcproto does not keep.
    pub fn options(&self) -> Vec<(u8, &[u8])> {
        split_options(&self.payload[OPTIONS_START..])
    }

    pub fn option(&self, code: u8) -> Option<&[u8]> {
        self.options().into_iter().find_map(|(found, value)| (found == code).then_some(value))
    }

    pub fn number(&self, code: u8) -> Option<u32> {
        Some(u32::from_be_bytes(self.option(code)?.try_into().ok()?))
    }

    pub fn server_id(&self) -> Option<Ipv4Addr> {
        self.number(54).map(Ipv4Addr::from_bits)
    }

    #[track_caller]
    pub fn lease_time(&self) -> u32 {
        self.number(51).unwrap_or_else(|| panic!("no lease time in {self:?}"))
    }

    /// When the lease that this grants ends, in seconds since 1970.
    pub fn expiry(&self) -> f64 {
        self.at + f64::from(self.lease_time())
    }

    /// How this reply differs from Kea's, beyond the transaction id and what promise 2 allows.
    pub fn differences(&self, keas: &Self) -> Vec<String> {
        let (ours, keas) = (self.fields(), keas.fields());
        let names: BTreeSet<&String> = ours.keys().chain(keas.keys()).collect();
        let different = names.into_iter().filter(|&name| ours.get(name) != keas.get(name));
        different
            .map(|name| {
                format!("{name}: ours {:02x?}, Kea's {:02x?}", ours.get(name), keas.get(name))
            })
            .collect()
    }

    #[track_caller]
    pub fn assert_same_as(&self, keas: &Self) {
        let differences = self.differences(keas);
        assert!(differences.is_empty(), "not Kea's answer:\n{}", differences.join("\n"));
    }

    fn fields(&self) -> BTreeMap<String, Vec<u8>> {
        let header = [
            ("op, htype, hlen, hops", 0..4),
            ("secs", 8..10),
            ("flags", 10..12),
            ("ciaddr", 12..16),
            ("yiaddr", 16..20),
            ("siaddr", 20..24),
            ("giaddr", 24..28),
            ("chaddr", 28..44),
            ("sname", 44..108),
            ("file", 108..236),
            ("cookie", 236..240),
        ];
        let mut fields: BTreeMap<String, Vec<u8>> = header
            .into_iter()
            .map(|(name, range)| (name.into(), self.payload[range].into()))
            .collect();
        for (code, value) in self.options() {
            let field = fields.entry(format!("option {code}")).or_default();
            match code {
                // Kea sorts the sub-options, and order is free.
                82 => {
                    let mut parts = split_options(value);
                    parts.sort();
                    field.extend(
                        parts
                            .into_iter()
                            .flat_map(|(code, value)| [&[code, value.len() as u8], value].concat()),
                    );
                }
                _ if OUR_OWN_OPTIONS.contains(&code) => {}
                _ => field.extend(value),
            }
        }
        fields
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self { at, source, destination, message, .. }, kind, client) =
            (self, self.kind(), self.client());
        let (ciaddr, yiaddr, giaddr) = (message.ciaddr(), message.yiaddr(), message.giaddr());
        write!(
            f,
            "{at:.3} {source} > {destination} {kind:?} {client} ciaddr {ciaddr} yiaddr {yiaddr} giaddr {giaddr}"
        )?;
        if !self.is_reply() {
            return write!(f, " {:02x?}", self.options());
        }
        write!(f, " {:?}", message.opts().iter().map(|(_, option)| option).collect::<Vec<_>>())
    }
}

pub(crate) fn split_options(mut rest: &[u8]) -> Vec<(u8, &[u8])> {
    let mut options = Vec::new();
    loop {
        rest = match rest {
            [0, rest @ ..] => rest,
            [code @ 1..=254, length, rest @ ..] if rest.len() >= usize::from(*length) => {
                let (value, rest) = rest.split_at((*length).into());
                options.push((*code, value));
                rest
            }
            _ => return options,
        }
    }
}

/// The Internet checksum (RFC 1071): 0 over bytes that hold their own.
pub(crate) fn checksum(bytes: &[u8]) -> u16 {
    let mut sum: u32 = bytes
        .chunks(2)
        .map(|pair| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0)))
        .sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !(sum as u16)
}

pub(crate) fn udp_checksum(ip_header: &[u8], udp: &[u8]) -> u16 {
    checksum(&[&ip_header[12..20], &[0, 17], &udp[4..6], udp].concat())
}
