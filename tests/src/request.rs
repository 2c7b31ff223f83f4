//! Scripted clients, and the requests that they build byte by byte.

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    sync::atomic::{AtomicU32, Ordering},
};

use crate::{
    Frame, Mac, MessageType,
    frame::{checksum, udp_checksum},
    site,
};

const NONE: Ipv4Addr = Ipv4Addr::UNSPECIFIED;

/// A client behind a relay. Its requests are as they leave the router.
#[derive(Clone, Debug)]
pub struct Client {
    pub mac: Mac,
    /// The relay's address on the client's LAN.
    pub gateway: Ipv4Addr,
    /// Sent in every request.
    pub options: Vec<(u8, Vec<u8>)>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub vlan: Option<u16>,
    pub source: SocketAddrV4,
    /// The server's port.
    pub port: u16,
    pub htype: u8,
    pub hlen: u8,
    pub hops: u8,
    pub xid: u32,
    pub secs: u16,
    pub flags: u16,
    pub ciaddr: Ipv4Addr,
    pub giaddr: Ipv4Addr,
    pub mac: Mac,
    pub options: Vec<(u8, Vec<u8>)>,
    /// What follows the options: END, unless changed.
    pub trailer: Vec<u8>,
}

impl Client {
    /// Client number `n`, on LAN 13.
    pub fn new(n: u32) -> Self {
        let [a, b, c, d] = n.to_be_bytes();
        Self {
            mac: Mac([2, 1, a, b, c, d]),
            gateway: site::gateway(13),
            options: vec![(55, vec![1, 3, 6, 15, 42])],
        }
    }

    pub fn on_lan(self, lan: u8) -> Self {
        Self { gateway: site::gateway(lan), ..self }
    }

    pub fn with(mut self, code: u8, value: impl AsRef<[u8]>) -> Self {
        set(&mut self.options, code, value.as_ref());
        self
    }

    pub fn discover(&self) -> Request {
        self.request(MessageType::Discover, NONE).relayed_by(self.gateway)
    }

    pub fn select(&self, offer: &Frame) -> Request {
        self.reboot(offer.yiaddr()).with(54, offer.option(54).expect("an offer names its server"))
    }

    pub fn reboot(&self, address: Ipv4Addr) -> Request {
        self.request(MessageType::Request, NONE).with(50, address.octets()).relayed_by(self.gateway)
    }

    pub fn renew(&self, address: Ipv4Addr) -> Request {
        self.request(MessageType::Request, address)
    }

    pub fn rebind(&self, address: Ipv4Addr) -> Request {
        self.renew(address).relayed_by(self.gateway)
    }

    pub fn inform(&self, address: Ipv4Addr) -> Request {
        self.request(MessageType::Inform, address)
    }

    /// Gives back the lease that `ack` granted.
    pub fn release(&self, ack: &Frame) -> Request {
        self.request(MessageType::Release, ack.yiaddr())
            .with(54, ack.option(54).unwrap())
            .without(55)
    }

    pub fn decline(&self, ack: &Frame) -> Request {
        self.select(ack).with(53, [MessageType::Decline.into()]).without(55)
    }

    fn request(&self, kind: MessageType, ciaddr: Ipv4Addr) -> Request {
        Request {
            vlan: None,
            source: SocketAddrV4::new(ciaddr, 68),
            port: 67,
            htype: 1,
            hlen: 6,
            hops: 0,
            xid: next_xid(),
            secs: 0,
            flags: 0,
            ciaddr,
            giaddr: NONE,
            mac: self.mac,
            options: [vec![(53, vec![kind.into()])], self.options.clone()].concat(),
            trailer: vec![255],
        }
    }
}

impl Request {
    pub const BROADCAST_FLAG: u16 = 0x8000;

    /// Sets an option, in its place if the request has it and else at the end.
    pub fn with(mut self, code: u8, value: impl AsRef<[u8]>) -> Self {
        set(&mut self.options, code, value.as_ref());
        self
    }

    pub fn without(mut self, code: u8) -> Self {
        self.options.retain(|option| option.0 != code);
        self
    }

    pub fn relayed_by(self, giaddr: Ipv4Addr) -> Self {
        Self { giaddr, hops: 1, source: SocketAddrV4::new(giaddr, 67), ..self }
    }

    /// The request as the client sent it, before any relay.
    pub fn unrelayed(self) -> Self {
        Self { giaddr: NONE, hops: 0, source: SocketAddrV4::new(self.ciaddr, 68), ..self }
    }

    /// The same request as a new transaction.
    pub fn anew(&self) -> Self {
        Self { xid: next_xid(), ..self.clone() }
    }

    pub fn payload(&self) -> Vec<u8> {
        let mut bytes = vec![1, self.htype, self.hlen, self.hops];
        bytes.extend(self.xid.to_be_bytes());
        bytes.extend(self.secs.to_be_bytes());
        bytes.extend(self.flags.to_be_bytes());
        bytes.extend([self.ciaddr, NONE, NONE, self.giaddr].iter().flat_map(Ipv4Addr::octets));
        bytes.extend(self.mac.0);
        bytes.resize(236, 0);
        bytes.extend([99, 130, 83, 99]);
        for (code, value) in &self.options {
            bytes.extend([*code, value.len().try_into().expect("an option holds 255 bytes")]);
            bytes.extend(value);
        }
        bytes.extend(&self.trailer);
        bytes
    }

    /// The whole Ethernet frame.
    pub fn frame(&self, from: Mac, to: Mac, server: Ipv4Addr) -> Vec<u8> {
        let words =
            |words: &[u16]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<u8>>();
        let payload = self.payload();
        let length = payload.len() as u16 + 8;

        let mut ip = words(&[0x4500, length + 20, 0, 0, 64 << 8 | 17, 0]);
        ip.extend([*self.source.ip(), server].iter().flat_map(Ipv4Addr::octets));
        let sum = checksum(&ip);
        ip[10..12].copy_from_slice(&sum.to_be_bytes());

        let mut udp = [words(&[self.source.port(), self.port, length, 0]), payload].concat();
        let sum = Some(udp_checksum(&ip, &udp)).filter(|&sum| sum != 0).unwrap_or(0xffff);
        udp[6..8].copy_from_slice(&sum.to_be_bytes());

        let tag = self.vlan.map_or(Vec::new(), |id| words(&[0x8100, id]));
        [&to.0[..], &from.0, &tag, &[8, 0], &ip, &udp].concat()
    }
}

/// A captured request, to be sent again.
impl From<&Frame> for Request {
    fn from(frame: &Frame) -> Self {
        let message = &frame.message;
        Self {
            vlan: frame.vlan,
            source: frame.source,
            port: frame.destination.port(),
            htype: message.htype().into(),
            hlen: message.hlen(),
            hops: message.hops(),
            xid: message.xid(),
            secs: message.secs(),
            flags: message.flags().into(),
            ciaddr: message.ciaddr(),
            giaddr: message.giaddr(),
            mac: frame.client(),
            options: frame
                .options()
                .into_iter()
                .map(|(code, value)| (code, value.into()))
                .collect(),
            trailer: vec![255],
        }
    }
}

fn set(options: &mut Vec<(u8, Vec<u8>)>, code: u8, value: &[u8]) {
    match options.iter_mut().find(|option| option.0 == code) {
        Some(option) => option.1 = value.into(),
        None => options.push((code, value.into())),
    }
}

fn next_xid() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0x1ab0_0000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
