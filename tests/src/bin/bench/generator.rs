//! Sends renewals down each link, from a thread each, and checks what comes back.

use std::{
    collections::HashMap,
    io::{IoSlice, IoSliceMut},
    mem::MaybeUninit,
    net::Ipv4Addr,
    os::fd::{AsFd, AsRawFd},
    thread,
    time::{Duration, Instant},
};

use dhcp_lab::{Client, Frame, Host, Kea, Lab, Request, SERVED};
use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::socket::{MsgFlags, MultiHeaders, recvmmsg, sendmmsg, setsockopt, sockopt},
};
use socket2::Socket;

use crate::{
    contenders::Kind,
    links::{self, LINKS, Link, RECEIVER, SENDER},
};

/// Requests under way at once on a link: few enough for Kea's queues to drop none.
const WINDOW: usize = 32;
const MAX_REPLY: usize = 640;
const LOST_AFTER_MS: u16 = 1000;
/// The latency of a failed renewal, in seconds.
pub const LOST: f64 = LOST_AFTER_MS as f64 / 1000.0;
/// A capture of more renewals is read while they are sent.
const CAPTURE_HOLDS: usize = 10_000;
/// Every reply's fields are checked. One in this many is also decoded whole, with its checksums.
const DECODE_ONE_IN: usize = 1024;

/// Offsets in a frame.
const IP_DESTINATION: usize = 30;
const OP: usize = 42;
const XID: usize = OP + 4;
const YIADDR: usize = OP + 16;
pub const CHADDR: usize = OP + 28;
const OPTIONS: usize = OP + 240;

pub struct Generator([Lane; LINKS.len()]);

/// One link's share of the clients.
struct Lane {
    end: Host,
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
    /// Until the last reply, and so without the wait for those that never come.
    pub took: Duration,
}

impl Generator {
    pub fn new(lab: &Lab, host: &Host, kind: Kind, clients: u32) -> Self {
        let share = clients / LINKS.len() as u32;
        Self(LINKS.each_ref().map(|link| Lane::new(link.connect(lab, host), link, kind, share)))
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
    pub fn warm_up(&self) -> Tally {
        self.on_every_lane(|lane| lane.run(|sent| lane.renewals.len() - sent))
    }

    pub fn flood(&self, duration: Duration) -> Tally {
        let start = Instant::now();
        self.on_every_lane(|lane| lane.run(|_| if start.elapsed() < duration { WINDOW } else { 0 }))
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
        self.0[0].latencies(rate, count, before_each)
    }

    /// The renewals that [`Generator::latencies`] sends, in turn.
    pub fn paced_clients(&self) -> impl Iterator<Item = &Request> {
        self.0[0].renewals.iter().map(|renewal| &renewal.0)
    }

    /// A socket that sends down the link that [`Generator::latencies`] leaves free.
    pub fn spare_link(&self) -> Socket {
        self.0[1].socket.try_clone().unwrap()
    }

    fn on_every_lane(&self, work: impl Fn(&Lane) -> Tally + Sync) -> Tally {
        let [a, b] = thread::scope(|scope| {
            self.0
                .each_ref()
                .map(|lane| scope.spawn(|| work(lane)))
                .map(|thread| thread.join().unwrap())
        });
        Tally {
            right: a.right + b.right,
            wrong: a.wrong + b.wrong,
            missing: a.missing + b.missing,
            took: a.took.max(b.took),
        }
    }
}

impl Lane {
    fn new(end: Host, link: &Link, kind: Kind, clients: u32) -> Self {
        let socket = links::socket(&end);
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
            end,
            socket,
            renewals: (0..).zip(order).map(renewal).collect(),
            expects_echo: kind == Kind::Reflector,
        }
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
                && frame.checksums_ok
                && self.is_right(n, *frame.destination.ip(), &frame.payload)
            {
                latencies.push(frame.at - at);
            }
        }
        latencies.resize(count, LOST);
        latencies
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
        let start = Instant::now();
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
            tally.took = start.elapsed();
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
                let to: [u8; 4] = *reply[IP_DESTINATION..].first_chunk().unwrap();
                let is_whole = || Frame::decode(reply).is_some_and(|frame| frame.checksums_ok);
                let is_right = was_awaited
                    && self.is_right(n, to.into(), &reply[OP..])
                    && (!n.is_multiple_of(DECODE_ONE_IN) || is_whole());
                *if is_right { &mut tally.right } else { &mut tally.wrong } += 1;
            }
        }
    }

    fn is_right(&self, n: usize, to: Ipv4Addr, message: &[u8]) -> bool {
        let request = &self.renewals[n].0;
        let has = |at: usize, bytes: &[u8]| {
            message.get(at - OP..).is_some_and(|rest| rest.starts_with(bytes))
        };
        let address = request.ciaddr.octets();
        let is_ack = has(OP, &[2]) && has(YIADDR, &address) && has(OPTIONS, &[53, 1, 5]);
        to == request.ciaddr && has(CHADDR, &request.mac.0) && is_ack != self.expects_echo
    }
}
