//! A contender's clients, and the socket that sends their renewals at a steady pace. For all that a
//! contender can take, see [`Flood`].

use std::{
    collections::HashMap,
    mem::MaybeUninit,
    net::Ipv4Addr,
    thread,
    time::{Duration, Instant},
};

use dhcp_ebpf::flood::{OP, REQUEST_LEN};
use dhcp_lab::{Client, Frame, Host, Kea, Lab, MessageType, Request, SERVED};
use socket2::Socket;

use crate::{
    contenders::Kind,
    flood::Flood,
    links::{self, LINKS, Link, RECEIVER, SENDER},
    population::client_id,
};

/// The latency of a failed renewal, in seconds.
pub const LOST: f64 = 1.0;
/// An option for private use. No server here acts on it, so its bytes may vary.
pub const IDLE_OPTION: u8 = 224;
/// A capture of more renewals is read while they are sent.
const CAPTURE_HOLDS: usize = 10_000;

pub struct Generator {
    pub kind: Kind,
    pub lanes: [Lane; LINKS.len()],
}

/// One link's share of the clients.
pub struct Lane {
    /// The link's two ends, each with its interface.
    pub end: Host,
    pub server: Host,
    /// A renewal's transaction id is its place in this list.
    pub renewals: Vec<(Request, Vec<u8>)>,
    /// Where they are sent.
    address: Ipv4Addr,
    socket: Socket,
    /// The other end is the reflector, so a request that comes back is right.
    expects_echo: bool,
}

impl Generator {
    pub fn new(lab: &Lab, host: &Host, kind: Kind, clients: u32) -> Self {
        let share = clients / LINKS.len() as u32;
        Self { kind, lanes: LINKS.each_ref().map(|link| Lane::new(lab, host, link, kind, share)) }
    }

    /// For the first of `keas`, which are one server or a pair.
    pub fn for_kea(lab: &Lab, keas: &mut [Kea], clients: u32) -> Self {
        let generator = Self::new(lab, &keas[0].host, Kind::Kea, clients);
        // It opens its sockets when it starts.
        keas[0].restart();
        if keas.len() > 1 {
            keas.iter().for_each(|kea| kea.wait_for_ha_state("hot-standby"));
        }
        generator
    }

    /// Renews every client once. Kea creates the leases that it lacks.
    pub fn warm_up(&self) {
        Flood::attach(self).warm_up().assert_all_right("the first renewals");
    }

    /// Sends `count` renewals at a steady `rate` down the first link, and returns their latencies.
    pub fn latencies(&self, rate: f64, count: usize) -> Vec<f64> {
        self.latencies_while(rate, count, drop)
    }

    /// The same, calling `before_each` with the number sent so far.
    pub fn latencies_while(
        &self,
        rate: f64,
        count: usize,
        before_each: impl FnMut(usize),
    ) -> Vec<f64> {
        self.lanes[0].latencies(rate, count, before_each)
    }

    /// The renewals that [`Generator::latencies`] sends, in turn.
    pub fn paced_clients(&self) -> impl Iterator<Item = &Request> {
        self.lanes[0].renewals.iter().map(|renewal| &renewal.0)
    }

    /// A socket that sends down the link that [`Generator::latencies`] leaves free.
    pub fn spare_link(&self) -> Socket {
        self.lanes[1].socket.try_clone().unwrap()
    }
}

impl Lane {
    fn new(lab: &Lab, host: &Host, link: &Link, kind: Kind, clients: u32) -> Self {
        let (end, mut server) = (link.connect(lab, host), host.clone());
        server.interface = link.name;
        let address = if kind == Kind::Kea { link.address } else { SERVED };
        let mut order: Vec<u32> = (0..clients).collect();
        order.sort_by_key(|&n| dhcp_ebpf::digest::mix(0, n.into()));
        let with_frame = |(xid, n): (u32, u32)| {
            let request = Request { xid, ..renewal((link.clients.to_bits() + 256 + n).into()) };
            let frame = request.frame(SENDER, RECEIVER, address);
            (request, frame)
        };
        Self {
            socket: links::socket(&end),
            end,
            server,
            renewals: (0..).zip(order).map(with_frame).collect(),
            address,
            expects_echo: kind == Kind::Reflector,
        }
    }

    /// The frames as [`Flood`] wants them.
    pub fn script(&self) -> impl Iterator<Item = Vec<u8>> {
        let requests = self.renewals.iter().map(|renewal| Request { xid: 0, ..renewal.0.clone() });
        requests.map(|request| request.frame(SENDER, RECEIVER, self.address))
    }

    /// The time of each frame is the kernel's, as in a capture, so the generator's own system calls
    /// and wake-ups are not in it.
    fn latencies(&self, rate: f64, count: usize, mut before_each: impl FnMut(usize)) -> Vec<f64> {
        let (wire, mut frames, start) = (self.end.wire(), Vec::new(), Instant::now());
        for (sent, (_, frame)) in self.renewals.iter().cycle().take(count).enumerate() {
            before_each(sent);
            thread::sleep(
                Duration::from_secs_f64(sent as f64 / rate).saturating_sub(start.elapsed()),
            );
            self.socket.send(frame).unwrap();
            if count > CAPTURE_HOLDS && sent % 64 == 0 {
                frames.extend(wire.take());
            }
        }
        let end = Instant::now();
        while frames.len() < 2 * count && end.elapsed().as_secs_f64() < LOST {
            thread::sleep(Duration::from_millis(5));
            frames.extend(wire.take());
        }
        let mut discarded = [MaybeUninit::uninit(); 1];
        while self.socket.recv_with_flags(&mut discarded, libc::MSG_DONTWAIT).is_ok() {}

        let (mut asked_at, mut latencies) = (HashMap::new(), Vec::new());
        for frame in frames {
            let n = frame.xid() as usize;
            if frame.destination_mac == RECEIVER {
                asked_at.insert(n, frame.at);
            } else if let Some(at) = asked_at.remove(&n)
                && self.is_right(&self.renewals[n].0, &frame)
            {
                latencies.push(frame.at - at);
            }
        }
        latencies.resize(count, LOST);
        latencies
    }

    fn is_right(&self, request: &Request, reply: &Frame) -> bool {
        let is_ack =
            reply.is_reply() && reply.is(MessageType::Ack) && reply.yiaddr() == request.ciaddr;
        reply.checksums_ok
            && (*reply.destination.ip(), reply.client()) == (request.ciaddr, request.mac)
            && is_ack != self.expects_echo
    }
}

pub fn host_name(address: Ipv4Addr) -> String {
    format!("node-{}", address.to_bits() & 0xffff)
}

fn renewal(address: Ipv4Addr) -> Request {
    let client = Client::new(address.to_bits());
    let id = client_id(client.mac);
    let mut request = client.with(61, id).with(12, host_name(address)).renew(address);
    request.options.insert(1, (IDLE_OPTION, vec![0; 3]));
    request.trailer.resize(REQUEST_LEN - OP + 1 - request.payload().len(), 0);
    request
}
