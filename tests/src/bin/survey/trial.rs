//! Plays a config's clients against a node, and notes who answers them.

use std::{net::Ipv4Addr, time::Duration};

use dhcp_lab::*;

use crate::{
    ageing,
    cast::{Cast, Machine},
    clients::Player,
    report::{Findings, Miss},
    servers::Servers,
};

/// So many of a client's first renewals may go to Kea.
const FORWARDED_RENEWALS: usize = 2;
const RETRANSMIT_AFTER: Duration = Duration::from_secs(3);
const TRANSMISSIONS: usize = 3;
const NOT_SERVED: &str = "no lease through the node";

struct Trial<'a> {
    servers: &'a Servers,
    cast: &'a Cast,
    node: Node,
    findings: Findings,
    /// What is compared with Kea's answers in the end, and whose it is. That changes Kea's leases.
    to_compare: Vec<(&'a Player, Request)>,
    /// What gives back the address of each machine that only boots.
    releases: Vec<Request>,
}

/// A reply, if any came, and why it was not the kernel's.
struct Answer {
    reply: Option<Frame>,
    miss: Option<&'static str>,
}

pub fn run(servers: &Servers, cast: &Cast) -> Findings {
    let mut node = Node::new(&servers.lab);
    node.start(&Vec::from_iter(&servers.keas), &[]);
    let findings =
        Findings { boots: (!cast.booting.is_empty()).then(Vec::new), ..Findings::default() };
    let mut trial =
        Trial { servers, cast, node, findings, to_compare: Vec::new(), releases: Vec::new() };

    trial.discover_without_leases();
    cast.booting.iter().for_each(|machine| trial.boot_twice(machine));
    trial.renew();
    trial.findings.causes = causes(&trial.node.status_text());

    // The node must not notice what is done to Kea from here on.
    trial.node.freeze();
    servers.turn_off_lease_cache();
    let requests = std::mem::take(&mut trial.to_compare);
    trial.compare(&requests);
    trial.findings
}

impl<'a> Trial<'a> {
    /// A reservation is enough for an offer.
    fn discover_without_leases(&mut self) {
        let reserved = self.cast.booting.iter().filter(|machine| machine.has_reserved_address);
        let stages = reserved.flat_map(|machine| &machine.stages);
        let requests = Vec::from_iter(stages.map(|stage| (stage, stage.discover())));
        for ((stage, _), verdict) in requests.iter().zip(self.compare(&requests)) {
            if let Verdict::Missed(reason) = verdict {
                note(&mut self.findings.boots, stage, "first DISCOVER", reason.label());
            }
        }
    }

    /// The first boot gets the machine a lease, and the second counts.
    fn boot_twice(&mut self, machine: &'a Machine) {
        for stage in &machine.stages {
            self.bind(stage);
        }
        let mut release = None;
        for stage in &machine.stages {
            let Some((ack, misses)) = self.bind(stage) else {
                return note(&mut self.findings.boots, stage, "boot", NOT_SERVED);
            };
            for (step, miss) in ["DISCOVER", "REQUEST"].into_iter().zip(misses) {
                miss.into_iter().for_each(|why| note(&mut self.findings.boots, stage, step, why));
            }
            self.compare_later(stage, ack.yiaddr());
            release = Some(stage.client.release(&ack));
        }
        let mac = machine.stages[0].client.mac;
        let has_system = self.cast.renewing.iter().any(|player| player.client.mac == mac);
        self.releases.extend(release.filter(|_| !has_system));
    }

