//! Many scripted clients that keep their leases as RFC 2131 says, behind an ECMP route that follows
//! the nodes' `/readyz`, and a checker that sees every ACK.

use std::{
    collections::HashMap,
    net::Ipv4Addr,
    sync::{Arc, Mutex, Weak},
    thread,
    time::Duration,
};

use crate::{
    Client, Endpoint, Frame, Host, Kea, Lab, Mac, MessageType, Node, Request, SERVED, Server, Wire,
    lab, now, site, wait_until,
};

const TICK: Duration = Duration::from_millis(50);
const RETRY_SECONDS: f64 = 2.0;
const READINESS_INTERVAL: Duration = Duration::from_millis(500);

/// Kea rounds a lease's start down to the second, and its ACK takes a moment to arrive.
const KEAS_ROUNDING: f64 = 2.0;

/// Its threads end when it is dropped.
pub struct Crowd(Arc<Mutex<State>>);

struct State {
    members: Vec<Member>,
    /// The last ACK for each address.
    granted: HashMap<Ipv4Addr, Frame>,
    faults: Vec<String>,
    service: Service,
    /// Requests go to the router, which picks a node.
    uplink: Endpoint,
    replies: Wire,
}

/// How the clients were served over some time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Service {
    pub acks: usize,
    /// From a client's first try to its ACK, in seconds.
    pub longest_wait: f64,
}

struct Member {
    client: Client,
    lease: Option<Frame>,
    acks: usize,
    /// When the present attempt began, and its transaction.
    attempt: Option<(f64, u32)>,
    next_try: f64,
}

impl Crowd {
    pub fn new(lab: &Lab, nodes: &[Node]) -> Self {
        let crowd = Self::without_route(lab);
        let (router, hosts) =
            (lab.router.clone(), nodes.iter().map(|node| node.host.clone()).collect::<Vec<_>>());
        let alive = Arc::downgrade(&crowd.0);
        thread::spawn(move || follow_readiness(&router, &hosts, &alive));
        crowd
    }

    /// For a lab whose router learns its route to the served address in another way.
    pub fn without_route(lab: &Lab) -> Self {
        // Relayed requests carry one of the router's own addresses as their source.
        lab.router.sysctl("ipv4/conf/all/accept_local", "1");
        let uplink = Endpoint::seen_from(&lab.client_host("core"), SERVED, lab.router.mac);
        let state = State {
            members: vec![],
            granted: HashMap::new(),
            faults: vec![],
            service: Service::default(),
            uplink,
            replies: lab.router.wire(),
        };
        let state = Arc::new(Mutex::new(state));

        let alive = Arc::downgrade(&state);
        thread::spawn(move || {
            while alive.upgrade().map(|state| state.lock().unwrap().tick()).is_some() {
                thread::sleep(TICK);
            }
        });
        Self(state)
    }

    /// Adds clients, spread over the LANs and a few seconds, and waits until each has a lease.
    #[track_caller]
    pub fn admit(&self, count: usize) {
        let mut state = self.0.lock().unwrap();
        let first = state.members.len();
        for (n, lan) in (first..first + count).zip(site::LANS.cycle()) {
            let client = Client::new(n as u32).on_lan(lan).with(61, format!("\0client {n}"));
            let next_try = now() + (n - first) as f64 * 0.025;
            state.members.push(Member { client, lease: None, acks: 0, attempt: None, next_try });
        }
        drop(state);
        self.wait_until("every client to have a lease", |state| {
            state.members.iter().all(|member| member.acks > 0)
        });
    }

    /// Waits until every client has renewed once more, with no lease lost and no address granted twice.
    #[track_caller]
    pub fn all_renew(&self) {
        let before: Vec<usize> =
            self.0.lock().unwrap().members.iter().map(|member| member.acks).collect();
        self.wait_until("every client to renew", |state| {
            state.members.iter().zip(&before).all(|(member, &acks)| member.acks > acks)
        });
    }

    /// No lease has been lost so far, and no address granted twice.
    #[track_caller]
    pub fn assert_faultless(&self) {
        self.wait_until("the next step", |_| true);
    }

    /// The figures since the last call.
    pub fn take_service(&self) -> Service {
        std::mem::take(&mut self.0.lock().unwrap().service)
    }

    /// Each client's renewal, for asking a server directly.
    pub fn renewals(&self) -> Vec<Request> {
        let state = self.0.lock().unwrap();
        state
            .members
            .iter()
            .filter_map(|member| Some(member.client.renew(member.lease.as_ref()?.yiaddr())))
            .collect()
    }

