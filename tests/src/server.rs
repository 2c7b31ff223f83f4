//! Talking DHCP to a node or to Kea, from the router's port on the core segment. Every reply comes
//! back through that port, whatever address it is for.

use std::{net::Ipv4Addr, time::Duration};

use crate::{Client, Frame, Host, Lab, Mac, MessageType, Request, Wire};

/// Long enough for a busy machine, since a repeated request could hide a lost one.
pub(crate) const REPLY_PATIENCE: Duration = Duration::from_secs(20);

pub struct Endpoint {
    pub address: Ipv4Addr,
    pub mac: Mac,
    /// The sender's port. Asking a question clears what it has seen.
    pub wire: Wire,
    sender: Mac,
}

impl Endpoint {
    pub fn new(lab: &Lab, address: Ipv4Addr, mac: Mac) -> Self {
        Self::seen_from(&lab.router, address, mac)
    }

    /// For requests that start at `host` instead of the router.
    pub fn seen_from(host: &Host, address: Ipv4Addr, mac: Mac) -> Self {
        Self { address, mac, wire: host.wire(), sender: host.mac }
    }
}

pub trait Server {
    fn endpoint(&self) -> &Endpoint;

    /// Sends `request` as it is, and waits for nothing.
    fn tell(&self, request: &Request) {
        let endpoint = self.endpoint();
        endpoint.wire.send(&request.frame(endpoint.sender, endpoint.mac, endpoint.address));
    }

    /// Sends `request` once, as a new transaction, and waits for the reply.
    fn try_ask(&self, request: &Request, patience: Duration) -> Option<Frame> {
        let (wire, request) = (&self.endpoint().wire, request.anew());
        wire.take();
        self.tell(&request);
        wire.find(patience, |frame| frame.is_reply() && frame.xid() == request.xid)
    }

    #[track_caller]
    fn ask(&self, request: &Request) -> Frame {
        let Some(reply) = self.try_ask(request, REPLY_PATIENCE) else {
            panic!("no reply to {request:?}")
        };
        reply
    }

    /// Asks, and expects an ACK.
    #[track_caller]
    fn ack(&self, request: &Request) -> Frame {
        let reply = self.ask(request);
        assert!(reply.is(MessageType::Ack), "expected an ACK, got {reply:?}");
        reply
    }

    /// Takes `client` from DISCOVER to ACK.
    #[track_caller]
    fn lease(&self, client: &Client) -> Frame {
        self.ack(&client.select(&self.ask(&client.discover())))
    }

    /// Leases an address, and returns its renewal.
    #[track_caller]
    fn settle(&self, client: &Client) -> Request {
        client.renew(self.lease(client).yiaddr())
    }
}

impl Server for Endpoint {
    fn endpoint(&self) -> &Endpoint {
        self
    }
}
