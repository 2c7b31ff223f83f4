//! What the client is asking for: RFC 2131, section 4.3.

use crate::maps::{Control, Ipv4, Kind, plain};
use crate::reason::{Outcome, Reason, require};
use crate::wire::code::{self, message, port};
use crate::wire::{BROADCAST, Request, UNSET};

/// The IP packet that every client must accept (RFC 2131, section 2).
const MIN_MAX_SIZE: u16 = 576;

plain! {
    pub struct State {
        /// The address in question. For a DISCOVER it is known once the lease is found.
        pub address: Ipv4,
        /// The address by which Kea would select the subnet, or 0 if that is the lease's own.
        pub link_address: Ipv4,
        /// The reply's option 54.
        pub server_id: Ipv4,
        asked_time: u32,
        asks_time: u32,
        /// The largest IP packet that the client accepts.
        pub max_size: u16,
        /// Not 0 if `link_address` is `giaddr`, to which Kea's `relay` lists apply.
        pub link_is_relay: u8,
        pub kind: Kind,
    }
}

impl State {
    /// Only a renewal sent straight to the server has none.
    #[inline(always)]
    pub fn has_link(&self) -> bool {
        self.link_address != UNSET
    }

    /// The request's option 51.
    #[inline(always)]
    pub fn asked_time(&self) -> Option<u32> {
        (self.asks_time != 0).then_some(self.asked_time)
    }

    #[inline(always)]
    pub fn read(&mut self, request: &Request, control: &Control) -> Outcome {
        self.read_kind(request)?;
        self.read_link(request)?;

        self.server_id = match request.server_id_override {
            UNSET => request.arrival.served,
            address => address,
        };
        let selected = request.fixed(code::SERVER_ID)?;
        if request.has(code::SERVER_ID) && selected != self.server_id {
            // A relay with several helper addresses sends the REQUEST to each.
            let ours = request.server_id_override == UNSET && control.serves(selected);
            require(ours, Reason::OtherServer)?;
            self.server_id = selected;
        }

        self.asks_time = request.has(code::LEASE_TIME).into();
        self.asked_time = u32::from_be_bytes(request.fixed(code::LEASE_TIME)?);
        self.max_size =
            u16::from_be_bytes(request.fixed(code::MAX_MESSAGE_SIZE)?).max(MIN_MAX_SIZE);
        Ok(())
    }

    #[inline(always)]
    fn read_kind(&mut self, request: &Request) -> Outcome {
        let header = &request.frame.dhcp;
        let [message] = request.fixed(code::MESSAGE_TYPE)?;
        let requested = request.fixed(code::REQUESTED_ADDRESS)?;
        let (bound, selects) = (header.ciaddr != UNSET, request.has(code::SERVER_ID));
        let relayed = header.giaddr != UNSET;
        let broadcast = request.arrival.on_link != UNSET;
        let to_boot_server = request.frame.udp.destination == port::BOOT_SERVER.to_be_bytes();

        (self.kind, self.address) = match (message, request.has(code::REQUESTED_ADDRESS)) {
            (message::REQUEST | message::INFORM, _) if to_boot_server && bound => {
                (Kind::INFORM, header.ciaddr)
            }
            _ if to_boot_server => return Err(Reason::OddState),
            (message::INFORM, _) if bound => (Kind::INFORM, header.ciaddr),
            (message::DISCOVER, _) if !bound && !selects => (Kind::DISCOVER, UNSET),
            (message::REQUEST, true) if !bound => (Kind::CONFIRM, requested),
            (message::REQUEST, false) if bound && !selects => {
                (if relayed || broadcast { Kind::REBIND } else { Kind::RENEW }, header.ciaddr)
            }
            (message::RELEASE, _) => (Kind::RELEASE, header.ciaddr),
            (message::DECLINE, _) => (Kind::RELEASE, requested),
            (message::DISCOVER | message::REQUEST | message::INFORM, _) => {
                return Err(Reason::OddState);
            }
            _ => return Err(Reason::MessageType),
        };
        require(self.kind != Kind::RELEASE, Reason::Release)?;
        let routable = bound || relayed || broadcast;
        let odd_relay = header.giaddr == BROADCAST || header.giaddr == request.arrival.served;
        require(
            routable && !odd_relay && (!relayed || header.giaddr != header.ciaddr),
            Reason::OddState,
        )
    }

    /// Kea's order: sub-option 5, option 118, `giaddr`, the link of a broadcast, `ciaddr`.
    #[inline(always)]
    fn read_link(&mut self, request: &Request) -> Outcome {
        let selection = request.fixed(code::SUBNET_SELECTION)?;
        require(selection != UNSET || !request.has(code::SUBNET_SELECTION), Reason::OddState)?;
        self.link_is_relay = 0;
        self.link_address = if request.link_selection != UNSET {
            request.link_selection
        } else if selection != UNSET {
            selection
        } else if request.frame.dhcp.giaddr != UNSET {
            self.link_is_relay = 1;
            request.frame.dhcp.giaddr
        } else if request.arrival.on_link != UNSET {
            request.arrival.on_link
        } else if self.kind == Kind::INFORM {
            self.address
        } else {
            UNSET
        };
        Ok(())
    }
}