    /// Promise 1: Kea has every lease that a client believes in, for that client and at least as long.
    #[track_caller]
    pub fn assert_backed_by(&self, kea: &Kea) {
        let granted = self.0.lock().unwrap().granted.clone();
        let table: HashMap<_, _> =
            kea.leases().into_iter().map(|lease| (lease.address, lease)).collect();
        for (address, ack) in granted {
            let lease = table.get(&address);
            let backed = lease.is_some_and(|lease| {
                lease.mac == ack.client().to_string()
                    && ack.expiry() <= lease.expiry + KEAS_ROUNDING
            });
            assert!(backed, "Kea has {lease:?} behind {ack:?}");
        }
    }

    #[track_caller]
    fn wait_until(&self, what: &str, holds: impl Fn(&State) -> bool) {
        wait_until(what, || {
            let (faults, done) =
                self.0.lock().map(|state| (state.faults.clone(), holds(&state))).unwrap();
            assert!(
                faults.is_empty(),
                "{} faults while waiting for {what}: {:#?}",
                faults.len(),
                &faults[..faults.len().min(5)]
            );
            done
        });
    }
}

impl State {
    fn tick(&mut self) {
        let now = now();
        self.uplink.wire.take();
        for reply in self.replies.take().into_iter().filter(Frame::is_reply) {
            self.check(&reply);
            self.receive(reply);
        }
        for member in &mut self.members {
            if let Some(ack) = member.lease.take_if(|ack| ack.expiry() < now) {
                self.faults.push(format!("this lease ran out: {ack:?}"));
            }
            if now >= member.next_try {
                self.uplink.tell(&member.next_request(now));
            }
        }
    }

    fn check(&mut self, reply: &Frame) {
        if reply.is(MessageType::Ack)
            && reply.number(51).is_some()
            && let Some(earlier) = self.granted.insert(reply.yiaddr(), reply.clone())
            && earlier.client() != reply.client()
            && earlier.expiry() > reply.at
        {
            self.faults.push(format!("one address has two holders: {earlier:?} and {reply:?}"));
        }
    }

    fn receive(&mut self, reply: Frame) {
        let asked = |mac: Mac, attempt: Option<(f64, u32)>| {
            mac == reply.client() && attempt.is_some_and(|(_, xid)| xid == reply.xid())
        };
        let Some(member) =
            self.members.iter_mut().find(|member| asked(member.client.mac, member.attempt))
        else {
            return;
        };
        if reply.is(MessageType::Offer) {
            return self.uplink.tell(&Request { xid: reply.xid(), ..member.client.select(&reply) });
        }
        if member
            .lease
            .take()
            .is_some_and(|old| !reply.is(MessageType::Ack) || old.yiaddr() != reply.yiaddr())
        {
            self.faults.push(format!("a client lost its address: {reply:?}"));
        }
        if reply.is(MessageType::Ack) {
            let waited = member.attempt.map_or(0.0, |(since, _)| reply.at - since);
            self.service.acks += 1;
            self.service.longest_wait = self.service.longest_wait.max(waited);
            member.next_try = reply.at + f64::from(reply.lease_time()) / 2.0;
            (member.lease, member.attempt, member.acks) = (Some(reply), None, member.acks + 1);
        }
    }
}

impl Member {
    fn next_request(&mut self, now: f64) -> Request {
        let request = match &self.lease {
            None => self.client.discover(),
            Some(ack) if now < ack.at + f64::from(ack.lease_time()) * 0.875 => {
                self.client.renew(ack.yiaddr())
            }
            Some(ack) => self.client.rebind(ack.yiaddr()),
        };
        let (since, xid) = *self.attempt.get_or_insert((now, request.xid));
        // RFC 2131 section 4.4.5 halves the time left; scaled to short leases, that is a second near the end.
        let left = self.lease.as_ref().map_or(f64::MAX, |ack| ack.expiry() - now);
        self.next_try = now + (left / 4.0).clamp(0.5, RETRY_SECONDS);
        Request { xid, secs: (now - since) as u16, ..request }
    }
}

/// Does what PureLB and BGP do: only ready nodes get traffic.
fn follow_readiness(router: &Host, nodes: &[Host], crowd: &Weak<Mutex<State>>) {
    let mut routed = None;
    loop {
        let ready: Vec<Ipv4Addr> =
            nodes.iter().filter(|host| Node::is_ready_on(host)).map(|host| host.address).collect();
        if crowd.strong_count() == 0 {
            return;
        }
        if routed.as_ref() != Some(&ready) {
            lab::route(router, &ready);
            routed = Some(ready);
        }
        thread::sleep(READINESS_INTERVAL);
    }
}
