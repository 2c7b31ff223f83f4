//! As [`super::packets`], for DHCPv6.
//!
//! The input is a frame. If its first byte is odd, the lengths in its headers are mended.

use dhcp_ebpf::v6::maps::{Answer, Lease};
use dhcp_ebpf::wire::after_link;
use dhcp_engine::v6::maps::LeaseMap;
use fastrand::Rng;
use serde_json::json;

use super::{Property, noise};
use crate::Lab;
use crate::bytecode::{XDP_PASS, XDP_TX};
use crate::bytecode6::{Bytecode6, arriving, with_extension, with_tag};
use crate::v6::{Client, Frame, Kind, Message, code, site};

/// With ample time left, the grant does not depend on the moment of the run.
const HOLD: u32 = 10_000_000;
/// A test run takes no other lengths.
const FRAME_LEN: std::ops::Range<usize> = 14..2000;

pub struct Packets6 {
    bytecode: Bytecode6,
    /// Each client, and the Reply that gave it its leases.
    clients: Vec<(Client, Message)>,
    leases: Vec<Lease>,
    _lab: Lab,
}

impl Packets6 {
    /// The reference site, with a class and pools that have options, and a witnessed client.
    pub fn load() -> Self {
        let mut config = site::config(1200);
        config["client-classes"] = json!([{
            "name": "efi",
            "test": "option[61].hex == 0x0007 and not option[15].exists",
            "valid-lifetime": 300,
            "option-data": [{"name": "bootfile-url", "data": "x".repeat(250), "always-send": true}],
        }]);
        config["subnet6"][0]["pd-pools"][0]["option-data"] = json!([{"code": 82, "data": "600"}]);
        config["subnet6"][1]["interface-id"] = "port8".into();
        let lab = Lab::new();
        let mut bytecode = Bytecode6::load(&lab, &config);

        let named = Client::new(1).with(code::FQDN, b"\x01\x04host");
        let reply = bytecode.lease(&named, 10, HOLD, HOLD);
        let witnessed = bytecode.on_host(&arriving(&named.renew(&reply))).1.fingerprint;
        let mut answer = Answer { len: 104, options: [7; _] };
        answer.options[..4].copy_from_slice(&[0, 39, 0, 100]);
        bytecode.leases.set_answer(1, Some(&answer));
        bytecode.change_leases(|lease| (lease.witnessed, lease.answer) = (witnessed, 1));
        let mut clients = vec![(named, reply)];
        for (client, n) in [(Client::new(2), 20), (Client::new(3).with_prefix(), 30)] {
            clients.push((client.clone(), bytecode.lease(&client, n, HOLD, HOLD)));
        }
        Self { leases: bytecode.leases.iter().collect(), bytecode, clients, _lab: lab }
    }

    fn check_reply(&self, request: &[u8], reply: &[u8]) {
        let ip_at = ip_at(request).unwrap();
        assert_eq!(request[12..ip_at], reply[12..ip_at], "the tags differ");
        let reply = Frame::decode(&[&reply[..12], &reply[ip_at - 2..]].concat()).unwrap();
        assert!(reply.checksum_ok && reply.status().unwrap_or(0) == 0);
        let udp = &request[ip_at + 40..];
        let asked = Message::decode(&udp[8..u16::from_be_bytes([udp[4], udp[5]]).into()]).unwrap();
        assert!(reply.answers(&asked) && reply.relays.len() == asked.relays.len());
        assert_eq!(reply.option(code::CLIENT_ID), asked.option(code::CLIENT_ID));
        for ia in reply.ias() {
            let lease = self.bytecode.leases.get(ia.leases[0].address.octets()).unwrap();
            let holder = (Some(lease.client.as_slice()), u32::from_be_bytes(lease.iaid));
            assert_eq!((asked.option(code::CLIENT_ID), ia.iaid), holder, "a stranger got it");
        }
    }
}

impl Property for Packets6 {
    fn example(&self, rng: &mut Rng) -> Vec<u8> {
        let (client, reply) = rng.choice(&self.clients).unwrap();
        let kinds =
            [Client::renew, Client::rebind, Client::request, Client::confirm, Client::release];
        let mut request = match kinds.get(rng.usize(..kinds.len() + 2)) {
            Some(kind) => kind(client, reply),
            None if rng.bool() => client.solicit(),
            None => client.inform().with(61, [0, 7]),
        };
        request.xid = rng.u32(..1 << 24);
        for _ in 0..rng.u8(..3) {
            let code = rng.choice([1, 2, 3, 6, 14, 15, 16, 18, 25, 37, 61, 135, 200, 300]).unwrap();
            let len = rng.choice([0, 1, 2, 4, 10, 12, 33, 255]).unwrap();
            let value = if rng.bool() { noise(rng, len) } else { [0, 82].repeat(len / 2) };
            match rng.u8(..4) {
                0 => request.relays[0].options = vec![(code, value)],
                1 => request = request.relayed_again().hinting(rng.u32(..100_000)),
                _ => request = request.with(code, value),
            }
        }
        let mut frame = match (arriving(&request), rng.u8(..16)) {
            (frame, 0) => with_extension(&frame, rng.choice([0, 44, 60]).unwrap(), &[0; 7]),
            (frame, 1) => with_tag(&frame, 7),
            (frame, 2) => with_tag(&with_tag(&frame, 7), 8),
            (frame, _) => frame,
        };
        frame[0] |= u8::from(rng.bool());
        for _ in 0..rng.u8(..3) {
            let at = rng.usize(..frame.len());
            frame[at] = if rng.bool() { rng.u8(..) } else { frame[at] ^ 1 << rng.u8(..8) };
        }
        if rng.u8(..20) == 0 {
            frame.resize(rng.usize(FRAME_LEN), 0);
        }
        frame
    }

    fn check(&mut self, input: &[u8]) -> bool {
        if !FRAME_LEN.contains(&input.len()) {
            return false;
        }
        let mut frame = input.to_vec();
        if frame[0] & 1 != 0 {
            mend_lengths(&mut frame);
        }
        let (outcome, work) = self.bytecode.on_host(&frame);
        let (run, counted) = self.bytecode.run(&frame);
        assert_eq!(counted, outcome);
        let hit = outcome == Some(Ok(()));
        if hit {
            assert_eq!((run.action, &run.frame[..]), (XDP_TX, work.reply.bytes()));
            self.check_reply(&frame, &run.frame);
        } else {
            assert_eq!((run.action, &run.frame), (XDP_PASS, &frame));
        }
        for lease in &self.leases {
            if self.bytecode.leases.get(lease.address).is_none() {
                let gives_up =
                    [Kind::RELEASE, Kind::DECLINE].contains(&Kind(work.request.message()));
                assert!(gives_up && work.request.client == lease.client, "a stranger evicted");
                self.bytecode.leases.put(lease);
            }
        }
        hit
    }
}

fn ip_at(frame: &[u8]) -> Option<usize> {
    after_link(frame, [0x86, 0xdd]).map(|link| link.0)
}

/// Lets a mutation add or remove bytes after the outermost relay's message.
fn mend_lengths(frame: &mut [u8]) {
    let Some(ip_at) = ip_at(frame).filter(|at| at + 48 <= frame.len()) else { return };
    let len = (frame.len() - ip_at - 40) as u16;
    for field in [4, 44] {
        frame[ip_at + field..][..2].copy_from_slice(&len.to_be_bytes());
    }
}
