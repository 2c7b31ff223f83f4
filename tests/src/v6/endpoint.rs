//! Talking DHCPv6 to a node or to Kea, as a relay on the router does.

use std::{
    net::{Ipv6Addr, SocketAddrV6},
    time::Duration,
};

use super::{Client, Frame, Kind, Message, SERVER_PORT, code, site::ROUTER};
use crate::{Daemon, Lab, Mac, Node, Wire, node::KERNEL_PATIENCE, server::REPLY_PATIENCE};

pub struct Endpoint {
    pub address: Ipv6Addr,
    pub mac: Mac,
    /// The router's port on the core segment. Asking a question clears what it has seen.
    pub wire: Wire<Frame>,
    sender: Mac,
}

impl Endpoint {
    /// The port that a request comes from if its last relay has added option 135.
    pub const OTHER_PORT: u16 = 10_547;

    pub fn new(lab: &Lab, address: Ipv6Addr, mac: Mac) -> Self {
        Self { address, mac, wire: lab.router.wire6(), sender: lab.router.mac }
    }

    /// The frame that carries `request`.
    pub fn frame(&self, request: &Message) -> Vec<u8> {
        let mut options = request.relays.last().into_iter().flat_map(|relay| &relay.options);
        let has_own_port = options.any(|option| option.0 == code::RELAY_PORT);
        self.frame_from(
            if has_own_port { Self::OTHER_PORT } else { SERVER_PORT },
            &request.encode(),
        )
    }

    /// The frame that carries any `payload` from the relay's `port`.
    pub fn frame_from(&self, port: u16, payload: &[u8]) -> Vec<u8> {
        let ends = [(ROUTER, port), (self.address, SERVER_PORT)];
        let ends = ends.map(|(address, port)| SocketAddrV6::new(address, port, 0, 0));
        Frame::encode([self.sender, self.mac], ends, payload)
    }

    /// Sends `request` as it is, and waits for nothing.
    pub fn tell(&self, request: &Message) {
        self.wire.send(&self.frame(request));
    }

    /// Sends `request` once, as a new transaction, and waits for the answer.
    pub fn try_ask(&self, request: &Message, patience: Duration) -> Option<Frame> {
        let request = request.anew();
        self.wire.take();
        self.tell(&request);
        self.wire
            .find(patience, |frame| frame.answers(&request) && *frame.destination.ip() == ROUTER)
    }

    #[track_caller]
    pub fn ask(&self, request: &Message) -> Frame {
        let Some(answer) = self.try_ask(request, REPLY_PATIENCE) else {
            panic!("no answer to {request:?}")
        };
        assert!(answer.checksum_ok, "a bad checksum in {answer:?}");
        answer
    }

    /// Asks, and expects a Reply with a live lease in each IA of the request.
    #[track_caller]
    pub fn reply(&self, request: &Message) -> Frame {
        let reply = self.ask(request);
        let granted = reply.ias().into_iter().filter(|ia| ia.leases.iter().any(|it| it.valid > 0));
        assert!(
            reply.kind == Kind::REPLY && granted.count() == request.ias().len(),
            "expected a lease in each IA, got {reply:?}"
        );
        reply
    }

    /// Takes `client` from Solicit to Reply.
    #[track_caller]
    pub fn lease(&self, client: &Client) -> Frame {
        self.reply(&client.request(&self.ask(&client.solicit())))
    }

    /// Gets `client` its leases, and returns their renewal.
    #[track_caller]
    pub fn settle(&self, client: &Client) -> Message {
        client.renew(&self.lease(client))
    }
}

impl Node {
    /// The answer to `request` with the daemon stopped, which only the kernel can have given.
    pub fn kernel_answer6(&self, request: &Message) -> Option<Frame> {
        self.freeze();
        let answer = self.v6().try_ask(request, KERNEL_PATIENCE);
        self.thaw();
        answer
    }

    /// The kernel's answer to `request`, which must hit.
    #[track_caller]
    pub fn hit6(&self, request: &Message) -> Frame {
        let Some(answer) = self.kernel_answer6(request) else {
            panic!("the kernel did not answer {request:?}\n{:#}", self.status6())
        };
        assert!(answer.checksum_ok, "a bad checksum in {answer:?}");
        answer
    }
}
