//! Scripted clients.

use std::net::Ipv6Addr;

use super::{Ia, Kind, Message, Relay, code, message::Options, site};

/// A client behind a relay. Its requests are as they leave the router.
#[derive(Clone, Debug)]
pub struct Client {
    pub duid: Vec<u8>,
    pub relay: Relay,
    /// What it solicits.
    pub ias: Vec<Ia>,
    /// Sent in every request.
    pub options: Options,
}

impl Client {
    /// Client number `n`, on LAN 13. It wants an address.
    pub fn new(n: u32) -> Self {
        let relay = Relay {
            hops: 0,
            link: site::gateway(13),
            peer: Ipv6Addr::from_bits(0xfe80 << 112 | 1 << 32 | u128::from(n)),
            options: vec![(code::INTERFACE_ID, b"port7".into())],
        };
        let wanted = [code::DNS_SERVERS, code::DOMAIN_SEARCH].map(u16::to_be_bytes).concat();
        Self {
            // A DUID-LL for Ethernet.
            duid: [&[0, 3, 0, 1, 2, 1][..], &n.to_be_bytes()].concat(),
            relay,
            ias: vec![Ia { iaid: 1, ..Ia::default() }],
            options: vec![(code::REQUEST_LIST, wanted), (code::ELAPSED_TIME, vec![0, 0])],
        }
    }

    pub fn on_lan(mut self, lan: u8) -> Self {
        self.relay.link = site::gateway(lan);
        self
    }

    /// It wants a prefix too.
    pub fn with_prefix(mut self) -> Self {
        self.ias.push(Ia { is_prefix: true, iaid: 2, ..Ia::default() });
        self
    }

    pub fn only_prefix(self) -> Self {
        Self { ias: Vec::new(), ..self }.with_prefix()
    }

    pub fn with(mut self, code: u16, value: impl AsRef<[u8]>) -> Self {
        self.options.retain(|option| option.0 != code);
        self.options.push((code, value.as_ref().into()));
        self
    }

    /// As Kea writes it.
    pub fn duid_text(&self) -> String {
        Vec::from_iter(self.duid.iter().map(|byte| format!("{byte:02x}"))).join(":")
    }

    pub fn solicit(&self) -> Message {
        self.message(Kind::SOLICIT, &self.ias)
    }

    pub fn inform(&self) -> Message {
        self.message(Kind::INFORMATION_REQUEST, &[])
    }

    pub fn request(&self, advertise: &Message) -> Message {
        self.about(Kind::REQUEST, advertise)
    }

    pub fn renew(&self, reply: &Message) -> Message {
        self.about(Kind::RENEW, reply)
    }

    pub fn rebind(&self, reply: &Message) -> Message {
        self.about(Kind::REBIND, reply).without(code::SERVER_ID)
    }

    /// Only addresses are confirmed.
    pub fn confirm(&self, reply: &Message) -> Message {
        self.about(Kind::CONFIRM, reply).without(code::SERVER_ID).without(code::IA_PD)
    }

    pub fn release(&self, reply: &Message) -> Message {
        self.about(Kind::RELEASE, reply).without(code::REQUEST_LIST)
    }

    /// Only addresses are declined.
    pub fn decline(&self, reply: &Message) -> Message {
        self.release(reply).into_kind(Kind::DECLINE).without(code::IA_PD)
    }

    /// A request to the server that gave `answer`, about its leases. It has no hints.
    fn about(&self, kind: Kind, answer: &Message) -> Message {
        let server = answer.option(code::SERVER_ID).expect("the answer names no server");
        self.message(kind, &answer.ias()).with(code::SERVER_ID, server).map_ias(|ia| {
            (ia.t1, ia.t2, ia.options) = (0, 0, Vec::new());
            for lease in &mut ia.leases {
                (lease.preferred, lease.valid, lease.options) = (0, 0, Vec::new());
            }
        })
    }

    fn message(&self, kind: Kind, ias: &[Ia]) -> Message {
        let mut options = vec![(code::CLIENT_ID, self.duid.clone())];
        options.extend(self.options.iter().cloned().chain(ias.iter().map(Ia::encode)));
        Message { kind, xid: 0, options, relays: vec![self.relay.clone()] }.anew()
    }
}