    /// Each client renews at T1, until the kernel answers it.
    fn renew(&mut self) {
        let mut waiting = Vec::new();
        for player in &self.cast.renewing {
            if !self.find_room(player) {
                continue;
            }
            match self.bind(player) {
                Some((ack, _)) => {
                    // Before anything else of this machine's, which would change its lease.
                    self.to_compare.insert(0, (player, player.renew(ack.yiaddr())));
                    self.compare_later(player, ack.yiaddr());
                    waiting.push((player, ack));
                    self.findings.renewals.get_or_insert_default();
                }
                None => note(&mut self.findings.renewals, player, "binding", NOT_SERVED),
            }
        }
        for round in 0..=FORWARDED_RENEWALS {
            if waiting.is_empty() {
                break;
            }
            let t1 = |ack: &Frame| ack.number(58).unwrap_or(ack.lease_time() / 2);
            let leases = Vec::from_iter(waiting.iter().map(|(_, ack)| (ack.yiaddr(), t1(ack))));
            ageing::age(&leases, &self.cast.subnets, self.servers, &mut self.node);
            waiting.retain_mut(|(player, ack)| {
                let Answer { reply, miss } = self.ask(&player.renew(ack.yiaddr()));
                let why = match (reply.filter(|reply| reply.is(MessageType::Ack)), miss) {
                    (Some(_), None) => return false,
                    (Some(reply), Some(_)) if round < FORWARDED_RENEWALS => {
                        *ack = reply;
                        return true;
                    }
                    (Some(_), Some(why)) => why,
                    (None, _) => "no ACK through the node",
                };
                note(&mut self.findings.renewals, player, "renewal", why);
                false
            });
        }
    }

    /// Whether Kea still has an address for `player`. Some pools are too small for all our clients.
    fn find_room(&mut self, player: &Player) -> bool {
        let has_room = || self.servers.offer(&player.discover()).is_some();
        if has_room() {
            return true;
        }
        for release in std::mem::take(&mut self.releases) {
            self.node.tell(&release);
            let is_free = || self.servers.keas[0].lease_of(release.ciaddr).is_none();
            wait_until("Kea to take an address back", is_free);
        }
        has_room()
    }

    /// The ACK, and why the DISCOVER and the REQUEST missed.
    fn bind(&self, player: &Player) -> Option<(Frame, [Option<&'static str>; 2])> {
        let offer = self.ask(&player.discover());
        let ack = self.ask(&player.select(offer.reply?.yiaddr()));
        Some((ack.reply.filter(|reply| reply.is(MessageType::Ack))?, [offer.miss, ack.miss]))
    }

    /// A test run tells whether the kernel answers. Only a miss is then sent on the wire.
    fn ask(&self, request: &Request) -> Answer {
        let miss = match Comparison::new(&self.node, &self.servers.keas[0]).attempt(request) {
            Ok(reply) => return Answer { reply: Some(reply), miss: None },
            Err(Verdict::Missed(reason)) => reason.label(),
            Err(fault) => panic!("{fault:?}"),
        };
        let reply = (0..TRANSMISSIONS).find_map(|_| self.node.try_ask(request, RETRANSMIT_AFTER));
        Answer { reply, miss: Some(miss) }
    }

    fn compare_later(&mut self, player: &'a Player, address: Ipv4Addr) {
        let requests = player.other_requests(address);
        self.to_compare.extend(requests.into_iter().map(|request| (player, request)));
    }

    fn compare(&mut self, requests: &[(&Player, Request)]) -> Vec<Verdict> {
        if requests.is_empty() {
            return Vec::new();
        }
        let bare = Vec::from_iter(requests.iter().map(|(_, request)| request.clone()));
        let verdicts = self
            .servers
            .as_one(|kea| Comparison::new(&self.node, kea).one_at_a_time().judge(&bare));
        for ((player, request), verdict) in requests.iter().zip(&verdicts) {
            self.findings.compared.add(verdict);
            if let Verdict::Differs(differences) = verdict {
                let (name, differences) = (&player.name, differences.join("; "));
                self.findings
                    .differences
                    .push(format!("{name}: {differences}; for {request:02x?}"));
            }
        }
        verdicts
    }
}

fn note(misses: &mut Option<Vec<Miss>>, player: &Player, step: &str, why: &'static str) {
    misses.get_or_insert_default().push(Miss { why, request: format!("{} {step}", player.name) });
}

/// The notes of `status`, less those that only count misses.
fn causes(status: &str) -> Vec<String> {
    let notes = status.lines().filter_map(|line| line.strip_prefix("- "));
    notes.filter(|note| !note.contains(" missed as ")).map(String::from).collect()
}
