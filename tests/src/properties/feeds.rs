//! Whatever a sibling's feed says, a node's map gains no lease, and none there gets longer.

use std::net::Ipv4Addr;
use std::time::Duration;

use dhcp_ebpf::maps::Lease;
use dhcp_engine::leases::{KeaLease, LeaseMap, MemoryLeases};
use dhcp_engine::siblings::{Acked, End, Ended, Holder, Line, Listed, Poll, Pulse, Vote};
use dhcp_engine::{Engine, Event, Seconds, V4};
use fastrand::Rng;
use serde_json::json;

use super::Property;
use super::engine::{self, START};
use crate::SERVED;

const LEASES: u8 = 4;

pub struct Feeds;

impl Property for Feeds {
    fn example(&self, rng: &mut Rng) -> Vec<u8> {
        let mut text = Vec::new();
        for _ in 0..rng.usize(1..12) {
            line(rng).write(&mut text);
        }
        for _ in 0..rng.usize(..4) {
            let at = rng.usize(..text.len());
            text[at] = *rng.choice(b"0129-\"{}[],:e\n\xff").unwrap();
        }
        text
    }

    fn check(&mut self, input: &[u8]) -> bool {
        let (mut engine, mut now) = (synced_engine(), START);
        let before = entries(&engine);
        assert_eq!(before.len(), usize::from(LEASES));
        for line in input.split(|&byte| byte == b'\n').filter_map(Line::parse) {
            let mut written = Vec::new();
            line.write(&mut written);
            assert_eq!(Line::parse(&written).as_ref(), Some(&line));
            now = now + Duration::from_millis(300);
            engine.handle(Event::Heard("sibling".into(), vec![line]), now);
            engine.snapshot(now);
        }
        let after = entries(&engine);
        assert!(
            after.iter().all(|entry| before.contains(entry)),
            "{before:?} has become {after:?}"
        );
        after.len() < before.len()
    }
}

fn address(n: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, n)
}

fn line(rng: &mut Rng) -> Line {
    let n = rng.u8(..=LEASES);
    let mut number = || [0, 1, 600, 14_400, u64::from(u32::MAX), u64::MAX][rng.usize(..6)];
    let [a, b, c] = [number(), number(), number()];
    let (address, time) = (address(n), |number| Seconds(number as u32));
    let holder = Holder { mac: Some([if rng.u8(..4) > 0 { n } else { 1 }; 6]), id: rng.u64(..2) };
    match rng.u8(..8) {
        0..3 => Line::Pulse(Pulse {
            node: rng.u64(1..4),
            at_ms: a,
            answered_ms_ago: Some(b),
            deadline_in_ms: c,
            remembers_ms: b,
            in_touch: true,
            ..Pulse::default()
        }),
        3 => Line::Acked(Acked {
            shares_reply: false,
            address: address.into(),
            holder,
            lifetime: time(a),
            told: time(b),
        }),
        4 => Line::Ended(Ended {
            address: address.into(),
            holder,
            how: [End::Released, End::Changed][rng.usize(..2)],
        }),
        5 => Line::OtherAcks(a as u32),
        6 => Line::Poll(Poll { number: 1, is_final: rng.bool(), addresses: vec![address.into()] }),
        _ => Line::Vote(Vote { node: 1, number: 1, granted: vec![(address.into(), time(a))] }),
    }
}

/// Less the fields that the kernel's decision does not read.
fn entries(engine: &Engine<V4<MemoryLeases>>) -> Vec<Lease> {
    let all = (0..=255).filter_map(|n| engine.leases().store.map.get(address(n).octets()));
    all.map(|it| Lease { granted_until: 0, ordinary: 0, shares_mac: 0, seal: 0, ..it }).collect()
}

/// Its one pool is full.
fn synced_engine() -> Engine<V4<MemoryLeases>> {
    let subnet = json!({"id": 1, "subnet": "10.0.0.0/24", "pools": [{"pool": "10.0.0.0/30"}]});
    let config = json!({"Dhcp4": {"valid-lifetime": 1200, "subnet4": [subnet]}});
    let lease = |n| KeaLease {
        ia: None,
        address: address(n).into(),
        subnet: 1,
        mac: Some([n; 6]),
        client_id: Vec::new(),
        host_name: String::new(),
        expires: START + Duration::from_secs(1200),
        lifetime: Seconds(1200),
        assigned: true,
    };
    let leases = Vec::from_iter((0..LEASES).map(lease));
    let (store, sibling) = (V4::new(MemoryLeases::default()), "sibling".into());
    let siblings = vec![Listed { name: sibling, reported_ready: true }];
    engine::synced(store, SERVED.into(), Vec::new(), siblings, &config, &leases)
}
