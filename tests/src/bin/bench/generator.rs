//! Sends renewals down each link, from a thread each, and checks what comes back.

use std::{
    io::{IoSlice, IoSliceMut, Read},
    net::Ipv4Addr,
    os::fd::{AsFd, AsRawFd},
    thread,
    time::{Duration, Instant},
};

use dhcp_lab::{Client, Frame, Host, Lab, Request, SERVED};
use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::socket::{MsgFlags, MultiHeaders, recvmmsg, sendmmsg, setsockopt, sockopt},
};
use socket2::Socket;

use crate::{
    links::{LINKS, Link, RECEIVER, SENDER},
    report::Kind,
};

/// Requests under way at once on a link: few enough for Kea's queues to drop none.
const WINDOW: usize = 32;
const MAX_REPLY: usize = 640;
const LOST_AFTER_MS: u16 = 1000;
const PROBE_INTERVAL: Duration = Duration::from_millis(10);
/// Every reply's fields are checked. One in this many is also decoded whole, with its checksums.
const DECODE_ONE_IN: usize = 1024;

/// Offsets in a frame.
const IP_DESTINATION: usize = 30;
const OP: usize = 42;
const XID: usize = OP + 4;
const YIADDR: usize = OP + 16;
const CHADDR: usize = OP + 28;
const OPTIONS: usize = OP + 240;

pub struct Generator([Lane; LINKS.len()]);

/// One link's share of the clients.
struct Lane {
    socket: Socket,
    /// A renewal's transaction id is its place in this list.
    renewals: Vec<(Request, Vec<u8>)>,
    /// The other end is the reflector, so a request that comes back is right.
    expects_echo: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub right: u64,
    pub wrong: u64,
    pub missing: u64,
}

impl Generator {
    pub fn new(lab: &Lab, host: &Host, kind: Kind, clients: u32) -> Self {
        let share = clients / LINKS.len() as u32;
        Self(LINKS.each_ref().map(|link| Lane::new(link.connect(lab, host), link, kind, share)))
    }

    /// Renews every client once. Kea creates the leases that it lacks.
    pub fn warm_up(&self) -> Tally {
        self.on_every_lane(|lane| lane.run(|sent| lane.renewals.len() - sent))
    }

    pub fn flood(&self, duration: Duration) -> Tally {
        let start = Instant::now();
        self.on_every_lane(|lane| lane.run(|_| if start.elapsed() < duration { WINDOW } else { 0 }))
    }

    pub fn latencies(&self, count: usize) -> Vec<f64> {
        self.0[0].latencies(count)
    }

    fn on_every_lane(&self, work: impl Fn(&Lane) -> Tally + Sync) -> Tally {
        let [a, b] = thread::scope(|scope| {
            self.0
                .each_ref()
                .map(|lane| scope.spawn(|| work(lane)))
                .map(|thread| thread.join().unwrap())
        });
        Tally { right: a.right + b.right, wrong: a.wrong + b.wrong, missing: a.missing + b.missing }
    }
}

impl Lane {
    fn new(socket: Socket, link: &Link, kind: Kind, clients: u32) -> Self {
        let server = if kind == Kind::Kea { link.address } else { SERVED };
        setsockopt(&socket, sockopt::RcvBufForce, &(4 << 20)).unwrap();
        let mut order: Vec<u32> = (0..clients).collect();
        order.sort_by_key(|&n| dhcp_ebpf::digest::mix(0, n.into()));
        let renewal = |(xid, n): (u32, u32)| {
            let address = Ipv4Addr::from_bits(link.clients.to_bits() + 256 + n);
            let client = Client::new(address.to_bits());
            let id = [&[1], &client.mac.0[..]].concat();
            // Padded to the 300 bytes that most clients send.
            let mut request = Request { xid, ..client.with(61, id).renew(address) };
            request.trailer.resize(301 - request.payload().len(), 0);
            let frame = request.frame(SENDER, RECEIVER, server);
            (request, frame)
        };
        Self {
            socket,
            renewals: (0..).zip(order).map(renewal).collect(),
            expects_echo: kind == Kind::Reflector,
        }
    }

