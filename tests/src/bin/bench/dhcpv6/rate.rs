//! Renewals over veth, by the generator in the kernel.

use std::{any::Any, net::SocketAddrV6, time::Duration};

use dhcp_lab::{
    Family, Host, Kea, KeaSetup, Lab, Node, Version,
    site::FIRST_KEA,
    v6::{Client, Frame, Message, SERVED, SERVER_PORT, code, site::twin},
};
use serde_json::{Value, json};

use super::{config, lease, renewal};
use crate::{
    Args,
    contenders::{Kind, keep_to_cores},
    flood::{Flood, Load, Round, Script, Tally},
    links::{LINKS, Link, RECEIVER, SENDER},
    report::{Part, Spread, Target, table},
};

struct Contender {
    name: String,
    kind: Kind,
    flood: Flood,
    rounds: Vec<Round>,
    _keep_alive: Box<dyn Any>,
}

pub fn measure(args: &Args) -> Part {
    let (rounds, round) = args.pick((11, 400), (5, 100));
    let (lab, round) = (Lab::dual_stack(), Duration::from_millis(round));
    let (backend, _) = start_kea(&lab, Version::V2_2, false, args.clients);
    let renewals = backend.statistic("pkt6-renew-received");
    let mut all = Vec::from(["native", "tc"].map(|mode| node(&lab, &backend, mode, args.clients)));
    for version in [Version::V2_2, Version::V3_0].into_iter().filter(|_| !args.without_kea) {
        for (has_cache, cache) in [(false, "no lease cache"), (true, "lease cache")] {
            let (kea, flood) = start_kea(&lab, version, has_cache, args.clients);
            keep_to_cores(&[kea.process().id()], 1);
            let name = format!("kea-dhcp6 {}, {cache}", version.number());
            all.push(Contender {
                name,
                kind: Kind::Kea,
                flood,
                rounds: vec![],
                _keep_alive: Box::new(kea),
            });
        }
    }
    for _ in 0..rounds {
        for it in &mut all {
            it.rounds.push(it.flood.round(Load::ONE_CORE, round));
        }
    }
    assert_eq!(backend.statistic("pkt6-renew-received"), renewals, "timed renewals reached Kea");

    let cells = |it: &Contender| {
        let Spread { median, min, max } = it.rates();
        [
            it.name.clone(),
            format!("{median:.0}"),
            format!("{min:.0} to {max:.0}"),
            it.failed().to_string(),
        ]
    };
    let object = |it: &Contender| json!({"name": it.name, "renewals_a_second": it.rates().median, "failed": it.failed()});
    let of = |kind| all.iter().filter(move |it| it.kind == kind);
    let keas_best = of(Kind::Kea).map(|it| it.rates().median).reduce(f64::max);
    let times_kea = keas_best.map(|kea| {
        Target::at_least(
            100.0,
            "DHCPv6 renewals on one core, times Kea's best",
            all[0].rates().median / kea,
        )
    });
    let failed = of(Kind::Us).map(Contender::failed).sum::<u64>() as f64;
    let failed = Target::at_most(0.0, "DHCPv6 renewals that failed", failed);
    Part {
        text: format!(
            "DHCPv6: {} relayed clients over veth, on one core; medians of {rounds} rounds of {round:?}\n\n{}",
            args.clients,
            table(["", "Renewals/s", "Min to max", "Failed"], all.iter().map(cells)),
        ),
        json: json!({"dhcpv6_contenders": all.iter().map(object).collect::<Value>()}),
        targets: times_kea.into_iter().chain([failed]).collect(),
    }
}

impl Contender {
    fn rates(&self) -> Spread {
        Spread::of(&Vec::from_iter(self.rounds.iter().map(|round| round.rate)))
    }

    fn failed(&self) -> u64 {
        let Tally { wrong, missing, .. } = self.rounds.iter().map(|round| round.tally).sum();
        wrong + missing
    }
}

/// A server that has every client's lease.
fn start_kea(lab: &Lab, version: Version, has_cache: bool, clients: u32) -> (Kea, Flood) {
    let (host, mut config) = (lab.server("kea", FIRST_KEA), config());
    let scripts = scripts(lab, &host, Kind::Kea, clients);
    let links = LINKS.map(|link| format!("{}/{}", link.name, twin(link.address)));
    let interfaces = [&links[..], &[format!("eth0/{}", host.address6())]].concat();
    config["interfaces-config"] = json!({"interfaces": interfaces});
    version.set_lease_cache(&mut config, has_cache);
    let kea = KeaSetup::dhcp6(version).start_on(lab, host, config);
    let mut flood = Flood::of(scripts, Kind::Kea, Family::V6);
    flood.warm_up().assert_all_right("the first renewals");
    (kea, flood)
}

fn node(lab: &Lab, kea: &Kea, mode: &str, clients: u32) -> Contender {
    let (name, mut node) = (format!("dhcp-fastpath, {mode}"), Node::new(lab));
    let scripts = scripts(lab, &node.host, Kind::Us, clients);
    let interfaces = LINKS.map(|link| ["--interface", link.name]);
    node.start(&[kea], &[interfaces.as_flattened(), &["--xdp-mode", mode]].concat());
    let mut flood = Flood::of(scripts, Kind::Us, Family::V6);
    flood.warm_up().assert_all_right(&name);
    Contender { name, kind: Kind::Us, flood, rounds: vec![], _keep_alive: Box::new(node) }
}

/// Gives `host` the links, each with a relay behind it that has half of the clients.
fn scripts(lab: &Lab, host: &Host, kind: Kind, clients: u32) -> [Script; LINKS.len()] {
    let mut order = Vec::from_iter(0..clients);
    order.sort_by_key(|&n| dhcp_ebpf::digest::mix(0, n.into()));
    let mut shares = order.chunks(order.len().div_ceil(LINKS.len()));
    LINKS.each_ref().map(|link @ Link { name, address, .. }| {
        let (end, mut server) = (link.connect(lab, host), host.clone());
        let (own, relay) = (twin(*address), twin((address.to_bits() + 1).into()));
        server.interface = name;
        server.enable_ipv6(name);
        server.ip(&format!(
            "address add {own}/64 dev {name}\nneighbour add {relay} lladdr {SENDER} dev {name}"
        ));
        let ends = [relay, if kind == Kind::Kea { own } else { SERVED }];
        let ends = ends.map(|address| SocketAddrV6::new(address, SERVER_PORT, 0, 0));
        let frame = |&n: &u32| {
            let request = Message { xid: 0, ..renewal(n, &Client::new(n)) };
            Frame::encode([SENDER, RECEIVER], ends, &request.encode())
        };
        Script { end, server, frames: shares.next().unwrap().iter().map(frame).collect(), is_sound }
    })
}

fn is_sound(frame: &[u8]) -> bool {
    let Some(reply) = Frame::decode(frame).filter(|it| it.checksum_ok) else { return false };
    let client = reply.option(code::CLIENT_ID).and_then(<[u8]>::last_chunk);
    let own = client.map(|n| lease(u32::from_be_bytes(*n), false).address);
    matches!(&reply.leases()[..], [lease] if Some(lease.address) == own && lease.valid > 0)
}