    /// The round-trip times of `count` renewals, sent one at a time. A failed one counts as its timeout.
    fn latencies(&self, count: usize) -> Vec<f64> {
        let timeout = Duration::from_millis(LOST_AFTER_MS.into());
        self.socket.set_read_timeout(Some(timeout)).unwrap();
        let mut reply = [0; MAX_REPLY];
        let probe = |n: usize| {
            thread::sleep(PROBE_INTERVAL);
            let start = Instant::now();
            self.socket.send(&self.renewals[n].1).unwrap();
            let length = (&self.socket).read(&mut reply).unwrap_or(0);
            let elapsed = start.elapsed();
            if self.is_right(n, &reply[..length]) { elapsed } else { timeout }.as_secs_f64()
        };
        (0..self.renewals.len()).cycle().take(count).map(probe).collect()
    }

    /// Keeps the window full while `more` allows for the number sent so far.
    fn run(&self, more: impl Fn(usize) -> usize) -> Tally {
        let fd = self.socket.as_raw_fd();
        let (mut sending, mut receiving) = (
            MultiHeaders::<()>::preallocate(WINDOW, None),
            MultiHeaders::<()>::preallocate(WINDOW, None),
        );
        let mut buffers = vec![[0; MAX_REPLY]; WINDOW];
        let mut awaited = vec![false; self.renewals.len()];
        let (mut tally, mut sent, mut under_way) = (Tally::default(), 0, 0);
        loop {
            let next =
                (sent..).map(|n| n % self.renewals.len()).take(more(sent).min(WINDOW - under_way));
            let batch: Vec<_> = next.clone().map(|n| [IoSlice::new(&self.renewals[n].1)]).collect();
            if !batch.is_empty() {
                let count =
                    sendmmsg(fd, &mut sending, &batch, [None; WINDOW], [], MsgFlags::empty())
                        .map_or(0, Iterator::count);
                next.take(count).for_each(|n| {
                    under_way += usize::from(!std::mem::replace(&mut awaited[n], true))
                });
                sent += count;
            } else if under_way == 0 {
                return tally;
            }

            if poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], LOST_AFTER_MS)
                == Ok(0)
            {
                tally.missing += std::mem::take(&mut under_way) as u64;
                awaited.fill(false);
                continue;
            }
            let mut slices: Vec<_> =
                buffers.iter_mut().map(|buffer| [IoSliceMut::new(buffer)]).collect();
            let replies =
                recvmmsg(fd, &mut receiving, &mut slices, MsgFlags::MSG_DONTWAIT, None).unwrap();
            for reply in replies
                .filter_map(|message| message.iovs().next())
                .filter(|reply| reply.len() > OPTIONS + 3)
            {
                let n = u32::from_be_bytes(*reply[XID..].first_chunk().unwrap()) as usize;
                let was_awaited = awaited.get_mut(n).is_some_and(std::mem::take);
                under_way -= usize::from(was_awaited);
                *if was_awaited && self.is_right(n, reply) {
                    &mut tally.right
                } else {
                    &mut tally.wrong
                } += 1;
            }
        }
    }

    fn is_right(&self, n: usize, reply: &[u8]) -> bool {
        let request = &self.renewals[n].0;
        let has =
            |at: usize, bytes: &[u8]| reply.get(at..).is_some_and(|rest| rest.starts_with(bytes));
        let address = request.ciaddr.octets();
        let is_ack = has(OP, &[2]) && has(YIADDR, &address) && has(OPTIONS, &[53, 1, 5]);
        has(IP_DESTINATION, &address)
            && has(CHADDR, &request.mac.0)
            && is_ack != self.expects_echo
            && (!n.is_multiple_of(DECODE_ONE_IN)
                || Frame::decode(reply).is_some_and(|frame| frame.checksums_ok))
    }
}
